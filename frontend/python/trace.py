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
from anyshape.dialects.dim import UNKNOWN, Axis, Condition, Dim, Facts, Symbol, map_dims
from anyshape.dialects.names import NameTable, role_of
from anyshape.dialects.relax.binding import matched_dims, solve
from anyshape.frontend.python.errors import at_users_line, error, users_location

if TYPE_CHECKING:
    from anyshape.frontend.python.tensor import Tensor

_OpT = TypeVar("_OpT", bound=Operation)
_AttributeT = TypeVar("_AttributeT", bound=Attribute)

ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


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
        """Every tensor of the function, in the order in which they were made."""
        self.parameter_names: list[str] = []
        self.callees: dict[Trace, relax.FuncOp] = {}
        """The private copies of the traced functions that this one calls."""
        self.externs: dict[str, Callable[..., Any]] = {}
        self.open_computes: list[Sequence[Dim]] = []
        """The shape of each `te.compute` whose function is running."""
        self.reduce_extents: dict[Symbol, Dim] = {}
        self.takes_placeholders = False
        self.is_finished = False
        self._unknowns, self._axes = count(2), count()

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def facts(self) -> Facts:
        return self.scope.facts

    @contextmanager
    def nested(self, block: Block) -> Generator[None]:
        """Emits into `block`, the body of a branch or a loop whose op is made afterwards."""
        # Only what is in the module can be named, so a stand-in holds the block meanwhile.
        self.scope.block.add_op(holder := relax.LoopOp.create(regions=[Region(block)]))
        self.scopes.append(Scope(block, self.facts.copy(), set(self.scope.bound)))
        try:
            for argument in block.args:
                self.names.name(argument, "state")
            yield
        finally:
            self.scopes.pop()
            holder.regions[0].detach_block(block)
            self.scope.block.erase_op(holder)

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that forgets the tensors and the functions made since."""
        tensors, callees, ops = dict(self.tensors), dict(self.callees), set(self.module.ops)

        def undo() -> None:
            self.tensors, self.callees = tensors, callees
            for op in [op for op in self.module.ops if op not in ops]:
                self.module.body.block.erase_op(op)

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
        return map_dims(
            type, lambda dim: Symbol.unknown(next(self._unknowns)).dim if dim == UNKNOWN else dim
        )

    def bind(self, types: Sequence[Attribute], where: Iterable[Condition] = ()) -> None:
        with at_users_line():
            solutions = solve(matched_dims(types), self.scope.bound, where)
        self.scope.bound.update(solution.symbol for solution in solutions)

    def is_bound(self, dim: Dim) -> bool:
        return self.scope.bound.issuperset(dim.symbols)

    def new_axis(self, name: str) -> Axis:
        """An index that differs from all others. `compute` takes the number off again."""
        return Axis(f"{name}#{next(self._axes)}")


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
    return trace is not None and bool(trace.open_computes)
