"""A tensor or a sequence that may be absent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.library.builder import build
from anyshape.library.containers.sequences import Listed, TensorSequence
from anyshape.library.value import Value, scalar


@dataclass(frozen=True, eq=False)
class OptionalValue:
    is_present: Value
    content: TensorSequence
    """A tensor is held as a sequence of one, so that an empty optional needs no shape."""
    holds_sequence: bool


Container: TypeAlias = TensorSequence | OptionalValue
Item: TypeAlias = Value | Container


def absent(dtype: DType, holds_sequence: bool) -> OptionalValue:
    return OptionalValue(scalar(0, DType.i1), Listed.of([], dtype), holds_sequence)


def wrapped(item: Item, is_present: Value | None = None) -> OptionalValue:
    """Makes an optional of `item`, unless it is one. By default it is always present."""
    if isinstance(item, OptionalValue):
        return item
    content = Listed.of([item]) if isinstance(item, Value) else item
    return OptionalValue(is_present or scalar(1, DType.i1), content, content is item)


def unwrapped(item: Item) -> Value | TensorSequence:
    """Gives what an optional holds, which is checked to be there, and any other item as it is."""
    if not isinstance(item, OptionalValue):
        return item
    if not (item.holds_sequence or item.content.elements.shapes):
        raise VerifyException("the optional is empty")
    build.require_true(item.is_present, "the optional is empty")
    return item.content if item.holds_sequence else item.content.at(Dim.of(0))
