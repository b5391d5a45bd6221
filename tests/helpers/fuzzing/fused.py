"""Steps with ONNX Runtime's fused ops. `ms.Op` is short for `com.microsoft.Op`."""

import numpy as np
from tests.helpers.fuzzing.graph import fixed, require, size
from tests.helpers.fuzzing.images import any_window
from tests.helpers.fuzzing.steps import weights


def gelu(g, x):
    require(x.rank and x.is_float and x.dtype != np.float64)
    if g.chance(0.3):
        return g.op("ms.QuickGelu", x, alpha=g.choice([1.0, 1.75]))
    return g.op(g.choice(["ms.BiasGelu", "ms.FastGelu"]), x, g.like(x.dtype, x.shape[-1:]))


def norm(g, x):
    require(x.rank > 1 and x.is_float and x.dtype != np.float64)
    scale, bias = (g.like(x.dtype, x.shape[-1:]) for _ in range(2))
    if g.chance(0.3):
        return g.op("SimplifiedLayerNormalization", x, scale, axis=-1, epsilon=2**-10)
    skip = g.like(x.dtype, g.choice([x.shape, x.shape[-2:]]))
    if g.chance(0.5):
        return g.op("ms.SkipSimplifiedLayerNormalization", x, skip, scale, epsilon=2**-10)
    return g.op("ms.SkipLayerNormalization", x, skip, scale, bias, epsilon=2**-10)


def matmul(g, x):
    require(x.rank > 1 and x.is_float and x.dtype != np.float64)
    flips = {"transA": g.randint(0, 1), "transB": g.randint(0, 1)}
    depth = x.shape[-1 - flips["transA"]]
    shape = [*g.choice([[], x.shape[:-2]]), *[depth, g.any_size()][:: 1 - 2 * flips["transB"]]]
    b = weights(g, x.dtype, shape, depth)
    return g.op("ms.FusedMatMul", x, b, alpha=g.choice([1.0, 0.25]), **flips)


def convolution(g, x):
    require(x.rank in (3, 4) and x.dtype == np.float32 and (channels := fixed(x.shape[1])))
    window, filters = any_window(g, x.rank - 2) | {"group": 1}, g.choice([1, 3, 8, 17])
    w = weights(g, x.dtype, [filters, channels, *window["kernel_shape"]], 9 * channels, 0.9)
    operands = [x, w, g.fresh(x.dtype, [filters])]
    operands += [g.like(x.dtype, g.op("Conv", *operands, **window).shape)] * g.randint(0, 1)
    return g.op("ms.FusedConv", *operands, activation=g.choice(["Relu", "Tanh"]), **window)


def at_least_one(sizes, most):
    return tuple(min(max(n, 1), most) for n in size(sizes))


def _tokens(g, batch, length, width, dtype):
    return g.fresh(dtype, [batch, length, width], weight=0)


def multi_head_attention(g, _):
    batch, queries, keys = map(at_least_one, g.sample(g.symbols, 3), (3, 70, 300))
    heads, dtype = g.randint(1, 3), g.choice([np.float32, np.float32, np.float16])
    depth, width = (heads * g.choice([1, 4, 8, 17]) for _ in range(2))
    sizes = (queries, depth), (keys, depth), (keys, width)
    operands = [_tokens(g, batch, *each, dtype) for each in sizes]
    if g.chance(0.6):
        ends = (
            g.numbers.integers(0, n, (b, 1), endpoint=True)
            for b, n in zip(batch, keys, strict=True)
        )
        masks = (np.int32(np.arange(n) < end) for n, end in zip(keys, ends, strict=True))
        operands += [None, g.input(masks)]
    return g.op("ms.MultiHeadAttention", *operands, num_heads=heads)


def cached_attention(g, new_k, new_v, past_k, past_v):
    """Gives the output, and the present keys and values."""
    (batch, shared, past, depth), count = past_k.shape, new_k.shape[1]
    heads, totals = fixed(shared) * g.randint(1, 3), np.int32(past) + np.int32(count)
    q = _tokens(g, batch, count, heads * fixed(depth), new_k.dtype)
    last = g.input(np.full(b, total - 1) for b, total in zip(batch, totals, strict=True))
    return g.op(
        "ms.GroupQueryAttention",
        *(q, new_k, new_v, past_k, past_v, last, g.input(totals)),
        num_heads=heads,
        kv_num_heads=fixed(shared),
        local_window_size=g.choice([-1, -1, 1, 5, 40]),
        outputs=3,
    )


def group_query_attention(g, _):
    batch, count, past = g.sample(g.symbols, 3)
    batch, count = g.choice([at_least_one(batch, 3), 1]), g.choice([at_least_one(count, 70), 1])
    heads, depth, past = g.randint(1, 2), g.choice([2, 8, 17]), tuple(min(n, 300) for n in past)
    new = [_tokens(g, batch, count, heads * depth, np.float32) for _ in "kv"]
    pasts = [g.fresh(np.float32, [batch, heads, past, depth], weight=0) for _ in "kv"]
    y, *presents = cached_attention(g, *new, *pasts)
    g.values.extend(presents)
    return y


def rotary_embedding(g, _):
    batch, length, half = at_least_one(g.symbols[0], 3), g.symbols[1], g.choice([1, 3, 8, 9])
    x = g.fresh(np.float32, [batch, g.randint(1, 3), length, 2 * half], weight=0)
    positions = g.input(g.numbers.integers(0, 7, each) for each in zip(batch, length, strict=True))
    tables = [g.fresh(np.float32, [7, half], 0.7) for _ in range(2)]
    return g.op("ms.RotaryEmbedding", x, positions, *tables, interleaved=g.randint(0, 1))


STEPS = [gelu, norm, norm, matmul, convolution]
STEPS += [multi_head_attention, group_query_attention, rotary_embedding]
