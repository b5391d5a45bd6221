"""Sizes that several arguments, or several functions, share."""

import numpy as np
import pytest
from tests.helpers.support import compile_text

import anyshape


@pytest.mark.parametrize(("a", "b"), [(5, 768), (768, 5)])
def test_a_repeated_size_shows_both_arguments(a, b):
    model = compile_text("""
        relax.func @main(%a: f32[n, 768], %b: f32[n, 768]) -> f32[n, 768] {
          relax.return %a : f32[n, 768]
        }""")
    with pytest.raises(anyshape.InputError) as error:
        model(np.zeros((2, a), "f"), np.zeros((2, b), "f"))
    expected = f"a has shape [2, {a}] and b has shape [2, {b}], expected [n, 768] and [n, 768]"
    assert str(error.value) == expected


def test_a_callee_is_inferred_before_a_caller_above_it():
    model = compile_text("""
        relax.func @main(%x: f32[n]) -> f32[?] {
          %y = relax.call @negate(%x) : (f32[n]) -> f32[?]
          relax.return %y : f32[?]
        }
        relax.func private @negate(%x: f32[?]) -> f32[?] {
          %y = relax.neg %x : (f32[?]) -> f32[?]
          relax.return %y : f32[?]
        }""")
    assert model.outputs[0].shape == ("n",)


def test_dims_fixes_a_symbol_that_only_a_constraint_has():
    model = compile_text(
        """
        relax.func @main(%a: f32[t], %b: f32[p]) -> f32[t] where t == p + s {
          relax.return %a : f32[t]
        }""",
        dims={"s": 2},
    )
    assert model(np.zeros(5, "f"), np.zeros(3, "f")).shape == (5,)
    with pytest.raises(anyshape.InputError, match="constraint"):
        model(np.zeros(5, "f"), np.zeros(4, "f"))


def test_a_size_that_comes_to_minus_one_is_not_left_for_reshape_to_work_out():
    text = """
        relax.func @main(%x: f32[n], %y: f32[m]) -> f32[?] {
          %z = relax.reshape %x to [m - 1] : (f32[n]) -> f32[?]
          relax.return %z : f32[?]
        }"""
    with pytest.raises(anyshape.CompileError, match=r"relax.reshape .* size m - 1 is negative"):
        compile_text(text, dims={"m": 0})
