"""Ops that move elements without changing them, and those that make tensors out of sizes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import ClassVar

import numpy as np
from xdsl.interfaces import HasCanonicalizationPatternsInterface
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import (
    UNKNOWN,
    Apply,
    Dim,
    DimsAttr,
    IntsAttr,
    at_most,
    ceil_div,
    equal,
    format_dims,
    maximum,
    minimum,
    product,
    total,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.constants import BytesAttr, ConstantOp, FileAttr
from anyshape.dialects.relax.rules import Requirements, normalized_axes
from anyshape.dialects.relax.tensor_op import (
    AxisOp,
    TensorOp,
    broadcast_indices,
    same_dtype,
    syntax,
)
from anyshape.dialects.types import TensorType, tensor_type

_LONGEST_STEP = 2**62
_CONCAT_GROUP = 16


def _replaced(items: Sequence[Dim], position: int, new: Dim) -> tuple[Dim, ...]:
    return (*items[:position], new, *items[position + 1 :])


def _require_sizes(rules: Requirements, dims: Sequence[Dim]) -> None:
    for dim in dims:
        rules.require(at_most(0, dim), f"a size in {format_dims(dims)} is negative")


@irdl_op_definition
class ReshapeOp(TensorOp, HasCanonicalizationPatternsInterface):
    """The same elements in another shape: `%y = relax.reshape %x to [n, -1] : (A) -> B`.

    One size may be -1, for whatever is left. It shares its operand's memory, so it needs no `te`.
    """

    name = "relax.reshape"

    shape = prop_def(DimsAttr)

    assembly_format = syntax("`to` $shape")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        (x,), target = inputs, self.shape.data
        reason = f"cannot reshape {format_dims(x.shape)} to {format_dims(target)}"
        given = [dim for dim in target if dim != -1]
        if len(given) < len(target) - 1:
            raise VerifyException(f"{reason}: only one size may be -1")
        _require_sizes(rules, given)
        if len(given) < len(target):
            count, known = rules.facts.resolve(x.count), rules.facts.resolve(product(given))
            if count.divided_exactly(known) is None:
                rules.require(at_most(1, known), reason)
                rules.require(equal(count % known, 0), reason)
            return x.with_dims(count // known if dim == -1 else dim for dim in target)
        rules.require(equal(x.count, product(target)), reason)
        return x.with_dims(target)

    def checks_values(self) -> bool:
        return False

    def keeps_elements(self) -> bool:
        return True

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        """A constant that nothing else reads takes the new shape itself."""
        (x,), type = self.inputs, self.result.type
        stored = x.owner.value if isinstance(x.owner, ConstantOp) and x.has_one_use() else None
        if isinstance(stored, BytesAttr | FileAttr) and type.is_fixed and self.is_pure():
            return [stored]
        return super().fold()

    def is_idle_before(self, shape: Sequence[Dim]) -> bool:
        """Whether a further reshape to `shape` may as well read this one's operand."""
        # A -1 is best worked out from the sizes that the program has at hand.
        return -1 not in shape or tensor_type(self.inputs[0]).count == self.result.type.count

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (JoinReshapes(),)


class JoinReshapes(RewritePattern):
    """reshape(reshape(%x))   ->   reshape(%x), unless the inner one checks something."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp, rewriter: PatternRewriter) -> None:
        inner = op.inputs[0].owner
        if not (isinstance(inner, ReshapeOp) and inner.is_pure()):
            return
        if not inner.is_idle_before(op.shape.data):
            dims = op.result.type.dims
            if dims is None or UNKNOWN in dims or not op.is_pure():
                return
            op.shape = DimsAttr(dims)
        op.operands = inner.inputs
        rewriter.notify_op_modified(op)


@irdl_op_definition
class TransposeOp(TensorOp, HasCanonicalizationPatternsInterface):
    """`%y = relax.transpose %x axes [1, 0] : (A) -> B`"""

    name = "relax.transpose"

    axes = prop_def(IntsAttr)

    assembly_format = syntax("`axes` $axes")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        (x,) = inputs
        if len(self.axes.data) != x.rank:
            raise VerifyException(f"{format_dims(self.axes.data)} does not order {x.rank} axes")
        return x.with_dims(x.shape[axis] for axis in normalized_axes(self.axes.data, x.rank))

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        inverse = [self.order.index(axis) for axis in range(result.rank)]
        return te.compute(result.shape, lambda *at: inputs[0][[at[i] for i in inverse]])

    @property
    def order(self) -> list[int]:
        return normalized_axes(self.axes.data, len(self.axes.data))

    def keeps_elements(self) -> bool:
        return self.order == sorted(self.order)

    @classmethod
    def get_canonicalization_patterns(cls) -> tuple[RewritePattern, ...]:
        return (JoinTransposes(),)


class JoinTransposes(RewritePattern):
    """transpose(transpose(%x))   ->   transpose(%x), if nothing else reads the inner one."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TransposeOp, rewriter: PatternRewriter) -> None:
        inner = op.inputs[0].owner
        if not (isinstance(inner, TransposeOp) and inner.result.has_one_use()):
            return
        if inner.may_be_bypassed():
            op.axes = IntsAttr(tuple(inner.order[axis] for axis in op.order))
            op.operands = inner.inputs
            rewriter.notify_op_modified(op)


