"""A short run of `fuzz_inputs.py`, and a case of each kind of fault that it has found."""

import json
import os
import signal

import numpy as np
import onnx
import pytest
from tests.helpers.language_models import write_json, write_llama
from tests.helpers.node_cases import CRASH
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import EXAMPLES, parse, run_python
from tests.long_runs import fuzz_inputs
from xdsl.utils.exceptions import ParseError

import anyshape
from anyshape import CompileError, llm
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.frontend.python.specs import parse_type

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
needs_proc = pytest.mark.skipif(not os.access("/proc/self/statm", os.R_OK), reason="needs /proc")


@needs_proc
def test_mutated_inputs_succeed_or_are_refused():
    ends = dict(fuzz_inputs.fuzz(800))
    assert {task: reason for task, (end, reason) in ends.items() if end == CRASH} == {}
    kinds = set(fuzz_inputs.KINDS)
    accepted = {kind for (kind, _), (end, _) in ends.items() if end != fuzz_inputs.REFUSED}
    refused = {kind for (kind, _), (end, _) in ends.items() if end == fuzz_inputs.REFUSED}
    assert accepted == kinds
    assert refused >= kinds - {"onnx-metamorphic"}


def spin(trial):
    while True:
        pass


@needs_proc
@pytest.mark.parametrize(
    ("reader", "reason"),
    [
        (lambda trial: [][0], "IndexError"),
        (lambda trial: bytearray(2 * fuzz_inputs.MEMORY), "MemoryError"),
        (lambda trial: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
        (spin, "TimeIsUp"),
    ],
)
def test_the_fuzzer_sees_faults(reader, reason, monkeypatch):
    monkeypatch.setitem(fuzz_inputs.KINDS, "broken", (reader, 1))
    ((task, (end, said)),) = fuzz_inputs.fuzz(1, ["broken"], first=7, seconds=0.2)
    assert (task, end) == (("broken", 7), CRASH)
    assert reason in said


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ('"' + "a name that is never closed" * 3, "not closed"),
        ("²", "digits 0 to 9"),
        ("9" * 5000, "more than 100 digits"),
    ],
    ids=["string", "digit", "integer"],
)
def test_tokens_that_xdsl_cannot_take(size, message):
    assert dim_from_text(size) is None
    with pytest.raises(CompileError, match=message):
        parse_type(f"f32[{size}]")
    with pytest.raises(ParseError, match=message):
        parse(size)


def test_a_loop_that_starts_from_its_own_index():
    with pytest.raises(ParseError, match="%i is used before it is defined"):
        parse("""kernel.func @k(%n: i64) {
          %r = scf.for %i = %n to %n step %n iter_args(%a = %i) -> (i64) : i64 {
            scf.yield %a : i64
          }
        }""")


def test_a_vector_with_billions_of_lanes():
    module = parse("""kernel.func @k(%a: f32) {
      %v = cuda.pack %a, %a : f32, f32 -> vector<1000000000000xf32>
    }""")
    with pytest.raises(CompileError, match="at most 4096 lanes"):
        anyshape.compile(module)


def test_a_bad_type_in_an_alias():
    with pytest.raises(ParseError, match="the size -1 is negative"):
        parse("!t = f32[-1]")


@pytest.mark.parametrize("version", [-1, 2**40])
def test_an_ir_version_that_is_nonsense(version):
    model = onnx_model("float[n] x", "y = Neg(x)")
    model.ir_version = version
    assert "relax.neg" in str(anyshape.lower(model, stop_at="relax"))


def test_an_input_of_a_kind_that_the_op_does_not_take():
    with pytest.raises(CompileError, match="Det at y: for X, it takes floats, not ui64"):
        anyshape.compile(onnx_model("uint64[2, 2] x", "y = Det(x)"))


def test_fixed_sizes_that_numpy_cannot_hold():
    with pytest.raises(CompileError, match=f"Size at y: {2**124} does not fit i64"):
        anyshape.compile(onnx_model(f"float[{2**62}, {2**62}] x", "y = Size(x)"))
    model = onnx_model("float[n] x", f"e = ConstantOfShape([0, {2**62}]) y = Shape(e)")
    assert anyshape.compile(model)(np.zeros(1, np.float32)).tolist() == [0, 2**62]


