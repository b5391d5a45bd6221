"""Random tensors. With a `seed` they are a function of it, and without one they are new each time.

A seed is an integer or a tuple of them, such as `(seed, step)`, and may be computed.
"""

from __future__ import annotations

from typing import Any

from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.frontend.python import elementwise
from anyshape.frontend.python.arguments import one_or_many
from anyshape.frontend.python.control import check
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import broadcast_to
from anyshape.frontend.python.operands import Operand, as_tensor, as_value, common_dtype, dtype_of
from anyshape.frontend.python.reductions import argmax
from anyshape.frontend.python.sizes import ShapeLike, allocatable_dims
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import random as library
from anyshape.library.value import Value


def _seed(seed: Any, stream: int) -> Value | None:
    """Each distribution has a `stream` of its own, so one seed serves several."""
    if seed is None:
        return None
    parts = [x % 2**63 if isinstance(x, int) and x >= 2**63 else x for x in one_or_many(seed)]
    if any(dtype_of(x).kind not in "iu" for x in parts):
        raise error(f"a seed is an integer or a tuple of them, not {seed!r}")
    return library.seed_of(*(as_value(x, DType.i64) for x in (stream, *parts)))


def _float_type(dtype: DTypeSpec) -> DType:
    if not (target := as_dtype(dtype)).is_float:
        raise error(f"these numbers are floats, not {target}; there is ops.random_integers")
    return target


def _unit(shape: ShapeLike, dtype: DType, seed: Value | None) -> Tensor:
    return Tensor.of(library.uniform(allocatable_dims(shape), dtype, 0, 1, seed))


def _fitted(x: Operand, like: Tensor) -> Tensor:
    return broadcast_to(as_tensor(x, like.type.dtype), like.shape)


@operation
def random_uniform(
    shape: ShapeLike = (),
    low: Operand = 0.0,
    high: Operand = 1.0,
    *,
    seed: Any = None,
    dtype: DTypeSpec = "f32",
) -> Tensor:
    """Draws evenly from `low` up to `high`."""
    unit = _unit(shape, _float_type(dtype), _seed(seed, 0))
    first, end = _fitted(low, unit), _fitted(high, unit)
    drawn = first + (end - first) * unit
    # Rounding must not reach the open end.
    return elementwise.where(drawn == end, first, drawn)


@operation
def random_normal(shape: ShapeLike = (), *, seed: Any = None, dtype: DTypeSpec = "f32") -> Tensor:
    """Draws from the standard normal distribution."""
    dims = allocatable_dims(shape)
    return Tensor.of(library.normal(dims, _float_type(dtype), 0, 1, _seed(seed, 1)))


@operation
def random_integers(shape: ShapeLike, low: Operand, high: Operand, *, seed: Any = None) -> Tensor:
    """Draws i64s evenly from `low` up to `high`, which are at most 2 ** 52 apart."""
    if common_dtype([low, high]).kind not in "iu":
        raise error(f"the bounds are integers, not {low!r} and {high!r}")
    first, end = as_tensor(low, DType.i64), as_tensor(high, DType.i64)
    count = end - first
    check((first < end) & (count > 0) & (count <= 2**52), "high is not 1 to 2 ** 52 above low")
    unit = _unit(shape, DType.f64, _seed(seed, 2))
    return first + elementwise.minimum((unit * _fitted(count, unit)).astype(DType.i64), count - 1)


@operation
def random_categorical(logits: Operand, /, *, axis: int = -1, seed: Any = None) -> Tensor:
    """Draws a position along `axis`, with the probabilities `softmax(logits)`."""
    scores = as_tensor(logits, common_dtype([as_tensor(logits)], floating=True).computed)
    unit = _unit(scores.shape, scores.type.dtype, _seed(seed, 3))
    return argmax(scores - elementwise.log(-elementwise.log(unit)), axis)
