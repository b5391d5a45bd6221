"""Tests of the public face, src/anyshape."""