def test_a_list_whose_length_is_a_symbol_and_is_read_twice():
    model = anyshape.compile(onnx_model("float[1, 2] x, int64[n] r", "y = Tile(x, r)"))
    assert model(np.float32([[1, 2]]), np.array([2, 1])).tolist() == [[1, 2], [1, 2]]


def test_loops_that_are_known_to_have_no_turns():
    step = "g (float[2] s, float[2] row) => (t, u) { t = Add(s, row) u = Neg(row) }"
    scan = f"y0, y1 = Scan<num_scan_inputs = 1, body = {step}>(start, x)"
    inputs = "float[2] start, float[0, 2] x, float[0, 0] m"
    graph = f"g ({inputs}) => (y0, y1, y2) {{ {scan} y2 = Det(m) }}"
    model = anyshape.compile(onnx.parser.parse_model(f'<opset_import: ["" : 18]> {graph}'))
    last, rows, determinant = model(*(np.ones(s, np.float32) for s in [2, (0, 2), (0, 0)]))
    assert (last.tolist(), rows.shape, determinant) == ([1, 1], (0, 2), 1)


@pytest.mark.parametrize("count", ["9" * 5000, "007"], ids=["long", "leading zeros"])
def test_an_element_type_that_numpy_reads_as_a_count(count):
    with pytest.raises(anyshape.CompileError, match="element type"):
        parse_type(f"{count}f32[n]")


def test_an_attribute_that_the_checker_overlooks():
    model = anyshape.compile(onnx_model("float[n] x", "y = Elu<__a = 1>(x)"))
    assert model(np.float32([2])).tolist() == [2]


def test_an_offset_of_external_data_with_thousands_of_digits(tmp_path):
    model = onnx_model("float[n] x", "y = Add(x, w)")
    weight = model.graph.initializer.add(name="w", data_type=1, data_location="EXTERNAL")
    weight.external_data.add(key="location", value="model.onnx")
    weight.external_data.add(key="offset", value="9" * 5000)
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(CompileError, match="is not a number"):
        anyshape.compile(path)


def test_half_of_a_surrogate_pair_in_the_settings_of_a_language_model(tmp_path):
    write_json(write_llama(tmp_path) / "tokenizer_config.json", {"eos_token": "\ud800"})
    with pytest.raises(CompileError, match=r"tokenizer_config.json has '.ud800', which is not a"):
        llm.load(tmp_path)


def test_a_token_that_would_take_gigabytes(tmp_path):
    path = write_llama(tmp_path) / "tokenizer.json"
    tokenizer = json.loads(path.read_text(encoding="utf-8"))
    tokenizer["model"]["vocab"]["huge"] = 2**31
    write_json(path, tokenizer)
    with pytest.raises(CompileError, match="the token 2147483648 is too large"):
        llm.load(tmp_path)


def test_a_node_without_an_op():
    model = onnx_model("float[n] x", "y = Relu(x)")
    model.graph.node[0].op_type = ""
    with pytest.raises(CompileError, match="a node without an op at y"):
        anyshape.compile(model)


@needs_proc
def test_a_compile_or_a_load_that_runs_out_of_memory(tmp_path):
    """Each file seems to be of 8 GiB, but takes no room on the disk."""
    anyshape.compile(EXAMPLES / "tile.mlir").save(saved := tmp_path / "m.anyshape")
    (source := tmp_path / "m.mlir").touch()
    for path in (source, saved):
        os.truncate(path, 8 << 30)
    code = """
import pathlib, resource, sys, anyshape
pages = int(pathlib.Path("/proc/self/statm").read_text().split()[0])
tasks = (anyshape.compile, sys.argv[1]), (anyshape.lower, sys.argv[1]), (anyshape.load, sys.argv[2])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (6 << 30),) * 2)
for task, path in tasks:
    try:
        task(path)
    except anyshape.CompileError as error:
        print(str(error).partition(":")[0])
"""
    tasks = "compile the program", "lower the program", "load the model"
    expected = [f"there is not enough memory to {task}" for task in tasks]
    assert run_python(code, source, saved).splitlines() == expected
