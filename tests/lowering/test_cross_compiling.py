"""Models for other machines, as far as this one can check. tests/platforms/ runs them."""

import pickle
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from tests.helpers import ported_programs as programs
from tests.helpers.deploy_support import WEIGHTS, write_dense
from tests.helpers.onnx_models import network, onnx_model
from tests.helpers.support import EXAMPLES, compile_text, expand_types

import anyshape
from anyshape import CompileError
from anyshape.driver import building
from anyshape.lowering.export import elf, macho
from anyshape.lowering.llvm.module import assembly
from anyshape.lowering.llvm.thread_pool import pool_module
from anyshape.lowering.target import Target
from anyshape.runtime import coff, jit
from anyshape.runtime.model import artifact_of
from anyshape.runtime.objects import merged
from anyshape.runtime.platforms import Platform
from anyshape.runtime.system import SYSTEM
from anyshape.tools import cli

pytestmark = pytest.mark.skipif(
    Target.host().platform != ("linux", "x86_64"), reason="the other machines are others from there"
)

ARM = {"cpu": "armv8.2-a+dotprod"}


def weights_of(model):
    return sorted(array.tobytes() for array in artifact_of(model).main.weights.values())


@pytest.mark.parametrize(
    ("make", "quantize"), [(programs.product, "int4"), (programs.byte_product, None)]
)
def test_an_initializer_that_runs_apart_gives_the_same_bytes(make, quantize):
    here, there = (
        anyshape.compile(make(), quantize=quantize, system=system) for system in (None, "windows")
    )
    assert weights_of(there) == weights_of(here) != []


@pytest.mark.parametrize(("cpu", "width"), [("armv8-a", 8), ("x86-64-v4+vnni", 32)])
def test_weights_are_in_the_panels_of_the_target(cpu, width, tmp_path):
    padded = np.pad(WEIGHTS, [(0, 0), (0, -40 % width)])
    panels = padded.reshape(24, -1, width).swapaxes(0, 1)
    assert panels.tobytes() in weights_of(anyshape.compile(write_dense(tmp_path), cpu=cpu))


@pytest.mark.parametrize(
    ("model", "quantize", "bits", "has_dots"),
    [
        (programs.half_product(), None, 16, False),
        (programs.product(), "int8", 8, True),
        (programs.product(), "int4", 4, True),
        (programs.four_bit_product(1), None, 4, False),
        (programs.four_bit_product(4), None, 4, True),
    ],
    ids=["f16", "int8", "int4", "4-bit", "4-bit-by-bytes"],
)
def test_the_products_that_run_under_qemu_have_narrow_weights(model, quantize, bits, has_dots):
    """Smaller ones would be widened, and would test only the f32 product."""
    module = anyshape.lower(model, quantize=quantize, **ARM)
    stored = sum(map(len, weights_of(anyshape.compile(module))))
    assert bits <= 8 * stored / (programs.DEPTH * programs.WIDTH) < bits + 2
    assert ("sdot" in anyshape.llvm_ir(module)) == has_dots


def test_a_product_of_constant_bytes_is_computed_here_with_the_targets_dots():
    left, right = (
        np.random.default_rng(0).integers(-128, 128, shape, np.int8)
        for shape in ((9, 96), (96, 77))
    )
    body = "c = MatMulInteger(a, b) y = Concat<axis = 0>(x, c)"
    model = network("int32[n, 77] x", body, a=left, b=right)
    for cpu in ("armv8.2-a+dotprod", "x86-64-v4+vnni"):
        assert weights_of(anyshape.compile(model, cpu=cpu)) == [(np.int32(left) @ right).tobytes()]


