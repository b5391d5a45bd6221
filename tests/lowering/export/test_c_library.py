"""`anyshape compile -o libm.so` and `-o m.o`, as C programs use them."""

import platform
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.deploy_support import FOREVER, write_dense
from tests.helpers.differential import whole_numbers
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import EXAMPLES, ROOT, expand_types

import anyshape
from anyshape.lowering.export.header import header
from anyshape.lowering.export.library import export_library
from anyshape.runtime.artifact import Port
from anyshape.runtime.jit import this_processor
from anyshape.runtime.model import artifact_of
from anyshape.tools import cli

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc"
)

X = whole_numbers(3, 24)


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def cc(folder, *arguments):
    run(folder, "cc", "-Wall", "-Werror", "-I.", *arguments)


def export(source, output, *options):
    assert cli.main(["compile", str(source), "-o", str(output), *options]) == 0


def encoded(array, device=1, offset=0, strides=None, ndim=None, has_data=True):
    """As c_driver.c reads it."""
    data = (bytes(offset) + array.tobytes()) * has_data
    code, shape = "iuf".index(array.dtype.kind), array.shape if ndim is None else ()
    head = code, 8 * array.itemsize, device, offset, ndim or array.ndim, bool(strides), len(data)
    return np.array([*head, *shape, *(strides or ())], np.int64).tobytes() + data


def drive(folder, cases, threads=2, under=()):
    """The report of each case."""
    for number, case in enumerate(cases):
        (folder / f"case{number}").write_bytes(case)
    names = (f"case{number}" for number in range(len(cases)))
    return run(folder, *under, "./driver", str(threads), *names).split("\n--\n")[:-1]


