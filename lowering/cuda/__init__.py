"""The GPU target: schedules, device code, and the host code that launches it."""
