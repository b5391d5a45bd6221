"""`anyshape.onnxruntime`, beside the real one."""

import queue
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors
from tests.helpers.onnx_models import onnx_model

import anyshape
import anyshape.onnxruntime as ort
from anyshape.onnxruntime.capi import onnxruntime_pybind11_state as errors

onnxruntime.set_default_logger_severity(4)
MODEL = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["" : 18], producer_name: "hand", domain: "tests", model_version: 3,
 doc_string: "A model.", metadata_props: ["labels" : "a,b"]>
small (float[n, ?, 2] x, int64[k] i, float[2] w, float s)
  => (float[] y, float[rows, ?, last] z, int64[?] q) <float[2] w = {1, 2}> {
  sum = Add(x, w)
  y = Mul(sum, s)
  z = Gather(x, i)
  q = Identity(i)
}""")
MODEL.graph.input[1].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
DATA = MODEL.SerializeToString()
X = np.arange(12, dtype=np.float32).reshape(2, 3, 2)
FEEDS = {"x": X, "i": np.array([1]), "s": np.array(2, np.float32)}


@pytest.fixture(scope="module")
def sessions():
    return ort.InferenceSession(DATA), onnxruntime.InferenceSession(DATA)


def described(arguments):
    return [(item.name, item.type, item.shape) for item in arguments]


def assert_same(ours, theirs):
    for got, want in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_session_describes_its_model(sessions):
    ours, theirs = sessions
    for session in sessions:
        session.get_inputs()[0].shape[0] = 1  # This changes only a copy.
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == theirs.get_providers()
    assert ours.get_provider_options() == theirs.get_provider_options()


@pytest.mark.parametrize(
    ("names", "more"),
    [
        (None, {}),
        ([], {"w": None}),
        (["q", "y"], {"x": X.tolist(), "i": [0, 1]}),
        (["y"], {"x": list(X), "s": np.float32([3])}),
        (["y"], {"w": np.float32([5, 6])}),
    ],
)
def test_runs_agree(sessions, names, more):
    assert_same(*(session.run(names, FEEDS | more) for session in sessions))


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (None, {"x": X}),
        (None, FEEDS | {"other": X}),
        (None, FEEDS | {"x": X.astype(np.float64)}),
        (None, FEEDS | {"x": X[0]}),
        (None, FEEDS | {"i": np.array([7])}),
        (["other"], FEEDS),
    ],
)
def test_a_bad_run_raises_what_clients_catch(sessions, names, feeds):
    ours, theirs = sessions
    with pytest.raises((ValueError, their_errors.InvalidArgument)) as raised:
        theirs.run(names, feeds)
    with pytest.raises(getattr(errors, raised.typename, raised.type)):
        ours.run(names, feeds)
    assert_same(ours.run(None, FEEDS), theirs.run(None, FEEDS))


def test_run_async_calls_back_as_onnx_runtime_does(sessions):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2  # With fewer, it has no thread to run on.
    expected, replies = sessions[1].run(None, FEEDS), queue.SimpleQueue()

    def callback(*reply):
        replies.put((threading.get_ident(), *reply))

    for session in sessions[0], onnxruntime.InferenceSession(DATA, options):
        session.run_async(None, FEEDS, callback, "good")
        thread, outputs, *rest = replies.get(timeout=30)
        assert_same(outputs, expected)
        assert rest == ["good", ""]
        assert thread != threading.get_ident()
        session.run_async(["z"], FEEDS | {"i": np.array([9])}, callback, "bad")
        _, outputs, data, error = replies.get(timeout=30)
        assert (outputs, data) == ([], "bad")
        assert "9" in error


def test_a_ragged_list_is_refused_by_name(sessions):
    with pytest.raises(errors.InvalidArgument, match="i cannot be read as int64"):
        sessions[0].run(None, FEEDS | {"i": [[1], [1, 0]]})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.onnx", "there is no file missing.onnx"),
        (b"version https://git-lfs.github.com/spec/v1", "the data is a Git LFS pointer"),
        (DATA[:-9], "the data is not an ONNX model"),
        (onnx_model("float[n] x", "y = Unheard(x)").SerializeToString(), "Unheard"),
        (3, "a model is a path or bytes"),
    ],
    ids=range(5),
)
def test_a_bad_model_raises_what_clients_catch(source, message):
    with pytest.raises(Exception) as raised:
        onnxruntime.InferenceSession(source)
    with pytest.raises(getattr(errors, raised.typename, raised.type), match=message):
        ort.InferenceSession(source)


@pytest.mark.parametrize("name", ["model.onnx", "blob"])
def test_a_session_outlives_its_file_of_any_name(tmp_path, sessions, name):
    (path := tmp_path / name).write_bytes(DATA)
    session = ort.InferenceSession(path)
    path.unlink()
    assert described(session.get_inputs()) == described(sessions[1].get_inputs())
    assert_same(session.run(None, FEEDS), sessions[1].run(None, FEEDS))


def test_every_field_of_the_options_has_onnx_runtimes_default():
    for kind in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, kind)(), getattr(onnxruntime, kind)()
        for name in dir(theirs):
            if name[0] != "_" and not callable(value := getattr(theirs, name)):
                assert getattr(ours, name) == getattr(value, "value", value)
        with pytest.raises(AttributeError):
            ours.intra_op_threads = 1


def test_overrides_fix_dimensions():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.add_free_dimension_override_by_name("absent", 5)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 1)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.set_denormal_as_zero", "0")
    session = ort.InferenceSession(DATA, options)
    assert [item.shape for item in session.get_inputs()] == [[2, None, 2], [1], []]
    assert session.run(["z"], FEEDS)[0].tolist() == X[1:].tolist()
    with pytest.raises(errors.InvalidArgument, match="expected"):
        session.run(None, FEEDS | {"x": X[:1]})


@pytest.mark.parametrize(
    "ask",
    [
        lambda options: setattr(options, "enable_profiling", True),
        lambda options: setattr(options, "optimized_model_filepath", "out.onnx"),
        lambda options: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda options: options.register_custom_ops_library("ops.so"),
        lambda options: options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(X)),
    ],
)
def test_what_cannot_be_honoured_is_an_error(ask):
    options = ort.SessionOptions()
    with pytest.raises(errors.NotImplemented, match="is not supported: "):
        ask(options)
        ort.InferenceSession(DATA, options)


def test_providers_choose_the_target(monkeypatch):
    calls, real = [], anyshape.compile

    def on_the_cpu(source, threads, dims, seed, **target):
        calls.append((threads, target))
        return real(source)

    monkeypatch.setattr(anyshape, "compile", on_the_cpu, raising=False)
    monkeypatch.setattr(anyshape, "available_targets", lambda: ("cpu",), raising=False)
    wanted = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(DATA, ort.SessionOptions(2), wanted)
    assert (session.get_providers(), ort.get_device()) == (wanted[1:], "CPU")
    monkeypatch.setattr(anyshape, "available_targets", lambda: ("cpu", "cuda"))
    session.set_providers([(wanted[0], {"use_tf32": 1, "cudnn_conv_algo_search": "HEURISTIC"})])
    assert session.get_providers() == ort.get_available_providers() == wanted
    assert session.get_provider_options()[wanted[0]]["device_id"] == "0"
    assert calls == [(2, {}), (2, {"target": "cuda", "tf32": True})]
    with pytest.raises(errors.NotImplemented, match="device_id=1"):
        session.set_providers(wanted, [{"device_id": 1}, {}])


def test_terminate_ends_a_run_from_another_thread():
    body = """y = Loop(steps, "", x) <body = step (int64 i, bool c, float v) => (bool d, float w) {
      d = Identity(c)
      w = Cos(v)
    }>"""
    session = ort.InferenceSession(onnx_model("int64 steps, float x", body).SerializeToString())
    options, zero = ort.RunOptions(), np.array(0, np.float32)
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    for steps in (2**62, 1):
        with pytest.raises(errors.Fail, match="cancelled"):
            session.run(None, {"steps": np.array(steps), "x": zero}, options)
    options.terminate = False
    assert session.run(None, {"steps": np.array(1), "x": zero}, options) == [1]


def test_values_and_bindings_agree(sessions):
    results = []
    for module, session in zip((ort, onnxruntime), sessions, strict=True):
        values = {name: module.OrtValue.ortvalue_from_numpy(x) for name, x in FEEDS.items()}
        (q,) = session.run_with_ort_values(["q"], values)
        y, z = np.zeros_like(X), module.OrtValue.ortvalue_from_shape_and_type([1, 3, 2], np.float32)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
        binding.bind_ortvalue_input("i", q)
        binding.bind_cpu_input("s", FEEDS["s"])
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        binding.bind_ortvalue_output("z", z)
        binding.bind_output("q")
        session.run_with_iobinding(binding)
        assert (q.shape(), q.data_type()) == ([1], "tensor(int64)")
        results.append([y, z.numpy(), *binding.copy_outputs_to_cpu()])
    assert_same(*results)


def test_a_null_buffer_is_refused_unless_it_is_empty(sessions):
    binding = sessions[0].io_binding()
    binding.bind_input("i", "cpu", 0, np.int64, [0], 0)
    assert binding.inputs["i"].shape() == [0]
    with pytest.raises(errors.InvalidArgument, match=r"float32\[2\] is null"):
        binding.bind_output("y", "cpu", 0, np.float32, [2], 0)


def test_a_seed_repeats_the_random_ops(monkeypatch):
    monkeypatch.setattr("anyshape.onnxruntime.session._seed", None)
    data = onnx_model("float[n] x", "y = RandomUniformLike(x)").SerializeToString()
    ort.set_seed(7)
    first, second = (ort.InferenceSession(data).run(None, {"x": [0.0] * 4}) for _ in range(2))
    assert_same(first, second)


def test_it_stands_in_under_onnx_runtimes_own_name():
    script = """
import sys, anyshape.onnxruntime
sys.modules["onnxruntime"] = anyshape.onnxruntime
from onnxruntime import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
try:
    InferenceSession("missing.onnx")
except NoSuchFile as error:
    print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "there is no file missing.onnx\n"


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_compile_takes_bytes(sessions, kind):
    feeds = FEEDS | {"w": np.float32([5, 6])}
    assert_same(anyshape.compile(kind(DATA)).run(None, feeds), sessions[1].run(None, feeds))
