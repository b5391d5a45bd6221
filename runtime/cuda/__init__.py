"""Runs compiled models on an NVIDIA GPU, through its driver."""
