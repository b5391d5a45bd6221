"""Causal attention over a key and value cache that grows. One compile serves every step."""

import numpy as np

import anyshape
from anyshape import ops, te

NEW, PAST = "f32[heads, new, d]", "f32[heads, past, d]"


@anyshape.function(NEW, NEW, NEW, PAST, PAST)
def attend(
    q: te.Tensor, k: te.Tensor, v: te.Tensor, past_k: te.Tensor, past_v: te.Tensor
) -> tuple[te.Tensor, ...]:
    _, past, d = past_k.shape
    keys, values = ops.concat([past_k, k], axis=1), ops.concat([past_v, v], axis=1)
    s = q @ keys.mT / ops.sqrt(d)
    masked = te.compute(s.shape, lambda h, i, j: te.select(j <= past + i, s[h, i, j], -np.inf))
    return ops.softmax(masked) @ values, keys, values


if __name__ == "__main__":
    cache = [np.zeros((2, 0, 8), np.float32)] * 2
    for tokens in (5, 1, 1):
        q, k, v = np.random.default_rng(0).standard_normal((3, 2, tokens, 8), np.float32)
        out, *cache = attend(q, k, v, *cache)
        print(f"output {out.shape}, cache {cache[0].shape}")
