"""Sizes in blocks, and places in row-major order."""

from collections.abc import Sequence

from anyshape.dialects.dim.expr import Dim, DimLike, product, total


def ceil_div(size: DimLike, block: DimLike) -> Dim:
    """How many blocks, of a positive size, cover `size`."""
    return (Dim.of(size) + block - 1) // block


def round_up(size: DimLike, block: DimLike) -> Dim:
    return ceil_div(size, block) * block


def flat_index(indices: Sequence[Dim], shape: Sequence[DimLike]) -> Dim:
    return total(index * product(shape[axis + 1 :]) for axis, index in enumerate(indices))


def unflattened(flat: Dim, shape: Sequence[DimLike]) -> list[Dim]:
    """The inverse of `flat_index`."""
    quotients = (flat // product(shape[axis + 1 :]) for axis in range(len(shape)))
    return [q % shape[axis] if axis else q for axis, q in enumerate(quotients)]
