"""`anyshape-opt` and `anyshape run`, mostly through their `main` in this process."""

import io
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.deploy_support import write_dense
from tests.helpers.explorer import explore
from tests.helpers.onnx_models import network
from tests.helpers.support import EXAMPLES, ROOT, expand_types, run_python

import anyshape
from anyshape.tools import cli, opt

TILE = EXAMPLES / "tile.mlir"
MATMUL = """<ir_version: 9, opset_import: ["" : 18]>
g (float[n, k] a, float[k, m] b) => (float[n, m] y) {
  y = MatMul(a, b)
}
"""
UNFIT = expand_types("relax.func @f(%x: f32[2]) -> f32[3] {\n  relax.return %x : f32[2]\n}\n")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.err
        return self.out

    def failed(self, *saying):
        assert (self.status, self.out) == (1, "")
        assert "error: " in self.err
        for part in saying:
            assert part in self.err


@pytest.fixture
def call(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("matmul.onnxtxt").write_text(MATMUL)
    onnx.save(onnx.parser.parse_model(MATMUL), "matmul.onnx")

    def call(main, *arguments, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def anyshape_opt(call):
    return lambda *arguments, **options: call(opt.main, *arguments, **options)


@pytest.fixture
def run(call):
    return lambda *arguments: call(cli.main, "run", *arguments)


class TestOpt:
    def test_a_file_or_stdin_to_stdout_or_a_file(self, anyshape_opt):
        printed = anyshape_opt(TILE).succeeded()
        assert "relax.call_dps @tile" in printed
        assert anyshape_opt(stdin=printed).succeeded() == printed
        assert anyshape_opt("-", "-o", "out.mlir", stdin=printed).succeeded() == ""
        assert Path("out.mlir").read_text() == printed
        assert anyshape_opt("out.mlir", "-o", "out.mlir").succeeded() == ""
        assert anyshape_opt("out.mlir", "-o", "-").succeeded() == printed
        assert anyshape_opt("out.mlir", "-o", os.devnull).succeeded() == ""

    def test_onnx(self, anyshape_opt):
        printed = anyshape_opt("matmul.onnx").succeeded()
        assert "relax.matmul %a, %b" in printed
        assert anyshape_opt("matmul.onnxtxt").succeeded() == printed
        assert anyshape_opt("-f", "onnxtxt", stdin=MATMUL).succeeded() == printed

    def test_llvm_ir_from_any_level(self, anyshape_opt):
        lowered = anyshape_opt(TILE, "-p", "lower-shapes,lower-allocs").succeeded()
        for text in (TILE.read_text(), lowered):
            with llvm.parse_assembly(anyshape_opt("-t", "llvm-ir", stdin=text).succeeded()) as ir:
                ir.verify()
                assert not ir.get_function("anyshape_main").is_declaration

    @pytest.mark.parametrize(
        ("flags", "shown"),
        [
            (["--print-op-generic"], '"relax.func"()'),
            (["--print-op-generic", "--print-no-properties"], "{callee = @tile"),
            (["--print-debuginfo"], 'tile.mlir":9:3)'),
            (["-p", "unique-names,lower-shapes", "--print-between-passes"], "after unique-names"),
            (["-p", "lower-shapes", "--time-passes"], "Pass lower-shapes took"),
            (["-p", "lower-shapes,canonicalize,cse,dce"], "shape_heap.store_shape"),
        ],
    )
    def test_the_usual_flags(self, anyshape_opt, flags, shown):
        assert shown in anyshape_opt(TILE, *flags).succeeded()

    def test_other_dialects(self, anyshape_opt):
        text = '%c = arith.constant 1 : i32\n"my.op"(%c) : (i32) -> ()'
        assert '"my.op"' in anyshape_opt("--allow-unregistered-dialect", stdin=text).succeeded()
        anyshape_opt(stdin=text).failed("my.op")
        anyshape_opt("--no-implicit-module", stdin=text).failed("builtin.module")

    def test_expected_diagnostics_give_the_line_in_the_whole_file(self, anyshape_opt):
        flags = ["--split-input-file", "--verify-diagnostics", "--parsing-diagnostics"]
        text = "// -----\n".join([UNFIT, UNFIT, "relax.func @\n", TILE.read_text()])
        parts = anyshape_opt(*flags, stdin=text).succeeded().split("// -----\n")
        assert "<stdin>:2:3" in parts[0]
        assert "<stdin>:6:3" in parts[1]
        assert "<stdin>:9:" in parts[2]
        assert "te.func @tile" in parts[3]

    def test_text_that_is_not_ascii_survives_printing(self, anyshape_opt):
        text = 'relax.func @f(%x: f32[n]) {\n relax.assert n <= 1, "\\"é\\"\\n名"\n relax.return }'
        Path("é.mlir").write_text(expand_types(text), encoding="utf-8")
        anyshape_opt("é.mlir", "--print-debuginfo", "-o", "printed.mlir").succeeded()
        with pytest.raises(anyshape.InputError, match='"é"\n名'):
            anyshape.compile("printed.mlir")(np.zeros(2, np.float32))

    def test_all_unsupported_ops_are_listed(self, anyshape_opt):
        text = expand_types("""relax.func @f(%x: f32[n]) -> f32[n] {
          %a = relax.fft %x : (f32[n]) -> f32[n]
          %b = relax.neg %a : (f32[n]) -> f32[n]
          %c = "relax.svd"(%b) : (f32[n]) -> f32[n]
          relax.return %c : f32[n]
        }""")
        anyshape_opt(stdin=text).failed("relax.fft (line 2), relax.svd (line 4)")
        text = MATMUL.replace("y = MatMul(a, b)", "t = my.First(a)\n y = my.Second(t)")
        anyshape_opt("-f", "onnxtxt", stdin=text).failed("my.First at t", "my.Second at y")

    @pytest.mark.parametrize(
        ("arguments", "stdin", "message"),
        [
            (["absent.mlir"], "", "cannot read absent.mlir"),
            (["notes.txt"], "", "is not the path of a .mlir"),
            ([], "", "holds no program"),
            ([], "relax.func @f(", "<stdin>:1:"),
            ([], UNFIT, "relax.return at <stdin>:2:3"),
            ([], "builtin.module {" * 500, "too deeply"),
            (["-f", "onnx"], "relax.func", "not an ONNX model"),
            (["-f", "onnxtxt"], "g (", "<stdin>"),
            (["-t", "llvm-ir"], "%c = arith.constant 1 : i32", "no entry"),
            ([TILE, "-p", "no-such-pass"], "", "no-such-pass"),
            ([TILE, "-p", "lower-shapes{"], "", "lower-shapes{"),
            ([TILE, "-p", "lower-shapes{fast=1}"], "", "fast"),
            ([TILE, "-p", "lower-allocs"], "", "run lower-shapes first"),
            ([TILE, "-t", "llvm-ir{"], "", "llvm-ir{"),
            ([TILE, "-t", "llvm-ir{fast=1}"], "", "fast"),
            ([TILE, "-o", "absent/out.mlir"], "", "absent/out.mlir"),
            (["matmul.onnx", "-o", "matmul.onnx"], "", "it is the model"),
        ],
    )
    def test_errors(self, anyshape_opt, arguments, stdin, message):
        anyshape_opt(*arguments, stdin=stdin).failed(message)

    def test_an_unknown_target_lists_the_known_ones(self, anyshape_opt, capsys):
        with pytest.raises(SystemExit):
            anyshape_opt(TILE, "-t", "llvm")
        assert "choose from mlir, llvm-ir" in capsys.readouterr().err

    def test_a_failure_leaves_the_output_file_alone(self, anyshape_opt):
        Path("out.mlir").write_text("before")
        anyshape_opt("-o", "out.mlir", stdin=UNFIT).failed()
        assert Path("out.mlir").read_text() == "before"

    @pytest.mark.parametrize("name", ["tile.mlir", "matmul.onnxtxt"])
    @pytest.mark.parametrize("newline", ["\r\n", "\r"])
    def test_files_from_other_systems(self, anyshape_opt, name, newline):
        text = TILE.read_text() if name == "tile.mlir" else MATMUL
        Path(name).write_text(text)
        expected = anyshape_opt(name).succeeded()
        Path(name.upper()).write_text(text, encoding="utf-8-sig", newline=newline)
        assert anyshape_opt(name.upper()).succeeded() == expected


class TestRun:
    def test_given_inputs(self, run):
        a, b = np.arange(6, dtype=">f4").reshape(2, 3), np.ones((4, 3), np.float32).T
        np.save("a=1.npy", a)
        np.save("b.npy", b)
        outcome = run("matmul.onnx", "-i", "a=a=1.npy", "-i", "b=b.npy", "-o", "result")
        assert outcome.succeeded().startswith("y: float32[2, 4]\n[[ 3.  3.  3.  3.]")
        assert "made up" not in outcome.err
        with np.load("result") as saved:
            assert_array_equal(saved["y"], a @ b)

    def test_made_up_inputs_are_announced_seeded_and_fit_the_given_ones(self, run):
        np.save("b.npy", np.eye(3, dtype=np.float32))
        first = run("matmul.onnxtxt", "-i", "b=b.npy", "--dim", "n=2")
        assert first.succeeded().startswith("y: float32[2, 3]")
        assert "made up a: float32[2, 3], seeded normal\n" in first.err
        assert run("matmul.onnxtxt", "-i", "b=b.npy", "--dim", "n=2").succeeded() == first.out

    def test_saving_replaces_only_an_ordinary_file(self, run):
        Path("tile.mlir").write_text(text := Path(TILE).read_text())
        run("tile.mlir", "-o", "tile.mlir").failed("it is the model")
        assert Path("tile.mlir").read_text() == text
        os.mkfifo("pipe")
        run("tile.mlir", "-o", "pipe").failed("it is no file")
        assert Path("pipe").is_fifo()
        Path("link.npz").symlink_to("out.npz")
        run("tile.mlir", "-o", "link.npz").succeeded()
        assert Path("link.npz").is_symlink() and Path("out.npz").is_file()

    def test_an_input_from_a_pipe_and_one_in_bfloat16(self, run):
        text = "relax.func @f(%x: bf16[n]) -> bf16[n] { relax.return %x : bf16[n] }"
        Path("f.mlir").write_text(expand_types(text))
        np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
        reader, writer = os.pipe()
        os.write(writer, Path("x.npy").read_bytes())
        os.close(writer)
        run("f.mlir", "-i", f"x=/dev/fd/{reader}", "-o", "out.npz").succeeded()
        os.close(reader)
        with np.load("out.npz") as saved:
            assert saved["output0"].tolist() == [1.5, -2]

    def test_equals_signs_in_an_inputs_name_and_in_its_file(self, run):
        model = onnx.parser.parse_model(MATMUL)
        model.graph.input[0].name = model.graph.node[0].input[0] = "a=1"
        onnx.save(model, "f.onnx")
        np.save("x=3.npy", np.float32([[3]]))
        assert "[[9.]]" in run("f.onnx", "-i", "a=1=x=3.npy", "-i", "b=x=3.npy").succeeded()
        run("f.onnx", "-i", "b=x=4.npy").failed("cannot read x=4.npy")

    def test_an_input_that_has_an_initializer(self, run):
        weighted = MATMUL.replace("float[k, m] b", "float[1, 1] b").replace(
            " {", " <float[1, 1] b = {1.0}> {"
        )
        Path("f.onnxtxt").write_text(weighted)
        np.save("three.npy", np.float32([[3]]))
        assert "[[9.]]" in run("f.onnxtxt", "-i", "a=three.npy", "-i", "b=three.npy").succeeded()

    def test_sizes_that_are_not_given(self, run):
        outcome = run(TILE, "--dim", "n=0")
        assert outcome.succeeded().startswith("output0: float32[0, 8]")
        assert "(m = 4; set with --dim)" in outcome.err

    def test_tuples_shapes_scalars_and_expressions(self, run):
        pair = "!relax.tuple<i1[], !relax.shape<[n, ?]>>"
        text = f"""relax.func @f(%x: i8[2 * n + 1], %t: {pair}) -> ({pair}, i8[2 * n + 1]) {{
          relax.return %t, %x : {pair}, i8[2 * n + 1]
        }}"""
        Path("f.mlir").write_text(expand_types(text))
        np.save("x.npy", np.arange(7, dtype=np.int8))
        run("f.mlir", "-i", "x=x.npy", "-o", "out.npz").succeeded()
        with np.load("out.npz") as saved:
            assert saved["output0[0]"].shape == ()
            assert saved["output0[1]"].tolist() == [3, 4]
            assert saved["output1"].tolist() == list(range(7))
        np.save("s.npy", np.array([1.5, 2]))
        run("f.mlir", "-i", "t[1]=s.npy").failed("t[1] is a shape")
        np.save("s.npy", np.array(2))
        run("f.mlir", "-i", "t[1]=s.npy").failed("t[1] is a shape")

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["-i", "x"], "-i takes NAME=VALUE"),
            (["-i", "x=good.npy", "-i", "x=good.npy"], "x is given twice"),
            (["-i", "x=absent.npy"], "cannot read absent.npy"),
            (["-i", "x=."], "cannot read ."),
            (["-i", "x=matmul.onnx"], "matmul.onnx is not a .npy array"),
            (["-i", "x=cut.npy"], "cut.npy is not a .npy array"),
            (["-i", "x=pickled.npy"], "pickled.npy is not a .npy array"),
            (["-i", "x=double.npy"], "x has dtype float64, expected float32"),
            (["-i", "x=flat.npy"], "x has rank 1"),
            (["-i", "y=good.npy"], "there is no input called y; the model takes x: float32[n, m]"),
            (["-i", "x=good.npy", "--dim", "n=5"], "--dim says that n is 5, but in x it is 2"),
            (["--dim", "k=1"], "there is no symbol k; the inputs have n, m"),
            (["--dim", "n=-1"], "takes a size of 0 or more"),
            (["--dim", f"n={10**17}", "--dim", f"m={10**17}"], "x is too large"),
            (["--threads", "0"], "threads must be"),
            (["-o", "absent/out.npz"], "there is no such folder"),
            (["-o", "."], "cannot write ."),
            (["-o", "dangling.npz"], "there is no such folder"),
        ],
    )
    def test_errors(self, run, arguments, message):
        x = np.zeros((2, 3), np.float32)
        kinds = {"good": x, "double": x.astype(float), "flat": x[0], "pickled": x.astype(object)}
        for name, array in kinds.items():
            np.save(f"{name}.npy", array)
        Path("cut.npy").write_bytes(Path("good.npy").read_bytes()[:-4])
        Path("dangling.npz").symlink_to("absent/out.npz")
        run(TILE, *arguments).failed(message)

    def test_models_that_cannot_run(self, run):
        run("absent.onnx").failed("cannot read absent.onnx")
        Path("cut.onnx").write_bytes(Path("matmul.onnx").read_bytes()[:30])
        run("cut.onnx").failed("cut.onnx is not an ONNX model")
        Path("f.mlir").write_text(expand_types("relax.func @f(%x: f32[*]) { relax.return }"))
        run("f.mlir").failed("give it with -i")


