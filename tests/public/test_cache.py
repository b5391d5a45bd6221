"""The compile cache, and the progress display of the compiles that miss it."""

import io
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
from tests.helpers.deploy_support import WEIGHTS, check_dense, write_dense
from tests.helpers.differential import whole_numbers
from tests.helpers.onnx_models import network, onnx_model
from tests.helpers.support import EXAMPLES, needs_posix, parse, run_python

import anyshape
from anyshape.dialects.relax.elementwise import ElementwiseOp
from anyshape.driver import building, cache, fingerprints, progress
from anyshape.driver.cache import CacheEntry
from anyshape.driver.options import Options

TILE = EXAMPLES / "tile.mlir"
ONES = np.ones((1, 2), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The sources that were really compiled."""
    sources, build = [], building.build

    def counted(source, *rest):
        sources.append(source)
        return build(source, *rest)

    monkeypatch.setattr(building, "build", counted)
    return sources


def key(source=TILE, **options):
    return fingerprints.compile_key(source, Options(**options))


def test_a_hit_in_a_new_process_imports_no_compiler(tmp_path):
    onnx.save(onnx_model("float[n] x", "y = Neg(x)"), tmp_path / "m.onnx")
    anyshape.compile(tmp_path / "m.onnx")
    code = """
import sys, anyshape, numpy as np
print(anyshape.compile(sys.argv[1])(np.ones(1, np.float32)))
print({"xdsl", "onnx", "ml_dtypes"} & sys.modules.keys())
"""
    assert run_python(code, tmp_path / "m.onnx").split() == ["[-1.]", "set()"]


def test_a_changed_file_of_weights_misses(tmp_path, builds):
    path = write_dense(tmp_path)
    for weights, count in [(WEIGHTS, 1), (WEIGHTS, 1), (-WEIGHTS, 2), (-WEIGHTS, 2)]:
        weights.tofile(tmp_path / "weights.bin")
        check_dense(anyshape.compile(path, threads=1), weights, rows=[3])
        assert len(builds) == count


def test_a_changed_small_external_tensor_misses(tmp_path, builds):
    model = onnx_model("float[2] x", "y = Add(x, b)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(ONES[0], "b"))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="b", size_threshold=0
    )
    for value, count in [(1, 1), (1, 1), (5, 2)]:
        (value * ONES).tofile(tmp_path / "b")
        assert anyshape.compile(tmp_path / "m.onnx")(ONES[0]).tolist() == [1 + value] * 2
        assert len(builds) == count


@needs_posix
def test_a_link_that_is_turned_to_other_weights_during_the_compile(tmp_path, monkeypatch):
    path, link, finish = write_dense(tmp_path), tmp_path / "weights.bin", CacheEntry.write
    link.rename(tmp_path / "old")
    link.symlink_to("old")
    (-WEIGHTS).tofile(tmp_path / "new")
    time.sleep(0.02)  # A file's times are coarser than the clock.

    def write(*arguments):
        link.unlink()
        link.symlink_to("new")
        finish(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(CacheEntry, "write", write)
        check_dense(anyshape.compile(path, threads=1), rows=[3])
    check_dense(anyshape.compile(path, threads=1), -WEIGHTS, rows=[3])


def test_constants_that_come_from_an_extern_are_not_kept():
    module = parse("""
    relax.func private @init() -> f32[2] attributes {initializer} {
      %table = relax.call_dps "table"() : () -> f32[2]
      relax.return %table : f32[2]
    }
    relax.func @main() -> f32[2] {
      %table = relax.constant initialized 0 : f32[2]
      relax.return %table : f32[2]
    }""")
    for value in (1, 2):
        model = anyshape.compile(module, externs={"table": lambda out, v=value: out.fill(v)})
        assert model().tolist() == [value] * 2


def test_an_optional_input_is_not_given_to_a_file_that_has_changed(tmp_path):
    def save(op):
        source = onnx_model("float[2] x, float[2] b", f"y = {op}(x, b)")
        source.graph.initializer.append(onnx.numpy_helper.from_array(ONES[0], "b"))
        onnx.save(source, tmp_path / "m.onnx")

    save("Add")
    used, unused = (anyshape.compile(tmp_path / "m.onnx") for _ in range(2))
    assert used(ONES[0], b=2 * ONES[0]).tolist() == [3, 3]
    save("Sub")
    assert used(ONES[0], b=2 * ONES[0]).tolist() == [3, 3]
    with pytest.raises(anyshape.CompileError, match=r"m\.onnx has changed since"):
        unused(ONES[0], b=2 * ONES[0])


def test_programs_in_memory_hit_too(builds):
    def scaled(factors):
        return anyshape.function("f32[n, 2]")(lambda x: x * np.float32(factors))

    for factors, count in [([2, 3], 1), ([2, 3], 1), ([2, 4], 2)]:
        assert scaled(factors)(ONES).tolist() == [factors]
        assert len(builds) == count


def test_the_key_follows_the_program_and_the_options(tmp_path):
    def module(body="relax.sub %a, %b", type="f32[n]"):
        return parse(
            f"relax.func @f(%a: {type}, %b: {type}) -> {type} {{"
            f" %c = {body} : ({type}, {type}) -> {type} relax.return %c : {type} }}"
        )

    def keys():
        path = tmp_path / "m.mlir"
        files = [(path.write_text(text), key(path))[1] for text in ("one", "two")]
        modules = module(), module("relax.sub %b, %a"), module("relax.add %a, %b")
        protos = (onnx_model("float[n] x", f"y = {op}(x)") for op in ("Neg", "Abs"))
        options = {}, {"cpu": "x86-64"}, {"dims": (("n", 1),)}, {"dims": (("n", 2),)}
        sources = *modules, module(type="f32[m]"), module(type="f64[n]"), *protos
        return [*files, *map(key, sources), *(key(**option) for option in options)]

    first = keys()
    assert len(set(first) - {None}) == len(first)
    assert keys() == first


def test_the_key_follows_the_processor_and_llvm(monkeypatch):
    first = key()
    monkeypatch.setattr(fingerprints.llvm, "llvm_version_info", (1, 0, 0))
    second = key()
    monkeypatch.setattr(fingerprints, "this_processor", str)
    assert len({first, second, key()} - {None}) == 3


def test_the_key_follows_the_versions_of_libraries(tmp_path, monkeypatch):
    (tmp_path / "upgraded").mkdir()
    (tmp_path / "upgraded" / "__init__.py").touch()
    (record := tmp_path / "upgraded-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(fingerprints, "_LIBRARIES", ["upgraded"])
    first = key()
    record.rename(tmp_path / "upgraded-1.1.dist-info")
    assert len({first, key()} - {None}) == 2


@needs_posix
def test_the_key_follows_the_compilers_source(tmp_path):
    copy = tmp_path / "anyshape"
    shutil.copytree(os.path.dirname(anyshape.__file__), copy)  # noqa: PTH120
    (copy / "lowering").rename(tmp_path / "linked")
    (copy / "lowering").symlink_to("../linked")  # As in a checkout.
    code = """
import os, pathlib, sys, time, anyshape
from anyshape.driver.fingerprints import Options, compile_key
key = lambda: print(compile_key(pathlib.Path(sys.argv[1]), Options()))
key()
time.sleep(0.05)
with open("anyshape/lowering/target.py", "a") as file:
    file.write("# An edit.")
os.utime("anyshape/lowering/target.py", (0, 0))  # As an installer may.
key()
anyshape.driver.fingerprints.IMPORTED_AT_NS = time.time_ns()
key()
"""
    before, while_stale, after = run_python(code, TILE, cwd=tmp_path).split()
    assert (before, while_stale) == (key(), "None")
    assert after not in (before, "None")


def test_a_module_with_an_op_of_another_package_does_without_the_cache():
    mine = ElementwiseOp.variant("twice", ARITY=1, ELEMENT=lambda x: x + x)
    module = parse("relax.func @f(%x: f32[n]) { relax.return }")
    assert key(module) is not None
    block = module.body.block.first_op.block
    block.insert_op_before(
        mine.create(operands=block.args, result_types=block.arg_types), block.last_op
    )
    assert key(module) is None


def test_a_damaged_entry_is_rebuilt(folder, builds):
    anyshape.compile(TILE)
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-100] + bytes([1] * 100))
    for _ in range(2):
        assert anyshape.compile(TILE)(ONES).shape == (1, 4)
        assert len(builds) == 2


def test_a_hit_outlives_a_copy_over_its_entry(folder, tmp_path, builds):
    path = write_dense(tmp_path)
    _, hit = (anyshape.compile(path) for _ in range(2))
    (entry,) = folder.iterdir()
    entry.write_bytes(bytes(entry.stat().st_size))
    check_dense(hit)
    assert len(builds) == 1


def test_compiles_that_fill_one_entry_together(folder):
    with ThreadPoolExecutor(2) as pool:
        assert [m(ONES).shape for m in pool.map(anyshape.compile, [TILE] * 2)] == [(1, 4)] * 2
    (entry,) = folder.iterdir()
    assert anyshape.load(entry)(ONES).shape == (1, 4)


def test_processes_that_fill_one_entry_and_one_that_is_killed_at_it(folder, builds):
    """All three are halfway through writing at the same time."""
    halting = f"""
        import io, anyshape
        from anyshape.runtime import model_file
        whole = model_file.write

        def write(artifact, file):
            whole(artifact, data := io.BytesIO())
            file.write(data.getvalue()[:1000])
            file.flush()
            print("halfway", flush=True)
            input()
            file.write(data.getvalue()[1000:])

        model_file.write = write
        anyshape.compile({str(TILE)!r})
    """
    command, pipe = [sys.executable, "-c", textwrap.dedent(halting)], subprocess.PIPE
    with ExitStack() as stack:
        killed, *others = writers = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            for _ in range(3)
        ]
        assert [writer.stdout.readline().strip() for writer in writers] == [b"halfway"] * 3
        killed.kill()
        assert [path.suffix for path in folder.iterdir()] == [".draft"] * 3
        for writer in others:
            writer.communicate(b"\n")
            assert writer.returncode == 0
            assert anyshape.compile(TILE)(ONES).tolist() == [[1] * 4]
    assert sorted(path.suffix for path in folder.iterdir()) == [".anyshape", ".draft"]
    assert not builds


def test_the_entries_used_longest_ago_go_and_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_MB", "1")
    anyshape.compile(TILE)
    (used,) = folder.iterdir()
    old, newer, draft, notes = (
        folder / name
        for name in (f"{0:032}.anyshape", f"{1:032}.anyshape", f".anyshape-{0:016}.draft", "notes")
    )
    os.utime(used, (0, 0))
    for age, path in enumerate([old, newer, draft, notes], start=1):
        path.write_bytes(bytes(600_000))
        os.utime(path, (age, age))
    anyshape.compile(TILE)
    anyshape.compile(TILE, dims={"n": 1})
    assert [path.exists() for path in (used, newer, notes, old, draft)] == [True] * 3 + [False] * 2


def test_by_default_a_model_of_any_size_is_kept(monkeypatch, builds, tmp_path):
    monkeypatch.setattr(cache, "_DEFAULT_BYTES", 1000)
    dense = write_dense(tmp_path)
    for source in (dense, TILE, dense, TILE):
        anyshape.compile(source)
    assert builds == [dense, TILE]


def test_a_model_above_the_chosen_limit_is_said_to_be_so(folder, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE_MB", "1")
    model = network("float[n, 512] x", "y = MatMul(x, w)", w=(512, 512))
    with pytest.warns(RuntimeWarning, match="needs 2 MB for it, and ANYSHAPE_CACHE_MB is 1"):
        anyshape.compile(model)
    assert not folder.exists()


@needs_posix
def test_a_disk_that_refuses_is_harmless(folder, tmp_path, monkeypatch):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        model = anyshape.compile(TILE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (model(ONES).shape, list(folder.iterdir())) == ((1, 4), [])
    (tmp_path / "file").touch()
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "file" / "cache"))
    assert anyshape.compile(TILE)(whole_numbers(2, 2)).shape == (2, 4)


@needs_posix
def test_it_can_be_turned_off_and_has_a_default_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    anyshape.compile(TILE, cache=False)
    monkeypatch.setenv("ANYSHAPE_CACHE", "off")
    anyshape.compile(TILE)
    assert list(tmp_path.iterdir()) == []
    monkeypatch.delenv("ANYSHAPE_CACHE")
    anyshape.compile(TILE)
    assert len(list(tmp_path.glob("anyshape/compiled/*.anyshape"))) == 1


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal_and_is_wiped(is_terminal, monkeypatch):
    stream, threads = io.StringIO(), threading.active_count()
    stream.isatty = lambda: is_terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.Progress() as report:
        report("fuse-ops")
        assert threading.active_count() == threads + is_terminal
        while is_terminal and "fuse-ops" not in stream.getvalue():
            time.sleep(0.01)
    if is_terminal:
        *_, last, wiping, rest = stream.getvalue().split("\r")
        assert (last.endswith("fuse-ops"), wiping, rest) == (True, " " * len(last), "")
    else:
        assert not stream.getvalue()
