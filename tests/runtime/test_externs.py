"""Packed functions: Python callables and C functions that native code calls."""

import ctypes
import gc
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.differential import ramp
from tests.helpers.memory_use import MEGABYTE, allocated, growth, needs_mallinfo
from tests.helpers.support import EXAMPLES, compile_text, needs_posix

import anyshape
from anyshape.runtime.abi import DLTensor, Extern

TILE = EXAMPLES / "tile_extern.mlir"


def tile(x, y):
    np.copyto(y, np.tile(x, (1, 2)))


@pytest.mark.parametrize(
    ("path", "externs"), [(TILE, {"test.vm.tile": tile}), (EXAMPLES / "tile.mlir", None)]
)
def test_tile_is_compiled_once_and_runs_at_any_shape(path, externs):
    model = anyshape.compile(path, externs=externs)
    with pytest.raises(anyshape.InputError, match=r"x has rank 3, expected 2: \[n, m\]"):
        model(ramp(2, 3, 4))
    for shape in [(2, 3), (1, 1), (0, 4), (4, 0), (257, 1031)]:
        assert_array_equal(model(ramp(*shape)), np.tile(ramp(*shape), (1, 2)), strict=True)


@pytest.mark.parametrize("externs", [None, {"tile": tile}, {"test.vm.tile": 3}])
def test_a_missing_function_is_named(externs):
    with pytest.raises(anyshape.CompileError, match=r"calls 'test\.vm\.tile'"):
        anyshape.compile(TILE, externs=externs)


def test_several_outputs_results_and_shapes():
    def split(x, shape, low, high):
        assert shape == (len(x), 7)
        low[...], high[...] = x[: len(low)], len(x)

    def survey(x):
        return x[x > 1], x.shape + x.shape, float(x.sum())

    model = compile_text(
        """
        relax.func @main(%x: f32[n]) -> (i64[2, n], f32[?], !relax.shape<*>, f32[]) {
          %s = relax.shape : !relax.shape<[n, 7]>
          %a, %b = relax.call_dps "split"(%x, %s)
              : (f32[n], !relax.shape<[n, 7]>) -> (f32[n floordiv 2], i64[2, n])
          %c, %d, %e = relax.call_packed "survey"(%a)
              : (f32[n floordiv 2]) -> (f32[?], !relax.shape<*>, f32[])
          %f = relax.neg %c : (f32[?]) -> f32[?]
          relax.return %b, %f, %d, %e : i64[2, n], f32[?], !relax.shape<*>, f32[]
        }""",
        externs={"split": split, "survey": survey},
    )
    for n in (0, 1, 9):
        half = ramp(n // 2)
        counts, large, shape, total = model(ramp(n))
        assert_array_equal(counts, np.full((2, n), n), strict=True)
        assert_array_equal(large, -half[half > 1], strict=True)
        assert (shape, total) == ((n // 2, n // 2), half.sum())


def test_calls_keep_their_order_and_are_never_folded_or_dropped():
    seen = []
    model = compile_text(
        """
        relax.func @main() {
          %one = relax.constant 1 : i64[]
          %two = relax.constant 2 : i64[]
          relax.call_packed "log"(%two) : (i64[]) -> ()
          %unused = relax.call_dps "log"(%one) : (i64[]) -> f32[1]
          relax.call_packed "log"(%two) : (i64[]) -> ()
          relax.return
        }""",
        externs={"log": lambda number, *_: seen.append(int(number))},
    )
    assert seen == []
    assert (model(), model()) == ((), ())
    assert seen == [2, 1, 2] * 2


class Harness:
    """Computes `-g(f(-x))`, where a test sets `f(x, out)` and `g(x)`."""

    def __init__(self):
        self.model = compile_text(
            """
            relax.func @main(%x: f32[n]) -> f32[n] {
              %a = relax.neg %x : (f32[n]) -> f32[n]
              %b = relax.call_dps "f"(%a) : (f32[n]) -> f32[n]
              %c = relax.call_packed "g"(%b) : (f32[n]) -> f32[n]
              %d = relax.neg %c : (f32[n]) -> f32[n]
              relax.return %d : f32[n]
            }""",
            externs={"f": lambda x, out: self.f(x, out), "g": lambda x: self.g(x)},
        )
        self.reset()

    def reset(self):
        self.f, self.g = lambda x, out: np.add(x, x, out=out), lambda x: x

    def assert_works(self):
        self.reset()
        assert_array_equal(self.model(ramp(100) + 5), 2 * ramp(100) + 10)


@pytest.fixture(scope="module")
def compiled_harness():
    return Harness()


@pytest.fixture
def harness(compiled_harness):
    yield compiled_harness
    compiled_harness.assert_works()


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "result 0 of g is of type NoneType"),
        (np.zeros(3), "result 0 of g has dtype float64"),
        (ramp(4), "n is 3"),
        (ramp(3, 1), "has rank 2"),
    ],
)
def test_results_are_checked(harness, result, message):
    harness.g = lambda x: result
    with pytest.raises(anyshape.InputError, match=message):
        harness.model(ramp(3))