@irdl_op_definition
class ExpandOp(TensorOp):
    """Broadcasts a tensor and a shape against each other: `relax.expand %x to [n, 1]`."""

    name = "relax.expand"

    shape = prop_def(DimsAttr)

    assembly_format = syntax("`to` $shape")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        _require_sizes(rules, self.shape.data)
        return inputs[0].with_dims(rules.broadcast(inputs[0].shape, self.shape.data))

    def keeps_elements(self) -> bool:
        return True

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,) = inputs
        return te.compute(result.shape, lambda *at: x[broadcast_indices(x.shape, result.shape, at)])


def clamped_range(start: Dim, stop: Dim, step: int, size: Dim) -> tuple[Dim, int, Dim]:
    """Gives the first index, the step and the length of a slice of an axis of `size`."""
    # Any longer step also takes one element, and would overflow below.
    step = max(-_LONGEST_STEP, min(step, _LONGEST_STEP))
    if step > 0:
        first = maximum(start, 0)
        span = minimum(stop, size) - first
    else:
        first = minimum(start, size - 1)
        span = first - maximum(stop, -1)
    return first, step, ceil_div(maximum(span, 0), abs(step))


@irdl_op_definition
class SliceOp(TensorOp):
    """`%y = relax.slice %x axes [1] from [0] to [n - 1] by [2] : (A) -> B`

    Bounds are clamped to the axis. A negative one is before the start: it does not wrap around.
    """

    name = "relax.slice"

    axes = prop_def(IntsAttr)
    starts = prop_def(DimsAttr)
    stops = prop_def(DimsAttr)
    steps = prop_def(IntsAttr)

    assembly_format = syntax("`axes` $axes `from` $starts `to` $stops `by` $steps")

    def ranges(self, shape: Sequence[Dim]) -> list[tuple[Dim, int, Dim]]:
        """The first index, the step and the length along every axis."""
        columns = (self.axes.data, self.starts.data, self.stops.data, self.steps.data)
        if len(set(map(len, columns))) != 1 or 0 in self.steps.data:
            raise VerifyException("each axis needs a start, a stop and a step that is not 0")
        ranges = [(Dim.of(0), 1, size) for size in shape]
        axes = normalized_axes(self.axes.data, len(shape))
        for axis, start, stop, step in zip(axes, *columns[1:], strict=True):
            ranges[axis] = clamped_range(start, stop, step, shape[axis])
        return ranges

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        ranges = self.ranges(inputs[0].shape)
        return inputs[0].with_dims(rules.facts.simplify(length) for _, _, length in ranges)

    def keeps_elements(self) -> bool:
        return all(step > 0 for step in self.steps.data)

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        (x,), ranges = inputs, self.ranges(inputs[0].shape)
        return te.compute(
            result.shape,
            lambda *at: x[
                [first + i * step for (first, step, _), i in zip(ranges, at, strict=True)]
            ],
        )


