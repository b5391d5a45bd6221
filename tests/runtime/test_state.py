"""State that calls update: its rows against NumPy's, and what a failure or a second user leaves."""

import ctypes
import mmap
import pickle
import sys
import threading
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest

import anyshape
from anyshape import CompileError, InputError, State, ops
from anyshape.lowering.export.library import export_library
from anyshape.runtime.model import artifact_of
from anyshape.runtime.state import contents_of

CACHE = "f32[b, 2, past, 8]"
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype("f")


def appended(source, **options):
    """Names the states that are updated in place."""
    module = anyshape.lower(source, stop_at="fused", **options)
    (table,) = (op.attributes["appended"] for op in module.ops if "appended" in op.attributes)
    return set(table.data)


@cache
def decoder():
    @anyshape.function("f32[b, 2, n, 8]", "f32[b, 2, m, 8]", "f32[b, 2, m, 8]")
    def attend(x, keys, values):
        return ops.softmax(x @ ops.permute_dims(keys, (0, 1, 3, 2)), axis=-1) @ values

    @anyshape.function("f32[b, 2, n, 8]", CACHE, CACHE)
    def layer(x, keys, values):
        keys, values = ops.concat([keys, x * 0.5], axis=2), ops.concat([values, x + 1], axis=2)
        return attend(x, keys, values), keys, values

    @anyshape.function("f32[b, 2, n, 8]", (CACHE,) * 4, "i64[]", state={"cache": 1})
    def step(x, cache, feature):
        x, *first = layer(x, *cache[:2])
        x, *second = layer(x, *cache[2:])
        # A feature out of range fails after all the appends.
        return x + ops.take(x, feature[None], axis=3), (*first, *second)

    return step


@cache
def compiled_decoder():
    return anyshape.compile(decoder())


def expected_step(x, cache, feature):
    after = []
    for keys, values in (cache[:2], cache[2:]):
        keys, values = np.concatenate([keys, x * 0.5], 2), np.concatenate([values, x + 1], 2)
        weights = np.exp((x @ keys.swapaxes(2, 3)).astype("d"))
        x = (weights / weights.sum(-1, keepdims=True) @ values).astype("f")
        after += keys, values
    return x + x[..., [feature]], after


def assert_hold(states, arrays):
    for state, array in zip(states, arrays, strict=True):
        np.testing.assert_allclose(np.asarray(state), array, atol=1e-4, strict=True)


def run_session(model, batch, counts, seed=0):
    rng, cancelled = np.random.default_rng(seed), anyshape.Cancellation()
    cancelled.set()
    states, arrays = [State() for _ in range(4)], [np.zeros((batch, 2, 0, 8), "f")] * 4
    for count in counts:
        x = rng.standard_normal((batch, 2, count, 8)).astype("f")
        result, arrays = expected_step(x, arrays, 3)
        np.testing.assert_allclose(model(x, states, 3), result, atol=1e-4)
        assert_hold(states, arrays)
        bad = np.full((batch, 2, rng.integers(1, 40), 8), np.nan, "f")
        before = [np.asarray(state) for state in states]
        with pytest.raises(anyshape.Error, match="cancel"):
            model.run(None, {"x": bad, "cache": states, "feature": 0}, cancellation=cancelled)
        if batch:
            with pytest.raises(InputError, match="99"):
                model(bad, states, 99)
        assert all(map(np.array_equal, states, before))
        if rng.random() < 0.3:
            length = rng.integers(0, states[0].length + 1)
            arrays = [array[:, :, :length] for array in arrays]
            for state in states:
                state.truncate(length)


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_a_session_with_failures_between_its_steps(batch):
    run_session(compiled_decoder(), batch, [0, 1, 1, 0, 14, 1, 1, 70, 1, 300, 1, 1])


