"""A few of the programs that `fuzz.py` checks by the thousand, and its own checks."""

import signal
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx.parser
import pytest
from onnx.numpy_helper import from_array
from tests.helpers.fuzzing.checking import Fault, Setting, Worker, fault_in
from tests.helpers.fuzzing.graph import Case, Graph, case_of
from tests.helpers.fuzzing.motifs import random_case
from tests.helpers.fuzzing.oracle import disagreement, evaluate
from tests.helpers.fuzzing.products import wide_convolution
from tests.helpers.fuzzing.sessions import first_error, random_session
from tests.helpers.onnx_models import feeds_for, onnx_model, reference
from tests.long_runs import fuzz

import anyshape
from anyshape.lowering.cpu import winograd


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as process:
        yield process


@pytest.mark.parametrize("seed", range(20))
def test_random_program(seed, worker, pytestconfig):
    if pytestconfig.getoption("--gpu"):  # That acts only on this process.
        report = fault_in(random_case(seed), Setting())
    else:
        report = fuzz.report(seed, worker, kind="onnx")
    assert report is None, report


@pytest.mark.parametrize("kind", ["fused", "signals", "products", "quantized", "state", "linalg"])
def test_random_program_of_another_kind(kind, worker):
    report = fuzz.report(0, worker, kind=kind)
    assert report is None, report


def test_winograd_with_larger_tiles_is_caught():
    """F(4, 3) cancels the inputs outside a pixel's window only up to their rounding errors."""
    inputs = [
        [1, 0, -5 / 4, 0, 1 / 4, 0],
        [0, 1, 1, -1 / 4, -1 / 4, 0],
        [0, 1, -1, -1 / 4, 1 / 4, 0],
        [0, 1, 1 / 2, -1, -1 / 2, 0],
        [0, 1, -1 / 2, -1, 1 / 2, 0],
        [0, 1, 0, -5 / 4, 0, 1 / 4],
    ]
    kernel = [[3, 0, 0], [2, 2, 2], [-2, 2, -2], [-0.25, -0.5, -1], [0.25, -0.5, 1], [0, 0, 12]]
    outputs = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
    g = Graph(0)
    y = wide_convolution(g, None)
    case = case_of(g.nodes, g.inputs, g.weights, [y.name])
    assert fault_in(case, Setting()) is None
    with mock.patch.multiple(winograd, _B=inputs, _G=(np.array(kernel) / 3).tolist(), _A=outputs):
        assert fault_in(case, Setting()).kind == "wrong result"


def test_a_failed_call_that_changes_its_state_is_caught():
    session = random_session(0)
    model = anyshape.compile(session.case.model, state=session.state)

    def careless(names, feeds, **options):
        try:
            return model.run(names, feeds, **options)
        except anyshape.Error:
            feeds[next(iter(session.state))].truncate(0)
            raise

    assert first_error(model, session, 0) is None
    assert "a state has changed" in first_error(SimpleNamespace(run=careless), session, 0)


def test_a_seed_always_gives_the_same_program():
    assert random_case(5).model == random_case(5).model != random_case(6).model


def test_rounding_is_allowed_but_not_a_missing_term():
    model = onnx_model("float[9, 300] a, float[300, 9] b", "t = MatMul(a, b) y = Tanh(t)")
    graph, feeds = model.graph, feeds_for(model, {})
    a, b, wanted = feeds["a"], feeds["b"], evaluate(graph, feeds)
    assert not np.array_equal(np.tanh(a @ b), wanted["y"])
    assert disagreement(graph, feeds, [np.tanh(a @ b)], wanted) is None
    assert "are wrong" in disagreement(graph, feeds, [np.tanh(a[:, 1:] @ b[1:])], wanted)


def test_an_infinite_scale_allows_nan_only_where_its_factor_may_round_to_zero():
    body = "y = LayerNormalization<axis = 1, epsilon = 0.001>(x, w)"
    graph, w = onnx_model("float[1, 3] x, float[3] w", body).graph, np.float32([1, 1, np.inf])
    for x, is_allowed in (([1, 1 + 2**-23, 1 + 2**-23], True), ([1, 2, 2], False)):
        feeds = {"x": np.float32([x]), "w": w}
        wanted = evaluate(graph, feeds)
        got = np.where(np.isinf(w), np.nan, wanted["y"])
        assert (disagreement(graph, feeds, [got], wanted) is None) == is_allowed


