"""Ops that read or write at the positions that a tensor lists."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import call
from anyshape.dialects.te.lookups import take
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.builder import build
from anyshape.library.checks import known_rank, require_shape
from anyshape.library.scalars import gathered
from anyshape.library.value import Value

_REDUCERS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}
_ON_BOOLEANS = {"sum": "any", "prod": "all"}
_HALF_WORD = 32


@converts("GatherElements", since=11)
def _gather_elements(node: Node) -> Value:
    return build.apply(relax.GatherAlongOp, *node.inputs, axis=node.attributes.get("axis", 0))


@converts("GatherND", since=11)
def _gather_nd(node: Node) -> Value:
    (data, listed) = node.inputs
    batches: int = node.attributes.get("batch_dims", 0)
    reason = f"cannot index {format_dims(data.shape)} by {format_dims(listed.shape)}"
    if not 0 <= batches < min(len(data.shape), len(listed.shape)):
        raise VerifyException(f"{reason} with {batches} batch axes")
    depth = build.facts.resolve(listed.shape[-1]).constant
    if depth is None:
        depth = len(data.shape) + len(listed.shape) - 1 - batches - known_rank(node.declared_rank)
    if not 1 <= depth <= len(data.shape) - batches:
        raise VerifyException(reason)
    for a, b in ((listed.shape[-1], depth), *zip(data.shape[:batches], listed.shape, strict=False)):
        build.require(equal(a, b), reason)
    x, indices = build.tensor(data), build.tensor(listed)
    entries = indices.shape[:-1]

    def element(*at: Dim) -> te.Expr:
        entry, rest = at[: len(entries)], at[len(entries) :]
        corner = (indices[*entry, axis] for axis in range(depth))
        return take(x, (*entry[:batches], *corner, *rest), wraps=True)

    shape = (*entries, *x.shape[batches + depth :])
    return build.compute("gather_nd", te.compute(shape, element))


@converts("Scatter", "ScatterElements", "ScatterND", since=9)
def _scatter(node: Node) -> Value:
    x, indices, updates = node.inputs
    reduction = choice(node, "reduction", _REDUCERS, "none")
    if reduction == "mean" and x.dtype is DType.i1:
        raise VerifyException("booleans have no mean")
    reducer = _REDUCERS[reduction]
    if reducer and x.dtype is DType.i1:
        reducer = _ON_BOOLEANS.get(reducer, reducer)
    is_along = node.op_type != "ScatterND"

    def scatter(into: Value, new: Value) -> Value:
        return build.apply(
            relax.ScatterAlongOp if is_along else relax.ScatterOp,
            into,
            indices,
            new,
            axis=node.attributes.get("axis", 0) if is_along else None,
            reducer=StringAttr(reducer) if reducer else None,
        )

    return _mean(node, scatter) if reduction == "mean" else scatter(x, updates)


def _mean(node: Node, add: Callable[[Value, Value], Value]) -> Value:
    """Of each element and its updates. An integer one is exact, and is rounded down."""
    (x, _, updates) = node.inputs
    if x.dtype is not updates.dtype:
        raise VerifyException(f"cannot mix {x.dtype} and {updates.dtype}")
    wide = DType.f64 if x.dtype.is_float else DType.ui64 if x.dtype.kind == "u" else DType.i64

    def sums(term: Callable[[te.Expr], te.Expr]) -> te.Tensor:
        def terms(value: Value) -> Value:
            source = build.tensor(value)
            made = te.compute(source.shape, lambda *at: term(te.cast(source[at], wide)))
            return build.compute("terms", made)

        return build.tensor(add(terms(x), terms(updates)))

    counts = sums(lambda _: te.const(1, wide))
    # The halves of 64-bit integers are summed apart, so that nothing overflows.
    parts = (
        [sums(lambda term: term)]
        if x.dtype.is_float
        else [
            sums(lambda term: call("shr", term, _HALF_WORD)),
            sums(lambda term: call("and", term, 2**_HALF_WORD - 1)),
        ]
    )

    def mean(*at: Dim) -> te.Expr:
        if x.dtype.is_float:
            return te.cast(parts[0][at] / counts[at], x.dtype)
        (high, low), count = (part[at] for part in parts), counts[at]
        carried = _modulo(high, count)
        upper = call("shl", (high - carried) / count, _HALF_WORD)
        return te.cast(upper + (call("shl", carried, _HALF_WORD) + low) / count, x.dtype)

    return build.compute("mean", te.compute(counts.shape, mean))


@converts("TensorScatter", since=24)
def _tensor_scatter(node: Node) -> Value:
    (cache, written, *given) = node.inputs
    axis = normalized_axis(node.attributes.get("axis", -2), len(cache.shape))
    is_circular = choice(node, "mode", ("linear", "circular"), "linear") == "circular"
    if axis == 0:
        raise VerifyException("the axis cannot be the batch's")
    reason = f"cannot write {written.type} into {cache.type}"
    if len(written.shape) != len(cache.shape) or written.dtype is not cache.dtype:
        raise VerifyException(reason)
    for other, sizes in enumerate(zip(written.shape, cache.shape, strict=True)):
        build.require(at_most(*sizes) if other == axis else equal(*sizes), reason)
    starts = _per_batch(node, given[0], cache.shape[0], "write_indices") if given else None
    past, update = build.tensor(cache), build.tensor(written)
    room, length = past.shape[axis], update.shape[axis]

    def element(*at: Dim) -> te.Expr:
        def updated(position: Dim) -> te.Expr:
            new = update[*at[:axis], position, *at[axis + 1 :]]
            return te.When(at_most(position + 1, length), new, past[at])

        def updated_from(start: Dim) -> te.Expr:
            return te.When(at_most(start, at[axis]), updated(at[axis] - start), past[at])

        if starts is None:
            return updated(at[axis])
        if is_circular:
            position = _modulo(te.Index(at[axis]) - starts[at[0]], te.Index(room))
            return gathered("k", position, room, updated)
        return gathered("k", starts[at[0]], room - length + 1, updated_from)

    return build.compute("tensor_scatter", te.compute(past.shape, element))


@converts("ReverseSequence", since=10)
def _reverse_sequence(node: Node) -> Value:
    batch: int = node.attributes.get("batch_axis", 1)
    time: int = node.attributes.get("time_axis", 0)
    if {batch, time} != {0, 1} or len(node.inputs[0].shape) < 2:
        raise VerifyException("the batch and time axes must be the input's first two")
    lengths = _per_batch(node, node.inputs[1], node.inputs[0].shape[batch], "sequence_lens")
    x = build.tensor(node.inputs[0])

    def element(*at: Dim) -> te.Expr:
        def reversed_up_to(length: Dim) -> te.Expr:
            mirrored = x[*at[:time], length - 1 - at[time], *at[time + 1 :]]
            return te.When(at_most(at[time] + 1, length), mirrored, x[at])

        return gathered("k", lengths[at[batch]], x.shape[time] + 1, reversed_up_to)

    return build.compute("reverse", te.compute(x.shape, element))


def _per_batch(node: Node, value: Value, batch: Dim, name: str) -> te.Tensor:
    """An input that has one integer for each item of a batch."""
    require_shape(name, value, [batch])
    return build.tensor(build.cast(value, DType.i64))


def _modulo(a: te.Expr, positive: te.Expr) -> te.Expr:
    remainder = call("rem", a, positive)
    return call("select", call("lt", remainder, 0), remainder + positive, remainder)
