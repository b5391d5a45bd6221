"""Functions that make tensors out of numbers and sizes."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import numpy as np

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.frontend.python.arguments import fields_of, kind_of, leaves_of
from anyshape.frontend.python.compute import computed, constant
from anyshape.frontend.python.elementwise import astype, floor, maximum, where
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import broadcast_to, reshape, stack
from anyshape.frontend.python.operands import Operand, as_tensor, as_value, dtype_of, settled_dtype
from anyshape.frontend.python.sizes import (
    ShapeLike,
    Size,
    SizeLike,
    allocatable_dims,
    known_dim,
    size_of,
)
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import Symbolic, check_device, operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import creation as library
from anyshape.library.checks import one_of
from anyshape.runtime import dlpack

_DType: TypeAlias = "DTypeSpec | None"


@operation
def asarray(
    obj: Any, /, dtype: _DType = None, *, device: object = None, copy: bool | None = None
) -> Tensor:
    """A tensor from an array, a number, a size, or nested lists of those."""
    check_device(device)
    leaves = leaves_of(obj)
    if not any(isinstance(leaf, Symbolic) for leaf in leaves):
        return constant(obj, dtype)
    target = settled_dtype(*leaves) if dtype is None else as_dtype(dtype)
    if items := fields_of(obj):
        return stack([asarray(item, target) for item in items])
    return as_tensor(obj, target)


@operation
def from_dlpack(x: Any, /, *, device: object = None, copy: bool | None = None) -> Tensor:
    """A constant with the elements of another library's array."""
    try:
        array = x if isinstance(x, Symbolic) else dlpack.from_dlpack(x)
    except (AttributeError, *dlpack.REFUSALS) as problem:
        raise error(f"cannot read {kind_of(x)} through DLPack: {problem}") from None
    return asarray(array, device=device)


@operation
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: _DType = None, device: object = None
) -> Tensor:
    """The numbers from `start` up to `stop`, or from 0 up to `start`. They may be computed."""
    check_device(device)
    bounds = [0, start, step] if stop is None else [start, stop, step]
    bounds = [size_of(known_dim(x)) if isinstance(x, str | Dim) else x for x in bounds]
    _require_numbers("arange", *bounds)
    if isinstance(step, int | float | np.generic) and step == 0:
        raise error("the step cannot be 0")
    if not (natural := settled_dtype(*bounds)).is_float:
        return asarray(Tensor.of(library.arange(*(as_value(x, DType.i64) for x in bounds))), dtype)
    if any(isinstance(x, Symbolic) for x in bounds):
        counted = Tensor.of(library.arange(*(as_value(x, DType.f64) for x in bounds)))
    else:
        first, last, stride = map(np.float64, bounds)
        if not np.isfinite(count := np.ceil((last - first) / stride)):
            raise error(f"there is no end to the numbers from {first} to {last}")
        counted = first + arange(int(count), dtype=DType.f64) * stride
    return asarray(counted, natural if dtype is None else dtype)


@operation
def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: SizeLike,
    *,
    dtype: _DType = None,
    device: object = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, or without the `endpoint` up to it."""
    check_device(device)
    _require_numbers("linspace", start, stop)
    count = size_of(allocatable_dims([num])[0])
    target = settled_dtype(start, stop, 0.0) if dtype is None else as_dtype(dtype)

    def element(i: Size) -> Any:
        first, last = astype(start, DType.f64), astype(stop, DType.f64)
        point = first + i * ((last - first) / maximum(count - int(endpoint), 1))
        point = where((i == count - 1) & (i > 0), last, point) if endpoint else point
        return astype(point if target.is_float else floor(point), target)

    return computed([count], element, "linspace")


def _require_numbers(name: str, *numbers: Any) -> None:
    for x in numbers:
        if dtype_of(x) is DType.i1 or getattr(x, "ndim", 0):
            raise error(f"ops.{name} takes single numbers, not {x!r}")


@operation
def full(
    shape: ShapeLike, fill_value: Operand, dtype: _DType = None, *, device: object = None
) -> Tensor:
    """A tensor whose every element is `fill_value`."""
    check_device(device)
    return computed(
        shape, lambda *_: fill_value if dtype is None else astype(fill_value, dtype), "full"
    )


@operation
def full_like(
    x: Operand, /, fill_value: Operand, dtype: _DType = None, *, device: object = None
) -> Tensor:
    """`full`, with the shape and by default the type of `x`."""
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device)


class _Filled(Protocol):
    def __call__(
        self, shape: ShapeLike, dtype: _DType = None, *, device: object = None
    ) -> Tensor: ...


class _FilledLike(Protocol):
    def __call__(self, x: Operand, /, dtype: _DType = None, *, device: object = None) -> Tensor: ...


def _filled(name: str, number: float, doc: str) -> tuple[_Filled, _FilledLike]:
    def plain(shape: ShapeLike, dtype: _DType = None, *, device: object = None) -> Tensor:
        return full(shape, number, dtype, device=device)

    def like(x: Operand, /, dtype: _DType = None, *, device: object = None) -> Tensor:
        return full_like(x, number, dtype, device=device)

    like_doc = f"`{name}`, with the shape and by default the type of `x`."
    return operation(plain, name, doc), operation(like, f"{name}_like", like_doc)


zeros, zeros_like = _filled("zeros", 0.0, "A tensor of zeros, by default of f32.")
ones, ones_like = _filled("ones", 1.0, "A tensor of ones, by default of f32.")
empty, empty_like = _filled("empty", 0.0, "A tensor to be filled in through `.at`. It is zeros.")


@operation
def eye(
    n_rows: SizeLike,
    n_cols: SizeLike | None = None,
    /,
    *,
    k: SizeLike = 0,
    dtype: _DType = None,
    device: object = None,
) -> Tensor:
    """A matrix with ones on its `k`-th diagonal and zeros elsewhere, by default of f32."""
    check_device(device)
    rows, columns = allocatable_dims([n_rows, n_rows if n_cols is None else n_cols])
    target = as_dtype("f32" if dtype is None else dtype)
    return Tensor.of(library.eye(rows, columns, known_dim(k), target))


@operation
def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[Tensor, ...]:
    """For each vector, its coordinate at every point of their grid. "xy" swaps the first axes."""
    one_of("the indexing", indexing, ("xy", "ij"))
    vectors, order = [reshape(x, -1) for x in arrays], list(range(len(arrays)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    shape = [vectors[i].shape[0] for i in order]
    lines = ([size if i == axis else 1 for i, size in enumerate(shape)] for axis in order)
    return tuple(broadcast_to(x, shape) for x in map(reshape, vectors, lines))
