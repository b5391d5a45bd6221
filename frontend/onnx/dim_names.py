"""The names of the inputs' dimensions.

They are labels, which ONNX Runtime never checks and exporters get wrong. So each dimension is a
size of its own, and two of one name become one only where an op relates them:

    (float[batch, length] x, float[batch, length] mask)
    Mul(x, ReduceSum(mask, [1]))    ->    x: [batch, length], mask: [batch, length_2]

A name decides just one thing: that two sizes which meet in a broadcast are equal, where otherwise
either could be 1. A formula or a placeholder does not even decide that.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import count

from anyshape.dialects.dim import Atom, Dim, Facts, Symbol
from anyshape.dialects.dim.syntax import dim_from_text

_PLACEHOLDER = re.compile(r"none|null|nan|any|unk(nown)?|dyn(amic)?|var(iable)?|[\W_\d]+", re.I)
_OPERATOR = re.compile(r"[-+*/%()]")


class _Occurrence(Symbol):
    """An unknown that goes by its name in the messages which the import writes."""

    def __init__(self, unknown: Symbol, label: str) -> None:
        super().__init__(unknown.name)
        Atom.__init__(self, *self.key, label)
        self.label = label

    def __str__(self) -> str:
        return str(Symbol(self.label))


@dataclass
class DimNames:
    names: Collection[str]
    """All that the inputs have."""
    fixed: Mapping[str, int]
    """Those to which the user gives a size, which then holds wherever they appear."""
    _declared: dict[Symbol, Dim] = field(default_factory=dict[Symbol, Dim])
    """What the file says of each size that does not have the name itself."""
    _repeats: dict[Symbol, Dim] = field(default_factory=dict[Symbol, Dim])
    """Those of them that repeat a real name."""
    _seen: set[str] = field(default_factory=set[str])

    def size(self, name: str, unknown: Callable[[], Symbol]) -> Dim:
        """The size of the next dimension that has `name`."""
        is_placeholder = _PLACEHOLDER.fullmatch(name)
        is_real = not (is_placeholder or _OPERATOR.search(name))
        # One such as "batch-size" only looks like a formula, so its first size keeps it.
        is_kept = is_real or not (is_placeholder or self._formula(name))
        if name in self.fixed or (is_kept and name not in self._seen):
            self._seen.add(name)
            return Symbol(name).dim
        symbol = _Occurrence(unknown(), name)
        self._declared[symbol] = self._formula(name) or Symbol(name).dim
        if is_real:
            self._repeats[symbol] = Symbol(name).dim
        return symbol.dim

    def by_name(self, dim: Dim) -> Dim:
        """`dim` if all the sizes of one name were equal."""
        return dim.substitute(self._repeats)

    def as_declared(self, dim: Dim) -> Dim:
        return dim.substitute(self._declared)

    def settled(self, facts: Facts) -> dict[Symbol, Dim]:
        """What each size is called in the end, given the `facts` that hold in every call."""
        taken, numbers = set(self.names), Counter[str]()

        def new_symbol(symbol: Symbol) -> Dim:
            if symbol not in self._repeats:
                return Symbol(symbol.name).dim
            stem = self._repeats[symbol].symbols[0].name
            numbers[stem] = next(n for n in count(numbers[stem] + 1) if f"{stem}_{n}" not in taken)
            return Symbol(f"{stem}_{numbers[stem]}").dim

        numbers.update(self._seen)
        groups: dict[tuple[Dim, Dim], Dim] = {}
        settled: dict[Symbol, Dim] = {}
        for symbol, declared in self._declared.items():
            key = declared, facts.resolve(symbol.dim)
            if key not in groups:
                is_bound = all(part.name in self._seen for part in declared.symbols)
                is_true = is_bound and facts.resolve(declared) == key[1]
                groups[key] = declared if is_true else new_symbol(symbol)
            settled[symbol] = groups[key]
        return settled

    def _formula(self, name: str) -> Dim | None:
        """`past + step` is that sum if both symbols are names too."""
        dim = dim_from_text(name.replace("//", " floordiv "))
        if not (dim and dim.symbols and all(s.name in self.names for s in dim.symbols)):
            return None
        sizes = {Symbol(name): Dim.of(size) for name, size in self.fixed.items()}
        return None if (dim.substitute(sizes).constant or 0) < 0 else dim
