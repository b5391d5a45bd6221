"""Gives results that would have a gradient a backward pass that explains why there is none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import fx

from anyshape.frontend.torch.decompositions import outputs_of
from anyshape.runtime.errors import Error


class BackwardError(Error, RuntimeError):
    """Something has asked for a gradient through a compiled graph."""


def refuse_backward() -> NoReturn:
    raise BackwardError(
        'anyshape is for inference: a model under torch.compile(backend="anyshape") has no'
        " backward pass. Train the model uncompiled, or with another back end"
    )


class InferenceOnly(torch.autograd.Function):
    """Makes a result depend on `source`, for autograd alone."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, source: torch.Tensor, is_input: bool) -> Any:
        if is_input:
            ctx.mark_dirty(result)
            return result
        # Given back as it is, it would count as a view, which may not be written in place.
        return result.detach()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> NoReturn:
        refuse_backward()


def without_backward(graph: fx.GraphModule, run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `run`, which computes Dynamo's `graph` and records nothing for autograd."""

    def examples(nodes: Any) -> list[Any]:
        return [getattr(node, "meta", {}).get("example_value") for node in nodes]

    def with_gradient(values: list[Any]) -> list[int]:
        return [i for i, x in enumerate(values) if isinstance(x, torch.Tensor) and x.requires_grad]

    inputs = examples(graph.graph.find_nodes(op="placeholder"))
    sources = with_gradient(inputs)
    outputs = with_gradient(examples(outputs_of(graph.graph)))
    # A write into one of these must end its history. A leaf is written only without gradients.
    inner = [i for i in sources if not inputs[i].is_leaf]
    if not outputs and not inner:
        return run

    def call(*args: Any) -> Any:
        versions = [args[i]._version for i in inner]
        results = list(run(*args))
        source = next((args[i] for i in sources if args[i].requires_grad), None)
        source = torch.empty(0, requires_grad=True) if source is None else source
        with torch.enable_grad():
            for i, version in zip(inner, versions, strict=True):
                if args[i]._version != version:
                    InferenceOnly.apply(args[i], source, True)
            for i in (i for i in outputs if not results[i].requires_grad):
                results[i] = InferenceOnly.apply(results[i], source, False)
        return results

    return call
