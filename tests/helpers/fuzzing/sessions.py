"""Random programs with state, called many times, with truncations, copies and failures between."""

import pickle
from dataclasses import dataclass
from random import Random

import numpy as np
from tests.helpers.fuzzing import steps
from tests.helpers.fuzzing.fused import cached_attention
from tests.helpers.fuzzing.graph import RUNS, Case, DeclinedError, Graph, case_of
from tests.helpers.fuzzing.oracle import disagreement, evaluate
from tests.helpers.fuzzing.steps import FLOATS, LIGHT_WORK, SAME_SHAPE, grow, replaced, some

import anyshape

_CALLS = 40
_READERS = [*SAME_SHAPE, steps.reduce, steps.matmul, steps.attend, steps.transpose, steps.cut]
_READERS += [steps.concat, steps.gather, steps.reshape, steps.pad, steps.scatter]


@dataclass
class Session:
    """The past of each run is as long as the present of the one before it, or shorter."""

    case: Case
    state: dict
    """The output that is the next value of each input."""
    axis: int
    probe: str
    """An input that is an index into the state, so a bad one fails late in the call."""


def random_session(seed):
    g = Graph(seed)
    while True:
        try:
            return _session(g)
        except DeclinedError:
            g = Graph(g.getrandbits(32))


def _lengths(g, window):
    """The rows that each run finds, and those that it adds."""
    counts, pasts = g.choices([1, 1, 1, 2, 3, 9, 17, 70], k=RUNS), [0]
    for count in counts[:-1]:
        present = min(pasts[-1] + count, window or 10**6)
        pasts.append(present if g.chance(0.75) else g.randint(0, present))
    return tuple(pasts), tuple(counts)


def _past(g, dtype, shape):
    past = g.fresh(dtype, shape, weight=0)
    past.is_exact = False  # Its values will be whatever the calls before it left.
    return past


def _session(g):
    style = g.choice(["append"] * 4 + ["window", "attention", "attention", "cache", "cache"])
    window = g.choice([4, 20]) if style == "window" else None
    (length, count), dtype = _lengths(g, window), g.choice([*FLOATS, np.int32, np.int8])
    if style in ("attention", "cache"):
        dtype, axis = np.float32, 2
        shape = [g.randint(1, 2), g.randint(1, 2), length, g.choice([2, 8, 17])]
    else:
        shape = g.choices([1, 2, 3, 8, 17], k=g.randint(0, 2))
        shape.insert(axis := g.randint(0, len(shape)), length)
    pasts = [_past(g, dtype, shape) for _ in range(2 if axis == 2 else g.randint(1, 2))]
    if style == "cache":
        new = [g.fresh(dtype, [shape[0], count, shape[1] * shape[3]], weight=0) for _ in pasts]
        y, *presents = cached_attention(g, *new, *pasts)
    else:
        new = [g.fresh(dtype, replaced(shape, axis, count), weight=0) for _ in pasts]
        new = [some(g, x, [steps.unary, steps.binary, steps.mix], 1) for x in new]
        presents = [g.op("Concat", *pair, axis=axis) for pair in zip(pasts, new, strict=True)]
        if window:
            presents = [g.op("Slice", x, [-window], [2**31], [axis], [1]) for x in presents]
        if style == "attention":
            scores = g.op("MatMul", new[0], steps.last_two_swapped(g, presents[0]))
            y = g.op("MatMul", g.op("Softmax", scores, axis=-1), presents[1])
        else:
            g.values.extend([*pasts, *presents])
            y = grow(g, grow(g, g.choice([*presents * 3, *pasts]), _READERS), LIGHT_WORK)
    probe = g.input([np.array([-1])] * RUNS)
    row = g.op("Gather", presents[-1], probe, axis=axis)
    outputs = [g.op("Identity", y).name, row.name, *(x.name for x in presents)]
    state = {past.name: present.name for past, present in zip(pasts, presents, strict=True)}
    return Session(case_of(g.nodes, g.inputs, g.weights, outputs), state, axis, probe.name)


def _failure(model, session, feeds, states, random):
    """Makes a call that must fail. Its rows differ from those of the call that follows."""
    feeds = {name: -x if x.dtype.kind == "f" else x for name, x in feeds.items()} | states
    cancellation, first = None, next(iter(states))
    match how := random.choice(["index", "index", "cancelled", "rank", "shared"]):
        case "cancelled":
            (cancellation := anyshape.Cancellation()).set()
        case "rank":
            feeds[session.probe] = np.array([[0]])
        case "shared" if len(states) > 1:
            feeds |= dict.fromkeys(states, states[first])
        case _:
            feeds[session.probe] = np.array([10**6])
    try:
        model.run(None, feeds, cancellation=cancellation)
    except anyshape.Error:
        return None
    return f"a call that was bad ({how}) did not fail"


def first_error(model, session, seed):
    """Describes the first call that goes wrong. Each is judged on the state that it found."""
    random, graph, runs, axis = (
        Random(seed),
        session.case.model.graph,
        session.case.runs,
        session.axis,
    )
    held = {name: runs[0][name] for name in session.state}
    states = {name: anyshape.State(array, axis) for name, array in held.items()}
    run, left_behind = 0, []
    for call in range(_CALLS):
        length = runs[run][next(iter(held))].shape[axis]
        for name, state in states.items():
            state.truncate(length)
            held[name] = held[name].take(range(length), axis)
        if random.random() < 0.15:
            left_behind += [(states[name], held[name]) for name in states]
            copy = random.choice([anyshape.State.copy, lambda x: pickle.loads(pickle.dumps(x))])
            states = {name: copy(state) for name, state in states.items()}
        if random.random() < 0.4 and (error := _failure(model, session, runs[run], states, random)):
            return f"before call {call}, {error}"
        for state, array in [*left_behind, *((states[name], held[name]) for name in states)]:
            if (
                found := np.asarray(state)
            ).shape != array.shape or found.tobytes() != array.tobytes():
                return f"before call {call}, a state has changed without a call that succeeded"
        feeds = runs[run] | held
        results = model.run(None, feeds | states)
        held = {name: np.asarray(state) for name, state in states.items()}
        if error := disagreement(graph, feeds, [*results, *held.values()], evaluate(graph, feeds)):
            return f"call {call}, with {length} rows in the past: {error}"
        # The next run follows this one, or goes back to a shorter past.
        now = next(iter(states.values())).length
        earlier = [i for i in range(RUNS) if runs[i][next(iter(held))].shape[axis] <= now]
        run = run + 1 if run + 1 < RUNS and random.random() < 0.85 else random.choice(earlier)
    return None