@pytest.mark.parametrize("end", ["start", "end"])
def test_kernels_stay_in_the_buffer(end, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", end)
    model = anyshape.compile(decoder(), cache=False)
    run_session(model, 2, [0, 1, 15, 1, 33, 1])
    # These fill their buffers to the last row.
    arrays = [normal(1, 2, 5, 8) for _ in range(4)]
    states, x = [State(array, axis=2) for array in arrays], normal(1, 2, 2, 8)
    for state in states:
        state.truncate(3)
    result, arrays = expected_step(x, [array[:, :, :3] for array in arrays], 0)
    np.testing.assert_allclose(model(x, states, 0), result, atol=1e-4)
    assert [state.capacity for state in states] == [5] * 4


@pytest.mark.parametrize(
    ("shape", "last", "message"),
    [
        ((3, 2, 1, 8), (2, 2, 5, 8), r"\[2, 2, 3, 8\], expected \[b, 2, past, 8\]\n  b is 3, .* x"),
        ((2, 2, 1, 8), (2, 2, 2, 8), r"\[2, 2, 2, 8\], .*\n  past is 3, from axis 2 of cache"),
        ((2, 2, 1, 8), (2, 2, 5, 7), r"\[2, 2, 3, 7\], expected \[b, 2, past, 8\]$"),
        ((2, 2, 1, 8), (2, 2, 5), r"rank 3, expected 4: \[b, 2, past, 8\]$"),
        ((3, 1, 8), (2, 2, 5, 8), "x has rank 3"),
    ],
)
def test_a_misfit_is_told_by_the_rows_and_not_the_buffer(shape, last, message):
    states = [State(normal(*each), axis=2) for each in [(2, 2, 5, 8)] * 3 + [last]]
    for state in states:
        state.truncate(min(3, state.length))
    with pytest.raises(InputError, match=message):
        compiled_decoder()(normal(*shape), states, 0)


def test_no_step_copies_the_cache():
    module = anyshape.lower(decoder(), stop_at="fused")
    calls = [op for op in module.walk() if op.name == "relax.call_dps"]
    assert sum(op.appends is not None for op in calls) == 2
    assert not any("past" in str(op.outputs[0].type) for op in calls)
    assert not any(", m, " in str(op.outputs[0].type) for op in calls)


def test_capacity_grows_geometrically():
    states, x, capacities = [State() for _ in range(4)], normal(1, 2, 1, 8), set()
    for _ in range(500):
        compiled_decoder()(x, states, 0)
        capacities.add(states[3].capacity)
    assert states[3].length == 500 and len(capacities) <= 6 and max(capacities) <= 1000


@pytest.mark.skipif(sys.platform != "linux", reason="it asks Linux which pages are resident")
def test_spare_room_takes_no_memory():
    states = [State(np.ones((1, 2, 50_000, 8), "f"), axis=2) for _ in range(4)]
    for _ in range(2):
        compiled_decoder()(normal(1, 2, 1, 8), states, 0)
    buffer = contents_of(states[0]).buffer
    pages = np.zeros(-(-buffer.nbytes // mmap.PAGESIZE), np.uint8)
    arguments = map(ctypes.c_void_p, (buffer.ctypes.data, buffer.nbytes, pages.ctypes.data))
    assert ctypes.CDLL(None).mincore(*arguments) == 0
    assert states[0].capacity > 100_000 and 0.49 < np.mean(pages & 1) < 0.55


def test_sessions_run_in_threads():
    model, finished = compiled_decoder(), []

    def session(seed):
        run_session(model, 1, [5, 1, 1, 40, 1], seed)
        finished.append(seed)

    threads = [threading.Thread(target=session, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(finished) == [0, 1, 2, 3]


def test_saved_pickled_and_printed_models_keep_their_state(tmp_path):
    model = compiled_decoder()
    model.save(tmp_path / "m.anyshape")
    printed = anyshape.compile(str(anyshape.lower(decoder(), stop_at="fused")))
    for other in (
        anyshape.load(tmp_path / "m.anyshape"),
        pickle.loads(pickle.dumps(model)),
        printed,
    ):
        assert [port.name for port in other.inputs] == ["x", "cache", "feature"]
        assert len(other.outputs) == 1 and other.states == model.states
        run_session(other, 1, [2, 20])


def test_a_c_library_and_a_gpu_refuse(tmp_path):
    with pytest.raises(CompileError, match="state is for the target 'cpu'"):
        anyshape.lower(decoder(), "cuda")
    with pytest.raises(CompileError, match="with state cannot be a C library"):
        export_library(artifact_of(compiled_decoder()), tmp_path / "m.so", "m")


def test_copies_go_their_own_way():
    array = normal(1, 2, 3, 8)
    states = [State(array, axis=-2) for _ in range(4)]
    others = [states[0].copy(), pickle.loads(pickle.dumps(states[0]))]
    read = np.asarray(states[0])
    for state in states:
        state.truncate(0)
    compiled_decoder()(normal(1, 2, 3, 8), states, 0)
    assert_hold([*others, read], [array] * 3)
    assert others[0].length == 3 and not np.array_equal(states[0], array)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (lambda states: states[1], r"same State is given for cache\[1\] and cache\[3\]"),
        (lambda _: normal(1, 2, 3, 8), r"cache\[3\] is state, so it takes an anyshape.State"),
        (lambda _: State(normal(1, 2, 3, 8)), "grows along axis 2"),
        (lambda _: State(np.zeros((1, 2, 3, 8)), 2), "has dtype float64"),
        (lambda _: State(normal(1, 2, 3, 7), 2), r"cache\[3\] has shape"),
        (lambda _: State(normal(1, 2, 3), 2), r"cache\[3\] has rank 3"),
        (lambda _: State(normal(1, 2, 4, 8), 2), r"cache\[3\] has shape .*\n  past is 3"),
        (lambda _: State(), r"cache\[3\] has shape .*\n  past is 3"),
    ],
)
def test_a_wrong_state_is_refused(last, message):
    array = normal(1, 2, 3, 8)
    states = [State(array, 2) for _ in range(3)]
    with pytest.raises(InputError, match=message):
        compiled_decoder()(normal(1, 2, 1, 8), [*states, last(states)], 0)
    assert_hold(states, [array] * 3)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: State(normal(3)).truncate(4), "from 0 to 3"),
        (lambda: State(normal(3)).truncate(-1), "from 0 to 3"),
        (lambda: State(normal(3), axis=1), "the axis"),
        (lambda: State(["a"]), "holds numbers"),
        (lambda: np.asarray(State()), "no shape until"),
    ],
)
def test_misuse_of_a_state(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()


def test_a_state_has_one_user_and_an_extern_runs_once():
    seen, refusals = State(), []

    def meddle(rows):
        for attempt in (lambda: step(normal(1), seen), lambda: seen.truncate(0), seen.copy):
            with pytest.raises(InputError, match="in use by another call"):
                attempt()
        refusals.append(len(rows))
        if len(rows) > 50:
            raise KeyboardInterrupt

    @anyshape.function("f32[n]", "f32[p]", state={"seen": 0}, externs={"meddle": meddle})
    def step(x, seen):
        ops.call_packed("meddle", seen := ops.concat([seen, x]))
        return seen

    x = normal(20)
    assert step(x, seen) == step(x, seen) == ()
    with pytest.raises(KeyboardInterrupt):
        step(x, seen)
    assert refusals == [20, 40, 60]
    assert_hold([seen], [np.tile(x, 2)])


def test_other_updates_are_right_by_a_copy():
    names = "twice", "window", "front", "cell", "count", "stacked", "kept", "same"

    def update(np, x, twice, window, front, cell, count, stacked, kept, same):
        fork = np.concat([twice, -x])
        return (
            np.sum(fork) + np.sum(np.sort(twice)[:1]),
            np.concat([np.concat([twice, x]), x + np.sum(twice)]),
            np.concat([window, x])[-4:],
            np.concat([x, front]),
            np.tanh(cell + np.sum(x)),
            count + 1,
            np.stack([np.concat([stacked[0], x]), np.concat([stacked[1], -x])]),
            np.concat([kept, x[x > 0]]),
            same,
        )

    @anyshape.function(
        *(
            "f32[n]",
            "f32[a]",
            "f32[b]",
            "f32[c]",
            "f32[3]",
            "i64[]",
            "f32[2, d]",
            "f32[e]",
            "f32[2]",
        ),
        state={name: position + 1 for position, name in enumerate(names)},
    )
    def step(x, twice, window, front, cell, count, stacked, kept, same):
        return update(ops, x, twice, window, front, cell, count, stacked, kept, same)

    assert appended(step) == {"twice", "kept"}
    arrays = [np.zeros(shape, "f") for shape in (0, 0, 0, 3, (), (2, 0), 0, 2)]
    arrays[4], states = np.array(0), [State() for _ in names]
    for count in (0, 1, 3, 0, 20, 1):
        result, *arrays = update(np, x := normal(count), *arrays)
        np.testing.assert_allclose(step(x, *states), result, rtol=1e-4, atol=1e-4)
        assert_hold(states, arrays)
    states[5].truncate(2)
    step(x, *states)
    assert_hold([states[5]], [np.hstack([arrays[5][:, :2], [x, -x]])])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"absent": 0}, "no input absent; the model has x, y"),
        ({"x": "absent"}, "no output absent"),
        ({"x": 2}, "no output 2"),
        ({"y": 0}, "cannot be the next value of y"),
        ({"*": 0}, "cannot be the next value of y"),
        (["x"], "state maps each input's name"),
    ],
)
def test_a_wrong_declaration_is_refused(state, message):
    same = anyshape.function("f32[n]", "i64[n]")(lambda x, y: (x, y))
    with pytest.raises(CompileError, match=message):
        anyshape.compile(same, state=state)