def check_outputs(folder, number, report, expected):
    shapes = ("".join(f"{size} " for size in array.shape) for array in expected)
    assert report == "".join(f"{shape}| " for shape in shapes) + "0 "
    for position, array in enumerate(expected):
        assert_array_equal(
            np.fromfile(folder / f"case{number}.{position}", array.dtype), array.ravel()
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp('a folder\'s "name"')
    # valgrind lacks the newest instructions.
    baseline = ["--cpu", "x86-64"] if platform.machine() == "x86_64" else []
    export(write_dense(folder), folder / "m.anyshape", *baseline)
    export(folder / "m.anyshape", folder / "libm.so")
    (folder / "weights.bin").unlink()
    cc(folder, ROOT / "tests/helpers/c_driver.c", "./libm.so", "-o", "driver")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return anyshape.load(folder / "m.anyshape")


GOOD = [
    (X, {}),
    (whole_numbers(2000, 24), {}),
    (X, {"offset": 12, "strides": (24, 1)}),
    (X[:1], {"strides": (7, 1)}),
    (X[:0], {"has_data": False, "strides": (0, 0)}),
]
BAD = {
    "x has shape [24, 3], expected [n, 24]": encoded(X.T),
    "x has rank 1, expected 2: [n, 24]": encoded(X[0]),
    "x is not of type float32": encoded(X.astype(np.int32)),
    "x is on device type 2, and not on the CPU": encoded(X, device=2),
    "x is unaligned: data + byte_offset is not a multiple of 4": encoded(X, offset=2),
    "x is not dense and row-major: axis 0 has the stride 1, expected 24": encoded(
        X, strides=(1, 3)
    ),
    "x has NULL data": encoded(X, has_data=False),
    "x has ndim -1, outside 0 to 32": encoded(X, ndim=-1),
}


@pytest.mark.parametrize("threads", [0, 1, "valgrind"])
def test_pythons_results_and_a_message_for_each_bad_input(folder, model, threads):
    under = ()
    if threads == "valgrind":
        if not shutil.which("valgrind"):
            pytest.skip("needs valgrind")
        flags = (
            "-q --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=all --fair-sched=yes"
        )
        threads, under = 2, ("valgrind", *flags.split())
    good = [encoded(x, **options) for x, options in GOOD]
    reports = drive(folder, [*BAD.values(), *good], threads, under)
    assert reports[: len(BAD)] == [f"1 {message}" for message in BAD]
    for number, (x, _) in enumerate(GOOD, start=len(BAD)):
        check_outputs(folder, number, reports[number], model(x))


def test_it_needs_only_system_libraries_and_exports_only_its_interface(folder):
    needed = {line.split()[0] for line in run(folder, "ldd", "./libm.so").splitlines()}
    system = re.compile(r"lib(c|m|pthread)\.so\.\d|linux-vdso\.so\.1|/.*/ld-.*")
    assert [name for name in needed if not system.fullmatch(name)] == []
    exported = run(folder, "nm", "-D", "--defined-only", "libm.so").split()[2::3]
    assert exported == [
        f"m_{name}" for name in ["cancel", "close", "error", "free", "open", "run", "seed"]
    ]


def test_the_example_and_two_objects_in_one_program(folder):
    export(EXAMPLES / "tile.mlir", folder / "libtile.o")
    export(folder / "m.anyshape", folder / "other.o")
    (folder / "both.c").write_text('#include "other.h"\n#include "libtile.h"\n')
    sources = EXAMPLES / "call_from_c.c", "both.c", "other.o", "libtile.o"
    cc(folder, *sources, "-Wextra", "-pedantic", "-lm", "-pthread", "-o", "example")
    assert run(folder, "./example").splitlines() == [
        "1 x 6: 1 2 3 1 2 3",
        "2 x 4: 1 2 1 2 3 4 3 4",
        "error: x has rank 1, expected 2: [n, m]",
    ]


TWO_LIBRARIES = r"""
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include "libm.h"
#include "libtile.h"

static int threads(void) {
  int count = -2;
  DIR *tasks = opendir("/proc/self/task");
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

#define FROM(library, name) ((__typeof__(&name))dlsym(library, #name))

int main(void) {
  static float data[4000 * 24];
  DLTensor x = {data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){4000, 24}}, y[2];
  tile_model *tile;
  if (tile_open(2, &tile)) return 1;
  for (int turn = 0; turn < 3; turn++) {
    void *library = dlopen("./libm.so", RTLD_NOW | RTLD_GLOBAL);
    m_model *m;
    if (FROM(library, m_open)(3, &m) || FROM(library, m_run)(m, &x, y)) return 2;
    printf("%d %g ", threads(), ((float *)y[1].data)[0]);
    FROM(library, m_close)(m);
    for (int i = 0; i < 2; i++) FROM(library, m_free)(&y[i]);
    dlclose(library);
    if (dlopen("./libm.so", RTLD_NOW | RTLD_NOLOAD) || tile_run(tile, &x, y)) return 3;
    printf("%d\n", (int)y[0].shape[1]);
    tile_free(y);
    while (threads() > 2) continue; /* The kernel lists a joined thread for a moment longer. */
  }
  tile_close(tile);
}
"""


def test_one_of_two_libraries_is_closed_and_opened_again(folder):
    export(EXAMPLES / "tile.mlir", folder / "libtile.so")
    (folder / "two.c").write_text(TWO_LIBRARIES)
    cc(folder, "two.c", "./libtile.so", "-ldl", "-o", "two")
    assert run(folder, "./two").splitlines() == ["4 780 48"] * 3


ENDLESS = """
relax.func @main(%go: i1[]) -> i1[] {
  %last = relax.if %go -> (i1[]) {
    %inner = relax.call @main(%go) : (i1[]) -> i1[]
    %turned = relax.not %inner : (i1[]) -> i1[]
    relax.yield %turned : i1[]
  } else {
    relax.yield %go : i1[]
  }
  relax.return %last : i1[]
}"""

COROUTINE = r"""
#include <stdio.h>
#include <ucontext.h>
#include "endless.h"

static endless_model *model;
static char stack[1 << 16];

static void call(uint8_t go) {
  DLTensor y, x = {&go, {kDLCPU, 0}, 0, {kDLBool, 8, 1}};
  puts(endless_run(model, &x, &y) ? endless_error(model) : "fine");
}
static void briefly(void) { call(0); }

int main(void) {
  ucontext_t outer, inner;
  if (endless_open(0, &model) || getcontext(&inner)) return 1;
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  inner.uc_link = &outer;
  makecontext(&inner, briefly, 0);
  swapcontext(&outer, &inner);
  call(1);
}
"""


def test_recursion_has_its_limit_after_a_call_from_a_coroutine(tmp_path):
    (tmp_path / "endless.mlir").write_text(expand_types(ENDLESS))
    (tmp_path / "m.c").write_text(COROUTINE)
    export(tmp_path / "endless.mlir", tmp_path / "endless.o")
    cc(tmp_path, "m.c", "endless.o", "-lm", "-pthread")
    assert re.fullmatch(r"fine\n.*the recursion is too deep\n", run(tmp_path, "./a.out"))


SEED_AND_CANCEL = r"""
#include <signal.h>
#include <stdio.h>
#include <unistd.h>
#include "forever.h"
#include "noise.h"

static forever_model *forever;
static void cancel(int number) { forever_cancel(forever); }

int main(void) {
  noise_model *noise;
  DLTensor y;
  if (noise_open(1, &noise) || forever_open(1, &forever)) return 1;
  noise_seed(noise, 7);
  if (noise_run(noise, NULL, &y)) return 2;
  printf("%a\n", *(float *)y.data);
  signal(SIGALRM, cancel);
  ualarm(50000, 0);
  for (uint8_t go = 1; go < 2; go--) {
    DLTensor x = {&go, {kDLCPU, 0}, 0, {kDLBool, 8, 1}};
    printf("%d\n", forever_run(forever, &x, &y) == (go ? ANYSHAPE_CANCELLED : ANYSHAPE_OK));
  }
}
"""


def test_a_seed_gives_pythons_numbers_and_a_signal_cancels(tmp_path):
    noise = onnx_model("", "y = RandomUniform<shape = [1]>()")
    onnx.save(noise, tmp_path / "noise.onnx")
    (tmp_path / "forever.mlir").write_text(expand_types(FOREVER))
    (tmp_path / "m.c").write_text(SEED_AND_CANCEL)
    export(tmp_path / "noise.onnx", tmp_path / "noise.o")
    export(tmp_path / "forever.mlir", tmp_path / "forever.o")
    cc(tmp_path, "m.c", "noise.o", "forever.o", "-lm", "-pthread")
    number, *as_expected = run(tmp_path, "./a.out").split()
    assert float.fromhex(number) == anyshape.compile(noise, seed=7)()[0]
    assert as_expected == ["1", "1"]


def test_names_stay_text_in_the_header(model, tmp_path):
    names = ["*/ int x = ; /*", "a\n#error\r", "??/", "b\\", "*\\\n/", "/", "é\0‮", "$name", "*"]
    ports = tuple(Port(name, np.dtype(np.int8), (name,)) for name in names)
    artifact = artifact_of(model)
    text = header(replace(artifact, main=replace(artifact.main, inputs=ports)), "m")
    (tmp_path / "m.h").write_text(text)
    (tmp_path / "m.c").write_text('#include "m.h"\nint check[m_input_count == 9 ? 1 : -1];\n')
    cc(tmp_path, "-std=c99", "-pedantic", "-Wextra", "-trigraphs", "-fsyntax-only", "m.c")
    assert " *   7. $name: int8[$name]\n" in text
    assert " *   1. sums: float32[n]\n" in text


@pytest.mark.parametrize("order", [1, -1])
def test_the_header_gives_way_to_dlpacks_own(folder, tmp_path, order):
    (tmp_path / "dlpack").mkdir()
    (tmp_path / "dlpack" / "dlpack.h").write_text(
        "#ifndef DLPACK_DLPACK_H_\n#define DLPACK_DLPACK_H_\n"
        "enum { kDLCPU = 1, kDLCUDA };\ntypedef struct { void *data; } DLTensor;\n#endif\n"
    )
    includes = ['#include "libm.h"\n', "#include <dlpack/dlpack.h>\n"][::order]
    (tmp_path / "m.c").write_text("".join(includes) + "int device = kDLCUDA;\n")
    cc(tmp_path, f"-I{folder}", "-fsyntax-only", "m.c")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 processors are asked")
def test_a_processor_that_lacks_a_feature_is_refused(model, tmp_path):
    (tmp_path / "m.c").write_text(
        '#include <stdio.h>\n#include "m.h"\nint main(void) { m_model *m;'
        ' int status = m_open(1, &m); printf("%d %s", status, m_error(m)); }'
    )
    artifact, here = artifact_of(model), this_processor()
    # No processor has had both.
    impossible = replace(here, cpu="k9", features=("xop", "avx512f"))
    for processor, expected in [(here, "0 "), (impossible, "5 the model is for k9, and this")]:
        export_library(replace(artifact, processor=processor), tmp_path / "m.o", "m")
        cc(tmp_path, "m.c", "m.o", "-lm", "-pthread")
        assert run(tmp_path, "./a.out").startswith(expected)


def test_refusals(tmp_path, monkeypatch, capsys):
    def refusal(*options):
        assert cli.main(["compile", str(source), "-o", str(tmp_path / "libm.so"), *options]) == 1
        assert list(tmp_path.iterdir()) == [source]
        return capsys.readouterr().err

    source = tmp_path / "m.mlir"
    text = 'relax.func @f(%x: f32[n]) { relax.call_packed "log"(%x) : (f32[n]) -> () relax.return }'
    source.write_text(expand_types(text))
    assert "calls 'log', and a C library has no externs" in refusal()
    assert "'a-b' cannot start the names of C functions" in refusal("--name", "a-b")
    source.write_text("relax.func @f() { relax.return }")
    monkeypatch.setenv("CC", "false")
    assert "false failed" in refusal()
    assert "true made no library; name a C compiler" in refusal("--linker", "true")
    source.chmod(0o755)
    assert f"cannot run {source}: Exec format error" in refusal("--linker", str(source))
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "needs cc, which is not on the PATH" in refusal()


def test_paths_in_the_linkers_options_start_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.mlir").write_text("relax.func @f() { relax.return }")
    assert cli.main(["compile", "m.mlir", "-o", "libm.so", "--linker", "cc -Wl,-Map=m.map"]) == 0
    assert "m_open" in (tmp_path / "m.map").read_text()
    first = (tmp_path / "libm.so").read_bytes()
    assert cli.main(["compile", "m.mlir", "-o", "libm.so"]) == 0
    assert (tmp_path / "libm.so").read_bytes() == first


def test_minilm(minilm_path, tmp_path):
    export(minilm_path, tmp_path / "m.anyshape")
    export(tmp_path / "m.anyshape", tmp_path / "libm.so")
    cc(tmp_path, ROOT / "tests/helpers/c_driver.c", "./libm.so", "-o", "driver")
    tokens = [np.random.default_rng(0).integers(0, 30522, shape) for shape in [(1, 16), (3, 41)]]
    calls = [(ids, 0 * ids + 1, 0 * ids) for ids in tokens]
    bad = calls[0][0], *calls[1][1:]
    *reports, refusal = drive(tmp_path, [b"".join(map(encoded, call)) for call in (*calls, bad)])
    model = anyshape.load(tmp_path / "m.anyshape", threads=2)
    for number, call in enumerate(calls):
        check_outputs(tmp_path, number, reports[number], [model(*call)])
    assert refusal.startswith("1 attention_mask has shape [3, 41], expected [batch_size, sequence")
