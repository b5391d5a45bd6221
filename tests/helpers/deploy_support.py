"""A small model with every kind of weight."""

import numpy as np
from numpy.testing import assert_array_equal
from tests.helpers.differential import whole_numbers
from tests.helpers.support import expand_types

WEIGHTS = whole_numbers(24, 40)

DENSE = f"""
relax.func @dense(%x: f32[n, 24]) -> (f32[n, 40], f32[n]) attributes {{outputs = ["y", "sums"]}} {{
  %w = relax.constant file<"weights.bin", 0, {WEIGHTS.nbytes}> : f32[24, 40]
  %b = relax.constant {[float(i) for i in range(40)]} : f32[40]
  %p = relax.matmul %x, %w : (f32[n, 24], f32[24, 40]) -> f32[n, 40]
  %y = relax.add %p, %b : (f32[n, 40], f32[40]) -> f32[n, 40]
  %s = relax.sum %y axes [1] : (f32[n, 40]) -> f32[n]
  relax.return %y, %s : f32[n, 40], f32[n]
}}"""

FOREVER = """
relax.func @main(%go: i1[]) -> i1[] {
  %last = relax.loop %go (%again: i1[] = %go) -> (i1[]) {
    relax.yield %again, %again : i1[], i1[]
  }
  relax.return %last : i1[]
}"""


def write_dense(folder):
    WEIGHTS.tofile(folder / "weights.bin")
    (folder / "dense.mlir").write_text(expand_types(DENSE))
    return folder / "dense.mlir"


def check_dense(model, weights=WEIGHTS, rows=(3, 0, 1, 700)):
    for n in rows:
        x = whole_numbers(n, 24)
        expected = x @ weights + np.arange(40, dtype=np.float32)
        y, sums = model(x)
        assert_array_equal(y, expected, strict=True)
        assert_array_equal(sums, expected.sum(1), strict=True)
