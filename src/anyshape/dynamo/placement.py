"""Has Dynamo trace again when the inputs lie otherwise in memory than a graph has assumed.

A trace fixes which of the inputs overlap, and where they start. Dynamo itself checks neither.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import fx
from torch._dynamo.guards import _get_closure_vars, install_guard
from torch._dynamo.source import is_from_global_source, is_from_local_source

Placement = Callable[[Sequence[torch.Tensor]], object]


def offsets(tensors: Sequence[torch.Tensor]) -> object:
    return [x.storage_offset() for x in tensors]


def overlaps(tensors: Sequence[torch.Tensor]) -> object:
    """Gives the positions and the offsets of all tensors in each storage where some overlap."""
    by_storage = defaultdict[int, list[int]](list)
    for i, x in enumerate(tensors):
        by_storage[x.untyped_storage().data_ptr()].append(i)
    return [
        [(i, tensors[i].storage_offset()) for i in group]
        for group in by_storage.values()
        if len(group) > 1 and _any_overlap([tensors[i] for i in group])
    ]


def _any_overlap(tensors: Sequence[torch.Tensor]) -> bool:
    def span(x: torch.Tensor) -> tuple[int, int]:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr(), x.data_ptr() + (last + 1) * x.itemsize

    spans = sorted(span(x) for x in tensors if x.numel())
    return any(start < end for (_, end), (start, _) in pairwise(spans))


def guard_placement(graph: fx.GraphModule, placement: Placement) -> None:
    """Keeps Dynamo's `graph` for calls whose tensors have the placement of those in this call."""
    found = (getattr(x, "_dynamo_source", None) for x in graph.graph.find_nodes(op="placeholder"))
    sources = [x for x in found if x and (is_from_local_source(x) or is_from_global_source(x))]

    def same_placement(builder: Any, _: Any) -> None:
        # A float is a tensor in the graph, but not in the call.
        tensors = [x for x in sources if isinstance(builder.get(x), torch.Tensor)]
        names = ", ".join(builder.arg_ref(x.name) for x in tensors)
        code = [f"{placement.__name__}([{names}]) == {placement(list(map(builder.get, tensors)))}"]
        scope = {**_get_closure_vars(), placement.__name__: placement}
        builder.add_python_lambda_leaf_guard_to_root(code, code, scope)

    if sources:
        install_guard(sources[0].make_guard(same_placement))