def test_a_result_may_be_a_strided_view_of_an_argument(harness):
    harness.g = lambda x: x[::-1]
    assert_array_equal(harness.model(ramp(5)), 2 * ramp(5)[::-1])


def test_returning_a_result_in_place_of_filling_it_is_refused(harness):
    def fill_and_return(x, out):
        out[...] = result = x + x
        return result

    harness.f = lambda x, out: x + 0.123
    with pytest.raises(anyshape.InputError, match="f returned its result"):
        harness.model(ramp(50))
    harness.f = fill_and_return
    assert_array_equal(harness.model(ramp(50)), 2 * ramp(50))


def test_arguments_are_read_only(harness):
    harness.f = lambda x, out: x.fill(0)
    with pytest.raises(ValueError, match="read-only"):
        harness.model(ramp(3))
    harness.f = lambda x, out: x.setflags(write=True)
    with pytest.raises(ValueError, match="WRITEABLE"):
        harness.model(ramp(3))


def test_a_function_may_call_the_model_again(harness):
    harness.g = lambda x: np.append(x[:1], harness.model(x[1:])) if len(x) else x

    def reference(x):
        doubled = -2 * x
        return -np.append(doubled[:1], reference(doubled[1:])) if len(x) else x

    assert_array_equal(harness.model(ramp(6)), reference(ramp(6)))


def test_each_thread_gets_its_own_outcome(harness):
    def even_only(x):
        if len(x) % 2:
            raise LookupError(len(x))
        return x

    harness.g = even_only
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(harness.model, ramp(n)) for n in range(200)]
    for n, call in enumerate(calls):
        if n % 2:
            assert call.exception().args == (n,)
        else:
            assert_array_equal(call.result(), 2 * ramp(n))


@pytest.mark.parametrize(
    "kind", [KeyError, KeyboardInterrupt, SystemExit, StopIteration, GeneratorExit]
)
def test_an_exception_comes_out_intact(harness, kind):
    error, later = kind("mine"), []

    def fail(x, out):
        raise error

    harness.f, harness.g = fail, later.append
    with pytest.raises(kind) as caught:
        harness.model(ramp(3))
    assert caught.value is error
    assert error.__context__ is None
    assert caught.traceback[-1].name == "fail"
    assert not later


