"""Random ops. An element is a hash of a seed, a count of draws and its own position.

The seed and the count come from the call's context through a built-in, which is an effect: no pass
folds it or merges two of them.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

from xdsl.dialects.builtin import StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, flat_index
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.calls import RANDOM_STATE, RANDOM_STATE_TYPE
from anyshape.dialects.relax.reductions import converted
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import float_type, integer, named_type
from anyshape.frontend.onnx.node import Node, Results, converts
from anyshape.library.broadcasting import pointwise, resolved
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.reductions import extreme_position, require_elements
from anyshape.library.value import Value, scalar

_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def _split_mix(start: Expr, position: Expr) -> Expr:
    """The output of the SplitMix64 generator at `position`."""
    bits = start + (position + 1) * _STEP
    for shift, multiplier in _ROUNDS:
        bits = call("xor", bits, call("shr", bits, shift)) * multiplier
    return call("xor", bits, call("shr", bits, 31))


def _uniform(node: Node, shape: Sequence[Dim], dtype: DType) -> te.Tensor:
    """A new draw of numbers strictly between 0 and 1: f64s for f64, and otherwise f32s."""
    dims = resolved(shape)
    draw = build.append(relax.CallDpsOp(StringAttr(RANDOM_STATE), [], [RANDOM_STATE_TYPE]))
    state = build.tensor(Value(RANDOM_STATE_TYPE, ssa=draw.results[0]))
    seed = state[0]
    if "seed" in node.attributes:
        seed = te.const(int.from_bytes(struct.pack(">d", node.attributes["seed"])), DType.ui64)
    key = te.compute([], lambda: _split_mix(seed, state[1]))
    key = build.tensor(build.compute("key", key))
    result, whole, bits = (
        (DType.f64, DType.i64, 52) if dtype is DType.f64 else (DType.f32, DType.i32, 23)
    )

    def element(*at: Dim) -> Expr:
        noise = _split_mix(key[()], te.cast(te.Index(flat_index(at, dims)), DType.ui64))
        return (te.cast(te.cast(call("shr", noise, 64 - bits), whole), result) + 0.5) * 2.0**-bits

    return te.compute(dims, element, "uniform")


def _float_result(node: Node) -> tuple[Sequence[Dim], DType]:
    """From the attributes, or for the ops that end in Like, from the input."""
    dtype = float_type(node, "dtype", node.inputs[0].dtype if node.inputs else DType.f32)
    if node.inputs:
        return node.inputs[0].shape, dtype
    if min(sizes := node.attributes["shape"], default=0) < 0:
        raise VerifyException(f"the shape {sizes} has a negative size")
    return [Dim.of(size) for size in sizes], dtype


@converts("RandomUniform", "RandomUniformLike")
def _random_uniform(node: Node) -> Value:
    shape, dtype = _float_result(node)
    low, high = node.attributes["low"], node.attributes["high"]
    unit = _uniform(node, shape, dtype)

    def element(*at: Dim) -> Expr:
        value = te.cast(low * (1 - unit[at]) + high * unit[at], dtype)
        # Rounding must not leave the range, or reach its open end.
        is_inside = call("and", call("le", low, value), call("lt", value, high))
        return call("select", is_inside, value, low) if low <= high else value

    return build.compute(node.op_type.lower(), te.compute(unit.shape, element))


@converts("RandomNormal", "RandomNormalLike")
def _random_normal(node: Node) -> Value:
    """By the Box-Muller transform."""
    shape, dtype = _float_result(node)
    mean, scale = node.attributes["mean"], node.attributes["scale"]
    u, v = _uniform(node, shape, dtype), _uniform(node, shape, dtype)

    def element(*at: Dim) -> Expr:
        radius = call("sqrt", -2 * call("log", u[at]))
        return te.cast(mean + scale * radius * call("cos", math.tau * v[at]), dtype)

    return build.compute(node.op_type.lower(), te.compute(u.shape, element))


@converts("Bernoulli", since=15)
def _bernoulli(node: Node) -> Value:
    (p,) = node.inputs
    unit = _uniform(node, p.shape, p.dtype)
    chance = converted(build.tensor(p), unit.dtype)
    outcome = te.compute(unit.shape, lambda *at: call("lt", unit[at], chance[at]), "outcome")
    return build.compute(
        node.op_type.lower(), converted(outcome, named_type(node, "dtype", p.dtype))
    )


@converts("Multinomial", since=7)
def _multinomial(node: Node) -> Value:
    """The class whose log-probability is the highest, once each has had Gumbel noise added."""
    (x,), samples = node.inputs, integer(node, "sample_size", least=0, default=1)
    require_shape("the input", x, [None, None])
    if (dtype := named_type(node, "dtype", DType.i32)) not in (DType.i32, DType.i64):
        raise VerifyException(f"it makes i32 or i64, not {dtype}")
    unit = _uniform(node, [x.shape[0], Dim.of(samples), x.shape[1]], x.dtype)
    logits = converted(build.tensor(x), unit.dtype)

    def score(*at: Dim) -> Expr:
        return logits[at[0], at[2]] - call("log", -call("log", unit[at]))

    scores = te.compute(unit.shape, score, "score")
    require_elements(scores, 2)
    return build.compute(node.op_type.lower(), converted(extreme_position("max", scores, 2), dtype))


@converts("Dropout", since=7)
def _dropout(node: Node) -> Results:
    x, mode = node.inputs[0], node.optional(2)
    if mode is None or (mode.is_fixed and not any(mode.integers("training_mode"))):
        type = relax.TensorType.of(x.shape, DType.i1 if node.opset >= 10 else x.dtype)
        return [
            x,
            build.compute(node.op_type.lower(), te.full(type, 1)) if node.wants(1) else None,
        ][: len(node.wanted)]
    given = build.reshape(node.optional(1) or scalar(0.5, DType.f32), [])

    def in_effect(is_training: Expr, ratio: Expr) -> Expr:
        return call("select", is_training, te.cast(ratio, x.dtype.computed), 0)

    def is_valid(ratio: Expr) -> Expr:
        return call("and", call("le", 0, ratio), call("lt", ratio, 1))

    def scaled(x: Expr, is_kept: Expr, ratio: Expr) -> Expr:
        return te.cast(te.widened(x) * (te.cast(is_kept, ratio.dtype) / (1 - ratio)), x.dtype)

    ratio = pointwise(node.op_type.lower(), in_effect, build.reshape(mode, []), given)
    build.require_true(
        pointwise(node.op_type.lower(), is_valid, ratio), "the ratio must be in [0, 1)"
    )
    mask = build.elementwise(
        "le", ratio, build.compute(node.op_type.lower(), _uniform(node, x.shape, x.dtype))
    )
    return [pointwise(node.op_type.lower(), scaled, x, mask, ratio), mask][: len(node.wanted)]
