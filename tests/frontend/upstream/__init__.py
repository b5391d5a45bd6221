"""The tests of frontend/upstream/."""