CONCAT = """<ir_version: 9, opset_import: ["" : 18]>
decoder (float[b, 4, n, 8] q, float[b, 2, n, 8] new,
         float[b, 2, p, 8] past_k, float[b, 2, p, 8] past_v)
  => (float[b, 4, n, 8] y, float[b, 2, t, 8] present_k, float[b, 2, t, 8] present_v)
  <int64[1] two = {2}, int64[5] twice = {1, 1, 2, 1, 1}, int64[4] heads = {0, 4, -1, 8}> {
  present_k = Concat <axis = -2> (past_k, new)
  other = Neg(new)
  present_v = Concat <axis = -2> (past_v, other)
  k1 = Unsqueeze(present_k, two)
  k2 = Expand(k1, twice)
  k3 = Reshape(k2, heads)
  v1 = Unsqueeze(present_v, two)
  v2 = Expand(v1, twice)
  v3 = Reshape(v2, heads)
  k4 = Transpose <perm = [0, 1, 3, 2]> (k3)
  scores = MatMul(q, k4)
  weights = Softmax(scores)
  y = MatMul(weights, v3)
}"""
GROUPED = """<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>
decoder (float[b, n, 32] q, float[b, n, 16] new, float[b, 2, p, d] past_k, float[b, 2, p, d] past_v,
         int32[b] last, int32 total)
  => (float[b, n, 32] y, float[b, 2, t, 8] present_k, float[b, 2, t, 8] present_v) {
  other = Neg(new)
  y, present_k, present_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
    (q, new, other, past_k, past_v, last, total)
}"""