@irdl_op_definition
class ConcatOp(AxisOp):
    """`%y = relax.concat %a, %b axis 0 : (A, B) -> C`"""

    name = "relax.concat"
    ARITY: ClassVar[int | None] = None

    assembly_format = syntax("`axis` $axis")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        first, *rest = inputs
        axis = self.axis_of(first)
        for other in rest:
            shapes = f"{format_dims(first.shape)} and {format_dims(other.shape)}"
            reason = f"cannot join {shapes} on axis {axis}"
            if other.rank != first.rank:
                raise VerifyException(reason)
            for kept in (kept for kept in range(first.rank) if kept != axis):
                rules.same(first.shape[kept], other.shape[kept], reason)
        length = _rejoined(total(item.shape[axis] for item in inputs), rules)
        return TensorType.of(_replaced(first.shape, axis, length), same_dtype(*inputs))

    def keeps_elements(self) -> bool:
        return True

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        axis = self.axis_of(result)
        # Groups keep each kernel small, and groups that are alike share one.
        while len(inputs) > _CONCAT_GROUP:
            groups = [inputs[i : i + _CONCAT_GROUP] for i in range(0, len(inputs), _CONCAT_GROUP)]
            inputs = tuple(_joined(group, axis, result.shape) for group in groups)
        return _joined(inputs, axis, result.shape, result.shape[axis])


@irdl_op_definition
class SizesOp(TensorOp):
    """Sizes as the elements of a tensor: `%t = relax.sizes [n, m - 1] : () -> A`."""

    name = "relax.sizes"
    ARITY: ClassVar[int | None] = 0

    values = prop_def(DimsAttr)

    assembly_format = syntax("$values")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        if not self.values.data:
            raise VerifyException("there are no sizes")
        is_scalar = len(self.values.data) == 1 and self.result.type.dims == ()
        return TensorType.of([] if is_scalar else [len(self.values.data)], DType.i64)

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        values = [te.Index(value) for value in self.values.data]
        starts = [Dim.of(position) for position in range(len(values))]
        return te.compute(result.shape, lambda *at: _piecewise(total(at), starts, values))

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        """Sizes that are numbers, as after `dims` has fixed their symbols, are a constant."""
        numbers = [value.constant for value in self.values.data]
        if not all(number is not None and -(2**63) <= number < 2**63 for number in numbers):
            return None
        is_exact = self.result.type == self.infer(Requirements())
        return [BytesAttr(np.array(numbers, DType.i64.numpy).tobytes())] if is_exact else None


@irdl_op_definition
class IotaOp(TensorOp):
    """0, 1, 2, ...: `%i = relax.iota [n] : () -> !relax.tensor<[n], i64>`."""

    name = "relax.iota"
    ARITY: ClassVar[int | None] = 0

    length = prop_def(DimsAttr)

    assembly_format = syntax("$length")

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        if len(self.length.data) != 1:
            raise VerifyException("takes one length")
        _require_sizes(rules, self.length.data)
        return TensorType.of(self.length.data, DType.i64)

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        return te.compute(result.shape, te.Index)


def _rejoined(length: Dim, rules: Requirements) -> Dim:
    """`n` for `min(n, 1) + max(n - 1, 0)`: the slices of an axis add up to that axis again."""
    clamps = [atom for atom in length.atoms if isinstance(atom, Apply) and not atom.is_infix]
    candidates = (arg for clamp in clamps for arg in clamp.args) if len(clamps) > 1 else ()
    return next((arg for arg in candidates if rules.facts.proves(equal(length, arg))), length)


def _joined(
    parts: Sequence[te.Tensor], axis: int, shape: Sequence[Dim], length: Dim | None = None
) -> te.Tensor:
    """`shape` gives the other axes. `length` is a simpler form of the parts' total."""
    *starts, end = accumulate((x.shape[axis] for x in parts), initial=Dim.of(0))

    def element(*at: Dim) -> te.Expr:
        pieces = zip(parts, starts, strict=True)
        loads = [x[_replaced(at, axis, at[axis] - start)] for x, start in pieces]
        return _piecewise(at[axis], starts, loads)

    return te.compute(_replaced(shape, axis, end if length is None else length), element, "concat")


def _piecewise(index: Dim, starts: Sequence[Dim], pieces: Sequence[te.Expr]) -> te.Expr:
    """The last piece whose start `index` has reached, found by bisection."""
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    low = _piecewise(index, starts[:half], pieces[:half])
    return te.When(
        at_most(starts[half], index), _piecewise(index, starts[half:], pieces[half:]), low
    )
