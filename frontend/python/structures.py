"""Nested tuples of tensors, as functions, branches and loops take and give them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import SSAValue

from anyshape.dialects import relax
from anyshape.frontend.python.arguments import fields_of
from anyshape.frontend.python.operands import as_tensor
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current

Nested: TypeAlias = "Tensor | tuple[Nested, ...]"
Nesting: TypeAlias = "tuple[Nesting, ...] | None"
"""The tuples alone, with None for each tensor."""


def nesting_of(item: Any) -> Nesting:
    fields = fields_of(item)
    return None if fields is None else tuple(map(nesting_of, fields))


def describe(nesting: Nesting) -> str:
    return "a tensor" if nesting is None else str(nesting).replace("None", "tensor")


def filled(nesting: Nesting, leaves: Iterator[Tensor]) -> Nested:
    return next(leaves) if nesting is None else tuple(filled(part, leaves) for part in nesting)


def packed(item: Any) -> SSAValue:
    """One value: a tensor, or a `relax.tuple`."""
    fields = fields_of(item)
    if fields is None:
        return current().ssa(as_tensor(item).use())
    values = [packed(field) for field in fields]
    type = relax.TupleType(tuple(value.type for value in values))
    return current().append(relax.TupleOp.create(operands=values, result_types=[type])).result


def unpacked(value: SSAValue) -> Nested:
    if not isinstance(value.type, relax.TupleType):
        return Tensor.of(value)
    reads = (
        relax.TupleGetOp.create(
            operands=[value], properties={"index": IntAttr(position)}, result_types=[type]
        )
        for position, type in enumerate(value.type.data)
    )
    return tuple(unpacked(current().append(read).result) for read in reads)
