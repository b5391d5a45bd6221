"""Elementwise functions. Of tensors they give a tensor, and of elements a scalar expression.

Sizes stay sizes under the arithmetic that `library/evaluation` has a rule for, and `//` and `%`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, not_zero
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.primitives import FLOATS, PRIMITIVES
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import (
    Operand,
    as_expr,
    as_tensor,
    as_value,
    common_dtype,
    dtype_of,
    gives_scalar,
    is_weak,
    settled_dtype,
)
from anyshape.frontend.python.scalars import Scalar, choose
from anyshape.frontend.python.sizes import Size, as_dim, is_size, size_of
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import check_device, elementwise_operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import active_trace, current, in_compute, known_facts
from anyshape.library import elementwise as library
from anyshape.library import scalar_math
from anyshape.library.broadcasting import pointwise
from anyshape.library.evaluation.elements import on_sizes

_EXPONENTS = "an integer's exponent fits in an i64 and is not negative"
_Unary: TypeAlias = Callable[[Operand], Any]
_Binary: TypeAlias = Callable[[Operand, Operand], Any]


def apply(function: Callable[..., Any], *operands: Operand, floating: bool = False) -> Any:
    """Calls a function of the library on the operands, promoted. `floating` promotes integers."""
    dtype = common_dtype(operands, floating)
    if gives_scalar(operands):
        return Scalar(function(*(as_expr(x, dtype) for x in operands)), all(map(is_weak, operands)))
    return Tensor.of(function(*(as_value(x, dtype) for x in operands)))


def call(name: str, *operands: Operand, floating: bool = False) -> Any:
    """Applies the elementwise op `relax.name`."""
    floating = floating or (name in PRIMITIVES and PRIMITIVES[name].kinds == FLOATS)
    size = None if floating or not are_sizes(*operands) else _on_sizes(name, *operands)
    if size is None:
        return apply(partial(library.primitive, name), *operands, floating=floating)
    return size_of(size)


def _on_sizes(name: str, *operands: Operand) -> Dim | None:
    return on_sizes(known_facts(), name, DType.i64, list(map(as_dim, operands)))


def are_sizes(*operands: Operand) -> bool:
    """Whether they are all integers that follow from shapes, and not NumPy's typed ones alone."""
    return all(map(is_size, operands)) and any(map(is_weak, operands))


def _compare(name: str, a: Operand, b: Operand) -> Any:
    """Compares by value, even where a number or a size does not fit the other's integer type."""
    if are_sizes(a, b):
        if name == "ne":
            return bitwise_invert(equal(a, b))
        truth = _on_sizes(name, a, b)
        if truth in (0, 1):
            return Scalar(te.const(truth == 1, DType.i1), is_weak=True)
        # In this form it can guard a read.
        return Scalar(te.call(name, te.Index(as_dim(a)), te.Index(as_dim(b))), is_weak=True)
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


def _unary(name: str, doc: str, body: _Unary) -> _Unary:
    def function(x: Operand, /) -> Any:
        return body(x)

    return elementwise_operation(function, name, doc)


def _binary(name: str, doc: str, body: _Binary) -> _Binary:
    def function(x1: Operand, x2: Operand, /) -> Any:
        return body(x1, x2)

    return elementwise_operation(function, name, doc)


def _op(name: str, floating: bool = False) -> Callable[..., Any]:
    return partial(call, name, floating=floating)


def _on_floats(function: Callable[..., Any], **keywords: float) -> Callable[..., Any]:
    return partial(apply, partial(function, **keywords), floating=True)


def _of_elements(element: Callable[..., te.Expr]) -> Callable[..., Any]:
    """Lets a function of single floats take tensors too."""

    def function(*operands: Any) -> Any:
        if isinstance(operands[0], te.Expr):
            return element(*operands)
        return pointwise(element.__name__, element, *operands)

    return _on_floats(function)


def _arithmetic(name: str, on_booleans: str) -> _Binary:
    return lambda a, b: call(on_booleans if common_dtype([a, b]) is DType.i1 else name, a, b)


def _rounding(function: _Unary) -> _Unary:
    """Leaves integers as they are."""
    return lambda x: function(x) if dtype_of(x).is_float else x


def _logical(name: str) -> _Binary:
    return lambda x1, x2: call(name, astype(x1, DType.i1), astype(x2, DType.i1))


def _shift(x1: Operand, x2: Operand, left: bool) -> Any:
    if (dtype := common_dtype([x1, x2])).kind not in "iu":
        raise error(f"only integers can be shifted, not {dtype}; convert with astype")
    if left:
        _leave_to_python(x1, x2)
    return apply(partial(library.shift, left=left), x1, x2)


def _leave_to_python(base: Operand, exponent: Operand) -> None:
    """Python's `2 ** k` may be a float or exceed 64 bits, so an argument `k` becomes a constant."""
    if is_weak(base) and is_weak(exponent) and isinstance(exponent, Size | Scalar):
        exponent._note_refusal()  # pyright: ignore[reportPrivateUsage]


