"""The builder of the function that is being traced. Each thread has its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import count
from pathlib import PurePath
from typing import Any, TypeVar

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from anyshape.dialects import relax
from anyshape.dialects.dim import Axis, Condition, Dim, Facts, Symbol, symbols_in
from anyshape.dialects.function import terminator
from anyshape.dialects.names import NameTable, stem_of
from anyshape.dialects.relax.binding import matched_dims, solve
from anyshape.dialects.types import tensor_type
from anyshape.frontend.python.errors import Span, error, users_span, users_variable
from anyshape.frontend.python.symbolic import Symbolic
from anyshape.library.builder import Builder
from anyshape.library.emitter import Scope
from anyshape.library.value import ACTIVE
from anyshape.transforms.kernel_library import KernelLibrary

_OpT = TypeVar("_OpT", bound=Operation)

# Shared by all traces, since a reduce axis may be used in several.
_AXIS_NUMBERS = count()


class Trace(Builder):
    """A builder that puts each op at the user's line, and names its results at once."""

    folds = False  # `te.kind` and `te.dependencies` describe the ops as they were written.

    def __init__(self, name: str) -> None:
        self.function = relax.FuncOp.of(name, Block())
        self.function.location = users_span().location
        self.module = ModuleOp([self.function])
        self.names = NameTable(self.module)
        kernels = KernelLibrary(self.module, self.names)
        super().__init__(InsertPoint.at_end(self.function.block), kernels)
        self.handles: dict[SSAValue, Symbolic] = {}
        """The `Tensor` that the user holds for a value."""
        self.parameter_names: list[str] = []
        self.given_names: dict[str, str] = {}
        """By its name in the IR, what the user calls each parameter."""
        self.callees: dict[Trace, relax.FuncOp] = {}
        """The private copies of the traced functions that this one calls."""
        self.borrowed: dict[tuple[Symbol, Trace], None] = {}
        """The sizes of enclosing functions that this one uses, each with its function."""
        self.externs: dict[str, Callable[..., Any]] = {}
        self.files: set[tuple[str, str]] = set()
        """The path of each file that a constant lies in, and its stamp when it was opened."""
        self.open_computes = 0
        """How many calls of `te.compute` are running their functions."""
        self.extents: dict[Symbol, Dim] = {}
        """The extent of each index of a compute or a reduction."""
        self.computed_indices: dict[Axis, tuple[Any, Dim, bool]] = {}
        """For each, in order: the `Scalar` that it stands for, its extent and whether it wraps."""
        self.serial: Any = None
        """The `SerialKernel` that is being written."""
        self.imitates_tensors = False
        """Whether the code that runs on elements was written for whole tensors."""
        self.wanted_as_constants: set[object] = set()
        """The symbols and the sources behind each value that Python needed to know."""
        self.takes_placeholders = self.returns_tuple = False
        self.is_finished = False
        self.is_whole = False
        """Finished, and without an error."""
        self._ahead: dict[Operation, Scope] = {}
        self._made: dict[str, tuple[SSAValue, Span]] = {}
        """By the name that it has in the IR, each value and the expression that made it."""

    def append(self, op: _OpT, hint: str = "") -> _OpT:
        self.location = users_span().location
        if isinstance(op, relax.CallPackedOp) and op.callee.data == relax.TENSOR_TO_SHAPE:
            span = users_span()
            place = f"{PurePath(span.file).name}:{span.line}"
            op.subject = StringAttr(f"the computed shape at {place}")
        if not (isinstance(op, relax.CallDpsOp) and op.kernel):
            return super().append(op, hint)
        last_stage = terminator(self.kernels.functions[op.kernel].block).values[0]
        super().append(op, hint or stem_of(last_stage.name_hint))
        self._ahead[op] = self.fork(InsertPoint.before(op))
        return op

    def name(self, value: SSAValue, hint: str) -> None:
        self._made[self.names.name(value, hint, self.function)] = value, users_span()

    def require(self, condition: Condition, reason: str) -> None:
        if not self.facts.proves(condition):
            super().require(condition, self.in_users_names(reason))

    def in_users_names(self, message: str) -> str:
        """Replaces each name that we made up by the user's variable, or else their expression."""

        def users_name(word: re.Match[str]) -> str:
            if word[0].startswith("?"):
                return self._size_name(Symbol(word[0]))
            if word[0] not in self._made:
                return self.given_names.get(word[0], word[0])
            value, span = self._made[word[0]]
            if getattr(handle := self.handles.get(value), "is_named", False):
                return word[0]
            variable = None if handle is None else users_variable(handle)
            return variable or (f"`{span.text}`" if span.text else f"<from line {span.line}>")

        return re.sub(r"(?<![\w`.])(\w+|\?\d+)", users_name, message)

    def _size_name(self, unknown: Symbol) -> str:
        """Calls an unknown size by a variable that has it, or else by the expression that did."""
        for value, handle in self.handles.items():
            dims = tensor_type(value).dims or ()
            if unknown.dim in dims and (variable := users_variable(handle)):
                return f"{variable}.shape[{dims.index(unknown.dim)}]"
        for value, span in self._made.values():
            if unknown in symbols_in(value.type):
                return f"<size of `{span.text}`>" if span.text else f"<size from line {span.line}>"
        return str(unknown)

    def ahead_of(self, op: Operation) -> AbstractContextManager[None]:
        """Builds just before `op` meanwhile, and relies on nothing that was learned after it."""
        unaware = Scope(InsertPoint.before(op), self.new_rules(), set(self.scope.bound))
        return self.inside(self._ahead.get(op, unaware))

    def values(self) -> Iterator[SSAValue]:
        """Yields the function's values in program order, with those of unfinished branches."""
        for block in (self.function.block, *self.loose_blocks()):
            yield from _values_in(block)

    def bind(self, types: Sequence[Attribute], where: Iterable[Condition] = ()) -> None:
        """Makes sure that a match of `types` gives a value to each of their new symbols."""
        solutions = solve(matched_dims(types), self.scope.bound, where)
        self.scope.bound.update(solution.symbol for solution in solutions)

    def facts_at(self, index: Dim) -> Facts:
        """What is known wherever `index` is evaluated: its axes are within their extents."""
        extents = dict(self.extents)

        def inside(facts: Facts, dim: Dim) -> Facts:
            for axis in dim.axes:
                if axis in extents:
                    extent = extents.pop(axis)
                    facts = inside(facts, extent).inside(axis, extent)
            return facts

        return inside(self.facts, index)


def _values_in(block: Block) -> Iterator[SSAValue]:
    yield from block.args
    for op in block.ops:
        for region in op.regions:
            yield from _values_in(region.block)
        yield from op.results


def new_axis(name: str) -> Axis:
    """An index that differs from all others. `emit_stage` takes the number off again."""
    return Axis(f"{name}#{next(_AXIS_NUMBERS)}")


def active_trace() -> Trace | None:
    builder = ACTIVE.get(None)
    return builder if isinstance(builder, Trace) else None


def current() -> Trace:
    trace = active_trace()
    if trace is None:
        raise error(
            "no function is being traced; do this in an @anyshape.function, or under"
            " `with te.program(name):`"
        )
    return trace


def known_facts() -> Facts:
    trace = active_trace()
    return trace.facts if trace else Facts()


def in_compute() -> bool:
    trace = active_trace()
    return trace is not None and trace.open_computes > 0
