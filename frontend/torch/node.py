"""What a converter sees of a node, and the table of converters."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.frontend.torch.symbols import Symbols
from anyshape.frontend.torch.tensors import element_type
from anyshape.library.builder import build
from anyshape.library.value import Value


class Walk(Protocol):
    """What converters need of the walk over their graph."""

    symbols: Symbols
    values: dict[fx.Node, Any]

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]: ...

    def next_seed(self) -> Value | None: ...


@dataclass(frozen=True)
class Node:
    """A converter is given this, and then the op's positional arguments with their defaults.

    A tensor is a `Value`, and a number that varies is a `numbers.Number`. Each result is then cast
    to the type that torch has found, and reshaped if that is of rank 0.
    """

    source: fx.Node
    arguments: dict[str, Any]
    """All of them, by the names in the op's schema."""
    walk: Walk

    def get(self, name: str, default: Any = None) -> Any:
        found = self.arguments.get(name)
        return default if found is None else found

    @property
    def fake(self) -> Any:
        """The first result as torch has traced it: a tensor without elements, or a number."""
        found = self.source.meta["val"]
        return found[0] if isinstance(found, list | tuple) else found

    @property
    def operand(self) -> fx.Node:
        """The node of the first argument."""
        return self.source.all_input_nodes[0]

    @property
    def dtype(self) -> DType:
        return element_type(self.fake.dtype)

    @property
    def shape(self) -> list[Dim]:
        return [self.walk.symbols.size(size) for size in self.fake.shape]

    def wants(self, position: int) -> bool:
        """Tells whether anything reads one of several results."""
        return any(
            user.target is not operator.getitem or (user.args[1] == position and user.users)
            for user in self.source.users
        )

    def computed(self, x: Value) -> Value:
        """Casts `x` to the type in which the result's arithmetic is done."""
        return build.cast(x, self.dtype.computed)


Converter: TypeAlias = Callable[..., Any]
_ConverterT = TypeVar("_ConverterT", bound=Converter)


class Entry(NamedTuple):
    convert: Converter
    accepts: Callable[[dict[str, Any]], object] | None
    """Is given the traced arguments by name. A node that it declines is decomposed."""
    fixes: Sequence[str]
    """The arguments that the converter needs as literal integers."""


CONVERTERS: dict[str, Entry] = {}
"""By the names of torch's overloads, such as `aten.add.Tensor`."""


def converts(
    names: str, when: Callable[[dict[str, Any]], object] | None = None, fixes: str = ""
) -> Callable[[_ConverterT], _ConverterT]:
    """Registers a converter. In `names`, `aten.` and `.default` are implied."""

    def register(convert: _ConverterT) -> _ConverterT:
        for name in names.split():
            parts = name.split(".")
            parts = parts if parts[0] in ("prims", "higher_order") else ["aten", *parts]
            CONVERTERS[".".join([*parts, "default"][:3])] = Entry(convert, when, fixes.split())
        return convert

    return register


def by_name(node: fx.Node) -> dict[str, Any]:
    """Gives the arguments of an op with a schema, in its order and with its defaults."""
    formals = cast(Any, node.target)._schema.arguments
    given = dict(zip((formal.name for formal in formals), node.args, strict=False)) | node.kwargs
    return {formal.name: given.get(formal.name, formal.default_value) for formal in formals}


def traced(argument: Any) -> Any:
    """Replaces the nodes in an argument by what torch has traced them as."""
    return fx.map_arg(argument, lambda node: node.meta.get("val"))


def converter_of(node: fx.Node) -> Converter | None:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        entry = CONVERTERS.get(f"higher_order.{node.target.name()}.default")
    else:
        entry = CONVERTERS.get(str(node.target))
    if entry is None or (entry.accepts and not entry.accepts(traced(by_name(node)))):
        return None
    return entry.convert


def fixed_arguments(node: fx.Node) -> dict[str, Any]:
    """Gives the arguments that a converter `fixes` as they were traced, under a guard."""
    if (entry := CONVERTERS.get(str(node.target))) is None or not entry.fixes:
        return {}
    found = {name: traced(x) for name, x in by_name(node).items() if name in entry.fixes}
    try:
        return pytree.tree_map_only(torch.SymInt, int, found)
    except GuardOnDataDependentSymNode:
        raise UnsupportedError(f"with its {' or '.join(found)} read from a tensor") from None


def along(x: Value, dim: int) -> tuple[Value, int]:
    """Gives `x` and the position of an axis. To torch, a tensor of rank 0 has one axis."""
    x = x if x.shape else build.reshape(x, [1])
    return x, normalized_axis(dim, len(x.shape))


def axes_of(x: Value, dims: int | Sequence[int] | None) -> list[int]:
    """Gives the axes of a reduction, for which an empty list stands for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return sorted(normalized_axes(listed, len(x.shape))) if x.shape else []


def integers(given: int | Sequence[int], count: int) -> list[int]:
    """Gives a number for each of `count` axes. One stands for all."""
    listed = list(given) if isinstance(given, Sequence) else [given]
    return listed * count if len(listed) == 1 else listed
