"""Reads upstream MLIR: func, tensor, linalg on tensors, arith, math, scf, and a little more."""
