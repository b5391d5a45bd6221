"""One ONNX node as its converter sees it, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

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

    @property
    def inputs(self) -> list[Value]:
        return [value for value in self.given if value is not None]

    def optional(self, position: int) -> Value | None:
        return self.given[position] if position < len(self.given) else None

    def integers(self, name: str, position: int) -> list[int] | None:
        """A list that older opsets give as an attribute, and newer ones as an input."""
        value = self.optional(position)
        return self.attributes.get(name) if value is None else value.integers(name)


Converter: TypeAlias = Callable[[Node], Value]

CONVERTERS: dict[str, tuple[int, Converter]] = {}
"""For each op, the first opset whose meaning the converter follows, and the converter."""


def converts(*op_types: str, since: int = 1) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, (since, converter)))
        return converter

    return register