def test_the_oracle_declines_an_empty_image_that_does_not_divide_into_blocks():
    model = onnx_model("float[1, 1, 1, 0] x", "y = SpaceToDepth<blocksize = 2>(x)")
    with pytest.raises(ValueError, match="does not divide"):
        evaluate(model.graph, feeds_for(model, {}))


def test_the_oracle_allows_a_norm_its_rounded_mean_and_no_more():
    nodes = "n = LayerNormalization<axis = 0, epsilon = 0.001>(x, s) y = ReduceSum(n)"
    graph = onnx_model("float[13] x, float[13] s", nodes).graph
    feeds = {"x": np.linspace(442, 444, 13, dtype=np.float32), "s": np.ones(13, np.float32)}
    wanted = evaluate(graph, feeds)
    assert disagreement(graph, feeds, [wanted["y"] + np.float32(1e-3)], wanted) is None
    assert disagreement(graph, feeds, [wanted["y"] + np.float32(0.1)], wanted) is not None


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_oracle_allows_winograds_error_only_in_an_outliers_windows(op, stride):
    """The outlier meets only weights of 0, so no rounding of a direct sum would show it."""
    window = f"strides = [{stride}, {stride}], dilations = [1, 1], pads = [1, 1, 1, 1]"
    node = f"y = {op}<kernel_shape = [3, 3], {window}, group = 1>(x, w)"
    graph = onnx_model("float[1, 32, 5, 5] x, float[32, 32, 3, 3] w", node).graph
    x, w = np.zeros((1, 32, 5, 5), np.float32), np.ones((32, 32, 3, 3), np.float32)
    x[0, 0, 0, 0], w[:, 0], w[0] = 1e6, 0, 0
    feeds = {"x": x, "w": w}
    wanted = evaluate(graph, feeds)

    def is_allowed(pixel, error):
        y = wanted["y"].copy()
        y[0, 1, pixel, pixel] += error
        return disagreement(graph, feeds, [y], wanted) is None

    assert is_allowed(0, 0.5) == (stride == 1)
    assert not is_allowed(0, 100)
    assert not is_allowed(2, 1e-6)


def test_the_oracle_saturates_what_no_int32_holds():
    model = onnx_model("float[6] x, float s, int8 z", "y = QuantizeLinear(x, s, z)")
    x = np.float32([np.inf, -np.inf, 3e38, -3e9, 2.5, -60])
    feeds = {"x": x, "s": np.array(0.5, np.float32), "z": np.array(3, np.int8)}
    expected = [127, -128, 127, -128, 8, -117]
    assert evaluate(model.graph, feeds)["y"].tolist() == expected
    assert anyshape.compile(model).run(None, feeds)[0].tolist() == expected


def test_the_oracle_wraps_the_bias_of_qgemm_as_onnx_runtime_does():
    inputs = "uint8[1, 4] a, uint8[4, 2] b, float s, uint8 z, int32[2] c"
    model = onnx_model(inputs, "y = ms.QGemm<transB = 0>(a, s, z, b, s, z, c)")
    feeds = {"a": np.ones((1, 4), np.uint8), "b": np.ones((4, 2), np.uint8)}
    feeds |= {"s": np.array(1, np.float32), "z": np.array(0, np.uint8)}
    feeds["c"] = np.int32([2**31 - 4, 5])
    assert reference(model).run(None, feeds)[0].tolist() == [[-(2**31), 9]]
    assert evaluate(model.graph, feeds)["y"].tolist() == [[-(2**31), 9]]


def test_exact_ops_are_allowed_no_error():
    model = onnx_model("float[9] a", "y = Mul(a, a)")
    graph, feeds = model.graph, feeds_for(model, {})
    wanted = evaluate(graph, feeds)
    assert "9 of [9] are wrong" in disagreement(
        graph, feeds, [np.nextafter(wanted["y"], 9)], wanted
    )


