"""The generated builtin that plain calls go through, and its pool of results."""

import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.deploy_support import FOREVER
from tests.helpers.differential import whole_numbers
from tests.helpers.memory_use import allocated, growth, needs_mallinfo
from tests.helpers.support import EXAMPLES, compile_text

import anyshape
from anyshape.runtime.model import Model, artifact_of

X = whole_numbers(2, 3)


@pytest.fixture(scope="module")
def tile():
    model = anyshape.compile(EXAMPLES / "tile.mlir", threads=2)
    model(X)
    return model


def python_functions_run_by(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_a_plain_call_runs_no_python_but_the_method(tile):
    assert python_functions_run_by(lambda: tile(X)) == ["__call__"]
    assert python_functions_run_by(lambda: tile.run(None, {"x": X})) == ["run"]
    equal_dtype = pickle.loads(pickle.dumps(X))
    assert python_functions_run_by(lambda: tile(equal_dtype)) == ["__call__"]
    assert len(python_functions_run_by(lambda: tile(X.T))) > 1


def test_threads_that_call_at_once_never_share_a_context(tile):
    def mistakes(columns):
        x = whole_numbers(1, columns)
        expected = np.tile(x, 2).tobytes()
        return sum(tile(x).tobytes() != expected for _ in range(30_000))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(mistakes, range(1, 90, 12))) == [0] * 8


def test_only_a_light_model_may_keep_the_gil(tile):
    assert artifact_of(tile).main.is_light
    assert not artifact_of(compile_text(FOREVER)).main.is_light


def test_a_kernel_that_loops_by_its_values_is_not_light():
    model = compile_text("""te.func @count(%x: i64[]) -> i64[1] {
      %y = te.serial (y: i64[1]) { while lt(y[0], %x[]) { y[0] = y[0] + 1 } }
      te.return %y : i64[1]
    }
    relax.func @main(%x: i64[]) -> i64[1] {
      %y = relax.call_dps @count(%x) : (i64[]) -> i64[1]
      relax.return %y : i64[1]
    }""")
    assert model(np.array(5)).tolist() == [5]
    assert not artifact_of(model).main.is_light


def test_a_builtin_of_another_version_is_left_out(tile):
    artifact = artifact_of(tile)
    support = replace(artifact.support, call_version=0, call_code=b"")
    model = Model(replace(artifact, support=support), 2, {})
    for x in (X, whole_numbers(300, 300)):
        assert_array_equal(model(x), np.tile(x, 2), strict=True)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_half_floats(name, dtype):
    type = f"!relax.tensor<*, {name}>"
    model = compile_text(f"relax.func @f(%x: {type}) -> {type} {{ relax.return %x : {type} }}")
    for x in (X.astype(dtype), X.astype(dtype), X.astype(dtype).T):
        assert_array_equal(model(x), x, strict=True)
    assert_array_equal(model(1.5), np.array(1.5, dtype), strict=True)
    for other in (np.uint16, "V2", np.float16 if name == "bf16" else ml_dtypes.bfloat16):
        with pytest.raises(anyshape.InputError, match="has dtype"):
            model(np.zeros(2, other))


def test_a_result_that_numpy_cannot_hold(tile):
    with pytest.raises(anyshape.InputError, match=r"NumPy cannot hold|overflow"):
        tile(np.empty((0, 2**60), np.float32))
    assert_array_equal(tile(X), np.tile(X, 2))


@needs_mallinfo
def test_calls_leak_neither_memory_nor_references(tile):
    def call():
        tile(X), tile(X.T)
        try:
            tile(X[0])
        except anyshape.InputError:
            return

    def references():
        return [sys.getrefcount(value) for value in (X, X.dtype)]

    growth(call, times=1)
    before = references()
    assert growth(call, times=1000) < 16_000
    assert references() == before


def test_a_large_result_is_reused_once_its_views_are_gone(tile):
    x = whole_numbers(333, 333)
    result = tile(x)
    address, view = result.ctypes.data, result[1:]
    del result
    other = tile(-x)
    assert other.ctypes.data != address
    assert_array_equal(view, np.tile(x, 2)[1:])
    del view
    assert tile(x[:-1]).ctypes.data == address


@pytest.mark.parametrize("size", [50_001, 1_200_001])
def test_a_result_that_a_branch_gives_is_reused_too(size):
    model = compile_text("""
    relax.func @main(%x: f32[n], %negate: i1[]) -> f32[n] {
      %y = relax.if %negate -> f32[n] {
        %minus = relax.neg %x : (f32[n]) -> f32[n]
        relax.yield %minus : f32[n]
      } else {
        relax.yield %x : f32[n]
      }
      relax.return %y : f32[n]
    }""")
    x = whole_numbers(size)
    assert_array_equal(model(x, True), -x)
    assert len({model(x, True).ctypes.data for _ in range(4)}) == 1


@needs_mallinfo
def test_the_pool_of_results_is_bounded(tile):
    x, before = np.ones((1024, 2048), np.float32), allocated()
    results = [tile(x) for _ in range(14)]
    assert allocated() - before > 80 << 20
    results.clear()
    assert allocated() - before < 140 << 20


@pytest.mark.parametrize("go", [np.array(True), True], ids=["builtin", "ctypes"])
def test_a_signal_handler_ends_an_endless_call(go):
    model = compile_text(FOREVER)
    if isinstance(go, np.ndarray):
        model(False)

    def stop(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGTERM, stop)
    try:
        with pytest.raises(TimeoutError):
            # The timer's thread runs only because the call has released the GIL.
            threading.Timer(0.1, signal.raise_signal, [signal.SIGTERM]).start()
            model(go)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert not model(False)
