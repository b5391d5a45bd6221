"""Checks that take too long for `make test`. Run one as `python -m tests.long_runs.NAME`."""
