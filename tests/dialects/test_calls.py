"""Calls between relax functions, and recursion, run natively and compared with NumPy."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.helpers.differential import whole_numbers
from tests.helpers.support import compile_text, needs_posix, refused, same

from anyshape import InputError


class TestCalls:
    def test_symbols_are_substituted(self):
        # The callee's n and m are the caller's m and n.
        model = compile_text("""
        relax.func private @join(%a: f32[n], %b: f32[m]) -> f32[n + 2 * m] {
          %c = relax.concat %a, %b, %b axis 0 : (f32[n], f32[m], f32[m]) -> f32[n + 2 * m]
          relax.return %c : f32[n + 2 * m]
        }
        relax.func @main(%x: f32[n], %y: f32[m]) -> f32[?] {
          %a = relax.call @join(%y, %x) : (f32[m], f32[n]) -> f32[?]
          %b = relax.call @join(%x, %a) : (f32[n], f32[?]) -> f32[?]
          relax.return %b : f32[?]
        }""")
        assert model.outputs[0].shape == ("m * 2 + n * 5",)
        for n, m in [(2, 3), (0, 1), (0, 0), (40, 1)]:
            x, y = whole_numbers(n), whole_numbers(m) + 20
            same(model(x, y), np.concatenate([x, y, x, x, y, x, x]))

    def test_the_callee_checks_what_the_caller_cannot_prove(self):
        model = compile_text("""
        relax.func private @sum(%a: f32[k], %b: f32[k]) -> f32[k] where k <= 4 {
          %c = relax.add %a, %b : (f32[k], f32[k]) -> f32[k]
          relax.return %c : f32[k]
        }
        relax.func @main(%x: f32[n], %y: f32[*]) -> f32[n] {
          %z = relax.call @sum(%x, %y) : (f32[n], f32[*]) -> f32[n]
          relax.return %z : f32[n]
        }""")
        refused(model, whole_numbers(3), whole_numbers(2), saying=["[2]", "k is 3"])
        refused(model, whole_numbers(3), whole_numbers(3, 1), saying="rank 2")
        refused(model, whole_numbers(5), whole_numbers(5), saying="<= 4")
        same(model(whole_numbers(3), whole_numbers(3)), 2 * whole_numbers(3))

    def test_a_size_claimed_for_a_result_is_checked(self):
        model = compile_text("""
        relax.func private @second(%a: f32[*], %b: f32[*]) -> f32[*] {
          relax.return %b : f32[*]
        }
        relax.func @main(%x: f32[n], %y: f32[*]) -> f32[n] {
          %z = relax.call @second(%x, %y) : (f32[n], f32[*]) -> f32[n]
          %w = relax.mul %x, %z : (f32[n], f32[n]) -> f32[n]
          relax.return %w : f32[n]
        }""")
        same(model(whole_numbers(3), whole_numbers(3)), whole_numbers(3) ** 2)
        refused(model, whole_numbers(3), whole_numbers(2), saying="n is 3")

    def test_a_callee_binds_its_own_symbols_and_may_have_no_results(self):
        model = compile_text("""
        relax.func @main(%x: f32[*]) -> f32[?] {
          relax.call @check(%x) : (f32[*]) -> ()
          %y = relax.call @flat(%x) : (f32[*]) -> f32[?]
          %z = relax.neg %y : (f32[?]) -> f32[?]
          relax.return %z : f32[?]
        }
        relax.func @check(%x: f32[a, b]) {
          relax.assert a <= b, "the matrix is tall"
          relax.return
        }
        relax.func @flat(%x: f32[*]) -> f32[?] {
          %m = relax.match_shape %x : f32[*] -> f32[a, b]
          %y = relax.reshape %m to [-1] : (f32[a, b]) -> f32[a * b]
          relax.return %y : f32[a * b]
        }""")
        same(model(whole_numbers(2, 3)), -whole_numbers(2, 3).ravel())
        refused(model, whole_numbers(3, 2), saying="the matrix is tall")


HALVING_SUM = """
relax.func @main(%x: f32[n]) -> f32[] {
  %count = relax.sizes [n] : () -> i64[]
  %two = relax.constant 2 : i64[]
  %small = relax.lt %count, %two : (i64[], i64[]) -> i1[]
  %total = relax.if %small -> f32[] {
    %s = relax.sum %x axes [0] : (f32[n]) -> f32[]
    relax.yield %s : f32[]
  } else {
    %left = relax.slice %x axes [0] from [0] to [n floordiv 2] by [1] : (f32[n]) -> f32[?]
    %right = relax.slice %x axes [0] from [n floordiv 2] to [n] by [1] : (f32[n]) -> f32[?]
    %a = relax.call @main(%left) : (f32[?]) -> f32[]
    %b = relax.call @main(%right) : (f32[?]) -> f32[]
    %s = relax.add %a, %b : (f32[], f32[]) -> f32[]
    relax.yield %s : f32[]
  }
  relax.return %total : f32[]
}"""

PING_PONG = """
relax.func @main(%depth: i64[], %x: f32[n]) -> f32[n] {
  %zero = relax.constant 0 : i64[]
  %done = relax.eq %depth, %zero : (i64[], i64[]) -> i1[]
  %y = relax.if %done -> f32[n] {
    relax.yield %x : f32[n]
  } else {
    %deeper = relax.call @step(%depth, %x) : (i64[], f32[n]) -> f32[n]
    relax.yield %deeper : f32[n]
  }
  relax.return %y : f32[n]
}
relax.func private @step(%depth: i64[], %x: f32[k]) -> f32[k] {
  %one = relax.constant 1 : i64[]
  %rest = relax.sub %depth, %one : (i64[], i64[]) -> i64[]
  %y = relax.call @main(%rest, %x) : (i64[], f32[k]) -> f32[k]
  %z = relax.add %y, %x : (f32[k], f32[k]) -> f32[k]
  relax.return %z : f32[k]
}"""


@pytest.fixture(scope="module")
def ping_pong():
    return compile_text(PING_PONG)


class TestRecursion:
    def test_each_invocation_has_its_own_sizes(self):
        model = compile_text(HALVING_SUM)
        for n in (0, 1, 2, 7, 1000):
            same(model(whole_numbers(n)), whole_numbers(n).sum())

    def test_mutual(self, ping_pong):
        for depth in (0, 1, 300 if sys.platform == "win32" else 1000):
            same(ping_pong(depth, whole_numbers(5)), (depth + 1) * whole_numbers(5))

    def test_runaway_recursion_is_an_error(self, ping_pong):
        refused(ping_pong, -1, whole_numbers(5), saying="the recursion is too deep")
        same(ping_pong(2, whole_numbers(5)), 3 * whole_numbers(5))

    def test_on_a_thread_with_a_small_stack(self, ping_pong):
        outcomes = []

        def work():
            for depth in (3, -1):
                try:
                    outcomes.append(ping_pong(depth, whole_numbers(5)))
                except InputError as error:
                    outcomes.append(str(error))

        usual = threading.stack_size(256 * 1024)
        try:
            thread = threading.Thread(target=work)
            thread.start()
        finally:
            threading.stack_size(usual)
        thread.join()
        same(outcomes[0], 4 * whole_numbers(5))
        assert "too deep" in outcomes[1]

    @needs_posix
    def test_one_frame_that_is_larger_than_a_threads_stack(self):
        """The C library may give a thread a used stack of up to four times the size asked for."""
        shape, count = "!relax.shape<*>", 500
        types, values = ", ".join([shape] * count), ", ".join(["%s"] * count)
        model = compile_text(f"""
        relax.func @main(%s: {shape}, %go: i1[]) -> {shape} {{
          %y:{count} = relax.if %go -> ({types}) {{
            relax.yield {values} : {types}
          }} else {{
            relax.yield {values} : {types}
          }}
          relax.return %y#7 : {shape}
        }}""")
        usual = threading.stack_size(64 * 1024)
        try:
            with ThreadPoolExecutor(1) as small:
                error = small.submit(model, (2, 3), True).exception()
        finally:
            threading.stack_size(usual)
        assert isinstance(error, InputError)
        assert "KiB of stack" in str(error)
        assert model((2, 3), True) == (2, 3)
