"""Elementwise functions. Of tensors they give a tensor, and of elements a scalar expression.

Sizes stay sizes under `+`, `-`, `*`, `abs`, `minimum`, `maximum` and a constant power.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

from numpy.typing import DTypeLike

from anyshape.dialects import dim, relax, te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import FLOATS, PRIMITIVES
from anyshape.dialects.relax.elementwise import shifted
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.operands import (
    Operand,
    apply,
    as_expr,
    as_tensor,
    common_dtype,
    common_shape,
    dtype_of,
    gives_scalar,
    is_weak,
    settled_dtype,
    stretched_indices,
)
from anyshape.frontend.python.scalars import Scalar, choose, index_condition
from anyshape.frontend.python.sizes import Size, as_dim, is_size, size_of
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.stages import emit_stage
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.trace import known_facts, new_axis


def _magnitude(size: Dim) -> Dim:
    return dim.maximum(size, -size)


_ON_SIZES: dict[str, Callable[..., Dim]] = {
    "add": Dim.__add__,
    "sub": Dim.__sub__,
    "mul": Dim.__mul__,
    "neg": Dim.__neg__,
    "abs": _magnitude,
    "minimum": dim.minimum,
    "maximum": dim.maximum,
}


def call(name: str, *operands: Operand, floating: bool = False) -> Any:
    """The elementwise op `relax.name`, or its definition applied to scalars."""
    if name in _ON_SIZES and are_sizes(*operands):
        return size_of(_ON_SIZES[name](*map(as_dim, operands)))
    floating = floating or (name in PRIMITIVES and PRIMITIVES[name].kinds == FLOATS)
    dtype, kind = common_dtype(operands, floating), relax.ELEMENTWISE[name]
    if not gives_scalar(operands):
        return apply(kind, *(as_tensor(x, dtype) for x in operands))
    with at_users_line():
        expr = kind.ELEMENT(*(as_expr(x, dtype) for x in operands))
    return Scalar(expr, all(map(is_weak, operands)))


def are_sizes(*operands: Operand) -> bool:
    """Whether they are all integers that follow from shapes, and not NumPy's typed ones alone."""
    return all(map(is_size, operands)) and any(map(is_weak, operands))


def _compare(name: str, a: Operand, b: Operand) -> Any:
    """By value, even where a number or a size does not fit the type of the integers it meets."""
    if are_sizes(a, b):
        expr = te.call(name, te.Index(as_dim(a)), te.Index(as_dim(b)))
        condition, facts = index_condition(expr), known_facts()
        assert condition is not None
        if (holds := facts.proves(condition)) or facts.refutes(condition):
            expr = te.const(holds, DType.i1)
        return Scalar(expr, is_weak=True)
    dtype = common_dtype([a, b])
    if dtype.is_float and {dtype_of(x).kind for x in (a, b) if not is_weak(x)} in ({"i"}, {"u"}):
        # Integers against a Python float. In f32, 2 ** 24 + 1 would equal 2.0 ** 24.
        return call(name, astype(a, DType.f64), astype(b, DType.f64))
    if dtype.kind not in "iu" or dtype is DType.i64 or (_fits(a, dtype) and _fits(b, dtype)):
        return call(name, a, b)
    if dtype is not DType.ui64:
        return call(name, astype(a, DType.i64), astype(b, DType.i64))
    # No type is wider, but a negative number is below every ui64.
    signed = a if is_weak(a) else b
    if_negative = name == "ne" or (name != "eq" and signed is a)
    clamped = (maximum(x, 0) if x is signed else x for x in (a, b))
    return where(less(signed, 0), if_negative, call(name, *clamped))


def _fits(x: Operand, dtype: DType) -> bool:
    """Whether `x` is sure to keep its value in the integer type that it is promoted to."""
    low, high = dtype.limits
    return low <= x <= high if isinstance(x, int) else not is_weak(x)


def _unary(name: str, primitive: str, doc: str, floating: bool = False) -> Callable[[Operand], Any]:
    def function(x: Operand, /) -> Any:
        return call(primitive, x, floating=floating)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)


def _binary(name: str, primitive: str, doc: str) -> Callable[[Operand, Operand], Any]:
    def function(x1: Operand, x2: Operand, /) -> Any:
        return call(primitive, x1, x2)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return operation(function)


