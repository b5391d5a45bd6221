"""Random tensors. An element is a hash of a seed, a count of draws and its own position.

The seed and the count come from the call's context through a built-in, which is an effect: no pass
folds it or merges two of them.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import StringAttr

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, DimLike, flat_index
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.calls import RANDOM_STATE, RANDOM_STATE_TYPE
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import pointwise, resolved
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.elementwise import where
from anyshape.library.reductions import arg_extreme
from anyshape.library.value import Value

Seed: TypeAlias = float | Value | None
"""A number stands in for the model's seed, and a result of `seed_of` for the count too."""

_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _split_mix(start: Expr, position: Expr) -> Expr:
    """Gives the output of the SplitMix64 generator at `position`."""
    bits = start + (position + 1) * _STEP
    for shift, multiplier in _ROUNDS:
        bits = call("xor", bits, call("shr", bits, shift)) * multiplier
    return call("xor", bits, call("shr", bits, 31))


def seed_of(*numbers: Value) -> Value:
    """Hashes integer scalars into a seed. Every draw with it gives the same numbers."""
    seed: Expr = te.const(0, DType.ui64)
    for number in numbers:
        seed = _split_mix(seed, te.cast(build.element(number, "a seed"), DType.ui64))
    return build.compute("seed", te.compute([], lambda: seed))


def _key(seed: Seed, stream: int) -> Expr:
    if isinstance(seed, Value):
        return _split_mix(build.tensor(seed)[()], te.const(stream, DType.ui64))
    draw = build.append(relax.CallDpsOp(StringAttr(RANDOM_STATE), [], [RANDOM_STATE_TYPE]))
    state = build.tensor(build.value(draw.results[0]))
    start = state[0]
    if seed is not None:
        start = te.const(int.from_bytes(struct.pack(">d", seed)), DType.ui64)
    return _split_mix(start, state[1])


def _draw(shape: Sequence[DimLike], dtype: DType, seed: Seed, stream: int = 0) -> Value:
    """Draws new numbers strictly between 0 and 1: f64s for f64, and otherwise f32s."""
    dims, start = resolved([Dim.of(size) for size in shape]), _key(seed, stream)
    key = build.tensor(build.compute("key", te.compute([], lambda: start)))
    result, whole, bits = (
        (DType.f64, DType.i64, 52) if dtype is DType.f64 else (DType.f32, DType.i32, 23)
    )

    def element(*at: Dim) -> Expr:
        noise = _split_mix(key[()], te.cast(te.Index(flat_index(at, dims)), DType.ui64))
        return (te.cast(te.cast(call("shr", noise, 64 - bits), whole), result) + 0.5) * 2.0**-bits

    return build.compute("uniform", te.compute(dims, element))


def uniform(
    shape: Sequence[DimLike], dtype: DType, low: float, high: float, seed: Seed = None
) -> Value:
    """Draws evenly from `low` up to `high`."""

    def element(unit: Expr) -> Expr:
        value = te.cast(low * (1 - unit) + high * unit, dtype)
        # Rounding must not leave the range, or reach its open end.
        is_inside = call("and", call("le", low, value), call("lt", value, high))
        return call("select", is_inside, value, low) if low <= high else value

    return pointwise("uniform", element, _draw(shape, dtype, seed))


def normal(
    shape: Sequence[DimLike], dtype: DType, mean: float, scale: float, seed: Seed = None
) -> Value:
    """Draws from a normal distribution, by the Box-Muller transform."""

    def element(u: Expr, v: Expr) -> Expr:
        radius = call("sqrt", -2 * call("log", u))
        return te.cast(mean + scale * radius * call("cos", math.tau * v), dtype)

    return pointwise("normal", element, _draw(shape, dtype, seed, 1), _draw(shape, dtype, seed, 2))


def bernoulli(p: Value, dtype: DType, seed: float | None = None) -> Value:
    """Draws 1 with the probability `p`, and otherwise 0."""
    unit = _draw(p.shape, p.dtype, seed)
    return build.cast(unit < build.cast(p, unit.dtype), dtype)


def categorical(x: Value, samples: DimLike, dtype: DType, seed: Seed = None) -> Value:
    """Draws classes for each row of log-probabilities: the highest, once Gumbel noise is added."""
    require_shape("the input", x, [None, None])
    unit = _draw([x.shape[0], samples, x.shape[1]], x.dtype, seed, 3)
    logits = build.reshape(build.cast(x, unit.dtype), [x.shape[0], 1, x.shape[1]])
    scores = logits - build.elementwise("log", -build.elementwise("log", unit))
    return build.cast(arg_extreme("max", scores, 2), dtype)


def dropout(x: Value, ratio: Value, training: Value, seed: float | None = None) -> list[Value]:
    """Zeroes the share `ratio` of `x` if `training`, and scales up the rest. Gives the mask too."""
    ratio = build.cast(build.reshape(ratio, []), x.dtype.computed)
    ratio = where(build.reshape(training, []), ratio, 0)
    build.require_true((ratio >= 0) & (ratio < 1), "the ratio must be in [0, 1)")
    mask = ratio <= _draw(x.shape, x.dtype, seed)

    def scaled(x: Expr, is_kept: Expr, ratio: Expr) -> Expr:
        return te.cast(te.widened(x) * (te.cast(is_kept, ratio.dtype) / (1 - ratio)), x.dtype)

    return [pointwise("dropout", scaled, x, mask, ratio), mask]
