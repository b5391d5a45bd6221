"""What inference or `dims` learns on one path must not refuse a program that takes another."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.support import compile_text, parse

import anyshape

TWO, THREE = np.array([1, 2]), np.array([3, 4, 5])


def compile_printout(text):
    """By way of the text after inference, which the verifier has to accept."""
    return anyshape.compile(parse(str(anyshape.lower(parse(text), stop_at="relax"))))


def test_a_later_op_needs_the_size_that_only_one_branch_gives():
    model = compile_printout("""
    relax.func @main(%p: i1[], %two: i64[2], %three: i64[3]) -> i64[] {
      %v = relax.if %p -> i64[?] {
        relax.yield %three : i64[3]
      } else {
        relax.yield %two : i64[2]
      }
      %y = relax.matmul %v, %two : (i64[?], i64[2]) -> i64[]
      relax.return %y : i64[]
    }""")
    assert model(False, TWO, THREE) == 5
    with pytest.raises(anyshape.InputError, match="cannot multiply"):
        model(True, TWO, THREE)


@pytest.mark.parametrize(
    "last", ["%a = relax.matmul %x, %two : (i64[?], i64[2]) -> i64[]", ""], ids=["op", "yield"]
)
def test_a_later_op_rules_out_the_size_that_a_branch_needs(last):
    model = compile_printout(f"""
    relax.func @main(%p: i1[], %x: i64[?], %two: i64[2], %three: i64[3]) -> i64[] {{
      %v = relax.if %p -> i64[2] {{
        {last}
        relax.yield {"%two : i64[2]" if last else "%x : i64[?]"}
      }} else {{
        relax.yield %two : i64[2]
      }}
      %y = relax.matmul %x, %three : (i64[?], i64[3]) -> i64[]
      relax.return %y : i64[]
    }}""")
    assert model(False, THREE, TWO, THREE) == 50
    with pytest.raises(anyshape.InputError):
        model(True, THREE, TWO, THREE)


def test_a_loop_ends_with_a_size_that_its_body_would_refuse():
    model = compile_printout("""
    relax.func @main(%p: i1[], %x: i64[n], %two: i64[2]) -> i64[?] {
      %no = relax.constant false : i1[]
      %y = relax.loop %p (%acc: i64[?] = %x) -> i64[?] {
        %a = relax.matmul %acc, %two : (i64[?], i64[2]) -> i64[]
        %more = relax.concat %acc, %acc axis 0 : (i64[?], i64[?]) -> i64[?]
        relax.yield %no, %more : i1[], i64[?]
      }
      relax.return %y : i64[?]
    }""")
    assert_array_equal(model(True, TWO, TWO), [1, 2, 1, 2])
    assert_array_equal(model(False, THREE, TWO), THREE)
    with pytest.raises(anyshape.InputError):
        model(True, THREE, TWO)


def test_dims_fixes_the_callers_sizes_and_not_those_of_a_recursive_call():
    text = """
    relax.func @main(%p: i1[], %x: i64[n]) -> i64[?] {
      %no = relax.constant false : i1[]
      %y = relax.if %p -> i64[?] {
        %more = relax.concat %x, %x axis 0 : (i64[n], i64[n]) -> i64[?]
        %z = relax.call @main(%no, %more) : (i1[], i64[?]) -> i64[?]
        relax.yield %z : i64[?]
      } else {
        relax.yield %x : i64[n]
      }
      relax.return %y : i64[?]
    }"""
    model = compile_text(text, dims={"n": 2})
    assert_array_equal(model(True, TWO), [1, 2, 1, 2])
    with pytest.raises(anyshape.InputError, match=r"expected \[2\]"):
        model(False, THREE)
