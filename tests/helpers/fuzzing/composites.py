"""Fused and quantised ops, written in plain ones, so that the oracle knows where they round.

`op(kind, *operands, **attributes)` runs a plain op, with its rounding errors.
"""

import numpy as np


def _rounded(op, x):
    return op("Sum", np.asarray(x, np.float32))


def _plus(x, bias):
    return x if bias is None else x + bias


def _gelu(op, x, bias=None, *, approximate):
    return op("Gelu", _plus(x, bias), approximate=approximate)


def _quick_gelu(op, x, alpha):
    return _rounded(op, x * op("Sigmoid", _rounded(op, x * alpha)))


def _rms_norm(op, x, scale, *, axis, epsilon):
    mean = op("ReduceMean", x * x, np.arange(axis % x.ndim, x.ndim))
    return _rounded(op, x / np.sqrt(mean + np.float32(epsilon)) * scale)


def _skip_norm(op, x, skip, scale, bias=None, *, epsilon, centered):
    total = op("Sum", x, skip)
    if centered:
        y = op("LayerNormalization", total, scale, bias, axis=-1, epsilon=epsilon)
    else:
        y = _rms_norm(op, total, scale, axis=-1, epsilon=epsilon)
    return y


def _fused_matmul(op, a, b, *, alpha, transA, transB):
    return op("MatMul", a.mT if transA else a, b.mT if transB else b) * np.float32(alpha)


def _fused_conv(op, x, w, bias=None, residual=None, *, activation, **window):
    y = op("Conv", x, w, bias, **window)
    return op(activation.decode(), y if residual is None else op("Sum", y, residual))


def _by_heads(x, heads):
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _attention(op, q, k, v, added=None, is_seen=True):
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = _rounded(op, op("MatMul", q, k.mT) * q.shape[3] ** -0.5)
    scores = scores if added is None else op("Sum", scores, added)
    shares = op("Softmax", np.where(is_seen, scores, np.float32(-np.inf)), axis=-1)
    y = op("MatMul", shares, v).swapaxes(1, 2)
    return y.reshape(*y.shape[:2], y.shape[2] * y.shape[3])


def _multi_head_attention(op, q, k, v, bias=None, mask=None, *, num_heads):
    added = None if mask is None else np.float32(np.where(mask > 0, 0, -10000))[:, None, None]
    return _attention(op, *(_by_heads(x, num_heads) for x in (q, k, v)), added)


def _group_query_attention(
    op, q, k, v, past_k, past_v, last, total, *, num_heads, kv_num_heads, local_window_size
):
    """Each item's past is as long as the cache."""
    k, v = (
        np.concatenate([past, _by_heads(new, kv_num_heads)], 2)
        for past, new in ((past_k, k), (past_v, v))
    )
    back = np.arange(past_k.shape[2], total)[:, None] - np.arange(total)
    is_seen = (back >= 0) & (back < (local_window_size if local_window_size > 0 else total))
    return [_attention(op, _by_heads(q, num_heads), k, v, None, is_seen), k, v]


def _rotary_embedding(op, x, positions, cos, sin, *, interleaved):
    cos, sin, half = cos[positions][:, None], sin[positions][:, None], cos.shape[1]
    first, second = np.s_[0::2, 1::2] if interleaved else np.s_[:half, half:]
    a, b, y = x[..., first], x[..., second], np.empty_like(x)
    y[..., first], y[..., second] = op("Sum", a * cos, -b * sin), op("Sum", b * cos, a * sin)
    return y


def _stft(op, signal, step, window, length, *, onesided):
    if signal.shape[1] < length:
        raise ValueError("the signal is shorter than a frame")
    frames = signal[:, np.arange(0, signal.shape[1] - length + 1, step)[:, None] + range(length)]
    frames = frames if window is None else frames * window[:, None]
    return op("DFT", frames, None, np.array(2), onesided=onesided, inverse=0)


def _real(codes, scale, zero=None):
    return (codes.astype(np.float32) - (0 if zero is None else zero.astype(np.float32))) * scale


def _codes(op, y, scale, zero):
    limits = np.iinfo(zero.dtype)
    return (np.rint(_rounded(op, y / scale)) + zero).clip(limits.min, limits.max).astype(zero.dtype)


