"""From one of Dynamo's graphs to the function that Dynamo calls in its place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._export.utils import _special_op_to_preserve_cia
from torch._guards import TracingContext
from torch.export.exported_program import _override_composite_implicit_decomp

from anyshape.dynamo.compiled_graph import CompiledGraph
from anyshape.dynamo.gradients import refuse_backward, without_backward
from anyshape.dynamo.options import Options
from anyshape.frontend.torch.ops.images import RESIZES

_RESIZES = [getattr(torch.ops.aten, name).vec for name in RESIZES]
"""AOTAutograd would make gathers of these, unless they are kept whole as `torch.export` does."""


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
        return CompiledGraph(module, checked)

    def compile_backward(*_: Any) -> Any:
        refuse_backward()

    compiler = aot_autograd(fw_compiler=compile_forward, bw_compiler=compile_backward)
    with _override_composite_implicit_decomp(dict.fromkeys(_RESIZES, _special_op_to_preserve_cia)):
        run = compiler(graph, [_without_gradient(x) for x in example_inputs])
    return without_backward(graph, run)


def _without_gradient(x: Any) -> Any:
    """AOTAutograd would otherwise trace a backward pass, and keep its operands from fusing."""
    if not isinstance(x, torch.Tensor) or not x.requires_grad:
        return x
    detached, context = x.detach(), TracingContext.try_get()
    # This says which of its sizes are symbols.
    if context is not None and x in context.tensor_to_context:
        context.tensor_to_context[detached] = context.tensor_to_context[x]
    return detached
