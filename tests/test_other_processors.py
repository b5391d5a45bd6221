"""The same results on plain SSE2: narrower vectors, no masks and no fused multiply-add."""

import numpy as np
import pytest
import test_gemm
import test_ops
import test_vector_math

from anyshape.dialects.dtypes import DType
from anyshape.lowering.target import Target

pytestmark = pytest.mark.skipif(not Target.host().is_x86, reason="SSE2 is x86's baseline")


@pytest.fixture(autouse=True)
def sse2(monkeypatch):
    baseline = Target(Target.host().triple, "x86-64", "+sse2")
    assert baseline.vector_bytes == 16
    monkeypatch.setattr(Target, "host", lambda: baseline)


def test_elementwise_ops():
    test_ops.test_exact_elementwise_ops(DType.f32)
    test_ops.test_cast(DType.f32)


def test_gather():
    test_ops.test_gather("f32", "i64")


def test_matrix_products():
    test_gemm.test_operands_plain_and_transposed("f32")
    test_gemm.test_constant_weights(np.float32)


@pytest.mark.parametrize("name", test_vector_math.EXACT)
def test_vector_math_without_fused_multiply_add(name):
    test_vector_math.check_accuracy(name)
