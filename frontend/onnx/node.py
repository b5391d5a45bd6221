"""One ONNX node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import onnx
import onnx.defs
from xdsl.utils.exceptions import VerifyException

from anyshape.frontend.onnx.tensors import UnsupportedError
from anyshape.library.builder import build
from anyshape.library.checks import known_rank
from anyshape.library.containers.optionals import Container, Item, unwrapped
from anyshape.library.containers.sequences import TensorSequence
from anyshape.library.value import Value, vector

TAKE_CONTAINERS = {
    *("Identity", "Loop", "Optional", "OptionalHasElement", "OptionalGetElement"),
    *("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceLength", "SequenceMap"),
    "ConcatFromSequence",
}
"""The ops whose inputs may be sequences or optionals. Their converters read `Node.items`."""


def as_tensor(item: Item | None, what: str) -> Value:
    """An optional stands for what it holds, since a loop may start with one and end without."""
    content = item and unwrapped(item)
    if not isinstance(content, Value):
        raise VerifyException(
            f"{what} is a sequence, not a tensor; SequenceAt and ConcatFromSequence give tensors"
        )
    return content


def as_sequence(item: Item | None, what: str) -> TensorSequence:
    content = item and unwrapped(item)
    if not isinstance(content, TensorSequence):
        raise VerifyException(f"{what} is a tensor, not a sequence")
    return content


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it builds the graph, which can read the names around the node."""

    graph: onnx.GraphProto
    emit: Callable[[Sequence[str], Sequence[Item]], list[Item]]
    """Builds the graph, from the names of its inputs and their values."""

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.graph.output]

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        """Before IR version 4, a graph lists its initializers as inputs too."""
        stored = {tensor.name for tensor in self.graph.initializer}
        return [item for item in self.graph.input if item.name not in stored]

    def __call__(self, *inputs: Item) -> list[Item]:
        names = [item.name for item in self.inputs]
        if len(names) != len(inputs):
            raise VerifyException(f"its graph takes {len(names)} inputs, not {len(inputs)}")
        location = build.location
        results = self.emit(names, inputs)
        build.location = location
        return results

    def tensors(self, *inputs: Value) -> list[Value]:
        """Builds a graph that may give only tensors."""
        return list(map(as_tensor, self(*inputs), self.outputs))

    def takes_vector(self, position: int) -> bool:
        """Whether the graph declares that input with one axis."""
        declared = self.inputs[position : position + 1]
        return any(len(item.type.tensor_type.shape.dim) == 1 for item in declared)

    def passes_on(self, input: int, output: int) -> bool:
        """Whether that output is just that input."""
        copies = [node for node in self.graph.node if node.op_type == "Identity" and node.input]
        sources = {name: node.input[0] for node in copies for name in node.output}
        name = self.outputs[output]
        while name in sources:
            name = sources.pop(name)
        return name in [item.name for item in self.inputs][input : input + 1]


@dataclass(frozen=True)
class Node:
    schema: onnx.defs.OpSchema | None
    """An op of a user's own domain has none."""
    op_type: str
    opset: int
    given: list[Value | None]
    """The inputs, with None for an optional one that is left out."""
    attributes: dict[str, Any]
    model: Path | None
    wanted: tuple[bool, ...]
    """For each output, whether the model names it."""
    declared_rank: int | None
    """The rank that the model declares for the first output, if any."""
    containers: Mapping[int, Container] = field(default_factory=dict[int, Container])
    """The inputs that are sequences or optionals, by position. In `given` they are None."""

    @property
    def items(self) -> list[Item | None]:
        return [self.containers.get(position, x) for position, x in enumerate(self.given)]

    def wants(self, position: int) -> bool:
        return position < len(self.wanted) and self.wanted[position]

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.given if value is not None]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, with text as a `str`."""
        value = self.attributes.get(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def optional(self, position: int) -> Value | None:
        return self.given[position] if position < len(self.given) else None

    def required(self, position: int) -> Value:
        """An input that the schema requires, though optional ones come before it."""
        value = self.given[position]
        assert value is not None
        return value

    def list_input(self, name: str, position: int) -> Value | None:
        """Reads a list that older opsets give as an attribute, and newer ones as an input."""
        if name in self.attributes and self.optional(position) is None:
            return vector(self.attributes[name])
        return self.optional(position)

    def one_for_each_axis(self, shape: Value) -> Value:
        """A list of sizes with a fixed length. If it has none, that is the result's rank."""
        if len(shape.shape) != 1:
            raise VerifyException(f"a shape is a list of sizes, not {shape.type}")
        if shape.shape[0].constant is not None:
            return shape
        length = build.facts.resolve(shape.shape[0]).constant
        return build.match(shape, [known_rank(self.declared_rank) if length is None else length])


Results: TypeAlias = Item | Sequence[Item | None]
"""One output, or several with None for those that are not wanted."""
Converter: TypeAlias = Callable[[Node], Results]
_ConverterT = TypeVar("_ConverterT", bound=Converter)

CONVERTERS: dict[tuple[str, str], tuple[int, Converter]] = {}
"""By domain and name: the first opset whose meaning the converter follows, and the converter."""


def converts(
    *op_types: str, since: int = 1, domain: str = ""
) -> Callable[[_ConverterT], _ConverterT]:
    """A converter gets f32 in place of 16-bit floats, but for the ops that `halves.py` lists."""

    def register(converter: _ConverterT) -> _ConverterT:
        CONVERTERS.update({(domain, name): (since, converter) for name in op_types})
        return converter

    return register


def calls(since: int, **functions: Callable[..., Results]) -> None:
    """Converts ops whose inputs and attributes are just a function's arguments and keywords."""

    def convert(node: Node) -> Results:
        function = functions[node.op_type]
        if node.attributes and (unknown := node.attributes.keys() - signature(function).parameters):
            raise UnsupportedError(f"the attribute {min(unknown)} is not supported")
        return function(*node.given, **{name: node.get(name) for name in node.attributes})

    converts(*functions, since=since)(convert)


def outputs_of(results: Results) -> Sequence[Item | None]:
    return [results] if isinstance(results, Item) else results
