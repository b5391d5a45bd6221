"""Walks a graph's nodes, its subgraphs and its decompositions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_aggregate
from torch.utils import _pytree as pytree
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, NameLoc, StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.diagnostics import named_location
from anyshape.dialects.te import Expr
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.decompositions import (
    Decompositions,
    attribute,
    live_nodes,
    operands_of,
)
from anyshape.frontend.torch.errors import UnsupportedError, name_of, place_in, unsupported_error
from anyshape.frontend.torch.node import Node, by_name, converter_of, fixed_arguments
from anyshape.frontend.torch.symbols import Symbols, expr_of, is_size
from anyshape.frontend.torch.tensors import constant, element_type
from anyshape.library.op_builder import OpBuilder
from anyshape.library.value import Value


@dataclass
class Walk:
    """The values of one graph's nodes so far."""

    builder: OpBuilder
    decompositions: Decompositions
    symbols: Symbols
    next_seed: Callable[[], Value | None]
    """Gives the state from which the next random op draws, or None for the model's own."""
    values: dict[fx.Node, Any] = field(default_factory=dict)
    is_decomposition: bool = False
    """If so, errors and names are those of the node that the graph stands for."""

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
        """Builds a subgraph. Its symbols are not seen outside it."""
        return replace(self, symbols=self.symbols.copy(), values={}).graph(module, inputs)

    def graph(self, module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
        *nodes, output = live_nodes(module.graph)
        given = iter(inputs)
        for node in nodes:
            if node.op == "placeholder":
                self.values[node] = self._settled(next(given), node.meta.get("val"))
            elif self.is_decomposition:
                self.values[node] = self._value(module, node)
            else:
                self.values[node] = self._located(module, node)
        return pytree.tree_leaves(self._given(output.args[0]))

    def _located(self, module: fx.GraphModule, node: fx.Node) -> Any:
        self.builder.location = named_location(node.name)
        if (place := place_in(node.meta)) is not None:
            line = FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(1))
            self.builder.location = NameLoc(StringAttr(node.name), line)
        try:
            result = self._value(module, node)
        except UnsupportedError as error:
            raise unsupported_error([(node, str(error))]) from None
        except VerifyException as error:
            raise VerifyException(f"{name_of(node)}: {error}") from None
        if isinstance(result, Value) and node.target is not operator.getitem:
            self.builder.hint(result, node.name)
        return result

    def _value(self, module: fx.GraphModule, node: fx.Node) -> Any:
        if node.op == "get_attr":
            found = attribute(module, node)
            return constant(found) if isinstance(found, torch.Tensor) else found
        if node.target is operator.getitem:
            results, position = self._given(node.args)
            if position >= len(results):
                raise UnsupportedError(
                    f"the result {position} of {name_of(node.all_input_nodes[0])}"
                )
            return results[position]
        return self._settled(self._call(node), node.meta.get("val"))

    def _call(self, node: fx.Node) -> Any:
        if node in self.decompositions:
            inner = replace(self, is_decomposition=True)
            results = inner.run(self.decompositions[node], self._given(operands_of(node)))
            return (
                results
                if isinstance(node.meta.get("val"), list | tuple)
                else next(iter(results), None)
            )
        if (convert := converter_of(node)) is None:
            apply = numbers.operation(name_of(node))
            assert apply is not None
            if len(node.args) > 1 and name_of(node) == "round":
                raise UnsupportedError("with a number of digits")
            return apply(*self._given(node.args))
        if not isinstance(node.target, torch._ops.OpOverload):
            return convert(Node(node, self._given(node.kwargs), self), *self._given(node.args))
        arguments, formals = dict(self._given(by_name(node))), node.target._schema.arguments
        arguments |= fixed_arguments(node)
        for formal in (formal for formal in formals if "int" in str(formal.type)):
            arguments[formal.name] = map_aggregate(arguments[formal.name], _as_size)
        positional = [arguments[formal.name] for formal in formals if not formal.kwarg_only]
        return convert(Node(node, arguments, self), *positional)

    def _given(self, arguments: Any) -> Any:
        return fx.map_arg(arguments, self.values.__getitem__)

    def _settled(self, result: Any, fake: Any) -> Any:
        """Gives a result the type and the sizes that torch has found, and learns new symbols."""
        if result is None or fake is None:
            return result
        if isinstance(fake, list | tuple):
            results = [result] if isinstance(result, Value) else result
            return list(map(self._settled, results, fake))
        if isinstance(fake, torch.Tensor):
            result = numbers.tensor(result, element_type(fake.dtype))
            return self.symbols.settled(result, fake.shape)
        if isinstance(result, Value):
            result = numbers.item(result, signed=not is_size(fake))
        self.symbols.bind(expr_of(fake), result)
        return result


def _as_size(argument: Any) -> Any:
    return numbers.size(argument) if isinstance(argument, Expr) else argument
