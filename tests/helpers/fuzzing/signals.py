"""Steps with sequences, spectra and sorts."""

import numpy as np
from tests.helpers.fuzzing import steps
from tests.helpers.fuzzing.fused import at_least_one
from tests.helpers.fuzzing.graph import RUNS, require
from tests.helpers.fuzzing.steps import LIGHT_WORK, grow, replaced


def _position(g, sequence, spare=0):
    counts = [len(items) + spare for items in sequence.arrays]
    require(min(counts))
    if g.chance(0.5):
        return g.constant(g.randrange(spare - min(counts), min(counts)))
    return g.input(np.array(g.randrange(spare - n, n)) for n in counts)


def _appended_in_a_loop(g, items, piece):
    with g.subgraph() as finish:
        iteration, goes_on = (g.define(None, [np.array(start)] * RUNS) for start in (0, True))
        carried = g.define(None, items.arrays, is_exact=False)
        item = g.op("Add", piece, steps.cast(g, iteration, piece.dtype))
        body = finish(
            [iteration, goes_on, carried], [goes_on, g.op("SequenceInsert", carried, item)]
        )
    trips = g.input(np.array(g.choice([0, 1, 2, 9])) for _ in range(RUNS))
    return g.op("Loop", trips, True, items, body=body)


def sequence(g, x):
    """The elements differ along one axis, along which they may be joined again."""
    require(x.dtype in (np.float32, np.float64, np.int32, np.int64) and not g.depth)
    axis = g.axis_of(x)

    def piece():
        return g.like(x.dtype, replaced(x.shape, axis, g.choice([x.shape[axis], g.any_size()])))

    if g.chance(0.5):
        require(max(x.shape[axis]) < 300)
        items = g.op("SplitToSequence", x, g.randint(1, 3), axis=axis)
    else:
        items = g.op("SequenceConstruct", x, piece(), grow(g, x, LIGHT_WORK))
    for _ in range(g.randint(0, 2)):
        match g.choice(["insert", "erase", "loop"]):
            case "insert":
                items = g.op("SequenceInsert", items, piece(), _position(g, items, 1))
            case "erase":
                items = g.op("SequenceErase", items, _position(g, items))
            case "loop":
                items = _appended_in_a_loop(g, items, piece())
    if g.chance(0.4):
        return g.op("SequenceAt", items, _position(g, items))
    return g.op("ConcatFromSequence", items, axis=axis)


def spectrum(g, _):
    require(not g.has_extremes)  # Whether an infinity gives NaN depends on the algorithm.
    batch, parts = g.symbols[0], g.randint(1, 2)
    # A symbolic length compiles every pass, which takes several times as long.
    lengths = [1, 2, 7, 16, 63, 65, 67, 96, 125, 135, 128, 202, 400]
    length = at_least_one(g.symbols[1], 1100) if g.chance(0.2) else g.choice(lengths)
    dtype, is_half = g.choice([np.float32, np.float32, np.float64]), parts == 1 and g.chance(0.5)
    batch = tuple(min(n, 9) for n in batch)
    if isinstance(length, int) and g.chance(0.4):
        signal = g.fresh(dtype, [batch, tuple(length + min(n, 99) for n in g.symbols[2]), parts])
        window = g.fresh(dtype, [length]) if g.chance(0.6) else None
        return g.op("STFT", signal, g.choice([3, 16, 50]), window, length, onesided=int(is_half))
    axis = g.randint(1, 2)
    x = g.fresh(dtype, [batch, *[length, g.choice([1, 3])][:: 3 - 2 * axis], parts], weight=0)
    cut = g.choice(lengths) if g.chance(0.2) else None
    inverse = int(not is_half and g.chance(0.4))
    return g.op("DFT", x, cut, axis, onesided=int(is_half), inverse=inverse)


def _with_ties(g, shape):
    x = g.fresh(g.choice([np.float32, np.float32, np.float64, np.int8, np.int64]), shape, weight=0)
    return g.op("Round", x) if x.is_float and g.chance(0.4) else x


def long_sort(g, _):
    """Rows on either side of the lengths at which the method changes."""
    lengths = tuple(g.choice([1, 95, 96, 97, 255, 257, 1031, 4099]) for _ in range(RUNS))
    x = _with_ties(g, g.sample([g.choice([1, 3]), lengths], 2))
    k = tuple(g.choice([n, n // 8, n // 8 + 1, 1, g.randint(0, n)]) for n in lengths)
    axis = x.shape.index(lengths)
    both = g.op("TopK", x, g.sizes([k], x), axis=axis, largest=g.randint(0, 1), outputs=2)
    g.values.append(both[0])
    return both[1]


def unique_slices(g, _):
    require(not g.has_extremes)
    x = g.op("Sign", _with_ties(g, [g.symbols[0], g.randint(1, 4)]))
    *others, y = g.op("Unique", x, axis=0, outputs=4)
    g.values.extend(others)
    return y


def suppression(g, _):
    """The corners are small integers, so no overlap is near the threshold."""
    counts, classes = [min(n, 300) for n in g.symbols[0]], g.randint(1, 2)
    boxes = g.input(np.float32(g.numbers.integers(0, 12, (1, n, 4))) for n in counts)
    scores = g.input(np.float32(g.numbers.integers(0, 40, (1, classes, n))) for n in counts)
    limits = [g.choice([1, 5, 1000])], np.float32([0.3183]), np.float32([g.choice([-1, 20])])
    return g.op("NonMaxSuppression", boxes, scores, *limits)


STEPS = [sequence, sequence, sequence, spectrum, spectrum, long_sort, unique_slices, suppression]
