"""One host function's call of another. The steps are shared, as a deep model makes hundreds."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.lowering.llvm.boundary import HostValue, box, host_function
from anyshape.lowering.llvm.cancellation import leave_if_cancelled
from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.types import I32
from anyshape.lowering.llvm.values import Bytes, Int, Int32, Ints, Pointer
from anyshape.runtime.abi import Block, Box, Context


def call_host(
    code: Code, callee: str, args: Sequence[HostValue], count: int, where: str
) -> list[HostValue]:
    """Gives the callee's `count` results, whose sizes stay in boxes that only this call fills."""
    arguments, results = code.local(Box, "boxes", len(args)), code.local(Box, "results", count)
    for position, value in enumerate(args):
        _box(code, arguments[position], value.data, value.owner, value.rank, value.dims)
    function = host_function(code.module, callee)
    code.propagate(_enter(code, code.context, function, arguments, results, where))
    return in_boxes(results, count)


def in_boxes(boxes: Pointer[Box], count: int) -> list[HostValue]:
    """Gives values whose sizes are those in the boxes, which must not be filled again meanwhile."""
    held = (boxes[position] for position in range(count))
    return [HostValue(item.data, item.owner, item.rank, item.dims) for item in held]


@native("calls.box")
def _box(
    code: Code, target: Pointer[Box], data: Bytes, owner: Pointer[Block], rank: Int, dims: Ints
) -> None:
    box(code, HostValue(data, owner, rank, dims), target)


@native("calls.enter")
def _enter(
    code: Code,
    context: Pointer[Context],
    callee: Bytes,
    arguments: Pointer[Box],
    results: Pointer[Box],
    where: Bytes,
) -> Int32:
    leave_if_cancelled(code, polls=True)
    code.fail_if(results < context.stack_limit, "%s: the recursion is too deep", where)
    return callee(context, arguments, results, returns=I32)
