"""What relax's ops give for small tensors of sizes, worked out as the graph is read.

The builder tries these rules before it emits an op. So a converter says once what its ONNX op
means, and is evaluated wherever the ops that it uses are. A rule may always decline.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from anyshape.dialects import relax
from anyshape.dialects.dim import Apply, Dim, Facts, at_most, equal, maximum, minimum
from anyshape.dialects.dim.expr import Atom, Interval
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.values import (
    BEYOND_ANY_SIZE,
    MOST_EVALUATED,
    Array,
    Element,
    Exact,
    Unread,
    Value,
    dims_array,
    fixed,
)

if TYPE_CHECKING:
    from anyshape.frontend.onnx.builder import Builder

_MOST_SYMBOLIC = 64
"""Each such element is a case of its own in the kernel that makes the tensor."""
_MOST_FACTORS = 24
"""Beyond this a size is left to a kernel, because every later proof would be slow."""
_EXACT_BELOW = {DType.f32: 2**24, DType.f64: 2**53}
_USUAL_SIZE = 2**21
"""A float is followed only if it is exact at all sizes up to this."""


def is_less(facts: Facts, a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    if facts.proves(at_most(b, a)):
        return Dim.of(0)
    return Dim.of(1) if facts.proves(at_most(a + 1, b)) else minimum(maximum(b - a, 0), 1)


def is_equal(facts: Facts, a: Dim, b: Dim) -> Dim:
    if facts.proves(equal(a, b)):
        return Dim.of(1)
    return Dim.of(0) if facts.refutes(equal(a, b)) else maximum(minimum(a - b, b - a) + 1, 0)


def _toward_zero(facts: Facts, a: Dim, positive: Dim) -> Dim:
    if facts.proves(at_most(0, a)):
        return a // positive
    exact = a.divided_exactly(positive)
    return maximum(a, 0) // positive - maximum(-a, 0) // positive if exact is None else exact


def _quotient(build: Builder, a: Dim, b: Dim) -> Dim | None:
    facts = build.rules.facts
    if facts.proves(at_most(b, -1)):
        return -_toward_zero(facts, a, -b)
    if not facts.proves(at_most(0, b)) or facts.refutes(at_most(1, b)):
        return None
    build.require(at_most(1, b), "integer division by zero")
    return _toward_zero(facts, a, b)


def _remainder(build: Builder, a: Dim, b: Dim) -> Dim | None:
    if (quotient := _quotient(build, a, b)) is None:
        return None
    match (b - a).atom:
        case Apply(kind="mod", args=(size, by)) if by == b and (b.constant or 0) > 0:
            # The padding up to a multiple. In this form, the padded size divides exactly.
            return (size + b - 1) // b * b - size
        case _:
            pass
    return a % b if quotient == a // b else a - quotient * b


def _selected(build: Builder, condition: Dim, a: Dim, b: Dim) -> Dim | None:
    """A Reshape takes a known size literally, so one that may be its -1 is left to the run."""
    if condition == is_equal(build.rules.facts, a, b):
        return b
    return None if -1 in (a, b) else b + condition * (a - b)


def _plain(function: Callable[..., Dim]) -> Callable[..., Dim]:
    return lambda _, *dims: function(*dims)  # pyright: ignore


_Rule = Callable[["Builder", Dim, Dim], Dim | None]
_BINARY: dict[str, _Rule] = {
    "maximum": lambda build, a, b: build.rules.facts.simplify(maximum(a, b)),
    "minimum": lambda build, a, b: build.rules.facts.simplify(minimum(a, b)),
    "eq": lambda build, a, b: is_equal(build.rules.facts, a, b),
    "ne": lambda build, a, b: 1 - is_equal(build.rules.facts, a, b),
    "lt": lambda build, a, b: is_less(build.rules.facts, a, b),
    "gt": lambda build, a, b: is_less(build.rules.facts, b, a),
    "le": lambda build, a, b: 1 - is_less(build.rules.facts, b, a),
    "ge": lambda build, a, b: 1 - is_less(build.rules.facts, a, b),
}
_ON_ANY: dict[str, Callable[..., Dim | None]] = {
    **_BINARY,
    "select": _selected,
}
ON_INTEGERS: dict[str, Callable[..., Dim | None]] = {
    **_ON_ANY,
    "add": _plain(operator.add),
    "sub": _plain(operator.sub),
    "mul": _plain(operator.mul),
    "neg": _plain(Dim.__neg__),
    "abs": _plain(lambda a: maximum(a, -a)),  # pyright: ignore
    "relu": _plain(lambda a: maximum(a, 0)),  # pyright: ignore
    "div": _quotient,
    "rem": _remainder,
}
ON_BOOLEANS: dict[str, Callable[..., Dim | None]] = {
    **_ON_ANY,
    "not": _plain(lambda a: 1 - a),  # pyright: ignore
    "and": _plain(minimum),
    "or": _plain(maximum),
    "xor": _plain(lambda a, b: maximum(a - b, b - a)),  # pyright: ignore
}
_REDUCERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
_REDUCERS |= {"all": "and", "any": "or"}


def _on_floats(name: str, a: Exact, b: Exact | None = None) -> tuple[Dim, int] | None:
    """A numerator and a denominator. A quotient is rounded, but never across an integer."""
    n, d = a.numerator, a.denominator
    if name in ("floor", "ceil"):
        return (n if name == "floor" else n + d - 1) // d, 1
    if name == "sqrt" or (name == "pow" and b and (b.numerator, b.denominator) == (1, 2)):
        root = math.isqrt(max(n.offset, 0))
        return (Dim.of(root), 1) if n == root * root and d == 1 else None
    if b is None or d.bit_count() > 1 or b.denominator.bit_count() > 1:
        return None
    common = max(d, b.denominator)
    left, right = n * (common // d), b.numerator * (common // b.denominator)
    match name:
        case "add" | "sub":
            return left + right if name == "add" else left - right, common
        case "maximum" | "minimum":
            return (maximum if name == "maximum" else minimum)(left, right), common
        case "mul":
            return n * b.numerator, d * b.denominator
        case "div" if right.constant:
            return left if right.offset > 0 else -left, abs(right.offset)
        case _:
            return None


def _sliced(op: relax.SliceOp, shape: list[int], x: Array) -> Array | None:
    for axis, (first, step, length) in enumerate(op.ranges(dims_array(x.shape).tolist())):
        if first.constant is None:
            return None
        x = np.take(x, np.array([first.offset + i * step for i in range(length.offset)], int), axis)
    return x


def _scattered(op: relax.TensorOp, x: Array, at: Array, updates: Array) -> Array | None:
    if op.properties:
        return None
    result, rows = x.copy(), at.reshape(math.prod(at.shape[:-1]), at.shape[-1]).tolist()
    for row, update in zip(rows, updates.reshape(len(rows), *x.shape[at.shape[-1] :]), strict=True):
        result[tuple(row)] = update
    return result


MOVEMENTS: dict[str, Callable[..., Any]] = {
    "reshape": lambda op, shape, x: x.reshape(shape),  # pyright: ignore
    "transpose": lambda op, shape, x: x.transpose(op.axes.data),  # pyright: ignore
    "expand": lambda op, shape, x: np.broadcast_to(x, shape),  # pyright: ignore
    "concat": lambda op, shape, *xs: np.concatenate(xs, op.axis.value.data),  # pyright: ignore
    "gather": lambda op, shape, x, at: np.take(x, at, op.axis.value.data),  # pyright: ignore
    "scatter": lambda op, shape, *arrays: _scattered(op, *arrays),  # pyright: ignore
    "iota": lambda op, shape: np.arange(shape[0]),  # pyright: ignore
    "slice": _sliced,
}
"""These do not look at the elements, so they serve for arrays of numbers and of `Element`s."""
_INDEXED = ("gather", "scatter")


def small_shape(type: relax.TensorType) -> list[int] | None:
    shape = None if type.dims is None else fixed(type.dims)
    return shape if shape is not None and math.prod(shape) <= MOST_EVALUATED else None


def elements_of(value: Value) -> Array:
    known = value.sizes if value.partly is None else value.partly
    if known is not None:
        return known
    array, shape = value.array, fixed(value.shape) or []
    numbers = [math.nan] * math.prod(shape) if array is None else array.ravel().tolist()
    elements = (
        Exact(Dim.of(ratio[0]), ratio[1])
        if math.isfinite(number) and (ratio := float(number).as_integer_ratio())
        else Unread(value, position)
        for position, number in enumerate(numbers)
    )
    return np.fromiter(elements, object).reshape(shape)


def evaluate(
    build: Builder, op: relax.TensorOp, inputs: Sequence[Value], type: relax.TensorType
) -> Value | None:
    """The result of `op`, whose inputs are small. If it is `partly` known, the op is still run."""
    name, shape = op.name.removeprefix("relax."), small_shape(type)
    if shape is None:
        return None
    if name in MOVEMENTS:
        results = _moved(name, op, inputs, shape)
        if results is not None and results.dtype != object:
            return Value.of(results.astype(type.dtype.numpy))
    elif any(x.sizes is None and x.partly is None and x.array is None for x in inputs):
        # Only a cast that loses nothing keeps track of elements that are not known.
        is_widening = name == "cast" and inputs[0].dtype.kind == "i" and type.dtype is DType.i64
        results = elements_of(inputs[0]) if is_widening else None
    elif name == "cast":
        results = _each(lambda x: _cast(build, x, type.dtype), shape, inputs)
    elif name in _REDUCERS:
        results = _reduced(build, _REDUCERS[name], op, inputs[0], shape)
    elif name in relax.ELEMENTWISE:
        dtypes = inputs[-1].dtype, type.dtype
        results = _each(lambda *row: _computed(build, name, *dtypes, *row), shape, inputs)
    else:
        return None
    return None if results is None else _value_of(results, type)


def _value_of(results: Array, type: relax.TensorType) -> Value | None:
    elements: list[Element | None] = results.ravel().tolist()
    dims = [element for element in elements if isinstance(element, Dim)]
    if sum(dim.constant is None for dim in dims) > _MOST_SYMBOLIC or not any(elements):
        return None if elements else Value.of_sizes(results, type.dtype)
    if len(dims) == len(elements):
        return Value.of_sizes(results, type.dtype)
    value = Value(type)
    known = (element or Unread(value, position) for position, element in enumerate(elements))
    value.partly = np.fromiter(known, object).reshape(results.shape)
    return value


def _moved(
    name: str, op: relax.TensorOp, inputs: Sequence[Value], shape: list[int]
) -> Array | None:
    arrays = [x.array for x in inputs]
    if any(array is None for array in arrays):
        if name in _INDEXED and arrays[1] is None:
            return None
        if inputs[0].dtype.is_float and all(x.partly is None for x in inputs):
            return None
        indices = arrays[1] if name in _INDEXED else None
        arrays = [
            elements_of(x) if indices is None or i != 1 else indices for i, x in enumerate(inputs)
        ]
    try:
        if name in _INDEXED and arrays[1] is not None:
            arrays[1] = np.array(arrays[1].tolist(), np.int64).reshape(arrays[1].shape)
        result = MOVEMENTS[name](op, shape, *arrays)
    except (IndexError, OverflowError):  # Then it is an error at run time.
        return None
    return None if result is None else np.asarray(result).reshape(shape)


def _each(rule: Callable[..., Element | None], shape: list[int], inputs: Sequence[Value]) -> Array:
    columns = (np.broadcast_to(elements_of(x), shape).ravel().tolist() for x in inputs)
    return np.fromiter(map(rule, *columns), object).reshape(shape)


def _reduced(
    build: Builder, name: str, op: relax.TensorOp, x: Value, shape: list[int]
) -> Array | None:
    elements, axes = elements_of(x), op.properties["axes"].data  # pyright: ignore
    if not elements.size:
        is_empty_product = name == "mul" and not x.dtype.is_float
        return dims_array([1] * math.prod(shape)).reshape(shape) if is_empty_product else None

    def combine(a: Element | None, b: Element) -> Element | None:
        return (
            None
            if a is None or x.dtype.is_float
            else _computed(build, name, x.dtype, x.dtype, a, b)
        )

    rows = np.moveaxis(elements, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)  # pyright: ignore
    return np.fromiter((reduce(combine, row) for row in rows.tolist()), object).reshape(shape)


def _computed(
    build: Builder, name: str, dtype: DType, result: DType, *operands: Element
) -> Element | None:
    if name == "select" and operands[0] in (0, 1):
        return operands[1 if operands[0] == 1 else 2]
    known = [Exact(x) if isinstance(x, Dim) else x for x in operands if not isinstance(x, Unread)]
    if len(known) < len(operands):
        return None
    provided = tuple(dict.fromkeys(condition for x in known for condition in x.provided))
    if dtype.is_float:
        ratio = _on_floats(name, *known) if len(known) < 3 else None
        return ratio and _held(build, Exact(*ratio, provided), result)
    rule = (ON_BOOLEANS if dtype is DType.i1 else ON_INTEGERS).get(name)
    # A divisor is required to be positive, which only makes sense of its true value.
    if rule is None or (name in ("div", "rem") and known[1].provided):
        return None
    dim = rule(build, *(x.numerator for x in known))
    return dim and _held(build, Exact(dim, 1, provided), result)


def _cast(build: Builder, element: Element, dtype: DType) -> Element | None:
    if isinstance(element, Unread):
        return element if dtype is DType.i64 and element.source.dtype.kind == "i" else None
    x, facts = Exact(element) if isinstance(element, Dim) else element, build.rules.facts
    if dtype.is_float:
        number = element.constant if isinstance(element, Dim) else None
        if number is not None and abs(number) < _EXACT_BELOW.get(dtype, 2):
            return element  # It becomes a constant.
        return _held(build, x, dtype) if x.denominator.bit_count() == 1 else None
    if dtype is DType.i1:
        dim = 1 - is_equal(facts, x.numerator, Dim.of(0))
    else:
        dim = _toward_zero(facts, x.numerator, Dim.of(x.denominator))
    return _held(build, Exact(dim, 1, x.provided), dtype)


def _held(build: Builder, x: Exact, dtype: DType) -> Element | None:
    """`x` as an element of `dtype`, with the conditions under which that type holds it."""
    dim, facts = x.numerator, build.rules.facts
    limit = BEYOND_ANY_SIZE * (1 if dim.constant is None else 2)
    fits = all(-limit <= coefficient < limit for coefficient in dim.terms.values())
    factors = max(sum(map(len, dim.terms)), len(list(islice(dim.walk(), _MOST_FACTORS + 1))))
    if not fits or factors > _MOST_FACTORS:
        return None
    low, high = dtype.limits
    if dtype.is_float:
        high = _EXACT_BELOW.get(dtype, 0) - 1
        usual: dict[Atom, Interval] = dict.fromkeys(dim.symbols, (0, _USUAL_SIZE))
        low, span = -high, dim.interval(usual)
        if max(-span[0], span[1], x.denominator) > high:
            return None
    # Arithmetic on sizes has 64 bits and is checked for overflow.
    bounds = (
        [] if dtype in (DType.i64, DType.i1) else [at_most(int(low), dim), at_most(dim, int(high))]
    )
    if any(map(facts.refutes, bounds)):
        return None
    provided = (*x.provided, *(bound for bound in bounds if not facts.proves(bound)))
    return Exact(dim, x.denominator, provided) if provided or dtype.is_float else dim
