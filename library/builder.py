"""Builds tensor ops and kernel calls at an insertion point, with each result's type inferred."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, cast

import numpy as np
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import UNKNOWN, Dim, DimsAttr, DimSpec, at_most, equal
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.relax import TensorType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.types import as_shape, tensor_type
from anyshape.library.emitter import Emitter
from anyshape.library.evaluation.exactness import as_size, is_natural
from anyshape.library.evaluation.tensors import elements_of, evaluate, small_shape
from anyshape.library.value import (
    ACTIVE,
    BEYOND_ANY_SIZE,
    MOST_EVALUATED,
    Element,
    Exact,
    Operand,
    Value,
    active_builder,
    dims_array,
    fixed,
    scalar,
    vector,
)
from anyshape.runtime.abi import MAX_RANK
from anyshape.runtime.context_variables import set_meanwhile
from anyshape.transforms.base import retype


@dataclass(eq=False)
class Builder(Emitter):
    """Evaluates what it can, and emits the rest. Inside `with builder.active()`, it is `build`."""

    folds: ClassVar[bool] = True
    """Whether to leave out an op whose result is known. Either way, its `Value` knows it."""
    stand_ins: dict[te.Tensor, Value] = field(default_factory=dict[te.Tensor, Value])
    """The value that each placeholder stands for."""
    measured: set[Dim] = field(default_factory=set[Dim])
    """The sizes that the model has read from tensors."""

    def active(self) -> AbstractContextManager[None]:
        return set_meanwhile(ACTIVE, self)

    def apply(
        self,
        kind: type[relax.TensorOp],
        *inputs: Value,
        declared: TensorType | None = None,
        **properties: Attribute | Sequence[int] | int | None,
    ) -> Value:
        """`declared` says what the shape rule cannot know, such as a cast's element type."""
        stand_ins = Block(arg_types=[value.type for value in inputs]).args
        op = kind.of(stand_ins, declared or TensorType.of(None, DType.f32), **properties)
        required = len(self.rules.unproved)
        type = op.infer(self.rules)
        if UNKNOWN in type.shape:
            return self._with_unknown_sizes(op, inputs, type)
        is_proved = len(self.rules.unproved) == required
        may_fold = self.folds and is_proved
        if may_fold and op.keeps_elements() and self._same(inputs[0].type, type):
            return inputs[0]
        is_small = all(small_shape(x.type) is not None for x in inputs)
        value = evaluate(self, op, inputs, type) if is_small else None
        if may_fold and value is not None and value.partly is None:
            return value
        value = value or Value(type)
        value.ssa = self._add(op, inputs, type)
        if is_proved:
            self._proved.append(op)
        return value

    def elementwise(self, name: str, *operands: Operand) -> Value:
        """A number or a size takes the type of the last tensor, or is an i64."""
        tensors = [x for x in operands[name == "select" :] if isinstance(x, Value)]
        dtype = tensors[-1].dtype if tensors else DType.i64

        def as_value(x: Operand) -> Value:
            if isinstance(x, Dim):
                return self.cast(Value.of_sizes(x), dtype)
            return x if isinstance(x, Value) else scalar(x, dtype)

        return self.apply(relax.ELEMENTWISE[name], *map(as_value, operands))

    def reshape(self, x: Value, shape: Iterable[DimSpec]) -> Value:
        """Reshapes in a row become one, or none."""
        dims = list(as_shape(shape))
        if not self.folds and tuple(dims) == x.shape:
            return x
        earlier = x.ssa.owner if self.folds and x.ssa and x.is_opaque else None
        if isinstance(earlier, relax.CastOp) and tensor_type(earlier.inputs[0]).dtype.is_half:
            # No kernel fuses across some reshapes, so this leaves the cast next to its reader.
            return self.cast(self.reshape(self.value(earlier.inputs[0]), dims), x.dtype)
        if isinstance(earlier, relax.ReshapeOp) and earlier.is_idle_before(dims):
            x = self.value(earlier.inputs[0])
        return self.apply(relax.ReshapeOp, x, shape=DimsAttr.of(dims))

    def expand(self, x: Value, shape: Iterable[DimSpec]) -> Value:
        return self.apply(relax.ExpandOp, x, shape=DimsAttr(as_shape(shape)))

    def cast(self, x: Value, dtype: DTypeSpec) -> Value:
        dtype = DType.of(dtype)
        if x.dtype is dtype:
            return x
        y = self.apply(relax.CastOp, x, declared=TensorType.of(None, dtype))
        is_size = x.dtype.is_float and dtype.kind == "i" and y.is_known
        if not is_size or y.partly is None or y.partly.size > MAX_RANK:
            return y
        # These may have been rounded. As new symbols, they keep all later arithmetic symbolic.
        signed = not all(is_natural(self.facts, e) for e in elements_of(x).flat)
        return Value.of_sizes(dims_array(y.dims("a size", signed)).reshape(y.partly.shape), dtype)

    def widened(self, x: Value) -> Value:
        """A 16-bit float as an f32, without its last rounding if that was not asked for."""
        if x.unrounded is not None:
            return x.unrounded
        if x.dtype.is_half and (array := x.array) is not None and array.size <= MOST_EVALUATED:
            return replace(Value.of(array.astype(np.float32)), hint=x.hint)
        return self.cast(x, x.dtype.computed)

    def narrowed(self, x: Value, dtype: DType) -> Value:
        """If `x` is an f32 that stands for the 16-bit `dtype`, a cast that `widened` undoes."""
        if not (dtype.is_half and x.dtype is DType.f32):
            return x
        if x.ssa is not None and isinstance(view := x.ssa.owner, relax.ReshapeOp):
            rounded = self.cast(self.value(view.inputs[0]), dtype)
            result = self.apply(relax.ReshapeOp, rounded, shape=DimsAttr(x.shape))
        else:
            result = self.cast(x, dtype)
        result.unrounded = x
        return result

    def iota(self, length: DimSpec) -> Value:
        return self.apply(relax.IotaOp, length=DimsAttr.of([length]))

    def slice(self, x: Value, axis: int, start: DimSpec, stop: DimSpec, step: int = 1) -> Value:
        """The bounds are clamped, and a negative one does not count from the end."""
        if (start, stop, step) == (0, x.shape[normalized_axis(axis, len(x.shape))], 1):
            return x
        return self.slices(x, {axis: (start, stop, step)})

    def slices(self, x: Value, ranges: Mapping[int, tuple[DimSpec, DimSpec, int]]) -> Value:
        """Takes a start, a stop and a step on each of several axes, in one op."""
        starts, stops, steps = zip(*ranges.values(), strict=True)
        starts, stops = DimsAttr.of(starts), DimsAttr.of(stops)
        return self.apply(relax.SliceOp, x, axes=[*ranges], starts=starts, stops=stops, steps=steps)

    def window(self, x: Value, axis: int, start: Dim, length: Dim) -> Value:
        """A slice that is known to lie within the axis, so that its length needs no clamping."""
        if fixed([start, length, x.shape[axis]]) is not None or length == x.shape[axis]:
            return self.slice(x, axis, start, start + length)
        source = self.tensor(x)
        shape = [length if i == axis else size for i, size in enumerate(source.shape)]
        part = te.compute(shape, lambda *at: source[*at[:axis], at[axis] + start, *at[axis + 1 :]])
        return self.compute("slice", part)

    def tensor(self, value: Value) -> te.Tensor:
        """`value` for a `te` expression to read. A constant of one element becomes a literal."""
        if (array := value.array) is not None and array.size == 1:
            return te.full(value.type, array.item())
        return self.operand(value)

    def operand(self, value: Value) -> te.Tensor:
        """Like `tensor`, but never a literal, so that calls with other numbers share a kernel."""
        type = value.type.with_dims(map(self.facts.resolve, value.shape))
        self.stand_ins[tensor := te.placeholder(type)] = value
        return tensor

    def compute(self, name: str, output: te.Tensor, checked: bool = False) -> Value:
        """Calls the stages from which `output` is made, which read results of `tensor`.

        The caller vouches that each read is in bounds, unless they are to be `checked`.
        """
        if output in self.stand_ins:
            return self.stand_ins[output]
        stages = te.stages_of([output])
        read = dict.fromkeys(x for stage in stages for x in stage.sources if x.body is None)
        values = {tensor: self.ssa(self.stand_ins[tensor]) for tensor in read}
        op = self.kernels.call(values, replace(output, name=name))
        if checked:
            self.kernels.functions[op.kernel or ""].in_bounds = None
        self._proved.append(op)
        return self.value(self.append(op).results[0])

    def run(self, routine: te.Routine, checked: bool = False) -> list[Value]:
        """Calls a routine that reads results of `tensor`, and gives its arrays.

        The caller vouches for its reads as for those of `compute`, unless they are to be `checked`.
        """
        op = self.kernels.run(routine, lambda x: self.ssa(self.compute(x.name, x)))
        if checked:
            self.kernels.functions[op.kernel or ""].in_bounds = None
        return [self.value(result) for result in self.append(op).results]

    def element(self, value: Value, what: str) -> te.Expr:
        """The only element of `value`."""
        self.require(equal(value.type.count, 1), f"{what} must have one element")
        return self.tensor(value)[[0] * len(value.shape)]

    def require_true(self, truth: Value, reason: str) -> None:
        """Checks all the elements of a boolean tensor."""
        if truth.shape:
            truth = self.apply(relax.REDUCTIONS["all"], truth, axes=range(len(truth.shape)))
        self.require(equal(truth.dims(reason)[0], 1), reason)

    def match(self, x: Value, dims: Iterable[DimSpec]) -> Value:
        op = relax.MatchShapeOp(self.ssa(x), x.type.with_dims(dims))
        return self.value(self.append(op).results[0])

    def named(self, dims: Iterable[Dim]) -> list[Dim]:
        """Trades sizes that are not plain for new symbols, which keeps later proofs short."""
        dims = list(dims)
        involved = [dim for dim in dict.fromkeys(dims) if dim.constant is None and not dim.symbol]
        symbols = dict(zip(involved, self._bind(vector(involved)), strict=True))
        return [symbols.get(dim, dim) for dim in dims]

    def read(self, x: Value, what: str, signed: bool) -> list[Dim]:
        """Serves `Value.dims` for a tensor that is computed at run time."""
        if small_shape(x.type) is None:
            raise VerifyException(f"{what} has too many elements")
        elements = [as_size(self.facts, element) for element in elements_of(x).flat]
        signed, read = signed and x.dtype.kind == "i", self.scope.read

        def is_new(element: Element) -> bool:
            return element not in read or not (signed or read[element].symbol)

        new = {e: i for i, e in enumerate(elements) if not isinstance(e, Dim) and is_new(e)}
        if new:
            flat = self.reshape(self.cast(self.value(self.ssa(x)), DType.i64), [len(elements)])
            if len(new) < len(elements):
                flat = self.apply(relax.GatherOp, flat, vector(new.values()), axis=0)
            dims = self._bind_signed(flat) if signed else self._bind(flat)
            read.update(zip(new, dims, strict=True))
            for element in (element for element in new if isinstance(element, Exact)):
                self.estimates.note(self.facts, element, read[element])
        dims = [e if isinstance(e, Dim) else read[e] for e in elements]
        if not signed:
            for dim in dims:
                self.require(at_most(0, dim), f"{what} is negative")
        return dims

    def _add(self, op: relax.TensorOp, inputs: Sequence[Value], type: TensorType) -> SSAValue:
        op.operands = [self.ssa(x) for x in inputs]
        retype(op.result, type)
        return self.append(op).result

    def _with_unknown_sizes(
        self, op: relax.TensorOp, inputs: Sequence[Value], type: TensorType
    ) -> Value:
        """Exports repeat a NonZero for each use of a mask. One op gives them all one size."""
        key = op.name, *map(self.ssa, inputs), *op.properties.items()
        built = self.scope.built_once
        if key not in built:
            built[key] = self.value(self._add(op, inputs, self.numbered(type)))
        return built[key]

    def _same(self, a: TensorType, b: TensorType) -> bool:
        """Where `b` has a number, so must `a`: callers count on the sizes that they ask for."""
        resolve = self.facts.resolve
        return (a.rank, a.dtype) == (b.rank, b.dtype) and all(
            x == y or (y.constant is None and resolve(x) == resolve(y))
            for x, y in zip(a.shape, b.shape, strict=True)
        )

    def _bind(self, sizes: Value) -> list[Dim]:
        """A new symbol for each element of an i64 vector."""
        symbols = [self.fresh() for _ in range(sizes.shape[0].offset)]
        for start in range(0, len(symbols), MAX_RANK):
            part = symbols[start : start + MAX_RANK]
            source = self.ssa(self.slice(sizes, 0, start, start + len(part)))
            op = relax.CallPackedOp(relax.TENSOR_TO_SHAPE, [source], [relax.ShapeType.of(part)])
            self.append(op, "sh")
        return symbols

    def _bind_signed(self, numbers: Value) -> list[Dim]:
        """Symbols are never negative, so each number is one part above 0 less one part below."""
        apply, count = self.elementwise, numbers.shape[0].offset
        clamped = apply("minimum", apply("maximum", numbers, -BEYOND_ANY_SIZE), BEYOND_ANY_SIZE)
        parts = apply("relu", apply("mul", clamped, Value.of(np.array([[1], [-1]], np.int64))))
        symbols = self._bind(self.reshape(parts, [2 * count]))
        return [above - below for above, below in zip(symbols, symbols[count:], strict=False)]


class _Active:
    def __getattr__(self, name: str) -> Any:
        return getattr(active_builder(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(active_builder(), name, value)


build = cast(Builder, _Active())
"""The builder that is active in this thread."""
