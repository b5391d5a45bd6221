"""Kernels with more sizes than a shape holds, and concats of hundreds of inputs."""

import numpy as np
import pytest
from tests.helpers.differential import floats
from tests.helpers.gpu_support import assert_close
from tests.helpers.onnx_models import compare_onnx, onnx_model, reference
from tests.helpers.support import kernel_calls

import anyshape
from anyshape.profiling import Profiler


def listed(pattern, count, between=", "):
    return between.join(pattern.format(i) for i in range(count))


def vectors(count):
    return {f"x{i}": floats(i * 7 % 5) + i for i in range(count)}


LENGTHS = onnx_model(
    listed("float[n{0}] x{0}", 70),
    listed("s{0} = Shape(x{0})", 70, " ") + f" y = Concat<axis = 0>({listed('s{}', 60)})",
)


def test_a_kernel_with_many_sizes():
    assert max(len(kernel.symbols) for kernel in kernel_calls(LENGTHS)) > 32
    compare_onnx(LENGTHS, [vectors(70)])
    assert [time.calls for time in Profiler(LENGTHS).measure(vectors(70), 1)] == [1]


def test_a_gpu_kernel_with_many_sizes(gpu):
    got = anyshape.compile(LENGTHS, "cuda").run(None, vectors(70))
    assert_close(got, reference(LENGTHS).run(None, vectors(70)))


@pytest.mark.parametrize("count", [17, 33, 300])
def test_a_long_concat_is_a_few_small_kernels(count):
    body = f"y = Concat<axis = 0>({listed('x{}', count)})"
    model = onnx_model(listed("float[n{0}] x{0}", count), body)
    kernels = set(kernel_calls(model))
    assert len(kernels) <= 3
    assert max(len(kernel.symbols) for kernel in kernels) <= 32
    compare_onnx(model, [vectors(count)])


def test_a_long_concat_of_columns_with_work_on_both_sides():
    parts = listed("p{0} = Neg(x{0})", 40, " ")
    body = f"{parts} c = Concat<axis = 1>({listed('p{}', 40)}) y = Relu(c)"
    inputs = ", ".join(f"float[n, {i % 4}] x{i}" for i in range(40))
    runs = [{f"x{i}": floats(n, i % 4) * np.float32(i) for i in range(40)} for n in (0, 1, 9)]
    compare_onnx(onnx_model(inputs, body), runs)