def _unpacked(data, bits, count):
    parts = data[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & np.uint8(2**bits - 1)
    return parts.reshape(len(data), -1)[:, :count]


def _blocks(data, scales, zeros, bits, block, depth):
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros, bits, scales.shape[1])
    spread = (x.repeat(block, 1)[:, :depth] for x in (scales, zeros))
    return _real(_unpacked(data, bits, depth), *spread)


def _matmul_n_bits(op, a, data, scales, zeros, groups, bias, *, K, bits, block_size, **_):
    """At an `accuracy_level` of 4, the activations must be ones that bytes can hold."""
    y = op("MatMul", a, _blocks(data, scales, zeros, bits, block_size, K).T)
    return y if bias is None else op("Sum", y, bias)


def _gather_blocks(op, data, indices, scales, zeros=None, *, bits, block_size):
    return _blocks(data, scales, zeros, bits, block_size, data.shape[1] * 8 // bits)[indices]


def _sums(a, a_zero, b, b_zero):
    return (a.astype(float) - a_zero) @ (b.astype(float) - b_zero)


def _integer_to_float(op, a, b, a_scale, b_scale, a_zero, b_zero, bias=None):
    y = _rounded(op, _sums(a, a_zero, b, b_zero) * a_scale * b_scale)
    return y if bias is None else op("Sum", y, bias)


def _dynamic_matmul(op, a, b, b_scale, b_zero, bias=None):
    low, high = a.min(initial=0), a.max(initial=0)
    scale = (high - low) / np.float32(255) or np.float32(1)
    zero = np.rint(-low / scale)
    codes = (np.rint(a / scale) + zero).clip(0, 255)
    return _integer_to_float(op, codes, b, scale, b_scale, zero, b_zero, bias)


def _qlinear_matmul(op, a, a_scale, a_zero, b, b_scale, b_zero, *result):
    return _codes(op, _sums(a, a_zero, b, b_zero) * a_scale * b_scale, *result)


def _qgemm(op, a, a_scale, a_zero, b, b_scale, b_zero, bias, *result, transB):
    # As in ONNX Runtime, the bias is added in 32 bits, where it may wrap.
    sums = _sums(a, a_zero, b.T if transB else b, b_zero).astype(np.int32) + bias
    y = sums.astype(float) * a_scale * b_scale
    return _codes(op, y, *result) if result else _rounded(op, y)


def _qlinear_conv(op, x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias, **window):
    by_filter = (-1, *[1] * (x.ndim - 2))
    sums = op("ConvInteger", x, w, x_zero, w_zero.reshape(*by_filter, 1), **window)
    y = (sums + bias.reshape(by_filter)) * w_scale.astype(float).reshape(by_filter) * x_scale
    return _codes(op, y, scale, zero)


def _qlinear(kind):
    def define(op, *operands, **attributes):
        reals = [_real(*operands[at : at + 3]) for at in range(0, len(operands) - 2, 3)]
        return _codes(op, op(kind, *reals, **attributes), *operands[-2:])

    return define


def _with(function, **given):
    return lambda *operands, **attributes: function(*operands, **given, **attributes)


COMPOSITES = {
    "BiasGelu": _with(_gelu, approximate="none"),
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "FastGelu": _with(_gelu, approximate="tanh"),
    "FusedConv": _fused_conv,
    "FusedMatMul": _fused_matmul,
    "GatherBlockQuantized": _gather_blocks,
    "GroupQueryAttention": _group_query_attention,
    "MatMulIntegerToFloat": _integer_to_float,
    "MatMulNBits": _matmul_n_bits,
    "MultiHeadAttention": _multi_head_attention,
    "QGemm": _qgemm,
    "QLinearAdd": _qlinear("Sum"),
    "QLinearConv": _qlinear_conv,
    "QLinearGlobalAveragePool": _qlinear("GlobalAveragePool"),
    "QLinearLeakyRelu": _qlinear("LeakyRelu"),
    "QLinearMatMul": _qlinear_matmul,
    "QLinearMul": _qlinear("Mul"),
    "QLinearSigmoid": _qlinear("Sigmoid"),
    "QuickGelu": _quick_gelu,
    "RotaryEmbedding": _rotary_embedding,
    "STFT": _stft,
    "SimplifiedLayerNormalization": _rms_norm,
    "SkipLayerNormalization": _with(_skip_norm, centered=True),
    "SkipSimplifiedLayerNormalization": _with(_skip_norm, centered=False),
}
