"""Tests that need qemu or Wine. Only `make test-arm` and `make test-windows` collect them."""
