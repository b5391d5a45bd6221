"""Whether an element type holds a size expression without rounding or wrapping it.

Exporters pass sizes through `int32` and `float`, and the compiler must see through that to know
that two shapes are the same. There are three cases:

    n - 3 as int64     always held                the expression is kept
    n * 8 as int32     held unless n is huge      it is kept, provided that n * 8 < 2^31
    n - 3 as uint64    changed at ordinary sizes  it is dropped

Unless an expression is kept and its provisos are proved, a kernel computes the element as the model
says, and a size that is made from it is a new unknown.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from itertools import islice

from anyshape.dialects.dim import Apply, Atom, Condition, Dim, Facts, at_most
from anyshape.dialects.dtypes import DType
from anyshape.library.value import BEYOND_ANY_SIZE, Element, Exact

EXACT_BELOW = {DType.f32: 2**24, DType.f64: 2**53}
"""A float holds every integer below this."""
_ORDINARY_SIZE = 2**24
"""Up to this size, an expression that is kept must not overflow 64 bits."""
_FAR_FROM_ONE = 2**8
_MOST_FACTORS = 24


@dataclass
class Estimates:
    """What is known of the sizes that equal an expression in all but rare calls."""

    _origins: dict[Hashable, int] = field(default_factory=dict[Hashable, int])
    _usual: dict[Atom, Dim] = field(default_factory=dict[Atom, Dim])

    def traced(self, element: Element | None, *computation: Hashable) -> Element | None:
        """`element`, which then equals only the results of the same `computation`."""
        if not (isinstance(element, Exact) and element.provided):
            return element
        return replace(element, origin=self._origins.setdefault(computation, len(self._origins)))

    def note(self, facts: Facts, element: Exact, size: Dim) -> None:
        """`size` is the symbol, or the difference of two, that `element` has been bound to.

        If a type can change it only when it is large, it is not then a 1 that broadcasts.
        """
        dim = element.numerator
        failures = (facts.assuming(proviso.negated()) for proviso in unproved(facts, element))
        is_changed_only_if_large = all(f.proves(at_most(_FAR_FROM_ONE, dim)) for f in failures)
        if is_changed_only_if_large and facts.proves(at_most(0, dim)):
            for (symbol,), sign in size.terms.items():
                self.expect(symbol.dim, dim if sign > 0 else Dim.of(0))

    def expect(self, size: Dim, usual: Dim) -> None:
        """Where the two meet in a broadcast, they are required to be equal."""
        if size.atom is not None:
            self._usual[size.atom] = self.usual(usual)

    def usual(self, dim: Dim) -> Dim:
        return dim.substitute(self._usual)


def unproved(facts: Facts, element: Element) -> list[Condition]:
    """Those of its provisos that may be false."""
    provided = element.provided if isinstance(element, Exact) else ()
    return [condition for condition in provided if not facts.proves(condition)]


def as_size(facts: Facts, element: Element) -> Element:
    """An integer element as a `Dim`, if it is sure to be one."""
    if isinstance(element, Exact) and not unproved(facts, element):
        return element.numerator
    return element


def held(facts: Facts, x: Exact, dtype: DType) -> Dim | Exact | None:
    """`x` as an element of `dtype`, with its provisos. None leaves it to a kernel."""
    dim = x.numerator
    if dtype.is_float:
        high = EXACT_BELOW.get(dtype, 0) - 1
        low = -high
    else:
        low, high = map(int, dtype.limits)
    if x.denominator > high:
        return None
    if dim.constant is not None:
        if not low <= dim.constant <= high:
            return None
        bounds = []
    elif _is_unwieldy(dim) or (dtype.kind == "u" and not facts.proves(at_most(0, dim))):
        return None
    elif dtype in (DType.i1, DType.i64, DType.ui64):
        bounds = []  # Arithmetic on sizes has 64 bits, and is checked for overflow.
    else:
        bounds = [c for c in (at_most(low, dim), at_most(dim, high)) if not facts.proves(c)]
    if bounds and (dtype.size < 4 or any(map(facts.refutes, bounds))):
        return None
    provided = (*x.provided, *bounds)
    if dtype.is_float:
        return Exact(dim, x.denominator, provided, is_natural(facts, x))
    return Exact(dim, 1, provided) if provided else dim


def is_natural(facts: Facts, x: Element) -> bool:
    """Whether it is never negative, even if its provisos are false."""
    if not isinstance(x, Exact):
        return isinstance(x, Dim) and facts.proves(at_most(0, x))
    return x.is_natural or (not x.provided and facts.proves(at_most(0, x.numerator)))


def _is_unwieldy(dim: Dim) -> bool:
    """Whether it would slow every later proof, or overflow 64 bits at ordinary sizes."""
    inner = len(list(islice(dim.walk(), _MOST_FACTORS + 1)))
    if max(sum(map(len, dim.terms)), inner) > _MOST_FACTORS:
        return True
    return _magnitude(dim, _ORDINARY_SIZE) >= BEYOND_ANY_SIZE


def _magnitude(dim: Dim, size: int) -> int:
    """About how large `dim` and its parts get with symbols up to `size`.

    The different factors of a term share that size, since they mostly count one tensor's elements.
    """

    def of_atom(atom: Atom) -> int:
        if not isinstance(atom, Apply):
            return size
        # A cap, such as the end that stands for "all" in a slice, makes nothing larger.
        caps = [arg for arg in atom.args if atom.kind == "min" and 0 < (arg.constant or 0) < 2**63]
        return max(_magnitude(arg, size) for arg in atom.args if arg not in caps)

    def of_term(factors: tuple[Atom, ...]) -> int:
        return max((of_atom(atom) ** power for atom, power in Counter(factors).items()), default=1)

    return sum(abs(coefficient) * of_term(term) for term, coefficient in dim.terms.items())
