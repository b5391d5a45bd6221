"""Whole random programs, from single steps and the patterns that passes look for."""

from functools import partial

import numpy as np
from tests.helpers.fuzzing import fused, products, signals, steps
from tests.helpers.fuzzing.control import branch, loop
from tests.helpers.fuzzing.graph import Graph, case_of, fixed, names_read, require, times
from tests.helpers.fuzzing.images import convolution, per_image, pool
from tests.helpers.fuzzing.steps import (
    FLOATS,
    LIGHT_WORK,
    OTHERS,
    SAME_SHAPE,
    grow,
    replaced,
    some,
    weights,
)


def _graph(seed, dtypes, least_rank=1):
    g = Graph(seed)
    shape = [g.symbols[0], *(g.any_size() for _ in range(g.randint(least_rank - 1, 2)))]
    shape = shape if max(times(*shape)) < 20_000 else shape[:1]
    g.values.append(g.fresh(g.choice(dtypes), g.sample(shape, len(shape))))
    return g


def random_case(seed):
    g = _graph(seed, FLOATS * 2 + OTHERS)
    count = g.randint(2, 6)
    if g.chance(0.42):
        count = g.randint(0, 1)
        grow(g, g.values[0], [g.choice(_MOTIFS)])
    for _ in range(count):
        grow(g, g.choice(g.values[-g.choice([1, 1, 1, 2, 4]) :]))
    return _finished(g)


def _case_around(choices, seed):
    """One of those steps, with a little other work that may fuse with it."""
    g = _graph(seed, FLOATS, 2)
    y = grow(g, some(g, g.values[0], LIGHT_WORK, 1), choices)
    # Under `quantize`, a second product would be rounded.
    some(g, y, [*LIGHT_WORK, steps.transpose, steps.reshape, steps.reduce, steps.cut], 2)
    return _finished(g)


fused_case = partial(_case_around, fused.STEPS)
signal_case = partial(_case_around, signals.STEPS)
product_case = partial(_case_around, products.PLAIN)
quantized_case = partial(_case_around, products.QUANTIZED)


def _finished(g):
    read = {name for node in g.nodes for name in names_read(node)}
    made = {name for node in g.nodes for name in node.output if not g.is_sequence(name)}
    outputs = [
        x.name for x in g.values if x.name in made and (x.name not in read or g.chance(0.06))
    ]
    # A value from the middle of a pattern, which a pass that replaces it must still give.
    outputs += [g.choice(sorted(made))] if made and g.chance(0.15) else []
    outputs = list(dict.fromkeys([*outputs, g.values[-1].name]))
    return case_of(g.nodes, g.inputs, g.weights, outputs, g.quantize)


def _start(g, shape, dtype=None):
    g.values.append(g.fresh(dtype or g.choice(FLOATS), shape, weight=0))
    return g.values[-1]


def _linear(g, x, columns, has_bias):
    y = g.op("MatMul", x, weights(g, x.dtype, [x.shape[-1], columns], x.shape[-1], 0.95))
    return g.op("Add", y, g.fresh(x.dtype, [columns], weight=0.95)) if has_bias else y


def _each_head_twice(g, x):
    batch, heads, *rest = x.shape
    both = g.op("Expand", g.op("Unsqueeze", x, [2]), g.sizes([batch, heads, 2, *rest], x))
    return g.reshape(both, [batch, times(heads, 2), *rest])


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
    q, k, v = (grow(g, x, LIGHT_WORK) if g.chance(0.15) else x for x in (q, k, v))
    if q.rank == 4 and k.shape[:2] == v.shape[:2] == q.shape[:2] and g.chance(0.3):
        q, k, v = (g.op("Concat", q, q, axis=1), _each_head_twice(g, k), _each_head_twice(g, v))
    k = steps.last_two_swapped(g, k)
    if g.chance(0.15):
        q, k = (g.op("Mul", x, g.constant(depth**-0.25, dtype)) for x in (q, k))
    scores = g.op("MatMul", q, k)
    if g.chance(0.6):
        scores = g.op(g.choice(["Mul", "Div"]), scores, g.constant(g.choice([0.3, -2]), dtype))
    if g.chance(0.3):
        hidden = g.constant(g.choice([-np.inf, -1e4]), dtype)
        scores = g.op("Where", g.within(bool, scores.shape), scores, hidden)
    shares = g.op("Softmax", some(g, scores, [*LIGHT_WORK, steps.triangle], 1), axis=-1)
    if g.chance(0.1):  # What torch writes for rows that are masked whole.
        shares = g.op("Where", g.op("IsNaN", shares), g.constant(0, dtype), shares)
    y = g.op("MatMul", grow(g, shares, SAME_SHAPE) if g.chance(0.2) else shares, v)
    if is_projected or (y.rank == 4 and g.chance(0.5)):
        y = g.op("Transpose", y, perm=[0, 2, 1, 3])
        y = g.reshape(y, [*y.shape[:2], times(*y.shape[2:])])
    return y


def network(g, _):
    batch, *image = g.symbols
    image = [g.choice([tuple(min(max(n, 1), 33) for n in s)] * 3 + [6, 9]) for s in image]
    image = g.choice([image] * 5 + [image[:1], image[:1], [*image, 3]])
    batch = g.choice([tuple(min(n, 3) for n in batch)] * 2 + [1])
    x = _start(g, [batch, g.choice([1, 3, 4, 8, 9, 16, 32, 32, 35]), *image])
    x = grow(g, x, [convolution])
    layers = [convolution] * 3 + [pool, pool, per_image, *LIGHT_WORK, steps.concat, steps.pad]
    layers += [branch, loop, steps.shuffle, steps.transpose, steps.reshape, steps.center]
    return some(g, x, layers, 4)


def siblings(g, _):
    """Products of one operand, which take the same steps for a while, and then one of their own."""
    x = _start(g, [*(g.any_size() for _ in range(g.randint(1, 2))), g.choice([1, 3, 8, 17])])
    widths, shared = g.choice([[8, 8, 8], [4, 6], [2, 18, 4], [16, 16], [4, 4]]), g.random()
    for columns, own in [(columns, g.random()) for columns in widths]:
        g.seed(shared)
        y = _linear(g, x, columns, g.chance(0.6))
        y = some(g, y, [*LIGHT_WORK, steps.transpose, steps.transpose, steps.cut, steps.pad], 2)
        if g.chance(0.4) and fixed(y.shape[-1]) == columns:
            y = g.reshape(y, [*y.shape[:-1], 2, columns // 2])
        g.seed(own)
        y = grow(g, y, [steps.transpose, steps.transpose, steps.cut, steps.repeat])
    return y


def sandwich(g, _):
    """Work on either side of reshapes, often of ones that undo each other."""
    x = first = _start(g, g.sample([*g.sample(g.symbols, 2), g.choice([4, 6, 12, 16])], 3))
    work = [*SAME_SHAPE, steps.matmul, steps.transpose, steps.cut, steps.gather, steps.concat]
    for _ in range(g.randint(1, 3)):
        x = grow(g, some(g, x, work, 1), [steps.reshape])
    x = grow(g, x, LIGHT_WORK)
    if times(*x.shape) == times(*first.shape):
        x = grow(g, g.reshape(x, first.shape), [steps.binary])
    return x


def chain(g, x):
    """Many temporaries of one size, between ops that do not fuse, for the arena to reuse."""
    breaks = [steps.running_sum, steps.softmax, steps.center, steps.scatter, steps.reshape]
    for _ in range(g.randint(2, 4)):
        x = grow(g, grow(g, x, breaks), [*LIGHT_WORK, steps.convert, steps.transpose])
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
