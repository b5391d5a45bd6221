"""Programs that are too deep or too large are refused at once, and a compile can be stopped."""

import gc
import sys
import threading

import numpy as np
import onnx
import pytest
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import EXAMPLES, compile_text, expand_types

import anyshape
from anyshape import CompileError
from anyshape.dialects.dim import Dim, broadcast
from anyshape.dialects.dim.expr import MAX_NESTING
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.frontend.onnx import limits
from anyshape.runtime.model import artifact_of

OPSETS = 'opset_import: ["" : 18, "f" : 1]'
X = np.array([1, 2], np.float32)


def nested(times, outer, inner):
    for _ in range(times):
        inner = outer.format(inner)
    return inner


def functions(levels, body):
    """Each has `body`, in which `{0}` is the function below it."""
    bodies = ["y = Neg(x)", *(body.format(f"f.f{level}") for level in range(levels - 1))]
    listed = (f'<domain: "f", {OPSETS}> f{i} (x) => (y) {{ {b} }}' for i, b in enumerate(bodies))
    return f"g (float[n] x) => (y) {{ y = f.f{levels - 1}(x) }} {' '.join(listed)}"


def branches(levels):
    body = "y0 = Neg(x)"
    for i in range(levels):
        otherwise = f"else_branch = e () => (z{i}) {{ z{i} = Identity(x) }}"
        body = f"y{i + 1} = If(c)<then_branch = t () => (y{i}) {{ {body} }}, {otherwise}>"
    return f"g (float[n] x, bool c) => (y{levels}) {{ {body} }}"


def loops(levels):
    body = "y0 = Neg(x0)"
    for i in range(levels):
        graph = f"b (int64 i{i}, bool c{i}, x{i}) => (c{i}, y{i}) {{ {body} }}"
        body = f"y{i + 1} = Loop(m, , x{i + 1})<body = {graph}>"
    return f"g (float[n] x{levels}, int64 m) => (y{levels}) {{ {body} }}"


def taking(type):
    return f"relax.func @f(%a: f32[n, m, k, l], %x: {type}) {{ relax.return }}"


def saved(folder, suffix, text):
    path = folder / f"program.{suffix}"
    path.write_text(expand_types(text) if suffix == "mlir" else f"<ir_version: 9, {OPSETS}> {text}")
    return path


