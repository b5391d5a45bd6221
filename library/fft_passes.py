"""The fast Fourier transform, at a length that only the call need know.

The state is `f64[2, n, columns]`: the real and the imaginary plane of transforms of length `n`,
each down a column. One of Stockham's passes splits each column in `radix` shorter ones:

    y[p, k, q] = exp(-2 pi i p k / n) * sum(t, x[t * n / radix + p, q] * exp(-2 pi i t k / radix))

Viewed as `[n / radix, radix * columns]`, that is the next state. Once `n` is 1 the bins are in
order, with no reversal of bits. Vectors run along `q`, which has the batch in it and grows with
each pass. What is left of `n` without its factors of 2, 3 and 5 takes Bluestein's convolution.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, sub

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div, equal, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.library.builder import build
from anyshape.library.control import choose, loop
from anyshape.library.scalars import real
from anyshape.library.value import Value

_F64 = DType.f64
_RADICES = (4, 2, 3, 5)
_FINE_ROOTS = 128


@dataclass(frozen=True)
class _Complex:
    re: Expr
    im: Expr

    @staticmethod
    def of(part: Callable[[int], Expr]) -> _Complex:
        return _Complex(part(0), part(1))

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.re - other.re, self.im - other.im)

    def __mul__(self, other: _Complex) -> _Complex:
        a, b = self, other
        return _Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)

    def scaled(self, factor: Expr | float) -> _Complex:
        return _Complex(self.re * factor, self.im * factor)

    def conjugate(self) -> _Complex:
        return _Complex(self.re, -self.im)

    def minus_and_plus_i_times(self, other: _Complex) -> tuple[_Complex, _Complex]:
        """Gives `self - i * other` and `self + i * other`."""
        a, b = self, other
        return _Complex(a.re + b.im, a.im - b.re), _Complex(a.re - b.im, a.im + b.re)

    def part(self, plane: Dim) -> Expr:
        return te.When(equal(plane, 0), self.re, self.im)


class _Roots:
    """The powers of `exp(-2 pi i / order)`. Each is a product from two short tables."""

    def __init__(self, order: Dim) -> None:
        def entry(plane: Dim, i: Dim) -> Expr:
            coarse = real((i - _FINE_ROOTS) * _FINE_ROOTS, _F64)
            power = te.When(at_most(_FINE_ROOTS, i), coarse, real(i, _F64))
            angle = power / real(order, _F64) * (-2 * math.pi)
            return _Complex(call("cos", angle), call("sin", angle)).part(plane)

        table = te.compute([2, _FINE_ROOTS + ceil_div(order, _FINE_ROOTS)], entry)
        self.order, self._table = order, build.compute("roots", table)

    def reader(self) -> Callable[[Dim], _Complex]:
        """Gives the function from a power below the order to its root, for one kernel to use."""
        table = build.tensor(self._table)

        def entry(i: Dim) -> _Complex:
            return _Complex.of(lambda plane: table[plane, i])

        return lambda i: entry(i % _FINE_ROOTS) * entry(_FINE_ROOTS + i // _FINE_ROOTS)


def transform_columns(x: Value) -> Value:
    """Transforms `f64[2, n, columns]` along `n`, which is at least 1."""
    length = x.shape[1]
    radices, left = _RADICES, length.constant
    if left is not None:
        radices = ()
        for radix in _RADICES:
            radices += (radix,) * (left % radix == 0)
            while left % radix == 0:
                left //= radix
    y = _passes(x, radices, _Roots(length)) if radices else x
    if left is None:
        is_done = Value.of_sizes(2 - minimum(y.shape[1], 2), DType.i1)
        (y,) = choose(
            is_done,
            lambda: [build.reshape(y, x.shape)],
            lambda: [build.reshape(_bluestein(y), x.shape)],
        )
    elif left > 1:
        y = _bluestein(y)
    return build.reshape(y, x.shape)


def _passes(x: Value, radices: Sequence[int], roots: _Roots) -> Value:
    """Runs passes of each radix, for as long as it divides the length."""
    for radix in radices:

        def divides(state: Value, radix: int = radix) -> Value:
            return Value.of_sizes(1 - minimum(state.shape[1] % radix, 1), DType.i1)

        def step(_: Dim, carried: list[Value], radix: int = radix) -> tuple[list[Value], tuple[()]]:
            y = _pass(carried[1], radix, roots)
            return [divides(y, radix), y], ()

        (_, x), _ = loop(None, [divides(x), x], step, conditional=True, has_rows=False)
    return x


def _pass(state: Value, radix: int, roots: _Roots) -> Value:
    x, root, routine = build.tensor(state), roots.reader(), te.Routine("fft_pass")
    _, length, columns = x.shape
    shorter = length // radix
    y = routine.array("y", TensorType.of([2, shorter, radix, columns], _F64))

    def held(z: _Complex) -> _Complex:
        return _Complex(routine.scalar("re", z.re).value, routine.scalar("im", z.im).value)

    with routine.parallel(shorter, columns) as (p, q):
        twiddles = [held(root(p * (roots.order // length)))]
        for k in range(2, radix):
            twiddles.append(held(twiddles[k // 2 - 1] * twiddles[k - k // 2 - 1]))
        samples = [
            held(_Complex(x[0, t * shorter + p, q], x[1, t * shorter + p, q])) for t in range(radix)
        ]
        first, *others = _butterfly(samples, held)
        for k, z in enumerate([first, *map(_Complex.__mul__, map(held, others), twiddles)]):
            y[0, p, k, q], y[1, p, k, q] = z.re, z.im
    return build.reshape(build.run(routine)[0], [2, shorter, radix * columns])


def _butterfly(x: Sequence[_Complex], held: Callable[[_Complex], _Complex]) -> list[_Complex]:
    """Transforms 2, 4 or an odd number of samples. `held` names what is used twice."""
    radix = len(x)
    if radix == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        even, odd = held(x[0] + x[2]), held(x[1] + x[3])
        second, last = held(x[0] - x[2]).minus_and_plus_i_times(held(x[1] - x[3]))
        return [even + odd, second, even - odd, last]
    # Samples `t` and `-t` share a cosine, and so do bins `k` and `-k`.
    half = range(1, radix // 2 + 1)
    sums, differences = ([held(f(x[t], x[-t])) for t in half] for f in (add, sub))
    bins = [reduce(add, sums, x[0])] * radix
    for k in half:
        angles = [2 * math.pi * (t * k % radix) / radix for t in half]
        even = reduce(add, map(_Complex.scaled, sums, map(math.cos, angles)), x[0])
        odd = reduce(add, map(_Complex.scaled, differences, map(math.sin, angles)))
        bins[k], bins[-k] = held(even).minus_and_plus_i_times(held(odd))
    return bins


def _bluestein(state: Value) -> Value:
    """Transforms any length as a convolution, which takes two transforms of a power of two.

    With `chirp[j] = exp(-pi i j^2 / n)`, it is `chirp * convolve(chirp * x, conjugate(chirp))`.
    """
    _, length, columns = state.shape
    size, zero = _power_of_two_from(2 * length - 1), te.const(0, _F64)
    roots, half_root = _Roots(size), _Roots(2 * length).reader()

    def entry(plane: Dim, j: Dim) -> Expr:
        return half_root(j * j % (2 * length)).part(plane)

    table = te.compute([2, length], entry)
    chirps, x = build.tensor(build.compute("chirp", table)), build.tensor(state)

    def chirp(j: Dim) -> _Complex:
        return _Complex(chirps[0, j], chirps[1, j])

    def at(planes: te.Tensor, j: Dim, q: Dim) -> _Complex:
        return _Complex(planes[0, j, q], planes[1, j, q])

    def transformed(name: str, width: Dim, element: Callable[[Dim, Dim, Dim], Expr]) -> te.Tensor:
        planes = build.compute(name, te.compute([2, size, width], element))
        return build.tensor(build.reshape(_passes(planes, (4, 2), roots), planes.shape))

    def chirped(plane: Dim, j: Dim, q: Dim) -> Expr:
        return te.When(at_most(j + 1, length), (at(x, j, q) * chirp(j)).part(plane), zero)

    def filter(plane: Dim, j: Dim, _: Dim) -> Expr:
        distance = minimum(j, size - j)
        return te.When(at_most(distance + 1, length), chirp(distance).conjugate().part(plane), zero)

    signals = transformed("chirped", columns, chirped)
    response = transformed("filter", Dim.of(1), filter)

    # Between two conjugations, a transform is the inverse one.
    def filtered(plane: Dim, j: Dim, q: Dim) -> Expr:
        return (at(signals, j, q) * at(response, j, Dim.of(0))).conjugate().part(plane)

    convolved = transformed("filtered", columns, filtered)

    def bin(plane: Dim, j: Dim, q: Dim) -> Expr:
        return (at(convolved, j, q).conjugate() * chirp(j)).scaled(1 / real(size, _F64)).part(plane)

    return build.compute("bluestein", te.compute(state.shape, bin))


def _power_of_two_from(least: Dim) -> Dim:
    below = te.Index(least - 1)
    for shift in (1, 2, 4, 8, 16, 32):
        below = call("or", below, call("shr", below, shift))
    size = build.compute("power_of_two", te.compute([], lambda: below + 1))
    return size.dims("the padded length", signed=False)[0]