def test_an_initializer_calls_its_externs_here_and_shares_a_function_with_the_entry():
    text = """
    relax.func private @twice(%x: f32[n]) -> f32[n] {
      %y = relax.add %x, %x : (f32[n], f32[n]) -> f32[n]
      relax.return %y : f32[n]
    }
    relax.func private @init() -> f32[2] attributes {initializer} {
      %t = relax.call_dps "table"() : () -> f32[2]
      %y = relax.call @twice(%t) : (f32[2]) -> f32[2]
      relax.return %y : f32[2]
    }
    relax.func @main(%x: f32[n]) -> (f32[n], f32[2]) {
      %t = relax.constant initialized 0 : f32[2]
      %y = relax.call @twice(%x) : (f32[n]) -> f32[n]
      relax.return %y, %t : f32[n], f32[2]
    }"""
    model = compile_text(text, externs={"table": lambda out: out.fill(3)}, **ARM)
    assert weights_of(model) == [np.float32([6, 6]).tobytes()]
    artifact = artifact_of(model)
    defined = {symbol.name for symbol in elf.read(artifact.code).symbols if symbol.section}
    assert [any(part in name for name in defined) for part in ("twice", "init")] == [True, False]
    assert artifact.extern_calls == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ARM, "the code is for Linux on AArch64, but this machine is Linux on x86-64"),
        ({"system": "windows"}, "the code is for Windows on x86-64, but"),
        ({"system": "macos"}, "the code is for macOS on AArch64, but"),
    ],
)
def test_it_is_saved_but_neither_called_nor_loaded(options, message, tmp_path):
    model = compile_text(programs.WITH_EXTERN, **options)
    assert str(model.inputs[0]) == "x: float32[n]"
    with pytest.raises(CompileError, match=f"saved here, but not called: {message}"):
        model(np.ones(2, np.float32))
    model.save(tmp_path / "m.anyshape")
    with pytest.raises(CompileError, match=f"m.anyshape: {message}"):
        anyshape.load(tmp_path / "m.anyshape")
    with pytest.raises(CompileError, match=message):
        pickle.loads(pickle.dumps(model))


def test_the_cache_keeps_each_machine_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_CACHE", str(tmp_path / "cache"))
    source, machines = write_dense(tmp_path), [{}, ARM, {"system": "windows"}]

    def made():
        models = [anyshape.compile(source, **options) for options in machines]
        return [(artifact_of(model).processor, weights_of(model)) for model in models]

    first = made()
    assert len({processor.triple for processor, _ in first}) == 3
    monkeypatch.delattr(building, "build")
    assert made() == first


def test_refusals():
    with pytest.raises(CompileError, match="not support Windows on AArch64; it supports Linux on"):
        anyshape.compile(EXAMPLES / "tile.mlir", system="windows", **ARM)
    with pytest.raises(CompileError, match='system is a name such as "linux", not 3'):
        anyshape.compile(EXAMPLES / "tile.mlir", system=3)
    unranked = onnx_model("float[] x", "y = Softmax<axis = 1>(x)")
    with pytest.raises(CompileError, match="a model for another machine needs all its ranks"):
        anyshape.compile(unranked, **ARM)


@pytest.fixture
def pretend(monkeypatch):
    """Makes LLVM describe another machine, and report no features, as it does on a Mac."""

    def to_be(triple):
        monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
        monkeypatch.setattr(llvm, "get_host_cpu_features", dict)
        monkeypatch.setattr(SYSTEM, "_libc", object())
        jit.this_processor.cache_clear()
        Target.host.cache_clear()

    yield to_be
    jit.this_processor.cache_clear()
    Target.host.cache_clear()


@pytest.mark.parametrize(
    "triple",
    [
        "riscv64-unknown-linux-gnu",
        "x86_64-apple-darwin23.1.0",
        "x86_64-alpine-linux-musl",
        "x86_64-unknown-freebsd14.0",
        "aarch64-pc-windows-msvc",
        "i686-pc-linux-gnu",
    ],
)
def test_a_platform_that_is_not_supported_gets_one_message(triple, pretend, capsys):
    pretend(triple)
    message = (
        f"anyshape does not support this machine, {triple}; it supports Linux on x86-64, Linux on"
        " AArch64, Windows on x86-64 and macOS on AArch64"
    )
    saved = EXAMPLES.parent / "tests" / "saved" / "dense.format1.anyshape"
    for action, source in (anyshape.compile, EXAMPLES / "tile.mlir"), (anyshape.load, saved):
        with pytest.raises(CompileError, match=re.escape(message)):
            action(source)
    assert cli.main(["run", str(EXAMPLES / "tile.mlir"), "--dim", "n=1", "--dim", "m=1"]) == 1
    assert capsys.readouterr().err == f"error: {message}\n"


