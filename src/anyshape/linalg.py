"""`ops.linalg`: the functions of the array API standard's extension that need no factorisation."""

from anyshape.frontend.python.manipulation import matrix_transpose
from anyshape.frontend.python.products import (
    cross,
    det,
    diagonal,
    outer,
    tensordot,
    trace,
    vecdot,
    vector_norm,
)
from anyshape.frontend.python.reductions import matmul

__all__ = [
    "cross",
    "det",
    "diagonal",
    "matmul",
    "matrix_transpose",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