@needs_mallinfo
def test_an_exception_leaks_nothing(harness):
    def fail(x):
        raise KeyError(x)

    def call():
        try:
            harness.model(ramp(MEGABYTE // 4))
        except KeyError:
            failures.append(True)

    harness.g, failures = fail, []
    # Without the collector, so that a cycle through the traceback would count.
    gc.disable()
    try:
        call()
        before = allocated()
        for _ in range(20):
            call()
        assert allocated() - before < 3 * MEGABYTE
    finally:
        gc.enable()
    assert len(failures) == 21


def test_kept_views_stay_valid(harness):
    kept = []

    def keep(x, out):
        np.add(x, x, out=out)
        kept.extend([x[1:], out])

    harness.f = keep
    harness.model(ramp(100))
    harness.assert_works()
    assert_array_equal(kept[0], -ramp(100)[1:])
    assert_array_equal(kept[1], -2 * ramp(100))


def test_a_loop_does_not_scatter_into_a_view_that_is_kept():
    kept = []
    text = """
    relax.func @main(%go: i1[]) -> i64[1] {
      %no = relax.constant false : i1[]
      %at = relax.constant 0 : i64[1, 1]
      %one = relax.constant 1 : i64[1]
      %start = relax.call_dps "start"() : () -> i64[1]
      %y, %z = relax.loop %go (%old: i64[1] = %start, %again: i1[] = %go) -> (i64[1], i1[]) {
        %new = relax.scatter %old, %at, %one by "sum" : (i64[1], i64[1, 1], i64[1]) -> i64[1]
        LOOK
        relax.yield %again, %new, %no : i1[], i64[1], i1[]
      }
      relax.return %y : i64[1]
    }"""
    externs = {
        "start": lambda out: kept.append(out) or out.fill(0),
        "look": lambda x, out: kept.append(x),
    }
    for look in ("", '%unused = relax.call_dps "look"(%new) : (i64[1]) -> i64[]'):
        assert compile_text(text.replace("LOOK", look), externs=externs)(True) == 2
    assert_array_equal(np.concatenate(kept), [0, 0, 1, 2])


def test_views_in_a_traceback_stay_valid(harness):
    def fail(x):
        raise KeyError

    harness.g = fail
    with pytest.raises(KeyError) as caught:
        harness.model(ramp(100))
    harness.assert_works()
    assert_array_equal(caught.traceback[-1].locals["x"], -2 * ramp(100))


def test_kept_views_outlive_the_model_and_are_not_its_result():
    kept = []

    def keep(x, constant, out):
        np.add(x, constant.sum(), out=out)
        kept.extend([x, constant, out])

    model = compile_text(
        """
        relax.func @main(%x: f32[n]) -> f32[n] {
          %c = relax.constant [1.0, 2.0] : f32[2]
          %y = relax.call_dps "keep"(%x, %c) : (f32[n], f32[2]) -> f32[n]
          relax.return %y : f32[n]
        }""",
        externs={"keep": keep},
    )
    x = ramp(MEGABYTE)
    given, result = weakref.ref(x), model(x)
    assert not np.shares_memory(result, kept[2])
    del model, x, result
    gc.collect()
    assert given() is not None
    for view, expected in zip(kept, (ramp(MEGABYTE), [1, 2], ramp(MEGABYTE) + 3), strict=True):
        assert_array_equal(view, expected)


@needs_mallinfo
def test_a_view_is_freed_when_it_is_dropped(harness):
    kept = {}
    harness.g = lambda x: kept.update(last=x) or x
    assert growth(lambda: harness.model(ramp(MEGABYTE // 4))) < MEGABYTE


UNTIL = """
relax.func @main(%x: f32[n]) -> f32[n] {
  %yes = relax.constant true : i1[]
  %y = relax.loop %yes (%acc: f32[n] = %x) -> f32[n] {
    %next = relax.sin %acc : (f32[n]) -> f32[n]
    %again = relax.call_packed "again"(%next) : (f32[n]) -> i1[]
    relax.yield %again, %next : i1[], f32[n]
  }
  relax.return %y : f32[n]
}"""


@needs_mallinfo
def test_a_loop_that_keeps_only_its_latest_view_runs_in_constant_memory():
    kept, used = {}, []

    def again(x):
        kept["latest"] = x
        used.append(allocated())
        return len(used) < 50

    compile_text(UNTIL, externs={"again": again})(np.zeros(MEGABYTE // 4, np.float32))
    assert used[-1] - used[5] < 2 * MEGABYTE


@needs_posix
def test_a_signal_during_native_code_comes_out_of_the_call():
    turns = []

    def again(x):
        if not turns:
            signal.setitimer(signal.ITIMER_REAL, 0.002)
        turns.append(True)
        return len(turns) < 1000

    model = compile_text(UNTIL, externs={"again": again})
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model(ramp(MEGABYTE))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)


def as_array(tensor):
    shape = (ctypes.c_int64 * tensor.ndim).from_address(tensor.shape)[:]
    return np.ctypeslib.as_array(ctypes.cast(tensor.data, ctypes.POINTER(ctypes.c_float)), shape)


def test_a_c_function():
    @Extern
    def c_tile(address, count, context):
        x, y = (DLTensor * count).from_address(address)
        if (x.code, x.bits, x.lanes, x.device_type) != (2, 32, 1, 1) or len(as_array(x)) == 7:
            return 7
        tile(as_array(x), as_array(y))
        return 0

    model = anyshape.compile(TILE, externs={"test.vm.tile": c_tile})
    del c_tile
    gc.collect()
    with pytest.raises(anyshape.Error, match=r"test\.vm\.tile failed with status 7"):
        model(ramp(7, 1))
    assert_array_equal(model(ramp(2, 3)), np.tile(ramp(2, 3), (1, 2)))


def test_a_c_function_that_gives_no_result_is_refused():
    model = compile_text(
        """
        relax.func @main() -> f32[?] {
          %y = relax.call_packed "idle"() : () -> f32[?]
          relax.return %y : f32[?]
        }""",
        externs={"idle": Extern(lambda tensors, count, context: 0)},
    )
    with pytest.raises(anyshape.InputError, match="result 0 of idle is not of type float32"):
        model()


def test_a_c_function_may_return_a_tensor_only_if_it_is_dense_or_empty():
    strides = (ctypes.c_int64 * 2)(1, 1)

    @Extern
    def view(address, count, context):
        tensors = (DLTensor * count).from_address(address)
        tensors[1] = tensors[0]
        tensors[1].strides = ctypes.addressof(strides)
        return 0

    model = compile_text(
        """
        relax.func @main(%x: f32[n, m]) -> f32[n, m] {
          %y = relax.call_packed "view"(%x) : (f32[n, m]) -> f32[n, m]
          relax.return %y : f32[n, m]
        }""",
        externs={"view": view},
    )
    assert model(ramp(3, 0)).shape == (3, 0)  # PyTorch gives such a tensor these strides.
    with pytest.raises(anyshape.InputError, match="result 0 of view is not dense"):
        model(ramp(3, 2))
    strides[0] = 2
    assert_array_equal(model(ramp(3, 2)), ramp(3, 2))
