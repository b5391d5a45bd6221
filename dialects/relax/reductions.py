"""Ops that combine elements along axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from xdsl.dialects.builtin import BFloat16Type, Float16Type, UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, IntsAttr, format_dims, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import PRIMITIVES, REDUCERS, verify_reducer
from anyshape.dialects.relax.rules import Requirements, normalized_axes
from anyshape.dialects.relax.tensor_op import (
    AxisOp,
    TensorOp,
    broadcast_indices,
    same_dtype,
    syntax,
)
from anyshape.dialects.types import Dims, TensorType


def _reduced_shape(shape: Dims, axes: Sequence[int], keep: bool) -> list[Dim]:
    return [Dim.of(1) if i in axes else d for i, d in enumerate(shape) if keep or i not in axes]


def row_of(axes: Sequence[int], at: Sequence[Dim]) -> list[Dim]:
    """Where a reduction that keeps its `axes` has the result that covers the element `at`."""
    return [Dim.of(0) if i in axes else index for i, index in enumerate(at)]


def converted(x: te.Tensor, dtype: DType) -> te.Tensor:
    return x if x.dtype is dtype else te.compute(x.shape, lambda *at: te.cast(x[at], dtype), "wide")


def reduced(reducer: str, x: te.Tensor, axes: Sequence[int], keep: bool = True) -> te.Tensor:
    def element(*at: Dim) -> te.Expr:
        outer = [index for i, index in enumerate(at) if not (keep and i in axes)]

        def read(*inner: Dim) -> te.Expr:
            kept, swept = iter(outer), iter(inner)
            return x[[next(swept if i in axes else kept) for i in range(len(x.shape))]]

        return te.reduce(reducer, [x.shape[i] for i in sorted(axes)], read)

    return te.compute(_reduced_shape(x.shape, axes, keep), element, reducer)


class ReduceOp(TensorOp):
    """`%y = relax.sum %x axes [1] keepdims : (A) -> B`. An empty axis gives the identity."""

    REDUCER: ClassVar[str]

    axes = prop_def(IntsAttr)
    keepdims = opt_prop_def(UnitAttr)

    assembly_format = syntax("`axes` $axes (`keepdims` $keepdims^)?")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        verify_reducer(self.REDUCER, x.dtype)
        axes = normalized_axes(self.axes.data, x.rank)
        return x.with_dims(_reduced_shape(x.shape, axes, self.keepdims is not None))

    def keeps_elements(self) -> bool:
        return not self.axes.data

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,) = inputs
        axes = normalized_axes(self.axes.data, len(x.shape))
        return reduced(self.REDUCER, x, axes, self.keepdims is not None)


@irdl_op_definition
class MeanOp(ReduceOp):
    name = "relax.mean"
    REDUCER: ClassVar[str] = "sum"

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,) = inputs
        count = te.Index(product(x.shape[axis] for axis in self.axes.data))
        # Neither the sum nor the count need fit a narrow integer type.
        is_narrow = not x.dtype.is_float and x.dtype.size < count.dtype.size
        x = converted(x, count.dtype if is_narrow else x.dtype.computed)
        total = super().define(result, x)
        return te.compute(
            total.shape, lambda *at: te.cast(total[at] / te.cast(count, x.dtype), result.dtype)
        )


REDUCTIONS = {name: ReduceOp.variant(name, REDUCER=name) for name in REDUCERS} | {"mean": MeanOp}


@irdl_op_definition
class SoftmaxOp(AxisOp):
    """`%y = relax.softmax %x axis -1 : (A) -> A`"""

    name = "relax.softmax"

    assembly_format = syntax("`axis` $axis")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        self.axis_of(inputs[0])
        PRIMITIVES["exp"].result([inputs[0].dtype])
        return inputs[0]

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        x = converted(inputs[0], result.dtype.computed)
        axis = self.axis_of(result)
        row = partial(row_of, [axis])
        peak = reduced("max", x, [axis])
        exp = te.compute(x.shape, lambda *at: te.call("exp", x[at] - peak[row(at)]), "exp")
        total = reduced("sum", exp, [axis])
        return te.compute(
            x.shape, lambda *at: te.cast(exp[at] * (1 / total[row(at)]), result.dtype)
        )


@irdl_op_definition
class MatmulOp(TensorOp):
    """NumPy's `matmul`: leading axes broadcast, and either side may be a vector.

    With `may_round f16`, a target may first cast the operands to that type. The result stays f32.
    """

    name = "relax.matmul"
    ARITY: ClassVar[int | None] = 2

    may_round = opt_prop_def(Float16Type | BFloat16Type)

    assembly_format = syntax("(`may_round` $may_round^)?")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        dtype = PRIMITIVES["mul"].result([same_dtype(*inputs)] * 2)
        if self.may_round is not None:
            if dtype not in (DType.f32, DType.of(self.may_round)):
                raise VerifyException(f"it cannot round {dtype} to {self.may_round}")
            dtype = DType.f32
        return TensorType.of(product_shape(rules, inputs[0].shape, inputs[1].shape), dtype)

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        def element(x: te.Tensor, at: Sequence[Dim]) -> te.Expr:
            return te.cast(x[at], result.dtype)

        a, b = inputs
        return matrix_product(
            result.shape, a.shape, b.shape, partial(element, a), partial(element, b)
        )


def product_shape(rules: Requirements, a: Dims, b: Dims) -> Dims:
    if not (a and b):
        raise VerifyException("cannot multiply a scalar as a matrix")
    reason = f"cannot multiply {format_dims(a)} by {format_dims(b)}"
    rules.same(a[-1], b[-min(len(b), 2)], reason)
    return rules.broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def matrix_product(
    shape: Dims,
    a: Dims,
    b: Dims,
    left: Callable[[Sequence[Dim]], te.Expr],
    right: Callable[[Sequence[Dim]], te.Expr],
) -> te.Tensor:
    """`left` and `right` give the elements of operands whose shapes are `a` and `b`."""
    has_rows, has_columns = len(a) > 1, len(b) > 1
    batch = shape[: len(shape) - has_rows - has_columns]

    def element(*at: Dim) -> te.Expr:
        in_a, in_b = (broadcast_indices(x[:-2], batch, at[: len(batch)]) for x in (a, b))
        row = at[len(batch) : len(batch) + has_rows]
        column = at[len(batch) + has_rows :]

        def term(k: Dim) -> te.Expr:
            return left([*in_a, *row, k]) * right([*in_b, k, *column])

        return te.reduce("sum", a[-1:], term)

    return te.compute(shape, element)
