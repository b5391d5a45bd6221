"""Elementwise functions, besides those that are a `Value`'s operators.

Most take either tensors, or the scalar expressions of one element of each.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.elementwise import shifted
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import broadcast_readers, pointwise
from anyshape.library.builder import build
from anyshape.library.value import Operand, Value, scalar

_P = ParamSpec("_P")
_T = TypeVar("_T")
Elements = TypeVar("Elements", Value, Expr)
"""A whole tensor, or one element."""
MOST_FACTORS = 64
"""The largest constant exponent of a power that is written as a product."""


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


def primitive(name: str, *operands: Elements | Dim | float) -> Elements:
    """Applies the elementwise op `relax.name`."""
    if any(isinstance(x, Expr) for x in operands):
        return relax.ELEMENTWISE[name].ELEMENT(*operands)  # pyright: ignore[reportReturnType]
    return build.elementwise(name, *operands)  # pyright: ignore[reportReturnType, reportArgumentType]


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


@unary
def trunc(x: Expr) -> Expr:
    """Rounds toward zero."""
    return call("select", call("lt", x, 0), call("ceil", x), call("floor", x))


@unary
def logarithm(x: Expr, base: float) -> Expr:
    """Takes the logarithm to `base`. It is exact at the powers, which a quotient can miss."""
    quotient = call("log", x) / math.log(base)
    whole = call("floor", quotient + 0.5)
    is_power = call("eq", call("pow", base, whole), x)
    if base != 2:
        # A subnormal is too coarse to be the power that rounds to it.
        is_power = call("and", is_power, call("lt", 2.0**-126, x))
    return call("select", is_power, whole, quotient)


def isnan(x: Value) -> Value:
    """Tests for NaN."""
    return primitive("ne", x, x)


def isfinite(x: Elements) -> Elements:
    """Tests for the floats that are neither infinite nor NaN."""
    return primitive("lt", primitive("abs", x), math.inf)


@unary
def isinf(x: Expr, positive: bool = True, negative: bool = True) -> Expr:
    """Tests for the infinities of the signs that are asked for."""
    signs = ((math.inf, positive), (-math.inf, negative))
    tests = (call("eq", x, infinity) for infinity, is_wanted in signs if is_wanted)
    return reduce(partial(call, "or"), tests, te.const(False, DType.i1))


def remainder(x: Elements, divisor: Elements | float) -> Elements:
    """Gives Python's `x % divisor`, which has the divisor's sign."""
    divisor = _like(x, divisor)
    if _needs_kernel(x, divisor):
        return _each("remainder", remainder, x, divisor)
    rest = primitive("rem", x, divisor)
    if rest.dtype.kind == "u":
        return rest
    rest = primitive("select", _opposes(rest, divisor), rest + divisor, rest)
    if not rest.dtype.is_float:
        return rest
    # A zero has a sign too.
    magnitude = primitive("abs", rest)
    return primitive("select", primitive("lt", divisor, 0), -magnitude, magnitude)


def floor_divide(x: Elements, divisor: Elements | float) -> Elements:
    """Gives Python's `x // divisor`, which is rounded down."""
    divisor = _like(x, divisor)
    if x.dtype.is_float:
        return _each("floor_divide", _floor_divide_floats, x, divisor)
    if _needs_kernel(x, divisor):
        return _each("floor_divide", floor_divide, x, divisor)
    quotient = x / divisor
    if x.dtype.kind == "u":
        return quotient
    return primitive("select", _opposes(x - quotient * divisor, divisor), quotient - 1, quotient)


def _like(x: Elements, operand: Elements | float) -> Elements:
    """A number takes the form and the element type of `x`."""
    if not isinstance(operand, int | float):
        return operand
    number = x.dtype.exactly(operand)
    return scalar(number, x.dtype) if isinstance(x, Value) else te.const(number, x.dtype)


def _floor_divide_floats(dividend: Expr, by: Expr) -> Expr:
    """Starts from the exact remainder, since a quotient may round up, as `1 / 0.1` does."""
    x, divisor = te.widened(dividend), te.widened(by)
    rest, quotient = call("rem", x, divisor), x / divisor
    near = (x - rest) / divisor
    near = call("select", _opposes(rest, divisor), near - 1, near)
    below = call("floor", near)
    whole = call("select", call("lt", 0.5, near - below), below + 1, below)
    signed = call("select", call("eq", near, 0), quotient * 0, whole)
    return te.cast(call("select", call("eq", divisor, 0), quotient, signed), dividend.dtype)


def _opposes(rest: Elements, divisor: Elements) -> Elements:
    """Tests whether the signs differ, so that rounding toward zero has rounded up."""
    sides = primitive("lt", 0, rest), primitive("lt", rest, 0)
    return primitive("select", primitive("lt", divisor, 0), *sides)


def shift(x: Elements, count: Elements, *, left: bool) -> Elements:
    """Shifts bits. A count that is negative, or not below the width, shifts them all out."""
    return _each("shift", partial(shifted, "shl" if left else "shr"), x, count)


def _needs_kernel(*operands: Elements) -> bool:
    """Whether one kernel serves best. Tensors of sizes go op by op, so that they are evaluated."""
    return any(isinstance(x, Value) and x.is_opaque for x in operands)


def _each(name: str, element: Callable[..., Expr], x: Elements, y: Elements) -> Elements:
    if isinstance(x, Value) and isinstance(y, Value):
        return pointwise(name, element, x, y)
    return element(x, y)


def bitcast(x: Value, dtype: DType) -> Value:
    """Reads the bits of each element as another type of the same width."""
    if x.dtype.size != dtype.size:
        raise VerifyException(f"the bits of {x.dtype} do not make {dtype}")
    if x.dtype is dtype or DType.i1 in (x.dtype, dtype):
        return build.cast(x, dtype)
    return pointwise("bitcast", lambda *x: call("bitcast", *x, te.const(0, dtype)), x)


def power(base: Value, exponent: Value | float) -> Value:
    """Raises `base` to an exponent of any type. The result has the type of `base`."""
    exponent = _like(base, exponent)
    if base.dtype is exponent.dtype and base.dtype.is_float:
        return build.elementwise("pow", base, exponent)
    if base.dtype.is_float or exponent.dtype.is_float:
        return pointwise("power", _real_power, base, exponent)
    return _whole_power(base, exponent)


def integer_power(base: _T, exponent: int, multiply: Callable[[_T, _T], _T]) -> _T:
    """Raises `base` to a positive constant, by repeated squaring."""
    if exponent == 1:
        return base
    root = integer_power(base, exponent // 2, multiply)
    square = multiply(root, root)
    return multiply(square, base) if exponent % 2 else square


def _real_power(x: Expr, y: Expr) -> Expr:
    """Computes in f32 if that holds both operands, and otherwise in f64."""
    is_literal = isinstance(y, te.Const)
    holds_y = DType.f32.rounded(y.value) == y.value if is_literal else y.dtype.computed is DType.f32
    dtype = DType.f32 if holds_y and x.dtype.computed is DType.f32 else DType.f64
    exponent = y.value if is_literal else te.cast(y, dtype)
    return te.cast(call("pow", te.cast(x, dtype), exponent), x.dtype)


def _whole_power(base: Value, exponent: Value) -> Value:
    """Multiplies exactly, wrapping around."""
    known = exponent.array
    if known is not None and known.size == 1 and 0 <= (count := known.item()) <= MOST_FACTORS:

        def element(x: Expr, _: Expr) -> Expr:
            return integer_power(x, count, Expr.__mul__) if count else te.const(1, x.dtype)

        return pointwise("power", element, base, exponent)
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
