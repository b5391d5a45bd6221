"""Dimensions: integer polynomials over symbols and a few atoms, in one normal form.

`a == b` asks whether two dimensions are the same expression. Whether they have the same value is a
question for `Facts`. Every symbol is a size, so it is never negative. An expression that divides by
zero or broadcasts two sizes that do not fit has no value, and a rule here may give it any.

Atoms and dimensions are interned.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.interning import Unique, cached_property, find, intern
from anyshape.runtime.errors import CompileError

MAX_TERMS = 4096
MAX_DEGREE = 128
MAX_NESTING = 48
MAX_ARGUMENTS = 128
MAX_LENGTH = 100_000
"""The factors in a function's arguments, written out. Each reuse can double them."""
_MOST_PRODUCTS = 16 * MAX_TERMS
_SPARE_STEPS = 32
"""How many more terms than its dividend a quotient may have."""
_REMEMBERED = 4096
"""How many results of each operation are kept. A model asks for the same few again and again."""
KEYWORDS = frozenset(
    ["floordiv", "mod", "min", "max", "broadcast", "broadcasts", "eq", "le", "lt", "ge", "gt", "H"]
)
_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])
_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|\?[0-9]*")


def _remembered(function: _FunctionT) -> _FunctionT:
    return cast(_FunctionT, lru_cache(_REMEMBERED)(function))


def quote(text: str) -> str:
    """`text` as an MLIR string literal."""
    plain = {byte for byte in range(32, 127) if chr(byte) not in '"\\'}
    return '"' + "".join(chr(b) if b in plain else f"\\{b:02X}" for b in text.encode()) + '"'


class Atom(Unique):
    """A factor that a polynomial does not look into. `key` orders it."""

    nesting = 0
    length = 1

    def __init__(self, *key: Any) -> None:
        self.key = key

    def __repr__(self) -> str:
        return str(self)

    @cached_property
    def dim(self) -> Dim:
        return _new_dim({(self,): 1})


class Symbol(Atom):
    """A size known at run time. One named `?2`, `?3`, ... is a numbered unknown."""

    order: ClassVar[int] = 1

    def __init__(self, name: str) -> None:
        stem = name.rstrip("0123456789")
        super().__init__(self.order, stem, len(name), name)
        self.name = name

    @staticmethod
    def unknown(number: int) -> Symbol:
        return Symbol(f"?{number}")

    @property
    def unknown_number(self) -> int | None:
        return int(self.name[1:]) if re.fullmatch(r"\?[0-9]+", self.name) else None

    def __str__(self) -> str:
        bare = _BARE_NAME.fullmatch(self.name) and self.name not in KEYWORDS
        return self.name if bare else quote(self.name)


class Axis(Symbol):
    """An index variable of a tensor expression. It never equals a size of the same name."""

    order = 0


class Slot(Symbol):
    """A place in the shape heap."""

    order = 2

    def __init__(self, index: int) -> None:
        super().__init__(str(index))
        self.index = index

    def __str__(self) -> str:
        return f"H[{self.index}]"


class Apply(Atom):
    """`floordiv`, `mod`, `min`, `max` or `broadcast` of arguments that do not simplify further."""

    def __init__(self, kind: str, args: tuple[Dim, ...]) -> None:
        self.kind, self.args = kind, args
        factors = [atom for arg in self.args for monomial in arg.terms for atom in monomial]
        self.nesting = 1 + max((atom.nesting for atom in factors), default=0)
        self.length = 1 + sum(atom.length for atom in factors)
        if self.nesting > MAX_NESTING:
            raise CompileError(f"a dimension nests more than {MAX_NESTING} functions deep")
        if self.length > MAX_LENGTH:
            raise CompileError(f"a dimension has more than {MAX_LENGTH:,} factors")
        super().__init__(3, kind, tuple(arg.key for arg in self.args))

    @property
    def is_infix(self) -> bool:
        return self.kind in ("floordiv", "mod")

    def __str__(self) -> str:
        if self.is_infix:
            return f" {self.kind} ".join(_parenthesised(arg) for arg in self.args)
        return f"{self.kind}({', '.join(map(str, self.args))})"


