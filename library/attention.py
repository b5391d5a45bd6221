"""Attention and its parts. Operands are `[batch, heads, positions, features]`.

`attention` is a product, a softmax and a product, which `fuse-attention` makes one kernel. Its
masks are computed from positions, so nothing of the size of the scores is stored.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypedDict, Unpack

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, equal, format_dims, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.reductions import reduced, row_of
from anyshape.dialects.relax.tensor_op import same_dtype
from anyshape.dialects.te import Expr, call
from anyshape.library.broadcasting import broadcast_reader
from anyshape.library.builder import build
from anyshape.library.checks import not_below, require_shape, shaped
from anyshape.library.manipulation import permute_dims
from anyshape.library.reductions import softmax
from anyshape.library.scalars import gathered, real
from anyshape.library.value import Value


class Scoring(TypedDict, total=False):
    """How the product of a query and a key becomes a score, in this order."""

    scale: float | None
    """By default it is one over the square root of the number of features."""
    softcap: float
    """Unless it is 0, a `tanh` keeps the scores within it."""
    biases: Sequence[Value]
    """Each broadcasts to `[batch, heads, queries, keys]`, and is added."""
    positions: Value | None
    """Makes it causal: each of the `[batch, queries]` sees only the keys up to its position."""
    window: int | None
    """Of those it sees only the last so many."""
    masked: float
    """The score of a masked key. By default it is `-inf`."""


def attention(
    query: Value, key: Value, value: Value, sinks: Value | None = None, **scoring: Unpack[Scoring]
) -> Value:
    """Averages the values, weighted by the softmax of each query's scores.

    With fewer heads in `key` and `value`, each serves a group of consecutive heads of `query`.
    `sinks` has a score for each head, which takes its share of the softmax but has no value.
    """
    weights = build.tensor(attention_weights(attention_scores(query, key, **scoring), sinks))
    dtype, group = same_dtype(query.type, value.type), _group_size(query, key)
    values = shaped("the value", value, [*key.shape[:3], None])

    def element(item: Dim, head: Dim, row: Dim, feature: Dim) -> Expr:
        def term(j: Dim) -> Expr:
            return weights[item, head, row, j] * te.widened(values[item, head // group, j, feature])

        return te.reduce("sum", weights.shape[3:], term)

    mixed = te.compute([*weights.shape[:3], values.shape[3]], element)
    return build.cast(build.compute("attend", mixed), dtype)


def attention_scores(query: Value, key: Value, **scoring: Unpack[Scoring]) -> Value:
    """Gives the `[batch, heads, queries, keys]` scores, of which `attention` takes the softmax."""
    products = build.tensor(_products(query, key))
    shape, dtype = products.shape, products.dtype
    scale, softcap = scoring.get("scale"), scoring.get("softcap")
    factor = _default_scale(query.shape[3], dtype) if scale is None else scale
    biases = [broadcast_reader("the bias", bias, shape) for bias in scoring.get("biases", ())]
    given, window = scoring.get("positions"), scoring.get("window")
    if window is not None and given is None:
        raise VerifyException("a window needs the positions of the queries")
    positions = given and broadcast_reader("the positions", given, [shape[0], shape[2]])

    def element(*at: Dim) -> Expr:
        score = products[at] * factor
        if softcap:
            score = call("tanh", score / softcap) * softcap
        for bias in biases:
            score = score + te.cast(bias(at), dtype)
        if positions is None:
            return score
        position, j = te.cast(positions([at[0], at[2]]), DType.i64), te.Index(at[3])
        is_seen = call("le", j, position)
        if window is not None:
            is_seen = call("and", is_seen, call("lt", position - window, j))
        return call("select", is_seen, score, scoring.get("masked", -math.inf))

    return build.compute("scores", te.compute(shape, element))


def attention_weights(scores: Value, sinks: Value | None = None) -> Value:
    """Takes the softmax of each row of scores, together with its head's sink if there is one."""
    if sinks is None:
        return softmax(scores)
    x, sink = build.tensor(scores), shaped("the sinks", sinks, scores.shape[1:2])
    highest = reduced("max", x, [3])
    peak = te.compute(
        highest.shape, lambda *at: call("maximum", highest[at], te.widened(sink[at[1]])), "peak"
    )
    exp = te.compute(x.shape, lambda *at: call("exp", x[at] - peak[row_of([3], at)]), "exp")
    total = reduced("sum", exp, [3])

    def share(*at: Dim) -> Expr:
        return 1 / (total[at] + call("exp", te.widened(sink[at[1]]) - peak[at]))

    shares = te.compute(total.shape, share, "share")
    weights = te.compute(x.shape, lambda *at: exp[at] * shares[row_of([3], at)])
    return build.compute("softmax", weights)


