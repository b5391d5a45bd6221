"""A kernel is named for what it computes in any spelling, and a near miss gets a plain name."""

import math

import onnx.parser
import pytest

import anyshape
from anyshape import ops, te
from anyshape.dialects import relax
from anyshape.dialects.names import stem_of


def kernels_of(source):
    module = anyshape.lower(source, stop_at="fused")
    (main,) = (op for op in module.ops if isinstance(op, relax.FuncOp) and not op.initializer)
    return [stem_of(op.kernel) for op in main.walk() if isinstance(op, relax.CallDpsOp)]


def mean(x, axis=-1):
    return ops.mean(x, axis=axis, keepdims=True)


def total(x, axis=-1):
    return ops.sum(x, axis=axis, keepdims=True)


def softmax(x):
    weights = ops.exp(x - ops.max(x, axis=-1, keepdims=True))
    return weights / total(weights)


def layer_norm(x, g):
    deviation = x - mean(x)
    return deviation / ops.sqrt(mean(deviation * deviation) + 1e-5) * g + g


def layer_norm_from_moments(x, g):
    center = mean(x)
    variance = ops.maximum(mean(x * x) - center * center, 0)
    return (x - center) * (g / ops.sqrt(variance + 1e-6))


def gelu(x):
    return x * (ops.erf(x / math.sqrt(2)) + 1) * 0.5


def gelu_by_tanh(x):
    return 0.5 * x * (1 + ops.tanh(0.7978846 * (x + 0.044715 * x**3)))


def by_index(x, w, _):
    k = te.reduce_axis(x.shape[1])
    y = te.compute(x.shape, lambda i, j: te.sum(x[i, k] * w[j, k], k))
    return te.compute(x.shape, lambda i, j: ops.maximum(y[i, j], 0))


def misnamed(x, *_):
    y = te.compute(x.shape, lambda i, j: x[i, j] * x[i, j], name="softmax")
    return ops.exp(y)


# Each takes x: [n, m], w: [m, m] and g: [m].
TRACED = [
    ("softmax", lambda x, w, g: softmax(x)),
    ("softmax", lambda x, w, g: ops.softmax(x * 0.125 + g, axis=-1)),
    ("log_softmax", lambda x, w, g: x - ops.log(total(ops.exp(x)))),
    ("layer_norm", lambda x, w, g: layer_norm(x, g)),
    ("layer_norm", lambda x, w, g: layer_norm_from_moments(x, g)),
    ("add_layer_norm", lambda x, w, g: layer_norm(x + x, g)),
    ("rms_norm", lambda x, w, g: x * (mean(x**2) + 1e-6) ** -0.5 * g),
    ("rms_norm", lambda x, w, g: g * (x / ops.sqrt(mean(x * x)))),
    ("matmul_gelu", lambda x, w, g: gelu(x @ w + g)),
    ("matmul_gelu", lambda x, w, g: gelu_by_tanh(x @ w)),
    ("matmul_add_relu", lambda x, w, g: ops.maximum(x @ w + g + x, 0)),
    ("matmul_relu", by_index),
    ("silu_mul", lambda x, w, g: x / (1 + ops.exp(-x)) * x),
    ("attention", lambda x, w, g: softmax(x @ w.T / 8) @ w),
    # These only resemble an idiom.
    ("exp_sum_div", lambda x, w, g: ops.exp(x) / total(x)),
    ("exp_sum_add", lambda x, w, g: ops.exp(x) / (total(ops.exp(x)) + 1)),
    ("mul_sum_sqrt", lambda x, w, g: x / ops.sqrt(total(x * x))),
    ("exp_mul_sum", lambda x, w, g: ops.exp(x) / ops.sqrt(mean(x * x))),
    ("erf_add_mul", lambda x, w, g: x * (ops.erf(x) + 1) * 0.5),
    ("mul_sigmoid", lambda x, w, g: x * ops.sigmoid(1.702 * x)),
    ("relu_minimum", lambda x, w, g: ops.minimum(ops.maximum(x, 0), 1000)),
    ("mul_sum", lambda x, w, g: total(x * x)),
    ("cast_maximum", lambda x, w, g: ops.maximum(ops.astype(x, ops.int64), 0)),
    ("mul_exp", misnamed),
]


@pytest.mark.parametrize(("name", "function"), TRACED)
def test_a_traced_kernel(name, function):
    traced = anyshape.function("f32[n, m]", "f32[m, m]", "f32[m]")(function)
    assert kernels_of(traced.module) == [name]


ONNX = [
    ("layer_norm", "n, 8", "y = LayerNormalization(x, g, g)"),
    ("layer_norm", "1, n, 8", "y = LayerNormalization(x, g, g)"),
    ("rms_norm", "n, 8", "y = RMSNormalization(x, g)"),
    ("softmax", "1, n, 8", "y = Softmax(x)"),
    ("log_softmax", "n, 8", "y = LogSoftmax(x)"),
    ("group_norm", "n, 8, m", "y = InstanceNormalization(x, g, g)"),
    ("matmul_gelu", "n, 8", 'h = Gemm<transB = 1>(x, w, g) y = Gelu<approximate = "tanh">(h)'),
    ("conv_relu", "n, 8, m", "h = Conv<pads = [1, 1]>(x, k, g) y = Relu(h)"),
    ("conv_relu", "n, 8, m", "h = Conv(x, point) y = Relu(h)"),
    ("conv_hard_swish", "n, 8, m", "h = Conv<strides = [2]>(x, k) y = HardSwish(h)"),
    ("matmul_hard_sigmoid", "n, 8", "h = MatMul(x, w) y = HardSigmoid(h)"),
    ("matmul_softplus", "n, 8", "h = MatMul(x, w) y = Softplus(h)"),
]


@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize(("name", "shape", "nodes"), ONNX)
def test_an_onnx_kernel(name, shape, nodes, dtype):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 23]>
        model ({dtype}[{shape}] x, {dtype}[8] g, {dtype}[8, 8] w, {dtype}[8, 8, 3] k,
               {dtype}[8, 8, 1] point) => (y) {{
          {nodes}
        }}"""
    )
    assert name in kernels_of(model)