negative = _unary("negative", "`-x`", _op("neg"))
abs = _unary("abs", "`|x|`", lambda x: x if dtype_of(x) is DType.i1 else call("abs", x))
square = _unary("square", "`x * x`", lambda x: multiply(x, x))
reciprocal = _unary("reciprocal", "`1 / x`", lambda x: divide(1, x))
sqrt = _unary("sqrt", "The square root.", _op("sqrt"))
exp = _unary("exp", "`e ** x`", _op("exp"))
log = _unary("log", "The natural logarithm.", _op("log"))
log2 = _unary("log2", "The logarithm to base 2.", _on_floats(library.logarithm, base=2))
log10 = _unary("log10", "The logarithm to base 10.", _on_floats(library.logarithm, base=10))
erf = _unary("erf", "The error function.", _op("erf"))
tanh = _unary("tanh", "The hyperbolic tangent.", _op("tanh"))
sin = _unary("sin", "The sine.", _op("sin"))
cos = _unary("cos", "The cosine.", _op("cos"))
tan = _unary("tan", "The tangent.", _op("tan"))
asin = _unary("asin", "The inverse sine.", _op("asin"))
acos = _unary("acos", "The inverse cosine.", _op("acos"))
atan = _unary("atan", "The inverse tangent.", _op("atan"))
sinh = _unary("sinh", "The hyperbolic sine.", _op("sinh"))
cosh = _unary("cosh", "The hyperbolic cosine.", _op("cosh"))
asinh = _unary("asinh", "The inverse hyperbolic sine.", _op("asinh"))
acosh = _unary("acosh", "The inverse hyperbolic cosine.", _op("acosh"))
atanh = _unary("atanh", "The inverse hyperbolic tangent.", _op("atanh"))
expm1 = _unary("expm1", "`exp(x) - 1`, without its cancellation near 0.", _op("expm1"))
log1p = _unary("log1p", "`log(1 + x)`, without its rounding near 0.", _op("log1p"))
signbit = _unary("signbit", "Whether the sign bit is set.", _of_elements(scalar_math.signbit))
real = _unary("real", "`x`, since no element is complex.", lambda x: positive(x))
conj = _unary("conj", "`x`, since no element is complex.", lambda x: positive(x))
imag = _unary("imag", "Zeros, since no element is complex.", lambda x: where(False, x, False))
relu = _unary("relu", "`maximum(x, 0)`", _op("relu"))
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`", _op("sigmoid", floating=True))
floor = _unary("floor", "`x` rounded down, in its own type.", _rounding(_op("floor")))
ceil = _unary("ceil", "`x` rounded up, in its own type.", _rounding(_op("ceil")))
trunc = _unary("trunc", "`x` rounded toward zero.", _rounding(_on_floats(library.trunc)))
round = _unary("round", "The nearest integer, and the even one of two.", _rounding(_op("round")))
isnan = _unary("isnan", "Whether `x` is a NaN.", lambda x: not_equal(x, x))
isinf = _unary("isinf", "Whether `x` is infinite.", _on_floats(library.isinf))
isfinite = _unary("isfinite", "Whether `x` is not infinite or a NaN.", _on_floats(library.isfinite))
logical_not = _unary("logical_not", "`x == 0`", lambda x: bitwise_invert(astype(x, DType.i1)))

add = _binary("add", "`x1 + x2`", _arithmetic("add", "or"))
subtract = _binary("subtract", "`x1 - x2`", _op("sub"))
multiply = _binary("multiply", "`x1 * x2`", _arithmetic("mul", "and"))
divide = _binary("divide", "`x1 / x2`, which is a float.", _op("div", floating=True))
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`.", _of_elements(scalar_math.atan2))
hypot = _binary("hypot", "`sqrt(x1 ** 2 + x2 ** 2)`", _of_elements(scalar_math.hypot))
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`", _of_elements(scalar_math.logaddexp))
copysign = _binary("copysign", "`x1` with the sign of `x2`.", _of_elements(scalar_math.copysign))
nextafter = _binary("nextafter", "The next float toward `x2`.", _of_elements(scalar_math.nextafter))
maximum = _binary("maximum", "The larger of the two. A NaN comes through.", _op("maximum"))
minimum = _binary("minimum", "The smaller of the two. A NaN comes through.", _op("minimum"))
bitwise_and = _binary("bitwise_and", "`x1 & x2`", _op("and"))
bitwise_or = _binary("bitwise_or", "`x1 | x2`", _op("or"))
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`", _op("xor"))
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`", partial(_shift, left=True))
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`", partial(_shift, left=False))
logical_and = _binary("logical_and", "Whether both are not zero.", _logical("and"))
logical_or = _binary("logical_or", "Whether either is not zero.", _logical("or"))
logical_xor = _binary("logical_xor", "Whether just one is not zero.", _logical("xor"))
equal = _binary("equal", "`x1 == x2`", partial(_compare, "eq"))
not_equal = _binary("not_equal", "`x1 != x2`", partial(_compare, "ne"))
less = _binary("less", "`x1 < x2`", partial(_compare, "lt"))
less_equal = _binary("less_equal", "`x1 <= x2`", partial(_compare, "le"))
greater = _binary("greater", "`x1 > x2`", lambda x1, x2: less(x2, x1))
greater_equal = _binary("greater_equal", "`x1 >= x2`", lambda x1, x2: less_equal(x2, x1))


