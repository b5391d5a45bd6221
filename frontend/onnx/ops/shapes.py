"""Ops that make tensors, give their shapes or rearrange them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import (
    Dim,
    DimsAttr,
    at_most,
    equal,
    format_dims,
    maximum,
    minimum,
    product,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.tensors import stored_tensor
from anyshape.frontend.onnx.values import MOST_EVALUATED, Value, dims_array, scalar

_BEYOND_ANY_SIZE = 2**62
_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _fixed(dims: Sequence[Dim]) -> list[int] | None:
    return None if any(dim.constant is None for dim in dims) else [dim.offset for dim in dims]


def _reshaped(node: Node, x: Value, shape: Sequence[Dim]) -> Value:
    sizes = _fixed(shape)
    if x.sizes is not None and sizes is not None and min(sizes, default=0) >= -1:
        with suppress(ValueError):  # Relax's rule explains what is wrong.
            return Value.of_sizes(x.sizes.reshape(sizes), x.dtype)
    return node.build.reshape(x, shape)


@converts("Constant")
def _constant(node: Node) -> Value:
    match list(node.attributes.items()):
        case [("value", tensor)]:
            return stored_tensor(tensor, node.model)
        case [(name, numbers)] if name in _LITERALS:
            return Value.of(np.array(numbers, _LITERALS[name]))
        case _:
            raise VerifyException("only one dense tensor or list of numbers is supported")


@converts("Identity")
def _identity(node: Node) -> Value:
    return node.inputs[0]


@converts("Shape")
def _shape(node: Node) -> Value:
    part = slice(node.attributes.get("start"), node.attributes.get("end"))
    return Value.of_sizes(dims_array(node.inputs[0].shape[part]))


@converts("Size")
def _size(node: Node) -> Value:
    return Value.of_sizes(node.inputs[0].type.count)


def _expanded(node: Node, x: Value, shape: Sequence[Dim]) -> Value:
    # Against a symbolic shape even a result of fixed size needs the op, for its check.
    if x.sizes is not None and (target := _fixed(shape)) is not None:
        with suppress(ValueError):  # Relax's rule explains what is wrong.
            sizes = np.broadcast_to(x.sizes, np.broadcast_shapes(x.sizes.shape, tuple(target)))
            if sizes.size <= MOST_EVALUATED:
                return Value.of_sizes(sizes, x.dtype)
    return node.build.apply(relax.ExpandOp, x, shape=DimsAttr.of(shape))


@converts("Expand", since=8)
def _expand(node: Node) -> Value:
    return _expanded(node, node.inputs[0], node.inputs[1].dims("the shape"))


@converts("ConstantOfShape", since=9)
def _constant_of_shape(node: Node) -> Value:
    stored = node.attributes.get("value")
    value = scalar(0, DType.f32) if stored is None else stored_tensor(stored, node.model)
    if value.type.count != 1:
        raise VerifyException("the value must have one element")
    sizes = None if value.sizes is None else value.sizes.reshape(())
    element = Value(value.type.with_dims(()), sizes, value.constant)
    return _expanded(node, element, node.inputs[0].dims("the shape"))


@converts("Range", since=11)
def _range(node: Node) -> Value:
    build, (start, limit, delta) = node.build, node.inputs
    if any(value.shape for value in node.inputs):
        raise VerifyException("the start, the limit and the delta must be scalars")
    if start.dtype.is_float:
        raise VerifyException("a range of floats is not supported")
    (first,), (last,), (step,) = (
        start.dims("the start"),
        limit.dims("the limit"),
        delta.integers("the delta"),
    )
    if step == 0:
        raise VerifyException("the delta is 0")
    length = (maximum(last - first if step > 0 else first - last, 0) + abs(step) - 1) // abs(step)
    steps = build.cast(build.apply(relax.IotaOp, length=DimsAttr.of([length])), start.dtype)
    return build.elementwise("add", build.elementwise("mul", steps, delta), start)


@converts("Reshape", since=5)
def _reshape(node: Node) -> Value:
    x, target = node.inputs[0], node.inputs[1].dims("the shape")
    for axis, size in enumerate(() if node.attributes.get("allowzero") else target):
        # A 0 stands for the input's size on that axis.
        copied = x.shape[axis] if axis < len(x.shape) else None
        if size == 0:
            if copied is None:
                raise VerifyException(f"the 0 on axis {axis} has no size to copy")
            target[axis] = copied
        elif size.constant is None and size != copied:
            # Choosing between the two at run time would hide this size from every later proof.
            node.build.require(
                at_most(1 if copied is None else minimum(copied, 1), size),
                f"the target's size {size} on axis {axis} must be positive, because without "
                f"allowzero a 0 would stand for that axis of {format_dims(x.shape)}",
            )
    return _reshaped(node, x, target)


@converts("Flatten")
def _flatten(node: Node) -> Value:
    (x,), axis = node.inputs, node.attributes.get("axis", 1)
    axis = axis if axis == len(x.shape) else normalized_axis(axis, len(x.shape))
    return _reshaped(node, x, [product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Unsqueeze")
def _unsqueeze(node: Node) -> Value:
    x, listed = node.inputs[0], node.integers("axes", 1) or []
    rank, sizes = len(x.shape) + len(listed), iter(x.shape)
    axes = normalized_axes(listed, rank)
    return _reshaped(node, x, [Dim.of(1) if axis in axes else next(sizes) for axis in range(rank)])


@converts("Squeeze")
def _squeeze(node: Node) -> Value:
    x, listed = node.inputs[0], node.integers("axes", 1)
    if listed is None:
        if _fixed(x.shape) is None:
            raise VerifyException("without axes, the result's rank depends on which sizes are 1")
        listed = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = normalized_axes(listed, len(x.shape))
    for axis in axes:
        node.build.require(
            equal(x.shape[axis], 1), f"cannot squeeze axis {axis} of {format_dims(x.shape)}"
        )
    return _reshaped(node, x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("Transpose")
def _transpose(node: Node) -> Value:
    (x,) = node.inputs
    axes = node.attributes.get("perm", range(len(x.shape))[::-1])
    if x.sizes is not None and sorted(axes) == list(range(x.sizes.ndim)):
        return Value.of_sizes(x.sizes.transpose(tuple(axes)), x.dtype)
    return node.build.apply(relax.TransposeOp, x, axes=axes)


@converts("Concat", since=4)
def _concat(node: Node) -> Value:
    first, axis = node.inputs[0], node.attributes["axis"]
    arrays = [x.sizes for x in node.inputs if x.sizes is not None and x.dtype is first.dtype]
    if len(arrays) == len(node.inputs) and sum(array.size for array in arrays) <= MOST_EVALUATED:
        with suppress(ValueError):  # Relax's rule explains what is wrong.
            return Value.of_sizes(np.concatenate(arrays, axis), first.dtype)
    return node.build.apply(relax.ConcatOp, *node.inputs, axis=axis)


@converts("Gather")
def _gather(node: Node) -> Value:
    (x, ids), axis = node.inputs, node.attributes.get("axis", 0)
    if x.sizes is not None and x.sizes.ndim and (ids.sizes is not None or ids.constant is not None):
        with suppress(
            IndexError, OverflowError, VerifyException
        ):  # Then it is an error at run time.
            at = np.array(ids.integers("indices"), np.int64).reshape(_fixed(ids.shape) or ())
            if np.size(taken := np.take(x.sizes, at, axis)) <= MOST_EVALUATED:
                return Value.of_sizes(taken, x.dtype)
    return node.build.apply(relax.GatherOp, x, ids, axis=axis)


@converts("Slice")
def _slice(node: Node) -> Value:
    x = node.inputs[0]
    if node.opset >= 10:
        starts, stops = node.inputs[1].dims("starts"), node.inputs[2].dims("ends")
    else:
        starts, stops = ([Dim.of(n) for n in node.attributes[name]] for name in ("starts", "ends"))
    axes = normalized_axes(node.integers("axes", 3) or range(len(starts)), len(x.shape))
    steps = node.integers("steps", 4) or [1] * len(starts)
    if not len(starts) == len(stops) == len(axes) == len(steps) or 0 in steps:
        raise VerifyException("each axis needs a start, an end and a step that is not 0")
    sizes = [x.shape[axis] for axis in axes]
    # Going backwards from before the start, ONNX begins at the first element.
    starts = [
        maximum(_from_start(bound, size), 0) for bound, size in zip(starts, sizes, strict=True)
    ]
    stops = [_from_start(bound, size) for bound, size in zip(stops, sizes, strict=True)]
    if x.sizes is not None and _fixed([*starts, *stops]) is not None:
        parts = [slice(None)] * len(x.shape)
        for axis, start, stop, step in zip(axes, starts, stops, steps, strict=True):
            end = stop.offset if stop.offset >= 0 else 0 if step > 0 else None
            parts[axis] = slice(start.offset, end, step)
        return Value.of_sizes(x.sizes[tuple(parts)], x.dtype)
    steps = [max(min(step, _BEYOND_ANY_SIZE), -_BEYOND_ANY_SIZE) for step in steps]
    return node.build.apply(
        relax.SliceOp,
        x,
        axes=axes,
        steps=steps,
        starts=DimsAttr.of(starts),
        stops=DimsAttr.of(stops),
    )


def _from_start(bound: Dim, size: Dim) -> Dim:
    """A negative bound counts from the end."""
    if abs(bound.constant or 0) >= _BEYOND_ANY_SIZE:
        return size if bound.offset > 0 else Dim.of(-1)
    return bound + size * minimum(maximum(-bound, 0), 1)
