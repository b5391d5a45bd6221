"""Small programs with weights of each kind that is packed, for tests of other machines."""

import numpy as np
from tests.helpers.onnx_models import each, network, onnx_model

import anyshape
from anyshape import ops

DEPTH, WIDTH = 96, 77
"""A matrix of fewer than 4096 elements would be neither quantised nor kept narrow."""


def _random(seed):
    return np.random.default_rng(seed)


def product():
    """One f32 product, for `quantize=` to round."""
    return network(f"float[n, {DEPTH}] x", "y = MatMul(x, w)", w=(DEPTH, WIDTH))


def four_bit_product(accuracy):
    """With an `accuracy` of 4, the activations are rounded to bytes too."""
    sizes = f"K = {DEPTH}, N = {WIDTH}, bits = 4, block_size = 32, accuracy_level = {accuracy}"
    codes = _random(1).integers(0, 256, (WIDTH, DEPTH // 32, 16), np.uint8)
    scales = _random(2).uniform(0.01, 0.03, WIDTH * DEPTH // 32).astype(np.float32)
    body = f"y = ms.MatMulNBits<{sizes}>(x, w, s)"
    return network(f"float[n, {DEPTH}] x", body, w=codes, s=scales)


def byte_product():
    weights = _random(3).integers(-128, 128, (DEPTH, WIDTH), np.int8)
    return network(f"int8[n, {DEPTH}] x", "y = MatMulInteger(x, w)", w=weights)


def byte_convolution():
    """Unsigned bytes with a zero point, where Arm's dot product takes only signed ones."""
    weights = _random(7).integers(0, 256, (21, 24, 3, 3), np.uint8)
    body = "y = ConvInteger<pads = [1, 1, 1, 1]>(x, w, zero)"
    return network("uint8[1, 24, h, w_] x", body, w=weights, zero=np.uint8(9))


def half_product():
    weights = (_random(4).standard_normal((DEPTH, WIDTH)) / 8).astype(np.float16)
    body = "wide = Cast<to = 1>(w) y = MatMul(x, wide)"
    return network(f"float[n, {DEPTH}] x", body, w=weights)


def convolutions():
    """The first is worth Winograd's transform, which the initializer computes."""
    body = """a = Conv<pads = [1, 1, 1, 1]>(x, w)
              b = Relu(a)
              y = Conv<strides = [2, 2]>(b, v)"""
    return network("float[1, 64, h, w_] x", body, w=(64, 64, 3, 3), v=(24, 64, 1, 1))


def encoder():
    """A layer of a transformer, with four heads of 16."""
    heads = (
        f"{name}0 = MatMul(x, w{name}) {name}1 = Reshape({name}0, [0, 0, 4, 16])"
        f" {name} = Transpose<perm = [0, 2, {axes}]>({name}1)"
        for name, axes in [("q", "1, 3"), ("k", "3, 1"), ("v", "1, 3")]
    )
    body = f"""{" ".join(heads)}
        scores = MatMul(q, k) scaled = Mul(scores, quarter) weights = Softmax(scaled)
        heads = MatMul(weights, v) rows = Transpose<perm = [0, 2, 1, 3]>(heads)
        joined = Reshape(rows, [0, 0, 64]) sum = Add(joined, x)
        normal = LayerNormalization(sum, gain) wide = MatMul(normal, up) bent = Erf(wide)
        narrow = MatMul(bent, down) y = Add(narrow, normal)"""
    square, gain = np.float32(_random(5).standard_normal((3, 64, 64)) / 8), np.ones(64, np.float32)
    weights = dict(zip(("wq", "wk", "wv"), square, strict=True), up=(64, 256), down=(256, 64))
    return network("float[b, s, 64] x", body, quarter=np.float32(0.25), gain=gain, **weights)


MATHS = {
    **{name.title(): getattr(np, name) for name in ("tan", "sinh", "cosh", "floor", "ceil")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "tanh")},
    "Round": np.rint,
}


def maths():
    """What may call the C library: `MATHS` of `x`, and then a remainder of each float type."""
    body = each(" ".join(MATHS), "x")
    for type in (11, 1, 10):
        body += f""" a{type} = Cast<to = {type}>(x) b{type} = Mul(a{type}, a{type})
                     y{type} = Mod<fmod = 1>(a{type}, b{type})"""
    return onnx_model("double[n] x", f"{body} y = Round(a1)")


MIX = _random(6).integers(-3, 4, (8, 24)).astype(np.float32)


def with_state():
    @anyshape.function("f32[n, 8]", "f32[past, 24]", state={"seen": 1})
    def remember(x, seen):
        seen = ops.concat([seen, x @ ops.asarray(MIX)], axis=0)
        return ops.sum(seen, axis=0), seen

    return remember


WITH_EXTERN = """
relax.func @main(%x: f32[n]) -> f32[n] {
  %a = relax.constant [1.0, 2.0] : f32[2]
  %s = relax.sum %a axes [0] : (f32[2]) -> f32[]
  %t = relax.call_packed "negative"(%x) : (f32[n]) -> f32[n]
  %y = relax.mul %t, %s : (f32[n], f32[]) -> f32[n]
  relax.return %y : f32[n]
}"""
