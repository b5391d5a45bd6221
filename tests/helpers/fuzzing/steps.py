"""Each step takes the graph and a value, adds a few nodes, and gives the value to go on with."""

import ml_dtypes
import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype
from onnx.numpy_helper import from_array
from tests.helpers.fuzzing.graph import DeclinedError, fixed, require, size, times

FLOATS = [np.float32] * 7 + [np.float64, np.float16, ml_dtypes.bfloat16]
OTHERS = [np.int64, np.int64, np.int32, np.int32, np.int16, np.int8, np.bool_]
OTHERS += [np.uint8, np.uint16, np.uint32, np.uint64]
_END = 2**63 - 1
STEPS = []


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def grow(g, x, steps=STEPS):
    """Takes one of the steps that suit `x`, if it finds any."""
    for _ in range(20):
        nodes, values = len(g.nodes), len(g.values)
        try:
            y = g.choice(steps)(g, x)
        except DeclinedError:
            del g.nodes[nodes:], g.values[values:]
        else:
            g.values.append(y)
            return y
    return x


def some(g, x, choices, most):
    for _ in range(g.randint(0, most)):
        x = grow(g, x, choices)
    return x


def replaced(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def cast(g, x, dtype):
    return g.op("Cast", x, to=np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _is_number(x):
    return x.dtype != bool


@step(5)
def unary(g, x):
    if not x.is_float:
        signed = ["Neg", "Abs", "Sign", "Relu"] if x.dtype.kind == "i" else []
        return g.op(g.choice(["BitwiseNot", *signed]) if _is_number(x) else "Not", x)
    names = """Neg Abs Relu Relu Tanh Sigmoid Exp Erf Sin Cos Atan Asinh Softsign LeakyRelu Softplus
        Elu Selu HardSigmoid HardSwish Gelu Sqrt Log Clip Pow"""
    match name := g.choice(names.split() + ["Floor", "Ceil", "Round", "Sign"] * x.is_exact):
        case "Sqrt" | "Log":
            return g.op(name, g.op("Add", g.op("Abs", x), g.constant(0.5, x.dtype)))
        case "Clip":
            return g.op(name, x, g.constant(-0.5, x.dtype), g.constant(g.choice([1, 6]), x.dtype))
        case "Pow":
            return g.op(name, x, g.constant(g.choice([2, 3]), x.dtype))
        case "Gelu":
            return g.op(name, x, approximate=g.choice(["none", "tanh"]))
    return g.op(name, x)


@step(7)
def binary(g, x):
    names = ["Add", "Add", "Sub", "Mul", "Max", "Min"] if _is_number(x) else ["And", "Or", "Xor"]
    names += ["BitwiseAnd", "BitwiseOr", "BitwiseXor"] * (x.dtype.kind in "iu")
    return g.op(g.choice(names), *g.sample([x, g.within(x.dtype, x.shape)], 2))


@step(1)
def divide(g, x):
    require(_is_number(x))
    other = g.within(x.dtype, x.shape)
    if x.is_float:
        return g.op("Div", x, g.op("Add", g.op("Abs", other), g.constant(0.5, x.dtype)))
    if x.dtype.kind == "u" and g.chance(0.4):
        by = g.op("Mod", other, g.constant(8 * x.dtype.itemsize, x.dtype))
        return g.op("BitShift", x, by, direction=g.choice(["LEFT", "RIGHT"]))
    odd = g.op("BitwiseOr", other, g.constant(1, x.dtype))
    return g.op("Div", x, odd) if g.chance(0.5) else g.op("Mod", x, odd, fmod=g.randint(0, 1))


@step(2)
def select(g, x):
    if _is_number(x) and x.is_exact and (other := g.within(x.dtype, x.shape)).is_exact:
        mask = g.op(g.choice(["Less", "Greater", "Equal", "LessOrEqual"]), x, other)
    else:
        mask = g.within(bool, x.shape)
    return g.op("Where", mask, *g.sample([x, g.within(x.dtype, x.shape)], 2))


@step(2)
def convert(g, x):
    dtype = g.choice(FLOATS + OTHERS * x.is_exact)
    # NumPy's bf16 takes these through f32, and so rounds twice.
    require(dtype is not ml_dtypes.bfloat16 or x.dtype.itemsize < 4 or x.dtype == np.float32)
    return cast(g, x, dtype)


def _reduced(g, x, keep):
    require(x.rank and _is_number(x))
    axes = g.choice([[-1], g.sample(range(x.rank), g.randint(1, x.rank))])
    names = ["Sum", "Sum", "Max", "Min"]
    names += ["Mean", "Mean", "L1", "L2", "SumSquare", "LogSumExp"] if x.is_float else ["Prod"]
    return g.op(f"Reduce{g.choice(names)}", x, axes, keepdims=keep)


@step(3)
def reduce(g, x):
    return _reduced(g, x, g.randint(0, 1))


@step(2)
def center(g, x):
    return g.op(g.choice(["Sub", "Mul"]), x, _reduced(g, x, 1))


@step(2)
def softmax(g, x):
    require(x.is_float)
    return g.op(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.axis_of(x))


@step(1)
def layer_norm(g, x):
    # By default, ONNX has the statistics of doubles taken in f32.
    require(x.is_float and x.dtype != np.float64)
    axis = g.choice([x.rank - 1, g.axis_of(x)])
    weights = [g.like(x.dtype, x.shape[axis:]) for _ in range(g.randint(1, 2))]
    return g.op("LayerNormalization", x, *weights, axis=axis, epsilon=2**-10)


@step(1)
def running_sum(g, x):
    require(_is_number(x) and (x.is_float or x.dtype.itemsize >= 4))
    return g.op("CumSum", x, g.axis_of(x), exclusive=g.randint(0, 1), reverse=g.randint(0, 1))


@step(1)
def order(g, x):
    require(x.is_exact and _is_number(x))
    axis = g.axis_of(x)
    if g.chance(0.5):
        require(not any(np.isnan(array.astype(float)).any() for array in x.arrays))
        attributes = {"keepdims": g.randint(0, 1), "select_last_index": g.randint(0, 1)}
        return g.op(g.choice(["ArgMax", "ArgMin"]), x, axis=axis, **attributes)
    k = g.choice([x.shape[axis], tuple(g.randint(0, n) for n in x.shape[axis]), 1, 2])
    both = g.op("TopK", x, g.sizes([k], x), axis=axis, largest=g.randint(0, 1), outputs=2)
    g.values.extend(both)
    return g.choice(both)


@step(3)
def transpose(g, x):
    require(x.rank > 1)
    return g.op("Transpose", x, perm=g.sample(range(x.rank), x.rank))


@step(3)
def cut(g, x):
    by = g.choice([1, 1, 1, 2, 3, -1, -2])
    start, end = g.choice([0, 0, 1, 2, -2, -9]), g.choice([_END, _END, -1, 3, 8])
    if by < 0:
        start, end = g.choice([-1, -2, 4, _END]), g.choice([-_END, 0, -4])
    bounds = [start], [end]
    if g.chance(0.15):
        bounds = [g.input(np.array([g.randint(-4, 6)]) for _ in x.arrays), [end]]
    return g.op("Slice", x, *bounds, [g.axis_of(x)], [by])


@step(1)
def shuffle(g, x):
    """Keeps the shape and moves the elements, which a pass may mistake for elementwise work."""
    axis = g.axis_of(x)
    twins = [other for other in range(x.rank) if other != axis and x.shape[other] == x.shape[axis]]
    if twins and g.chance(0.5):
        axes = list(range(x.rank))
        axes[axis], axes[twins[0]] = twins[0], axis
        return g.op("Transpose", x, perm=axes)
    if g.chance(0.5):
        return g.op("Slice", x, [-1], [-_END], [axis], [-1])
    head, tail = (g.op("Slice", x, [a], [b], [axis], [1]) for a, b in ((0, 1), (1, _END)))
    return g.op("Concat", tail, head, axis=axis)


@step(2)
def concat(g, x):
    axis = g.axis_of(x)
    lengths = [g.choice([x.shape[axis], g.any_size()]) for _ in range(g.randint(1, 2))]
    pieces = [x, *(g.like(x.dtype, replaced(x.shape, axis, n)) for n in lengths)]
    return g.op("Concat", *g.sample(pieces, len(pieces)), axis=axis)


@step(1)
def split(g, x):
    axis = g.axis_of(x)
    if length := fixed(x.shape[axis]):
        first = g.choice([length // 2, g.randint(0, length)])
        pieces = g.op("Split", x, [first, length - first], axis=axis, outputs=2)
    else:
        pieces = g.op("Split", x, axis=axis, num_outputs=2, outputs=2)
    g.values.extend(pieces)
    return g.choice(pieces)


@step(1)
def pad(g, x):
    require(x.rank)
    pads = [g.choice([0, 0, 0, 1, 2]) for _ in range(2 * x.rank)]
    mode = g.choice(["constant", "constant", "edge", "reflect", "wrap"])
    fill = [g.fresh(x.dtype, [])] if mode == "constant" and g.chance(0.5) else []
    if mode == "constant" and g.chance(0.25):
        pads[g.randrange(len(pads))] = -1
    elif g.chance(0.15):
        pads = g.input(np.array([g.randint(0, n) for n in pads]) for _ in x.arrays)
    return g.op("Pad", x, pads, *fill, mode=mode)


@step(1)
def repeat(g, x):
    if x.rank and g.chance(0.4):
        return g.op("Tile", x, [g.choice([1, 1, 2, 3]) for _ in x.shape])
    shape = [g.any_size() if fixed(sizes) == 1 else sizes for sizes in [size(1), *x.shape]]
    return g.op("Expand", x, g.sizes(shape, x))


@step(4)
def reshape(g, x):
    axis = g.randint(0, x.rank)
    length = fixed(x.shape[axis]) if axis < x.rank else None
    factors = [n for n in range(2, length or 0) if length % n == 0]
    match g.choice(["merge", "merge", "swap", "split", "split", "flatten", "unit"]):
        case "merge" if axis + 1 < x.rank:
            merged = times(*x.shape[axis : axis + 2])
            return g.reshape(x, [*x.shape[:axis], merged, *x.shape[axis + 2 :]])
        case "swap" if x.rank > 1:
            return g.reshape(x, g.sample(x.shape, x.rank))
        case "split" if factors:
            first = g.choice(factors)
            return g.reshape(x, replaced(x.shape, axis, first, length // first))
        case "flatten" if x.rank:
            return g.op("Flatten", x, axis=axis)
    return g.op("Squeeze" if length == 1 else "Unsqueeze", x, [axis])


@step(1)
def triangle(g, x):
    require(x.rank > 1)
    return g.op("Trilu", x, g.randint(-2, 2), upper=g.randint(0, 1))


def _count(g, limit):
    """How many indices to take. An empty axis allows none."""
    count = g.any_size()
    return count if min(limit) else tuple(n and k for n, k in zip(limit, count, strict=True))


def _rows(g, x):
    return g.indices(x.shape[0], [_count(g, x.shape[0]), 1])


@step(2)
def gather(g, x):
    axis = g.axis_of(x)
    limit, dtype = x.shape[axis], g.choice([np.int32, np.int64])
    if g.chance(0.2):
        return g.op("GatherND", x, _rows(g, x))
    if g.chance(0.3):
        at = g.indices(limit, replaced(x.shape, axis, _count(g, limit)), dtype)
        return g.op("GatherElements", x, at, axis=axis)
    shape = g.choice([[], [_count(g, limit)], [_count(g, limit), 2]])
    return g.op("Gather", x, g.indices(limit, shape, dtype), axis=axis)


@step(1)
def scatter(g, x):
    axis = g.axis_of(x)
    reduction = g.choice(["none", "none", "add", "mul", "max"] if _is_number(x) else ["none"])
    if g.chance(0.5):
        at = _rows(g, x)
        updates = g.like(x.dtype, [at.shape[0], *x.shape[1:]])
        return g.op("ScatterND", x, at, updates, reduction=reduction)
    at = g.indices(x.shape[axis], replaced(x.shape, axis, _count(g, x.shape[axis])))
    return g.op("ScatterElements", x, at, g.like(x.dtype, at.shape), axis=axis, reduction=reduction)


@step(1)
def look_up(g, x):
    """Ops whose indices are values, or are quotients and remainders."""
    if x.rank == 4 and g.chance(0.5):
        name = g.choice(["DepthToSpace", "SpaceToDepth"])
        return g.op(name, x, blocksize=2)
    if x.rank > 1 and g.chance(0.6):
        lengths = g.input(g.numbers.integers(0, a.shape[1] + 1, len(a)) for a in x.arrays)
        return g.op("ReverseSequence", x, lengths, batch_axis=0, time_axis=1)
    require(x.rank and _is_number(x) and min(x.shape[-1]))
    indices, depth = g.indices(x.shape[-1], x.shape[:-1]), g.sizes(x.shape[-1:], x)
    return g.op("Add", x, g.op("OneHot", indices, depth, g.fresh(x.dtype, [2])))


@step(1)
def sized_by_values(g, x):
    axis = g.axis_of(x)
    if x.dtype.kind in "iu" and x.is_exact and g.chance(0.3):
        return g.choice(g.op("Unique", x, outputs=4))
    if x.is_exact and g.chance(0.4):
        return g.op("NonZero", x)
    return g.op("Compress", x, g.fresh(bool, [x.shape[axis]]), axis=axis)


@step(1)
def positions(g, x):
    """Sizes as data, as in a mask or a position's embedding."""
    require(x.rank and _is_number(x) and x.dtype != ml_dtypes.bfloat16)
    length = g.op("Squeeze", g.sizes(x.shape[-1:], x), [0])
    other = g.op("Range", 0, length, 1) if g.chance(0.6) else g.op("Div", g.op("Sub", length, 4), 3)
    return g.op("Add", x, cast(g, other, x.dtype))


def weights(g, dtype, shape, depth, weight=0.7):
    """Small enough that a sum of `depth` products stays near 1."""
    return g.fresh(dtype, shape, (max(size(depth)) + 1) ** -0.5, weight)


@step(4)
def matmul(g, x):
    require(x.rank and (x.is_float or x.dtype.itemsize >= 4))
    other, depth = g.any_size(), x.shape[-1]
    batch = g.choice([[], [], x.shape[:-2], [g.choice([n, 1]) for n in x.shape[:-2]]])
    match g.choice(["right", "right", "right", "left", "vector", "itself", "gemm", "einsum"]):
        case "left" if x.rank > 1:
            return g.op("MatMul", g.like(x.dtype, [*batch, other, x.shape[-2]]), x)
        case "vector":
            return g.op("MatMul", x, g.like(x.dtype, [depth]))
        case "itself" if x.rank > 1:
            return g.op("MatMul", *g.sample([x, last_two_swapped(g, x)], 2))
        case "gemm" if x.rank == 2 and x.is_float:
            flips = {"transA": g.randint(0, 1), "transB": g.randint(0, 1)}
            rows, depth = x.shape[:: -1 if flips["transA"] else 1]
            b = weights(g, x.dtype, [depth, other][:: -1 if flips["transB"] else 1], depth)
            c = [g.like(x.dtype, g.choice([[], [other], [rows, 1], [rows, other]]))]
            scales = {"alpha": g.choice([1.0, 0.5]), "beta": g.choice([1.0, -2.0])}
            return g.op("Gemm", x, b, *c[: g.randint(0, 1)], **flips, **scales)
        case "einsum" if x.is_float:
            sizes = dict(zip("abcdef", x.shape, strict=False))
            left, sizes["z"] = "".join(sizes), other
            right = g.sample(list(sizes), g.randint(1, min(3, len(sizes))))
            letters = sorted({*left, *right})
            kept = g.sample(letters, g.randint(max(len(letters) - 2, 0), len(letters)))
            y = g.like(x.dtype, [sizes[letter] for letter in right])
            return g.op("Einsum", x, y, equation=f"{left},{''.join(right)}->{''.join(kept)}")
    return g.op("MatMul", x, weights(g, x.dtype, [*batch, depth, other], depth))


def as_bytes(g, x):
    require(x.is_exact)
    if x.dtype in (np.int8, np.uint8):
        return x
    require(x.dtype == np.float32 and not g.has_extremes)
    return g.op("QuantizeLinear", x, np.float32(1 / 32), g.fresh(g.choice(["i1", "u1"]), []))


@step(1)
def integer_matmul(g, x):
    require(x.rank > 1)
    x, columns, dtype = as_bytes(g, x), g.any_size(), g.choice([np.int8, np.uint8])
    zeros = g.fresh(x.dtype, []), g.fresh(dtype, g.choice([[], [columns]]))
    y = g.op("MatMulInteger", x, g.fresh(dtype, [x.shape[-1], columns]), *zeros)
    return g.op("Mul", cast(g, y, np.float32), np.float32(2**-14)) if g.chance(0.6) else y


@step(1)
def recurrent(g, x):
    require(x.rank == 3 and x.dtype == np.float32 and fixed(x.shape[2]) and min(x.shape[0]))
    (name, gates), hidden = g.choice([("GRU", 3), ("LSTM", 4)]), g.choice([1, 3, 8])
    shapes = [gates * hidden, x.shape[2]], [gates * hidden, hidden], [2 * gates * hidden]
    operands = [weights(g, x.dtype, [1, *shape], x.shape[2]) for shape in shapes]
    return g.choice(g.op(name, x, *operands, hidden_size=hidden, outputs=2))


@step(1)
def mix(g, x):
    """A product that keeps the shape, so that it can stand in a loop."""
    require(x.rank and x.is_float)
    y = g.op("MatMul", x, weights(g, x.dtype, [x.shape[-1]] * 2, x.shape[-1], 0.9))
    return g.op("Add", x, y) if g.chance(0.5) else y


def last_two_swapped(g, x):
    return g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


@step(1)
def attend(g, x):
    """The scores are square, so each of these near misses of attention has the right shapes."""
    require(x.rank > 1 and x.is_float)
    q, k, v = (g.choice([x, g.like(x.dtype, x.shape)]) for _ in "qkv")
    scores = g.op("MatMul", q, last_two_swapped(g, k))
    scores = last_two_swapped(g, scores) if g.chance(0.2) else scores
    shares = g.op("Softmax", scores, axis=g.choice([-1, -1, -1, -2]))
    return g.op("MatMul", last_two_swapped(g, shares) if g.chance(0.2) else shares, v)


@step(2)
def spelled_out(g, x):
    """Softmax and the norms as older exporters write them, at times with a second axis."""
    require(x.is_float and not g.has_extremes)
    axis = g.axis_of(x)
    first, second = [axis], [g.axis_of(x) if g.chance(0.2) else axis]
    if g.chance(0.4):
        powers = g.op("Exp", g.op("Sub", x, g.op("ReduceMax", x, first)))
        return g.op("Div", powers, g.op("ReduceSum", powers, second))
    y = g.op("Sub", x, g.op("ReduceMean", x, first)) if g.chance(0.6) else x
    squares = g.op("Pow", y, g.constant(2, x.dtype)) if g.chance(0.5) else g.op("Mul", y, y)
    variance = g.op("Add", g.op("ReduceMean", squares, second), g.constant(2**-4, x.dtype))
    return g.op("Div", y, g.op("Sqrt", variance))


@step(1)
def rotate_halves(g, x):
    """As in a rotary embedding, with the half worked out from the shape."""
    require(x.rank and x.is_float)
    half = g.op("Div", g.op("Shape", x, start=-1), [2])
    head, tail = (g.op("Slice", x, *bounds, [-1], [1]) for bounds in (([0], half), (half, [_END])))
    turned = g.op("Concat", g.op("Neg", tail), head, axis=-1)
    return g.op("Add", x, g.op("Mul", turned, g.within(x.dtype, x.shape)))


@step(1)
def fill(g, x):
    require(_is_number(x))
    value = from_array(np.array([g.choice([0, 1, 3])]).astype(x.dtype))
    filled = g.op("ConstantOfShape", g.op("Shape", x), value=value)
    filled = triangle(g, filled) if x.rank > 1 and g.chance(0.5) else filled
    others = [filled, g.within(x.dtype, x.shape)]
    return g.op(g.choice(["Max", "Min", *["Sum"] * x.is_float]), *g.sample([x, *others], 3))


@step(1)
def dequantize(g, x):
    x, axis = as_bytes(g, x), g.axis_of(x)
    shape = g.choice([[], [x.shape[axis]]])
    scale = g.fresh(np.float32, shape, 2**-6)
    return g.op("DequantizeLinear", x, scale, g.fresh(x.dtype, shape), axis=axis)


LIGHT_WORK = [unary, binary, binary, select, shuffle]
SAME_SHAPE = [*LIGHT_WORK, center, softmax, running_sum, triangle, spelled_out, rotate_halves]
