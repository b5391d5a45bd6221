"""Writes a program in upstream MLIR's dialects, for other compilers."""
