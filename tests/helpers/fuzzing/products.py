"""Products at the sizes where a schedule changes, or where a block or a tile has a tail."""

import ml_dtypes
import numpy as np
from tests.helpers.fuzzing.fused import at_least_one
from tests.helpers.fuzzing.graph import RUNS
from tests.helpers.fuzzing.images import any_window
from tests.helpers.fuzzing.steps import FLOATS, last_two_swapped, weights
from tests.helpers.fuzzing.values import FLAWS, on_a_grid

_DEPTHS = (1, 7, 31, 32, 33, 48, 64, 65, 96, 100, 129, 200, 257, 520)
_COLUMNS = (1, 3, 8, 15, 17, 33, 63, 64, 65, 70, 130)
_LEAST_NARROW = 4096
"""Smaller weights are held in f32."""


def _per_run(g, choices):
    return tuple(g.choices(choices, k=RUNS)) if g.chance(0.6) else g.choice(choices)


def deep_or_thin(g, _):
    few, many = (1, 1, 2, 3, 4, 5, 7, 8, 9), (0, 31, 32, 33, 100, 255, 257, 513)
    long = (1, 255, 1023, 1025, 2049, 4100, 9001)
    choices = g.choice([(few, long, few), (few, long[:5], (16, 17, 33, 70)), (many, _DEPTHS, few)])
    rows, depth, columns = (_per_run(g, each) for each in choices)
    dtype, batch = g.choice(FLOATS), g.choice([[], [], [], [2]])

    def operand(shape, weight):
        if g.chance(0.7):
            return weights(g, dtype, shape, depth if weight else 0, weight)
        return last_two_swapped(g, g.fresh(dtype, [*shape[:-2], *shape[:-3:-1]], weight=weight))

    return g.op("MatMul", operand([*batch, rows, depth], 0), operand([depth, columns], 0.6))


def wide_convolution(g, _):
    """One that Winograd's algorithm takes."""
    g.flaw = g.choice(FLAWS)
    image = [at_least_one(sizes, 13) for sizes in g.symbols[1:]]
    channels, filters = g.choices([32, 33, 40], k=2)
    x = g.fresh(np.float32, [g.randint(1, 2), channels, *image], weight=0)
    w = weights(g, x.dtype, [filters, channels, 3, 3], 9 * channels, 1)
    ones = {"strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4, "group": 1}
    return g.op("Conv", x, w, kernel_shape=[3, 3], **ones)


def _sizes(g):
    """The rows, the depth and the columns. Most weights are large enough to stay narrow."""
    depth, columns = g.choice(_DEPTHS), g.choice(_COLUMNS)
    while depth * columns < _LEAST_NARROW and g.chance(0.93):
        depth, columns = g.choice(_DEPTHS), g.choice(_COLUMNS)
    rows = tuple(g.choices([0, 1, 1, 2, 3, 5, 6, 7, 13, 16, 17, 33, 70], k=RUNS))
    return g.choice([[rows], [rows], [2, rows], [g.choice([1, 4, 20])]]), depth, columns


def _scales(g, shape, unit=2**-6, dtype=np.float32):
    spread = g.choice([1, 1, 8])
    return g.constant(unit * 2 ** g.numbers.uniform(-spread, 1, shape), dtype)


def _bytes(g, dtype, shape, weight=1):
    """At times they are all extreme, so that a sum in 16 bits would saturate."""
    if g.chance(0.8) or not all(isinstance(n, int) for n in shape):
        return g.fresh(dtype, shape, weight=weight)
    return g.constant(g.numbers.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], shape), dtype)


def _parameters(g, dtype, shape, unit=2**-6):
    zero = g.fresh(dtype, shape, weight=1) if g.chance(0.6) else g.constant(np.zeros(shape, dtype))
    return _scales(g, shape, unit), zero


def _byte_type(g):
    return g.choice([np.int8, np.uint8])


