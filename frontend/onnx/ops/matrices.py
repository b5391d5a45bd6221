"""Matrix products and determinants."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.tensor_op import same_dtype
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.broadcasting import broadcast_reader
from anyshape.library.builder import build
from anyshape.library.control import loop
from anyshape.library.reductions import extreme_position
from anyshape.library.scalars import gathered
from anyshape.library.value import Value, scalar


@converts("MatMul")
def _matmul(node: Node) -> Value:
    return build.apply(relax.MatmulOp, *node.inputs)


@converts("Gemm", since=7)
def _gemm(node: Node) -> Value:
    attributes, (a, b, *_) = node.attributes, node.inputs
    dtype = same_dtype(*(x.type for x in node.inputs))
    c = None if attributes["beta"] == 0 else node.optional(2)
    if not _holds(dtype, attributes["alpha"]) or (c and not _holds(dtype, attributes["beta"])):
        dtype = DType.f64

    def scaled(x: Value, name: str) -> Value:
        x, factor = build.cast(x, dtype), attributes[name]
        return x if factor == 1 else build.elementwise("mul", x, scalar(factor, dtype))

    def turned(x: Value, name: str) -> Value:
        if not attributes.get(name) or (rank := len(x.shape)) < 2:
            return x
        return build.apply(relax.TransposeOp, x, axes=[*range(rank - 2), rank - 1, rank - 2])

    if len(a.shape) == 1 and node.opset < 29:
        # ONNX Runtime takes a vector as one row, which is what a Squeeze leaves of a batch of 1.
        a = build.reshape(a, [1, *a.shape])
    if len(b.shape) != 2 or (len(a.shape) != 2 and node.opset < 29):
        raise VerifyException("A and B must be matrices")
    result = scaled(build.apply(relax.MatmulOp, turned(a, "transA"), turned(b, "transB")), "alpha")
    if c is not None:
        bias, x = broadcast_reader(scaled(c, "beta"), result.shape, "C"), build.tensor(result)
        result = build.compute(
            node.op_type.lower(), te.compute(x.shape, lambda *at: x[at] + bias(at))
        )
    return build.cast(result, a.dtype)


def _holds(dtype: DType, number: float) -> bool:
    low, high = dtype.limits
    return dtype.is_float or (number.is_integer() and low <= number <= high)


@converts("Det", since=11)
def _determinant(node: Node) -> Value:
    """Gaussian elimination with partial pivoting: a column of every matrix at each turn."""
    (x,) = node.inputs
    reason = f"{format_dims(x.shape)} is not a square matrix, or a batch of them"
    if len(x.shape) < 2:
        raise VerifyException(reason)
    build.require(equal(*x.shape[-2:]), reason)

    def eliminate(turn: Dim, carried: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        return _eliminate_column(node, turn, *map(build.tensor, carried)), []

    ones = build.compute(node.op_type.lower(), te.full(x.type.with_dims(x.shape[:-2]), 1))
    (_, determinant), _ = loop(x.shape[-1], [x, ones], eliminate, has_rows=False)
    return determinant


def _eliminate_column(node: Node, k: Dim, a: te.Tensor, so_far: te.Tensor) -> list[Value]:
    """The next matrix, and the product of the pivots, whose sign turns with each swap of rows.

    Row `k` takes the pivot row's place. Afterwards only what is past `k` means anything.
    """

    def merit(*at: Dim) -> Expr:
        return call("select", call("lt", te.Index(at[-1]), te.Index(k)), -1, call("abs", a[*at, k]))

    merits, last = te.compute(a.shape[:-1], merit, "merit"), len(a.shape) - 2
    best = extreme_position("max", merits, last)
    best = build.tensor(build.compute(node.op_type.lower(), best))

    def in_pivot_row(batch: Sequence[Dim], column: Dim) -> Expr:
        return gathered("row", best[batch], a.shape[-2], lambda row: a[*batch, row, column])

    pivot_row = te.compute(a.shape[:-1], lambda *at: in_pivot_row(at[:-1], at[-1]))
    pivot_row = build.tensor(build.compute(node.op_type.lower(), pivot_row))

    def eliminated(*at: Dim) -> Expr:
        *batch, row, column = at
        was_pivot, pivot = call("eq", te.Index(row), best[batch]), pivot_row[*batch, k]
        own, lead = (
            call("select", was_pivot, a[*batch, k, j], a[*batch, row, j]) for j in (column, k)
        )
        multiple = call("select", call("eq", pivot, 0), 0, lead / pivot)
        return own - multiple * pivot_row[*batch, column]

    def with_pivot(*batch: Dim) -> Expr:
        pivot = pivot_row[*batch, k]
        return so_far[batch] * call("select", call("eq", best[batch], te.Index(k)), pivot, -pivot)

    return [
        build.compute(node.op_type.lower(), te.compute(a.shape, eliminated)),
        build.compute(node.op_type.lower(), te.compute(so_far.shape, with_pivot)),
    ]
