"""The layers of neural networks, which the array API standard does not have."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.frontend.python.arguments import fields_of, integer, number
from anyshape.frontend.python.creation import arange, ones, zeros
from anyshape.frontend.python.elementwise import apply, astype, where
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.manipulation import as_axes, reshape
from anyshape.frontend.python.operands import Operand, as_tensor, as_value, common_dtype, dtype_of
from anyshape.frontend.python.sizes import SizeLike, allocatable_dims
from anyshape.frontend.python.symbolic import elementwise_operation, operation
from anyshape.frontend.python.tensor import Axes, Tensor
from anyshape.library import activations, convolution, normalization, pooling
from anyshape.library import attention as library
from anyshape.library.checks import one_of
from anyshape.library.value import Value
from anyshape.library.windows import Sliding

_PerAxis = int | Sequence[int]
_Padding = int | Sequence[int | tuple[int, int]] | str


@elementwise_operation
def silu(x: Operand, /) -> Tensor:
    """`x * sigmoid(x)`."""
    return apply(activations.swish, x, floating=True)


@elementwise_operation
def gelu(x: Operand, /, *, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of it, or that function's "tanh" approximation."""
    one_of("approximate", approximate, ("none", "tanh"))
    return apply(partial(activations.gelu, approximate=approximate), x, floating=True)


@elementwise_operation
def softplus(x: Operand, /) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return apply(activations.softplus, x, floating=True)


@operation
def one_hot(indices: Operand, depth: SizeLike, /, *, dtype: DTypeSpec = "f32") -> Tensor:
    """Adds a last axis that is 1 at each index. An index outside it gives a row of zeros."""
    if dtype_of(indices).kind not in "iu":
        raise error(f"indices are integers, but {indices!r} are not")
    positions = arange(allocatable_dims([depth])[0])
    return astype(as_tensor(indices, DType.i64)[..., None] == positions, dtype)


