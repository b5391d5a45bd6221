"""Dimension expressions, their prover and their attributes."""

from anyshape.dialects.dim.attributes import (
    DIM,
    ConditionsAttr,
    DimsAttr,
    HasDims,
    IntsAttr,
    dims_in,
    format_dims,
    map_dims,
    symbols_in,
)
from anyshape.dialects.dim.conditions import Condition, at_most, equal, not_zero
from anyshape.dialects.dim.expr import (
    UNKNOWN,
    Apply,
    Atom,
    Axis,
    Dim,
    DimLike,
    Slot,
    Symbol,
    broadcast,
    maximum,
    minimum,
    product,
    total,
)
from anyshape.dialects.dim.layout import ceil_div, flat_index, round_up, unflattened
from anyshape.dialects.dim.prover import Facts
from anyshape.dialects.dim.syntax import DimParser

__all__ = [
    "DIM",
    "UNKNOWN",
    "Apply",
    "Atom",
    "Axis",
    "Condition",
    "ConditionsAttr",
    "Dim",
    "DimLike",
    "DimParser",
    "DimsAttr",
    "Facts",
    "HasDims",
    "IntsAttr",
    "Slot",
    "Symbol",
    "at_most",
    "broadcast",
    "ceil_div",
    "dims_in",
    "equal",
    "flat_index",
    "format_dims",
    "map_dims",
    "maximum",
    "minimum",
    "not_zero",
    "product",
    "round_up",
    "symbols_in",
    "total",
    "unflattened",
]
