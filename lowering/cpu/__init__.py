"""Schedules for the CPU: te functions become vectorised, threaded kernels."""
