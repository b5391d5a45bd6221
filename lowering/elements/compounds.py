"""Expressions that have quicker code as a whole than their parts have."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.lowering.elements import vector_math
from anyshape.lowering.kernel_builder import Value

_ROOT_OF_HALF, _ROOT_OF_TWO = (DType.f32.rounded(math.sqrt(x)) for x in (0.5, 2))


def find_compound(call: te.Call) -> tuple[Callable[[Value], Value], te.Expr] | None:
    """Gives the function that `call` is, and its argument."""
    if call.dtype is not DType.f32:
        return None
    match call.primitive, call.args:
        case "add", _ if (x := _in_one_plus_erf(call)) is not None:
            return vector_math.one_plus_erf, x
        case "mul", _ if (x := _in_gelu(call)) is not None:
            return vector_math.gelu, x
        case "div", (te.Call("select", (te.Call("lt", (x, _)), _, _)), _) if x.dtype is call.dtype:
            return (vector_math.sigmoid, x) if call is sigmoid(x) else None
        case _:
            return None


def _in_one_plus_erf(expr: te.Expr) -> te.Expr | None:
    match expr:
        case te.Call(
            "add", (te.Const(1), te.Call("erf", (x,))) | (te.Call("erf", (x,)), te.Const(1))
        ):
            return x
        case _:
            return None


def _in_gelu(product: te.Call) -> te.Expr | None:
    """Finds x in `0.5 * x * (1 + erf(x / sqrt(2)))`, however the three factors are grouped."""
    for pair, third in itertools.permutations(product.args):
        if not (isinstance(pair, te.Call) and pair.primitive == "mul"):
            continue
        for half, x, gate in itertools.permutations([*pair.args, third]):
            is_half = isinstance(half, te.Const) and half.value == 0.5
            if is_half and _in_one_plus_erf(gate) in (
                x * _ROOT_OF_HALF,
                _ROOT_OF_HALF * x,
                x / _ROOT_OF_TWO,
            ):
                return x
    return None
