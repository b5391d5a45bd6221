"""`anyshape.compile` and the model that it gives, as a caller sees them."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.differential import whole_numbers
from tests.helpers.memory_use import MEGABYTE, growth, needs_mallinfo
from tests.helpers.support import EXAMPLES, compile_text, expand_types, parse, run_python

import anyshape
from anyshape import CompileError, InputError

LINEAR = """
relax.func @linear(%x: f32[n, k], %w: f32[k, m]) -> (f32[n, m], f32[n])
    attributes {outputs = ["product", "sums"]} {
  %y = relax.matmul %x, %w : (f32[n, k], f32[k, m]) -> f32[n, m]
  %s = relax.sum %y axes [1] : (f32[n, m]) -> f32[n]
  relax.return %y, %s : f32[n, m], f32[n]
}"""


X, W = whole_numbers(3, 4), whole_numbers(4, 5)


def assert_linear(results, x, w):
    product, sums = results
    assert_array_equal(product, x @ w, strict=True)
    assert_array_equal(sums, (x @ w).sum(1), strict=True)


@pytest.fixture(scope="module")
def model():
    return compile_text(LINEAR, threads=2)


class TestCalling:
    def test_by_position_or_name(self, model):
        for results in (model(X, W), model(X, w=W), model(w=W, x=X)):
            assert isinstance(results, tuple)
            assert_linear(results, X, W)

    def test_run(self, model):
        feeds = {"w": W, "x": X}
        for names in (None, [], ["product", "sums"]):
            results = model.run(names, feeds)
            assert isinstance(results, list)
            assert_linear(results, X, W)
        assert_linear(model.run(["sums", "product"], feeds)[::-1], X, W)
        assert_array_equal(model.run(["sums"], feeds), [(X @ W).sum(1)])

    def test_inputs_and_outputs(self, model):
        assert [(p.name, p.dtype, p.shape) for p in (*model.inputs, *model.outputs)] == [
            ("x", np.float32, ("n", "k")),
            ("w", np.float32, ("k", "m")),
            ("product", np.float32, ("n", "m")),
            ("sums", np.float32, ("n",)),
        ]
        assert isinstance(model, anyshape.Model)
        assert "x: float32[n, k]" in repr(model)

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda m: m(X), "missing w; the model takes 2: x, w"),
            (lambda m: m(X, W, W), "got 3 arguments, but the model takes 2: x, w"),
            (lambda m: m(X, W, x=X), "x is given twice"),
            (lambda m: m(X, v=W), "there is no input called v"),
            (lambda m: m(X, W.astype(np.float64)), "w has dtype float64, expected float32"),
            (lambda m: m(X, W.astype(np.int32)), "w has dtype int32, expected float32"),
            (lambda m: m(X, W.astype(object)), "w has dtype object"),
            (lambda m: m(X, np.array(["a"], "T")), "w has dtype StringDType"),
            (lambda m: m(X, DLPack(W.astype(np.float64))), "w has dtype float64"),
            (lambda m: m(X, W.tolist()), "w is of type list"),
            (lambda m: m(X, None), "w is of type NoneType"),
            (lambda m: m(np.broadcast_to(X[0], (2**55, 4)), W), "bytes for a dense copy of x"),
            (lambda m: m(X[0], W), "x has rank 1, expected 2: [n, k]"),
            (
                lambda m: m(X, W.T),
                "w has shape [5, 4], expected [k, m]\n  k is 4, from axis 1 of x",
            ),
            (lambda m: m.run(["y"], {"x": X, "w": W}), "no output called y"),
            (lambda m: m.run("sums", {"x": X, "w": W}), "as in ['sums']"),
            (lambda m: m.run({"x": X, "w": W}, None), "a mapping from names"),
            (lambda m: m.run(0, {"x": X, "w": W}), "the output names are a list"),
        ],
    )
    def test_a_bad_call_is_explained_and_harmless(self, model, call, message):
        with pytest.raises(InputError) as caught:
            call(model)
        assert message in str(caught.value)
        assert_linear(model(X, W), X, W)

    def test_the_errors_family(self):
        assert issubclass(InputError, ValueError)
        assert issubclass(InputError, anyshape.Error)
        assert issubclass(CompileError, anyshape.Error)


class DLPack:
    """A tensor of another library."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


FORMS = {
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "byte-swapped column-major": lambda x: x.astype(x.dtype.newbyteorder(), order="F"),
    "subclass": lambda x: x.view(np.recarray),
    "nothing masked": np.ma.masked_invalid,
    "dlpack": DLPack,
    "strided dlpack": lambda x: DLPack(np.asfortranarray(x)),
}


