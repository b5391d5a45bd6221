"""Which nodes of a graph share their memory in torch."""

from __future__ import annotations

import operator

import torch
from torch import fx


def viewed_by(node: fx.Node) -> fx.Node | None:
    """Gives the node of which this one is a view, or of which it is a list of views."""
    if node.op != "call_function" or not node.args:
        return None
    op, source = node.target, node.args[0]
    if not isinstance(source, fx.Node):
        return None
    if op is operator.getitem:
        return source if viewed_by(source) else None
    if not isinstance(op, torch._ops.OpOverload):
        return None
    if not (op.is_view or op is torch.ops.aten._unsafe_view.default):
        return None
    # An op such as `reshape` is a view only where the strides allow.
    own, other = node.meta.get("val"), source.meta.get("val")
    if op._can_decompose() and isinstance(own, torch.Tensor) and isinstance(other, torch.Tensor):
        return source if own.untyped_storage() is other.untyped_storage() else None
    return source


def base_of(node: fx.Node) -> fx.Node:
    while (source := viewed_by(node)) is not None:
        node = source
    return node