@operation
def rms_norm(x: Operand, scale: Operand, /, *, epsilon: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, where the mean is along the last axis."""
    epsilon = number(epsilon, "epsilon")
    return Tensor.of(normalization.layer_norm(*_floats(x, scale), epsilon=epsilon, centered=False))


@operation
def layer_norm(
    x: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    /,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`(x - mean(x)) / sqrt(var(x) + epsilon) * scale + bias`, with the statistics along `axis`."""
    values = _floats(x, 1.0 if scale is None else scale, *([] if bias is None else [bias]))
    axes, epsilon = as_axes(axis, values[0].type.rank), number(epsilon, "epsilon")
    return Tensor.of(normalization.layer_norm(*values, axes=axes, epsilon=epsilon))


@operation
def group_norm(
    x: Operand,
    groups: int,
    scale: Operand | None = None,
    bias: Operand | None = None,
    /,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalises each group of the channels of each item of `[batch, channels, ...]`."""
    value, *weights = _floats(x, *_per_channel(x, scale, bias))
    count, epsilon = integer(groups, "the number of groups"), number(epsilon, "epsilon")
    return Tensor.of(normalization.group_norm(value, count, weights[0], weights[1], epsilon))


@operation
def batch_norm(
    x: Operand,
    mean: Operand,
    var: Operand,
    scale: Operand | None = None,
    bias: Operand | None = None,
    /,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    """Normalises `[batch, channels, ...]` by the given statistics of each channel."""
    values = _floats(x, *_per_channel(x, scale, bias), mean, var)
    epsilon = number(epsilon, "epsilon")
    return Tensor.of(normalization.batch_norm(*values, epsilon=epsilon, spatial=True))


def _per_channel(x: Operand, scale: Operand | None, bias: Operand | None) -> list[Operand]:
    if (images := as_tensor(x)).ndim < 2:
        raise error(f"{images} needs an axis for the batch and one for the channels")
    given = ((scale, ones), (bias, zeros))
    return [make(images.shape[1], images.dtype) if y is None else y for y, make in given]


def _constants(given: Any, what: str) -> Any:
    """Reads one integer, or one for each axis."""
    fields = fields_of(given)
    return integer(given, what) if fields is None else tuple(integer(x, what) for x in fields)


def _pads(padding: _Padding) -> Any:
    if (fields := fields_of(padding)) is None:
        return padding if isinstance(padding, str) else integer(padding, "a pad")
    pads = tuple(_constants(x, "a pad") for x in fields)
    if not all(isinstance(pad, int) or len(pad) == 2 for pad in pads):
        raise error(f"each axis takes one pad or a pair (before, after), not {padding!r}")
    return pads


def _sliding(stride: _PerAxis, padding: _Padding, dilation: _PerAxis) -> Sliding:
    return Sliding(
        stride=_constants(stride, "a stride"),
        padding=_pads(padding),
        dilation=_constants(dilation, "a dilation"),
    )


@operation
def conv(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    /,
    *,
    stride: _PerAxis = 1,
    padding: _Padding = 0,
    dilation: _PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Slides `[filters, channels / groups, ...]` over `[batch, channels, ...]`, without a flip.

    `padding` is a width, one or a pair `(before, after)` for each axis, "valid" or "same".
    """
    values = _floats(x, weight, *([] if bias is None else [bias]))
    count, sliding = integer(groups, "the number of groups"), _sliding(stride, padding, dilation)
    return Tensor.of(convolution.conv(*values, groups=count, **sliding))


@operation
def conv_transpose(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    /,
    *,
    stride: _PerAxis = 1,
    padding: _Padding = 0,
    dilation: _PerAxis = 1,
    groups: int = 1,
    output_padding: _PerAxis = 0,
) -> Tensor:
    """Spreads each pixel over a window, with weights of `[channels, filters / groups, ...]`."""
    values = _floats(x, weight, *([] if bias is None else [bias]))
    count, sliding = integer(groups, "the number of groups"), _sliding(stride, padding, dilation)
    more = _constants(output_padding, "a pad")
    return Tensor.of(
        convolution.conv_transpose(*values, groups=count, output_padding=more, **sliding)
    )


def _window(x: Value, kernel: _PerAxis) -> Sequence[int]:
    sizes = _constants(kernel, "the size of a window")
    return [sizes] * (x.type.rank - 2) if isinstance(sizes, int) else sizes


@operation
def max_pool(
    x: Operand,
    kernel: _PerAxis,
    /,
    *,
    stride: _PerAxis | None = None,
    padding: _Padding = 0,
    dilation: _PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window of `[batch, channels, ...]`. By default they lie side by side."""
    value, sliding = as_value(x), _sliding(kernel if stride is None else stride, padding, dilation)
    return Tensor.of(
        pooling.max_pool(value, _window(value, kernel), ceil_mode=ceil_mode, **sliding)
    )


@operation
def avg_pool(
    x: Operand,
    kernel: _PerAxis,
    /,
    *,
    stride: _PerAxis | None = None,
    padding: _Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window, as in `max_pool`."""
    (value,), sliding = _floats(x), _sliding(kernel if stride is None else stride, padding, 1)
    how = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    return Tensor.of(pooling.avg_pool(value, _window(value, kernel), **how, **sliding))


@operation
def rotary_embedding(
    x: Operand, cos: Operand, sin: Operand, /, *, interleaved: bool = False
) -> Tensor:
    """Rotates pairs of features. The last axis of `cos` and `sin` has an angle for each pair.

    With `n` angles, feature `i` is paired with `i + n`, or if `interleaved` with its neighbour.
    Those from `2 * n` on stay as they are. The angles' other axes broadcast to those of `x`.
    """
    return Tensor.of(library.rotary_embedding(*_floats(x, cos, sin), interleaved=interleaved))


@operation
def attention(
    query: Operand,
    key: Operand,
    value: Operand,
    /,
    *,
    mask: Operand | None = None,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, of `[batch, heads, positions, features]`.

    The batch may be left out, and then the heads too.
    With fewer heads in `key` and `value`, each serves a group of consecutive heads of `query`.

    Args:
        mask: which keys each query sees, or floats to add to the scores. It broadcasts to those.
        causal: whether a query sees only the keys up to its own. The last query goes with the
            last key, as in a decoder whose keys start with those of earlier calls.
        window: of those keys, a query sees only the last so many.
        scale: by default, one over the square root of the number of features.
    """
    given = [as_tensor(x) for x in (query, key, value)]
    if len({x.ndim for x in given}) > 1 or given[0].ndim not in (2, 3, 4):
        raise error(f"attention takes three tensors of one rank, from 2 to 4, not {given}")
    leading = [1] * (4 - given[0].ndim)
    queries, keys, values = _floats(
        *(reshape(x, [*leading, *x.dims]) if leading else x for x in given)
    )
    scoring = library.Scoring(scale=None if scale is None else number(scale, "the scale"))
    if mask is not None:
        zero = np.zeros((), queries.dtype.numpy)
        bias = where(mask, zero, -np.inf) if dtype_of(mask) is DType.i1 else mask
        scoring["biases"] = [as_value(bias, queries.dtype)]
    if causal:
        count, total = given[0].shape[-2], given[1].shape[-2]
        scoring["positions"] = as_value(arange(total - count, total), DType.i64)
    if window is not None:
        if not causal or integer(window, "the window") < 1:
            raise error("a window is 1 or more keys, and needs causal=True")
        scoring["window"] = int(window)
    result = Tensor.of(library.attention(queries, keys, values, None, **scoring))
    return reshape(result, result.dims[len(leading) :]) if leading else result


def _floats(*operands: Operand) -> tuple[Value, ...]:
    dtype = common_dtype([as_tensor(operands[0]), *operands[1:]], floating=True)
    return tuple(as_value(x, dtype) for x in operands)
