"""Shapes, axes and bounds that arrive with the call."""

from itertools import product

import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.onnx_models import onnx_model, reference

import anyshape

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def check(inputs, body, good, bad=(), rank=None):
    """In each run, the first item is the shape of `x`. `rank` is declared for the first output."""
    model = onnx_model(inputs, body)
    if rank is not None:
        model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [None] * rank))
    compiled, oracle = anyshape.compile(model, threads=1), reference(model)

    def feeds(shape, *rest):
        x = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
        pairs = zip(compiled.inputs, (x, *rest), strict=True)
        return {port.name: np.asarray(value, port.dtype) for port, value in pairs}

    for run in bad:
        with pytest.raises(anyshape.InputError):
            compiled.run(None, feeds(*run))
    for run in good:
        for got, want in zip(
            compiled.run(None, feeds(*run)), oracle.run(None, feeds(*run)), strict=True
        ):
            assert_agrees(got, want, 1e-6, str(run))


def test_reshape_to_a_target_whose_length_only_the_declared_rank_tells():
    good = [((2, 6), [0, -1, 2]), ((2, 6), [1, 12, 1]), ((0, 6), [0, 3, 2]), ((0, 6), [-1, 0, 2])]
    targets = [[-1, -1, 12], [2, 6, 0], [-2, -3, 2], [5, -1, 1], [2, 6], [2**32, 2**32, -1]]
    bad = [*(((2, 6), target) for target in targets), ((1, 1), [-1, -1, 1])]
    check("float[n, m] x, int64[k] s", "y = Reshape(x, s)", good, bad, rank=3)


def test_slice_with_any_bounds_and_steps():
    bounds, steps = (LOWEST, -6, -2, 0, 1, 4, 9), (1, 2, -1, -3, HIGHEST)
    good = [
        ((2, n), [a], [b], [step]) for n, a, b, step in product((0, 1, 5), bounds, bounds, steps)
    ]
    inputs = "float[n, m] x, int64[1] a, int64[1] b, int64[1] c"
    good = [run for run in good if run[0][1] or run[3][0] > 0]
    check(inputs, "y = Slice(x, a, b, [-1], c)", good, [((2, 3), [0], [1], [0])])


def test_slice_along_any_axes():
    inputs = "float[n, m, 4] x, int32[k] a, int32[k] b, int32[k] axes"
    good = [((3, 2, 4), [1, -3], [9, -1], [0, -1]), ((3, 2, 4), [1], [2], [1])]
    bad = [((3, 2, 4), [0, 0], [1, 1], axes) for axes in ([0, 3], [-4, 0], [1, -2])]
    check(inputs, "y = Slice(x, a, b, axes)", good, bad)


def test_squeeze_and_unsqueeze():
    good = [((1, 3, 1), [0], [0, 2]), ((1, 0, 1), [-1], [-1, 1]), ((2, 1, 5), [1], [3, 2])]
    bad = [((1, 3, 1), [1], [0, 2]), ((1, 3, 1), [3], [0, 2]), ((1, 3, 1), [0], [1, -3])]
    body = "y0 = Squeeze(x, a) y1 = Unsqueeze(y0, b)"
    check("float[n, m, k] x, int64[1] a, int64[2] b", body, good, bad)


@pytest.mark.parametrize("rank", [None, 1, 3])
def test_squeeze_without_axes_whatever_rank_is_declared(rank):
    shapes = [[shape] for shape in product((1, 2), (0, 1, 3), (1, 4))]
    check("float[n, m, k] x", "y = Squeeze(x)", shapes, rank=rank)


def test_reductions_over_any_axes():
    good = [(shape, axes) for shape in [(2, 3, 4), (1, 0, 2)] for axes in ([0, 2], [-1, 1])]
    body = "y0 = ReduceSum<keepdims = 0>(x, a) y1 = ReduceL1(x, a)"
    check("float[n, m, k] x, int64[2] a", body, good, [((2, 3, 4), [0, -3]), ((2, 3, 4), [0, 3])])
    body = "y0 = ReduceMean(x, a) y1 = ReduceSum<noop_with_empty_axes = 1>(x, a)"
    check("float[n, m] x, int64[k] a", body, [((2, 3), axes) for axes in ([], [1], [0, 1])])


def test_sizes_of_expand_tile_split_and_crop():
    body = """y0 = Expand(x, a) y1 = Tile(x, a) y2 = ConstantOfShape(a) y3 = CenterCropPad(x, a)
    y4, y5 = Split<axis = 1>(x, b) y6, y7, y8 = Split<num_outputs = 3>(x)"""
    good = [((5, 1), [1, 4], [1, 0]), ((3, 4), [3, 1], [1, 3]), ((8, 1), [8, 2], [0, 1])]
    bad = [((5, 1), [1, -1], [1, 0]), ((5, 1), [1, 1], [2, -1]), ((5, 1), [1, 1], [1, 1])]
    check("float[n, m] x, int64[2] a, int64[2] b", body, good, bad)


@pytest.mark.parametrize(
    ("type", "runs"),
    [
        ("int32", [(1, 10, 3), (10, 4, -2), (3, 3, 1), (5, 1, 2), (-7, -8, -4)]),
        ("float", [(0, 1, 0.3), (2, -1, -0.5), (1, 0, 1)]),
    ],
)
def test_range(type, runs):
    inputs = f"float[1] x, {type} a, {type} b, {type} c"
    check(inputs, "y = Range(a, b, c)", [((1,), *run) for run in runs], [((1,), 0, 1, 0)])


def test_blocks_and_diagonals_at_symbolic_sizes():
    body = """y0 = SpaceToDepth<blocksize = 2>(x) y1 = DepthToSpace<blocksize = 2, mode = "CRD">(y0)
    y2 = DepthToSpace<blocksize = 2>(y0) f = Flatten<axis = -1>(x)
    y3 = EyeLike<k = -1, dtype = 7>(f)"""
    check("float[n, c, h, w] x", body, [[(2, 3, 4, 6)], [(1, 1, 2, 2)]], [[(1, 1, 3, 2)]])
