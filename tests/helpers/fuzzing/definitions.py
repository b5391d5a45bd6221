"""NumPy for the ops at which `onnx.reference` is slow, rounds to f32 or fails on empty tensors."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

_erf = np.vectorize(math.erf, otypes=[float])


def is_float(dtype):
    return dtype.kind == "f" or dtype == ml_dtypes.bfloat16


def extremes(dtype):
    if is_float(dtype):
        return -np.inf, np.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _cast(x, to):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if not (is_float(x.dtype) and dtype.kind in "iu"):
        return x.astype(dtype)
    x, (low, high) = np.nan_to_num(x.astype(float), nan=0), extremes(dtype)
    inside = np.where((x > low) & (x < high), x, 0).astype(dtype)
    return np.where(x <= low, dtype.type(low), np.where(x >= high, dtype.type(high), inside))


def _div(a, b):
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _reduction(function, x, axes=None, keepdims=1):
    axes = None if axes is None else tuple(axes)
    return np.asarray(function(x, axis=axes, keepdims=bool(keepdims))).astype(x.dtype)


def _max(x, **where):
    return np.max(x, initial=extremes(x.dtype)[0], **where)


def _min(x, **where):
    return np.min(x, initial=extremes(x.dtype)[1], **where)


def _mean(x, **where):
    return np.sum(x, **where) / np.sum(np.ones_like(x), **where)


def _log_sum_exp(x, axis, keepdims):
    peak = np.nan_to_num(_max(x, axis=axis, keepdims=True), posinf=0, neginf=0)
    total = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return total if keepdims else total.squeeze(axis)


def _log_softmax(x, axis):
    x = x - _max(x, axis=axis, keepdims=True)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _normalized(x, axes, epsilon):
    x = x - _mean(x, axis=axes, keepdims=True)
    return x / np.sqrt(_mean(x * x, axis=axes, keepdims=True) + epsilon)


def _by_channel(x, rank):
    return x.reshape(len(x), *[1] * (rank - 2))


def _layer_norm(x, scale, bias=0, *, axis, epsilon):
    return _normalized(x, tuple(range(axis % x.ndim, x.ndim)), epsilon) * scale + bias


def _instance_norm(x, scale, bias, epsilon):
    y = _normalized(x, tuple(range(2, x.ndim)), epsilon)
    return y * _by_channel(scale, x.ndim) + _by_channel(bias, x.ndim)


def _gelu(x, approximate):
    if approximate == b"tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * (1 + _erf(x / math.sqrt(2)))


def _margins(size, span, step, before, after, auto_pad, ceil_mode):
    if auto_pad.startswith(b"SAME"):
        total = max((math.ceil(size / step) - 1) * step + span - size, 0)
        return (total // 2, total - total // 2)[:: 1 if auto_pad == b"SAME_UPPER" else -1]
    room = before + size + after - span
    # A last partial window counts unless it starts beyond the image.
    if ceil_mode and room > 0 and math.ceil(room / step) * step < before + size:
        return before, after + -room % step
    return before, after


def windows(x, fill, kernel_shape, strides, dilations, pads=None, auto_pad=b"", ceil_mode=0):
    """Indexed by image, channel, position and tap."""
    rank, pads = len(kernel_shape), pads or [0, 0] * len(kernel_shape)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(kernel_shape, dilations, strict=True)]
    axes = zip(x.shape[2:], spans, strides, pads[:rank], pads[rank:], strict=True)
    margins = [_margins(*axis, auto_pad, ceil_mode) for axis in axes]
    x = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    steps = (slice(None, None, step) for step in (*strides, *dilations))
    return sliding_window_view(x, spans, tuple(range(2, x.ndim)))[:, :, *steps]


def _conv(x, w, bias=None, *, group, **window):
    taps, rank = windows(x, 0, **window), x.ndim - 2
    summed = [1, *range(2 + rank, taps.ndim)], list(range(1, w.ndim))
    groups = zip(np.split(taps, group, 1), np.split(w, group), strict=True)
    y = np.concatenate([np.tensordot(*pair, summed) for pair in groups], -1)
    return np.moveaxis(y if bias is None else y + bias, -1, 1)


def _conv_integer(x, w, x_zero, w_zero, **attributes):
    return _conv(x.astype(float) - x_zero, w.astype(float) - w_zero, **attributes).astype(np.int32)


def _conv_transpose(x, w, bias=None, *, group, kernel_shape, pads, strides, dilations):
    rank, axes = x.ndim - 2, list(zip(x.shape[2:], kernel_shape, strides, dilations, strict=True))
    sizes = [(n - 1) * step + (taps - 1) * gap + 1 for n, taps, step, gap in axes]
    if min(size - pads[i] - pads[rank + i] for i, size in enumerate(sizes)) < 1 or 0 in x.shape[2:]:
        raise ValueError("nothing is left of the image")
    y = np.zeros([len(x), *sizes, w.shape[1] * group])
    for tap in np.ndindex(*kernel_shape):
        groups = zip(np.split(x, group, 1), np.split(w[:, :, *tap], group), strict=True)
        places = (
            slice(t * gap, t * gap + (n - 1) * step + 1, step)
            for t, (n, _, step, gap) in zip(tap, axes, strict=True)
        )
        y[:, *places] += np.concatenate([np.tensordot(*pair, (1, 0)) for pair in groups], -1)
    y = y[:, *(slice(pads[i], size - pads[rank + i]) for i, size in enumerate(sizes))]
    return np.moveaxis(y if bias is None else y + bias, -1, 1)


def _pooled(function, x, fill, **window):
    return function(windows(x, fill, **window), axis=tuple(range(x.ndim, 2 * x.ndim - 2)))


def _average_pool(x, count_include_pad, **window):
    counts = _pooled(np.sum, np.ones_like(x), count_include_pad, **window)
    return _pooled(np.sum, x, 0, **window) / counts


def _resize(x, roi, scales, mode):
    """With half-pixel coordinates, and a tie going to the earlier pixel."""
    for axis, scale in enumerate(scales):
        if scale != 1:
            size = x.shape[axis]
            at = ((np.arange(int(size * scale)) + 0.5) / scale - 0.5).clip(0, size - 1)
            if mode == b"nearest":
                x = x.take(np.ceil(at - 0.5).astype(int), axis)
            else:
                low, high = (x.take(f(at).astype(int), axis) for f in (np.floor, np.ceil))
                x = low + (high - low) * (at % 1).reshape(-1, *[1] * (x.ndim - axis - 1))
    return x


def _slice(x, starts, ends, axes, steps):
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Going backwards, ONNX clamps the start to the first element, where Python gives none.
        start = max(start, -x.shape[axis]) if step < 0 and x.shape[axis] else start
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _pad(x, pads, fill=None, *, mode):
    widths = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    if mode == b"constant":
        for axis, (before, after) in enumerate(np.minimum(widths, 0)):
            if x.shape[axis] + before + after < 0:
                raise ValueError("a crop is longer than its axis")
            x = x.take(np.arange(-before, x.shape[axis] + after), axis)
        return np.pad(x, np.maximum(widths, 0), constant_values=0 if fill is None else fill)
    if any(max(width) >= max(size, 1) for width, size in zip(widths, x.shape, strict=True)):
        raise ValueError("a pad is longer than its axis")
    return np.pad(x, widths, mode.decode())


def _places(indices, axis):
    at = list(np.indices(indices.shape))
    at[axis] = indices
    return tuple(at)


def _scattered(x, at, updates, reduction):
    y, ufuncs = x.copy(), {b"add": np.add, b"mul": np.multiply, b"max": np.maximum}
    if reduction == b"none":
        y[at] = updates
    else:
        ufuncs[reduction].at(y, at, updates)
    return y


def _top_k(x, k, axis, largest):
    if k[0] > x.shape[axis]:
        raise ValueError("there are fewer than k")
    ranks = np.unique(x.astype(float) if is_float(x.dtype) else x, return_inverse=True)[1]
    order = np.argsort(ranks.reshape(x.shape) * (-1 if largest else 1), axis, kind="stable")
    order = order.take(np.arange(k[0]), axis)
    return [np.take_along_axis(x, order, axis), order]


def _cum_sum(x, axis, exclusive, reverse):
    x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
    x = np.concatenate([np.zeros_like(x[:1]), x[:-1]]) if exclusive else x
    return np.moveaxis(np.cumsum(x, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)


def _reverse_sequence(x, lengths, batch_axis, time_axis):
    y = x.copy()
    for row, length in zip(np.moveaxis(y, (batch_axis, time_axis), (0, 1)), lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return y


def _split(x, sizes=None, *, axis, num_outputs=None):
    first = sizes[0] if num_outputs is None else math.ceil(x.shape[axis] / 2)
    return np.split(x, [first], axis)


def _space_to_depth(x, blocksize):
    """`onnx.reference` lets an empty tensor through whatever its height and width."""
    batch, channels, height, width = x.shape
    if height % blocksize or width % blocksize:
        raise ValueError("the image does not divide into blocks")
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(batch, channels * blocksize**2, rows, columns)


def _dequantize(x, scale, zero, axis, block_size=0):
    def spread(values):
        if block_size:
            return values.take(np.arange(x.shape[axis]) // block_size, axis)
        return values.reshape(
            [x.shape[i] if scale.ndim and i == axis else 1 for i in range(x.ndim)]
        )

    return (x.astype(scale.dtype) - spread(zero.astype(scale.dtype))) * spread(scale)


def _dft(x, length, axis, *, onesided, inverse):
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    length, axis = x.shape[axis] if length is None else int(length), int(axis)
    y = (np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    y = y.take(range(length // 2 + 1), axis) if onesided else y
    return np.stack([y.real, y.imag], -1)


def _unique(x, axis=None):
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    return [values, first, inverse.ravel(), counts]


def _suppression(boxes, scores, most, overlap, least):
    (corners,), picks = np.sort(boxes.reshape(1, -1, 2, 2), 2), []
    low, high = corners[:, 0], corners[:, 1]
    areas = (high - low).prod(1)
    for kind, row in enumerate(scores[0]):
        kept = []
        for box in np.argsort(-row, kind="stable"):
            sides = np.minimum(high[kept], high[box]) - np.maximum(low[kept], low[box])
            shared = sides.clip(0).prod(1)
            is_hidden = (shared > overlap * (areas[kept] + areas[box] - shared)).any()
            if row[box] > least[0] and len(kept) < most[0] and not is_hidden:
                kept.append(box)
        picks += [(0, kind, box) for box in kept]
    return np.array(picks, np.int64).reshape(-1, 3)


def _sequence(*items):
    """A sequence is a vector of objects."""
    return np.fromiter(items, object, len(items))


def _split_to_sequence(x, step, axis):
    starts = range(0, x.shape[axis], step)
    return _sequence(*(x.take(range(x.shape[axis])[at : at + step], axis) for at in starts))


def _inserted(items, item, at=None):
    at = len(items) if at is None else at
    return _sequence(*items[:at], item, *items[at:])


def _one_hot(indices, depth, values):
    return values[(indices[..., None] % depth == np.arange(depth[0])).astype(int)]


def _gemm(a, b, c=0, *, alpha, beta, transA, transB):
    return alpha * ((a.T if transA else a) @ (b.T if transB else b)) + beta * c


def _matmul_integer(a, b, a_zero, b_zero):
    return ((a.astype(float) - a_zero) @ (b.astype(float) - b_zero)).astype(np.int32)


_REDUCTIONS = {
    "ReduceSum": np.sum,
    "ReduceProd": np.prod,
    "ReduceMax": _max,
    "ReduceMin": _min,
    "ReduceMean": _mean,
    "ReduceL1": lambda x, **where: np.sum(abs(x), **where),
    "ReduceL2": lambda x, **where: np.sqrt(np.sum(x * x, **where)),
    "ReduceSumSquare": lambda x, **where: np.sum(x * x, **where),
    "ReduceLogSumExp": _log_sum_exp,
}
DEFINITIONS = {
    **{name: partial(_reduction, function) for name, function in _REDUCTIONS.items()},
    "AveragePool": _average_pool,
    "Cast": _cast,
    "ConcatFromSequence": lambda items, axis: np.concatenate(list(items), axis),
    "Conv": _conv,
    "ConvInteger": _conv_integer,
    "ConvTranspose": _conv_transpose,
    "CumSum": _cum_sum,
    "DFT": _dft,
    "DequantizeLinear": _dequantize,
    "Div": _div,
    "Erf": _erf,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": lambda x, axis: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": lambda x, indices, axis: x.take(indices, axis),
    "GatherElements": lambda x, indices, axis: x[_places(indices, axis)],
    "GatherND": lambda x, indices: x[*np.moveaxis(indices, -1, 0)],
    "Gelu": _gelu,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: _mean(x, axis=tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x: _max(x, axis=tuple(range(2, x.ndim)), keepdims=True),
    "HardSwish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "Identity": lambda x: x,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _log_softmax,
    "MatMul": np.matmul,
    "MatMulInteger": _matmul_integer,
    "MaxPool": lambda x, **window: _pooled(np.max, x, extremes(x.dtype)[0], **window),
    "NonMaxSuppression": _suppression,
    "OneHot": _one_hot,
    "Pad": _pad,
    "Resize": _resize,
    "ReverseSequence": _reverse_sequence,
    "Unique": _unique,
    "ScatterElements": lambda x, at, updates, axis, reduction: _scattered(
        x, _places(at, axis), updates, reduction
    ),
    "ScatterND": lambda x, at, updates, reduction: _scattered(
        x, tuple(np.moveaxis(at, -1, 0)), updates, reduction
    ),
    "SequenceAt": lambda items, at: items[int(at)],
    "SequenceConstruct": _sequence,
    "SequenceErase": lambda items, at: np.delete(items, at),
    "SequenceInsert": _inserted,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Slice": _slice,
    "Softmax": lambda x, axis: np.exp(_log_softmax(x, axis)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "TopK": _top_k,
}
