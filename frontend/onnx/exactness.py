"""Whether an element type holds a size expression without rounding or wrapping it.

Exporters pass sizes through `int32` and `float`, and the compiler must see through that to know
that two shapes are the same. There are three cases:

    n - 3 as int64     always held                the expression is kept
    n * 8 as int32     held unless n is huge      it is kept, provided that n * 8 < 2^31
    n - 3 as uint64    changed at ordinary sizes  a kernel computes it, as the model says

A proviso is checked only if the element comes to be used as a size. As data, a kernel computes it.
"""

from __future__ import annotations

from collections import Counter
from itertools import islice

from anyshape.dialects.dim import Apply, Atom, Dim, Facts, at_most
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.values import BEYOND_ANY_SIZE, Exact

EXACT_BELOW = {DType.f32: 2**24, DType.f64: 2**53}
"""A float holds every integer below this."""
_ORDINARY_SIZE = {4: 2**16, 8: 2**24}
"""By an integer's bytes: up to what size it must hold an expression for that to be kept."""
_ORDINARY_SIZE_IN_FLOATS = 2**21
_MOST_FACTORS = 24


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
    if bounds and (not _ordinarily_fits(dim, dtype, high) or any(map(facts.refutes, bounds))):
        return None
    provided = (*x.provided, *bounds)
    return Exact(dim, x.denominator, provided) if provided or dtype.is_float else dim


def _is_unwieldy(dim: Dim) -> bool:
    """Whether it would slow every later proof, or overflow 64 bits at ordinary sizes."""
    inner = len(list(islice(dim.walk(), _MOST_FACTORS + 1)))
    if max(sum(map(len, dim.terms)), inner) > _MOST_FACTORS:
        return True
    return _magnitude(dim, _ORDINARY_SIZE[8]) >= BEYOND_ANY_SIZE


def _ordinarily_fits(dim: Dim, dtype: DType, high: int) -> bool:
    if dtype.is_float:
        least, most = dim.interval(dict.fromkeys(dim.symbols, (0, _ORDINARY_SIZE_IN_FLOATS)))
        return max(-least, most) <= high
    return dtype.size in _ORDINARY_SIZE and _magnitude(dim, _ORDINARY_SIZE[dtype.size]) <= high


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
