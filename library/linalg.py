"""Matrix products and determinants."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.tensor_op import same_dtype
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import broadcast_reader
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.control import loop
from anyshape.library.reductions import extreme_position
from anyshape.library.scalars import gathered
from anyshape.library.value import Value


def matmul(a: Value, b: Value) -> Value:
    """Multiplies matrices. Leading axes broadcast, and either side may be a vector."""
    return build.apply(relax.MatmulOp, a, b)


def matrix_transpose(x: Value) -> Value:
    """Swaps the last two axes, if there are two."""
    if (rank := len(x.shape)) < 2:
        return x
    return build.apply(relax.TransposeOp, x, axes=[*range(rank - 2), rank - 1, rank - 2])


def gemm(a: Value, b: Value, c: Value | None = None, alpha: float = 1, beta: float = 1) -> Value:
    """Computes `alpha * a @ b + beta * c`, where `c` broadcasts to the product."""
    dtype = same_dtype(*(x.type for x in (a, b, c) if x))
    c = None if beta == 0 else c
    if not _holds(dtype, alpha) or (c and not _holds(dtype, beta)):
        dtype = DType.f64

    def scaled(x: Value, factor: float) -> Value:
        return build.cast(x, dtype) if factor == 1 else build.cast(x, dtype) * factor

    result = scaled(matmul(a, b), alpha)
    if c is not None:
        result = add_broadcast(result, scaled(c, beta), "C", name="gemm")
    return build.cast(result, a.dtype)


def add_broadcast(x: Value, term: Value, what: str, name: str = "add") -> Value:
    """Adds a `term` that broadcasts to `x`, so that the sum has the shape of `x`."""
    read, source = broadcast_reader(what, term, x.shape), build.tensor(x)
    return build.compute(name, te.compute(source.shape, lambda *at: source[at] + read(at)))


def add_bias(x: Value, bias: Value | None) -> Value:
    """Adds a vector to each row, if there is one."""
    if bias is None:
        return x
    require_shape("the bias", bias, x.shape[-1:])
    return x + bias


def _holds(dtype: DType, number: float) -> bool:
    low, high = dtype.limits
    return dtype.is_float or (number % 1 == 0 and low <= number <= high)


def det(x: Value) -> Value:
    """Finds determinants by Gaussian elimination with partial pivoting, a column at a time."""
    reason = f"{format_dims(x.shape)} is not a square matrix, or a batch of them"
    if len(x.shape) < 2:
        raise VerifyException(reason)
    build.require(equal(*x.shape[-2:]), reason)

    def eliminate(column: Dim, carried: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        return _eliminate_column(column, *map(build.tensor, carried)), []

    ones = build.compute("det", te.full(x.type.with_dims(x.shape[:-2]), 1))
    (_, determinant), _ = loop(x.shape[-1], [x, ones], eliminate, has_rows=False)
    return determinant


def _eliminate_column(k: Dim, a: te.Tensor, so_far: te.Tensor) -> list[Value]:
    """Gives the next matrix, and the product of the pivots, which each swap of rows negates.

    Row `k` takes the pivot row's place. Afterwards only what is past `k` means anything.
    """

    def merit(*at: Dim) -> Expr:
        return call("select", call("lt", te.Index(at[-1]), te.Index(k)), -1, call("abs", a[*at, k]))

    merits, last = te.compute(a.shape[:-1], merit, "merit"), len(a.shape) - 2
    best = extreme_position("max", merits, last)
    best = build.tensor(build.compute("det", best))

    def in_pivot_row(batch: Sequence[Dim], column: Dim) -> Expr:
        return gathered("row", best[batch], a.shape[-2], lambda row: a[*batch, row, column])

    pivot_row = te.compute(a.shape[:-1], lambda *at: in_pivot_row(at[:-1], at[-1]))
    pivot_row = build.tensor(build.compute("det", pivot_row))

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
        build.compute("det", te.compute(a.shape, eliminated)),
        build.compute("det", te.compute(so_far.shape, with_pivot)),
    ]
