"""Steps on batches of images: convolution, pooling, resizing and normalisation."""

import numpy as np
from tests.helpers.fuzzing import steps
from tests.helpers.fuzzing.graph import fixed, require, times
from tests.helpers.fuzzing.steps import step, weights


def any_window(g, rank):
    kernel = g.choice([[3] * rank, [1] * rank, g.choices([1, 2, 3, 4, 5], k=rank)])
    gaps = g.choice([[1] * rank] * 3 + [g.choices([1, 2], k=rank)])
    spans = [(taps - 1) * gap for taps, gap in zip(kernel, gaps, strict=True)]
    same = [*(n // 2 for n in spans), *(n - n // 2 for n in spans)]
    return {
        "kernel_shape": kernel,
        "dilations": gaps,
        "strides": g.choice([[1] * rank] * 2 + [g.choices([1, 2, 2, 3], k=rank)]),
        "pads": g.choice([same, same, [g.randint(0, n) for n in spans * 2]]),
    }


def _rounding(g, window, *, has_ceil_mode):
    """At times leaves the padding, or what a last partial window does, to the op."""
    if g.chance(0.15) and set(window["dilations"]) == {1}:
        unpadded = {name: value for name, value in window.items() if name != "pads"}
        return unpadded | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return window | {"ceil_mode": 1} if has_ceil_mode and g.chance(0.3) else window


def filtered(g, x):
    """A convolution that keeps the shape, so that it can stand in a loop."""
    require(x.rank == 4 and x.is_float and (channels := fixed(x.shape[1])))
    w = weights(g, x.dtype, [channels, channels, 3, 3], 9 * channels, 0.9)
    ones = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": 1}
    return g.op("Conv", x, w, kernel_shape=[3, 3], **ones)


@step(2)
def convolution(g, x):
    require(3 <= x.rank <= 5 and (channels := fixed(x.shape[1])))
    window = any_window(g, x.rank - 2)
    group = g.choice([1, 1, 1, channels, *(n for n in (2, 3) if channels % n == 0)])
    filters = group * g.choice([1, 1, 2] if group > 3 else [1, 2, 3, 8, 16, 17])
    if channels >= 32 and x.rank == 4 and g.chance(0.7):
        group, filters, pads = 1, g.choice([32, 33, 40]), g.choices([1, 1, 1, 1, 0, 2], k=4)
        window = {"kernel_shape": [3, 3], "dilations": [1, 1], "strides": [1, 1], "pads": pads}
    shape = [filters, channels // group, *window["kernel_shape"]]
    if not x.is_float or (x.is_exact and g.chance(0.1)):
        x, dtype = steps.as_bytes(g, x), g.choice([np.int8, np.uint8])
        operands = g.fresh(dtype, shape), g.fresh(x.dtype, []), g.fresh(dtype, [])
        y = g.op("ConvInteger", x, *operands, group=group, **window)
        return g.op("Mul", steps.cast(g, y, np.float32), np.float32(2**-14))
    name, depth = g.choice(["Conv"] * 6 + ["ConvTranspose"]), times(*shape[1:])
    shape[:2] = shape[:2] if name == "Conv" else [channels, filters // group]
    window = _rounding(g, window, has_ceil_mode=False) if name == "Conv" else window
    bias = [g.fresh(x.dtype, [filters], weight=0.9) for _ in range(g.randint(0, 1))]
    y = g.op(name, x, weights(g, x.dtype, shape, depth, 0.85), *bias, group=group, **window)
    return g.op("Add", y, x) if y.shape == x.shape and g.chance(0.6) else y


@step(1)
def pool(g, x):
    require(3 <= x.rank <= 5 and x.is_float and all(map(min, x.shape[2:])))
    window = _rounding(g, any_window(g, x.rank - 2), has_ceil_mode=True)
    match name := g.choice(["MaxPool", "AveragePool"] * 2 + ["GlobalAveragePool", "GlobalMaxPool"]):
        case "MaxPool":
            return g.op(name, x, **window)
        case "AveragePool":
            counts_pads = not window.get("ceil_mode") and g.chance(0.5)
            return g.op(name, x, count_include_pad=int(counts_pads), **window)
    return g.op("Mul", x, g.op(name, x)) if g.chance(0.5) else g.op(name, x)


@step(1)
def per_image(g, x):
    require(x.rank > 2 and x.is_float)
    name = g.choice(["BatchNormalization", "InstanceNormalization", "Resize"])
    if name == "Resize":
        require(not g.has_extremes and x.dtype != np.float64 and all(map(min, x.shape[2:])))
        scales = np.float32([1, 1, *g.choices([1, 2, 2, 4], k=x.rank - 2)])
        return g.op(name, x, None, scales, mode=g.choice(["nearest", "linear"]))
    operands = [g.fresh(x.dtype, x.shape[1:2], 0.9, 0.9) for _ in range(4)]
    operands[2:] = [operands[2], g.op("Abs", operands[3])] if name[0] == "B" else []
    return g.op(name, x, *operands, epsilon=2**-4)
