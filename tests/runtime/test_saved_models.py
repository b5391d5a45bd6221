"""`Model.save`, `anyshape.load`, `anyshape compile` and pickling."""

import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.deploy_support import WEIGHTS, check_dense, write_dense
from tests.helpers.differential import whole_numbers
from tests.helpers.support import EXAMPLES, compile_text, expand_types, needs_posix, run_python

import anyshape
from anyshape import CompileError, InputError
from anyshape.runtime import jit, model_file
from anyshape.runtime.model import artifact_of
from anyshape.tools import cli

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's baselines")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    assert cli.main(["compile", str(write_dense(folder)), "-o", str(folder / "m.anyshape")]) == 0
    (folder / "weights.bin").unlink()
    return folder / "m.anyshape"


@pytest.mark.parametrize("threads", [1, 2])
def test_a_loaded_model_needs_no_other_file(saved, threads):
    model = anyshape.load(saved, threads=threads)
    check_dense(model)
    assert (
        repr(model)
        == "<anyshape.Model (x: float32[n, 24]) -> (y: float32[n, 40], sums: float32[n])>"
    )
    with pytest.raises(InputError, match=r"x has shape \[1, 2\], expected \[n, 24\]"):
        model(whole_numbers(1, 2))


def test_weights_are_stored_once_as_the_kernels_read_them(saved):
    artifact = artifact_of(anyshape.load(saved))
    weights = list(artifact.main.weights.values())
    assert artifact.initializer is None
    assert WEIGHTS.nbytes <= sum(weight.nbytes for weight in weights) < 2 * WEIGHTS.nbytes
    assert {(weight.ctypes.data % 64, weight.flags.writeable) for weight in weights} == {(0, False)}


