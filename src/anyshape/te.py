"""Tensor expressions: a tensor is defined by what its element is, as a function of its indices."""

from anyshape.frontend.python.compute import (
    all,
    any,
    compute,
    constant,
    max,
    min,
    prod,
    reduce_axis,
    sum,
)
from anyshape.frontend.python.elementwise import (
    abs,
    ceil,
    cos,
    erf,
    exp,
    floor,
    isnan,
    log,
    maximum,
    minimum,
    pow,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from anyshape.frontend.python.elementwise import astype as cast
from anyshape.frontend.python.elementwise import where as select
from anyshape.frontend.python.program import placeholder
from anyshape.frontend.python.tensor import Tensor
from anyshape.tracing import program

__all__ = [
    "Tensor",
    "abs",
    "all",
    "any",
    "cast",
    "ceil",
    "compute",
    "constant",
    "cos",
    "erf",
    "exp",
    "floor",
    "isnan",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "placeholder",
    "pow",
    "prod",
    "program",
    "reduce_axis",
    "select",
    "sigmoid",
    "sin",
    "sqrt",
    "sum",
    "tanh",
]
