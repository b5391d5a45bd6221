"""Shapes as plain integers, for code that has no use for expressions."""

from itertools import count

from xdsl.ir import Operation, SSAValue

from anyshape.dialects.dim import UNKNOWN, Dim, symbols_in
from anyshape.dialects.function import values_defined_by
from anyshape.dialects.types import Shaped, shaped_type


class DimIds:
    """An id, from -2 down, for each size in a function that is not a constant.

    `?2` is -2. Named symbols and computed sizes take the free ids in program order, one for each
    distinct expression. A plain `?` shares its id with nothing, so run `infer-shapes` first.
    """

    def __init__(self, function: Operation) -> None:
        values = [value for op in function.walk() for value in values_defined_by(op)]
        self._ids: dict[Dim | tuple[SSAValue, int], int] = {
            symbol.dim: -number
            for symbol in symbols_in(*(value.type for value in values))
            if (number := symbol.unknown_number) is not None
        }
        free = count(min(self._ids.values(), default=-1) - 1, -1)
        for value in values:
            dims = value.type.dims if isinstance(value.type, Shaped) else None
            for axis, dim in enumerate(dims or ()):
                if dim.constant is None and (key := _key(value, axis)) not in self._ids:
                    self._ids[key] = next(free)

    def of(self, value: SSAValue, axis: int) -> int:
        return self._ids[_key(value, axis)]


def integer_shape(value: SSAValue, ids: DimIds | None = None) -> tuple[int, ...] | None:
    """The shape of a tensor, or the sizes in a shape. None if the rank is unknown.

    A size that is not a constant is -1, or its id among `ids`, those of the value's function.
    """
    dims = shaped_type(value).dims
    if dims is None:
        return None
    return tuple(
        dim.constant if dim.constant is not None else ids.of(value, axis) if ids else -1
        for axis, dim in enumerate(dims)
    )


def _key(value: SSAValue, axis: int) -> Dim | tuple[SSAValue, int]:
    dim = shaped_type(value).shape[axis]
    return (value, axis) if dim == UNKNOWN else dim
