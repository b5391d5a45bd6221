"""Elementwise functions, besides those that are a `Value`'s operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, overload

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import shifted
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import broadcast_readers, pointwise
from anyshape.library.builder import build
from anyshape.library.value import Operand, Value, scalar

_P = ParamSpec("_P")
_MOST_FACTORS = 64


class Unary(Protocol[_P]):
    @overload
    def __call__(self, x: Value, /, *args: _P.args, **kwargs: _P.kwargs) -> Value: ...
    @overload
    def __call__(self, x: Expr, /, *args: _P.args, **kwargs: _P.kwargs) -> Expr: ...


def unary(element: Callable[Concatenate[Expr, _P], Expr]) -> Unary[_P]:
    """Lets a function of one element take a tensor too. It computes 16-bit floats in f32."""

    @wraps(element)
    def function(x: Any, /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        if isinstance(x, Value):
            return pointwise(element.__name__, lambda *one: function(one[0], *args, **kwargs), x)
        y = element(te.widened(x), *args, **kwargs)
        return te.cast(y, x.dtype) if y.dtype.is_float else y

    return function


def primitive(name: str, *operands: Operand) -> Value:
    """Applies the elementwise op `relax.name`."""
    return build.elementwise(name, *operands)


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    return build.elementwise("select", condition, then, otherwise)


def maximum(a: Operand, b: Operand) -> Value:
    return build.elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return build.elementwise("minimum", a, b)


def clip(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    """Keeps `x` between the bounds that are given."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def as_float(x: Value) -> Value:
    """Converts integers to f64, and leaves floats as they are."""
    return x if x.dtype.is_float else build.cast(x, DType.f64)


@unary
def sign(x: Expr) -> Expr:
    """Gives -1, 0 or 1, and NaN for NaN."""
    above = call("select", call("lt", 0, x), 1, call("abs", x))
    return above if x.dtype.kind == "u" else call("select", call("lt", x, 0), -1, above)


def isnan(x: Value) -> Value:
    """Tests for NaN."""
    return build.elementwise("ne", x, x)


@unary
def isinf(x: Expr, positive: bool = True, negative: bool = True) -> Expr:
    """Tests for the infinities of the signs that are asked for."""
    signs = ((math.inf, positive), (-math.inf, negative))
    tests = (call("eq", x, infinity) for infinity, is_wanted in signs if is_wanted)
    return reduce(partial(call, "or"), tests, te.const(False, DType.i1))


def remainder(x: Value, divisor: Value) -> Value:
    """Gives Python's `x % divisor`, which has the divisor's sign."""
    rest = build.elementwise("rem", x, divisor)
    if rest.dtype.kind == "u":
        return rest
    is_negative = divisor < 0
    moved = where((rest < 0) ^ is_negative, rest + divisor, rest)
    # A float's zero has the divisor's sign too.
    zero = scalar(0, rest.dtype)
    signed_zero = where(is_negative, -0.0, zero) if rest.dtype.is_float else zero
    return where(build.elementwise("eq", rest, zero), signed_zero, moved)


def shift(x: Value, count: Value, *, left: bool) -> Value:
    """Shifts bits. A count that is negative, or not below the width, shifts them all out."""
    return pointwise("shift", partial(shifted, "shl" if left else "shr"), x, count)


def bitcast(x: Value, dtype: DType) -> Value:
    """Reads the bits of each element as another type of the same width."""
    if x.dtype.size != dtype.size:
        raise VerifyException(f"the bits of {x.dtype} do not make {dtype}")
    if x.dtype is dtype or DType.i1 in (x.dtype, dtype):
        return build.cast(x, dtype)
    return pointwise("bitcast", lambda *x: call("bitcast", *x, te.const(0, dtype)), x)


def power(base: Value, exponent: Value) -> Value:
    """Raises `base` to an exponent of any type. The result has the type of `base`."""
    if base.dtype is exponent.dtype and base.dtype.is_float:
        return build.elementwise("pow", base, exponent)
    if base.dtype.is_float or exponent.dtype.is_float:
        return pointwise("power", _real_power, base, exponent)
    return _whole_power(base, exponent)


def _real_power(x: Expr, y: Expr) -> Expr:
    """Computes in f32 if that holds both operands, and otherwise in f64."""
    is_literal = isinstance(y, te.Const)
    holds_y = DType.f32.rounded(y.value) == y.value if is_literal else y.dtype.computed is DType.f32
    dtype = DType.f32 if holds_y and x.dtype.computed is DType.f32 else DType.f64
    exponent = y.value if is_literal else te.cast(y, dtype)
    return te.cast(call("pow", te.cast(x, dtype), exponent), x.dtype)


def _whole_power(base: Value, exponent: Value) -> Value:
    """Multiplies exactly, wrapping around. A long product goes by repeated squaring."""
    known = exponent.array
    if known is not None and known.size == 1 and 0 <= known.item() <= _MOST_FACTORS:
        product = partial(te.reduce, "prod", [Dim.of(known.item())])
        return pointwise("power", lambda *pair: product(lambda *_: pair[0]), base, exponent)
    shape, (bases, exponents) = broadcast_readers(base, exponent)
    routine = te.Routine("power")
    powers = routine.array("powers", base.type.with_dims(shape))
    with routine.parallel(*shape) as at:
        # A reciprocal is 0, 1 or -1. A negative exponent's bits have its parity, and are not all 0.
        x, is_negative = bases(at), call("lt", exponents(at), 0)
        first = call("select", is_negative, 1 / call("select", is_negative, x, 1), x)
        square, total = routine.scalar("square", first), routine.scalar("total", 1, base.dtype)
        bits = routine.scalar("bits", te.cast(exponents(at), DType.ui64))
        with routine.as_long_as(call("ne", bits.value, 0)):
            is_set = te.cast(call("and", bits.value, 1), DType.i1)
            total.value *= call("select", is_set, square.value, 1)
            square.value *= square.value
            bits.value = call("shr", bits.value, 1)
        powers[at] = total.value
    return build.run(routine)[0]