ALIASES = "".join(f"!t{i + 1} = !relax.tuple<!t{i}, !t{i}>\n" for i in range(40))
WIDE = "*".join(["(n + m + k + l + 1)"] * 7)
PAST_A_LIMIT = {
    "over 1,000,000 nodes": ("onnxtxt", functions(30, "t = {0}(x) y = {0}(t)")),
    "functions nest more than 32": ("onnxtxt", functions(500, "y = {0}(x)")),
    "deeper than protobuf reads": ("onnxtxt", branches(40)),
    "loops nest more than 6": ("onnxtxt", loops(7)),
    "rank 33 is above": ("onnxtxt", f"g (float{[1] * 33} x) => (y) {{ y = Neg(x) }}"),
    "rank 1000000001 is above": (
        "onnxtxt",
        "g (float[n] x, int64[1000000000] s) => (y) { y = Unsqueeze(x, s) }",
    ),
    "strides do not divide": (
        "onnxtxt",
        f"g (float{[1] * 22} x, float{[1, 1, *[3] * 20]} w) => (y)"
        f" {{ y = ConvTranspose<strides = {[2] * 20}>(x, w) }}",
    ),
    "more than 4096 terms": ("mlir", taking(f"f32[({WIDE}) * ({WIDE})]")),
    "more than 128 factors": ("mlir", taking(f"f32[{'*'.join('n' * 20_000)}]")),
    "dimension nests too deeply": ("mlir", taking(f"f32[{nested(5000, '({})', 'n')}]")),
    "max of more than 128": (
        "mlir",
        taking(f"f32[max({', '.join(f'a{i}' for i in range(3000))})]"),
    ),
    "48 functions deep": ("mlir", taking(f"f32[n{' floordiv m' * 100}]")),
    "10,000 fields": ("mlir", f"!t0 = f32[n]\n{ALIASES}{taking('!t40')}"),
    "regions or expressions too deeply": ("mlir", taking(nested(2000, "!relax.tuple<{}>", "i1[]"))),
    "at most 256 MiB": ("mlir", "%c = relax.constant 1.0 : f32[1000000000]"),
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_past_a_limit(message, tmp_path):
    with pytest.raises(CompileError, match=message):
        anyshape.compile(saved(tmp_path, *PAST_A_LIMIT[message]))


def test_at_the_limits(tmp_path):
    deepest = saved(tmp_path, "onnxtxt", functions(limits.MAX_NESTING, "y = {0}(x)"))
    assert anyshape.compile(deepest)(X).tolist() == [-1, -2]
    assert anyshape.compile(saved(tmp_path, "onnxtxt", branches(30)))(X, True).tolist() == [-1, -2]
    dim = Dim.of("n")
    for _ in range(MAX_NESTING):
        dim = Dim.of("k") * (dim // Dim.of("m")) - 1
    assert dim_from_text(str(dim)) == dim


def test_a_huge_splat_is_stored_once():
    model = anyshape.compile("""func.func @main(%i: index) -> f32 {
      %all = arith.constant dense<1.5> : tensor<1000000000000xf32>
      %one = tensor.extract %all[%i] : tensor<1000000000000xf32>
      return %one : f32
    }""")
    assert model(10**12 - 1) == 1.5


def test_a_size_that_doubles_in_length_is_refused():
    dim = Dim.of("n")
    with pytest.raises(CompileError, match="more than 100,000 factors"):
        for _ in range(MAX_NESTING):
            dim = broadcast(dim + 1, dim + 2)


def test_a_division_that_does_not_come_out_is_left_as_it_is():
    dim = dim_from_text(f"({'*'.join('a' * 30)}) floordiv (a + b + c + 3)")
    assert dim.substitute(dict.fromkeys(dim.symbols, Dim.of(2))) == 2**30 // 9


def test_a_huge_sparse_tensor_is_refused():
    model = onnx_model("float[n] x", "y = Identity(w)")
    values = onnx.numpy_helper.from_array(X[:1], "w")
    at = onnx.numpy_helper.from_array(np.zeros(1, np.int64))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, at, [10**9]))
    with pytest.raises(CompileError, match="initializer w: made dense"):
        anyshape.compile(model)


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape([100000, 100000])",
        "c = ConstantOfShape([1000000, 1000000]) y = ReduceSum(c)",
        'c = ConstantOfShape([5000, 5000]) y = Einsum<equation = "ij,jk,kl->">(c, c, c)',
    ],
)
def test_huge_constants_are_left_to_the_call(body):
    weights = artifact_of(anyshape.compile(onnx_model("float[n] x", body))).main.weights
    assert sum(weight.nbytes for weight in weights.values()) <= 2**28


def test_a_constant_that_is_left_to_the_call_is_right():
    body = "c = ConstantOfShape<value = int8[1] {3}>([17000, 17000]) y = Gather(c, i)"
    model = anyshape.compile(onnx_model("int64 i", body))
    assert model(16_999).tolist() == [3] * 17_000


def test_a_long_transform_of_prime_length_compiles():
    model = anyshape.lower(
        onnx_model("float[1, 4, 1] x", f"y = DFT(x, #{2**59 - 55})"), stop_at="te"
    )
    assert str(2**59 - 55) in str(model)


def test_a_function_that_only_calls_itself_is_an_error():
    model = compile_text("""
        relax.func @main(%x: f32[n]) -> f32[n] {
          %y = relax.call @main(%x) : (f32[n]) -> f32[n]
          relax.return %y : f32[n]
        }""")
    with pytest.raises(anyshape.InputError, match="the recursion is too deep"):
        model(X)


STEPS = ("parse_operation", "verify_", "run", "emit_host_function", "object_code", "link")


def test_ctrl_c_at_any_point_of_a_compile_leaves_the_process_usable(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))

    def compile_until(last, cache):
        """Is interrupted at that call of one of `STEPS`. Gives how many there were."""
        calls = 0

        def trace(frame, event, argument):
            nonlocal calls
            if frame.f_code.co_name in STEPS and (calls := calls + 1) == last:
                raise KeyboardInterrupt

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            anyshape.compile(EXAMPLES / "tile.mlir", threads=1, cache=cache)
        finally:
            sys.settrace(previous)
        return calls

    # The first compile also makes what all models share.
    _, count = (compile_until(None, cache=False) for _ in range(2))
    threads = threading.active_count()
    for eighth in range(1, 9):
        with pytest.raises(KeyboardInterrupt):
            compile_until(count * eighth // 8, cache=True)
        assert gc.isenabled()
    assert (list(tmp_path.iterdir()), threading.active_count()) == ([], threads)
    assert anyshape.compile(EXAMPLES / "tile.mlir")(X[None]).tolist() == [[1, 2, 1, 2]]
