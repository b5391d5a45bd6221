"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` use for inference."""

from __future__ import annotations

import math
from typing import Any

from anyshape.dialects.dtypes import DType
from anyshape.frontend.torch.node import Node, converts
from anyshape.library import activations, attention, slicing
from anyshape.library.builder import build
from anyshape.library.elementwise import where
from anyshape.library.linalg import matrix_transpose
from anyshape.library.manipulation import expand_dims
from anyshape.library.normalization import layer_norm
from anyshape.library.reductions import reduce
from anyshape.library.value import Value, scalar

_PADDING_MASK = 1


def _linear(node: Node, x: Value, weight: Value, bias: Value) -> Value:
    return node.computed(x) @ matrix_transpose(node.computed(weight)) + node.computed(bias)


def _attended(node: Node, inputs: list[Value], heads: int) -> tuple[Value, Value | None]:
    """Gives the projected result, and the weights if they are asked for."""
    weights, biases = (slicing.split(node.get(name), 3) for name in ("qkv_weight", "qkv_bias"))
    projections = zip(inputs, weights, biases, strict=True)
    query, key, value = (attention.split_heads(_linear(node, *x), heads) for x in projections)
    scoring = attention.Scoring()
    if (mask := node.get("mask")) is not None:
        # These ops hide a key wherever the mask is not 0, whatever its type.
        mask = where(build.cast(mask, DType.i1), scalar(-math.inf, DType.f32), 0)
        is_padding = node.get("mask_type") == _PADDING_MASK and len(mask.shape) == 2
        scoring["biases"] = [expand_dims(mask, [1, 2]) if is_padding else mask]
    mixed = attention.merge_heads(attention.attention(query, key, value, **scoring))
    y = _linear(node, mixed, node.get("proj_weight"), node.get("proj_bias"))
    if not (node.get("need_weights") and node.wants(1)):
        return y, None
    shares = attention.attention_weights(attention.attention_scores(query, key, **scoring))
    return y, reduce("mean", shares, [1]) if node.get("average_attn_weights") else shares


@converts("_native_multi_head_attention")
def _multi_head_attention(node: Node, *arguments: Any) -> Any:
    return _attended(node, [*arguments[:3]], node.get("num_head"))


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(node: Node, x: Value, *_: Any) -> Value:
    def normalized(x: Value, number: int) -> Value:
        weight, bias = node.get(f"norm_weight_{number}"), node.get(f"norm_bias_{number}")
        return layer_norm(x, node.computed(weight), bias, epsilon=node.get("eps"))

    def attend(x: Value) -> Value:
        return _attended(node, [x] * 3, node.get("num_heads"))[0]

    def feed_forward(x: Value) -> Value:
        y = _linear(node, x, node.get("ffn_weight_1"), node.get("ffn_bias_1"))
        y = activations.gelu(y) if node.get("use_gelu") else build.elementwise("relu", y)
        return _linear(node, y, node.get("ffn_weight_2"), node.get("ffn_bias_2"))

    x = node.computed(x)
    for number, block in enumerate((attend, feed_forward), 1):
        is_first = node.get("norm_first")
        x = x + block(normalized(x, number)) if is_first else normalized(x + block(x), number)
    return x
