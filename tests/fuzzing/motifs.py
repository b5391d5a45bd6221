"""Whole random programs, from single steps, control flow, and the patterns that passes look for."""

import numpy as np

from fuzzing import steps
from fuzzing.graph import RUNS, Graph, case_of, fixed, names_read, require, times
from fuzzing.steps import FLOATS, OTHERS, grow, replaced, step, weights

_LIGHT_WORK = [steps.unary, steps.binary, steps.binary, steps.select, steps.shuffle]
_SAME_SHAPE = [*_LIGHT_WORK, steps.center, steps.softmax, steps.running_sum, steps.triangle]


def random_case(seed):
    g = Graph(seed)
    dtype = g.choice(FLOATS * 2 + OTHERS)
    shape = [g.symbols[0], *(g.any_size() for _ in range(g.randint(0, 2)))]
    shape = shape if max(times(*shape)) < 20_000 else shape[:1]
    g.values.append(g.fresh(dtype, g.sample(shape, len(shape))))
    count = g.randint(2, 6)
    if g.chance(0.42):
        count = g.randint(0, 1)
        grow(g, g.values[0], [g.choice(_MOTIFS)])
    for _ in range(count):
        grow(g, g.choice(g.values[-g.choice([1, 1, 1, 2, 4]) :]))
    read = {name for node in g.nodes for name in names_read(node)}
    made = {name for node in g.nodes for name in node.output}
    outputs = [
        x.name for x in g.values if x.name in made and (x.name not in read or g.chance(0.06))
    ]
    return case_of(g.nodes, g.inputs, g.weights, list(dict.fromkeys([*outputs, g.values[-1].name])))


def _start(g, shape, dtype=None):
    g.values.append(g.fresh(dtype or g.choice(FLOATS), shape, weight=0))
    return g.values[-1]


def _some(g, x, choices, most):
    for _ in range(g.randint(0, most)):
        x = grow(g, x, choices)
    return x


def _linear(g, x, columns, has_bias):
    y = g.op("MatMul", x, weights(g, x.dtype, [x.shape[-1], columns], x.shape[-1], 0.95))
    return g.op("Add", y, g.fresh(x.dtype, [columns], weight=0.95)) if has_bias else y


def attention(g, _):
    batch, queries, keys = g.sample(g.symbols, 3)
    batch, queries = g.choice([batch, 1, 2]), g.choice([queries, queries, queries, 1, 5])
    heads, depth, dtype = g.randint(1, 3), g.choice([1, 3, 4, 8, 16, 17]), g.choice(FLOATS)
    if is_projected := g.chance(0.35):
        x, has_bias = _start(g, [batch, queries, g.choice([3, 8])], dtype), g.chance(0.5)
        parts = [_linear(g, x, heads * depth, has_bias) for _ in "qkv"]
        parts = [g.reshape(part, [batch, queries, heads, depth]) for part in parts]
        q, k, v = (g.op("Transpose", part, perm=[0, 2, 1, 3]) for part in parts)
    else:
        outer = g.choice([[], [batch], [batch, heads]])
        shared = [g.choice([n, n, n, 1]) for n in outer]
        q, k = _start(g, [*outer, queries, depth], dtype), _start(g, [*shared, keys, depth], dtype)
        v = g.choice([k, _start(g, [*shared, keys, g.choice([depth, g.any_size()])], dtype)])
        g.values[-3:] = []
    if g.chance(0.2):
        past = replaced(k.shape, k.rank - 2, g.choice(g.symbols))
        k, v = (
            g.op("Concat", g.fresh(dtype, [*past[:-1], x.shape[-1]]), x, axis=-2) for x in (k, v)
        )
    q, k, v = (grow(g, x, _LIGHT_WORK) if g.chance(0.15) else x for x in (q, k, v))
    swapped = [*range(k.rank - 2), k.rank - 1, k.rank - 2]
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=swapped))
    scores = g.op("Mul", scores, g.constant(depth**-0.5, dtype)) if g.chance(0.6) else scores
    if g.chance(0.3):
        hidden = g.constant(g.choice([-np.inf, -1e4]), dtype)
        scores = g.op("Where", g.within(bool, scores.shape), scores, hidden)
    shares = g.op("Softmax", _some(g, scores, [*_LIGHT_WORK, steps.triangle], 1), axis=-1)
    y = g.op("MatMul", grow(g, shares, _SAME_SHAPE) if g.chance(0.2) else shares, v)
    if is_projected or (y.rank == 4 and g.chance(0.5)):
        y = g.op("Transpose", y, perm=[0, 2, 1, 3])
        y = g.reshape(y, [*y.shape[:2], times(*y.shape[2:])])
    return y


