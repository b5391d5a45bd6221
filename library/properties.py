"""From plain Python values to the attributes that an op declares for its properties."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from xdsl.dialects.builtin import (
    FloatAttr,
    IntAttr,
    IntegerAttr,
    StringAttr,
    UnitAttr,
    f32,
    f64,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute
from xdsl.irdl import OptionalDef
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, DimsAttr, IntsAttr


def tensor_op(kind: object) -> type[relax.TensorOp]:
    """Takes the class of a tensor op, or the name of one of `relax`."""
    if isinstance(kind, str):
        found = next((op for op in relax.RELAX.operations if op.name == kind), None)
        if found is None:
            raise VerifyException(f'relax has no op "{kind}"; pass the class of an op of your own')
        kind = found
    if not (isinstance(kind, type) and issubclass(kind, relax.TensorOp)):
        raise VerifyException(f"{kind} is not a subclass of TensorOp")
    if kind is relax.CastOp:
        raise VerifyException("the type of a cast cannot be inferred; use cast or astype")
    return kind


def properties_for(kind: type[relax.TensorOp], given: Mapping[str, Any]) -> dict[str, Any]:
    """None leaves a property out, and so does False if it is a flag."""
    declared, properties = kind.get_irdl_definition().properties, dict[str, Attribute]()
    for name, value in given.items():
        if name not in declared:
            known = ", ".join(declared) or "none"
            raise VerifyException(f"{kind.name} has no property {name}; it has {known}")
        fits = declared[name].constr.verifies
        if value is None or (value is False and fits(UnitAttr())):
            continue
        attribute = next(filter(fits, _readings(value)), None)
        if attribute is None:
            raise VerifyException(f"the property {name} of {kind.name} cannot be {value!r}")
        properties[name] = attribute
    for name, definition in declared.items():
        is_required = not isinstance(definition, OptionalDef) and definition.default_value is None
        if is_required and name not in properties:
            raise VerifyException(f"{kind.name} needs the property {name}")
    return properties


def _readings(value: Any) -> Iterator[Attribute]:
    """Yields each attribute that `value` may stand for, the most exact first."""
    if isinstance(value, Attribute):
        yield value
    elif isinstance(value, bool):
        yield from (UnitAttr(), IntegerAttr(value, i1))
    elif isinstance(value, Real):
        if isinstance(value, Integral):
            yield IntAttr(int(value))
            yield from (IntegerAttr(int(value), type) for type in (i64, i32))
            yield DimsAttr.of([int(value)])
        yield from (FloatAttr(float(value), type) for type in (f64, f32))
    elif isinstance(value, str | Dim):
        if isinstance(value, str):
            yield StringAttr(value)
        yield DimsAttr.of([value])
    elif isinstance(value, Sequence):
        sizes = DimsAttr.of(value)  # pyright: ignore[reportUnknownArgumentType]
        if all(size.constant is not None for size in sizes.data):
            yield IntsAttr(tuple(size.offset for size in sizes.data))
        yield sizes
