"""Gives out heap slots and writes shape functions, for `lower-shapes`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from anyshape.dialects import relax, shape_heap
from anyshape.dialects.checks import escape
from anyshape.dialects.dim import (
    Condition,
    Dim,
    Facts,
    Slot,
    Symbol,
    equal,
    format_dims,
    symbols_in,
)
from anyshape.dialects.names import NameTable
from anyshape.dialects.relax.binding import solve
from anyshape.dialects.types import Dims
from anyshape.transforms.base import Rewriter

_KeyT = TypeVar("_KeyT")
_ValueT = TypeVar("_ValueT")


class _Table(Mapping[_KeyT, _ValueT]):
    """A growing table that starts with what `outer` holds now. Copies would be quadratic."""

    def __init__(self, outer: _Table[_KeyT, _ValueT] | None = None) -> None:
        self._own: dict[_KeyT, tuple[int, _ValueT]] = {}
        self._outer, self._inherited = outer, 0 if outer is None else len(outer)

    def __setitem__(self, key: _KeyT, value: _ValueT) -> None:
        if key not in self:
            self._own[key] = (len(self), value)

    def __getitem__(self, key: _KeyT) -> _ValueT:
        table, visible = self, len(self)
        while table is not None:
            if (entry := table._own.get(key)) is not None and entry[0] < visible:
                return entry[1]
            table, visible = table._outer, table._inherited
        raise KeyError(key)

    def __iter__(self) -> Iterator[_KeyT]:
        yield from islice(self._outer or (), self._inherited)
        yield from self._own

    def __len__(self) -> int:
        return self._inherited + len(self._own)


@dataclass
class Heap:
    """One function's heap. Each distinct expression has one slot."""

    module: ModuleOp
    function: relax.FuncOp
    names: NameTable
    value: SSAValue
    slots: dict[Dim, int] = field(default_factory=dict[Dim, int])
    messages: dict[str, SymbolRefAttr] = field(default_factory=dict[str, SymbolRefAttr])

    @cached_property
    def given(self) -> set[Symbol]:
        """The symbols of the function's parameters."""
        return set(symbols_in(*self.function.block.arg_types))

    def slot(self, dim: Dim) -> int:
        return self.slots.setdefault(dim, len(self.slots))

    def read(self, dim: Dim) -> Dim:
        return Slot(self.slot(dim)).dim

    def message(self, fault: str, template: str) -> SymbolRefAttr:
        """Puts a text at the end of the module, once, under a name that says what went wrong."""
        if template not in self.messages:
            op = shape_heap.MessageOp(self.names.symbol(fault), template)
            self.module.body.block.add_op(op)
            self.messages[template] = SymbolRefAttr(op.sym_name)
        return self.messages[template]


@dataclass(frozen=True)
class Observed:
    """A shape that the program has at run time, and what its type says of it."""

    shape: SSAValue
    dims: Dims
    subject: str
    """What an error calls it."""