def test_a_failure_shrinks_to_its_cause():
    def fails_at_matmul(case, setting):
        kinds = [node.op_type for node in case.model.graph.node]
        return Fault("wrong result", "") if "MatMul" in kinds else None

    seed = next(n for n in range(99) if fails_at_matmul(random_case(n), None))
    assert len(random_case(seed).model.graph.node) > 1
    report = fuzz.report(seed, SimpleNamespace(fault_in=fails_at_matmul), kind="onnx")
    assert f"seed {seed}: wrong result" in report
    assert [line.split()[2] for line in report.splitlines() if line.startswith("   v")] == [
        "MatMul"
    ]


class _Fatal:
    """Kills the process that unpickles it."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_crash_is_reported_and_the_run_goes_on(worker):
    assert worker.fault_in(_Fatal(), Setting()).kind == "crash"
    assert worker.fault_in(random_case(1), Setting()) is None


SIZES = [(0, 3), (1, 1), (3, 2), (17, 9)]
FOUND = {
    "a default attribute is an f32": ("double[n] x", "y = LeakyRelu(x)"),
    "attention's scores are reversed": (
        "float[n, 4] q, float[4, 6] k, float[6, 3] v",
        """a = MatMul(q, k) b = Slice(a, [-1], [-99], [1], [-1])
        c = Softmax<axis = -1>(b) y = MatMul(c, v)""",
    ),
    "a size is bound after sibling products": (
        "float[n, 8] x, bool[m] p, float[8, 6] w0, float[8, 6] w1",
        """a = MatMul(x, w0) b = MatMul(x, w1)
        z = NonZero(p) k = Shape<start = 1>(z) s = Concat<axis = 0>(k, [1, 1])
        c = Expand(a, s) y = Slice(c, [1], [9], [1], [1])
        d = Expand(b, s) y2 = Transpose<perm = [1, 0, 2]>(d)""",
    ),
    "sibling products are transposed": (
        "float[n, 4, 8] x, float[8, 6] w0, float[8, 6] w1",
        """a = MatMul(x, w0) c = Transpose<perm = [0, 2, 1]>(a) y = Slice(c, [1], [9], [1], [1])
        b = MatMul(x, w1) d = Transpose<perm = [0, 2, 1]>(b) y2 = Transpose<perm = [1, 0, 2]>(d)""",
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_what_was_once_wrong(name):
    """An input whose name starts with `w` is a constant."""
    model = onnx_model(*FOUND[name], opset=21)
    runs = [feeds_for(model, {"n": n, "m": m}) for n, m in SIZES]
    inputs = {name: [feeds[name] for feeds in runs] for name in runs[0] if name[0] != "w"}
    weights = [from_array(x, name) for name, x in runs[0].items() if name not in inputs]
    case = case_of(model.graph.node, inputs, weights, [item.name for item in model.graph.output])
    assert fault_in(case, Setting()) is None


def test_the_emulator_reads_no_further_than_the_operand_of_a_select(worker):
    model = onnx_model("float[n] x, float[1] t, float[n] z", "c = Less(x, t) y = Where(c, z, x)")
    runs = [feeds_for(model, {"n": n}) for n in (2, 3, 7)]
    assert worker.fault_in(Case(model, runs), Setting(target="cuda")) is None


def test_a_carried_tensor_that_is_scattered_into_is_also_a_row_of_the_output():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 21]>
        g (float[n] x, float[1] new, int64[1, 1] at, int64 trips)
        => (float[n] last, float[t, n] all) {
          last, all = Loop(trips, , x) <body = step (int64 i, bool go, float[n] old) => (
              bool again, float[n] next, float[n] row) {
            next = ScatterND<reduction = "add">(old, at, new)
            again = Identity(go)
            row = Identity(next)
          }>
        }""")
    x = np.zeros(3, np.float32)
    last, rows = anyshape.compile(model)(x, np.ones(1, np.float32), np.array([[1]]), np.array(2))
    assert (x.tolist(), last.tolist()) == ([0, 0, 0], [0, 2, 0])
    assert rows.tolist() == [[0, 1, 0], [0, 2, 0]]
