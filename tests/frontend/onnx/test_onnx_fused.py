"""The float ops that ONNX Runtime's optimiser writes, but for attention, against ONNX Runtime."""

import numpy as np
import pytest
from tests.helpers.differential import grid
from tests.helpers.onnx_models import check_onnx, feeds_for, network, noise, onnx_model
from tests.helpers.support import kernel_calls

import anyshape


def test_gelus():
    body = """y1 = ms.Gelu(x)  y2 = ms.BiasGelu(x, c)  y3 = ms.FastGelu(x)  y4 = ms.FastGelu(x, c)
        y5 = ms.QuickGelu(x)  y6 = ms.QuickGelu<alpha = 1.0>(x)"""
    check_onnx(onnx_model("float[n, h] x, float[h] c", body), grid(n=[0, 1, 3], h=[1, 19]))


def test_fused_matmul():
    body = """
        y1 = ms.FusedMatMul<alpha = 0.3>(a, b)
        y2 = ms.FusedMatMul<transA = 1>(a, a)
        y3 = ms.FusedMatMul<transB = 1, alpha = -2.0>(a, a)
        y4 = ms.FusedMatMul<transBatchA = 1>(c, b)
        y5 = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transA = 1>(c, c)
        y6 = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(c, c)
        y7 = ms.FusedMatMul<transB = 1>(a, v)"""
    inputs = "float[2, n, m, k] a, float[2, n, k, 5] b, float[m, 2, n, k] c, float[k] v"
    sizes = [(2, 3, 4), (1, 1, 1), (0, 3, 2), (2, 0, 3), (1, 7, 0)]
    check_onnx(onnx_model(inputs, body), [dict(zip("nmk", each, strict=True)) for each in sizes])


GEMM_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], ""),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], "alpha"),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], "alpha beta"),
    "Selu": "alpha gamma",
}


def test_fused_gemm():
    body = """y = ms.FusedGemm<activation = "Relu", transA = 1, alpha = 0.5>(a, a)
        yt = ms.FusedGemm<activation = "Tanh", transB = 1, beta = 2.0>(a, a, one)"""
    for name, parameters in GEMM_ACTIVATIONS.items():
        pairs = zip(parameters.split(), [0.3, 0.7], strict=False)
        attributes = "".join(f", activation_{key} = {value}" for key, value in pairs)
        body += f'\ny{name} = ms.FusedGemm<activation = "{name}"{attributes}>(a, b, c)'
    inputs = "float[m, 6] a, float[6, 5] b, float[5] c, float[1] one"
    check_onnx(onnx_model(inputs, body), grid(m=[0, 1, 9]))


def test_fused_conv():
    body = """
        y1 = ms.FusedConv<activation = "Relu", pads = [1, 1, 1, 1]>(x, w, c, x)
        y2 = ms.FusedConv<activation = "Clip", activation_params = [-0.5, 0.7], group = 2,
            strides = [2, 1], auto_pad = "SAME_UPPER">(x, g)
        y3 = ms.FusedConv<activation = "LeakyRelu", activation_params = [0.2]>(x, p, c)
        y4 = ms.FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, p)
        y5 = ms.FusedConv<activation = "Tanh", kernel_shape = [1, 1]>(x, p, "", x)
        y6 = ms.FusedConv<activation = "Sigmoid", dilations = [2, 2]>(x, p)
        y7 = ms.FusedConv(x, p, c, x)"""
    weights = {"w": (4, 4, 3, 3), "g": (4, 2, 3, 3), "p": (4, 4, 1, 1), "c": (4,)}
    model = network("float[n, 4, h, 5] x", body, **weights)
    check_onnx(model, [{"n": 2, "h": 6}, {"n": 1, "h": 1}, {"n": 0, "h": 3}])


NORM_INPUTS = "float[b, s, h] x, float[b, s, h] r, float[h] g, float[h] e, float[h] c"
NORM_SIZES = [dict(zip("bsh", each, strict=True)) for each in [(2, 3, 19), (1, 1, 8), (0, 2, 4)]]


def test_skip_layer_norm():
    body = """
        y1, ymean, yfactor, ysum = ms.SkipLayerNormalization<epsilon = 0.01>(x, r, g, e, c)
        y2 = ms.SkipLayerNormalization(x, one, g)
        y3 = ms.SkipLayerNormalization(x, flat, g, "", c)
        y4 = ms.SkipLayerNormalization(flat, flat, g, e)
        y5, yzero, yrms, ytotal = ms.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, r, g, c)
        y6 = ms.SkipSimplifiedLayerNormalization(x, one, g)"""
    model = onnx_model(f"{NORM_INPUTS}, float[1, s, h] one, float[s, h] flat", body)
    check_onnx(model, [*NORM_SIZES, {"b": 2, "s": 0, "h": 3}])


