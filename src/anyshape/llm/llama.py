"""The Llama family, written in `anyshape.ops`: Llama, Mistral, Qwen2, Qwen3 and SmolLM2.

    logits, cache = llama(tokens, cache)

It is a plain function of `n` new tokens, and of the keys and values of `past` earlier ones. Both
sizes are symbols, so one compile serves the prompt and every step after it. The cache is declared
as state, which turns each `concat` into a write in place.

Activations and the cache are f32. Weights stay as narrow as the checkpoint has them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import anyshape
from anyshape import ops
from anyshape.llm.config import Config

Tensor: TypeAlias = Any
Pair: TypeAlias = tuple[Tensor, Tensor]

EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


@dataclass(frozen=True)
class Layer:
    """One block of the decoder. `x` is `[1, n, width]`."""

    config: Config
    window: int | None
    weights: dict[str, Tensor]

    def __call__(self, x: Tensor, rotation: Pair, past: Pair) -> tuple[Tensor, Pair]:
        attended, present = self.attend(self.norm("input_layernorm", x), rotation, past)
        x = x + attended
        x = x + self.mlp(self.norm("post_attention_layernorm", x))
        return x, present

    def attend(self, x: Tensor, rotation: Pair, past: Pair) -> tuple[Tensor, Pair]:
        query = self.split_heads(self.linear("self_attn.q_proj", x))
        key = self.split_heads(self.linear("self_attn.k_proj", x))
        value = self.split_heads(self.linear("self_attn.v_proj", x))
        if self.config.normalizes_heads:
            query = self.norm("self_attn.q_norm", query)
            key = self.norm("self_attn.k_norm", key)
        query = ops.rotary_embedding(query, *rotation)
        key = ops.rotary_embedding(key, *rotation)

        past_keys, past_values = past
        keys = ops.concat([past_keys, key], axis=2)
        values = ops.concat([past_values, value], axis=2)
        mixed = ops.attention(query, keys, values, causal=True, window=self.window)
        return self.linear("self_attn.o_proj", self.merge_heads(mixed)), (keys, values)

    def mlp(self, x: Tensor) -> Tensor:
        gate = ops.silu(self.linear("mlp.gate_proj", x))
        return self.linear("mlp.down_proj", gate * self.linear("mlp.up_proj", x))

    def linear(self, name: str, x: Tensor) -> Tensor:
        y = x @ self.weights[f"{name}.weight"].T
        return y + self.weights[f"{name}.bias"] if name in self.config.biased else y

    def norm(self, name: str, x: Tensor) -> Tensor:
        return ops.rms_norm(x, self.weights[f"{name}.weight"], epsilon=self.config.epsilon)

    def split_heads(self, x: Tensor) -> Tensor:
        """Turns `[1, n, heads * size]` into `[1, heads, n, size]`."""
        _, n, features = x.shape
        size = self.config.head_size
        return ops.moveaxis(x.reshape(1, n, features // size, size), 2, 1)

    def merge_heads(self, x: Tensor) -> Tensor:
        _, heads, n, size = x.shape
        return ops.moveaxis(x, 1, 2).reshape(1, n, heads * size)


def trace_llama(config: Config, checkpoint: anyshape.Checkpoint) -> anyshape.Function:
    """Traces the model. Its weights are references into the checkpoint's files."""
    shapes = config.layer_shapes()
    hidden_type = f"f32[1, n, {config.width}]"
    rotation_type = (f"f32[n, {config.head_size // 2}]",) * 2
    past_type = (f"f32[1, {config.key_heads}, past, {config.head_size}]",) * 2

    def weight(name: str, *shape: int) -> Tensor:
        if (found := checkpoint.shape(name)) != shape:
            raise anyshape.CompileError(
                f"{name} has shape {list(found)}, but config.json implies {list(shape)}"
            )
        return checkpoint[name]

    # Weights are arguments, so all layers call one function, which is compiled once.
    @cache
    def layer_function(window: int | None, weight_types: tuple[str, ...]) -> anyshape.Function:
        @anyshape.function(hidden_type, rotation_type, past_type, weight_types)
        def layer(x: Tensor, rotation: Pair, past: Pair, weights: list[Tensor]) -> Any:
            return Layer(config, window, dict(zip(shapes, weights, strict=True)))(x, rotation, past)

        return layer

    def call_layer(index: int, x: Tensor, rotation: Pair, past: Pair) -> tuple[Tensor, Pair]:
        own = {f"model.layers.{index}.{name}": shape for name, shape in shapes.items()}
        layer = layer_function(config.windows[index], tuple(map(checkpoint.spec, own)))
        return layer(x, rotation, past, [weight(name, *shape) for name, shape in own.items()])

    cache_type = (past_type,) * len(config.windows)

    @anyshape.function("i64[n]", cache_type, where="n >= 1", state={"cache": 1})
    def llama(tokens: Tensor, cache: list[Pair]) -> tuple[Tensor, list[Pair]]:
        # A tied matrix is usually saved under the first name, but may be under either.
        is_renamed = config.is_tied and EMBEDDING not in checkpoint and OUTPUT in checkpoint
        table_shape = config.vocabulary_size, config.width
        embedding = weight(OUTPUT if is_renamed else EMBEDDING, *table_shape)
        output = embedding if config.is_tied else weight(OUTPUT, *table_shape)

        start = cache[0][0].shape[2]
        positions = ops.arange(start, start + tokens.shape[0])
        angles = positions[:, None] * ops.asarray(config.frequencies, dtype=ops.float32)
        rotation = ops.cos(angles), ops.sin(angles)

        x = ops.take(embedding, tokens, axis=0)[None].astype(ops.float32)
        next_cache: list[Pair] = []
        for index, past in enumerate(cache):
            x, present = call_layer(index, x, rotation, past)
            next_cache.append(present)

        # Only the last token's logits are wanted, which spares a prompt the largest product.
        scale = weight("model.norm.weight", config.width)
        last = ops.rms_norm(x[0, -1], scale, epsilon=config.epsilon)
        return last @ output.T, next_cache

    return llama
