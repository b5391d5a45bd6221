"""Reshapes, slices and transposes that are folded into their neighbours."""

import numpy as np
import onnx.numpy_helper
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.helpers.onnx_models import check_onnx, onnx_model
from tests.helpers.support import kernel_calls

import anyshape
from anyshape import ops
from anyshape.dialects.dim import Dim
from anyshape.transforms.fold_reshapes import reshaped_indices


@given(st.lists(st.integers(1, 3), max_size=5), st.randoms())
def test_reshaped_indices_agree_with_numpy(factors, random):
    def grouped():
        shape = [1] * random.randint(bool(factors), 4)
        for factor in factors:
            shape[random.randrange(len(shape))] *= factor
        return shape

    shape, other = grouped(), grouped()
    for flat, at in enumerate(np.ndindex(*shape)):
        indices = reshaped_indices(*(tuple(map(Dim.of, item)) for item in (at, shape, other)))
        assert indices == [int(i) for i in np.unravel_index(flat, other)]


def with_weights(model, **shapes):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        array = random.uniform(-1, 1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def small(random, shape, dtype):
    return random.uniform(-1, 1, shape).astype(dtype)


PROGRAMS = {
    "an activation and a residual after a flattened product": (
        1,
        """flat = Reshape(x, [-1, 12])  p = Gemm(flat, w, c)  sizes = Shape(x)
        r = Reshape(p, sizes)  t = Tanh(r)  s = Neg(r)  u = Mul(s, r)
        g = Mul(t, u)  h = Add(g, position)  y = Add(h, x)""",
    ),
    "unit axes between two ops": (
        1,
        """e = Exp(x)  u = Unsqueeze(e, [1, 4])  t = Transpose<perm = [0, 1, 3, 2, 4]>(u)
        s = Squeeze(t, [4])  y = Neg(s)""",
    ),
    "a slice that is split into heads": (
        1,
        """s = Slice(x, [4], [12], [2])  r = Reshape(s, [0, 0, 2, 4])
        t = Transpose<perm = [0, 2, 1, 3]>(r)  y = Tanh(t)""",
    ),
    "a bias that would need a division in the inner loop": (
        2,
        "e = Exp(x)  r = Reshape(e, [0, 0, 3, 4])  y = Add(r, head)",
    ),
    "sibling products of different widths": (
        3,
        """p = MatMul(x, w)  pb = Add(p, c)  q = MatMul(x, narrow)  qb = Add(q, head)
        r = Reshape(pb, [0, 0, 3, 4])  y0 = Transpose<perm = [0, 2, 1, 3]>(r)
        y1 = Transpose<perm = [0, 2, 1]>(qb)""",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_views_fold_into_kernels(name):
    kernels, body = PROGRAMS[name]
    model = onnx_model("float[b, n, 12] x, float[n, 12] position", body)
    with_weights(model, w=(12, 12), c=(12,), narrow=(12, 4), head=(4,))
    assert len(kernel_calls(model)) == kernels
    check_onnx(model, [{"b": 3, "n": 11}, {"b": 1, "n": 1}, {"b": 2, "n": 70}], small)


@pytest.mark.parametrize("cpu", [None, "x86-64"])
def test_transposes_in_tiles(cpu):
    @anyshape.function("f32[b, n, m]", "i8[b, n, m]", "f64[m, b, n]", "f32[b, m, n]")
    def program(x, small, wide, plain):
        turned = ops.permute_dims(wide, (1, 2, 0))
        return x.mT * plain + ops.astype(small.mT, "f32"), turned, (x > 0).mT

    model, random = anyshape.compile(program, cpu=cpu, threads=2), np.random.default_rng(0)
    for b, n, m in [(2, 67, 131), (1, 8, 8), (1, 1, 9), (3, 9, 1), (1, 0, 5), (1, 256, 192)]:
        x, plain = (random.integers(-9, 9, s).astype(np.float32) for s in ((b, n, m), (b, m, n)))
        small, wide = x.astype(np.int8), random.random((m, b, n))
        expected = x.mT * plain + small.mT, wide.transpose(1, 2, 0), (x > 0).mT
        for got, want in zip(model(x, small, wide, plain), expected, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
