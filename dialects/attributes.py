"""The builtin attributes that a compile makes most often, and that xDSL is slow to verify."""

from functools import lru_cache, partial

from xdsl.dialects.builtin import (
    I64,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute

_REMEMBERED = 4096


@lru_cache(_REMEMBERED)
def string(text: str) -> StringAttr:
    return StringAttr(text)


@lru_cache(_REMEMBERED)
def integer(number: int) -> IntegerAttr[I64]:
    return IntegerAttr(number, i64)


@lru_cache(_REMEMBERED)
def symbol_ref(name: str) -> SymbolRefAttr:
    return SymbolRefAttr(name)


@lru_cache(_REMEMBERED)
def segment_sizes(*sizes: int) -> dict[str, Attribute]:
    """The property that says how many operands each of an op's groups has."""
    attribute = DenseArrayBase.from_list(i32, sizes)
    # Each read of a group of operands would otherwise unpack the bytes again.
    vars(attribute)["get_values"] = partial(tuple, sizes)
    return {"operandSegmentSizes": attribute}
