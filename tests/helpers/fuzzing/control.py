"""Steps that put other steps inside an If, a Loop or a Scan."""

import numpy as np
from tests.helpers.fuzzing import steps
from tests.helpers.fuzzing.graph import RUNS, require
from tests.helpers.fuzzing.images import filtered
from tests.helpers.fuzzing.steps import SAME_SHAPE, grow, some, step

_WORK = [*SAME_SHAPE, steps.mix, steps.attend, filtered]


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
            y = some(g, x, [*_WORK, steps.cut, steps.concat, steps.transpose, branch, loop], 2)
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
        iteration, goes_on = (g.define(None, [np.array(start)] * RUNS) for start in (0, True))
        carried = [_carried(g, value) for value in initial]
        if grows:
            axis = g.axis_of(x)
            piece = g.op("Slice", carried[0], [-1], [2**31], [axis], [1])
            results = [g.op("Concat", carried[0], grow(g, piece, [steps.unary]), axis=axis)]
        else:
            work = [*_WORK, steps.scatter, steps.scatter, steps.scatter, branch, loop]
            results = [some(g, value, work, 2) for value in g.sample(carried, len(carried))]
            require(all(y.shape == x.shape for y in results))
        rows = [g.choice([*carried, *results])] * has_rows
        again = g.op("Less", iteration, _per_run(g, [0, 1, 5])) if g.chance(0.3) else goes_on
        body = finish([iteration, goes_on, *carried], [again, *results, *rows])
    trips = g.choice([2, _per_run(g, [1, 2, 3] + [0] * (not has_rows))])
    return _any_result(g, "Loop", [trips, True, *initial], len(results + rows), body=body)


@step(1)
def scan(g, x):
    require(g.depth < 2 and x.rank and min(x.shape[0]) and max(x.shape[0]) < 40 and x.dtype != bool)
    initial = g.like(x.dtype, x.shape[1:])
    with g.subgraph() as finish:
        state, item = _carried(g, initial), g.define(None, [a[0, ...] for a in x.arrays], False)
        new = some(g, g.op("Add", state, item), SAME_SHAPE, 1)
        body = finish([state, item], [new, g.choice([new, state])])
    attributes = {"num_scan_inputs": 1, "scan_input_directions": [g.randint(0, 1)]}
    return _any_result(g, "Scan", [initial, x], 2, body=body, **attributes)


def _any_result(g, kind, operands, count, **attributes):
    results = g.op(kind, *operands, outputs=count, **attributes)
    g.values.extend(results if count > 1 else [])
    return g.choice(results) if count > 1 else results
