"""Tests of the CPU's schedules."""