def _activations(g, shape):
    """Bytes, a scale and a zero point."""
    dtype = _byte_type(g)
    return g.fresh(dtype, shape, weight=0), *_parameters(g, dtype, [])


def _on_the_grid(g, rows, depth):
    shapes = ([n if isinstance(n, int) else n[run] for n in rows] for run in range(RUNS))
    return g.input(on_a_grid(g.numbers, [*shape, depth], -127, 127) for shape in shapes)


def _blocks(g, columns, depth, bits, block, dtype, zero_types):
    """Packed codes, their scales and their zero points."""
    blocks = -(-depth // block)
    data = _bytes(g, np.uint8, [columns, blocks, block * bits // 8])
    match g.choice(zero_types):
        case "packed":
            zeros = _bytes(g, np.uint8, [columns, -(-blocks * bits // 8)])
        case "floats":
            zeros = g.constant(g.numbers.uniform(0, 2**bits, [columns, blocks]), dtype)
        case _:
            zeros = None
    return data, _scales(g, [columns, blocks], 2.0**-bits / 4, dtype), zeros


def n_bits(g, _):
    (rows, depth, columns), bits = _sizes(g), g.choice([2, 4, 4, 4, 8])
    block, level = g.choice([16, 32, 32, 64, 128]), g.choice([0, 4])
    dtype = np.float16 if level == 0 and g.chance(0.2) else np.float32
    a = _on_the_grid(g, rows, depth) if level else g.fresh(dtype, [*rows, depth], weight=0)
    operands = _blocks(g, columns, depth, bits, block, dtype, ["none", "packed"] * 2 + ["floats"])
    bias = g.fresh(dtype, [columns]) if g.chance(0.3) else None
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return g.op("ms.MatMulNBits", a, *operands, None, bias, accuracy_level=level, **sizes)


def gathered_blocks(g, _):
    bits, block, count = g.choice([4, 4, 8]), g.choice([16, 32]), g.choice([3, 70, 130])
    depth = block * g.randint(1, 3)
    data, *others = _blocks(g, count, depth, bits, block, np.float32, ["none", "packed"])
    indices = g.indices((count,) * RUNS, [tuple(min(n, 99) for n in g.symbols[0])])
    data = data.arrays[0].reshape(count, -1)
    return g.op("ms.GatherBlockQuantized", data, indices, *others, bits=bits, block_size=block)


def rounded_weights(g, _):
    """For `quantize`. Both operands survive its rounding, so the product must not change."""
    (rows, depth, columns), g.quantize = _sizes(g), g.choice(["int4", "int8"])
    peak = 8 if g.quantize == "int4" else 64
    w = on_a_grid(g.numbers, [columns, depth], -peak, peak - 1)
    w = g.op("Transpose", w, perm=[1, 0]) if g.chance(0.5) else w.T.copy()
    return g.op("MatMul", _on_the_grid(g, rows, depth), w)


def _dequantized_matrix(g, depth, columns):
    dtype = g.choice([np.int8, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
    is_transposed, block = g.chance(0.3), g.choice([8, 12, 16, 32, 64])
    limits, order = ml_dtypes.iinfo(dtype), -1 if is_transposed else 1

    def codes(shape):
        return g.constant(g.numbers.integers(limits.min, limits.max + 1, shape[::order]), dtype)

    shape, attributes = g.choice(
        [
            ([], {"axis": 0}),
            ([columns], {"axis": int(not is_transposed)}),
            ([columns], {"axis": int(not is_transposed)}),
            ([depth], {"axis": int(is_transposed)}),
            *[([-(-depth // block), columns], {"axis": int(is_transposed), "block_size": block})]
            * 2,
        ]
    )
    zero = codes(shape) if g.chance(0.6) else g.constant(np.zeros(shape[::order]), dtype)
    scale = _scales(g, shape[::order], 0.2 / limits.max)
    w = g.op("DequantizeLinear", codes([depth, columns]), scale, zero, **attributes)
    return g.op("Transpose", w, perm=[1, 0]) if is_transposed else w


def _requantized(g, y):
    y = g.op("Relu", y) if g.chance(0.3) else y
    return g.op("QuantizeLinear", y, *_parameters(g, _byte_type(g), [], 2**-3))


def qdq_matmul(g, _):
    rows, depth, columns = _sizes(g)
    if g.chance(0.4):
        a = g.fresh(np.float32, [*rows, depth], weight=0)
        return g.op("MatMul", a, _dequantized_matrix(g, depth, columns))
    a = g.op("DequantizeLinear", *_activations(g, [*rows, depth]), axis=0)
    y = g.op("MatMul", a, _dequantized_matrix(g, depth, columns))
    return _requantized(g, y) if g.chance(0.6) else y


def integer_product(g, _):
    (rows, depth, columns), dtype = _sizes(g), _byte_type(g)
    a, a_scale, a_zero = _activations(g, [*rows, depth])
    b = _bytes(g, dtype, [depth, columns], 0.85)
    b_scale, b_zero = _parameters(g, dtype, g.choice([[], [columns]]), 2**-10)
    result, bias = _parameters(g, a.dtype, [], 2**-3), g.fresh(np.float32, [columns])
    match g.choice(["integers", "floats", "dynamic", "qlinear", "gemm"]):
        case "floats":
            return g.op("ms.MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias)
        case "dynamic" if not g.has_extremes:
            x = g.fresh(np.float32, a.shape, weight=0)
            return g.op("ms.DynamicQuantizeMatMul", x, b, b_scale, b_zero, bias)
        case "qlinear":
            return g.op("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *result)
        case "gemm" if a.rank == 2:
            flip, bias = g.randint(0, 1), g.fresh(np.int32, [columns])
            b = last_two_swapped(g, b) if flip else b
            operands = a, a_scale, a_zero, b, b_scale, b_zero, bias, *g.choice([result, ()])
            return g.op("ms.QGemm", *operands, transB=flip)
    return g.op("MatMulInteger", a, b, a_zero, b_zero)


def quantized_convolution(g, _):
    image = [tuple(n + 4 for n in at_least_one(sizes, 9)) for sizes in g.symbols[1:]]
    channels, dtype = g.choice([1, 3, 4, 5, 16, 17, 35]), _byte_type(g)
    x, *given = _activations(g, [g.randint(1, 2), channels, *image[: g.choice([1, 2, 2, 2])]])
    window = any_window(g, x.rank - 2) | {"group": g.choice([1, 1, 1, channels])}
    filters = g.choice([1, 7, 16, 33]) if window["group"] == 1 else channels
    w = _bytes(g, dtype, [filters, channels // window["group"], *window["kernel_shape"]])
    own = _parameters(g, dtype, g.choice([[], [filters]]), 2**-10)
    if g.chance(0.5):
        x, w = (
            g.op("DequantizeLinear", x, *given, axis=0),
            g.op("DequantizeLinear", w, *own, axis=0),
        )
        return _requantized(g, g.op("Conv", x, w, g.fresh(np.float32, [filters]), **window))
    result, bias = _parameters(g, x.dtype, [], 2**-3), g.fresh(np.int32, [filters])
    y = g.op("QLinearConv", x, *given, w, *own, *result, bias, **window)
    if g.chance(0.4):
        return y
    name = g.choice(["Add", "Mul", "Sigmoid", "LeakyRelu", "GlobalAveragePool"])
    other = [g.like(y.dtype, y.shape), *_parameters(g, y.dtype, [])] * (name in ("Add", "Mul"))
    return g.op(f"ms.QLinear{name}", y, *result, *other, *_parameters(g, y.dtype, [], 2**-4))


PLAIN = [deep_or_thin, deep_or_thin, deep_or_thin, wide_convolution]
QUANTIZED = [n_bits, qdq_matmul, integer_product] * 3 + [gathered_blocks]
QUANTIZED += [rounded_weights, quantized_convolution] * 2
