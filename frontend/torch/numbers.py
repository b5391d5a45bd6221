"""Python's numbers in a graph: literals, and torch's SymInt, SymFloat and SymBool.

An integer stays a `Dim` as long as it can. Any other number is a scalar `te` expression.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from anyshape.dialects import dim, te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.dim.expr import MAX_DEGREE
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.library import elementwise
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import as_condition, as_size, negation, of_size, selected
from anyshape.library.value import BEYOND_ANY_SIZE, Value

Number: TypeAlias = bool | int | float | Dim | Expr


def literal(number: float, dtype: DType) -> float:
    """Converts as C does, so that an integer wraps around."""
    if dtype is DType.i1:
        return bool(number)
    if dtype.is_float:
        return dtype.rounded(float(number))
    return np.array(int(number) % 2**64, np.uint64).astype(dtype.numpy).item()


def _own_type(x: Number) -> DType:
    if isinstance(x, Expr):
        return x.dtype
    return DType.i1 if isinstance(x, bool) else DType.f64 if isinstance(x, float) else DType.i64


def expression(x: Number, dtype: DType | None = None) -> Expr:
    dtype = dtype or _own_type(x)
    if isinstance(x, Dim):
        return of_size(x, dtype)
    if isinstance(x, te.Const):
        x = x.value
    return te.cast(x, dtype) if isinstance(x, Expr) else te.const(literal(x, dtype), dtype)


def tensor(x: Number | Value, dtype: DType | None = None) -> Value:
    """Makes a tensor of rank 0 of a number. A tensor is only cast."""
    if isinstance(x, Value):
        return build.cast(x, dtype or x.dtype)
    if isinstance(x, Dim):
        return build.cast(Value.of_sizes(x), dtype or DType.i64)
    element, known = expression(x, dtype), build.scope.built_once
    if isinstance(element, te.Const):
        return Value.of(np.array(element.value, element.dtype.numpy))
    if element not in known:
        known[element] = build.compute("scalar", te.compute([], lambda: element))
    return known[element]


def _as_dim(x: Number) -> Dim | None:
    if isinstance(x, Expr):
        return as_size(x)
    return None if isinstance(x, float) else x if isinstance(x, Dim) else Dim.of(int(x))


def size(x: Number, signed: bool = True) -> Dim:
    """Gives an integer as a size. One that a kernel must compute gets a new symbol."""
    known = _as_dim(x)
    return tensor(x, DType.i64).dims("a size", signed)[0] if known is None else known


def item(x: Value, signed: bool = True) -> Number:
    """Reads the only element of `x`. If it is not `signed`, it is checked not to be negative."""
    x = build.reshape(x, [])
    if x.dtype.kind in "iu" and (x.is_known or not signed):
        return x.dims("a size", signed)[0]
    element = build.tensor(x)[()]
    return expression(element, {"f": DType.f64, "b": DType.i1}.get(x.dtype.kind, DType.i64))


def require(truth: Number, reason: str) -> None:
    element = expression(truth, DType.i1)
    match element:
        case te.Call("and", parts):
            for part in parts:
                require(part, reason)
        case _ if (condition := as_condition(element)) is not None:
            build.require(condition, reason)
        case _:
            build.require_true(tensor(element), reason)


def _promoted(*operands: Number) -> list[Expr]:
    is_float = any(_own_type(x).is_float for x in operands)
    return [expression(x, DType.f64 if is_float else DType.i64) for x in operands]


def _arithmetic(on_sizes: Callable[..., Dim], name: str) -> Callable[..., Number]:
    def apply(a: Number, b: Number) -> Number:
        left, right = _as_dim(a), _as_dim(b)
        return (
            call(name, *_promoted(a, b)) if left is None or right is None else on_sizes(left, right)
        )

    return lambda *operands: reduce(apply, operands)


def _division(
    on_sizes: Callable[[Dim, Dim], Dim], on_values: Callable[..., Expr], a: Number, b: Number
) -> Number:
    left, right = _as_dim(a), _as_dim(b)
    if left is None or right is None or not build.facts.proves(at_most(0, right)):
        return on_values(*_promoted(a, b))
    build.require(at_most(1, right), "a size is divided by zero")
    return on_sizes(left, right)


def _power(base: Number, exponent: Number) -> Number:
    left, right = _as_dim(base), _as_dim(exponent)
    if left is not None and right is not None and right.constant in range(MAX_DEGREE):
        return dim.product([left] * right.offset)
    result = call("pow", _real(base), _real(exponent))
    is_whole = not (_own_type(base).is_float or _own_type(exponent).is_float)
    return te.cast(call("round", result), DType.i64) if is_whole else result


def _real(x: Number) -> Expr:
    return expression(x, DType.f64)


def _rounding(function: Callable[[Expr], Expr]) -> Callable[[Number], Number]:
    return lambda x: te.cast(function(_real(x)), DType.i64) if _own_type(x).is_float else x


def _comparison(name: str, swapped: bool = False) -> Callable[[Number, Number], Expr]:
    def compare(a: Number, b: Number) -> Expr:
        left, right = _as_dim(a), _as_dim(b)
        # torch compares sizes with the largest i64, where their sum would overflow.
        if left is not None and right is not None and abs((left - right).offset) >= BEYOND_ANY_SIZE:
            a, b = (1, 0) if (left - right).offset > 0 else (0, 1)
        return call(name, *(_promoted(b, a) if swapped else _promoted(a, b)))

    return compare


def _bitwise(name: str, *operands: Number) -> Expr:
    are_truths = all(_own_type(x) is DType.i1 for x in operands)
    return reduce(
        partial(call, name), map(expression, operands) if are_truths else _promoted(*operands)
    )


def _choice(truth: Number, a: Number, b: Number) -> Expr:
    pair = [expression(a), expression(b)] if _own_type(a) is _own_type(b) else _promoted(a, b)
    return selected(build.facts, expression(truth, DType.i1), *pair)


def _function(name: str) -> Callable[[Number], Expr]:
    return lambda x: call(name, _real(x))


add = _arithmetic(Dim.__add__, "add")
multiply = _arithmetic(Dim.__mul__, "mul")
_larger = _arithmetic(dim.maximum, "maximum")
_floor_divide = partial(_division, Dim.__floordiv__, elementwise.floor_divide)
_FUNCTIONS = "sqrt sin cos tan sinh cosh tanh asin acos atan exp log"

OPERATIONS: dict[str, Callable[..., Number]] = {
    "add": add,
    "sub": _arithmetic(Dim.__sub__, "sub"),
    "mul": multiply,
    "neg": lambda x: multiply(x, -1),
    "pos": lambda x: x,
    "abs": lambda x: _larger(x, multiply(x, -1)),
    "max": _larger,
    "min": _arithmetic(dim.minimum, "minimum"),
    "sum": lambda *terms: add(0, *(terms[0] if isinstance(terms[0], list | tuple) else terms)),
    "floordiv": _floor_divide,
    "mod": partial(_division, Dim.__mod__, elementwise.remainder),
    "truediv": lambda a, b: _real(a) / _real(b),
    "pow": _power,
    "lshift": lambda a, b: multiply(a, _power(2, b)),
    "rshift": lambda a, b: _floor_divide(a, _power(2, b)),
    "float": _real,
    "int": _rounding(elementwise.trunc),
    "trunc": _rounding(elementwise.trunc),
    **{name: _rounding(partial(call, name)) for name in ("floor", "ceil", "round")},
    **{name: _function(name) for name in _FUNCTIONS.split()},
    "log2": lambda x: elementwise.logarithm(_real(x), 2),
    **{name: _comparison(name) for name in ("eq", "ne", "lt", "le")},
    "gt": _comparison("lt", swapped=True),
    "ge": _comparison("le", swapped=True),
    **{name: partial(_bitwise, name) for name in ("and", "or", "xor")},
    "not": lambda x: negation(expression(x, DType.i1)),
    "ite": _choice,
}
"""By the names of Python's functions, which torch has with the prefix `sym_`."""


def operation(name: str) -> Callable[..., Number] | None:
    return OPERATIONS.get(name.strip("_").removeprefix("sym_"))
