"""Tests of the rewrites within a level, by their results."""
