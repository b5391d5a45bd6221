"""Expressions that have quicker code as a whole than their parts have."""

from __future__ import annotations

from collections.abc import Callable

from anyshape.dialects import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.lowering.elements import vector_math
from anyshape.lowering.kernel_builder import Value


def find_compound(call: te.Call) -> tuple[Callable[[Value], Value], te.Expr] | None:
    """Gives the function that `call` is, and its argument."""
    if call.dtype is not DType.f32:
        return None
    match call.primitive, call.args:
        case "add", (te.Const(1), te.Call("erf", (x,))) | (te.Call("erf", (x,)), te.Const(1)):
            return vector_math.one_plus_erf, x
        case "div", (te.Call("select", (te.Call("lt", (x, _)), _, _)), _) if x.dtype is call.dtype:
            return (vector_math.sigmoid, x) if call is sigmoid(x) else None
        case _:
            return None
