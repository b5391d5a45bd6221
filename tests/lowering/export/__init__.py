"""Tests of the libraries and objects that C programs link."""