def test_a_mac_has_the_dot_product_and_runs_both_baselines(pretend):
    pretend("arm64-apple-darwin23.1.0")
    assert Target.host().byte_dot is not None
    for cpu in (None, "armv8-a", "armv8.2-a+dotprod"):
        target = Target.named(cpu)
        assert (target.platform, jit.obstacle(target.processor)) == (("macos", "aarch64"), None)
    assert Target.named("x86-64-v3").platform == Platform("linux", "x86_64")


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("armv8.2-a+dotprod", r"sdot"),
        ("x86-64-v3+vnni", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("x86-64-v4+vnni", r"vpdpbusd.*zmm"),
    ],
)
def test_a_baseline_with_a_dot_product_uses_it(cpu, instruction):
    assert re.search(instruction, anyshape.assembly(programs.byte_product(), cpu=cpu))


def test_the_pool_orders_memory_on_arm():
    """qemu on x86 would run relaxed atomics correctly too."""
    target = Target.named("armv8-a").baseline
    used = set(re.findall(r"^\t(\w+)", assembly(str(pool_module(target)), target), re.M))
    assert {"ldar", "ldaxr", "stlxr"} <= used
    assert not used & {"ldxr", "stxr", "ldapr"}


STANDARD_C = """
    acos acosh asin asinh atan atanh calloc ceil cos cosh floor fmod fmodf free malloc memcpy memset
    pow rint rintf sin sinh tan"""
PTHREADS = """
    clock_gettime posix_memalign pthread_attr_destroy pthread_attr_init pthread_attr_setstacksize
    pthread_cond_destroy pthread_cond_init pthread_cond_signal pthread_cond_wait pthread_create
    pthread_getspecific pthread_join pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock
    pthread_mutex_unlock pthread_self sched_yield snprintf"""
IMPORTS = {
    "macos": f"{PTHREADS} bzero pthread_get_stackaddr_np pthread_get_stacksize_np sysconf",
    "linux": f"""{PTHREADS} fclose fopen fread getauxval madvise pthread_attr_getstack
        pthread_getattr_np pthread_getcpuclockid sched_getaffinity strtoll""",
    "windows": """GetProcAddress LoadLibraryExA _aligned_free _aligned_malloc
        AcquireSRWLockExclusive CloseHandle CreateThread FlsGetValue GetActiveProcessorCount
        GetCurrentProcess GetCurrentThreadId GetCurrentThreadStackLimits GetProcessAffinityMask
        GetTickCount64 InitializeConditionVariable InitializeSRWLock ReleaseSRWLockExclusive
        SleepConditionVariableSRW SwitchToThread WaitForSingleObject WakeConditionVariable""",
}


@pytest.mark.parametrize(
    ("cpu", "system", "read"),
    [
        ("armv8-a", "macos", macho.read),
        ("armv8-a", "linux", elf.read),
        ("x86-64", "windows", coff.read),
    ],
)
def test_an_object_needs_no_linker_and_imports_only_what_its_system_has(
    cpu, system, read, tmp_path, monkeypatch
):
    model = anyshape.compile(programs.maths(), cpu=cpu, system=system)
    model.save(tmp_path / "m.anyshape")
    monkeypatch.setenv("PATH", "")
    assert cli.main(["compile", str(tmp_path / "m.anyshape"), "-o", str(tmp_path / "m.o")]) == 0
    assert f"for {Target.named(cpu, system).platform} and" in (tmp_path / "m.h").read_text()

    def names(image, defined):
        found = (s.name for s in image.symbols if s.is_global and bool(s.section) == defined)
        return {name[1:] if system == "macos" else name for name in found}

    image, allowed = (
        read((tmp_path / "m.o").read_bytes()),
        f"{STANDARD_C} {IMPORTS[system]}".split(),
    )
    functions = "open", "run", "error", "free", "seed", "cancel", "close"
    assert names(image, defined=True) == {f"m_{name}" for name in functions}
    assert {"fmod", "free"} <= names(image, defined=False) <= set(allowed)
    call = merged([read(artifact_of(model).support.call_code)], ())
    assert all("Py" in name for name in names(call, defined=False).difference(allowed))


def test_a_library_for_another_machine_asks_for_its_linker(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("CC", raising=False)
    (source := tmp_path / "m.mlir").write_text(expand_types("relax.func @f() { relax.return }"))
    assert cli.main(["compile", str(source), "--cpu", "armv8-a", "-o", f"{tmp_path}/libm.so"]) == 1
    assert "Linux on AArch64 needs a C compiler for that" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]
