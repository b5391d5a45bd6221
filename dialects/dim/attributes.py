"""Dimensions and conditions as xDSL attributes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Attribute, Data, Dialect, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from anyshape.dialects.dim.conditions import Condition
from anyshape.dialects.dim.expr import Dim, DimSpec, Symbol
from anyshape.dialects.dim.syntax import DimParser, condition_in_words
from anyshape.dialects.interning import Nominal

_AttributeT = TypeVar("_AttributeT", bound=Attribute)


class HasDims(metaclass=Nominal):
    """An attribute or type that mentions sizes."""

    @abstractmethod
    def map_dims(self, change: Callable[[Dim], Dim]) -> Self: ...


def map_dims(attribute: _AttributeT, change: Callable[[Dim], Dim]) -> _AttributeT:
    """`attribute` with `change` applied to each dimension in it, from left to right."""
    if isinstance(attribute, HasDims):
        return attribute.map_dims(change)
    if type(attribute) is FunctionType:
        inputs = [map_dims(item, change) for item in attribute.inputs]
        outputs = [map_dims(item, change) for item in attribute.outputs]
        return attribute.from_lists(inputs, outputs)  # pyright: ignore[reportReturnType]
    return attribute


def dims_in(*attributes: Attribute) -> list[Dim]:
    found: list[Dim] = []

    def record(dim: Dim) -> Dim:
        found.append(dim)
        return dim

    for attribute in attributes:
        map_dims(attribute, record)
    return found


def symbols_in(*attributes: Attribute) -> list[Symbol]:
    symbols = (symbol for dim in dims_in(*attributes) for symbol in dim.symbols)
    return [symbol for symbol in dict.fromkeys(symbols) if symbol.name != "?"]


def format_dims(dims: Iterable[object]) -> str:
    return f"[{', '.join(map(str, dims))}]"


@irdl_attr_definition
class DimsAttr(Data[tuple[Dim, ...]], SpacedOpaqueSyntaxAttribute, HasDims):
    """A list of dimensions: `#dim<list [n, m * 2]>`."""

    name = "dim.list"

    @staticmethod
    def of(dims: Iterable[DimSpec]) -> DimsAttr:
        return DimsAttr(tuple(map(Dim.of, dims)))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Dim, ...]:
        return DimParser(parser).dims()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(format_dims(self.data))

    def map_dims(self, change: Callable[[Dim], Dim]) -> DimsAttr:
        return DimsAttr.of(map(change, self.data))


@irdl_attr_definition
class IntsAttr(Data[tuple[int, ...]], SpacedOpaqueSyntaxAttribute):
    """A list of integers, such as axes: `#dim<ints [0, 2, 1]>`."""

    name = "dim.ints"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[int, ...]:
        square = parser.Delimiter.SQUARE
        return tuple(parser.parse_comma_separated_list(square, lambda: parser.parse_integer(False)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(format_dims(self.data))


@irdl_attr_definition
class ConditionsAttr(Data[tuple[Condition, ...]], SpacedOpaqueSyntaxAttribute, HasDims):
    """Conditions that all hold: `#dim<conditions [n le 512, n mod 8 eq 0]>`."""

    name = "dim.conditions"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Condition, ...]:
        square = parser.Delimiter.SQUARE
        return tuple(parser.parse_comma_separated_list(square, DimParser(parser).condition))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(format_dims(map(condition_in_words, self.data)))

    @staticmethod
    def parse_infix(parser: AttrParser) -> ConditionsAttr:
        """`n <= 512 and n mod 8 == 0`, as ops write it."""
        conditions = [DimParser(parser).condition()]
        while parser.parse_optional_keyword("and"):
            conditions.append(DimParser(parser).condition())
        return ConditionsAttr(tuple(conditions))

    @property
    def infix(self) -> str:
        return " and ".join(map(str, self.data))

    def map_dims(self, change: Callable[[Dim], Dim]) -> ConditionsAttr:
        return ConditionsAttr(tuple(condition.map_dims(change) for condition in self.data))


DIM = Dialect("dim", [], [DimsAttr, IntsAttr, ConditionsAttr])
