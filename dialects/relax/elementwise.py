"""Elementwise ops, which broadcast as NumPy's do. A new one is one row of a table here."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import ClassVar

from xdsl.irdl import irdl_op_definition

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import PRIMITIVES
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.tensor_op import TensorOp, broadcast_indices, syntax
from anyshape.dialects.te import Expr, call
from anyshape.dialects.types import TensorType


def sigmoid(x: Expr) -> Expr:
    """Written so that nothing overflows on the way to a tiny result."""
    wide = te.widened(x)
    small = call("exp", -call("abs", wide))
    return te.cast(call("select", call("lt", wide, 0), small, 1) / (1 + small), x.dtype)


def shifted(primitive: str, x: Expr, count: Expr) -> Expr:
    """`shl` or `shr`. A count that is negative, or not below the width, shifts every bit out."""
    last = 8 * x.dtype.size - 1
    fits = call("and", call("le", 0, count), call("le", count, last))
    keeps_sign = primitive == "shr" and x.dtype.kind == "i"
    emptied = call("shr", x, last) if keeps_sign else te.const(0, x.dtype)
    return call("select", fits, call(primitive, x, count), emptied)


_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "relu": lambda x: call("maximum", x, 0),
    "sigmoid": sigmoid,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "gt": lambda a, b: call("lt", b, a),
    "ge": lambda a, b: call("le", b, a),
}
_ONLY_IN_KERNELS = ("fma", "shl", "shr", "bitcast")

_TABLE: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{
        name: (primitive.arity, partial(call, name))
        for name, primitive in PRIMITIVES.items()
        if name not in _ONLY_IN_KERNELS
    },
    **{name: (1, element) for name, element in _UNARY.items()},
    **{name: (2, element) for name, element in _BINARY.items()},
}


@lru_cache(1024)
def _result_dtype(element: Callable[..., Expr], *operands: DType) -> DType:
    return element(*(te.placeholder(TensorType.of((), dtype))[()] for dtype in operands)).dtype


class ElementwiseOp(TensorOp):
    """`%c = relax.add %a, %b : (A, B) -> C`"""

    ELEMENT: ClassVar[Callable[..., Expr]]

    assembly_format = syntax()

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        dtype = _result_dtype(type(self).ELEMENT, *(item.dtype for item in inputs))
        return TensorType.of(rules.broadcast(*(item.shape for item in inputs)), dtype)

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        def element(*at: Dim) -> Expr:
            operands = (x[broadcast_indices(x.shape, result.shape, at)] for x in inputs)
            return type(self).ELEMENT(*operands)

        return te.compute(result.shape, element)


ELEMENTWISE = {
    name: ElementwiseOp.variant(name, ARITY=arity, ELEMENT=element)
    for name, (arity, element) in _TABLE.items()
}


@irdl_op_definition
class CastOp(TensorOp):
    """To the result's element type: `%y = relax.cast %x : (A) -> B`."""

    name = "relax.cast"

    assembly_format = syntax()

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        return TensorType.of(inputs[0].shape, self.result.type.dtype)

    def keeps_elements(self) -> bool:
        return True

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        return te.compute(result.shape, lambda *at: te.cast(inputs[0][at], result.dtype))
