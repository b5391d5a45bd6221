"""Ctrl-C stops a kernel in mid-loop. But for that, most of these calls would run for days."""

import signal

import numpy as np
import pytest
from tests.helpers.memory_use import MEGABYTE, growth, needs_mallinfo
from tests.helpers.support import compile_text, signal_soon

import anyshape
from anyshape import ops

FOREVER = 10**13
X = np.arange(40, dtype=np.int64)

# Each gives `x + m`.
BODIES = {
    "a serial loop": """te.serial (y: i64[n]) {
        for i in n { y[index(i)] = %x[i]  for k in m { y[index(i)] = y[i] + 1 } }
      }""",
    "a serial loop over rows": """te.serial (y: i64[n]) {
        parallel i in n { y[index(i)] = %x[i] }
        for k in m { parallel i in n { y[index(i)] = y[i] + 1 } }
      }""",
    "a sum in each lane": """te.compute (i) -> %x[i] + sum(
        k in m, minimum(%x[i] + index(k) + 1, 1)
      ) : i64[n]""",
    "a sum across the lanes": """te.compute (i) -> %x[i] + sum(
        k in m, minimum(index(k) + 1, 1)
      ) : i64[n]""",
    "a product": """te.compute (i) -> %x[i] + sum(
        k in m, minimum(index(k) + 1, 1) * minimum(index(i + k) + 1, 1)
      ) : i64[n]""",
}


def compiled(body, threads):
    return compile_text(
        f"""te.func @count(%x: i64[n]) -> i64[n] sizes [m] {{
          %y = {body}
          te.return %y : i64[n]
        }}
        relax.func @main(%x: i64[n], %turns: !relax.shape<[m]>) -> i64[n] {{
          %y = relax.call_dps @count(%x) sizes [m] : (i64[n]) -> i64[n]
          relax.return %y : i64[n]
        }}""",
        threads=threads,
    )


def interrupt(model, *arguments):
    with pytest.raises(KeyboardInterrupt), signal_soon(signal.default_int_handler):
        model(*arguments)


@pytest.mark.parametrize("name", BODIES)
def test_a_long_loop_stops_and_misses_no_turn(name):
    model = compiled(BODIES[name], threads=1)
    interrupt(model, X, (FOREVER,))
    for turns in (0, 1, 2**16, 2**16 + 1, 2**21 + 37):
        np.testing.assert_array_equal(model(X[:3], (turns,)), X[:3] + turns)


def test_a_worker_stops_while_the_caller_only_waits():
    # The caller starts at the first turn, which lasts until the worker has taken the second.
    body = f"""te.serial (y: i64[n]) {{
        parallel i in n {{ for k in m + i * {FOREVER} {{ y[index(i)] = y[i] + 1 }} }}
      }}"""
    interrupt(compiled(body, threads=2), X[:2], (10**7,))


@needs_mallinfo
def test_attention_frees_its_workspace_when_it_is_stopped():
    @anyshape.function("f32[n, 8]")
    def attend(x):
        return ops.softmax(x @ x.mT) @ x

    model, x = anyshape.compile(attend, threads=1), np.ones((2**19, 8), np.float32)
    assert growth(lambda: interrupt(model, x), times=2) < MEGABYTE
