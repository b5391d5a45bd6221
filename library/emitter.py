"""The builder's lower half: where ops go, and what is known of sizes there."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import contextmanager
from dataclasses import InitVar, dataclass, field
from functools import cached_property
from typing import TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import (
    UNKNOWN,
    Condition,
    Dim,
    DimsAttr,
    Facts,
    Symbol,
    equal,
    map_dims,
    symbols_in,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import values_defined_by
from anyshape.dialects.relax import TensorType
from anyshape.dialects.relax.rules import are_one_together, in_callers_terms
from anyshape.dialects.types import tensor_type
from anyshape.library.evaluation.exactness import Estimates
from anyshape.library.value import Element, Value
from anyshape.transforms.kernel_library import KernelLibrary

_OpT = TypeVar("_OpT", bound=Operation)
_AttributeT = TypeVar("_AttributeT", bound=Attribute)


@dataclass(eq=False)
class Scope:
    """A place in a function, a branch or a loop body. What is learned in one stays in it."""

    at: InsertPoint
    rules: relax.Requirements
    """Only to give each result its type. `infer-shapes` adds the checks."""
    bound: set[Symbol]
    """The symbols that have a value here."""
    usual: list[Condition] = field(default_factory=list[Condition])
    """What other runtimes demand, and this one only where it keeps a size simple."""
    read: dict[Element, Dim] = field(default_factory=dict[Element, Dim])
    """The size that each element has been bound to at run time."""
    built_once: dict[Hashable, Value] = field(default_factory=dict[Hashable, Value])
    """Results that are reused, so that a size that depends on values gets only one symbol."""
    emitted: list[Value] = field(default_factory=list[Value])
    """The constants and sizes that have been given an op here."""

    @property
    def block(self) -> Block:
        return self.at.block


@dataclass(eq=False)
class Emitter:
    """Inserts ops, checks conditions on sizes, and numbers the unknown sizes."""

    at: InitVar[InsertPoint]
    kernels: KernelLibrary
    by_name: Callable[[Dim], Dim] = lambda dim: dim
    """Merges the sizes that the source calls by one name, but may not mean to be equal."""
    location: LocationAttr = UNKNOWN_LOC
    estimates: Estimates = field(default_factory=Estimates)
    _proved: list[relax.FunctionalOp] = field(default_factory=list[relax.FunctionalOp])
    """The ops that check no size, and so can go if they are unused and check no value either."""
    _blocks: list[Block] = field(default_factory=list[Block])
    """All the nested ones. Those that no op has taken still count as uses of outer values."""

    def __post_init__(self, at: InsertPoint) -> None:
        self.scopes = [Scope(at, self.new_rules(), set(symbols_in(*at.block.arg_types)))]
        """Those that are open, from the outermost."""

    @cached_property
    def unknowns(self) -> int:
        """The highest number that an unknown size has so far. Few rewrites need this walk."""
        block = self.scopes[0].block
        types = set(block.arg_types)
        for op in block.get_toplevel_object().walk():
            types.update(value.type for value in values_defined_by(op))
            types.update(op.properties.values() if isinstance(op, relax.FuncOp) else ())
        return max([1, *(symbol.unknown_number or 0 for symbol in symbols_in(*types))])

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def block(self) -> Block:
        return self.scope.block

    @property
    def rules(self) -> relax.Requirements:
        return self.scope.rules

    @property
    def facts(self) -> Facts:
        """What is known of sizes here."""
        return self.scope.rules.facts

    @property
    def usual(self) -> list[Condition]:
        return self.scope.usual

    def append(self, op: _OpT, hint: str = "") -> _OpT:
        """Inserts `op` at the current location. `hint` is for the names of its results."""
        op.location = self.location
        Rewriter.insert_op(op, self.scope.at)
        self.scope.bound.update(symbols_in(*op.result_types))
        for result in op.results:
            self.name(result, hint)
        return op

    def name(self, value: SSAValue, hint: str) -> None:
        """Leaves a hint, which the name table makes a name when it is committed."""
        if hint:
            value.name_hint = hint

    def value(self, ssa: SSAValue) -> Value:
        return Value(tensor_type(ssa), ssa=ssa)

    def ssa(self, value: Value) -> SSAValue:
        """The value as an operand. A constant or a tensor of sizes gets its op only now."""
        if value.ssa is None:
            *first, last = ops = _ops_for(value)
            for op in first:
                self.append(op)
            value.ssa = self.append(last, value.hint).results[0]
            self._proved += ops
            self.scope.emitted.append(value)
        return value.ssa

    def new_call(self, callee: relax.FuncOp, arguments: Sequence[SSAValue]) -> relax.CallOp:
        """A call with its result types inferred, for the caller to append."""

        def call(results: Sequence[Attribute]) -> relax.CallOp:
            named = {"callee": SymbolRefAttr(callee.symbol)}
            return relax.CallOp.create(operands=arguments, properties=named, result_types=results)

        draft = call([in_callers_terms(type, {}) for type in callee.outputs])
        try:
            return call([self.numbered(type) for type in draft.infer(callee, self.rules)])
        finally:
            draft.erase()

    def new_rules(self, facts: Facts | None = None) -> relax.Requirements:
        return _RulesWithNames(self, facts or Facts())

    def require(self, condition: Condition, reason: str) -> None:
        """Checks something that no op's shape rule demands."""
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

    def fresh(self) -> Dim:
        """A new unknown size, which some op must bind."""
        self.unknowns += 1
        return Symbol.unknown(self.unknowns).dim

    def numbered(self, type: _AttributeT) -> _AttributeT:
        """`type` with a fresh unknown for each `?`. The numbers that it has count as taken."""
        self.unknowns = max([self.unknowns, *(s.unknown_number or 0 for s in symbols_in(type))])
        return map_dims(type, lambda dim: self.fresh() if dim == UNKNOWN else dim)

    def is_bound(self, dim: Dim) -> bool:
        return self.scope.bound.issuperset(dim.symbols)

    def fork(self, at: InsertPoint) -> Scope:
        """A scope at `at` that starts with what is known here."""
        scope, rules = self.scope, self.new_rules(self.facts.copy())
        known = set(scope.bound), list(scope.usual), dict(scope.read), dict(scope.built_once)
        return Scope(at, rules, *known)

    @contextmanager
    def inside(self, scope: Scope) -> Generator[None]:
        """Builds in `scope` meanwhile."""
        location = self.location
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()
            self.location = location

    def new_scope(self, types: Sequence[Attribute] = ()) -> Scope:
        """The scope of a new block with arguments of `types`, for a branch or a loop body."""
        self._blocks.append(block := Block(arg_types=types))
        scope = self.fork(InsertPoint.at_end(block))
        scope.bound.update(symbols_in(*types))
        return scope

    @contextmanager
    def nested(self, types: Sequence[Attribute] = ()) -> Generator[Block]:
        """Builds into a new block. What is learned or emitted there is not seen outside it."""
        scope = self.new_scope(types)
        try:
            with self.inside(scope):
                yield scope.block
        finally:
            for value in scope.emitted:
                value.ssa = None

    def adopt(self, nested: Scope) -> None:
        """Runs the ops of a nested block here after all, and learns what it did."""
        for op in list(nested.block.ops):
            Rewriter.insert_op(nested.block.detach_op(op), self.scope.at)
        self.scope.bound |= nested.bound
        for condition, _ in nested.rules.unproved:
            self.facts.assume(condition)

    def discard(self, block: Block) -> None:
        """Gives up a nested block that no op will take, so that it uses no value."""
        self._blocks.remove(block)
        for op in block.walk():
            op.operands = []

    def loose_blocks(self) -> list[Block]:
        """The nested blocks that no op has taken yet."""
        return [block for block in self._blocks if block.parent is None]

    def drop_unused(self) -> None:
        """Also erases the kernels that nothing calls any more, and so comes once, at the end."""
        self.drop_unused_ops()
        self.kernels.drop_abandoned()

    def drop_unused_ops(self) -> None:
        """Erases what was built on trial, and the unused ops that check nothing."""
        for block in self.loose_blocks():
            self.discard(block)
        top = self.block.get_toplevel_object()
        for op in reversed(self._proved):
            # An op in a discarded block has lost its operands, and can no longer be asked.
            is_unused = not op.results[0].uses and op.get_toplevel_object() is top
            if is_unused and op.is_repeatable() and not op.checks_values():
                Rewriter.erase_op(op)

    def _assert(self, condition: Condition, reason: str) -> None:
        op = self.append(relax.AssertOp([condition], reason))
        op.message = StringAttr(f"{place(op)}: {reason}")


def _ops_for(value: Value) -> list[relax.FunctionalOp]:
    """The ops that make a constant or a tensor of sizes. The last one's result is the tensor."""
    if value.constant is not None:
        return [relax.ConstantOp(value.constant, value.type)]
    type = TensorType.of(value.shape, DType.i64)
    flat = type.with_dims([type.count] if type.rank else [])
    sizes = DimsAttr.of(value.dims("a value"))
    ops: list[relax.FunctionalOp] = [relax.SizesOp.of([], flat, values=sizes)]
    if flat != type:
        ops.append(relax.ReshapeOp.of(ops[-1].results, type, shape=DimsAttr(type.shape)))
    if type != value.type:
        ops.append(relax.CastOp.of(ops[-1].results, value.type))
    return ops


class _RulesWithNames(relax.Requirements):
    def __init__(self, emitter: Emitter, facts: Facts) -> None:
        super().__init__(facts)
        self._emitter = emitter

    def broadcast_sizes(self, a: Dim, b: Dim, reason: str) -> Dim:
        if 1 not in (a, b) and self._emitter.tie(a, b, reason):
            return self.same(a, b, reason)
        return super().broadcast_sizes(a, b, reason)
