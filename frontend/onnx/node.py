"""One ONNX node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.values import Builder, Value


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    given: list[Value | None]
    """The inputs, with None for an optional one that is left out."""
    attributes: dict[str, Any]
    build: Builder
    model: Path | None
    wanted: tuple[bool, ...] = (True,)
    """For each output, whether the model names it."""

    def wants(self, position: int) -> bool:
        return position < len(self.wanted) and self.wanted[position]

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.given if value is not None]

    def optional(self, position: int) -> Value | None:
        return self.given[position] if position < len(self.given) else None

    def integers(self, name: str, position: int) -> list[int] | None:
        """A list that older opsets give as an attribute, and newer ones as an input."""
        value = self.optional(position)
        return self.attributes.get(name) if value is None else value.integers(name)


Results: TypeAlias = Value | Sequence[Value | None]
"""One output, or several with None for those that are not wanted."""
Converter: TypeAlias = Callable[[Node], Results]
_ConverterT = TypeVar("_ConverterT", bound=Converter)

CONVERTERS: dict[str, tuple[int, Converter]] = {}
"""For each op, the first opset whose meaning the converter follows, and the converter."""


def converts(
    *op_types: str, since: int = 1, in_f32: bool = False
) -> Callable[[_ConverterT], _ConverterT]:
    """With `in_f32`, the converter never sees a 16-bit float, and its results are rounded once."""

    def register(converter: _ConverterT) -> _ConverterT:
        entry = since, _widening(converter) if in_f32 else converter
        CONVERTERS.update(dict.fromkeys(op_types, entry))
        return converter

    return register


def outputs_of(results: Results) -> Sequence[Value | None]:
    return [results] if isinstance(results, Value) else results


def _widening(converter: Converter) -> Converter:
    def convert(node: Node) -> Results:
        def recast(values: Sequence[Value | None], old: DType, new: DType) -> list[Value | None]:
            return [node.build.cast(x, new) if x and x.dtype is old else x for x in values]

        narrow = [x.dtype for x in node.inputs if x.dtype.is_float and x.dtype.size < 4]
        given = node.given
        for dtype in dict.fromkeys(narrow):
            given = recast(given, dtype, DType.f32)
        results = outputs_of(converter(replace(node, given=given)))
        first = next((x.dtype for x in node.inputs if x.dtype.is_float), None)
        return recast(results, DType.f32, first) if first and first in narrow else results

    return convert
