"""The standard's questions about element types, and about the namespace itself."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from anyshape.dialects.dtypes import DType
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import settled_dtype
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import DEVICE, Symbolic, check_device
from anyshape.runtime.abi import MAX_RANK

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "",
    "numeric": "iuf",
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: np.dtype[Any]


def _operand(x: Any) -> Any:
    """A tensor or an element type as a number of that type. A number or a size stays as it is."""
    if hasattr(x, "dtype") and not isinstance(x, type) and hasattr(x, "ndim"):
        x = x.dtype
    return x if isinstance(x, Symbolic | int | float) else np.zeros((), as_dtype(x).numpy)


def _dtype(x: Any) -> DType:
    return settled_dtype(_operand(x))


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float type, or of a tensor's, as Python numbers."""
    if not (dtype := _dtype(type)).is_float:
        raise error(f"{dtype} is no float type; use ops.iinfo")
    if dtype is DType.bf16:
        return FloatInfo(16, 2.0**-7, top := (2 - 2.0**-7) * 2.0**127, -top, 2.0**-126, dtype.numpy)
    info = np.finfo(dtype.numpy)
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, *limits, dtype.numpy)  # pyright: ignore


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer type, or of a tensor's."""
    if (dtype := _dtype(type)).kind not in "iu":
        raise error(f"{dtype} is no integer type; for a float, use ops.finfo")
    return IntegerInfo(8 * dtype.size, int(dtype.limits[1]), int(dtype.limits[0]), dtype.numpy)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The element type that tensors, element types and numbers are promoted to together."""
    if not arrays_and_dtypes:
        raise error("result_type takes one or more tensors or element types")
    return settled_dtype(*map(_operand, arrays_and_dtypes)).numpy


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether `to` is of the same kind, boolean, integer or float, and holds every value."""
    source, target = _dtype(from_), as_dtype(to)
    kinds = {dtype.kind.replace("u", "i") for dtype in (source, target)}
    return len(kinds) == 1 and np.can_cast(source.numpy, target.numpy)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`: an element type, a name such as "integral", or a tuple of them."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)  # pyright: ignore[reportUnknownVariableType]
    if isinstance(kind, str) and kind not in _KINDS:
        raise error(f"the kinds of element type are {', '.join(map(repr, _KINDS))}, not {kind!r}")
    own = as_dtype(dtype)
    return own.kind in _KINDS[kind] if isinstance(kind, str) else own is as_dtype(kind)


class NamespaceInfo:
    """What `__array_namespace_info__` gives."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return DEVICE

    def devices(self) -> tuple[str, ...]:
        return (DEVICE,)

    def default_dtypes(self, *, device: object = None) -> dict[str, Any]:
        check_device(device)
        real, whole = DType.f32.numpy, DType.i64.numpy
        return {
            "real floating": real,
            "complex floating": None,
            "integral": whole,
            "indexing": whole,
        }

    def dtypes(self, *, device: object = None, kind: Any = None) -> dict[str, np.dtype[Any]]:
        check_device(device)
        standard = (dtype for dtype in DType if not dtype.is_half)
        return {d.numpy.name: d.numpy for d in standard if kind is None or isdtype(d, kind)}