Monomial: TypeAlias = tuple[Atom, ...]
DimLike: TypeAlias = "Dim | int"
DimSpec: TypeAlias = "Dim | int | str"
"""A size as users may write it. A string is an expression, such as "n * 2"."""
Interval: TypeAlias = tuple[float, float]


def _monomial_key(monomial: Monomial) -> tuple[Any, ...]:
    return (-len(monomial), *(atom.key for atom in monomial))


class Dim:
    """A sum of monomials with integer coefficients, highest degree first."""

    terms: dict[Monomial, int]
    key: tuple[Any, ...]
    constant: int | None

    def __new__(cls, terms: Mapping[Monomial, int]) -> Dim:
        if len(terms) > MAX_TERMS:
            raise CompileError(f"a dimension has more than {MAX_TERMS} terms")
        terms = {monomial: c for monomial, c in terms.items() if c}
        if len(terms) == 1:
            ((monomial, c),) = terms.items()
            # An atom holds its own dimension, which as a key would therefore never be dropped.
            if c == 1 and len(monomial) == 1:
                return monomial[0].dim
        key = frozenset(terms.items())
        return find(key) or intern(key, _new_dim(terms))

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self.terms,)

    @staticmethod
    def of(value: DimSpec) -> Dim:
        """An integer as a constant, and a string as the expression that it spells."""
        if isinstance(value, Dim):
            return value
        if type(value) is int:
            return _constant(value)
        if isinstance(value, str):
            return _spelled(value)
        if not hasattr(value, "__int__") or value % 1 != 0:
            raise VerifyException(f'a size is an integer or text such as "n * 2", not {value!r}')
        return _constant(int(value))

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, int) and self.constant == other)

    __hash__ = object.__hash__

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    @cached_property
    def step(self) -> int:
        """The greatest common divisor of the other terms' coefficients, or 0 for a constant."""
        return math.gcd(*(c for monomial, c in self.terms.items() if monomial))

    @cached_property
    def atom(self) -> Atom | None:
        """The atom, if the whole expression is one."""
        match list(self.terms.items()):
            case [((atom,), 1)]:
                return atom
            case _:
                return None

    @cached_property
    def symbol(self) -> Symbol | None:
        return self.atom if isinstance(self.atom, Symbol) else None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The outermost atoms, each once."""
        return tuple(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def walk(self) -> Iterator[Atom]:
        """All atoms, each ahead of those inside it."""
        for atom in self.atoms:
            yield atom
            if isinstance(atom, Apply):
                for arg in atom.args:
                    yield from arg.walk()

    @cached_property
    def _all_atoms(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys(self.walk()))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(atom for atom in self._all_atoms if isinstance(atom, Symbol))

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """Those of its symbols that are indices, and not sizes."""
        return tuple(symbol for symbol in self.symbols if isinstance(symbol, Axis))

    @property
    def divisors(self) -> list[Dim]:
        """All that it divides by, innermost first."""
        atoms = reversed(list(self.walk()))
        return [atom.args[1] for atom in atoms if isinstance(atom, Apply) and atom.is_infix]

    def __add__(self, other: DimLike) -> Dim:
        return NotImplemented if _defers_to(other) else self._plus(Dim.of(other))

    def __sub__(self, other: DimLike) -> Dim:
        return NotImplemented if _defers_to(other) else self._minus(Dim.of(other))

    def __mul__(self, other: DimLike) -> Dim:
        return NotImplemented if _defers_to(other) else self._times(Dim.of(other))

    @_remembered
    def _plus(self, other: Dim) -> Dim:
        return total((self, other))

    @_remembered
    def _minus(self, other: Dim) -> Dim:
        terms = dict(self.terms)
        for monomial, c in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) - c
        return Dim(terms)

    @_remembered
    def _times(self, other: Dim) -> Dim:
        if (factor := other.constant) is not None:
            return Dim({monomial: c * factor for monomial, c in self.terms.items()})
        if self.constant == 1:
            return other
        terms, others = dict[Monomial, int](), other.terms
        if len(self.terms) * len(others) > _MOST_PRODUCTS:
            raise CompileError(f"a dimension has more than {MAX_TERMS} terms")
        if len(next(iter(self.terms), ())) + len(next(iter(others))) > MAX_DEGREE:
            raise CompileError(f"a dimension has a term with more than {MAX_DEGREE} factors")
        for right, right_coefficient in others.items():
            for left, left_coefficient in self.terms.items():
                monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
                terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
        return Dim(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return ZERO._minus(self)

    def __rsub__(self, other: DimLike) -> Dim:
        return -self + other

    def __floordiv__(self, other: DimLike) -> Dim:
        return _floordiv(self, Dim.of(other))

    def __mod__(self, other: DimLike) -> Dim:
        return _mod(self, Dim.of(other))

    def divided_exactly(self, divisor: Dim) -> Dim | None:
        """The polynomial `q` for which `q * divisor` is this expression, if there is one."""
        quotient, remainder = self.long_division(divisor)
        return quotient if remainder == 0 and divisor != 0 else None

    @_remembered
    def long_division(self, divisor: Dim) -> tuple[Dim, Dim]:
        """`(q, r)` with `self == q * divisor + r`, and as few terms left in `r` as will go."""
        if divisor == 0:
            return ZERO, self
        leading, leading_coefficient = next(iter(divisor.terms.items()))
        if len(divisor.terms) == 1:
            taken: dict[Monomial, int] = {}
            left = dict(self.terms)
            for monomial, c in self.terms.items():
                rest = _without(monomial, leading)
                if rest is not None and c % leading_coefficient == 0:
                    taken[rest] = left.pop(monomial) // leading_coefficient
            return Dim(taken), Dim(left)
        quotient, remainder = ZERO, self
        # A division that does not come out can go on for millions of terms.
        for _ in range(len(self.terms) + _SPARE_STEPS):
            for monomial, c in remainder.terms.items():
                rest = _without(monomial, leading)
                if rest is not None and c % leading_coefficient == 0:
                    term = Dim({rest: c // leading_coefficient})
                    quotient, remainder = quotient + term, remainder - term * divisor
                    break
            else:
                break
        return quotient, remainder

    @_remembered
    def linear_in(self, atom: Atom) -> tuple[Dim, Dim] | None:
        """`(a, b)` such that this is `a * atom + b` and neither mentions `atom`."""
        slope, rest = self.long_division(atom.dim)
        return None if atom in slope.walk() or atom in rest.walk() else (slope, rest)

    def map_atoms(self, replace: Callable[[Atom], Dim]) -> Dim:
        """The same polynomial over other outermost atoms."""
        new = {atom: replace(atom) for atom in self.atoms}
        if all(dim.atom == atom for atom, dim in new.items()):
            return self
        if self.atom is not None:
            return new[self.atom]
        return total(
            product(new[atom] for atom in monomial) * c for monomial, c in self.terms.items()
        )

    def substitute(self, values: Mapping[Any, Dim]) -> Dim:
        """Replaces atoms, at any depth and all at once."""
        atom = self.symbol
        if atom is not None:
            return values.get(atom, self)
        if values.keys().isdisjoint(self._all_atoms):
            return self
        return self._substituted(*map(values.get, self._all_atoms))

    @_remembered
    def _substituted(self, *new: Dim | None) -> Dim:
        """`new` has an entry for each atom, which is None where that stays."""
        pairs = zip(self._all_atoms, new, strict=True)
        values = {atom: dim for atom, dim in pairs if dim is not None}

        def replace(atom: Atom) -> Dim:
            if atom in values:
                return values[atom]
            if isinstance(atom, Apply):
                args = tuple(arg.substitute(values) for arg in atom.args)
                if args != atom.args:
                    return FUNCTIONS[atom.kind](*args)
            return atom.dim

        return self.map_atoms(replace)

    def interval(self, known: Mapping[Atom, Interval] | None = None) -> Interval:
        """Bounds on the value, from the bounds of each atom on its own."""
        if known and not known.keys().isdisjoint(self._all_atoms):
            return self._interval(known)
        return self._plain_interval

    @cached_property
    def _plain_interval(self) -> Interval:
        return self._interval({})

    def _interval(self, known: Mapping[Atom, Interval]) -> Interval:
        low, high = 0, 0
        for monomial, c in self.terms.items():
            term: Interval = (c, c)
            for atom in monomial:
                term = _times(term, _atom_interval(atom, known))
            low, high = low + term[0], high + term[1]
        return low, high

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        # A positive term goes first where there is one: `5 - n` reads better than `-n + 5`.
        terms = list(self.terms.items())
        first = next((i for i, (_, c) in enumerate(terms) if c > 0), 0)
        text = ""
        for monomial, c in terms[first : first + 1] + terms[:first] + terms[first + 1 :]:
            alone = len(monomial) == 1 and (c == 1 or (c == -1 and bool(text)))
            factors = [str(atom) if alone else _parenthesised(atom.dim) for atom in monomial]
            if abs(c) != 1 or not factors:
                factors.append(str(abs(c)))
            sign = (" - " if c < 0 else " + ") if text else ("-" if c < 0 else "")
            text += sign + " * ".join(factors)
        return text or "0"

    __repr__ = __str__


class _Constant(Dim):
    """Equals an integer, and so must hash as that does."""

    def __hash__(self) -> int:
        return hash(self.constant)


def _new_dim(terms: Mapping[Monomial, int]) -> Dim:
    is_constant = not any(terms)
    dim = object.__new__(_Constant if is_constant else Dim)
    dim.terms = {monomial: terms[monomial] for monomial in sorted(terms, key=_monomial_key)}
    dim.key = tuple((_monomial_key(monomial), c) for monomial, c in dim.terms.items())
    dim.constant = dim.offset if is_constant else None
    return dim


def _defers_to(other: object) -> bool:
    """By NumPy's convention, this is how a tensor asks to compute `size * tensor` itself."""
    return getattr(other, "__array_ufunc__", False) is None


