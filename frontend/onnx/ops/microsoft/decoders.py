"""Attention with grouped heads and a cache, and rotary embedding: the ops of Llama and its kin."""

from __future__ import annotations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import dim
from anyshape.dialects.dim import Dim, at_most, equal
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import integer, supported
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node, Results
from anyshape.frontend.onnx.tensors import UnsupportedError
from anyshape.library.attention import (
    Scoring,
    attention,
    attention_scores,
    attention_weights,
    extend_cache,
    merge_heads,
    rotary_embedding,
    split_heads,
)
from anyshape.library.builder import build
from anyshape.library.checks import one_number, require_shape
from anyshape.library.creation import full
from anyshape.library.elementwise import maximum, minimum, where
from anyshape.library.indexing import embedding
from anyshape.library.manipulation import expand_dims
from anyshape.library.normalization import layer_norm
from anyshape.library.reductions import reduce
from anyshape.library.slicing import split
from anyshape.library.value import Value


@contrib(
    "RotaryEmbedding",
    "input position_ids:int cos_cache sin_cache",
    "output",
    interleaved=0,
    num_heads=0,
    rotary_embedding_dim=0,
    is_packed_batching=0,
    scale=1.0,
)
def _rotary_embedding(node: Node) -> Value:
    given, positions, cos, sin = node.inputs
    supported(node, "scale", 1.0)
    # This only lifts ONNX Runtime's limit on the length. Here each position is checked instead.
    supported(node, "is_packed_batching", 0, 1)
    heads, rotated = (integer(node, n, least=0) for n in ("num_heads", "rotary_embedding_dim"))
    if rotated % 2:
        raise VerifyException(f"rotary_embedding_dim must be even, but is {rotated}")
    require_shape("cos_cache", cos, [None, None])
    if len(given.shape) == 4:
        x = given
    elif heads or not rotated:
        require_shape("the input", given, [None] * 3)
        x = split_heads(given, heads or given.shape[2] // dim.maximum(2 * cos.shape[1], 1))
    else:
        raise VerifyException("rotary_embedding_dim needs num_heads")
    if not rotated or cos.shape[1].constant not in (rotated // 2, None):
        reason = "cos_cache must be half as wide as a head, or as rotary_embedding_dim"
        build.require(equal(2 * cos.shape[1], x.shape[3]), reason)
    if rotated:
        require_shape("sin_cache", sin, cos.shape)
        cos, sin = (_with_rows_of(rotated // 2, table) for table in (cos, sin))
    if len(positions.shape) < 2:
        positions = _counted_from(build.reshape(positions, [1]), x.shape[2])
    else:
        require_shape("position_ids", positions, [x.shape[0], x.shape[2]])
    interleaved = bool(supported(node, "interleaved", 0, 1))
    y = rotary_embedding(x, *_angles(cos, sin, positions), interleaved=interleaved)
    return y if x is given else build.reshape(merge_heads(y), given.shape)


def _with_rows_of(width: int, table: Value) -> Value:
    """ONNX Runtime steps through a wider table's memory by `width`, and not by its rows."""
    rows, given = table.shape
    if given == width:
        return table
    build.require(at_most(width, given), "cos_cache is narrower than half of rotary_embedding_dim")
    used = build.window(build.reshape(table, [rows * given]), 0, Dim.of(0), rows * width)
    return build.reshape(used, [rows, width])


def _counted_from(starts: Value, length: Dim) -> Value:
    return expand_dims(build.cast(starts, DType.i64), [1]) + build.iota(length)


def _angles(cos: Value, sin: Value, positions: Value) -> list[Value]:
    """Looks up the cosines and sines of `[batch, length]` positions, for all heads alike."""
    require_shape("sin_cache", sin, cos.shape)
    return [embedding(table, expand_dims(positions, [1])) for table in (cos, sin)]


@contrib(
    "GroupQueryAttention",
    "query key? value? past_key?:any past_value?:any seqlens_k:int total_sequence_length:int"
    " cos_cache? sin_cache? position_ids?:int attention_bias? head_sink? k_scale?:float"
    " v_scale?:float q_norm_weight? k_norm_weight? query_seqlens?:int",
    "output present_key? present_value? output_qk?",
    num_heads=int,
    kv_num_heads=int,
    scale=0.0,
    softcap=0.0,
    causal=1,
    local_window_size=-1,
    smooth_softmax=-1,
    qk_output=0,
    do_rotary=0,
    rotary_interleaved=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=float | None,
    k_norm_epsilon=float | None,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
    sliding_window_cache=0,
)
def _group_query_attention(node: Node) -> Results:
    """Each item of the batch has a length of its own, in a cache that may have room for more."""
    for name in ("k_quant_type", "v_quant_type"):
        supported(node, name, "NONE")
    for name in ("kv_cache_bit_width", "sliding_window_cache"):
        supported(node, name, 0)
    if node.optional(12) or node.optional(13):
        raise UnsupportedError("the inputs k_scale and v_scale are not supported")
    query, key, value = _by_heads(node)
    batch, _, count, size = query.shape
    past_key, past_value = node.optional(3), node.optional(4)
    if bool(past_key) != bool(past_value):
        raise VerifyException("past_key and past_value must be given together")
    empty = full([batch, key.shape[1], 0, size], 0, key.dtype)
    past_key, past_value = past_key or empty, past_value or empty
    require_shape("past_key", past_key, [batch, key.shape[1], None, size])
    require_shape("past_value", past_value, past_key.shape)

    keys = one_number("total_sequence_length", node.required(6))
    build.require(at_most(count, keys), "total_sequence_length is less than the query's length")
    lengths = _per_item("seqlens_k", node.required(5), batch) + 1
    valid = node.optional(16)
    starts = maximum(lengths - (_per_item("query_seqlens", valid, batch) if valid else count), 0)
    # A layer that shares another's cache has no keys of its own: the past has them already.
    cached = starts if key.shape[2] == count else starts + (count - key.shape[2])
    fits = (cached <= past_key.shape[2]) & (lengths <= keys) & (lengths >= dim.minimum(count, 1))
    build.require_true(fits, "seqlens_k does not fit the past and total_sequence_length")
    if supported(node, "do_rotary", 0, 1):
        query, key = _rotated(node, query, key, starts, keys)

    capacity = dim.maximum(keys, past_key.shape[2])
    pairs = (past_key, key), (past_value, value)
    presents = [extend_cache(past, new, cached, capacity) for past, new in pairs]
    key, value = (build.window(x, 2, Dim.of(0), keys) for x in presents)
    sinks, scoring = _sinks(node, query), _scoring(node, count, keys, starts, lengths)
    output = merge_heads(attention(query, key, value, sinks, **scoring))
    return [output, *presents, _qk_output(node, query, key, sinks, scoring)]


def _by_heads(node: Node) -> list[Value]:
    """Gives the query, the key and the value, the first two normalised if they have weights."""
    heads, shared = (integer(node, name, least=1) for name in ("num_heads", "kv_num_heads"))
    query, key, value = node.inputs[0], node.optional(1), node.optional(2)
    if key is None and value is None:
        require_shape("the packed query", query, [None] * 3)
        size = query.shape[2] // (heads + 2 * shared)
        query, key, value = split(query, [heads * size, shared * size, shared * size], axis=2)
    if key is None or value is None:
        raise VerifyException("key and value must be given together")
    parts = [split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)]
    batch, _, count, size = parts[0].shape
    require_shape("by heads, the key", parts[1], [batch, shared, None, size])
    require_shape("by heads, the value", parts[2], parts[1].shape)
    new = parts[1].shape[2]
    if not build.tie(new, count, reason := "the key must be as long as the query, or empty"):
        build.require(equal(new * (new - count), 0), reason)
    for position, name in enumerate("qk"):
        if (weight := node.optional(14 + position)) is not None:
            require_shape(f"{name}_norm_weight", weight, [size])
            epsilon = node.get(f"{name}_norm_epsilon", node.get("qk_norm_epsilon"))
            parts[position] = layer_norm(parts[position], weight, epsilon=epsilon, centered=False)
    return parts


def _per_item(what: str, numbers: Value, batch: Dim) -> Value:
    """Older exports give these as a column."""
    build.require(equal(numbers.type.count, batch), f"{what} needs a number for each item")
    return build.cast(build.reshape(numbers, [batch]), DType.i64)


def _rotated(node: Node, query: Value, key: Value, starts: Value, keys: Dim) -> list[Value]:
    cos, sin, given = map(node.optional, (7, 8, 9))
    if not (cos and sin):
        raise VerifyException("do_rotary needs cos_cache and sin_cache")
    batch, _, count, _ = query.shape
    if given is None:
        positions = _counted_from(starts, count)
    else:
        require_shape("position_ids", given, [batch, count])
        # A first prompt counts on from the first position, whatever the others say.
        corner = build.slices(given, {0: (0, 1, 1), 1: (0, 1, 1)})
        first = reduce("sum", corner, [0, 1]) + build.iota(count)
        positions = where(build.elementwise("eq", count, keys), first, given)
    angles = _angles(cos, sin, positions)
    interleaved = bool(supported(node, "rotary_interleaved", 0, 1))

    def rotated(x: Value) -> Value:
        own = (build.window(y, 2, Dim.of(0), x.shape[2]) for y in angles)
        return rotary_embedding(x, *own, interleaved=interleaved)

    return [rotated(query), rotated(key)]


def _sinks(node: Node, query: Value) -> Value | None:
    is_smooth = supported(node, "smooth_softmax", -1, 0, 1) == 1
    if (given := node.optional(11)) is not None:
        return given
    return full(query.shape[1:2], 0, query.dtype) if is_smooth else None


def _scoring(node: Node, queries: Dim, keys: Dim, starts: Value, lengths: Value) -> Scoring:
    causal, window = bool(supported(node, "causal", 0, 1)), node.get("local_window_size")
    if window < 1 or not causal:
        supported(node, "local_window_size", -1)
    if (bias := node.optional(10)) is not None:
        require_shape("attention_bias", bias, [None, None, queries, keys])
    # No query sees past its item's last key, not even one that is padding.
    last = expand_dims(lengths - 1, [1])
    return Scoring(
        scale=node.get("scale") or None,
        softcap=node.get("softcap"),
        biases=[bias] if bias else [],
        positions=minimum(_counted_from(starts, queries), last) if causal else last,
        window=window if window > 0 else None,
    )


def _qk_output(
    node: Node, query: Value, key: Value, sinks: Value | None, scoring: Scoring
) -> Value | None:
    if not (supported(node, "qk_output", 0, 1, 2) and node.wants(3)):
        return None
    if node.get("qk_output") == 2:
        return attention_weights(attention_scores(query, key, **scoring), sinks)
    return attention_scores(query, key, **scoring | Scoring(masked=0))