@dataclass
class HeapScope:
    """The heap as one block sees it.

    All that a block computes or checks goes into the shape function of the latest binding point.
    The start of a branch is such a point, so nothing runs on a path that does not need it.
    """

    heap: Heap
    block: Block
    anchor: Operation | None = None
    """The op after which the current shape function is called; None for the start of the block."""
    written: _Table[Dim, None] = field(default_factory=_Table[Dim, None])
    origins: _Table[Symbol, str] = field(default_factory=_Table[Symbol, str])
    loaded: _Table[Dims, SSAValue] = field(default_factory=_Table[Dims, SSAValue])
    _current: Block | None = None
    _first_late: Operation | None = None

    def nested(self, block: Block) -> HeapScope:
        return HeapScope(
            self.heap, block, None, _Table(self.written), _Table(self.origins), _Table(self.loaded)
        )

    def restart_after(self, op: Operation) -> None:
        """Makes whatever is computed or checked from now on wait for `op`."""
        self.anchor, self._current = op, None

    def bind(
        self,
        observed: Sequence[Observed],
        rewriter: PatternRewriter,
        prefix: str = "",
        constraints: Sequence[Condition] = (),
    ) -> None:
        """Stores the shapes, then solves for the symbols that stand in expressions, then checks."""
        solutions = solve([d for item in observed for d in item.dims], self.origins, constraints)
        unverified: dict[Dim, tuple[Observed, int]] = {}
        for item in observed:
            self.restart_after(rewriter.insert(self._store(item, prefix, unverified)))

        def mismatch(dim: Dim) -> str:
            item, _ = unverified[dim]
            actual = self._stored_shape(item)
            # A symbol that is solved from `dim` has no value when `dim` does not fit.
            solved = {found.symbol for found in solutions if found.observed == dim}
            return self._mismatch(item, prefix, actual, [s for s in dim.symbols if s not in solved])

        for solution in (found for found in solutions if found.symbol not in self.origins):
            if solution.observed is None:
                known, origin = Dim.of(0), "the function's constraints"
                message = self._explained(
                    escape(f"no {solution.symbol} satisfies {origin}"), solution.rest.symbols
                )
            else:
                item, axis = unverified[solution.observed]
                known = self.heap.read(solution.observed)
                origin = f"axis {axis} of {item.subject}"
                message = mismatch(solution.observed)
            value = (known - self._in_slots(solution.rest)) // solution.slope
            slot = self.heap.slot(solution.symbol.dim)
            self._emit(shape_heap.SetOp(slot, value, self.heap.message("wrong_shape", message)))
            self.written[solution.symbol.dim] = None
            self.origins[solution.symbol] = origin
        for dim in unverified:
            fits = equal(self.heap.read(dim), self._in_slots(dim))
            self._emit(shape_heap.CheckOp([fits], self.heap.message("wrong_shape", mismatch(dim))))

    def check(self, condition: Condition, message: str) -> None:
        if not Facts().proves(condition):
            text = self._explained(escape(f"{message}\n  expected {condition}"), condition.symbols)
            in_slots = condition.map_dims(self._in_slots)
            self._emit(shape_heap.CheckOp([in_slots], self.heap.message("unmet", text)))

    def compute(self, dims: Iterable[Dim], place: str, late: bool = False) -> None:
        """What is `late` stays at the end of the shape function, so that other errors go first."""
        for dim in dims:
            if dim not in self.written:
                fault = escape(f"{place}: the size {dim} is negative, undefined or too large")
                is_safe = dim.constant is not None and 0 <= dim.constant < 2**63
                text = self._explained(fault, dim.symbols)
                message = None if is_safe else self.heap.message("bad_size", text)
                op = shape_heap.SetOp(self.heap.slot(dim), self._in_slots(dim), message)
                self._emit(op, late)
                self.written[dim] = None

    def load(self, dims: Dims, place: str, rewriter: PatternRewriter) -> SSAValue:
        if dims not in self.loaded:
            self.compute(dims, place)
            slots = [self.heap.slot(dim) for dim in dims]
            op = shape_heap.LoadShapeOp(self.heap.value, slots, relax.ShapeType(dims))
            self.loaded[dims] = rewriter.insert(op).shape
        return self.loaded[dims]

    def _store(
        self, item: Observed, prefix: str, unverified: dict[Dim, tuple[Observed, int]]
    ) -> shape_heap.StoreShapeOp:
        expected = escape(f"{len(item.dims)}: {format_dims(item.dims)}")
        text = f"{escape(prefix + item.subject)} has rank {{rank}}, expected {expected}"
        messages = [self.heap.message("wrong_rank", text)]
        checked: list[int] = []
        for axis, dim in enumerate(item.dims):
            if dim in self.written:
                checked.append(axis)
                text = self._disagreement(item, prefix, dim, unverified)
                messages.append(self.heap.message("wrong_shape", text))
            elif dim.symbol:
                self.origins[dim.symbol] = f"axis {axis} of {item.subject}"
            else:
                unverified[dim] = (item, axis)
            self.written[dim] = None
            self.heap.slot(dim)
        slots = [self.heap.slot(dim) for dim in item.dims]
        return shape_heap.StoreShapeOp(item.shape, self.heap.value, slots, checked, messages)

    def _disagreement(
        self, item: Observed, prefix: str, dim: Dim, unverified: dict[Dim, tuple[Observed, int]]
    ) -> str:
        other, _ = unverified.get(dim, (item, 0))
        if other is item:
            return self._mismatch(item, prefix, "{shape}", dim.symbols)
        # The slot holds what the other has, which is not checked yet. Either may be the wrong one.
        expected = escape(f"{format_dims(other.dims)} and {format_dims(item.dims)}")
        first = f"{escape(prefix + other.subject)} has shape {self._stored_shape(other)}"
        second = f"{escape(item.subject)} has shape {{shape}}"
        return self._explained(f"{first} and {second}, expected {expected}", dim.symbols)

    def _stored_shape(self, item: Observed) -> str:
        return format_dims(f"{{{self.heap.slot(size)}}}" for size in item.dims)

    def _mismatch(self, item: Observed, prefix: str, actual: str, symbols: Iterable[Symbol]) -> str:
        expected = escape(format_dims(item.dims))
        text = f"{escape(prefix + item.subject)} has shape {actual}, expected {expected}"
        return self._explained(text, symbols)

    def _explained(self, template: str, symbols: Iterable[Symbol]) -> str:
        for symbol in (symbol for symbol in symbols if symbol in self.origins):
            value = f"{{{self.heap.slot(symbol.dim)}}}"
            origin = escape(self.origins[symbol])
            if symbol.unknown_number is None or symbol in self.heap.given:
                template += f"\n  {escape(symbol.name)} is {value}, from {origin}"
            else:
                # The number of an unknown that no input has means nothing to the user.
                template = re.sub(rf"{re.escape(symbol.name)}(?!\d)", value, template)
                template += f"\n  {value} is from {origin}"
        return template

    def _in_slots(self, dim: Dim) -> Dim:
        return dim.substitute({s: self.heap.read(s.dim) for s in dim.symbols})

    def _emit(self, op: Operation, late: bool = False) -> None:
        heap = self.heap
        if self._current is None:
            self._current = Block([shape_heap.ReturnOp()], arg_types=[shape_heap.HeapType()])
            self._current.args[0].name_hint, self._first_late = "H", None
            function = shape_heap.FuncOp.of(heap.names.symbol("shape_func"), self._current)
            heap.module.body.block.insert_op_before(function, heap.function)
            point = (
                InsertPoint.after(self.anchor) if self.anchor else InsertPoint.at_start(self.block)
            )
            call = shape_heap.CallOp(function.symbol, heap.value)
            Rewriter(self.anchor or heap.function).insert(call, point)
        assert self._current.last_op is not None
        following = None if late else self._first_late
        self._current.insert_op_before(op, following or self._current.last_op)
        if late and self._first_late is None:
            self._first_late = op
