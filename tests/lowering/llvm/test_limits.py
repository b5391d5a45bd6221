"""Calls that are too long or too large: Ctrl-C, refused allocations and huge tensors."""

import os
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from tests.helpers.memory_use import MEGABYTE, growth, needs_mallinfo
from tests.helpers.support import compile_text, signal_soon

from anyshape import InputError
from anyshape.runtime.abi import MAX_ALLOCATION

X = np.arange(MEGABYTE, dtype=np.int64)

LONG_CALLS = {
    "a loop": """
        relax.func @main(%x: i64[n], %turns: i64[]) -> i64[?] {
          %one = relax.constant 1 : i64[]
          %go = relax.ge %turns, %one : (i64[], i64[]) -> i1[]
          %y, %rest = relax.loop %go (%z: i64[k] = %x, %left: i64[] = %turns) -> (i64[?], i64[]) {
            %next = relax.add %z, %one : (i64[k], i64[]) -> i64[k]
            %fewer = relax.sub %left, %one : (i64[], i64[]) -> i64[]
            %again = relax.ge %fewer, %one : (i64[], i64[]) -> i1[]
            relax.yield %again, %next, %fewer : i1[], i64[k], i64[]
          }
          relax.return %y : i64[?]
        }""",
    "a kernel's own loop": """
        te.func @count(%turns: i64[]) -> i64[] {
          %s = te.serial (s: i64[]) {
            while lt(s[], %turns[]) {
              s[] = s[] + 1
            }
          }
          te.return %s : i64[]
        }
        relax.func @main(%x: i64[n], %turns: i64[]) -> i64[n] {
          %s = relax.call_dps @count(%turns) : (i64[]) -> i64[]
          %y = relax.add %x, %s : (i64[n], i64[]) -> i64[n]
          relax.return %y : i64[n]
        }""",
    "one large kernel": """
        te.func @count(%x: i64[n]) -> i64[n] sizes [m] {
          %y = te.compute (i) -> %x[i] + sum(k in m, minimum(%x[i] + index(k) + 1, 1)) : i64[n]
          te.return %y : i64[n]
        }
        relax.func @main(%x: i64[n], %turns: i64[]) -> i64[n] {
          %list = relax.reshape %turns to [1] : (i64[]) -> i64[1]
          %shape = relax.call_packed "vm.builtin.tensor_to_shape"(%list)
              : (i64[1]) -> !relax.shape<[?]>
          %bound = relax.match_shape %shape : !relax.shape<[?]> -> !relax.shape<[m]>
          %y = relax.call_dps @count(%x) sizes [m] : (i64[n]) -> i64[n]
          relax.return %y : i64[n]
        }""",
}
TURNS = {"a loop": 10**15, "a kernel's own loop": 10**15, "one large kernel": 50_000}


@needs_mallinfo
@pytest.mark.parametrize(
    ("name", "threads"), [*((name, 1) for name in LONG_CALLS), ("one large kernel", 2)]
)
def test_ctrl_c_stops_a_call_and_leaks_nothing(name, threads):
    model = compile_text(LONG_CALLS[name], threads=threads)

    def interrupt():
        with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
            model(X, TURNS[name])

    assert growth(interrupt, times=2) < MEGABYTE
    np.testing.assert_array_equal(model(X, 3), X + 3)


def test_a_signal_whose_handler_returns_does_not_stop_the_call():
    model, handled = compile_text(LONG_CALLS["a kernel's own loop"], threads=1), []
    with signal_soon(lambda *_: handled.append(True)):
        assert model(X[:1], 2 * 10**8).tolist() == [2 * 10**8]
    assert handled