negative = _unary("negative", "neg", "`-x`")
sqrt = _unary("sqrt", "sqrt", "The square root.")
exp = _unary("exp", "exp", "`e ** x`")
log = _unary("log", "log", "The natural logarithm.")
erf = _unary("erf", "erf", "The error function.")
tanh = _unary("tanh", "tanh", "The hyperbolic tangent.")
sin = _unary("sin", "sin", "The sine.")
cos = _unary("cos", "cos", "The cosine.")
tan = _unary("tan", "tan", "The tangent.")
relu = _unary("relu", "relu", "`maximum(x, 0)`")
sigmoid = _unary("sigmoid", "sigmoid", "`1 / (1 + exp(-x))`", floating=True)
add = _binary("add", "add", "`x1 + x2`")
subtract = _binary("subtract", "sub", "`x1 - x2`")
multiply = _binary("multiply", "mul", "`x1 * x2`")
maximum = _binary("maximum", "maximum", "The larger of the two. A NaN comes through.")
minimum = _binary("minimum", "minimum", "The smaller of the two. A NaN comes through.")
bitwise_and = _binary("bitwise_and", "and", "`x1 & x2`")
bitwise_or = _binary("bitwise_or", "or", "`x1 | x2`")
bitwise_xor = _binary("bitwise_xor", "xor", "`x1 ^ x2`")


@operation
def abs(x: Operand, /) -> Any:
    """The absolute value."""
    return x if dtype_of(x) is DType.i1 else call("abs", x)


@operation
def bitwise_invert(x: Operand, /) -> Any:
    """`~x`"""
    if isinstance(x, Scalar) and isinstance(x.expr, te.Const) and x.expr.dtype is DType.i1:
        return Scalar(te.const(not x.expr.value, DType.i1), x.is_weak)
    return call("not", x)


@operation
def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Any:
    """`x1 << x2`. A count that is negative, or not below the width, shifts every bit out."""
    return _shift("shl", x1, x2)


@operation
def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Any:
    """`x1 >> x2`, which keeps the sign. Counts are as for `bitwise_left_shift`."""
    return _shift("shr", x1, x2)


def _shift(primitive: str, x1: Operand, x2: Operand) -> Any:
    dtype = common_dtype([x1, x2])
    if dtype.kind not in "iu":
        raise error(f"only integers can be shifted, not {dtype}; convert with astype")
    if gives_scalar([x1, x2]):
        return Scalar(
            shifted(primitive, as_expr(x1, dtype), as_expr(x2, dtype)), is_weak(x1) and is_weak(x2)
        )
    operands = as_tensor(x1, dtype), as_tensor(x2, dtype)
    dims = common_shape(*(x.dims for x in operands))
    axes = [new_axis(f"i{position}") for position in range(len(dims))]
    at = [axis.dim for axis in axes]
    reads = (te.Load(x.source, stretched_indices(x.dims, dims, at)) for x in operands)
    return emit_stage(dims, axes, shifted(primitive, *reads), primitive)


@operation
def positive(x: Operand, /) -> Any:
    """`+x`"""
    dtype_of(x)
    return x


@operation
def floor(x: Operand, /) -> Any:
    """The largest integer that is not above `x`, in the type of `x`."""
    return call("floor", x) if dtype_of(x).is_float else x


@operation
def ceil(x: Operand, /) -> Any:
    """The smallest integer that is not below `x`, in the type of `x`."""
    return call("ceil", x) if dtype_of(x).is_float else x


@operation
def trunc(x: Operand, /) -> Any:
    """`x` rounded toward zero, in the type of `x`."""
    return where(less(x, 0), ceil(x), floor(x)) if dtype_of(x).is_float else x


@operation
def round(x: Operand, /) -> Any:
    """The nearest integer, and the even one of two, in the type of `x`."""
    return call("round", x) if dtype_of(x).is_float else x


@operation
def log2(x: Operand, /) -> Any:
    """The logarithm to base 2."""
    return _logarithm(x, 2.0)


@operation
def log10(x: Operand, /) -> Any:
    """The logarithm to base 10."""
    return _logarithm(x, 10.0)


def _logarithm(x: Operand, base: float) -> Any:
    """Exact at the powers of `base`, which the quotient alone can miss."""
    if (dtype := dtype_of(x)).is_half:
        return astype(_logarithm(astype(x, dtype.computed), base), dtype)
    quotient = divide(log(x), math.log(base))
    whole = floor(add(quotient, 0.5))
    is_power = equal(pow(base, whole), x)
    if base != 2:
        # A subnormal is too coarse to be the power that rounds to it.
        is_power = bitwise_and(is_power, greater(x, 2.0**-126))
    return where(is_power, whole, quotient)


@operation
def square(x: Operand, /) -> Any:
    """`x * x`"""
    return multiply(x, x)


@operation
def reciprocal(x: Operand, /) -> Any:
    """`1 / x`"""
    return divide(1, x)


