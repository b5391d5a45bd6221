"""The IR after each pass, as changes to what it was before."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from anyshape.dialects import relax
from anyshape.dialects.names import symbols_of

KEPT, ADDED, REMOVED = range(3)
_LONGEST_CONSTANT = 2000


@dataclass(frozen=True)
class Stage:
    name: str
    level: str
    """The level that the pass leads to."""
    seconds: float | None
    functions: list[tuple[str, list[int]]] | None
    """Each one's rows: three times a line's number, plus what became of it. None if all is kept."""


class History:
    """The stages of a compile. Each distinct line is held once, which keeps the page small."""

    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.lines: dict[str, int] = {}
        self._last: dict[str, list[int]] | None = None

    def add(self, name: str, level: str, module: ModuleOp, seconds: float | None) -> None:
        new = {symbol: self._numbered(op) for op, symbol in symbols_of(module)}
        old = new if self._last is None else self._last
        changes = [
            (symbol, list(_rows(old.get(symbol, []), new.get(symbol, []))))
            for symbol in (*(gone for gone in old if gone not in new), *new)
        ]
        self.stages.append(Stage(name, level, seconds, None if new == self._last else changes))
        self._last = new

    def _numbered(self, function: Operation) -> list[int]:
        lines = map(_shortened, str(function).split("\n"))
        return [self.lines.setdefault(line, len(self.lines)) for line in lines]


def _shortened(line: str) -> str:
    is_whole = len(line) <= _LONGEST_CONSTANT or relax.ConstantOp.name not in line
    return line if is_whole else f"{line[:_LONGEST_CONSTANT]} …"


def _rows(old: list[int], new: list[int]) -> Iterator[int]:
    if old == new:
        yield from (3 * line + KEPT for line in new)
        return
    for tag, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield from (3 * line + REMOVED for line in old[old_start:old_end])
        yield from (3 * line + (KEPT if tag == "equal" else ADDED) for line in new[start:end])
