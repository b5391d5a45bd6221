"""From a graph of ATen ops to a relax module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import sympy
import torch
from torch import fx
from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects.diagnostics import named_location
from anyshape.dialects.dim import UNKNOWN, Dim, Symbol
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.decompositions import Decompositions
from anyshape.frontend.torch.errors import UnsupportedError, unsupported_error
from anyshape.frontend.torch.graphs import Walk
from anyshape.frontend.torch.symbols import Symbols, expr_of, is_size
from anyshape.frontend.torch.tensors import check_tensor, constant, element_type, inverse
from anyshape.library.function_builder import FunctionBuilder
from anyshape.library.manipulation import permute_dims
from anyshape.library.random import seed_of
from anyshape.library.value import Value, scalar
from anyshape.runtime.errors import CompileError

_NUMBER_TYPES = {
    (bool, torch.SymBool): DType.i1,
    (int, torch.SymInt): DType.i64,
    (float, torch.SymFloat): DType.f64,
}


@dataclass(frozen=True)
class Port:
    """An input or an output of the compiled function. A number is a tensor of rank 0 there."""

    name: str
    order: list[int] | None = None
    """The order in which the function has the tensor's axes, unless it is torch's."""


@dataclass(frozen=True)
class Signature:
    inputs: Mapping[fx.Node, Port]
    """The placeholders that are parameters."""
    constants: Mapping[fx.Node, Any]
    """The values of others. Any that remains is a size of an input, or is not used."""
    outputs: Iterable[tuple[Any, Port]]
    """Each is a node of the graph, or a number."""
    symbol_names: Mapping[sympy.Symbol, str] = field(default_factory=dict)
    seed: str | None = None
    """The name of a last parameter, an i64, from which random ops draw."""


def number_type(fake: object) -> DType | None:
    return next((dtype for kinds, dtype in _NUMBER_TYPES.items() if isinstance(fake, kinds)), None)


def import_graph(
    graph: fx.GraphModule,
    decompositions: Decompositions,
    signature: Signature,
    constrain: Callable[[Symbols, Mapping[fx.Node, Any]], None],
) -> ModuleOp:
    """`constrain` is given the inputs, and checks what the trace has assumed of their sizes."""
    module, draws = ModuleOp([]), count()
    with FunctionBuilder(module) as builder:
        symbols, values = _parameters(builder, signature)
        seed = signature.seed and builder.parameter(signature.seed, TensorType.of([], DType.i64))

        def next_seed() -> Value | None:
            # In a loop, each iteration must draw anew, as the model's own generator does.
            if not isinstance(seed, Value) or len(builder.scopes) > 1:
                return None
            return seed_of(seed, scalar(next(draws), DType.i64))

        builder.location = named_location("the inputs")
        placeholders = graph.graph.find_nodes(op="placeholder")
        for node in placeholders:
            values[node] = _input(builder, node, values.get(node), signature, symbols)
        try:
            constrain(symbols, values)
        except UnsupportedError as error:
            raise CompileError(f"a guard of the program is not supported: {error}") from None
        walk = Walk(builder, decompositions, symbols, next_seed)
        walk.graph(graph, [values[node] for node in placeholders])
        outputs = [(fx.map_arg(x, walk.values.__getitem__), port) for x, port in signature.outputs]
        tensors = [_in_order(numbers.tensor(x), port.order) for x, port in outputs]
        builder.returns(*tensors, names=[port.name for _, port in outputs])
    return module


def _in_order(x: Value, order: list[int] | None) -> Value:
    return x if order is None else permute_dims(x, order)


def _parameters(
    builder: FunctionBuilder, signature: Signature
) -> tuple[Symbols, dict[fx.Node, Any]]:
    """Adds the parameters, and binds the symbols in their sizes or in their values."""
    symbols, values = Symbols(), dict[fx.Node, Any]()
    fakes = {node: node.meta["val"] for node in signature.inputs}
    tensors = {node: fake for node, fake in fakes.items() if isinstance(fake, torch.Tensor)}
    for symbol in symbols_in_shapes(tensors.values()):
        symbols.bind(symbol, Symbol(signature.symbol_names.get(symbol, symbol.name)).dim)

    def declared(size: Any) -> Dim:
        """Any other size is a new unknown, which is later checked against its expression."""
        is_plain = isinstance(expr := expr_of(size), int) or expr.is_Integer or _is_linear(expr)
        return symbols.size(expr) if is_plain else UNKNOWN

    for node, port in signature.inputs.items():
        fake = fakes[node]
        try:
            if node in tensors:
                check_tensor(fake)
                shape = [declared(fake.shape[axis]) for axis in port.order or range(fake.ndim)]
                type = TensorType.of(shape, element_type(fake.dtype))
            elif (dtype := number_type(fake)) is not None:
                type = TensorType.of([], dtype)
            else:
                raise UnsupportedError("it is neither a tensor nor a number")
        except UnsupportedError as error:
            raise unsupported_error([(node, str(error))]) from None
        values[node] = builder.parameter(port.name, type)
    for node in (node for node in fakes if node not in tensors):
        values[node] = numbers.item(values[node], signed=not is_size(fakes[node]))
        symbols.bind(expr_of(fakes[node]), values[node])
    return symbols, values


def symbols_in_shapes(fakes: Iterable[torch.Tensor]) -> set[sympy.Symbol]:
    """Gives the symbols that a call finds from the shapes of these inputs."""
    sizes = (expr_of(size) for fake in fakes for size in fake.shape)
    return {symbol for expr in sizes if _is_linear(expr) for symbol in expr.free_symbols}


def _is_linear(expr: Any) -> bool:
    """Tells whether a size is `a * symbol + b`, from which a call can find the symbol."""
    return isinstance(expr, sympy.Expr) and expr.as_coeff_Add()[1].as_coeff_Mul()[1].is_Symbol


def _input(
    builder: FunctionBuilder, node: fx.Node, parameter: Any, signature: Signature, symbols: Symbols
) -> Any:
    fake: Any = node.meta.get("val")
    if isinstance(parameter, Value):
        order = signature.inputs[node].order
        return symbols.settled(_in_order(parameter, order and inverse(order)), fake.shape)
    if parameter is not None:
        if (traced := symbols.number(expr_of(fake))) is not parameter:
            reason = f"{signature.inputs[node].name} must be {fake}"
            numbers.require(numbers.OPERATIONS["eq"](parameter, traced), reason)
        return parameter
    if node not in signature.constants:
        is_found = number_type(fake) is not None and symbols.knows(expr_of(fake))
        return symbols.number(expr_of(fake)) if is_found else None
    if not isinstance(given := signature.constants[node], torch.Tensor):
        return given
    try:
        # The last part of a weight's name is the part that it plays.
        return builder.hint(constant(given), node.name.rpartition("_")[2]) if node.users else None
    except UnsupportedError as error:
        raise unsupported_error([(node, str(error))]) from None