def concat_feeds(count, _):
    return {"q": normal(2, 4, count, 8), "new": normal(2, 2, count, 8)}


def grouped_feeds(count, total):
    lengths = {"last": np.full(2, total - 1, "i"), "total": np.array(total, "i")}
    return {"q": normal(2, count, 32), "new": normal(2, count, 16), **lengths}


@pytest.mark.parametrize(
    ("text", "feeds_for"),
    [(CONCAT, concat_feeds), (GROUPED, grouped_feeds)],
    ids=["concat", "grouped"],
)
def test_onnx_decoders(text, feeds_for):
    proto, state = onnx.parser.parse_model(text), {"past_*": "present_*"}
    assert appended(proto, state=state) == {"past_k", "past_v"}
    model = anyshape.compile(proto, state=state)
    peer = onnxruntime.InferenceSession(proto.SerializeToString())
    states = {"past_k": State(), "past_v": State()}
    arrays, total = [np.zeros((2, 2, 0, 8), "f")] * 2, 0
    for count in (7, *[1] * 12):
        feeds = feeds_for(count, total := total + count)
        result, *arrays = peer.run(None, feeds | dict(zip(states, arrays, strict=True)))
        np.testing.assert_allclose(model.run(["y"], feeds | states)[0], result, atol=1e-5)
        assert_hold(states.values(), arrays)
    if text is GROUPED:
        feeds = feeds_for(1, total + 1) | {"last": np.array([total, 3], "i")}
        with pytest.raises(InputError, match="state only grows at its end"):
            model.run(None, feeds | states)
        assert_hold(states.values(), arrays)


def test_relax_text_with_a_dataflow_block_a_match_and_16_bits():
    model = anyshape.compile("""
    !past = !relax.tensor<[?, ?], bf16>
    !rows = !relax.tensor<[n, 2], bf16>
    !new = !relax.tensor<[1, 2], bf16>
    !all = !relax.tensor<[n + 1, 2], bf16>
    relax.func @main(%past: !past, %new: !new) -> (!all, !relax.shape<[?, ?]>)
        attributes {state = {past = 0}} {
      %rows = relax.match_shape %past : !past -> !rows
      %out = relax.dataflow -> !all {
        %all = relax.concat %rows, %new axis 0 : (!rows, !new) -> !all
        relax.output %all : !all
      }
      %shape = relax.call_packed "vm.builtin.shape_of"(%out) : (!all) -> !relax.shape<[?, ?]>
      relax.return %out, %shape : !all, !relax.shape<[?, ?]>
    }""")
    rows = normal(20, 2).astype(model.states[0].dtype)
    state = State(rows[:1])
    assert [model(state, row[None]) for row in rows[1:]] == [(n, 2) for n in range(2, 21)]
    assert np.array_equal(state, rows) and state.capacity > 20