def _window(g, rank):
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


@step(2)
def convolution(g, x):
    require(3 <= x.rank <= 5 and (channels := fixed(x.shape[1])))
    window = _window(g, x.rank - 2)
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
    bias = [g.fresh(x.dtype, [filters], weight=0.9) for _ in range(g.randint(0, 1))]
    y = g.op(name, x, weights(g, x.dtype, shape, depth, 0.85), *bias, group=group, **window)
    return g.op("Add", y, x) if y.shape == x.shape and g.chance(0.6) else y


@step(1)
def pool(g, x):
    require(3 <= x.rank <= 5 and x.is_float and all(map(min, x.shape[2:])))
    match name := g.choice(["MaxPool", "AveragePool"] * 2 + ["GlobalAveragePool", "GlobalMaxPool"]):
        case "MaxPool":
            return g.op(name, x, **_window(g, x.rank - 2))
        case "AveragePool":
            return g.op(name, x, count_include_pad=g.randint(0, 1), **_window(g, x.rank - 2))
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


def network(g, _):
    batch, *image = g.symbols
    image = [g.choice([tuple(min(max(n, 1), 33) for n in s)] * 3 + [6, 9]) for s in image]
    image = g.choice([image] * 5 + [image[:1], image[:1], [*image, 3]])
    batch = g.choice([tuple(min(n, 3) for n in batch)] * 2 + [1])
    x = _start(g, [batch, g.choice([1, 3, 4, 8, 9, 16, 32, 32, 35]), *image])
    x = grow(g, x, [convolution])
    layers = [convolution] * 3 + [pool, pool, per_image, *_LIGHT_WORK, steps.concat, steps.pad]
    return _some(g, x, layers, 3)


