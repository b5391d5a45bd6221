"""Tensors in nested tuples and dicts, as functions, branches and loops take and give them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import SSAValue

from anyshape.dialects import relax
from anyshape.frontend.python.arguments import fields_of
from anyshape.frontend.python.operands import as_tensor
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current

Nested: TypeAlias = "Tensor | tuple[Nested, ...]"


class Nesting(NamedTuple):
    """The containers alone. None counts as an empty one."""

    kind: type | None = None
    """`tuple`, a named tuple's class, `list`, `dict` or the class of None. A leaf has none."""
    keys: tuple[Any, ...] = ()
    fields: tuple[Nesting, ...] = ()

    @property
    def is_plain(self) -> bool:
        """Whether it has only tuples, and so is a type of the IR."""
        return self.kind in (None, tuple) and all(field.is_plain for field in self.fields)

    def fits(self, other: Nesting) -> bool:
        """Whether they differ at most in the kinds of sequence and the orders of keys."""

        def family(nesting: Nesting) -> object:
            return nesting.kind if nesting.kind in (None, dict, type(None)) else tuple

        theirs = dict(zip(other.keys, other.fields, strict=True))
        if family(self) is not family(other) or set(self.keys) != theirs.keys():
            return False
        return all(f.fits(theirs[key]) for key, f in zip(self.keys, self.fields, strict=True))

    def leaves(self, item: Any) -> list[Any]:
        """Those of an item that `fits`, in this one's order."""
        if self.kind is None:
            return [item]
        pairs = zip(self.keys, self.fields, strict=True)
        return [leaf for key, field in pairs for leaf in field.leaves(item[key])]

    def paths(self, name: str) -> list[str]:
        """A name for each leaf, such as `name.layers.0`."""
        pairs = zip(getattr(self.kind, "_fields", self.keys), self.fields, strict=True)
        named = (field.paths(f"{name}.{key}" if name else str(key)) for key, field in pairs)
        return [name] if self.kind is None else [path for paths in named for path in paths]

    def filled(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [field.filled(leaves) for field in self.fields]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        make: Any = self.kind
        return make(items) if self.kind is tuple or self.kind is list else make(*items)

    def as_tuples(self, item: Any) -> Any:
        """An item that `fits`, with a tuple for each of its containers."""
        pairs = zip(self.keys, self.fields, strict=True)
        return item if self.kind is None else tuple(f.as_tuples(item[key]) for key, f in pairs)

    def __str__(self) -> str:
        if self.kind is None:
            return "a tensor"
        return str(self.filled(iter(lambda: ..., None))).replace("Ellipsis", "tensor")


_LEAF = Nesting()


def nesting_of(item: Any, keeps_lists: bool = False) -> Nesting:
    """A list counts as a tuple. If it `keeps_lists`, one that has only numbers is a leaf."""
    kind: type = type(item)  # pyright: ignore[reportUnknownVariableType]
    if item is None:
        return Nesting(kind)
    if isinstance(item, Mapping):
        kind, keys = dict, tuple[Any, ...](item)  # pyright: ignore[reportUnknownArgumentType]
    elif (fields := fields_of(item)) is None or (keeps_lists and _lists_numbers(item)):
        return _LEAF
    else:
        is_kept = hasattr(kind, "_fields") or (keeps_lists and kind is list)
        kind, keys = kind if is_kept else tuple, tuple(range(len(fields)))
    return Nesting(kind, keys, tuple([nesting_of(item[key], keeps_lists) for key in keys]))


def _lists_numbers(item: Any) -> bool:
    items = fields_of(item) if isinstance(item, list) else None
    return bool(items) and all(isinstance(x, Number) or _lists_numbers(x) for x in items)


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
