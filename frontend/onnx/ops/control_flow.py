"""If, Loop and Scan. Their graph attributes arrive as `Subgraph`s."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, equal
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.frontend.onnx.control import choose, loop, truth_of
from anyshape.frontend.onnx.node import Node, Subgraph, converts
from anyshape.frontend.onnx.values import BEYOND_ANY_SIZE, Value, scalar


@converts("If")
def _if(node: Node) -> list[Value]:
    then, otherwise = node.attributes["then_branch"], node.attributes["else_branch"]
    return choose(node.build, node.inputs[0], then, otherwise)


@converts("Loop")
def _loop(node: Node) -> list[Value]:
    build, initial, true = node.build, node.given[2:], scalar(1, DType.i1)
    body: Subgraph = node.attributes["body"]
    states = [x for x in initial if x is not None]
    if len(states) < len(initial) or len(body.outputs) <= len(states):
        raise VerifyException("each carried value needs an initial value and a result of the body")
    trips, start = _trips(node), truth_of(build, node.optional(1) or true)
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
        going = [truth_of(build, again) for _ in flags]
        return [*going, *results[: len(states)]], results[len(states) :]

    has_rows = len(body.outputs) > 1 + len(states)
    finals, stacks = loop(build, trips, [*flags, *states], one_turn, not is_counted, has_rows)
    return [*finals[len(flags) :], *stacks]


def _trips(node: Node) -> Dim | None:
    if (most := node.optional(0)) is None:
        return None
    count = node.build.elementwise("relu", node.build.reshape(most, []))
    (trips,) = count.dims("the trip count", signed=False)
    return None if (trips.constant or 0) >= BEYOND_ANY_SIZE else trips


@converts("Scan", since=9)
def _scan(node: Node) -> list[Value]:
    build, scanned = node.build, node.attributes["num_scan_inputs"]
    body: Subgraph = node.attributes["body"]
    count = len(node.inputs) - scanned
    if scanned < 1 or not 0 <= count <= len(body.outputs):
        raise VerifyException(f"num_scan_inputs cannot be {scanned}")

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
        def row(x: Value, axis: int, is_reversed: int) -> Value:
            part = build.window(x, axis, trips - 1 - turn if is_reversed else turn, Dim.of(1))
            return build.reshape(part, [*x.shape[:axis], *x.shape[axis + 1 :]])

        results = body(*carried, *(row(*sequence) for sequence in sequences))
        return results[:count], results[count:]

    def arranged(stack: Value, axis: int, is_reversed: int) -> Value:
        stack = build.slice(stack, 0, trips - 1, -1, -1) if is_reversed else stack
        order = list(range(1, len(stack.shape)))
        order.insert(normalized_axis(axis, len(stack.shape)), 0)
        return build.apply(relax.TransposeOp, stack, axes=order) if order[0] else stack

    has_rows = len(body.outputs) > count
    finals, stacks = loop(build, trips, node.inputs[:count], one_turn, has_rows=has_rows)
    layouts = options("output", len(stacks))
    return [*finals, *(arranged(x, *layout) for x, layout in zip(stacks, layouts, strict=True))]
