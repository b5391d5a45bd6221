"""If, Loop and Scan. Their graph attributes arrive as `Subgraph`s."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, at_most, equal
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.frontend.onnx.node import Node, Subgraph, converts
from anyshape.library.builder import build
from anyshape.library.checks import one_number, require_shape
from anyshape.library.control import choose, lengthened, loop, truth_of
from anyshape.library.value import BEYOND_ANY_SIZE, Value, scalar


@converts("If")
def _if(node: Node) -> list[Value]:
    then, otherwise = node.attributes["then_branch"], node.attributes["else_branch"]
    return choose(node.inputs[0], then, otherwise)


@converts("Loop")
def _loop(node: Node) -> list[Value]:
    initial, true = node.given[2:], scalar(1, DType.i1)
    body: Subgraph = node.attributes["body"]
    states = [x for x in initial if x is not None]
    if len(states) < len(initial) or len(body.outputs) <= len(states):
        raise VerifyException("each carried value needs an initial value and a result of the body")
    trips, start = _trips(node), truth_of(node.optional(1) or true)
    # A counted loop hands its condition on, and then the number of rows is known ahead.
    is_counted = trips is not None and start.array == 1 and body.passes_on(1, 0)
    flags = [] if is_counted else [start]

    def one_turn(turn: Dim, carried: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        # Some bodies take these two as vectors of one element.
        scalars = (
            build.reshape(x, [1]) if body.input_rank(position) == 1 else x
            for position, x in enumerate((Value.of_sizes(turn), true))
        )
        again, *results = body(*scalars, *carried[len(flags) :])
        going = [truth_of(again) for _ in flags]
        return [*going, *results[: len(states)]], results[len(states) :]

    has_rows = len(body.outputs) > 1 + len(states)
    finals, stacks = loop(trips, [*flags, *states], one_turn, not is_counted, has_rows)
    return [*finals[len(flags) :], *stacks]


def _trips(node: Node) -> Dim | None:
    if (most := node.optional(0)) is None:
        return None
    count = build.elementwise("relu", build.reshape(most, []))
    (trips,) = count.dims("the trip count", signed=False)
    return None if (trips.constant or 0) >= BEYOND_ANY_SIZE else trips


@converts("Scan")
def _scan(node: Node) -> list[Value]:
    if node.opset < 9:
        return _batched_scan(node)
    count = _count_states(node, node.inputs)
    scanned = len(node.inputs) - count
    body: Subgraph = node.attributes["body"]

    def options(side: str, length: int) -> list[tuple[int, int]]:
        """The axis and the direction of each scan input or output."""
        names = f"scan_{side}_axes", f"scan_{side}_directions"
        axes, directions = (node.attributes.get(name, [0] * length) for name in names)
        if not len(axes) == len(directions) == length or not {*directions} <= {0, 1}:
            raise VerifyException(f"each of {length} scan {side}s needs an axis and a direction")
        return list(zip(axes, directions, strict=True))

    sequences = [
        (x, normalized_axis(axis, len(x.shape)), is_reversed)
        for x, (axis, is_reversed) in zip(
            node.inputs[count:], options("input", scanned), strict=True
        )
    ]
    trips, *others = (x.shape[axis] for x, axis, _ in sequences)
    for other in others:
        build.require(equal(other, trips), "the scan inputs differ in length")

    def one_turn(turn: Dim, carried: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        rows = (
            _row(x, axis, trips - 1 - turn if is_reversed else turn)
            for x, axis, is_reversed in sequences
        )
        results = body(*carried, *rows)
        return results[:count], results[count:]

    def arranged(stack: Value, axis: int, is_reversed: int) -> Value:
        stack = build.slice(stack, 0, trips - 1, -1, -1) if is_reversed else stack
        order = list(range(1, len(stack.shape)))
        order.insert(normalized_axis(axis, len(stack.shape)), 0)
        return build.apply(relax.TransposeOp, stack, axes=order) if order[0] else stack

    has_rows = len(body.outputs) > count
    finals, stacks = loop(trips, node.inputs[:count], one_turn, has_rows=has_rows)
    layouts = options("output", len(stacks))
    return [*finals, *(arranged(x, *layout) for x, layout in zip(stacks, layouts, strict=True))]


def _batched_scan(node: Node) -> list[Value]:
    """The Scan of opset 8 is a later one for each item of a batch, up to that item's length."""
    lengths = node.given[0]
    inputs = node.inputs[1:] if lengths else node.inputs
    count = _count_states(node, inputs)
    if not all(x.shape for x in inputs) or any(len(x.shape) < 2 for x in inputs[count:]):
        raise VerifyException("each input needs a batch axis, and each scan input a second axis")
    batch, longest = inputs[-1].shape[:2]
    for x in inputs:
        build.require(equal(x.shape[0], batch), "the inputs differ in batch size")
    for x in inputs[count:]:
        build.require(equal(x.shape[1], longest), "the scan inputs differ in length")
    if lengths:
        require_shape("sequence_lens", lengths, [batch])
    directions = node.attributes.get("directions", [0] * (len(inputs) - count))
    later = replace(
        node, opset=9, attributes=node.attributes | {"scan_input_directions": directions}
    )

    def one_item(item: Dim, _: list[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        length = one_number("a length", _row(lengths, 0, item)) if lengths else longest
        build.require(at_most(length, longest), "a length is more than the scan inputs have")
        own = [_row(x, 0, item) for x in inputs]
        own[count:] = [build.window(x, 0, Dim.of(0), length) for x in own[count:]]
        results = _scan(replace(later, given=own))
        return [], [*results[:count], *(lengthened(x, longest) for x in results[count:])]

    return loop(batch, [], one_item)[1]


def _count_states(node: Node, inputs: Sequence[Value]) -> int:
    """They come ahead of the inputs that are scanned."""
    scanned: int = node.attributes["num_scan_inputs"]
    if scanned < 1 or not 0 <= len(inputs) - scanned <= len(node.attributes["body"].outputs):
        raise VerifyException(f"num_scan_inputs cannot be {scanned}")
    return len(inputs) - scanned


def _row(x: Value, axis: int, index: Dim) -> Value:
    part = build.window(x, axis, index, Dim.of(1))
    return build.reshape(part, [*x.shape[:axis], *x.shape[axis + 1 :]])
