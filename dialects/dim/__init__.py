"""Dimension expressions, their prover and their attributes."""

# pyright: reportUnusedImport=false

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
    DimSpec,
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

__all__ = ["Dim", "at_most", "equal"]
"""The stable names, which extensions may rely on."""
