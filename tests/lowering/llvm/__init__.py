"""Tests of the generated code around the kernels, and of its mathematics."""
