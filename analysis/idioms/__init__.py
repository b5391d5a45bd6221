"""Recognises well-known functions in `te` stages, however they are written. Only names use it."""
