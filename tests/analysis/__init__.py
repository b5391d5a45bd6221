"""Tests of the facts that analyses find."""
