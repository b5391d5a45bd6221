"""A transformer encoder of MiniLM's shape with seeded weights, for anyshape and for torch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import anyshape
from anyshape import ops

EPSILON = 1e-12
MASKED = -1e30


def layer_norm(x: Any, scale: Any, shift: Any) -> Any:
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    variance = ops.mean(centred * centred, axis=-1, keepdims=True)
    return centred / ops.sqrt(variance + EPSILON) * scale + shift


def gelu(x: Any) -> Any:
    return x * (ops.erf(x * math.sqrt(0.5)) + 1) * 0.5


@dataclass(frozen=True)
class Encoder:
    """It takes token ids and a mask, both `i64[batch, length]`."""

    layers: int = 6
    hidden: int = 384
    heads: int = 12
    inner: int = 1536
    vocabulary: int = 30522
    positions: int = 512

    @cached_property
    def weights(self) -> dict[str, np.ndarray]:
        """Makes the weights. A product's matrix is `[outputs, inputs]`, as torch has it."""
        random, hidden = np.random.default_rng(0), self.hidden

        def normal(*shape: int) -> np.ndarray:
            return random.standard_normal(shape, np.float32) * np.float32(shape[-1] ** -0.5)

        made = {"words": normal(self.vocabulary, hidden), "places": normal(self.positions, hidden)}
        shapes = dict.fromkeys(("query", "key", "value", "mix"), (hidden, hidden))
        shapes |= {"up": (self.inner, hidden), "down": (hidden, self.inner)}
        for layer in range(self.layers):
            for name, shape in shapes.items():
                made |= {f"{name}{layer}": normal(*shape), f"{name}{layer}.bias": normal(shape[0])}
        for norm in range(2 * self.layers + 1):
            made |= {f"norm{norm}": 1 + normal(hidden), f"norm{norm}.bias": normal(hidden)}
        return made

    def feeds(self, batch: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(1)
        used = random.integers(length // 2 + 1, length + 2, (batch, 1))
        mask = (np.arange(length) < used).astype(np.int64)
        return random.integers(0, self.vocabulary, (batch, length)), mask

    def traced(self) -> anyshape.Function:
        weights, depth = self.weights, self.hidden // self.heads

        def linear(x: Any, name: str) -> Any:
            return x @ weights[name].T.copy() + weights[f"{name}.bias"]

        def norm(x: Any, number: int) -> Any:
            return layer_norm(x, weights[f"norm{number}"], weights[f"norm{number}.bias"])

        @anyshape.function("i64[batch, length]", "i64[batch, length]")
        def encoder(ids: Any, mask: Any) -> Any:
            batch, length = ids.shape

            def heads(x: Any) -> Any:
                return ops.permute_dims(x.reshape(batch, length, self.heads, depth), (0, 2, 1, 3))

            words, places = (ops.asarray(weights[name]) for name in ("words", "places"))
            x = norm(words[ids] + places[ops.arange(length)], 0)
            bias = ((1 - ops.astype(mask, ops.float32)) * MASKED).reshape(batch, 1, 1, length)
            for i in range(self.layers):
                q, k, v = (heads(linear(x, f"{name}{i}")) for name in ("query", "key", "value"))
                mixed = ops.softmax(q @ ops.matrix_transpose(k) * depth**-0.5 + bias) @ v
                mixed = ops.permute_dims(mixed, (0, 2, 1, 3)).reshape(batch, length, self.hidden)
                x = norm(linear(mixed, f"mix{i}") + x, 2 * i + 1)
                x = norm(linear(gelu(linear(x, f"up{i}")), f"down{i}") + x, 2 * i + 2)
            return x

        return encoder

    def for_torch(self, device: str) -> Callable[[Any, Any], Any]:
        """Gives the encoder in torch's fused operators, without the overhead of its modules."""
        import torch
        from torch.nn import functional

        weights = {name: torch.from_numpy(array).to(device) for name, array in self.weights.items()}
        hidden, heads, layers = self.hidden, self.heads, self.layers

        def linear(x: Any, name: str) -> Any:
            return functional.linear(x, weights[name], weights[f"{name}.bias"])

        def norm(x: Any, name: str) -> Any:
            return functional.layer_norm(
                x, (hidden,), weights[name], weights[f"{name}.bias"], EPSILON
            )

        def encoder(ids: Any, mask: Any) -> Any:
            batch, length = ids.shape
            x = functional.embedding(ids, weights["words"]) + weights["places"][:length]
            x, bias = norm(x, "norm0"), ((1 - mask.float()) * MASKED).view(batch, 1, 1, length)
            for i in range(layers):
                q, k, v = (
                    linear(x, f"{name}{i}").view(batch, length, heads, -1).transpose(1, 2)
                    for name in ("query", "key", "value")
                )
                mixed = functional.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2)
                x = linear(mixed.reshape(batch, length, hidden), f"mix{i}") + x
                x = norm(x, f"norm{2 * i + 1}")
                x = linear(functional.gelu(linear(x, f"up{i}")), f"down{i}") + x
                x = norm(x, f"norm{2 * i + 2}")
            return x

        return encoder