def test_loading_imports_no_compiler(saved):
    code = """
import sys, anyshape, numpy as np
print(anyshape.load(sys.argv[1])(np.ones((2, 24), np.float32))[1].sum())
print({"xdsl", "onnx", "ml_dtypes"} & sys.modules.keys())
"""
    assert run_python(code, saved).split() == [str(2 * (WEIGHTS.sum() + 780)), "set()"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mmap_holds_the_file_only_while_the_model_lives(saved, tmp_path):
    def uses():
        descriptors = [path.resolve() for path in Path("/proc/self/fd").iterdir()]
        return str(path) in Path("/proc/self/maps").read_text(), path in descriptors

    path = shutil.copy(saved, tmp_path / "m.anyshape")
    model = anyshape.load(path, mmap=True)
    check_dense(model)
    results = model(whole_numbers(2, 24))
    assert uses() == (True, True)
    del model
    assert uses() == (False, False)
    assert results[0].shape == (2, 40)


@pytest.mark.parametrize("opened", [anyshape.load, anyshape.compile])
def test_a_model_outlives_a_copy_over_its_file(saved, tmp_path, opened):
    path = shutil.copy(saved, tmp_path / "m.anyshape")
    model = opened(path)
    for size in (saved.stat().st_size, 0):
        path.write_bytes(bytes(size))
        check_dense(model)


def test_a_model_saves_over_its_own_file_and_gives_the_same_bytes(saved, tmp_path):
    path = shutil.copy(saved, tmp_path / "m.anyshape")
    model = anyshape.load(path)
    model.save(path)
    check_dense(model)
    assert path.read_bytes() == saved.read_bytes()
    assert os.listdir(tmp_path) == ["m.anyshape"]  # noqa: PTH208
    check_dense(anyshape.compile(path))


@needs_posix
def test_a_kill_while_saving_leaves_the_earlier_file(saved, tmp_path):
    path = tmp_path / "m.anyshape"
    path.write_text("earlier")
    code = f"""
import resource, signal, anyshape
model = anyshape.load({str(saved)!r})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
model.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGXFSZ
    assert path.read_text() == "earlier"


def test_every_kind_of_port_and_externs_survive(tmp_path):
    types = "bf16[n], !relax.tuple<i1[], !relax.shape<[a, b]>>".replace(
        "bf16[n]", "!relax.tensor<[n], bf16>"
    )
    half, pair = types.split(", !relax.tuple")
    pair = f"!relax.tuple{pair}"
    (tmp_path / "ports.mlir").write_text(
        expand_types(f"""
        relax.func @main(%x: {half}, %t: {pair}) -> ({types}) {{
          %y = relax.call_packed "twice"(%x) : ({half}) -> {half}
          relax.return %y, %t : {types}
        }}""")
    )
    path = tmp_path / "m.anyshape"
    assert cli.main(["compile", str(tmp_path / "ports.mlir"), "-o", str(path)]) == 0
    with pytest.raises(CompileError, match="the program calls 'twice'"):
        anyshape.load(path)
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    y, (flag, shape) = anyshape.load(path, externs={"twice": lambda x: x + x})(x, (True, (2, 3)))
    assert_array_equal(y, x + x, strict=True)
    assert (flag, shape) == (True, (2, 3))


class TestRefusals:
    @pytest.fixture(autouse=True)
    def _nothing_is_linked(self, monkeypatch):
        monkeypatch.setattr(jit, "link", lambda *_: pytest.fail("the code was linked"))

    @pytest.mark.parametrize("mmap", [False, True])
    def test_a_changed_byte_anywhere(self, saved, tmp_path, mmap):
        data, path = saved.read_bytes(), tmp_path / "m.anyshape"
        for position in [*range(64), *range(64, len(data), 997), len(data) - 1]:
            path.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
            with pytest.raises(CompileError, match=r"damaged|not a saved|cut short|has format"):
                anyshape.load(path, mmap=mmap)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda data: b"", "is not a saved model"),
            (lambda data: b"relax.func" * 9, "is not a saved model"),
            (lambda data: data[:5], "is cut short"),
            (lambda data: data[:-1], r"is cut short: it has \d+ of \d+ bytes"),
            (lambda data: data + b"\0", "is damaged"),
            (lambda data: data[:12] + b"\xff" + data[13:], "has format 255.*upgrade anyshape"),
        ],
    )
    def test_other_damage(self, saved, tmp_path, change, message):
        (tmp_path / "m.anyshape").write_bytes(change(saved.read_bytes()))
        with pytest.raises(CompileError, match=f"m.anyshape {message}"):
            anyshape.load(tmp_path / "m.anyshape")

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"triple": "riscv64-unknown-linux-gnu"}, "the code is for Linux on riscv64"),
            ({"features": ("xop", "amx-tile")}, "needs .*, which this processor lacks.*--cpu"),
        ],
    )
    def test_another_processor(self, saved, tmp_path, change, message):
        artifact = model_file.read(saved)
        artifact = replace(artifact, processor=replace(artifact.processor, **change))
        model_file.save(artifact, tmp_path / "m.anyshape")
        with pytest.raises(CompileError, match=f"m.anyshape: .*{message}"):
            anyshape.load(tmp_path / "m.anyshape")

    def test_bad_arguments(self, saved, tmp_path):
        for path in (tmp_path, tmp_path / "absent", None):
            with pytest.raises(CompileError, match="cannot read"):
                anyshape.load(path)
        with pytest.raises(CompileError, match="already compiled"):
            anyshape.compile(saved, dims={"n": 1})
        for name, value in (("threads", 0), ("threads", np.array([1, 2])), ("seed", np.array(1.5))):
            with pytest.raises(CompileError, match=f"{name} must be an integer"):
                anyshape.load(saved, **{name: value})


def test_saving_where_it_cannot(saved, tmp_path):
    model = anyshape.load(saved)
    for path in (tmp_path, tmp_path / "absent" / "m.anyshape", saved / "m.anyshape", "a\0", None):
        with pytest.raises(CompileError, match="cannot write"):
            model.save(path)
    absent = tmp_path / "absent" / "m.npz"
    with pytest.raises(FileNotFoundError, match=r"m\.npz"), model_file.replacing(absent) as draft:
        draft.touch()


@needs_posix
def test_saving_again_keeps_a_file_private(saved, tmp_path):
    (path := tmp_path / "private.anyshape").touch(0o600)
    anyshape.load(saved).save(path)
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, saved.read_bytes())
    with model_file.replacing(path) as draft:
        assert draft.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "m.txt"], "end it in .anyshape, or for C in .o, .obj, .so"),
        (["-o", "absent/m.anyshape"], "there is no such folder"),
        (["-o", "m.anyshape", "--cpu", "pentium"], "there is no cpu 'pentium'; there are x86-64,"),
        (["-o", "m.anyshape", "--dim", "q=1"], "there is no symbol q"),
        (["-o", "m.o", "--system", "plan9"], "there is no system 'plan9'; there are linux,"),
        (["-o", "m.so", "--system", "windows"], "where a library ends in .dll, not .so"),
    ],
)
def test_bad_commands(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["compile", str(EXAMPLES / "tile.mlir"), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@on_x86
@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
def test_a_baseline_uses_nothing_newer(tmp_path):
    model = anyshape.compile(write_dense(tmp_path), cpu="x86-64-v2", threads=2)
    check_dense(model)
    artifact = artifact_of(model)
    assert {"sse4.2", "avx"} & set(artifact.processor.features) == {"sse4.2"}
    support = artifact.support
    for code in (artifact.code, *artifact.kernel_code, support.pool_code, support.call_code):
        (tmp_path / "code.o").write_bytes(code)
        listing = subprocess.check_output(["objdump", "-d", tmp_path / "code.o"], text=True)
        assert "\tret" in listing
        assert "\tv" not in listing


class TestPickling:
    def test_a_copy_works_and_keeps_its_externs(self, saved):
        check_dense(pickle.loads(pickle.dumps(anyshape.load(saved, threads=2))))
        model = compile_text(
            """relax.func @f(%x: f32[n]) -> f32[n] {
              %y = relax.call_packed "f"(%x) : (f32[n]) -> f32[n]
              relax.return %y : f32[n]
            }""",
            externs={"f": np.negative},
        )
        assert pickle.loads(pickle.dumps(model))(np.ones(2, np.float32)).tolist() == [-1, -1]

    def test_the_dask_example(self):
        pytest.importorskip("distributed")
        output = subprocess.check_output(
            [sys.executable, EXAMPLES / "dask_batches.py"], text=True, timeout=300
        )
        assert output.splitlines() == ["(1, 6) 6.0", "(5, 6) 150.0", "(20, 6) 2400.0"]
