"""Functions that make tensors out of numbers and sizes."""

from __future__ import annotations

from typing import Any

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DTypeSpec
from anyshape.frontend.python.arguments import fields_of, integer, leaves_of
from anyshape.frontend.python.compute import compute, constant
from anyshape.frontend.python.elementwise import astype
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import stack
from anyshape.frontend.python.operands import Operand, as_tensor, settled_dtype
from anyshape.frontend.python.sizes import (
    ShapeLike,
    SizeLike,
    allocatable_dims,
    known_dim,
    known_dims,
)
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import Symbolic, operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import creation as library
from anyshape.library.value import Value


@operation
def asarray(obj: Any, /, dtype: DTypeSpec | None = None) -> Tensor:
    """A tensor from an array, a number, a size, or nested lists of those."""
    leaves = leaves_of(obj)
    if not any(isinstance(leaf, Symbolic) for leaf in leaves):
        return constant(obj, dtype)
    target = settled_dtype(*leaves) if dtype is None else as_dtype(dtype)
    if items := fields_of(obj):
        return stack([asarray(item, target.numpy) for item in items])
    return as_tensor(obj, target)


@operation
def arange(
    start: SizeLike,
    /,
    stop: SizeLike | None = None,
    step: int = 1,
    *,
    dtype: DTypeSpec | None = None,
) -> Tensor:
    """The integers from `start` up to `stop`, or from 0 up to `start`."""
    first, last = known_dims([0, start] if stop is None else [start, stop])
    if (step := integer(step, "the step")) == 0:
        raise error("the step cannot be 0")
    bounds = map(Value.of_sizes, (first, last, Dim.of(step)))
    return asarray(Tensor.of(library.arange(*bounds)), dtype)


@operation
def full(shape: ShapeLike, fill_value: Operand, dtype: DTypeSpec | None = None) -> Tensor:
    """A tensor whose every element is `fill_value`."""
    return compute(
        shape, lambda *_: fill_value if dtype is None else astype(fill_value, dtype), "full"
    )


@operation
def zeros(shape: ShapeLike, dtype: DTypeSpec | None = None) -> Tensor:
    """A tensor of zeros, by default of f32."""
    return full(shape, 0.0, dtype)


@operation
def ones(shape: ShapeLike, dtype: DTypeSpec | None = None) -> Tensor:
    """A tensor of ones, by default of f32."""
    return full(shape, 1.0, dtype)


@operation
def eye(
    n_rows: SizeLike,
    n_cols: SizeLike | None = None,
    /,
    *,
    k: SizeLike = 0,
    dtype: DTypeSpec | None = None,
) -> Tensor:
    """A matrix with ones on its `k`-th diagonal and zeros elsewhere, by default of f32."""
    rows, columns = allocatable_dims([n_rows, n_rows if n_cols is None else n_cols])
    target = as_dtype("f32" if dtype is None else dtype)
    return Tensor.of(library.eye(rows, columns, known_dim(k), target))


@operation
def full_like(x: Operand, /, fill_value: Operand, dtype: DTypeSpec | None = None) -> Tensor:
    """`full`, with the shape and by default the type of `x`."""
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype)


@operation
def zeros_like(x: Operand, /, dtype: DTypeSpec | None = None) -> Tensor:
    """`zeros`, with the shape and by default the type of `x`."""
    return full_like(x, 0, dtype)


@operation
def ones_like(x: Operand, /, dtype: DTypeSpec | None = None) -> Tensor:
    """`ones`, with the shape and by default the type of `x`."""
    return full_like(x, 1, dtype)
