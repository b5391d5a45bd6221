"""Other packages' ops and passes, the pipeline's hooks, and stock xdsl-opt."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib import import_module

import numpy as np
import pytest
from tests.helpers.gpu_support import gpu_of
from tests.helpers.support import EXAMPLES
from xdsl.passes import ModulePass
from xdsl.xdsl_opt_main import xDSLOptMain

import anyshape
from anyshape import pipeline
from anyshape.dialects.relax.elementwise import ElementwiseOp
from anyshape.extension import LEVELS
from anyshape.lowering.signature import entry_function
from anyshape.tools import opt

PLUGIN, ATTENTION, TILE = EXAMPLES / "plugin", EXAMPLES / "attention.mlir", EXAMPLES / "tile.mlir"
NEAREST = PLUGIN / "nearest.mlir"


@pytest.fixture
def geometry(monkeypatch):
    monkeypatch.syspath_prepend(PLUGIN)
    return import_module("anyshape_geometry").EXTENSION


@dataclass(frozen=True)
class Look(ModulePass):
    name = "look"
    seen: list = field(default_factory=list)

    def apply(self, ctx, op):
        self.seen.append(str(op))


def assert_finds_the_nearest(model):
    for n, k, d in [(37, 9, 19), (1, 1, 1), (0, 2, 3), (3, 2, 0)]:
        points, centres = np.split(np.random.default_rng(n).random((n + k, d), np.float32), [n])
        expected = np.square(points[:, None] - centres).sum(axis=2).min(axis=1)
        np.testing.assert_allclose(model(points, centres), expected, rtol=1e-5, strict=True)


def test_the_example_package_installs_and_runs_outside_the_tree(tmp_path):
    def run(*arguments):
        paths = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
        options = {"env": os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, "cwd": tmp_path}
        return subprocess.check_output([sys.executable, *arguments], text=True, **options)

    shutil.copytree(PLUGIN, tmp_path / "plugin")
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"
    run("-m", "pip", "install", *offline, "--target", "site", "./plugin")
    shutil.rmtree(tmp_path / "plugin" / "anyshape_geometry")
    assert run("plugin/nearest.py") == "[ 1.  2. 32.]\n"
    command = "import sys; from anyshape.tools.cli import main; sys.exit(main())"
    assert "output0: float32[5]" in run("-c", command, "run", "plugin/nearest.mlir", "--dim", "n=5")
    text = run("-m", "anyshape.tools.opt", "plugin/nearest.mlir", "-p", "skip-roots")
    assert "geometry.distances %points, %centres squared" in text
    assert "relax.mul" not in text


def test_the_op_runs_with_and_without_the_pass(geometry):
    only_ops = anyshape.Extension(ops=geometry.ops)
    for extension, has_roots in [(geometry, False), (only_ops, True)]:
        module = anyshape.lower(NEAREST, stop_at="te", extensions=[extension])
        assert ("sqrt" in str(module)) == has_roots
        assert_finds_the_nearest(model := anyshape.compile(NEAREST, extensions=[extension]))
    with pytest.raises(anyshape.InputError, match="different numbers of coordinates"):
        model(np.zeros((2, 3), np.float32), np.zeros((2, 4), np.float32))
    with pytest.raises(anyshape.CompileError, match=r"unsupported ops: geometry\.distances"):
        anyshape.compile(NEAREST)


def test_the_op_runs_on_a_gpu(geometry):
    with gpu_of("emulator"):
        assert_finds_the_nearest(anyshape.compile(NEAREST, "cuda", extensions=[geometry]))


def test_the_cache_neither_serves_nor_keeps_an_extended_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path))
    # This process may have outlived an edit of the compiler, which turns the cache off.
    monkeypatch.setattr("anyshape.driver.fingerprints._compiler", lambda: "fixed")
    anyshape.compile(TILE)
    extension = anyshape.Extension(passes={"te": [look := Look()]})
    for _ in range(2):
        anyshape.compile(TILE, extensions=[extension])
    assert (len(look.seen), len(list(tmp_path.iterdir()))) == (2, 1)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_pass_sees_what_stopping_at_its_level_gives(target):
    look, names = Look(), []
    extension = anyshape.Extension(passes={level: [look] for level in LEVELS})
    anyshape.lower(
        ATTENTION, target, extensions=[extension], after_pass=lambda name, *_: names.append(name)
    )
    ours = pipeline.BACKENDS[target]
    assert [name for name in names if name != "look"] == [item.name for item in ours.pipeline]
    assert tuple(ours.passes) == LEVELS
    assert look.seen == [str(anyshape.lower(ATTENTION, target, stop_at=level)) for level in LEVELS]

    marks = ["relax.softmax", "te.func", "shape_heap.alloc", "memory.alloc_tensor", "kernel.func"]
    assert [[mark for mark in marks if mark in text] for text in look.seen] == [
        *(marks[:1], marks[1:2], marks[1:2], marks[1:3], marks[1:4], marks[2:])
    ]
    assert look.seen[1].count("call_dps") > look.seen[2].count("call_dps")


def test_lower_takes_a_traced_function_and_compile_goes_on_from_there():
    double, seconds = anyshape.function("f32[n, m]")(lambda x: x + x), []
    module = anyshape.lower(
        double, stop_at="memory", dims={"m": 2}, after_pass=lambda *args: seconds.append(args[2])
    )
    assert min(seconds) > 0
    assert anyshape.compile(module)(np.float32([[1, 2]])).tolist() == [[2, 4]]


@dataclass(frozen=True)
class DropReturn(ModulePass):
    name = "drop-return"

    def apply(self, ctx, op):
        block = entry_function(op).block
        block.erase_op(block.last_op)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"passes": {"llvm": []}}, "no level 'llvm'; there are relax, te, fused"),
        ({"passes": [Look()]}, "a mapping from levels"),
        ({"passes": {"te": Look()}}, "passes are given in a list"),
        ({"passes": {"te": [Look]}}, "instances of passes"),
        ({"passes": {"te": [DropReturn()]}}, "the pass drop-return left an invalid module"),
        ({"ops": ["relax.add"]}, "classes of ops"),
        ({"ops": [ElementwiseOp.variant("add", ARITY=2)]}, "already an op called relax.add"),
    ],
)
def test_a_bad_extension_is_refused(parts, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(TILE, extensions=[anyshape.Extension(**parts)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop_at": "llvm"}, "no level 'llvm'"),
        ({"extensions": anyshape.Extension()}, "extensions are given in a list"),
        ({"extensions": [Look()]}, "instances of anyshape.Extension"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.lower(TILE, **options)


@pytest.mark.parametrize(
    ("flags", "target", "level"),
    [
        (["--stop-at", "fused"], "cpu", "fused"),
        (["--pipeline", "cpu"], "cpu", "kernel"),
        (["--pipeline", "cuda", "--stop-at", "memory"], "cuda", "memory"),
        (["-t", "llvm-ir"], "cpu", "kernel"),
    ],
)
def test_the_flags_print_and_time_the_pipeline(flags, target, level, capsys):
    assert opt.main([str(TILE), *flags, "--time-passes", "--print-between-passes"]) == 0
    text, names = capsys.readouterr().out, []
    module = anyshape.lower(
        TILE, target, stop_at=level, after_pass=lambda name, *_: names.append(name)
    )
    assert re.findall(r"^Pass (\S+) took", text, re.MULTILINE) == names
    assert re.findall(r"^IR after (\S+):", text, re.MULTILINE) == names
    assert f"IR after {names[-1]}:\n{module!s}" in text


@pytest.mark.parametrize("flags", ["--stop-at te -t llvm-ir", "--pipeline cpu -t ptx"])
def test_flags_that_contradict_are_refused(flags, capsys):
    assert opt.main([str(TILE), *flags.split()]) == 1
    assert "cannot" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-p legalize-ops,fuse-ops", "relax.call_dps @tile0"),
        ("-t llvm-ir", '@"anyshape_main"'),
        ("-t asm", "anyshape_main:"),
        ("-t ptx", ".entry"),
    ],
)
def test_stock_xdsl_opt_finds_the_dialects_passes_and_targets(flags, expected, capsys):
    xDSLOptMain(args=[str(TILE), *flags.split()]).run()
    assert expected in capsys.readouterr().out
