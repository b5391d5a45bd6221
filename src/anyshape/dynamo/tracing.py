"""From one of Dynamo's graphs to the function that Dynamo calls in its place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _get_decomp_for_cia
from torch._guards import TracingContext
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.utils import _pytree as pytree

from anyshape.dynamo.compiled_graph import CompiledGraph
from anyshape.dynamo.gradients import refuse_backward, without_backward
from anyshape.dynamo.options import Options
from anyshape.dynamo.placement import guard_placement
from anyshape.frontend.torch.expanded_writes import ExpandedWrites, expansions
from anyshape.frontend.torch.node import CONVERTERS
from anyshape.frontend.torch.ops.images import RESIZES

_WHOLE = [
    *(getattr(torch.ops.aten, name).vec for name in RESIZES),
    *(getattr(torch.ops.aten, name).input for name in ("rnn_tanh", "rnn_relu", "gru", "lstm")),
]
"""AOTAutograd would take these apart, unless they are kept whole as `torch.export` does."""


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph for inference. A `mode` only tunes Inductor, and changes nothing here."""
    checked = Options.of(options)

    def compile_forward(module: fx.GraphModule, _: Sequence[Any]) -> CompiledGraph:
        compiled = CompiledGraph(module, checked)
        for placement in compiled.assumed:
            guard_placement(graph, placement)
        return compiled

    def compile_backward(*_: Any) -> Any:
        refuse_backward()

    compiler = aot_autograd(fw_compiler=compile_forward, bw_compiler=compile_backward)
    kept_whole = _override_composite_implicit_decomp({op: _whole_if_converted(op) for op in _WHOLE})
    with kept_whole, ExpandedWrites() if _may_write_expanded(graph) else nullcontext():
        run = compiler(graph, [_without_gradient(x) for x in example_inputs])
    return without_backward(graph, run)


def _may_write_expanded(graph: fx.GraphModule) -> bool:
    """Dynamo's examples have counted the writes to their memory, through any view."""
    examples = [node.meta.get("example_value") for node in expansions(graph)]
    tensors = (x for x in pytree.tree_leaves(examples) if isinstance(x, torch.Tensor))
    return any(x.is_inference() or x._version for x in tensors)


def _whole_if_converted(op: Any) -> Callable[..., Any]:
    """Makes a definition of `op` that declines, and so keeps it, where its converter accepts."""
    accepts, definition = CONVERTERS[str(op)].accepts, _get_decomp_for_cia(op)
    names = [formal.name for formal in op._schema.arguments]

    def define(*args: Any, **kwargs: Any) -> Any:
        if accepts is None or accepts(dict(zip(names, args, strict=False)) | kwargs):
            return NotImplemented
        return definition(*args, **kwargs)

    return define


def _without_gradient(x: Any) -> Any:
    """AOTAutograd would otherwise trace a backward pass, and keep its operands from fusing."""
    if not isinstance(x, torch.Tensor) or not x.requires_grad:
        return x
    detached, context = x.detach(), TracingContext.try_get()
    # This says which of its sizes are symbols.
    if context is not None and x in context.tensor_to_context:
        context.tensor_to_context[detached] = context.tensor_to_context[x]
    return detached
