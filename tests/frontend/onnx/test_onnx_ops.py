"""The basic converters, with symbolic sizes, against ONNX Runtime."""

import numpy as np
import pytest
from tests.helpers.differential import grid, ordinary, small
from tests.helpers.onnx_models import check_onnx, each, onnx_model

RUNS = [*grid(n=(0, 1, 3), m=(0, 1, 19), k=(1, 5)), {"n": 2, "m": 3, "k": 0}]
FILLED = grid(n=(1, 3), m=(1, 19), k=(1, 5))
BOX = "float[n, m, k] x"


def reductions(attribute, operand=""):
    """ReduceSum took its axes as an input before the others did."""
    names = ["ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum"]
    return "\n".join(f"y{name} = {name}<{attribute}>(x{operand})" for name in names)


def nonzero(random, shape, dtype):
    values = ordinary(random, shape, dtype) >> 20
    return np.where(values == 0, 3, values).astype(dtype) if dtype.kind in "iu" else values


# The model, the sizes to run it at, and optionally how its inputs are filled.
MODELS = {
    "unary": (
        onnx_model(
            "float[n, m] x",
            each(
                "Neg Abs Floor Ceil Sqrt Exp Log Erf Tanh Sin Cos Relu Sigmoid Reciprocal Identity",
                "x",
            ),
        ),
        RUNS,
    ),
    "binary": (
        onnx_model(
            "float[n, 1, k] a, float[m, k] b",
            each("Add Sub Mul Div Pow Equal Less Greater LessOrEqual GreaterOrEqual", "a, b"),
        ),
        RUNS,
        small,
    ),
    "variadic": (
        onnx_model(
            "float[n, 1] a, float[m] b, float c", each("Max Min Sum", "a, b, c") + " y = Max(a)"
        ),
        RUNS,
    ),
    "logic": (
        onnx_model(
            "bool[n, m] a, bool[m] b, int64[n, 1] c, int64 d",
            each("And Or Xor Equal", "a, b") + " y0 = Not(a) y1 = Where(b, c, d)",
        ),
        RUNS,
    ),
    "integer_division": (
        onnx_model(
            "int32[n, m] a, int32[m] b, uint32[m] c, uint32[n, 1] d",
            "y0 = Div(a, b) y1 = Mod(a, b) y2 = Mod<fmod = 1>(a, b) y3 = Mod(c, d) y4 = Div(c, d)",
        ),
        RUNS,
        nonzero,
    ),
    "powers_and_casts": (
        onnx_model(
            "float[m] x, int64[m] e",
            "y0 = Pow(x, e) y1 = Pow(x, #2) y2 = Cast<to = 6>(x) y3 = Cast<to = 9>(x)"
            " y4 = Cast<to = 11>(e) y5 = Cast<to = 1>(x) y6 = Cast<to = 2>(e)",
        ),
        RUNS,
        small,
    ),
    "reductions_by_attribute": (onnx_model(BOX, reductions("axes = [0, -1]"), 11), FILLED),
    "reductions_by_input": (onnx_model(BOX, reductions("keepdims = 0", ", [1]")), FILLED),
    "reductions_of_everything": (onnx_model(BOX, reductions("keepdims = 1")), FILLED),
    "reductions_of_nothing": (
        onnx_model(BOX, reductions("noop_with_empty_axes = 1", ", []")),
        FILLED,
    ),
    "reductions_of_integers": (
        onnx_model("int32[n, k] x", reductions("keepdims = 0", ", [1]")),
        FILLED,
        small,
    ),
    "matmul": (
        onnx_model(
            f"{BOX}, float[k, m] w, float[k] v",
            "y0 = MatMul(x, w) y1 = MatMul(x, v) y2 = MatMul(v, w)",
        ),
        FILLED,
    ),
    "gemm": (
        onnx_model(
            "float[n, k] a, float[k, m] b, float[m] row, float[m, 1] column, float c",
            """y0 = Gemm(a, b)
            y1 = Gemm<alpha = 0.5, beta = -2.0>(a, b, row)
            y2 = Gemm<transA = 1, transB = 1>(b, a, column)
            y3 = Gemm<transB = 1>(a, a, c)
            y4 = Gemm<beta = 0.0>(a, b, row)""",
        ),
        RUNS,
    ),
    "softmax": (onnx_model(BOX, "y0 = Softmax(x) y1 = Softmax<axis = 1>(x)"), RUNS),
    "softmax_over_flattened_axes": (
        onnx_model(BOX, "y0 = Softmax(x) y1 = Softmax<axis = 0>(x) y2 = Softmax<axis = -1>(x)", 11),
        RUNS,
    ),
    "constants": (
        onnx_model(
            BOX,
            """y0 = Constant<value = int8[2] {1, -2}>()
            y1 = Constant<value_float = 1.5>()
            y2 = Constant<value_floats = [1.5, 2.0]>()
            y3 = Identity([])
            y4 = Shape(x) y5 = Shape<start = -2, end = 9>(x) y6 = Shape<start = 2, end = 1>(x)
            y7 = Size(x)
            y8 = ConstantOfShape(y4)
            y9 = ConstantOfShape<value = int64[1] {7}>(y5)
            ya = ConstantOfShape<value = bool[1] {1}>([2, 3])
            yb = ConstantOfShape<value = int64[1] {7}>(y6)""",
        ),
        RUNS,
    ),
    "ranges": (
        onnx_model(
            BOX,
            """s = Shape(x) a = Gather(s, #0) b = Gather(s, #1)
            y0 = Range(#0, b, #1) y1 = Range(a, b, #3)
            y2 = Range(b, #-2, #-2) y3 = Range(#5, #1, #1)""",
        ),
        RUNS,
    ),
    "expand": (
        onnx_model(
            f"{BOX}, float[m, 1] c",
            "s = Shape(x) y0 = Expand(c, s) y1 = Expand(x, [2, 1, 1, 1]) y2 = Expand(s, [2, 1])",
        ),
        RUNS,
    ),
    "reshape": (
        onnx_model(
            BOX,
            """y0 = Reshape(x, [0, -1]) y1 = Reshape(x, [-1]) y2 = Reshape(x, [0, 0, 1, -1])
            s = Shape(x) backwards = Gather(s, [2, 1, 0]) y3 = Reshape(x, backwards)""",
        ),
        FILLED,
    ),
    "reshape_to_nothing": (
        onnx_model(
            BOX,
            """s = Shape(x) y0 = Reshape(x, s) y1 = Reshape(x, [0, 0, 0, 1])
            backwards = Gather(s, [2, 1, 0]) y2 = Reshape<allowzero = 1>(x, backwards)""",
        ),
        RUNS,
    ),
    "axes": (
        onnx_model(
            BOX,
            """y0 = Flatten(x) y1 = Flatten<axis = 0>(x) y2 = Flatten<axis = 3>(x)
            y3 = Flatten<axis = -1>(x) y4 = Unsqueeze(x, [-1, 1]) y5 = Squeeze(y4, [1])
            y6 = Transpose(x) y7 = Transpose<perm = [1, 0, 2]>(x) y8 = Squeeze([4])""",
        ),
        RUNS,
    ),
    "axes_as_attributes": (
        onnx_model(
            BOX,
            """y0 = Unsqueeze<axes = [0, 4]>(x) y1 = Squeeze<axes = [4]>(y0)
            y2 = Slice<starts = [1, -3], ends = [1000, -1], axes = [0, 1]>(x)
            y3 = Slice<starts = [1], ends = [2]>(x)""",
            9,
        ),
        RUNS,
    ),
    "concat_and_gather": (
        onnx_model(
            f"{BOX}, float[n, k, k] z",
            """y0 = Concat<axis = 1>(x, z, x) y1 = Concat<axis = -1>(x, x) y2 = Concat<axis = 0>(x)
            y3 = Gather<axis = -1>(x, [0, -1]) y4 = Gather<axis = 2>(x, #-1)""",
        ),
        RUNS[:-1],
    ),
    "slice": (
        onnx_model(
            BOX,
            """first = Shape<end = 1>(x) last = Shape<start = 2>(x) back = Neg(last)
            either = Sub(first, last)
            y0 = Slice(x, [1], [9223372036854775807], [1])
            y1 = Slice(x, [-1], [-9223372036854775808], [1], [-1])
            y2 = Slice(x, [-100], [-200], [1], [-2])
            y3 = Slice(x, [0, -7], [-1, 2147483647], "", [2, 3])
            y4 = Slice(x, first, last, [1])
            y5 = Slice(x, back, [100], [1])
            y6 = Slice(x, either, [0], [1], [-3])
            y7 = Slice(x, [2], either, [-2])
            y8 = Slice(x, [2], [100], [1], [9223372036854775807])""",
        ),
        RUNS,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name):
    check_onnx(*MODELS[name])