class TestArrays:
    @pytest.mark.parametrize("form", FORMS)
    def test_any_layout(self, model, form):
        for n, k, m in [(3, 4, 5), (17, 33, 19), (0, 4, 5), (3, 0, 5), (3, 4, 0)]:
            x, w = whole_numbers(n, k), whole_numbers(k, m)
            assert_linear(model(FORMS[form](x), FORMS[form](w)), x, w)
            assert_array_equal(x, whole_numbers(n, k))

    def test_masked_elements_are_refused(self, model):
        with pytest.raises(InputError, match=r"x has masked elements.*\.filled"):
            model(np.ma.masked_equal(X, X[0, 0]), W)

    def test_broadcast_input(self, model):
        x = np.broadcast_to(X[0], (6, 4))
        assert_linear(model(x, W), x, W)

    @pytest.mark.parametrize("dtype", ["i1", "i8", "ui8", "i16", "ui32", "i64", "ui64", "f64"])
    def test_other_dtypes_cross_the_boundary(self, dtype):
        model = compile_text(
            f"relax.func @f(%x: {dtype}[n]) -> {dtype}[n] {{ relax.return %x : {dtype}[n] }}"
        )
        x = np.arange(-2, 9).astype(model.inputs[0].dtype)
        assert_array_equal(model(x.astype(x.dtype.newbyteorder())), x, strict=True)
        if dtype == "i64":
            assert_array_equal(model(x.astype(np.longlong)), x)

    def test_results_are_fresh_writable_and_outlive_the_model(self):
        model = compile_text(LINEAR)
        first, second = model(X, W), model(X, W)
        for result in first:
            assert result.flags.c_contiguous
            result[...] = 0
        view = model(whole_numbers(512, 4), whole_numbers(4, 512))[0][1:]
        del model, first
        gc.collect()
        assert_linear(second, X, W)
        assert_array_equal(view, (whole_numbers(512, 4) @ whole_numbers(4, 512))[1:])

    @needs_mallinfo
    def test_dropped_results_are_freed(self, model):
        x, w = whole_numbers(512, 4), whole_numbers(4, 512)
        assert growth(lambda: model(x, w)) < MEGABYTE


class TestOptions:
    def test_dims(self):
        model = compile_text(LINEAR, dims={"k": 4, "n": np.int64(3)})
        assert [port.shape for port in model.inputs] == [(3, 4), (4, "m")]
        assert [port.shape for port in model.outputs] == [(3, "m"), (3,)]
        assert_linear(model(X, W), X, W)
        with pytest.raises(InputError, match=r"x has shape \[2, 4\], expected \[3, 4\]"):
            model(X[:2], W)

    def test_dims_that_break_a_constraint(self):
        with pytest.raises(CompileError, match="8"):
            compile_text("relax.func @f(%x: f32[n]) where n <= 8 { relax.return }", dims={"n": 9})

    @pytest.mark.parametrize("threads", [1, 3, None])
    def test_threads(self, threads):
        x, w = whole_numbers(301, 130), whole_numbers(130, 257)
        assert_linear(compile_text(LINEAR, threads=threads)(x, w), x, w)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"dims": {"q": 1}}, "there is no symbol q; the model has n, k, m"),
            ({"dims": {"n": -1}}, "n must be an integer"),
            ({"dims": {"n": 1.5}}, "n must be an integer"),
            ({"threads": 0}, "threads must be an integer"),
            ({"threads": "2"}, "threads must be an integer"),
            ({"target": "tpu"}, "there is no target 'tpu'"),
            ({"externs": [print]}, "externs"),
        ],
    )
    def test_bad_options(self, options, message):
        with pytest.raises(CompileError, match=message):
            compile_text(LINEAR, **options)