@_remembered
def _spelled(text: str) -> Dim:
    if text.isidentifier():
        return Symbol(text).dim
    # Here, because the parser is made of this module's functions.
    from anyshape.dialects.dim.syntax import DimParser, parse_text

    return parse_text(text, lambda parser: DimParser(parser).dim(allow_unknown=True))


@_remembered
def _constant(number: int) -> Dim:
    return Dim({(): number})


ZERO = Dim({})
UNKNOWN = Symbol("?").dim
"""A size about which nothing is said. Only a type may hold it, and two of them are unrelated."""


def total(dims: Iterable[DimLike]) -> Dim:
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, c in Dim.of(dim).terms.items():
            terms[monomial] = terms.get(monomial, 0) + c
    return Dim(terms)


def product(dims: Iterable[DimLike]) -> Dim:
    return reduce(Dim.__mul__, dims, Dim.of(1))


def minimum(*dims: DimLike) -> Dim:
    return _extremum("min", *map(Dim.of, dims))


def maximum(*dims: DimLike) -> Dim:
    return _extremum("max", *map(Dim.of, dims))


def broadcast(*dims: DimLike) -> Dim:
    """The size that all of `dims` broadcast to. Not their maximum: 0 against 1 is 0."""
    args = [dim for dim in operands_of("broadcast", dims) if dim != 1] or [Dim.of(1)]
    fixed = [dim for dim in args if dim.constant is not None]
    if len(args) == 1 or len(fixed) == 1:
        return (fixed or args)[0]
    return Apply("broadcast", tuple(args)).dim


