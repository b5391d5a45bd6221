"""Reductions to a few elements, which are split into parts."""

import numpy as np
import pytest
from tests.helpers.support import compile_text


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(
    ("dims", "axes", "result", "shapes"),
    [
        ("n", [0], "", [(1,), (4095,), (4096,), (4097,), (1_000_003,)]),
        ("n, m", [0, 1], "", [(1, 1), (3, 5000), (5000, 3), (700, 701)]),
        ("n, 3", [0], "3", [(2, 3), (300_001, 3)]),
        ("3, n", [1], "3", [(3, 2), (3, 300_001)]),
    ],
)
def test_parts_add_up(reducer, dims, axes, result, shapes):
    model = compile_text(
        f"""
        relax.func @main(%x: f32[{dims}]) -> f32[{result}] {{
          %a = relax.abs %x : (f32[{dims}]) -> f32[{dims}]
          %y = relax.{reducer} %a axes {axes} : (f32[{dims}]) -> f32[{result}]
          relax.return %y : f32[{result}]
        }}""",
        threads=2,
    )
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
        expected = getattr(np, reducer)(np.abs(x).astype(np.float64), tuple(axes))
        np.testing.assert_allclose(model(x), expected, rtol=1e-5)
    if reducer == "sum":
        assert not model(np.zeros([0 if d in "nm" else 3 for d in dims.split(", ")], "f")).any()
