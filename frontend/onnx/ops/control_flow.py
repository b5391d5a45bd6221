"""If, Loop and Scan. Their graph attributes arrive as `Subgraph`s."""

from __future__ import annotations

from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node, Subgraph, as_tensor, converts
from anyshape.library.builder import build
from anyshape.library.containers.control import choose, loop
from anyshape.library.containers.optionals import Item
from anyshape.library.control import truth_of
from anyshape.library.scans import Orders, over_batch, scan
from anyshape.library.value import BEYOND_ANY_SIZE, Value, scalar


@converts("If")
def _if(node: Node) -> list[Item]:
    return choose(node.inputs[0], node.get("then_branch"), node.get("else_branch"))


@converts("Loop")
def _loop(node: Node) -> list[Item]:
    if node.containers.keys() & {0, 1}:
        raise VerifyException("the trip count and the condition must be tensors")
    initial, true = node.items[2:], scalar(1, DType.i1)
    body: Subgraph = node.attributes["body"]
    states = [x for x in initial if x is not None]
    if len(states) < len(initial) or len(body.outputs) <= len(states):
        raise VerifyException("each carried value needs an initial value and a result of the body")
    trips, start = _trips(node), truth_of(node.optional(1) or true)
    # A counted loop hands its condition on, and then the number of rows is known ahead.
    is_counted = trips is not None and start.array == 1 and body.passes_on(1, 0)
    flags = [] if is_counted else [start]

    def iterate(index: Dim, carried: list[Item]) -> tuple[list[Item], list[Value]]:
        # Some bodies take these two as vectors of one element.
        scalars = (
            build.reshape(x, [1]) if body.takes_vector(position) else x
            for position, x in enumerate((Value.of_sizes(index), true))
        )
        again, *results = body(*scalars, *carried[len(flags) :])
        going = [truth_of(as_tensor(again, "the condition")) for _ in flags]
        rows = [as_tensor(row, "a scan output") for row in results[len(states) :]]
        return [*going, *results[: len(states)]], rows

    has_rows = len(body.outputs) > 1 + len(states)
    finals, stacks = loop(trips, [*flags, *states], iterate, not is_counted, has_rows)
    return [*finals[len(flags) :], *stacks]


def _trips(node: Node) -> Dim | None:
    if (most := node.optional(0)) is None:
        return None
    count = build.elementwise("relu", build.reshape(most, []))
    (trips,) = count.dims("the trip count", signed=False)
    return None if (trips.constant or 0) >= BEYOND_ANY_SIZE else trips


@converts("Scan")
def _scan(node: Node) -> list[Value]:
    body, scanned, is_batched = node.get("body"), node.get("num_scan_inputs"), node.opset < 9
    lengths = node.given[0] if is_batched else None
    operands = node.inputs[1:] if lengths else node.inputs
    if scanned < 1 or not 0 <= (states := len(operands) - scanned) <= len(body.outputs):
        raise VerifyException(f"num_scan_inputs cannot be {scanned}")

    def orders(side: str, count: int, older_directions: list[int] | None = None) -> Orders:
        axes = node.get(f"scan_{side}_axes", [0] * count)
        directions = node.get(f"scan_{side}_directions", older_directions or [0] * count)
        if not len(axes) == len(directions) == count or not {*directions} <= {0, 1}:
            raise VerifyException(f"each of {count} scan {side}s needs an axis and a direction")
        return list(zip(axes, directions, strict=True))

    reads = orders("input", scanned, node.get("directions"))
    writes = orders("output", len(body.outputs) - states)
    run = partial(scan, body.tensors, reads=reads, writes=writes)
    return over_batch(run, operands, states, lengths) if is_batched else run(operands)