def operands_of(kind: str, dims: Iterable[DimLike]) -> list[Dim]:
    """`dims` in order and each once, with any that applies `kind` replaced by its arguments."""
    flat: set[Dim] = set()
    for dim in map(Dim.of, dims):
        flat.update(
            dim.atom.args if isinstance(dim.atom, Apply) and dim.atom.kind == kind else [dim]
        )
    return sorted(flat, key=lambda dim: dim.key)


@_remembered
def _extremum(kind: str, *dims: Dim) -> Dim:
    def beats(kept: Dim, other: Dim) -> bool:
        return (other - kept if kind == "min" else kept - other).interval()[0] >= 0

    args: list[Dim] = []
    for dim in operands_of(kind, dims):
        if not any(beats(kept, dim) for kept in args):
            args = [kept for kept in args if not beats(dim, kept)] + [dim]
        if len(args) > MAX_ARGUMENTS:
            raise CompileError(f"a dimension has a {kind} of more than {MAX_ARGUMENTS} sizes")
    return args[0] if len(args) == 1 else Apply(kind, tuple(args)).dim


@_remembered
def _floordiv(a: Dim, b: Dim) -> Dim:
    if (exact := a.divided_exactly(b)) is not None:
        return exact
    divisor = b.constant
    if not divisor:
        return Apply("floordiv", (a, b)).dim
    if divisor < 0:
        return _floordiv(-a, -b)
    whole, rest = a.long_division(b)
    whole, rest = whole + rest.offset // divisor, rest - rest.offset // divisor * divisor
    low, high = rest.interval()
    if low >= 0 and high < divisor:
        return whole
    # (g * x + r) floordiv (g * d) is (x + r floordiv g) floordiv d.
    if (common := math.gcd(divisor, rest.step)) > 1:
        reduced = Dim({monomial: c // common for monomial, c in rest.terms.items()})
        return whole + reduced // (divisor // common)
    # (x floordiv c + r) floordiv d is (x + r * c) floordiv (c * d).
    match (rest - rest.offset).atom:
        case Apply(kind="floordiv", args=(inner, by)) if 0 < (by.constant or 0) * divisor < 2**62:
            return whole + (inner + by * rest.offset) // (by * divisor)
        case _:
            return whole + Apply("floordiv", (rest, b)).dim


@_remembered
def _mod(a: Dim, b: Dim) -> Dim:
    if a.divided_exactly(b) is not None:
        return ZERO
    divisor = b.constant
    if not divisor:
        return Apply("mod", (a, b)).dim
    if divisor < 0:
        return -_mod(-a, -b)
    rest = Dim({monomial: _residue(c, divisor) for monomial, c in a.terms.items()})
    low, high = rest.interval()
    return rest if low >= 0 and high < divisor else Apply("mod", (rest, b)).dim


def _residue(coefficient: int, divisor: int) -> int:
    """Not negative, unless that would make a small coefficient so large that its term overflows."""
    residue = coefficient % divisor
    return residue - divisor if residue > max(divisor // 2, 2**24) else residue


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": _floordiv,
    "mod": _mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
}


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _atom_interval(atom: Atom, known: Mapping[Atom, Interval]) -> Interval:
    low, high = _applied_interval(atom, known) if isinstance(atom, Apply) else (0, math.inf)
    known_low, known_high = known.get(atom, (low, high))
    return max(low, known_low), min(high, known_high)


def _applied_interval(atom: Apply, known: Mapping[Atom, Interval]) -> Interval:
    lows, highs = zip(*(arg.interval(known) for arg in atom.args), strict=True)
    match atom.kind:
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "broadcast":
            return min(lows), max(highs)
        case "mod" if lows[1] >= 0:
            return 0, max(highs[1] - 1, 0)
        case "floordiv" if lows[1] >= 0:
            least = max(lows[1], 1)
            low, high = (x // least if math.isfinite(x) else x for x in (lows[0], highs[0]))
            return (low, high) if lows[1] == highs[1] else (min(low, 0), max(high, 0))
        case _:
            return -math.inf, math.inf


def _parenthesised(dim: Dim) -> str:
    simple = dim.atom is not None and not (isinstance(dim.atom, Apply) and dim.atom.is_infix)
    return str(dim) if simple or (dim.constant is not None and dim.constant >= 0) else f"({dim})"
