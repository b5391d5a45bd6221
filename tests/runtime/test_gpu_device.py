"""What only a real GPU can show: work on the streams of torch and CuPy, and cuBLAS's precision."""

import numpy as np
import pytest
from tests.helpers.gpu_support import require_gpu

import anyshape
from anyshape import ops


@pytest.fixture(scope="module")
def affine():
    require_gpu()
    return anyshape.compile(anyshape.function("f32[n, m]")(lambda x: x * 2 + 1), "cuda")


@pytest.fixture
def torch():
    require_gpu()
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return torch


def test_torch_tensors_keep_the_order_of_their_stream(affine, torch):
    side, x = torch.cuda.Stream(), torch.zeros(4096, 1024, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        result = affine(x.fill_(3))
        x.fill_(5)
    assert not side.query(), "the call waited for the GPU"
    taken = torch.from_dlpack(result)
    assert taken.data_ptr() == result.memory.address
    del result
    assert bool((taken == 7).all())


def test_torch_views_and_types(affine, torch):
    x = torch.randn(33, 65, device="cuda")
    for view in (x.T, x[1:], x[:, ::3], x[:1].expand(4, 65), x[:0]):
        assert torch.equal(torch.from_dlpack(affine(view)), view * 2 + 1)
    with pytest.raises(anyshape.InputError, match="dtype float16, expected float32"):
        affine(x.half())
    positive = anyshape.compile(anyshape.function("bf16[n]")(lambda x: (x > 0, -x)), "cuda")
    signs, negated = map(torch.from_dlpack, positive(row := x[0].bfloat16()))
    assert torch.equal(signs, row > 0) and torch.equal(negated, -row)


def test_cupy_arrays_on_a_stream_of_their_own(affine):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        result = affine(cupy.full((4096, 1024), 3, cupy.float32))
    assert bool((cupy.from_dlpack(result) == 7).all())


def test_tf32_is_used_only_when_asked_for():
    require_gpu()
    a = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    exact = a.astype(np.float64) @ a.T
    square = anyshape.function("f32[n, k]")(lambda a: a @ ops.matrix_transpose(a))
    plain, rounded = (
        np.linalg.norm(anyshape.compile(square, "cuda", tf32=tf32)(a) - exact)
        / np.linalg.norm(exact)
        for tf32 in (False, True)
    )
    assert plain < 1e-5 < rounded < 1e-3
