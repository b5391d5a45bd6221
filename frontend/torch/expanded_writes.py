"""Keeps torch's functionalization from getting a write through an `expand` wrong.

It replays such a write on the base as `base + sum(new - old)`. That rounds, makes NaN of an
infinity, and counts an element once for each of its repeats. The graph that it gives no longer
shows the write, so this looks on while torch traces.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.traceback import get_current_meta
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from anyshape.frontend.torch.errors import place_in
from anyshape.runtime.errors import CompileError

_ATEN = torch.ops.aten
_EXPANDING_OPS = (_ATEN.expand, _ATEN.broadcast_tensors, _ATEN.meshgrid)
"""`torch.export` keeps the last two whole, although their results are views too."""
_EXPANDING_NAMES = ("expand", "broadcast", "meshgrid")
"""Parts of the names of all the functions that lead to those."""


def expansions(module: fx.GraphModule) -> list[fx.Node]:
    """Lists the nodes that may expand, be they ATen ops or torch's Python functions."""
    graphs = (x.graph for x in module.modules() if isinstance(x, fx.GraphModule))
    nodes = (node for graph in graphs for node in graph.nodes)
    calls = (node for node in nodes if node.op in ("call_function", "call_method"))
    return [node for node in calls if any(part in str(node.target) for part in _EXPANDING_NAMES)]


class ExpandedWrites(TorchDispatchMode):
    """Makes a plain view of an `expand` that repeats nothing. Refuses writes through others."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._expanded = WeakIdKeyDictionary()
        """Its keys are the views that go through an `expand` that repeats elements."""
        self._refusal: CompileError | None = None

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if self._refusal is not None:
            raise self._refusal from None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return func(*map(self._watched, args), **kwargs)
        if any(x in self._expanded for x in _written(func, args, kwargs)):
            # torch would add its graph to the text of an error, so `__exit__` raises it anew.
            self._refusal = _refusal()
            raise CompileError(str(self._refusal))
        is_expanding = func.overloadpacket in _EXPANDING_OPS
        if (func.is_view or is_expanding) and func._can_decompose():
            # Only its definition tells whether an op such as `reshape` gives a view.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        is_expand = func is _ATEN.expand.default
        if is_expand and statically_known_true(result.numel() == args[0].numel()):
            result, is_expanding = _with_leading_axes(args[0], result.ndim), False
        if is_expanding or (func.is_view and args[0] in self._expanded):
            self._expanded.update(dict.fromkeys(pytree.tree_leaves(result)))
        return result

    def _watched(self, argument: Any) -> Any:
        """torch leaves this mode while it traces the subgraph of a branch or a loop."""
        if not (isinstance(argument, fx.GraphModule) and expansions(argument)):
            return argument

        def run(*inputs: Any) -> Any:
            with self:
                return fx.Interpreter(argument).run(*inputs)

        return run


def _with_leading_axes(x: torch.Tensor, rank: int) -> torch.Tensor:
    view = _ATEN.alias.default(x)
    for _ in range(rank - x.ndim):
        view = _ATEN.unsqueeze.default(view, 0)
    return view


def _written(op: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Lists the tensors whose elements an op writes. `unsqueeze_` and its kin write none."""
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    formals = op._schema.arguments
    given = dict(zip((formal.name for formal in formals), args, strict=False)) | kwargs
    written = [given.get(formal.name) for formal in formals if formal.is_write]
    return [x for x in pytree.tree_leaves(written) if x is not None]


def _refusal() -> CompileError:
    place = place_in(get_current_meta())
    return CompileError(
        "a write in place through an expand is not supported, since torch does not trace it"
        " faithfully; write to the tensor that was expanded, or to a clone() of the view"
        + (f"\n  at {place}" if place else "")
    )
