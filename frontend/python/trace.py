"""The relax function that is being built. Each thread has its own."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import UNKNOWN, Axis, Condition, Dim, Facts, Symbol, map_dims, symbols_in
from anyshape.dialects.function import FunctionOp, functions
from anyshape.dialects.names import NameTable, role_of
from anyshape.dialects.relax.binding import matched_dims, solve
from anyshape.frontend.python.errors import at_users_line, error, users_location

if TYPE_CHECKING:
    from anyshape.frontend.python.buffers import Buffer
    from anyshape.frontend.python.tensor import Tensor

_OpT = TypeVar("_OpT", bound=Operation)
_AttributeT = TypeVar("_AttributeT", bound=Attribute)

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)

# Shared by all traces, since a reduce axis may be used in several.
_AXIS_NUMBERS = count()


@dataclass
class Scope:
    """A function's body, a branch or a loop body. What is learned in one stays in it."""

    block: Block
    facts: Facts = field(default_factory=Facts)
    bound: set[Symbol] = field(default_factory=set[Symbol])


class Trace:
    def __init__(self, name: str) -> None:
        self.function = relax.FuncOp.of(name, Block())
        self.function.location = users_location()
        self.module = ModuleOp([self.function])
        self.names = NameTable(self.module)
        self.scopes = [Scope(self.function.block)]
        self.tensors: dict[SSAValue, Tensor] = {}
        """Every tensor of the function, in program order."""
        self.buffers: dict[SSAValue, Buffer] = {}
        self.parameter_names: list[str] = []
        self.callees: dict[Trace, relax.FuncOp] = {}
        """The private copies of the traced functions that this one calls."""
        self.borrowed: dict[tuple[Symbol, Trace], None] = {}
        """The sizes of enclosing functions that this one uses, each with its function."""
        self.externs: dict[str, Callable[..., Any]] = {}
        self.open_computes = 0
        """How many calls of `te.compute` are running their functions."""
        self.reduce_extents: dict[Symbol, Dim] = {}
        self.index_extents: dict[Symbol, Dim] = {}
        self.takes_placeholders = self.returns_tuple = False
        self.is_finished = False
        self.is_whole = False
        """Finished, and without an error."""
        self._unknowns = map(Symbol.unknown, count(2))

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def facts(self) -> Facts:
        return self.scope.facts

    def inner_scope(self, block: Block) -> Scope:
        """For the body of a branch or a loop, whose op is made afterwards."""
        return Scope(block, self.facts.copy(), set(self.scope.bound))

    @contextmanager
    def nested(self, scope: Scope) -> Generator[None]:
        """Emits into an `inner_scope`."""
        # Only what is in the module can be named, so a stand-in holds the block meanwhile.
        self.scope.block.add_op(holder := relax.LoopOp.create(regions=[Region(scope.block)]))
        self.scopes.append(scope)
        try:
            yield
        finally:
            self.scopes.pop()
            holder.regions[0].detach_block(scope.block)
            self.scope.block.erase_op(holder)

    @contextmanager
    def ahead_of(self, x: Tensor) -> Generator[None]:
        """What is emitted meanwhile goes before `x`, and relies on nothing learned after it.

        `x` may be in an enclosing scope.
        """
        op = x.value.owner
        assert isinstance(op, Operation)
        scopes, known = self.scopes, set(self.tensors)
        depth = next(i for i, scope in enumerate(scopes) if scope.block is op.parent)
        self.scopes = scopes[: depth + 1]
        block, facts, self.scope.facts = self.scope.block, self.facts, x.facts.copy()
        old = set(block.ops)
        try:
            yield
        finally:
            self.scope.facts, self.scopes = facts, scopes
            for new in [new for new in block.ops if new not in old]:
                block.insert_op_before(block.detach_op(new), op)
            order = [value for value in self.tensors if value in known]
            at = order.index(x.value)
            order[at:at] = [value for value in self.tensors if value not in known]
            self.tensors = {value: self.tensors[value] for value in order}

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that forgets what was appended and learned since. It works once."""
        tensors, callees, ops = set(self.tensors), dict(self.callees), set(self.module.ops)
        scope, last = self.scope, self.scope.block.last_op
        facts, bound = scope.facts.copy(), set(scope.bound)

        def undo() -> None:
            while (op := scope.block.last_op) is not None and op is not last:
                scope.block.erase_op(op, safe_erase=False)
            scope.facts, scope.bound, self.callees = facts, bound, callees
            # What went `ahead_of` an older op stays, with its function, since its name is taken.
            blocks = [outer.block for outer in self.scopes]
            stays = {v for v in self.tensors if v not in tensors and v.owner.parent in blocks}
            self.tensors = {v: x for v, x in self.tensors.items() if v in tensors or v in stays}
            called = {v.owner.kernel for v in stays if isinstance(v.owner, relax.CallDpsOp)}
            for name, function in functions(self.module, FunctionOp).items():
                if function not in ops and name not in called:
                    self.module.body.block.erase_op(function)

        return undo

    def emit(self, op: _OpT, hint: str | None = None) -> _OpT:
        """Appends `op` at the user's line, and names its results."""
        op.location = users_location()
        self.scope.block.add_op(op)
        for result in op.results:
            self.names.name(result, hint or role_of(op))
        return op

    def add_function(self, function: Operation) -> None:
        self.module.body.block.insert_op_before(function, self.function)

    def rules(self) -> relax.Requirements:
        """Only to give a result its type. `infer-shapes` adds the checks."""
        return relax.Requirements(self.facts)

    def require(self, condition: Condition, reason: str) -> None:
        """Checks something that no op's shape rule demands."""
        rules = self.rules()
        with at_users_line():
            rules.require(condition, reason)
        self.check(rules.unproved)

    def check(self, unproved: Iterable[tuple[Condition, str]]) -> None:
        for condition, reason in unproved:
            op = self.emit(relax.AssertOp([condition], reason))
            op.message = StringAttr(f"{place(op)}: {reason}")

    def numbered(self, type: _AttributeT) -> _AttributeT:
        """`type` with a symbol of its own for each `?`, so that every size can be spoken of."""

        def fresh() -> Dim:
            # A type that is written from another function's shape brings its numbers along.
            taken = self.scope.bound.union(symbols_in(type, *self.function.block.arg_types))
            return next(symbol for symbol in self._unknowns if symbol not in taken).dim

        return map_dims(type, lambda dim: fresh() if dim == UNKNOWN else dim)

    def bind(self, types: Sequence[Attribute], where: Iterable[Condition] = ()) -> None:
        with at_users_line():
            solutions = solve(matched_dims(types), self.scope.bound, where)
        self.scope.bound.update(solution.symbol for solution in solutions)

    def is_bound(self, dim: Dim) -> bool:
        return self.scope.bound.issuperset(dim.symbols)

    def facts_at(self, index: Dim) -> Facts:
        """What is known wherever `index` is evaluated: its axes are within their extents."""
        extents = self.index_extents | self.reduce_extents

        def inside(facts: Facts, dim: Dim) -> Facts:
            for symbol in dim.symbols:
                if isinstance(symbol, Axis) and symbol in extents:
                    extent = extents.pop(symbol)
                    facts = inside(facts, extent).inside(symbol, extent)
            return facts

        return inside(self.facts, index)

    def new_axis(self, name: str) -> Axis:
        """An index that differs from all others. `compute` takes the number off again."""
        return Axis(f"{name}#{next(_AXIS_NUMBERS)}")


def current() -> Trace:
    trace = ACTIVE.get()
    if trace is None:
        raise error(
            "no function is being traced; do this in an @anyshape.function, or under"
            " `with te.program(name):`"
        )
    return trace


def known_facts() -> Facts:
    trace = ACTIVE.get()
    return trace.facts if trace else Facts()


def in_compute() -> bool:
    trace = ACTIVE.get()
    return trace is not None and trace.open_computes > 0