def _products(query: Value, key: Value) -> Value:
    require_shape("the query", query, [None] * 4)
    keys = shaped("the key", key, [query.shape[0], None, None, query.shape[3]])
    queries, group = build.tensor(query), _group_size(query, key)
    same_dtype(query.type, key.type)

    def element(item: Dim, head: Dim, row: Dim, j: Dim) -> Expr:
        def term(feature: Dim) -> Expr:
            shared = keys[item, head // group, j, feature]
            return te.widened(queries[item, head, row, feature]) * te.widened(shared)

        return te.reduce("sum", queries.shape[3:], term)

    return build.compute("products", te.compute([*queries.shape[:3], keys.shape[2]], element))


def _group_size(query: Value, key: Value) -> int:
    """Counts the heads of `query` that share one of `key`. Only fixed numbers of heads may."""
    heads, shared = query.shape[1].constant, key.shape[1].constant
    reason = f"{query.shape[1]} heads cannot share the keys of {key.shape[1]}"
    if not (heads and shared):
        build.require(equal(query.shape[1], key.shape[1]), reason)
        return 1
    if heads % shared:
        raise VerifyException(reason)
    return heads // shared


def _default_scale(features: Dim, dtype: DType) -> Expr | float:
    if (count := build.facts.resolve(features).constant) is not None:
        return 1 / math.sqrt(max(count, 1))
    return 1 / call("sqrt", call("maximum", real(build.facts.resolve(features), dtype), 1))


def split_heads(x: Value, heads: DimLike) -> Value:
    """Turns `[batch, positions, heads * features]` into `[batch, heads, positions, features]`."""
    require_shape("the input", x, [None] * 3)
    source, count = build.tensor(x), Dim.of(heads)
    batch, length, width = source.shape
    if count.constant is not None:
        not_below("the number of heads", count.constant, 1)
    build.require(at_most(1, count), "there are no heads")
    build.require(equal(width % count, 0), f"{width} features do not divide into {heads} heads")
    size = width // count

    def element(item: Dim, head: Dim, row: Dim, feature: Dim) -> Expr:
        return source[item, row, head * size + feature]

    return build.compute("split_heads", te.compute([batch, count, length, size], element))


def merge_heads(x: Value) -> Value:
    """Undoes `split_heads`."""
    batch, heads, length, size = x.shape
    return build.reshape(permute_dims(x, [0, 2, 1, 3]), [batch, length, heads * size])


def rotary_embedding(x: Value, cos: Value, sin: Value, *, interleaved: bool = False) -> Value:
    """Rotates pairs of features by angles whose last axis has one for each pair.

    The angles' other axes broadcast to those of `x`. With `n` angles, feature `i` is paired with
    `i + n`, or if `interleaved` with its neighbour. Those from `2 * n` on stay as they are.
    """
    if not (x.shape and cos.shape):
        raise VerifyException("a scalar has no pairs of features")
    require_shape("the sines", sin, cos.shape)
    pairs = build.facts.resolve(cos.shape[-1])
    reason = f"{pairs} angles are too many for {format_dims(x.shape)}"
    build.require(at_most(2 * pairs, x.shape[-1]), reason)
    source = build.tensor(x)
    cosine, sine = (broadcast_reader("the angles", y, [*x.shape[:-1], pairs]) for y in (cos, sin))

    def element(*at: Dim) -> Expr:
        *row, i = at

        def rotate(pair: Dim, partner: Dim, sign: Expr | int) -> Expr:
            own, other = te.widened(source[at]), te.widened(source[*row, partner])
            along, across = (te.cast(read([*row, pair]), own.dtype) for read in (cosine, sine))
            return te.cast(own * along + other * across * sign, x.dtype)

        if interleaved:
            side = 2 * (i % 2) - 1
            rotated = rotate(i // 2, i - side, real(side, x.dtype.computed))
        else:
            first, second = rotate(i, i + pairs, -1), rotate(i - pairs, i - pairs, 1)
            rotated = te.When(at_most(i + 1, pairs), first, second)
        if source.shape[-1] == 2 * pairs:
            return rotated
        return te.When(at_most(i + 1, 2 * pairs), rotated, source[at])

    return build.compute("rotary", te.compute(source.shape, element))


def extend_cache(past: Value, new: Value, lengths: Value, capacity: Dim) -> Value:
    """Gives each item the first of its `past` rows, by `lengths`, and then its `new` ones.

    Zeros fill the result up to `capacity` rows.
    """
    batch, heads, _, size = new.shape
    same_dtype(past.type, new.type)
    kept = shaped("the past", past, [batch, heads, None, size])
    starts, added = shaped("the lengths", lengths, [batch]), build.tensor(new)
    count, capacity = added.shape[2], build.facts.resolve(capacity)
    build.require(at_most(count, capacity), f"{count} new rows do not fit in {capacity}")

    def element(item: Dim, head: Dim, row: Dim, feature: Dim) -> Expr:
        def joined_at(start: Dim) -> Expr:
            is_new, zero = at_most(row + 1, start + count), te.const(0, new.dtype)
            later = te.When(is_new, added[item, head, row - start, feature], zero)
            return te.When(at_most(row + 1, start), kept[item, head, row, feature], later)

        return gathered("k", starts[item], minimum(kept.shape[2], capacity - count) + 1, joined_at)

    shape = [*added.shape[:2], capacity, added.shape[3]]
    return build.compute("extend_cache", te.compute(shape, element))