@pytest.fixture(scope="module")
def spread():
    """Two temporaries of `rows` by 16 floats, between a copy of x and the result."""
    return compile_text(
        """relax.func @main(%x: f32[n], %w: f32[16, 16], %size: !relax.shape<[rows]>) -> f32[n] {
          %copy = relax.neg %x : (f32[n]) -> f32[n]
          %held = relax.match_shape %copy : f32[n] -> f32[k]
          %ones = relax.constant 1.0 : f32[1, 16]
          %a = relax.expand %ones to [rows, 16] : (f32[1, 16]) -> f32[rows, 16]
          %b = relax.matmul %a, %w : (f32[rows, 16], f32[16, 16]) -> f32[rows, 16]
          %c = relax.matmul %b, %w : (f32[rows, 16], f32[16, 16]) -> f32[rows, 16]
          %total = relax.sum %c axes [0, 1] : (f32[rows, 16]) -> f32[]
          %y = relax.add %copy, %total : (f32[n], f32[]) -> f32[n]
          relax.return %y : f32[n]
        }""",
        threads=1,
    )


@contextmanager
def little_address_space():
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 512 * MEGABYTE, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@needs_mallinfo
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (2**62, "is negative, undefined or too large"),
        (2**56, "the arena: the size .* too large"),
        (MAX_ALLOCATION // 64, f"cannot allocate .* limit for one allocation is {MAX_ALLOCATION}"),
        (2**25, "cannot allocate"),
    ],
)
def test_what_cannot_be_allocated_is_an_error_that_leaks_nothing(spread, rows, message):
    x, w = np.ones(MEGABYTE, np.float32), np.eye(16, dtype=np.float32)

    def refused():
        with little_address_space(), pytest.raises(InputError, match=message):
            spread(x, w, (rows,))

    assert growth(refused, times=3) < MEGABYTE
    np.testing.assert_array_equal(spread(x, w, (5,)), 80 - x)


def test_elements_past_two_to_the_31_are_read_rightly():
    """Pages of zeros that are never written take no memory."""
    model = compile_text(
        """te.func @edges(%x: i8[n, m]) -> (i8[n], i8[m]) {
          %column = te.compute (i) -> %x[i, m - 1] : i8[n]
          %row = te.compute (j) -> %x[n - 1, j] : i8[m]
          te.return %column, %row : i8[n], i8[m]
        }
        relax.func @main(%x: i8[n, m], %at: i64[k]) -> (i8[n], i8[m], i8[k]) {
          %column, %row = relax.call_dps @edges(%x) : (i8[n, m]) -> (i8[n], i8[m])
          %flat = relax.reshape %x to [-1] : (i8[n, m]) -> i8[n * m]
          %picked = relax.gather %flat, %at axis 0 : (i8[n * m], i64[k]) -> i8[k]
          relax.return %column, %row, %picked : i8[n], i8[m], i8[k]
        }""",
        threads=1,
    )
    shape = (33, 2**26 + 2**20 + 1)
    x = np.zeros(shape, np.int8)
    x[:, -1], x[-1, :5] = np.arange(33), 7
    at = np.array([x.size - 1, x.size - shape[1], -1] * 3)
    column, row, picked = model(x, at)
    np.testing.assert_array_equal(column, np.arange(33))
    assert np.array_equal(row, x[-1])
    np.testing.assert_array_equal(picked, x.ravel()[at])


@pytest.mark.skipif(not os.environ.get("ANYSHAPE_HUGE"), reason="set ANYSHAPE_HUGE=1; takes 9 GB")
def test_elements_past_two_to_the_31_are_written_rightly():
    model = compile_text(
        """relax.func @main(%a: i8[n, 1], %b: i8[1, m]) -> (i8[n, m], i8[m, n], i8[]) {
          %y = relax.add %a, %b : (i8[n, 1], i8[1, m]) -> i8[n, m]
          %t = relax.transpose %y axes [1, 0] : (i8[n, m]) -> i8[m, n]
          %top = relax.max %y axes [0, 1] : (i8[n, m]) -> i8[]
          relax.return %y, %t, %top : i8[n, m], i8[m, n], i8[]
        }"""
    )
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-50, 50, shape, np.int8) for shape in ((65_537, 1), (1, 65_539)))
    a[-1], b[:, -1] = 60, 60
    y, transposed, top = model(a, b)
    assert top == 120
    for row in (0, 32_767, 32_768, 65_535, 65_536):
        np.testing.assert_array_equal(y[row], a[row] + b[0])
        np.testing.assert_array_equal(transposed[row], a[:, 0] + b[0, row])
