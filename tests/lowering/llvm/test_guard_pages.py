"""The test mode that `ANYSHAPE_GUARD` turns on: right kernels pass, and wrong ones are caught."""

import faulthandler
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pytest
from tests.helpers.support import compile_text
from tests.long_runs import stress

from anyshape import CompileError, InputError

X = np.arange(5, dtype=np.float32)


COPY = """
    %value = kernel.load {source}[%from] : (!kernel.buffer<f32>, i64) -> f32
    kernel.store %value, {target}[%to] : f32, !kernel.buffer<f32>, i64"""
THROUGH_OWN = (
    COPY.format(source="%own", target="%own")
    + """
    %first = kernel.constant 0 : i64
    kernel.store %value, %y[%first] : f32, !kernel.buffer<f32>, i64"""
)
SCRATCH = "%own = kernel.scratch 5 : !kernel.buffer<f32>" + THROUGH_OWN
RANGE = "^bb0(%begin: i64, %end: i64)"
MEMORIES = {
    "tensors": COPY.format(source="%x", target="%y"),
    "scratch": SCRATCH,
    "a thread's scratch": f"kernel.parallel %five grain %five {{ {RANGE}: {SCRATCH} }}",
    "workspace": f"kernel.workspace %five {{ ^bb0(%own: !kernel.buffer<f32>): {THROUGH_OWN} }}",
}


def hand_written(load, store, memory="tensors"):
    """A kernel that copies one element, right or wrong."""
    return f"""
    kernel.func @copy(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {{
      %from = kernel.constant {load} : i64
      %to = kernel.constant {store} : i64
      %five = kernel.constant 5 : i64
      {MEMORIES[memory]}
    }}
    relax.func @main(%x: f32[5]) -> f32[5] attributes {{lowered}} {{
      %heap = shape_heap.alloc 2
      shape_heap.call @sizes(%heap)
      %bytes = shape_heap.load_shape %heap [0] : !relax.shape<[20]>
      %shape = shape_heap.load_shape %heap [1] : !relax.shape<[5]>
      %none = shape_heap.load_shape %heap [] : !relax.shape<[]>
      %storage = memory.alloc_storage %bytes in "host" : !relax.shape<[20]>
      %y = memory.alloc_tensor %storage, %shape offset 0 : !relax.shape<[5]> -> f32[5]
      kernel.call @copy(%x, %y) sizes %none : (f32[5], f32[5]), !relax.shape<[]>
      relax.return %y : f32[5]
    }}
    shape_heap.func @sizes(%H: !shape_heap.heap) {{
      shape_heap.set H[0] = 20
      shape_heap.set H[1] = 5
      shape_heap.return
    }}"""


def mapped_pages():
    if not (status := Path("/proc/self/statm")).exists():
        pytest.skip("needs /proc")
    return int(status.read_text().split()[0])


def crashes(model):
    if (child := os.fork()) == 0:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            model(X)
        finally:
            os._exit(0)
    return -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("end", "load", "store", "is_caught"),
    [
        ("end", 4, 4, False),
        ("end", 5, 0, True),
        ("end", 0, 5, True),
        ("start", 0, 0, False),
        ("start", -1, 0, True),
        ("start", 0, -1, True),
    ],
)
@pytest.mark.parametrize("memory", MEMORIES)
def test_one_element_out_of_bounds_fails_at_once(memory, end, load, store, is_caught, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", end)
    assert crashes(compile_text(hand_written(load, store, memory), threads=1)) == is_caught


def test_what_is_never_written_is_nan(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    got = compile_text(hand_written(3, 1), threads=1)(X)
    np.testing.assert_array_equal(got, [np.nan, 3, np.nan, np.nan, np.nan])


@pytest.mark.parametrize("memory", ["scratch", "workspace"])
def test_a_kernels_own_memory_starts_as_nan_and_is_unmapped(memory, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    model = compile_text(hand_written(3, 1, memory), threads=1)
    assert np.isnan(model(X)[0])
    before = mapped_pages()
    for _ in range(200):
        model(X)
    assert mapped_pages() - before < 200 * 64


@pytest.mark.parametrize("end", ["start", "end"])
def test_compiled_kernels_stay_in_bounds(end, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", end)
    model = stress.compile_model()
    for case in map(stress.Case, stress.LENGTHS):
        case.check(model)
        case.check_refusal(model, 0)


def test_another_value_is_refused(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "1")
    with pytest.raises(CompileError, match="ANYSHAPE_GUARD is start or end"):
        stress.compile_model()


@pytest.mark.parametrize("end", ["", "end"])
def test_a_workspace_that_is_refused_is_an_error(end, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", end)
    # Its bytes come to 20, in 64 bits.
    text = hand_written(0, 0, "workspace").replace("constant 5 ", f"constant {2**62 + 5} ")
    with pytest.raises(InputError, match="cannot allocate"):
        compile_text(text, threads=1)(X)
