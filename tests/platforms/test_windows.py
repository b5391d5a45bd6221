"""anyshape itself on Windows, under Wine, as its wheel installs it."""

import pickle
import shutil

import models
import numpy as np
import pytest
from tests.helpers.deploy_support import check_dense, write_dense
from tests.helpers.differential import assert_agrees
from tests.helpers.onnx_models import reference
from tests.helpers.support import EXAMPLES

import anyshape

SAMPLES = {
    "execution": [
        "tests/dialects/test_control_flow.py",
        "tests/dialects/test_calls.py",
        "tests/lowering/cpu/test_gemm.py::test_epilogues",
        "tests/lowering/cpu/test_convolution.py::test_a_small_resnet",
        "tests/runtime/test_externs.py",
        "tests/runtime/test_state.py",
    ],
    "threads": [
        "tests/lowering/llvm/test_threads.py",
        "tests/lowering/llvm/test_fast_call.py",
        "tests/runtime/test_systems.py",
    ],
    # Wine is slow to open files, and each key reads all of our source.
    "cache": ["tests/public/test_cache.py", "-k", "not key_follows and not optional_input"],
    "saved models": ["tests/runtime/test_saved_models.py"],
}


def test_the_demo(machine):
    output = machine.python("examples/demo.py")
    assert output.count("off NumPy by") == 10
    assert "InputError: v has shape [2, 6, 8], expected [batch, keys, d]" in output


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_of_the_tests(machine, name):
    output = machine.python("-m", "pytest", "-q", "-p", "no:cacheprovider", *SAMPLES[name])
    print(f"{name}: {output.splitlines()[-1]}")
    assert " passed" in output


def test_the_commands(machine, tmp_path):
    (folder := tmp_path / "é 重み").mkdir()
    source = write_dense(folder).relative_to(tmp_path)

    def command(*arguments):
        return machine.run(*arguments, cwd=tmp_path, LC_ALL="C.UTF-8")

    assert command("anyshape.exe", "compile", source, "-o", "m.anyshape") == "wrote m.anyshape\n"
    assert "float32[5, 40]" in command("anyshape.exe", "run", "m.anyshape", "--dim", "n=5")
    assert "matmul" in command("anyshape.exe", "bench", source, "--dim", "n=5", "--profile")
    shutil.copy(EXAMPLES / "tile.mlir", tmp_path)
    assert "windows-msvc" in command("anyshape-opt.exe", "tile.mlir", "-t", "llvm-ir")
    command("anyshape.exe", "explore", "tile.mlir", "--dim", "n=2", "--dim", "m=3", "-o", "m.html")
    assert (tmp_path / "m.html").read_text(encoding="utf-8").endswith("</html>\n")
    # Wine keeps a file's access list as its mode, and gives the group what the owner has.
    (tmp_path / "m.anyshape").chmod(0o600)
    command("anyshape.exe", "compile", source, "--system", "linux", "-o", "m.anyshape")
    assert (tmp_path / "m.anyshape").stat().st_mode & 0o007 == 0
    check_dense(anyshape.load(tmp_path / "m.anyshape"))


MINILM = """
import pickle, sys, anyshape
feeds = pickle.load(open("feeds", "rb"))
pickle.dump(anyshape.compile(sys.argv[1], threads=2).run(None, feeds), open("results", "wb"))
print("compiled" if "xdsl" in sys.modules else "found in the cache")
"""


def test_minilm_is_compiled_there_and_agrees_with_onnx_runtime(machine, minilm_path, tmp_path):
    feeds = models.encoder_feeds(2, 37)
    (tmp_path / "feeds").write_bytes(pickle.dumps(feeds))
    (want,) = reference(minilm_path).run(None, feeds)
    for how in ("compiled", "found in the cache"):
        output = machine.python(
            "-c", MINILM, f"Z:{minilm_path}", cwd=tmp_path, ANYSHAPE_CACHE="cache"
        )
        (got,) = pickle.loads((tmp_path / "results").read_bytes())
        print(f"MiniLM, {output.strip()}, is off ONNX Runtime by {np.abs(got - want).max():.1e}")
        assert output.strip() == how
        assert_agrees(got, want, 1e-4)
