"""What relax's ops give for small tensors of sizes, worked out as a function is built.

The builder tries these rules before it emits an op. So a tensor function says once what it
means, and is evaluated wherever the ops that it uses are. A rule may always decline.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS
from anyshape.library.evaluation.elements import Context, cast, computed
from anyshape.library.value import (
    MOST_EVALUATED,
    Array,
    Element,
    Exact,
    Unread,
    Value,
    dims_array,
    fixed,
)

_MOST_SYMBOLIC = 64
"""Each such element is a case of its own in the kernel that makes the tensor."""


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
    # NumPy cannot hold even an empty array if its other sizes are huge.
    if shape is None or math.prod(filter(None, shape)) >= 2**31:
        return None
    return shape if math.prod(shape) <= MOST_EVALUATED else None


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
    context: Context, op: relax.TensorOp, inputs: Sequence[Value], type: relax.TensorType
) -> Value | None:
    """The result of `op`, whose inputs are small. If it is `partly` known, the op is still run."""
    name, shape = op.name.removeprefix("relax."), small_shape(type)
    if shape is None:
        return None
    if name in MOVEMENTS:
        results = _moved(name, op, inputs, shape)
        if results is not None and results.dtype != object:
            return Value.of(results.astype(type.dtype.numpy))
    elif any(x.is_opaque and x.array is None for x in inputs):
        # Only a cast that loses nothing keeps track of elements that are not known.
        is_widening = name == "cast" and inputs[0].dtype.kind == "i" and type.dtype is DType.i64
        results = elements_of(inputs[0]) if is_widening else None
    elif name == "cast":
        results = _each(partial(_cast, context, type.dtype), shape, inputs)
    elif name in REDUCERS:
        results = _reduced(context, REDUCERS[name], op, inputs[0], shape)
    elif name in relax.ELEMENTWISE:
        dtypes = inputs[-1].dtype, type.dtype
        results = _each(partial(_computed, context, name, *dtypes), shape, inputs)
    else:
        return None
    return None if results is None else _value_of(results, type)


def _cast(context: Context, dtype: DType, element: Element) -> Element | None:
    return context.estimates.traced(cast(context, element, dtype), dtype, element)


def _computed(
    context: Context, name: str, dtype: DType, result: DType, *operands: Element
) -> Element | None:
    element = computed(context, name, dtype, result, *operands)
    return context.estimates.traced(element, name, dtype, *operands)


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
    context: Context, name: str, op: relax.TensorOp, x: Value, shape: list[int]
) -> Array | None:
    elements, axes = elements_of(x), op.properties["axes"].data  # pyright: ignore
    if not elements.size:
        is_empty_product = name == "mul" and not x.dtype.is_float
        return dims_array([1] * math.prod(shape)).reshape(shape) if is_empty_product else None

    def combine(a: Element | None, b: Element) -> Element | None:
        if a is None or x.dtype.is_float:
            return None
        return _computed(context, name, x.dtype, x.dtype, a, b)

    rows = np.moveaxis(elements, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)  # pyright: ignore
    return np.fromiter((reduce(combine, row) for row in rows.tolist()), object).reshape(shape)
