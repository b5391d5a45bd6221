"""The layers of a transformer, which the array API standard does not have."""

from __future__ import annotations

from numbers import Real

from anyshape.dialects.dtypes import DType
from anyshape.frontend.python.arguments import integer, kind_of
from anyshape.frontend.python.creation import arange
from anyshape.frontend.python.elementwise import apply
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import Operand, as_tensor, as_value, common_dtype
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.library import activations, normalization
from anyshape.library import attention as library
from anyshape.library.checks import require_shape
from anyshape.library.value import Value


@operation
def silu(x: Operand, /) -> Tensor:
    """`x * sigmoid(x)`."""
    return apply(activations.swish, x, floating=True)


@operation
def rms_norm(x: Operand, scale: Operand, /, *, epsilon: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, where the mean is along the last axis."""
    epsilon = _number(epsilon, "epsilon")
    return Tensor.of(normalization.layer_norm(*_floats(x, scale), epsilon=epsilon, centered=False))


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
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, of `[batch, heads, positions, features]`.

    With fewer heads in `key` and `value`, each serves a group of consecutive heads of `query`.

    Args:
        causal: whether a query sees only the keys up to its own. The last query goes with the
            last key, as in a decoder whose keys start with those of earlier calls.
        window: of those keys, a query sees only the last so many.
        scale: by default, one over the square root of the number of features.
    """
    queries, keys, values = _floats(query, key, value)
    require_shape("the query", queries, [None] * 4)
    require_shape("the key", keys, [None] * 4)
    scoring = library.Scoring(scale=None if scale is None else _number(scale, "the scale"))
    if causal:
        count, total = as_tensor(query).shape[2], as_tensor(key).shape[2]
        scoring["positions"] = as_value(arange(total - count, total), DType.i64)
    if window is not None:
        if not causal or integer(window, "the window") < 1:
            raise error("a window is 1 or more keys, and needs causal=True")
        scoring["window"] = int(window)
    return Tensor.of(library.attention(queries, keys, values, None, **scoring))


def _floats(*operands: Operand) -> tuple[Value, ...]:
    dtype = common_dtype([as_tensor(x) for x in operands], floating=True)
    return tuple(as_value(x, dtype) for x in operands)


def _number(value: object, what: str) -> float:
    if not isinstance(value, Real):
        raise error(f"{what} must be a constant number, not {kind_of(value)}")
    return float(value)
