"""Matches values against their types, which binds the new symbols and checks the other sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, builtin, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import UNKNOWN, Condition, Dim, format_dims, not_zero
from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import stem_of
from anyshape.dialects.relax.binding import solve
from anyshape.dialects.types import RefType, Shaped, ShapeType, TensorType
from anyshape.lowering.linalg.builder import INDEX, Builder, type_of, upstream_type


def held_as(type: Attribute) -> builtin.TensorType[Attribute]:
    """The upstream type of a value. A shape is a vector of i64, and a cell is its content."""
    if isinstance(type, RefType):
        return held_as(type.content)
    assert isinstance(type, Shaped)
    if type.dims is None:
        raise VerifyException(f"linalg needs a rank, and {type} has none")
    is_tensor = isinstance(type, TensorType)
    return upstream_type(type if is_tensor else TensorType.of([type.rank], DType.i64))


@dataclass(frozen=True)
class Claim:
    """A value as upstream holds it, and what a type says of it."""

    value: SSAValue
    type: Attribute
    subject: str
    """What an error calls it."""

    @property
    def message(self) -> str:
        assert isinstance(self.type, Shaped)
        return f"{self.subject} does not have the shape {format_dims(self.type.shape)}"


def match(b: Builder, claims: Sequence[Claim], where: Sequence[Condition] = ()) -> list[SSAValue]:
    """Checks the claims, and returns their values in the claimed types."""
    types = [held_as(claim.type) for claim in claims]
    measured = [(dim, size, claim) for claim in claims for dim, size in _sizes(b, claim)]
    first = {dim: (size, claim) for dim, size, claim in reversed(measured)}
    bound = [key.symbol for key in b.known if isinstance(key, Dim) and key.symbol]
    for solution in solve([dim for dim, _, _ in measured], bound, where):
        value, claim = (b.index(0), None) if solution.observed is None else first[solution.observed]
        if solution.observed != solution.symbol.dim:
            value = b.emit(arith.SubiOp(value, b.size(solution.rest)))
            if solution.slope != 1:
                value = b.emit(arith.FloorDivSIOp(value, b.index(solution.slope)))
            message = claim.message if claim else f"no {solution.symbol} meets the constraints"
            b.check(b.compare("sle", b.index(0), value), message)
        if not isinstance(value.owner, arith.ConstantOp):
            value.name_hint = stem_of(solution.symbol.name) or "size"
        b.known[solution.symbol.dim] = value
    for dim, size, claim in measured:
        for divisor in dim.divisors:
            b.require(not_zero(divisor), claim.message)
        if (expected := b.size(dim)) is not size:
            b.check(b.compare("eq", size, expected), claim.message)
    return [b.retyped(claim.value, type) for claim, type in zip(claims, types, strict=True)]


def _sizes(b: Builder, claim: Claim) -> list[tuple[Dim, SSAValue]]:
    """Each size that is claimed, beside the one that the value has."""
    if not isinstance(claim.type, Shaped):
        return []
    value, dims = claim.value, claim.type.shape
    if isinstance(claim.type, ShapeType):
        if type_of(value).get_shape() != (len(dims),):
            b.check(b.compare("eq", extent(b, value, 0), b.index(len(dims))), claim.message)
        sizes = [_element(b, claim, axis) for axis in range(len(dims))]
    else:
        sizes = [extent(b, value, axis) for axis in range(len(dims))]
    return [(dim, size) for dim, size in zip(dims, sizes, strict=True) if dim != UNKNOWN]


def extent(b: Builder, value: SSAValue, axis: int) -> SSAValue:
    fixed = type_of(value).get_shape()[axis]
    return b.emit(tensor.DimOp(value, b.index(axis))) if fixed == DYNAMIC_INDEX else b.index(fixed)


def _element(b: Builder, claim: Claim, axis: int) -> SSAValue:
    if isinstance(listed := claim.value.owner, tensor.FromElementsOp):
        size = listed.elements[axis]
    else:
        size = b.emit(tensor.ExtractOp(claim.value, [b.index(axis)], i64))
    size = b.emit(arith.IndexCastOp(size, INDEX))
    b.check(b.compare("sle", b.index(0), size), f"{claim.subject} has a negative size")
    return size


def shape_value(b: Builder, sizes: Sequence[SSAValue]) -> SSAValue:
    type = TensorType.of([len(sizes)], DType.i64)
    if not sizes:
        return b.empty(type)
    elements = [b.emit(arith.IndexCastOp(size, i64)) for size in sizes]
    return b.emit(tensor.FromElementsOp(*elements, result_type=upstream_type(type)))
