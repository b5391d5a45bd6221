"""Sizes in a form that the page can show, and work out again for other values of the symbols."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from anyshape.dialects.dim import Apply, Dim, Symbol
from anyshape.dialects.dim.expr import Atom


@dataclass(frozen=True)
class Formula:
    text: str
    terms: list[list[object]]
    """Each is a coefficient and its factors: a symbol, or a function and its formulas' numbers."""


class Formulas:
    def __init__(self, declared: Mapping[Symbol, Dim]) -> None:
        """The page has a control for each name of the source, which sets what is `declared` so."""
        self._declared = declared
        self.table: list[Formula] = []
        self.symbols: dict[Symbol, None] = {}
        self._numbers: dict[Dim, int] = {}

    def number(self, dim: Dim) -> int:
        """Gives the place of `dim` in `table`, which is after each formula that it uses."""
        if dim not in self._numbers:
            value = dim.substitute(self._declared)
            terms = [[factor, *map(self._factor, atoms)] for atoms, factor in value.terms.items()]
            self._numbers[dim] = len(self.table)
            self.table.append(Formula(str(dim), terms))
            self.symbols |= dict.fromkeys(value.symbols)
        return self._numbers[dim]

    def _factor(self, atom: Atom) -> object:
        return [atom.kind, *map(self.number, atom.args)] if isinstance(atom, Apply) else str(atom)
