"""Makes one symbol of the parameters' sizes that every call needs to be equal.

Kernels fuse only if their shapes are spelled alike, and that includes the kernels that come before
the op which shows two sizes to be equal.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, Facts, Symbol, symbols_in
from anyshape.transforms.base import retype
from anyshape.transforms.substitute_dims import substitute_dims


def merge_sizes(function: relax.FuncOp, stated: Collection[Operation]) -> None:
    """The entry's signature checks what has been merged, unless an assertion `stated` it.

    Such an assertion keeps its message: it moves to the top, and only the body has the one symbol.
    """
    block = function.block

    def equations(is_stated: bool) -> list[relax.AssertOp]:
        checks = (op for op in block.ops if isinstance(op, relax.AssertOp))
        return [op for op in checks if (op in stated) == is_stated and _equates(op, function)]

    # One merge may leave another equation with only two symbols.
    while merged := _merged(function, equations(is_stated=False)):
        substitute_dims(function, merged)

    own, parameters = equations(is_stated=True), block.arg_types
    for op in own:
        op.detach()
    substitute_dims(block, _merged(function, own))
    for argument, type in zip(block.args, parameters, strict=True):
        retype(argument, type)
    Rewriter.insert_op(own, InsertPoint.at_start(block))

    for op in list(function.walk()):
        if isinstance(op, relax.AssertOp) and all(c.lhs == c.rhs for c in op.conditions.data):
            Rewriter.erase_op(op)


def _equates(op: relax.AssertOp, function: relax.FuncOp) -> bool:
    """Whether it says that a parameter's size is another's, or is a positive number."""
    parameters = symbols_in(*function.block.arg_types)
    (condition,) = op.conditions.data
    gap = condition.lhs - condition.rhs
    if condition.relation != "==" or not gap.symbols or not set(gap.symbols) <= set(parameters):
        return False
    first = gap.symbols[0].dim
    others = (first - gap, first + gap)
    return any(other.symbol or (other.constant or 0) > 0 for other in others)


def _merged(function: relax.FuncOp, checks: Iterable[relax.AssertOp]) -> dict[Symbol, Dim]:
    facts = Facts()
    for op in checks:
        facts.assume(*op.conditions.data)
    sizes = {symbol: facts.resolve(symbol.dim) for symbol in symbols_in(*function.block.arg_types)}
    return {symbol: size for symbol, size in sizes.items() if size != symbol.dim}
