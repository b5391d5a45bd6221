"""Tests of loading, saving and calling compiled models."""
