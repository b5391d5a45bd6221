"""Leaves to torch the last views of a graph, where its outputs share memory or have gaps.

Our results are dense and fresh. So such an output's base is computed instead, and torch makes the
view of that, which moves no element.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx

from anyshape.frontend.torch.decompositions import outputs_of
from anyshape.frontend.torch.tensors import memory_order
from anyshape.frontend.torch.views import base_of, viewed_by


class Ending(NamedTuple):
    computed: list[fx.Node]
    """The nodes that the compiled function must give."""
    finish: Callable[..., Any]
    """Makes the graph's outputs from its inputs, followed by those results."""


def ending_of(graph: fx.Graph) -> Ending:
    outputs = outputs_of(graph)
    tensors = [x for x in outputs if isinstance(x, fx.Node) and _is_tensor(x)]
    outputs_in = Counter(map(base_of, set(tensors)))

    def is_view(node: fx.Node) -> bool:
        base = base_of(node)
        is_shared = outputs_in[base] > 1 or base.op == "placeholder"
        return is_shared or memory_order(node.meta["val"]) is None

    views = set[fx.Node]()
    for node in filter(is_view, tensors):
        while (source := viewed_by(node)) is not None:
            views.add(node)
            node = source
    read = [
        x
        for node in graph.nodes
        if node in views or node.op == "output"
        for x in node.all_input_nodes
    ]
    computed = [x for x in dict.fromkeys(read) if x not in views and x.op != "placeholder"]

    ending = fx.Graph()
    given = [*graph.find_nodes(op="placeholder"), *computed]
    copies = {node: ending.placeholder(node.name) for node in given}
    for node in (node for node in graph.nodes if node in views or node.op == "output"):
        copies[node] = ending.node_copy(node, copies.__getitem__)
    return Ending(computed, fx.GraphModule({}, ending).forward)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)
