"""Tests of the GPU's schedules."""
