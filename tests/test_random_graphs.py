"""Fusion and the schedules on random graphs. ANYSHAPE_RANDOM_GRAPHS=1000 makes a longer hunt."""

import os

import numpy as np
import pytest
from differential import Program, grid
from random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANYSHAPE_RANDOM_GRAPHS", 15))))
def test_random_graph_agrees_with_numpy(seed):
    RandomGraph(seed).check(8)


def test_a_chain_of_stencils_is_not_inlined_into_one_exponential_expression():
    p = Program()
    x = p.input("i64[n]")
    for _ in range(24):
        left = p.op("slice axes [0] from [1] to [n] by [1]", lambda x: x[1:], x)
        right = p.op("slice axes [0] from [0] to [1] by [1]", lambda x: x[:1], x)
        rolled = p.op("concat axis 0", lambda *xs: np.concatenate(xs), left, right)
        x = p.op("add", np.add, x, rolled)
    p.check([x], grid(n=(0, 1, 37)))