class TestSources:
    def test_a_module_is_left_unchanged(self):
        module = parse(LINEAR)
        before = str(module)
        assert_linear(anyshape.compile(module, dims={"n": 3})(X, W), X, W)
        assert str(module) == before
        assert_linear(anyshape.compile(module)(X[:2], W), X[:2], W)

    def test_the_entry_is_the_only_public_function_or_else_main(self):
        def function(header, number):
            return f"""relax.func {header}() -> i64[] {{
              %c = relax.constant {number} : i64[]
              relax.return %c : i64[]
            }}"""

        assert compile_text(function("private @main", 1) + function("@other", 2))() == 2
        assert compile_text(function("@other", 2) + function("@main", 1))() == 1
        with pytest.raises(CompileError, match="public: @a, @b"):
            compile_text(function("@a", 1) + function("@b", 2))

    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("absent.mlir", None, "cannot read .*absent.mlir"),
            ("model.txt", b"", "is not the path of a .mlir"),
            ("empty.mlir", b"// nothing\n", "holds no program"),
            ("cut.mlir", expand_types(LINEAR)[:200].encode(), r"cut.mlir:\d+:\d+"),
            ("wide.mlir", LINEAR.encode("utf-16"), "save it as UTF-8"),
            ("text.onnx", b"relax.func", "not an ONNX model"),
        ],
    )
    def test_bad_files(self, tmp_path, name, content, message):
        if content is not None:
            (tmp_path / name).write_bytes(content)
        with pytest.raises(CompileError, match=message):
            anyshape.compile(str(tmp_path / name))

    def test_names_and_messages_stay_text(self, tmp_path):
        odd = "%s %n {0} {x 'é' \"名\" \\"
        quoted = odd.replace("\\", "\\\\").replace('"', '\\"')
        text = f"""
        relax.func @"{quoted}"(%x: f32[n], %i: i64[n]) -> f32[n] where n <= 4
            attributes {{inputs = ["{quoted}", "self"], outputs = ["{quoted}"]}} {{
          relax.assert n mod 4 <= 2, "{quoted}"
          %y = relax.gather %x, %i axis 0 : (f32[n], i64[n]) -> f32[n]
          %z = relax.call_packed "{quoted}"(%y) : (f32[n]) -> f32[n]
          relax.return %z : f32[n]
        }}"""
        path = tmp_path / "%s{0}é.mlir"
        path.write_text(expand_types(text), encoding="utf-8")
        model = anyshape.compile(path, externs={odd: lambda y: y[:1]})
        assert_array_equal(
            model.run([odd], {odd: whole_numbers(1), "self": np.array([0])}), [whole_numbers(1)]
        )
        for x, indices, message in [
            (whole_numbers(1, 1), [0], f"{odd} has rank 2"),
            (whole_numbers(1), [0, 0], f"from axis 0 of {odd}"),
            (whole_numbers(5), [0] * 5, f"the arguments of {odd} break"),
            (whole_numbers(3), [0] * 3, f"{odd}\n"),
            (whole_numbers(1), [1], f"{path.name}:5:11: index 1"),
            (whole_numbers(2), [0, 0], f"{path.name}:6:11: "),
        ]:
            with pytest.raises(InputError) as caught:
                model(**{odd: x, "self": np.array(indices)})
            assert message in str(caught.value)


class TestProcess:
    def test_many_threads_call_one_model(self, model):
        def call(n):
            x, w = whole_numbers(n, 96), whole_numbers(96, 200)
            with pytest.raises(InputError, match=f"k is {n}, from"):
                model(x.T, w[:0])
            assert_linear(model(x, w), x, w)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, range(1, 200)))

    def test_many_threads_compile(self):
        with ThreadPoolExecutor(3) as pool:
            for model in pool.map(compile_text, [LINEAR] * 3):
                assert_linear(model(X, W), X, W)

    @needs_mallinfo
    def test_a_dropped_model_frees_its_weights_and_scratch(self):
        module = parse(f"""
        relax.func @main(%x: f32[n]) -> (f32[n], f32[{MEGABYTE}]) {{
          %c = relax.constant 1.0 : f32[{MEGABYTE}]
          %a = relax.call_dps "fill"(%x) : (f32[n]) -> f32[n]
          %b = relax.neg %a : (f32[n]) -> f32[n]
          relax.return %b, %c : f32[n], f32[{MEGABYTE}]
        }}""")
        x, externs = whole_numbers(MEGABYTE), {"fill": lambda x, y: y.fill(0)}
        assert growth(lambda: anyshape.compile(module, externs=externs)(x), times=4) < 2 * MEGABYTE

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_fork_and_exit_while_calls_are_running(self):
        output = run_python(f"""
import os, signal, threading, warnings, numpy as np, anyshape
warnings.simplefilter("ignore", DeprecationWarning)
model = anyshape.compile({str(EXAMPLES / "tile.mlir")!r}, threads=3)
x = np.arange(500_000, dtype=np.float32).reshape(500, -1)
def forever():
    while True:
        model(x)
threading.Thread(target=forever, daemon=True).start()
kept = model(x)
for _ in range(5):
    if (child := os.fork()) == 0:
        signal.alarm(120)
        os._exit(7 if np.array_equal(model(x), np.tile(x, (1, 2))) else 1)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
""")
        assert output.split() == ["7"] * 5

    def test_the_runtime_loads_no_compiler(self):
        output = run_python("""
import sys, anyshape
anyshape.Model, anyshape.InputError
print(sorted({"xdsl", "onnx"} & sys.modules.keys()))
""")
        assert output == "[]\n"
