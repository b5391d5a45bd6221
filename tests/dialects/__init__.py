"""Tests of the IR: its text, its rules, and what each op computes."""
