"""`plan-memory`: temporaries share one arena.

The arena is a row of slots. A slot is as large as the largest tensor that it ever holds, which is
an expression where sizes cannot be compared, and tensors share one only if they are never live
together. So the plan is right at any size, and needs no upper bound on a symbol.

Tensors are placed from the largest down, so that a small one never takes the room that a large one
needs. Each goes into a slot that it fits, the one vacated last, which is the likeliest to be in
cache.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from xdsl.dialects.builtin import ModuleOp

from anyshape.analysis.call_graph import initializing_functions
from anyshape.analysis.in_place import overwritable_inputs
from anyshape.analysis.lifetimes import Segment, Temporary, segments
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Apply, Dim, DimsAttr, maximum, round_up
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.runtime.abi import BLOCK_HEADER as ALIGNMENT
from anyshape.transforms.base import Pass, relax_functions
from anyshape.transforms.order_buffers import OrderBuffers

_MOST_SLOTS = 64
_MOST_SIZES_IN_A_SLOT = 6
"""These bound the planning time and the offsets' expressions. What is left has its own storage."""
_TYPICAL_SIZE = 128
"""What each symbol counts as when tensors are ranked. A wrong guess costs only some room."""


class PlanMemory(Pass):
    """Gives each temporary an offset in the arena, which is sized anew wherever sizes are bound.

    %t = call_dps @f(%x)        %t = call_dps @f(%x) arena [n * 512] at [0]
    %u = call_dps @g(%t)   ->   %u = call_dps @g(%t) at [n * 256]
    %v = call_dps @g(%u)        %v = call_dps @g(%u) at [0]

    The plan is made anew each time, since it holds only for these calls in this order.
    """

    name = "plan-memory"
    needs = (OrderBuffers,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        planner = _Planner(functions(module, te.FuncOp))
        # An arena would hold the largest weight's temporaries while all the results pile up.
        unplanned = initializing_functions(module)
        for function in relax_functions(module):
            for segment in () if function in unplanned else segments(function):
                planner.plan(segment)


@dataclass
class _Buffer:
    """A temporary, and those that overwrite it in place one after another."""

    members: list[Temporary]
    size: Dim

    @property
    def span(self) -> tuple[int, int]:
        return self.members[0].first, self.members[-1].last


@dataclass
class _Slot:
    size: Dim
    spans: list[tuple[int, int]] = field(default_factory=list[tuple[int, int]])
    members: list[Temporary] = field(default_factory=list[Temporary])

    def idle_time(self, first: int, last: int) -> float | None:
        """Counts the calls for which the slot has been empty at `first`. None if it is in use."""
        position = bisect(self.spans, (first, last))
        idle = first - self.spans[position - 1][1] if position else math.inf
        is_needed = position < len(self.spans) and self.spans[position][0] <= last
        return None if idle <= 0 or is_needed else idle

    def add(self, buffer: _Buffer, size: Dim) -> None:
        self.size = size
        self.spans.insert(bisect(self.spans, buffer.span), buffer.span)
        self.members += buffer.members


class _Planner:
    def __init__(self, kernels: Mapping[str, te.FuncOp]) -> None:
        self.kernels, self.overwritable = kernels, cache(overwritable_inputs)
        self.larger, self.typical = cache(maximum), cache(_typical)

    def plan(self, segment: Segment) -> None:
        slots: list[_Slot] = []
        for buffer in sorted(self._buffers(segment), key=lambda item: -self.typical(item.size)):
            self._place(buffer, slots)
        sizes = (round_up(slot.size, ALIGNMENT) for slot in slots)
        *starts, size = accumulate(sizes, initial=Dim.of(0))
        offsets = {
            member.value: start
            for slot, start in zip(slots, starts, strict=True)
            for member in slot.members
        }
        arena = DimsAttr.of([size])
        for op in segment.calls:
            op.arena = op.offsets = None
            if all(value in offsets for value in op.outputs):
                op.offsets = DimsAttr.of(offsets[value] for value in op.outputs)
                op.arena, arena = arena, None

    def _buffers(self, segment: Segment) -> Iterator[_Buffer]:
        buffers: dict[Temporary, _Buffer] = {}
        for temporary in segment.temporaries:
            size = temporary.size
            dying = (buffers[item] for item in self._overwritten(temporary, segment))
            buffer = next((item for item in dying if item.size == size), None)
            if buffer is None:
                yield (buffer := _Buffer([], size))
            buffer.members.append(temporary)
            buffers[temporary] = buffer

    def _overwritten(self, result: Temporary, segment: Segment) -> Iterator[Temporary]:
        """The operands whose place `result` could take."""
        op: relax.CallDpsOp = segment.calls[result.first]
        operands = [segment.behind.get(value) for value in op.args]
        for operand in dict.fromkeys(operands):
            if operand is not None and operand.last == result.first and op.kernel is not None:
                positions = {i for i, other in enumerate(operands) if other is operand}
                if positions <= self.overwritable(self.kernels[op.kernel]):
                    yield operand

    def _place(self, buffer: _Buffer, slots: list[_Slot]) -> None:
        idle = ((slot.idle_time(*buffer.span), number) for number, slot in enumerate(slots))
        free = [slots[number] for _, number in sorted(item for item in idle if item[0] is not None)]
        for slot in free:
            if self.larger(slot.size, buffer.size) == slot.size:
                return slot.add(buffer, slot.size)
        # The larger of two sizes is never more than their sum, so sharing beats a new slot.
        for slot in free:
            if _alternatives(size := self.larger(slot.size, buffer.size)) <= _MOST_SIZES_IN_A_SLOT:
                return slot.add(buffer, size)
        if len(slots) < _MOST_SLOTS:
            slots.append(_Slot(buffer.size))
            slots[-1].add(buffer, buffer.size)
        return None


def _typical(size: Dim) -> float:
    return size.interval(dict.fromkeys(size.symbols, (_TYPICAL_SIZE, _TYPICAL_SIZE)))[1]


def _alternatives(size: Dim) -> int:
    return len(size.atom.args) if isinstance(size.atom, Apply) and size.atom.kind == "max" else 1