@operation
def sign(x: Operand, /) -> Any:
    """-1, 0 or 1, and NaN for NaN."""
    above = where(greater(x, 0), 1, abs(x))
    return where(less(x, 0), -1, above) if dtype_of(x).kind in "if" else above


@operation
def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Any:
    """`x`, kept between `min` and `max`."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@operation
def isnan(x: Operand, /) -> Any:
    """Whether `x` is a NaN."""
    return not_equal(x, x)


@operation
def isinf(x: Operand, /) -> Any:
    """Whether `x` is infinite."""
    return equal(abs(x), math.inf)


@operation
def isfinite(x: Operand, /) -> Any:
    """Whether `x` is neither infinite nor a NaN."""
    return less(abs(x), math.inf)


@operation
def divide(x1: Operand, x2: Operand, /) -> Any:
    """`x1 / x2`, which is a float."""
    return call("div", x1, x2, floating=True)


@operation
def pow(x1: Operand, x2: Operand, /) -> Any:
    """`x1 ** x2`. An integer's exponent is a constant that is not negative."""
    if (dtype := common_dtype([x1, x2])).is_float:
        is_root = is_weak(x2) and isinstance(x2, float) and x2 == 0.5
        return sqrt(x1) if is_root else call("pow", x1, x2)
    if not (isinstance(x2, Integral) and 0 <= int(x2) < 2**63):
        raise error(
            "an integer's exponent must be a constant that fits in an i64 and is not negative;"
            " convert the base to a float with astype"
        )
    return _integer_power(x1 if is_weak(x1) else astype(x1, dtype), int(x2))


def _integer_power(base: Operand, exponent: int) -> Any:
    if exponent < 2:
        return base if exponent else add(multiply(base, 0), 1)
    even = square(_integer_power(base, exponent // 2))
    return multiply(even, base) if exponent % 2 else even


@operation
def equal(x1: Operand, x2: Operand, /) -> Any:
    """`x1 == x2`"""
    return _compare("eq", x1, x2)


@operation
def not_equal(x1: Operand, x2: Operand, /) -> Any:
    """`x1 != x2`"""
    return bitwise_invert(equal(x1, x2)) if are_sizes(x1, x2) else _compare("ne", x1, x2)


@operation
def less(x1: Operand, x2: Operand, /) -> Any:
    """`x1 < x2`"""
    return _compare("lt", x1, x2)


@operation
def less_equal(x1: Operand, x2: Operand, /) -> Any:
    """`x1 <= x2`"""
    return _compare("le", x1, x2)


@operation
def greater(x1: Operand, x2: Operand, /) -> Any:
    """`x1 > x2`"""
    return _compare("lt", x2, x1)


@operation
def greater_equal(x1: Operand, x2: Operand, /) -> Any:
    """`x1 >= x2`"""
    return _compare("le", x2, x1)


@operation
def logical_and(x1: Operand, x2: Operand, /) -> Any:
    """Whether both are not zero."""
    return bitwise_and(astype(x1, DType.i1), astype(x2, DType.i1))


@operation
def logical_or(x1: Operand, x2: Operand, /) -> Any:
    """Whether either is not zero."""
    return bitwise_or(astype(x1, DType.i1), astype(x2, DType.i1))


@operation
def logical_xor(x1: Operand, x2: Operand, /) -> Any:
    """Whether just one is not zero."""
    return bitwise_xor(astype(x1, DType.i1), astype(x2, DType.i1))


@operation
def logical_not(x: Operand, /) -> Any:
    """Whether `x` is zero."""
    return bitwise_invert(astype(x, DType.i1))


@operation
def where(condition: Operand, x1: Operand, x2: Operand, /) -> Any:
    """`x1` where `condition` holds, else `x2`.

    Inside `te.compute`, a condition on indices guards the reads of the side that is not taken.
    """
    if gives_scalar([condition, x1, x2]):
        dtype = common_dtype([x1, x2])
        expr = choose(as_expr(condition, DType.i1), as_expr(x1, dtype), as_expr(x2, dtype))
        return Scalar(expr, is_weak(x1) and is_weak(x2))
    dtype = settled_dtype(x1, x2)
    sides = (as_tensor(x1, dtype), as_tensor(x2, dtype))
    return apply(relax.ELEMENTWISE["select"], as_tensor(condition, DType.i1), *sides)


@operation
def astype(x: Operand, dtype: DTypeLike | DType, /) -> Any:
    """`x` in another element type. Floats go to integers toward zero and saturate."""
    target = as_dtype(dtype)
    if isinstance(x, Size):
        x = Scalar(as_expr(x))  # As an i64, which wraps where a size would have to fit.
    return Scalar(as_expr(x, target)) if gives_scalar([x]) else as_tensor(x, target)