@pytest.mark.parametrize("command", ["run", "explore"])
def test_no_file_that_a_command_reads_is_overwritten(call, command, tmp_path):
    np.save("x.npy", np.zeros((1, 24), np.float32))
    arguments = cli.main, command, write_dense(tmp_path), "-i", "x=x.npy", "-o"
    call(*arguments, "x.npy").failed("it is an input")
    call(*arguments, "weights.bin").failed("it is a file of the model's weights")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("format", ["mlir", "onnx"])
def test_weights_in_a_path_that_is_not_utf8(anyshape_opt, format, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    source = write_dense(folder)
    if format == "onnx":
        model = network("float[n, 24] x", "y = MatMul(x, w)", w=(24, 40))
        (source := folder / os.fsdecode(b"\xe9.onnx")).write_bytes(model.SerializeToString())
    text = anyshape_opt(source).succeeded()
    assert "caf\\E9/" in text
    Path("printed.mlir").write_text(text)
    x = np.ones((2, 24), np.float32)
    np.testing.assert_equal(anyshape.compile("printed.mlir")(x), anyshape.compile(source)(x))
    assert "E9/" not in str(explore(source, tmp_path, "--no-run")[1])


def test_a_header_that_the_user_wrote_is_not_overwritten(call):
    Path("model.h").write_text("int mine(void);")
    call(cli.main, "compile", TILE, "-o", "model.so").failed()
    assert Path("model.h").read_text() == "int mine(void);"


class TestStandardOutput:
    def test_a_closed_pipe_ends_quietly_and_the_results_are_saved(self, run, monkeypatch):
        reader, writer = os.pipe()
        os.close(reader)
        with os.fdopen(writer, "w", buffering=1) as pipe, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", pipe)
            outcome = run(TILE, "-o", "out.npz")
        assert (outcome.status, "error" in outcome.err) == (1, False)
        assert Path("out.npz").is_file()

    def test_with_no_stdout_at_all_the_results_are_saved(self, run, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", None)  # As Python leaves it after `>&-`.
            assert run(TILE, "-o", "out.npz").succeeded() == ""
        assert Path("out.npz").is_file()

    def test_a_full_disk_is_reported_once(self, anyshape_opt, monkeypatch):
        with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", full)
            anyshape_opt(TILE).failed("No space left")

    def test_a_name_that_its_encoding_lacks(self, call, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii"))
            call(cli.main, "compile", TILE, "-o", "é.anyshape").succeeded()
        assert stream.buffer.getvalue() == b"wrote \\xe9.anyshape\n"


@pytest.mark.parametrize("command", [["anyshape-opt"], ["anyshape", "run"]])
def test_the_installed_commands_fail_without_a_traceback(tmp_path, command):
    (tmp_path / "unfit.mlir").write_text(UNFIT)
    program = Path(sys.executable).with_name(command[0])
    done = subprocess.run(
        [program, *command[1:], "unfit.mlir"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: relax.return at unfit.mlir:2:3: ")
    assert "Traceback" not in done.stderr


INTERRUPTED_IMPORT = """
import sys, tomllib
from pkgutil import resolve_name

class Interrupter:
    def find_spec(self, name, *_):
        if name in ("numpy", "xdsl"):
            raise KeyboardInterrupt

sys.meta_path.insert(0, Interrupter())
with open(sys.argv.pop(), "rb") as file:
    print(*(resolve_name(main)() for main in tomllib.load(file)["project"]["scripts"].values()))
"""


def test_ctrl_c_during_the_imports_is_no_traceback():
    assert run_python(INTERRUPTED_IMPORT, ROOT / "pyproject.toml") == "130 130\n"
