"""Tests of the lowerings that all targets share."""
