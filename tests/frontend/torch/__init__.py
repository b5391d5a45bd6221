"""Tests of frontend/torch."""
