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
from anyshape.dialects.dim.prover import Condition, Facts, at_most, equal
from anyshape.dialects.dim.syntax import DimParser

__all__ = [
    "DIM", "UNKNOWN", "Apply", "Atom", "Axis", "Condition", "ConditionsAttr", "Dim", "DimLike",
    "DimParser", "DimsAttr", "Facts", "HasDims", "IntsAttr", "Slot", "Symbol", "at_most",
    "broadcast", "dims_in", "equal", "format_dims", "map_dims", "maximum", "minimum", "product",
    "symbols_in", "total",
]
