"""Corners of `te`'s text, and the errors of its Python builders."""

import numpy as np
import pytest
from tests.helpers.support import compile_text
from xdsl.utils.exceptions import ParseError, VerifyException

from anyshape.dialects import te


def model_of(stage):
    return compile_text(f"""
        te.func @f(%x: f32[n]) -> f32[n] {{
          %y = {stage}
          te.return %y : f32[n]
        }}
        relax.func @main(%x: f32[n]) -> f32[n] {{
          %y = relax.call_dps @f(%x) : (f32[n]) -> f32[n]
          relax.return %y : f32[n]
        }}""")


def test_a_variable_called_parallel_leaves_that_loop_alone():
    loop = "parallel i in n { parallel[index(i)] = %x[i] * 2.0 }"
    model = model_of(f"te.serial (parallel: f32[n]) {{ {loop} }}")
    assert model(np.float32([1, 2])).tolist() == [2, 4]


def test_the_hint_for_a_bare_boolean_can_be_followed():
    stage = "te.compute (i) -> select({}, %x[i], 1.0) : f32[n]"
    with pytest.raises(ParseError, match=r"as in i1\(true\)"):
        model_of(stage.format("true"))
    assert model_of(stage.format("i1(true)"))(np.float32([3])).tolist() == [3]


def test_call_names_what_is_wrong():
    with pytest.raises(VerifyException, match="gelu is not a scalar function"):
        te.call("gelu", te.const(1, "f32"))
    with pytest.raises(VerifyException, match="no operand of add has a type"):
        te.call("add", 1, 2)
