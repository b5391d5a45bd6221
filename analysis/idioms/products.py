"""Sums of products: a convolution if an operand is read in windows, or else a matrix product."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product

from anyshape.analysis.idioms.reader import Idiom, Reader, Sum
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim


def find_product(node: te.Expr, reader: Reader) -> Idiom | None:
    total = Sum.of(node)
    if total is None or any(extent.axes for _, extent in total.loops):
        return None
    depth, operands = dict(total.loops), reader.operands("mul", total.element)
    if not operands or not all(_sweeps(side, depth) for side in operands):
        return None
    left, right = (side.axes - depth.keys() for side in operands)
    # A weighted sum whose terms are a stage of their own is seldom meant as a matrix product.
    is_matrix = (
        left != right if isinstance(total.element, te.Call) else left - right and right - left
    )
    if not is_matrix:
        return None
    mixed = {
        index
        for side in operands
        for load in side.loads
        for index in load.indices
        if depth.keys() & index.axes and set(index.axes) - depth.keys()
    }
    overlaps = [_overlaps(index, depth, reader.extents) for index in mixed]
    if None in overlaps:
        return None
    # One index that mixes axes without overlap may only split an axis into heads or groups.
    return Idiom("conv" if any(overlaps) or len(mixed) > 1 else "matmul", operands)


def _sweeps(operand: te.Expr, depth: Mapping[Axis, Dim]) -> bool:
    """Whether the sum steps through it in order, unlike through the taps of an interpolation."""
    for node in operand.walk():
        if isinstance(node, te.Reduce):
            return False
        if isinstance(node, te.Lookup) and depth.keys() & node.position.axes:
            return False
    swept = {axis for axis, extent in depth.items() if extent != 1}
    return any(swept <= load.axes for load in operand.loads)


def _overlaps(index: Dim, depth: Mapping[Axis, Dim], extents: Mapping[Axis, Dim]) -> bool | None:
    """Whether neighbouring results read some of the same places. None if the index is irregular."""
    if any(depth.keys() & atom.dim.axes for atom in index.atoms if atom not in depth):
        return None
    strides = {
        axis: abs(line[0].constant)
        for axis in index.axes
        if (line := index.linear_in(axis)) and line[0].constant
    }

    def reaches(axis: Axis, extent: Dim, other: Axis) -> bool:
        return extent.constant is None or strides[axis] * extent.constant > strides[other]

    pairs = product(strides.keys() & depth.keys(), strides.keys() & extents.keys())
    return any(
        reaches(tap, depth[tap], own) and reaches(own, extents[own], tap) for tap, own in pairs
    )
