"""Finds torch's own definition of each op that has no converter, before anything is built.

A definition is traced for one node at a time, so the rest of the graph is not traced again, and an
op that cannot be done is reported as the user wrote it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils import _pytree as pytree

from anyshape.frontend.torch import ops as ops  # It fills the table of converters.
from anyshape.frontend.torch.errors import UnsupportedError, name_of, unsupported_error
from anyshape.frontend.torch.node import converter_of, fixed_arguments, traced
from anyshape.frontend.torch.numbers import operation
from anyshape.frontend.torch.symbols import expr_of
from anyshape.frontend.torch.tensors import check_tensor

_DEEPEST = 16


def live_nodes(graph: fx.Graph) -> list[fx.Node]:
    """Lists the nodes that the outputs need, and those that check something or have an effect."""
    live: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        schema = getattr(node.target, "_schema", None)
        has_effect = schema is not None and (not schema.returns or schema.is_mutable)
        # A size that depends on values may be named later, with no use of the node that found it.
        binds = node.op == "placeholder" or node.meta.get("unbacked_bindings")
        if node.op == "output" or has_effect or binds or not live.isdisjoint(node.users):
            live.add(node)
    return [node for node in graph.nodes if node in live]


def attribute(module: fx.GraphModule, node: fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(module)


def fake_mode_of(module: fx.GraphModule) -> FakeTensorMode:
    fakes = pytree.tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    modes = (fake.fake_mode for fake in fakes if hasattr(fake, "fake_mode"))
    return next(modes, None) or FakeTensorMode(shape_env=ShapeEnv())


def shape_env_of(module: fx.GraphModule) -> Any:
    return fake_mode_of(module).shape_env


def outputs_of(graph: fx.Graph) -> list[Any]:
    return pytree.tree_leaves(graph.output_node().args)


def operands_of(node: fx.Node) -> list[fx.Node]:
    """Lists the inputs of a node's decomposition."""
    return [x for x in pytree.tree_leaves((node.args, node.kwargs)) if isinstance(x, fx.Node)]


class Decompositions(dict[fx.Node, fx.GraphModule]):
    """The graph that stands for each node without a converter, in a module and in those graphs.

    Tracing may add guards on sizes to the module's shape environment.

    Raises:
        CompileError: it lists all that is not supported.
    """

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__()
        self._mode = fake_mode_of(module)
        self._traced: dict[Hashable, fx.GraphModule] = {}
        self._open: list[Hashable] = []
        self.is_random = False
        if found := list(self._unsupported(module)):
            raise unsupported_error(found)

    def _unsupported(self, module: fx.GraphModule) -> Iterator[tuple[fx.Node, str]]:
        for node in live_nodes(module.graph):
            try:
                if node.op == "get_attr" and isinstance(attribute(module, node), fx.GraphModule):
                    yield from self._unsupported(attribute(module, node))
                elif node.op == "call_function" and node.target is not operator.getitem:
                    self._visit(node)
            except UnsupportedError as error:
                yield node, str(error)

    def _visit(self, node: fx.Node) -> None:
        op = node.target
        if not isinstance(op, torch._ops.OperatorBase):
            if operation(name_of(node)) is None:
                raise UnsupportedError
            return
        for fake in pytree.tree_leaves([node.meta.get("val"), traced(operands_of(node))]):
            if isinstance(fake, torch.Tensor):
                check_tensor(fake)
        if any(isinstance(x, complex) for x in node.args):
            raise UnsupportedError("a complex number")
        if converter_of(node) is not None:
            fixed_arguments(node)  # Its guards must be there before the sizes are read.
            self.is_random |= torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
            return
        if (key := _signature(node)) not in self._traced:
            self._traced[key] = self._decomposed(node, key)
        self[node] = self._traced[key]

    def _decomposed(self, node: fx.Node, key: Hashable) -> fx.GraphModule:
        definition = _definition(node.target)
        # An op and its primitive are each defined by the other.
        if definition is None or key in self._open or len(self._open) == _DEEPEST:
            raise UnsupportedError
        module = self._trace(node, definition)
        self._open.append(key)
        missing = next(self._unsupported(module), None)
        self._open.pop()
        if missing is None:
            return module
        inner, reason = missing
        is_own = inner.target is node.target or name_of(inner).startswith("prims.")
        is_circular = reason == f"it needs {name_of(node)}"
        raise UnsupportedError(
            "" if is_circular else reason or ("" if is_own else f"it needs {name_of(inner)}")
        )

    def _trace(self, node: fx.Node, definition: Callable[..., Any]) -> fx.GraphModule:
        leaves, structure = pytree.tree_flatten((node.args, node.kwargs))

        def apply(*operands: Any) -> list[Any]:
            given = iter(operands)
            filled = [next(given) if isinstance(x, fx.Node) else x for x in leaves]
            args, kwargs = pytree.tree_unflatten(filled, structure)
            # The graph's lists cannot be written, and a definition may do that.
            args = [list(x) if isinstance(x, list) else x for x in args]
            if (result := definition(*args, **kwargs)) is NotImplemented:
                raise UnsupportedError
            return pytree.tree_leaves(result)

        try:
            with self._tracing():
                fakes = [_dense(fake) for fake in traced(operands_of(node))]
                return make_fx(dispatch_functionalize(apply, FunctionalTensorMode()))(*fakes)
        except UnsupportedError:
            raise
        except GuardOnDataDependentSymNode:
            raise UnsupportedError("torch's definition of it branches on a value") from None
        except Exception as error:  # A definition is any Python code.
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"torch cannot trace its definition: {reason}") from None

    @contextmanager
    def _tracing(self) -> Generator[None]:
        mode: Any = self._mode
        before, mode.allow_non_fake_inputs = mode.allow_non_fake_inputs, True
        try:
            with (
                mode,
                enable_python_dispatcher(),
                torch.no_grad(),
                torch._C._DisableAutocast(),
                mode.shape_env.ignore_fresh_unbacked_symbols(),
            ):
                yield
        finally:
            mode.allow_non_fake_inputs = before


def _definition(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    if op.namespace == "prims":
        return getattr(op, "impl_aten", None)
    if op._can_decompose():
        return op.decompose
    return decomposition_table.get(op)


def _dense(fake: Any) -> Any:
    """Forgets a tensor's strides. Ours are dense, and a definition may ask."""
    if not isinstance(fake, torch.Tensor):
        return fake
    return torch.empty(fake.shape, dtype=fake.dtype, device=fake.device)


def _signature(node: fx.Node) -> Hashable:
    """Tells apart the nodes that cannot share a trace."""

    def described(operand: fx.Node) -> Any:
        fake = operand.meta.get("val")
        if isinstance(fake, torch.Tensor):
            return fake.dtype, fake.device, [expr_of(size) for size in fake.shape]
        return "number", expr_of(fake)

    return node.target, repr(fx.map_arg((node.args, node.kwargs), described))
