"""The arenas that `plan-memory` has laid out: where each temporary lies, and for how long."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from anyshape.analysis.lifetimes import segments
from anyshape.dialects import relax
from anyshape.tools.explorer.formulas import Formulas


@dataclass(frozen=True)
class Placed:
    name: str
    type: str
    first: int
    last: int
    offset: int
    size: int
    """This and the offset are the numbers of formulas."""


@dataclass(frozen=True)
class Plan:
    function: str
    calls: list[str]
    arena: int
    temporaries: list[Placed]


def plans_of(function: relax.FuncOp, formulas: Formulas) -> Iterator[Plan]:
    for segment in segments(function):
        placed: list[Placed] = []
        for item in segment.temporaries:
            if (call := segment.calls[item.first]).offsets is not None:
                offset = call.offsets.data[call.results.index(item.value)]
                where = item.first, item.last, formulas.number(offset), formulas.number(item.size)
                placed.append(Placed(item.value.name_hint or "", str(item.value.type), *where))
        if arenas := [call.arena.data[0] for call in segment.calls if call.arena is not None]:
            calls = [call.kernel or call.name for call in segment.calls]
            yield Plan(function.symbol, calls, formulas.number(arenas[0]), placed)
