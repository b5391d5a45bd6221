"""Tests of the back end for torch.compile."""
