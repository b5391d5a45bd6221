"""Functions that carry a state along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.dialects.builtin import StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, at_most, equal
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.library.axes import along_axis
from anyshape.library.builder import build
from anyshape.library.checks import one_number, require_shape
from anyshape.library.control import lengthened, loop
from anyshape.library.manipulation import flip, permute_dims
from anyshape.library.slicing import row
from anyshape.library.value import Value, flag

Orders: TypeAlias = Sequence[tuple[int, bool]]
"""For each sequence, the axis along which it runs and whether it runs backwards."""


def cumulative(
    reducer: str, x: Value, axis: Value | int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """Gives the running "sum" or "prod". An `exclusive` one leaves out its own element."""
    how = {"reducer": StringAttr(reducer), "exclusive": flag(exclusive), "reverse": flag(reverse)}
    return along_axis(
        x, axis, lambda x, axis: build.apply(relax.CumulativeOp, x, declared=None, axis=axis, **how)
    )


def scan(
    body: Callable[..., list[Value]], operands: Sequence[Value], reads: Orders, writes: Orders
) -> list[Value]:
    """Runs `body` on each row of the last `len(reads)` operands, and carries the others.

    `body` gives the next states, and then a row of each of `len(writes)` results.
    """
    count = len(operands) - len(reads)
    pairs = zip(operands[count:], reads, strict=True)
    sequences = [(x, normalized_axis(axis, len(x.shape)), back) for x, (axis, back) in pairs]
    trips, *others = (x.shape[axis] for x, axis, _ in sequences)
    for other in others:
        build.require(equal(other, trips), "the scan inputs differ in length")

    def iterate(i: Dim, carried: list[Value]) -> tuple[list[Value], list[Value]]:
        rows = [row(x, axis, trips - 1 - i if back else i) for x, axis, back in sequences]
        results = body(*carried, *rows)
        return results[:count], results[count:]

    results, stacks = loop(trips, operands[:count], iterate, has_rows=bool(writes))
    for stack, (axis, backwards) in zip(stacks, writes, strict=True):
        order = list(range(1, len(stack.shape)))
        order.insert(normalized_axis(axis, len(stack.shape)), 0)
        results.append(permute_dims(flip(stack, [0]) if backwards else stack, order))
    return results


def over_batch(
    scan: Callable[[list[Value]], list[Value]],
    operands: Sequence[Value],
    states: int,
    lengths: Value | None = None,
) -> list[Value]:
    """Runs a `scan` on each item of a batch, up to its length. The rows past that are zeros."""
    if not all(x.shape for x in operands) or any(len(x.shape) < 2 for x in operands[states:]):
        raise VerifyException("each input needs a batch axis, and each scan input a second axis")
    batch, longest = operands[-1].shape[:2]
    for x in operands:
        build.require(equal(x.shape[0], batch), "the inputs differ in batch size")
    for x in operands[states:]:
        build.require(equal(x.shape[1], longest), "the scan inputs differ in length")
    if lengths:
        require_shape("sequence_lens", lengths, [batch])

    def one_item(item: Dim, _: list[Value]) -> tuple[list[Value], list[Value]]:
        length = one_number("a length", row(lengths, 0, item)) if lengths else longest
        build.require(at_most(length, longest), "a length is more than the scan inputs have")
        own = [row(x, 0, item) for x in operands]
        own[states:] = [build.window(x, 0, Dim.of(0), length) for x in own[states:]]
        results = scan(own)
        return [], [*results[:states], *(lengthened(x, longest) for x in results[states:])]

    return loop(batch, [], one_item)[1]
