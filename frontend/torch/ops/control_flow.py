"""Branches, loops and the other ops that hold a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from torch import fx

from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.node import Node, converts
from anyshape.library import control, scans
from anyshape.library.op_builder import OpBuilder
from anyshape.library.value import Value, active_builder


def _tensors(values: Sequence[Any]) -> list[Value]:
    """A branch or a loop holds a number as a tensor of rank 0."""
    return [numbers.tensor(x) for x in values]


@converts("higher_order.cond")
def _cond(
    node: Node, truth: Any, then: fx.GraphModule, otherwise: fx.GraphModule, operands: Any
) -> list[Value]:
    def branch(module: fx.GraphModule) -> control.Branch:
        return lambda: _tensors(node.walk.run(module, operands))

    return control.choose(numbers.tensor(truth, DType.i1), branch(then), branch(otherwise))


@converts("higher_order.while_loop")
def _while_loop(
    node: Node, test: fx.GraphModule, body: fx.GraphModule, state: Any, others: Any
) -> list[Value]:
    def goes_on(*state: Value) -> Value:
        (truth,) = node.walk.run(test, [*state, *others])
        return numbers.tensor(truth, DType.i1)

    def iterate(*state: Value) -> list[Value]:
        return _tensors(node.walk.run(body, [*state, *others]))

    return cast(OpBuilder, active_builder()).while_loop(goes_on, iterate, *_tensors(state))


@converts("higher_order.scan")
def _scan(node: Node, body: fx.GraphModule, state: Any, sequences: Any, others: Any) -> list[Value]:
    def iterate(*operands: Value) -> list[Value]:
        return _tensors(node.walk.run(body, [*operands, *others]))

    reads, writes = len(sequences), len(node.source.meta["val"]) - len(state)
    return scans.scan(iterate, [*state, *sequences], [(0, False)] * reads, [(0, False)] * writes)


@converts("higher_order.map_impl")
def _map(node: Node, body: fx.GraphModule, sequences: Any, others: Any) -> list[Value]:
    return _scan(node, body, [], sequences, others)


@converts("higher_order.wrap_with_set_grad_enabled higher_order.wrap_with_autocast")
def _inlined(node: Node, *arguments: Any) -> Any:
    """A program that turns autocast on has been traced again, so this can only turn it off."""
    position = next(i for i, x in enumerate(arguments) if isinstance(x, fx.GraphModule))
    results = node.walk.run(arguments[position], arguments[position + 1 :])
    return results if isinstance(node.source.meta.get("val"), list | tuple | None) else results[0]
