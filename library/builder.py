"""Builds `relax` at an insertion point, with each result's type inferred."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import (
    UNKNOWN,
    Condition,
    Dim,
    DimLike,
    DimsAttr,
    Facts,
    Symbol,
    at_most,
    equal,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.relax.rules import are_one_together
from anyshape.dialects.types import tensor_type
from anyshape.library.evaluation.exactness import Estimates, as_size, is_natural
from anyshape.library.evaluation.tensors import MOVEMENTS, elements_of, evaluate, small_shape
from anyshape.library.value import (
    ACTIVE,
    BEYOND_ANY_SIZE,
    MOST_EVALUATED,
    Element,
    Exact,
    Operand,
    Value,
    dims_array,
    fixed,
    scalar,
    vector,
)
from anyshape.runtime.abi import MAX_RANK
from anyshape.transforms.base import retype
from anyshape.transforms.kernel_library import KernelLibrary

_CHECK_NOTHING = {*MOVEMENTS, *relax.ELEMENTWISE, "cast", "sizes"} - {"gather", "scatter"}
_IDLE_AT_SAME_SHAPE = (relax.ReshapeOp, relax.ExpandOp)


@dataclass
class Builder:
    """Evaluates what it can, and emits the rest. Inside `with builder.active()`, it is `build`."""

    at: InsertPoint
    kernels: KernelLibrary
    by_name: Callable[[Dim], Dim] = lambda dim: dim
    """Merges the sizes that the source calls by one name, but may not mean to be equal."""
    rules: relax.Requirements = field(init=False)
    """Only to give each result its type. `infer-shapes` adds the checks."""
    location: LocationAttr = UNKNOWN_LOC
    unknowns: int = 1
    """The highest number that an unknown size has so far."""
    stand_ins: dict[te.Tensor, Value] = field(default_factory=dict[te.Tensor, Value])
    """The value that each placeholder stands for."""
    usual: list[Condition] = field(default_factory=list[Condition])
    """What other runtimes demand, and this one only where it keeps a size simple."""
    measured: set[Dim] = field(default_factory=set[Dim])
    """The sizes that the model has read from tensors."""
    estimates: Estimates = field(default_factory=Estimates)
    _read: dict[Element, Dim] = field(default_factory=dict[Element, Dim])
    """The size that each element has been bound to at run time."""
    _counts: dict[Hashable, Value] = field(default_factory=dict[Hashable, Value])
    """The results so far of the ops whose sizes depend on values."""
    _emitted: list[Value] = field(default_factory=list[Value])
    """The constants and sizes that have been given an op in this block."""
    _harmless: list[Operation] = field(default_factory=list[Operation])
    """The ops that check nothing, and so can go if they turn out to be unused."""
    _blocks: list[Block] = field(default_factory=list[Block])
    """All the nested ones. Those that no op has taken still count as uses of outer values."""

    def __post_init__(self) -> None:
        self.rules = self.new_rules()

    @contextmanager
    def active(self) -> Generator[None]:
        token = ACTIVE.set(self)
        try:
            yield
        finally:
            ACTIVE.reset(token)

    @property
    def block(self) -> Block:
        return self.at.block

    @property
    def facts(self) -> Facts:
        """What is known of sizes here."""
        return self.rules.facts

    def new_rules(self, facts: Facts | None = None) -> relax.Requirements:
        return _RulesWithNames(self, facts or Facts())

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
            return self._counted(op, inputs, type)
        is_proved = len(self.rules.unproved) == required
        if is_proved and kind in _IDLE_AT_SAME_SHAPE and self._same(inputs[0].type, type):
            return inputs[0]
        is_small = all(small_shape(x.type) is not None for x in inputs)
        value = evaluate(self, op, inputs, type) if is_small else None
        if is_proved and value is not None and value.partly is None:
            return value
        value = value or Value(type)
        value.ssa = self._add(op, inputs, type)
        if is_proved and _checks_no_values(op):
            self._harmless.append(op)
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

    def reshape(self, x: Value, shape: Iterable[DimLike]) -> Value:
        """Reshapes in a row become one, or none."""
        dims = [Dim.of(size) for size in shape]
        earlier = x.ssa.owner if x.ssa and x.sizes is None and x.partly is None else None
        if isinstance(earlier, relax.CastOp) and tensor_type(earlier.inputs[0]).dtype.is_half:
            # No kernel fuses across some reshapes, so this leaves the cast next to its reader.
            return self.cast(self.reshape(self.value(earlier.inputs[0]), dims), x.dtype)
        if isinstance(earlier, relax.ReshapeOp):
            source = self.value(earlier.inputs[0])
            # A -1 is best worked out from the sizes that the model has at hand.
            if -1 not in dims or source.type.count == x.type.count:
                x = source
        return self.apply(relax.ReshapeOp, x, shape=DimsAttr.of(dims))

    def expand(self, x: Value, shape: Iterable[DimLike]) -> Value:
        return self.apply(relax.ExpandOp, x, shape=DimsAttr.of(shape))

    def cast(self, x: Value, dtype: DType) -> Value:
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

    def iota(self, length: DimLike) -> Value:
        return self.apply(relax.IotaOp, length=DimsAttr.of([length]))

    def slice(self, x: Value, axis: int, start: DimLike, stop: DimLike, step: int = 1) -> Value:
        """The bounds are clamped, and a negative one does not count from the end."""
        if (start, stop, step) == (0, x.shape[axis], 1):
            return x
        bounds = {"starts": DimsAttr.of([start]), "stops": DimsAttr.of([stop])}
        return self.apply(relax.SliceOp, x, declared=None, axes=[axis], steps=[step], **bounds)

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
        type = value.type.with_dims(map(self.facts.resolve, value.shape))
        if (array := value.array) is not None and array.size == 1:
            return te.full(type, array.item())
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
        return self.value(self.append(op).results[0])

    def run(self, routine: te.Routine) -> list[Value]:
        """Calls a routine that reads results of `tensor`, and gives its arrays."""
        op = self.kernels.run(routine, lambda x: self.ssa(self.compute(x.name, x)))
        return [self.value(result) for result in self.append(op).results]

    def element(self, value: Value, what: str) -> te.Expr:
        """The only element of `value`."""
        self.require(equal(value.type.count, 1), f"{what} must have one element")
        return self.tensor(value)[[0] * len(value.shape)]

    def require(self, condition: Condition, reason: str) -> None:
        """Checks something that ONNX demands and the relax ops for it do not."""
        if not self.facts.proves(condition):
            self.rules.require(condition, reason)
            self._assert(condition, reason)

    def tie(self, a: Dim, b: Dim, reason: str) -> bool:
        """Whether the names of two broadcast sizes make them equal, which is then checked."""
        facts = self.facts
        left, right = facts.resolve(a), facts.resolve(b)
        pairs = ((a, b), (left, right))
        if are_one_together(left, right) or facts.refutes(equal(a, b)):
            return False
        if not any(are_one_together(self.nominal(x), self.nominal(y)) for x, y in pairs):
            return False
        facts.assume(equal(a, b))
        self._assert(equal(a, b), reason)
        return True

    def nominal(self, dim: Dim) -> Dim:
        """`dim` if the sizes of one name were equal, and no type rounded or wrapped any."""
        return self.by_name(self.estimates.usual(dim))

    def require_true(self, truth: Value, reason: str) -> None:
        """Checks all the elements of a boolean tensor."""
        if truth.shape:
            truth = self.apply(relax.REDUCTIONS["all"], truth, axes=range(len(truth.shape)))
        self.require(equal(truth.dims(reason)[0], 1), reason)

    def fresh(self) -> Dim:
        """A new unknown size, which some op must bind."""
        self.unknowns += 1
        return Symbol.unknown(self.unknowns).dim

    def match(self, x: Value, dims: Iterable[DimLike]) -> Value:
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
        signed = signed and x.dtype.kind == "i"

        def is_new(element: Element) -> bool:
            return element not in self._read or not (signed or self._read[element].symbol)

        new = {e: i for i, e in enumerate(elements) if not isinstance(e, Dim) and is_new(e)}
        if new:
            flat = self.reshape(self.cast(self.value(self.ssa(x)), DType.i64), [len(elements)])
            if len(new) < len(elements):
                flat = self.apply(relax.GatherOp, flat, vector(new.values()), axis=0)
            dims = self._bind_signed(flat) if signed else self._bind(flat)
            self._read.update(zip(new, dims, strict=True))
            for element in (element for element in new if isinstance(element, Exact)):
                self.estimates.note(self.facts, element, self._read[element])
        dims = [e if isinstance(e, Dim) else self._read[e] for e in elements]
        if not signed:
            for dim in dims:
                self.require(at_most(0, dim), f"{what} is negative")
        return dims

    @contextmanager
    def nested(self, types: Sequence[Attribute] = ()) -> Generator[Block]:
        """Builds into a new block. What is learned or emitted there is not seen outside it."""
        outer = copy(self)
        self.at = InsertPoint.at_end(Block(arg_types=types))
        self._emitted, self.usual = [], list(self.usual)
        self._read, self._counts = dict(self._read), dict(self._counts)
        self.rules = self.new_rules(self.facts.copy())
        self._blocks.append(self.block)
        try:
            yield self.block
        finally:
            for value in self._emitted:
                value.ssa = None
            self.at, self.rules, self.location = outer.at, outer.rules, outer.location
            self.usual = outer.usual
            self._read, self._counts, self._emitted = outer._read, outer._counts, outer._emitted

    def adopt(self, block: Block, learned: relax.Requirements) -> None:
        """Runs the ops of a `nested` block here after all, with the `rules` that it ended with."""
        for op in list(block.ops):
            Rewriter.insert_op(block.detach_op(op), self.at)
        for condition, _ in learned.unproved:
            self.facts.assume(condition)

    def value(self, ssa: SSAValue) -> Value:
        return Value(tensor_type(ssa), ssa=ssa)

    def ssa(self, value: Value) -> SSAValue:
        if value.ssa is None:
            value.ssa = self._emit(value)
            value.ssa.name_hint = value.hint or None
            self._emitted.append(value)
        return value.ssa

    def append(self, op: Operation) -> Operation:
        op.location = self.location
        Rewriter.insert_op(op, self.at)
        return op

    def drop_unused(self) -> None:
        abandoned = (block for block in self._blocks if block.parent is None)
        for op in [op for block in abandoned for op in block.walk()]:
            op.operands = []
        for op in reversed(self._harmless):
            if op.parent is not None and not any(op.results[0].uses):
                op.parent.erase_op(op)
        self.kernels.drop_abandoned()

    def _assert(self, condition: Condition, reason: str) -> None:
        op = self.append(relax.AssertOp([condition], reason))
        op.properties["message"] = StringAttr(f"{place(op)}: {reason}")

    def _add(self, op: relax.TensorOp, inputs: Sequence[Value], type: TensorType) -> SSAValue:
        op.operands = [self.ssa(x) for x in inputs]
        return retype(self.append(op).results[0], type)

    def _counted(self, op: relax.TensorOp, inputs: Sequence[Value], type: TensorType) -> Value:
        """Exports repeat a NonZero for each use of a mask. One op gives them all one size."""
        key = op.name, *map(self.ssa, inputs), *op.properties.items()
        if key not in self._counts:
            type = type.with_dims(self.fresh() if dim == UNKNOWN else dim for dim in type.shape)
            self._counts[key] = self.value(self._add(op, inputs, type))
        return self._counts[key]

    def _same(self, a: TensorType, b: TensorType) -> bool:
        """Where `b` has a number, so must `a`: callers count on the sizes that they ask for."""
        resolve = self.facts.resolve
        return a.rank == b.rank and all(
            x == y or (y.constant is None and resolve(x) == resolve(y))
            for x, y in zip(a.shape, b.shape, strict=True)
        )

    def _emit(self, value: Value) -> SSAValue:
        def added(op: Operation) -> SSAValue:
            self._harmless.append(self.append(op))
            return op.results[0]

        if value.constant is not None:
            return added(relax.ConstantOp(value.constant, value.type))
        dims, type = DimsAttr.of(value.dims("a value")), TensorType.of(value.shape, DType.i64)
        flat = type.with_dims([type.count] if type.rank else [])
        result = added(relax.SizesOp.of([], flat, values=dims))
        if flat != type:
            result = added(relax.ReshapeOp.of([result], type, shape=DimsAttr(type.shape)))
        return result if type == value.type else added(relax.CastOp.of([result], value.type))

    def _bind(self, sizes: Value) -> list[Dim]:
        """A new symbol for each element of an i64 vector."""
        symbols = [self.fresh() for _ in range(sizes.shape[0].offset)]
        for start in range(0, len(symbols), MAX_RANK):
            part = symbols[start : start + MAX_RANK]
            source = self.ssa(self.slice(sizes, 0, start, start + len(part)))
            op = relax.CallPackedOp(relax.TENSOR_TO_SHAPE, [source], [relax.ShapeType.of(part)])
            self.append(op).results[0].name_hint = "sh"
        return symbols

    def _bind_signed(self, numbers: Value) -> list[Dim]:
        """Symbols are never negative, so each number is one part above 0 less one part below."""
        apply, count = self.elementwise, numbers.shape[0].offset
        low, high = (scalar(bound, DType.i64) for bound in (-BEYOND_ANY_SIZE, BEYOND_ANY_SIZE))
        clamped = apply("minimum", apply("maximum", numbers, low), high)
        parts = apply("relu", apply("mul", clamped, Value.of(np.array([[1], [-1]], np.int64))))
        symbols = self._bind(self.reshape(parts, [2 * count]))
        return [above - below for above, below in zip(symbols, symbols[count:], strict=False)]


class _Active:
    def __getattr__(self, name: str) -> Any:
        return getattr(ACTIVE.get(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(ACTIVE.get(), name, value)


build = cast(Builder, _Active())
"""The builder that is active in this thread."""


class _RulesWithNames(relax.Requirements):
    def __init__(self, build: Builder, facts: Facts) -> None:
        super().__init__(facts)
        self._build = build

    def broadcast_sizes(self, a: Dim, b: Dim, reason: str) -> Dim:
        if 1 not in (a, b) and self._build.tie(a, b, reason):
            return self.same(a, b, reason)
        return super().broadcast_sizes(a, b, reason)


def _checks_no_values(op: relax.TensorOp) -> bool:
    name = op.name.removeprefix("relax.")
    return op.result.type.dtype.is_float if name in ("div", "rem") else name in _CHECK_NOTHING
