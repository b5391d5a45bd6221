"""The LLVM IR and the assembly of a program, from Python and from `anyshape-opt`."""

import shutil
import subprocess

import pytest
from tests.helpers.support import EXAMPLES

import anyshape
from anyshape.tools import opt

TILE = EXAMPLES / "tile.mlir"


@pytest.mark.parametrize(
    ("flags", "emit", "target", "expected"),
    [
        ("-t llvm-ir", anyshape.llvm_ir, "cpu", '@"anyshape_main"'),
        ("-t asm", anyshape.assembly, "cpu", "anyshape_main:"),
        ("--pipeline cuda -t asm", anyshape.assembly, "cuda", ".entry"),
    ],
)
def test_python_gives_what_the_command_prints(flags, emit, target, expected, capsys):
    text = emit(TILE, target)
    assert expected in text
    assert opt.main([str(TILE), *flags.split()]) == 0
    assert capsys.readouterr().out == text


def test_the_assembly_is_for_the_processor_that_is_named():
    double = anyshape.function("f32[n]")(lambda x: x + x)
    assert "ymm" in anyshape.assembly(double, cpu="x86-64-v3")
    assert "ymm" not in anyshape.assembly(double, cpu="x86-64-v2")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_assembly_assembles(tmp_path):
    (tmp_path / "tile.s").write_text(anyshape.assembly(TILE), encoding="utf-8")
    subprocess.run(["cc", "-c", "tile.s"], cwd=tmp_path, check=True)


def test_a_compiled_model_is_refused():
    with pytest.raises(anyshape.CompileError, match="pass a path"):
        anyshape.assembly(anyshape.compile(TILE))