@elementwise_operation
def bitwise_invert(x: Operand, /) -> Any:
    """`~x`"""
    if isinstance(x, Scalar) and isinstance(x.expr, te.Const) and x.expr.dtype is DType.i1:
        return Scalar(te.const(not x.expr.value, DType.i1), x.is_weak)
    return call("not", x)


@elementwise_operation
def positive(x: Operand, /) -> Any:
    """`+x`"""
    dtype_of(x)
    return x


@elementwise_operation
def sign(x: Operand, /) -> Any:
    """-1, 0 or 1, and NaN for NaN."""
    if isinstance(x, int):
        return (x > 0) - (x < 0)
    return apply(library.sign, astype(x, DType.i64) if dtype_of(x) is DType.i1 else x)


@elementwise_operation
def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Any:
    """`x`, kept between `min` and `max`."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@elementwise_operation
def floor_divide(x1: Operand, x2: Operand, /) -> Any:
    """`x1 // x2`. An integer division by zero is an `InputError`."""
    if _divides_as_sizes(x1, x2):
        return size_of(as_dim(x1) // as_dim(x2))
    return apply(library.floor_divide, x1, x2)


@elementwise_operation
def remainder(x1: Operand, x2: Operand, /) -> Any:
    """`x1 % x2`, which has the sign of `x2`."""
    if _divides_as_sizes(x1, x2):
        return size_of(as_dim(x1) % as_dim(x2))
    return apply(library.remainder, x1, x2)


def _divides_as_sizes(x1: Operand, x2: Operand) -> bool:
    """Whether they divide as sizes. That checks nothing, so this rules out a divisor of 0."""
    if not are_sizes(x1, x2):
        return False
    divisor, trace = as_dim(x2), active_trace()
    if divisor == 0:
        raise error("division by zero")
    if divisor.axes:
        return known_facts().proves(at_most(1, divisor))
    # In an element, `check-bounds` does that: it knows the loops and the guards around it.
    in_element = in_compute() or bool(as_dim(x1).axes)
    if trace is not None and not in_element:
        trace.require(not_zero(divisor), f"division by zero: {divisor} is 0")
    return True


@elementwise_operation
def pow(x1: Operand, x2: Operand, /) -> Any:
    """`x1 ** x2`. An integer's exponent must not be negative."""
    if (dtype := common_dtype([x1, x2])).is_float:
        is_root = is_weak(x2) and isinstance(x2, float) and x2 == 0.5
        return sqrt(x1) if is_root else call("pow", x1, x2)
    if not isinstance(x2, Integral):
        _leave_to_python(x1, x2)
        return apply(_whole_power, x1, x2)
    if not 0 <= int(x2) < 2**63:
        raise error(f"{_EXPONENTS}; convert the base to a float with astype")
    base = x1 if is_weak(x1) else astype(x1, dtype)
    return library.integer_power(base, int(x2), multiply) if x2 else add(multiply(base, 0), 1)


def _whole_power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, te.Expr):
        # An element can fail only as a division does, which is what a negative power of one is.
        one = te.cast(te.call("le", 0, exponent), base.dtype)
        return scalar_math.whole_power(base, exponent) / one
    current().require_true(exponent >= 0, _EXPONENTS)
    return library.power(base, exponent)


@elementwise_operation
def where(condition: Operand, x1: Operand, x2: Operand, /) -> Any:
    """`x1` where `condition` holds, else `x2`.

    Inside `te.compute`, a condition on indices guards the reads of the side that is not taken.
    """
    if gives_scalar([condition, x1, x2]):
        dtype = common_dtype([x1, x2])
        expr = choose(as_expr(condition, DType.i1), as_expr(x1, dtype), as_expr(x2, dtype))
        return Scalar(expr, is_weak(x1) and is_weak(x2))
    dtype = settled_dtype(x1, x2)
    sides = as_value(x1, dtype), as_value(x2, dtype)
    return Tensor.of(library.where(as_value(condition, DType.i1), *sides))


@elementwise_operation
def astype(
    x: Operand, dtype: DTypeSpec | DType, /, *, copy: bool = True, device: object = None
) -> Any:
    """`x` in another element type. Floats go to integers toward zero and saturate."""
    check_device(device)
    target = as_dtype(dtype)
    if isinstance(x, Size):
        x = Scalar(as_expr(x))  # As an i64, which wraps where a size would have to fit.
    return Scalar(as_expr(x, target)) if gives_scalar([x]) else as_tensor(x, target)