def siblings(g, _):
    """Products of one operand, which take the same steps for a while, and then one of their own."""
    x = _start(g, [*(g.any_size() for _ in range(g.randint(1, 2))), g.choice([1, 3, 8, 17])])
    widths, shared = g.choice([[8, 8, 8], [4, 6], [2, 18, 4], [16, 16], [4, 4]]), g.random()
    for columns, own in [(columns, g.random()) for columns in widths]:
        g.seed(shared)
        y = _linear(g, x, columns, g.chance(0.6))
        y = _some(g, y, [*_LIGHT_WORK, steps.transpose, steps.transpose, steps.cut, steps.pad], 2)
        if g.chance(0.4) and fixed(y.shape[-1]) == columns:
            y = g.reshape(y, [*y.shape[:-1], 2, columns // 2])
        g.seed(own)
        y = grow(g, y, [steps.transpose, steps.transpose, steps.cut, steps.repeat])
    return y


def sandwich(g, _):
    """Work on either side of reshapes, often of ones that undo each other."""
    x = first = _start(g, g.sample([*g.sample(g.symbols, 2), g.choice([4, 6, 12, 16])], 3))
    work = [*_SAME_SHAPE, steps.matmul, steps.transpose, steps.cut, steps.gather, steps.concat]
    for _ in range(g.randint(1, 3)):
        x = grow(g, _some(g, x, work, 1), [steps.reshape])
    x = grow(g, x, _LIGHT_WORK)
    if times(*x.shape) == times(*first.shape):
        x = grow(g, g.reshape(x, first.shape), [steps.binary])
    return x


def chain(g, x):
    """Many temporaries of one size, between ops that do not fuse, for the arena to reuse."""
    breaks = [steps.running_sum, steps.softmax, steps.center, steps.scatter, steps.reshape]
    for _ in range(g.randint(2, 4)):
        x = grow(g, grow(g, x, breaks), [*_LIGHT_WORK, steps.convert, steps.transpose])
    return x


def size_arithmetic(g, x):
    """The importer works this out on symbols, and the result may then serve as a size."""
    work = [steps.unary, steps.binary, steps.binary, steps.divide, steps.divide, steps.select]
    work += [steps.convert, steps.reduce, steps.cut, steps.concat, steps.gather, steps.repeat]
    g.values.append(y := g.op("Shape", x))
    for _ in range(g.randint(2, 6)):
        y = grow(g, y, work)
    require(y.is_exact and (count := fixed(times(*y.shape))))
    numbers = steps.cast(g, g.reshape(y, [count]), np.int64)
    first, last = (g.op("Gather", numbers, [position], axis=0) for position in (0, -1))
    require(all(abs(array.astype(float)).max() < 1000 for array in numbers.arrays))
    match g.choice(["slice", "slice", "range", "expand", "data"]):
        case "slice":
            start, end = g.sample([first, g.choice([last, [0], [2**31]])], 2)
            return g.op("Slice", x, start, end, [g.axis_of(x)], [g.choice([1, 1, 2, -1])])
        case "range":
            return g.op("Range", g.op("Squeeze", first, [0]), g.randint(0, 9), g.choice([1, 2, -3]))
        case "expand":
            return g.op("Expand", g.op("Unsqueeze", x, [-1]), g.op("Abs", first))
    return y


_MOTIFS = [attention, attention, network, network, network, siblings, sandwich, sandwich, chain]
_MOTIFS += [size_arithmetic] * 3


def _per_run(g, choices):
    return g.input(np.array(g.choice(choices)) for _ in range(RUNS))


@step(1)
def branch(g, x):
    require(g.depth < 2)
    if x.rank and g.chance(0.4):
        condition = g.op("Greater", g.op("Squeeze", g.sizes([g.choice(x.shape)], x), [0]), 3)
    else:
        condition = _per_run(g, [False, True])
    graphs = {}
    for name in ("then_branch", "else_branch"):
        with g.subgraph() as finish:
            y = _some(
                g, x, [*_SAME_SHAPE, steps.cut, steps.concat, steps.transpose, branch, loop], 2
            )
            require(y.rank == x.rank)
            graphs[name] = finish([], [y])
    return g.op("If", condition, **graphs)


def _carried(g, x):
    g.values.append(g.define(None, x.arrays, is_exact=False))
    return g.values[-1]


@step(2)
def loop(g, x):
    require(g.depth < 2)
    has_rows, grows = g.choice([(False, False), (True, False), (False, x.rank > 0)])
    initial = [x, g.like(x.dtype, x.shape)][: 1 if grows else g.randint(1, 2)]
    with g.subgraph() as finish:
        turn, goes_on = (g.define(None, [np.array(start)] * RUNS) for start in (0, True))
        carried = [_carried(g, value) for value in initial]
        if grows:
            axis = g.axis_of(x)
            piece = g.op("Slice", carried[0], [-1], [2**31], [axis], [1])
            results = [g.op("Concat", carried[0], grow(g, piece, [steps.unary]), axis=axis)]
        else:
            work = [*_SAME_SHAPE, steps.scatter, steps.scatter, steps.scatter, branch, loop]
            results = [_some(g, value, work, 2) for value in g.sample(carried, len(carried))]
            require(all(y.shape == x.shape for y in results))
        rows = [g.choice([*carried, *results])] * has_rows
        again = g.op("Less", turn, _per_run(g, [0, 1, 5])) if g.chance(0.3) else goes_on
        body = finish([turn, goes_on, *carried], [again, *results, *rows])
    trips = g.choice([2, _per_run(g, [1, 2, 3] + [0] * (not has_rows))])
    return _any_result(g, "Loop", [trips, True, *initial], len(results + rows), body=body)


@step(1)
def scan(g, x):
    require(g.depth < 2 and x.rank and min(x.shape[0]) and max(x.shape[0]) < 40 and x.dtype != bool)
    initial = g.like(x.dtype, x.shape[1:])
    with g.subgraph() as finish:
        state, item = _carried(g, initial), g.define(None, [a[0, ...] for a in x.arrays], False)
        new = _some(g, g.op("Add", state, item), _SAME_SHAPE, 1)
        body = finish([state, item], [new, g.choice([new, state])])
    attributes = {"num_scan_inputs": 1, "scan_input_directions": [g.randint(0, 1)]}
    return _any_result(g, "Scan", [initial, x], 2, body=body, **attributes)


def _any_result(g, kind, operands, count, **attributes):
    results = g.op(kind, *operands, outputs=count, **attributes)
    g.values.extend(results if count > 1 else [])
    return g.choice(results) if count > 1 else results
