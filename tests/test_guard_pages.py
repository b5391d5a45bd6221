"""The test mode that `ANYSHAPE_GUARD` turns on: right kernels pass, and wrong ones are caught."""

import faulthandler
import os
import resource
import signal

import numpy as np
import pytest
import stress
from support import compile_text

from anyshape import CompileError

X = np.arange(5, dtype=np.float32)


def hand_written(load, store):
    """A kernel that copies one element, right or wrong."""
    return f"""
    kernel.func @copy(%x: !kernel.buffer<f32>, %y: !kernel.buffer<f32>) {{
      %from = kernel.constant {load} : i64
      %to = kernel.constant {store} : i64
      %value = kernel.load %x[%from] : (!kernel.buffer<f32>, i64) -> f32
      kernel.store %value, %y[%to] : f32, !kernel.buffer<f32>, i64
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
def test_one_element_out_of_bounds_fails_at_once(end, load, store, is_caught, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", end)
    assert crashes(compile_text(hand_written(load, store), threads=1)) == is_caught


def test_what_is_never_written_is_nan(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    got = compile_text(hand_written(3, 1), threads=1)(X)
    np.testing.assert_array_equal(got, [np.nan, 3, np.nan, np.nan, np.nan])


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