def test_norms_in_the_default_domain_at_an_old_opset():
    body = """
        y1, ymean, yfactor = LayerNormalization<epsilon = 0.01>(x, g, e)
        y2 = LayerNormalization<axis = 1>(x, flat)
        y3, yrms = SimplifiedLayerNormalization(x, g)
        y4 = SimplifiedLayerNormalization<axis = -2, epsilon = 0.5, stash_type = 1>(x, flat)"""
    check_onnx(onnx_model(f"{NORM_INPUTS}, float[s, h] flat", body, opset=11), NORM_SIZES)


def test_16_bit_norms_keep_their_statistics_in_f32():
    body = """y1, ymean, yfactor, ysum = ms.SkipLayerNormalization(x, r, g, e, c)
        y2, yrms = SimplifiedLayerNormalization(x, g)"""
    model = onnx_model(NORM_INPUTS.replace("float", "float16"), body)
    check_onnx(model, NORM_SIZES[:1], tolerance=4e-3)


def embeddings():
    body = """
        y1, ycount, ysum = ms.EmbedLayerNormalization<epsilon = 0.01>(i, t, w, p, u, g, e, m)
        y2, ynone = ms.EmbedLayerNormalization(i, "", w, p, "", g, e)
        y3, ysame = ms.EmbedLayerNormalization<mask_index_type = 1>(i, t, w, p, u, g, e, m, i)
        y4 = ms.EmbedLayerNormalization<mask_index_type = 0>(i, "", w, p, "", g, e, "", shared)"""
    inputs = "int32[b, s] i, int32[b, s] t, int32[b, s] m, int32[1, s] shared"
    return network(inputs, body, w=(9, 12), p=(6, 12), u=(3, 12), g=(12,), e=(12,))


def ids(random, shape, dtype):
    return random.integers(0, 3, shape, dtype)


def test_embed_layer_norm():
    model = embeddings()
    compiled = check_onnx(model, grid(b=[0, 1, 3], s=[0, 1, 6]), ids)
    with pytest.raises(anyshape.InputError, match="position_embedding has 6 rows"):
        compiled.run(None, feeds_for(model, {"b": 1, "s": 7}, ids))
    for wrong in (-1, 9):
        feeds = feeds_for(model, {"b": 1, "s": 1}, ids) | {"i": np.array([[wrong]], np.int32)}
        with pytest.raises(anyshape.InputError, match=f"y1.* {wrong} "):
            compiled.run(None, feeds)


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.int8, marks=pytest.mark.slow)])
def test_quantized_embed_layer_norm(dtype):
    body = """
        y1, ycount = ms.QEmbedLayerNormalization<epsilon = 0.01>(
            i, t, w, p, u, g, e, m, sw, sp, su, sg, se, zw, zp, zu, zg, ze)
        y2, ynone = ms.QEmbedLayerNormalization(
            i, "", w, p, "", g, e, "", sw, sp, "", sg, se, zw, zp, "", zg, ze)"""
    random, weights = np.random.default_rng(0), {}
    for name, shape in {"w": (9, 12), "p": (6, 12), "u": (3, 12), "g": 12, "e": 12}.items():
        weights[name], weights[f"z{name}"] = noise(random, shape, dtype), noise(random, (), dtype)
        weights[f"s{name}"] = np.float32(random.uniform(0.001, 0.01))
    model = network("int32[b, s] i, int32[b, s] t, int32[b, s] m", body, **weights)
    check_onnx(model, grid(b=[0, 1, 3], s=[0, 1, 6]), ids)


def test_a_bias_and_a_gelu_join_the_product_before_them():
    body = "p = MatMul(x, w)  y = ms.BiasGelu(p, c)"
    assert len(kernel_calls(network("float[b, s, 8] x", body, w=(8, 8), c=(8,)))) == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('ms.FusedGemm<activation = "Mish">(x, x)', "activation = 'Mish' is not supported"),
        ('ms.FusedGemm<activation = "Elu">(x, x)', "Elu needs the attribute activation_alpha"),
        ('ms.FusedGemm<activation = "Relu", activation_beta = 1.0>(x, x)', "activation_beta"),
        ('ms.FusedConv<activation = "Clip">(x, x)', "'Clip' takes 2 activation_params"),
        ("ms.FusedMatMul<transBatchA = 1>(x, x)", "transBatchA"),
        ("ms.FusedMatMul<alpha = 1>(x, x)", "alpha must have the type FLOAT"),
        ("ms.BiasGelu(x, x)", r"the bias has shape \[4, 4\], expected \[4\]"),
        ("ms.SkipLayerNormalization(x, x, x)", "gamma has shape"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(onnx_model("float[4, 4] x", f"y = {body}"))
