"""Layer normalisation of a residual sum, and of a sum of embeddings."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import supported
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node, Results
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.creation import full
from anyshape.library.indexing import embedding
from anyshape.library.linalg import add_bias, add_broadcast
from anyshape.library.normalization import layer_norm, layer_statistics
from anyshape.library.quantization import dequantize
from anyshape.library.reductions import reduce
from anyshape.library.value import Value

_SKIP_OUTPUTS = "output mean?:float inv_std_var?:float input_skip_bias_sum?"


def _normalized(
    node: Node, x: Value, gamma: Value, beta: Value | None, centered: bool = True
) -> Value:
    require_shape("gamma", gamma, x.shape[-1:])
    if beta is not None:
        require_shape("beta", beta, x.shape[-1:])
    return layer_norm(x, gamma, beta, epsilon=node.get("epsilon"), centered=centered)


@contrib("SkipLayerNormalization", "input skip gamma beta? bias?", _SKIP_OUTPUTS, epsilon=1e-12)
@contrib("SkipSimplifiedLayerNormalization", "input skip gamma bias?", _SKIP_OUTPUTS, epsilon=1e-12)
def _skip_layer_norm(node: Node) -> Results:
    x, skip, gamma = node.inputs[:3]
    centered = node.op_type == "SkipLayerNormalization"
    beta, bias = (node.optional(3), node.optional(4)) if centered else (None, node.optional(3))
    if len(x.shape) < 2:
        raise VerifyException(f"the input needs two axes or more, but is {x.type}")
    # Only the batch broadcasts.
    require_shape("skip", skip, [*[None] * (len(skip.shape) - 2), *x.shape[-2:]])
    total = add_broadcast(add_bias(x, bias), skip, "skip")
    statistics = [None, None]
    if node.wants(1) or node.wants(2):
        statistics = layer_statistics(total, -1, node.get("epsilon"), centered)
    return [_normalized(node, total, gamma, beta, centered), *statistics, total]


@contrib(
    "EmbedLayerNormalization",
    "input_ids:int segment_ids?:int word_embedding position_embedding segment_embedding?"
    " gamma beta mask?:int position_ids?:int",
    "output mask_index?:int embedding_sum?",
    epsilon=1e-12,
    mask_index_type=1,
)
def _embed_layer_norm(node: Node) -> Results:
    supported(node, "mask_index_type", 0, 1)
    return _embedded(node, node.optional(8), lambda _, x: x)


@contrib(
    "QEmbedLayerNormalization",
    "input_ids:int segment_ids?:int word_embedding_quant:int position_embedding_quant:int"
    " segment_embedding?:int gamma_quant:int beta_quant:int mask?:int word_embedding_scale"
    " position_embedding_scale segment_embedding_scale? gamma_scale beta_scale"
    " word_embedding_zero_point:int position_embedding_zero_point:int"
    " segment_embedding_zero_point?:int gamma_zero_point:int beta_zero_point:int",
    "layernorm_out mask_index_out?:int",
    epsilon=1e-12,
)
def _quantized_embed_layer_norm(node: Node) -> Results:
    def as_floats(position: int, x: Value) -> Value:
        scale, zero = node.optional(position + 6), node.optional(position + 11)
        if scale is None or zero is None:
            raise VerifyException("segment_embedding needs a scale and a zero point")
        return dequantize(x, scale, zero)

    return _embedded(node, None, as_floats)[:2]


def _embedded(
    node: Node, position_ids: Value | None, as_floats: Callable[[int, Value], Value]
) -> list[Value]:
    """`as_floats` takes the position of an input, and the part of it that is read."""
    ids, words, positions = map(node.required, (0, 2, 3))
    segment_ids, segments, mask = map(node.optional, (1, 4, 7))
    require_shape("input_ids", ids, [None, None])
    length, total = ids.shape[1], as_floats(2, embedding(words, ids))
    require_shape("position_embedding", positions, [None, total.shape[2]])
    if position_ids is None:
        reason = f"position_embedding has {positions.shape[0]} rows, for {length} tokens"
        build.require(at_most(length, positions.shape[0]), reason)
        placed = build.window(positions, 0, Dim.of(0), length)
    else:
        require_shape("position_ids", position_ids, [None, length])
        placed = embedding(positions, position_ids)
    total = add_broadcast(total, as_floats(3, placed), "position_ids")
    if segment_ids and segments:
        require_shape("segment_ids", segment_ids, ids.shape)
        require_shape("segment_embedding", segments, [None, total.shape[2]])
        total = total + as_floats(4, embedding(segments, segment_ids))
    elif segment_ids or segments:
        raise VerifyException("segment_ids and segment_embedding must be given together")
    gamma, beta = (as_floats(position, node.required(position)) for position in (5, 6))
    return [_normalized(node, total, gamma, beta), _token_counts(ids, mask), total]


def _token_counts(ids: Value, mask: Value | None) -> Value:
    if mask is None:
        return full(ids.shape[:1], 0, DType.i32)
    require_shape("mask", mask, ids.shape)
    return reduce("sum", build.cast(build.elementwise("eq", mask, 1), DType.i32), [1])
