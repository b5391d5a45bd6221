"""What an ONNX graph should give, and how far from that rounding can take a right answer.

Nodes are run by `onnx.reference`, `definitions.py` or `composites.py`. Most have one right result.
Those in `ROUNDED` are computed in f64, and allowed a backward error: the exact result, for operands
that are each a few units in the last place off. Running the graph again with such errors drawn at
random shows how far each element can move, whatever cancels or is amplified on its way.
Every allowance follows from the element's own inputs, so an outlier excuses no error elsewhere.
"""

import math
from functools import lru_cache, partial

import ml_dtypes
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from tests.helpers.fuzzing.composites import COMPOSITES
from tests.helpers.fuzzing.definitions import DEFINITIONS, is_float, windows

OPSET = 21
_ULPS = 8
"""docs/accuracy.md allows no function more than 7."""
_WINOGRAD_ERROR = 2e-6
"""Relative to the largest input of the window times the largest weight of the filter."""
_TRIALS = 32
_HALVES = (np.float16, ml_dtypes.bfloat16)

_FUNCTIONS = "Exp Log Sin Cos Tanh Sigmoid Erf Atan Asinh Softsign LeakyRelu Pow Mean Sum"
_FORMULAS = "Gelu Softplus Elu Selu Mish HardSigmoid HardSwish"
"""ONNX defines these by formulas such as `1 + erf(x)`, whose error does not shrink with them."""
_SUMS = """ReduceSum ReduceMean ReduceProd ReduceL1 ReduceL2 ReduceSumSquare CumSum Softmax MatMul
    Gemm Einsum Conv ConvTranspose AveragePool GlobalAveragePool LayerNormalization
    InstanceNormalization BatchNormalization LpNormalization LogSoftmax ReduceLogSumExp Resize
    RNN GRU LSTM DFT"""
ROUNDED = {*_FUNCTIONS.split(), *_FORMULAS.split(), *_SUMS.split()}


def attributes_of(node):
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def evaluate(graph, values, noise=None):
    """`values`, and all those that the graph defines. `noise` draws the rounding errors."""
    values = {**{t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}, **values}
    for node in graph.node:
        values.update(zip(node.output, results_of(node, values, noise), strict=False))
    return values


def results_of(node, values, noise=None):
    operands = [values[name] if name else None for name in node.input]
    if control := _CONTROL.get(node.op_type):

        def call(graph, *arguments):
            names = (item.name for item in graph.input)
            inner = evaluate(graph, values | dict(zip(names, arguments, strict=True)), noise)
            return [inner[item.name] for item in graph.output]

        return control(call, *operands, **attributes_of(node))
    dtype = next((x.dtype for x in operands if x is not None and is_float(x.dtype)), None)
    with np.errstate(all="ignore"):
        if node.op_type in ("Cast", "CastLike"):
            return _exact(node, [_widened(operands[0]), *operands[1:]])
        operands = list(map(_widened, operands))
        if node.op_type == "QuantizeLinear":
            # The reference would overflow an int32, where ONNX says to saturate.
            limit = 2**20 * operands[1].max(initial=0)
            operands[0] = operands[0].clip(-limit, limit)
        if composite := COMPOSITES.get(node.op_type):
            results = composite(partial(_plain_op, noise), *operands, **attributes_of(node))
            return [_narrowed(y, dtype) for y in _listed(results)]
        is_rounded = node.op_type in ROUNDED and is_float(operands[0].dtype)
        results = _rounded(node, operands, noise) if is_rounded else _exact(node, operands)
        return [_narrowed(y, dtype) for y in results]


def _plain_op(noise, kind, *operands, **attributes):
    values = {f"x{i}": x for i, x in enumerate(operands)}
    names = [name if x is not None else "" for name, x in values.items()]
    return results_of(onnx.helper.make_node(kind, names, ["y"], **attributes), values, noise)[0]


class _Half(np.ndarray):
    """A 16-bit result. The next node reads the f32 of which it is a cast."""

    unrounded = None


def _widened(x):
    if x is None or x.dtype not in _HALVES:
        return x
    unrounded = getattr(x, "unrounded", None)
    return np.asarray(x, np.float32) if unrounded is None else unrounded


def _narrowed(y, dtype):
    if dtype is None or dtype not in _HALVES or y.dtype != np.float32:
        return y
    with np.errstate(all="ignore"):
        half = np.asarray(y).astype(dtype).view(_Half)
    half.unrounded = np.asarray(y)
    return half


def _exact(node, operands):
    if definition := DEFINITIONS.get(node.op_type):
        results = definition(*operands, **attributes_of(node))
    else:
        feeds = dict(zip(node.input, operands, strict=True))
        results = _reference(node.SerializeToString()).run(None, feeds)
    return _listed(results)


def _listed(results):
    return [np.asarray(x) for x in (results if isinstance(results, list) else [results])]


@lru_cache(256)
def _reference(node):
    return ReferenceEvaluator(onnx.NodeProto.FromString(node), opsets={"": OPSET})


def _rounded(node, operands, noise):
    dtype = operands[0].dtype
    operands = [x if x is None or not is_float(x.dtype) else x.astype(float) for x in operands]
    results = _exact(node, operands)
    if noise is not None:
        limits = np.finfo(np.float64 if dtype == np.float64 else np.float32)
        error = float(limits.eps) * (_ULPS + _terms(node, operands, results[0]) / 2)
        floor = _absolute_error(node, operands, dtype, error) + float(limits.smallest_normal)

        def moved(x, relative, absolute=0):
            if x is None or x.dtype != np.float64:
                return x
            step = noise.uniform(-1, 1, x.shape) * (abs(x) * relative + absolute)
            return np.where(np.isfinite(x), x + step, x)

        kept = 1 if node.op_type in ("Resize", "Pow") else len(operands)
        operands[:kept] = [moved(x, error) for x in operands[:kept]]
        last = float(ml_dtypes.finfo(dtype).eps) / 2
        results = [moved(y, error + last, floor) for y in _exact(node, operands)]
        if node.op_type in ("LayerNormalization", "InstanceNormalization"):
            results[0] += error * _shift_of_mean(node, *operands[:2], noise)
    return [y.astype(dtype) for y in results]


def _shift_of_mean(node, x, scale, noise):
    """A rounded mean moves a whole row one way, which no error in the operands can do."""
    given = attributes_of(node)
    if node.op_type == "InstanceNormalization":
        given["axis"], scale = 2, scale.reshape(-1, *[1] * (x.ndim - 2))
    if not x.size:
        return 0
    rows = {"axis": tuple(range(given["axis"] % x.ndim, x.ndim)), "keepdims": True}
    size = abs(x).mean(**rows) / np.sqrt(x.var(**rows) + given["epsilon"])
    return np.nan_to_num(noise.uniform(-1, 1, size.shape) * size * scale, posinf=0, neginf=0)


def _terms(node, operands, result):
    """A sum of n terms, in any order, is the exact sum of terms that are n / 2 ulp off."""
    x = operands[0]
    if node.op_type in ("Conv", "ConvTranspose"):
        return operands[1].size / max(result.shape[1], 1)
    if node.op_type in (*_FUNCTIONS.split(), *_FORMULAS.split(), "Resize", "DFT"):
        return 0
    return max(x.size / max(result.size, 1), *x.shape, 1)


def _absolute_error(node, operands, dtype, error):
    """What each element may be off by, however small it is."""
    (x, w), kind = (*operands, None)[:2], node.op_type
    x = np.nan_to_num(abs(x), posinf=0)
    if kind in _FORMULAS.split():
        return error * (1 + x)
    if kind in ("LogSoftmax", "ReduceLogSumExp"):
        return error
    if kind in ("RNN", "GRU", "LSTM"):
        return error * (1 + x.max((0, 2), initial=0)[:, None])
    if kind == "ReduceL2":
        return math.sqrt(np.finfo(dtype).smallest_normal)  # Its squares underflow.
    if kind == "DFT":
        return 64 * np.finfo(float).eps * x.sum((int(operands[2]), -1), keepdims=True)
    if kind in ("Conv", "ConvTranspose") and dtype != np.float64:
        return _winograd_error(node, x, w)
    return 0


def _winograd_error(node, x, w):
    """Only a wide 3 x 3 convolution, with no stride or dilation, may take that algorithm."""
    window = {name: value for name, value in attributes_of(node).items() if name != "group"}
    steps = {*window.get("strides", [1]), *window.get("dilations", [1])}
    if w.shape[2:] != (3, 3) or min(w.shape[:2]) < 32 or steps != {1}:
        return 0
    if node.op_type == "ConvTranspose":
        if max(window["pads"]) > 2:
            return 0
        # It is a convolution, with the padding that it does not cut off.
        w, window["pads"] = w.swapaxes(0, 1), [2 - pad for pad in window["pads"]]
    inputs = windows(x.max(1, keepdims=True), 0, **window).max((-2, -1))
    weights = abs(w).max((1, 2, 3))[:, None, None]
    return _WINOGRAD_ERROR * inputs * weights * math.sqrt(w[0].size) / 8


def _if(call, condition, then_branch, else_branch):
    return call(then_branch if condition else else_branch)


def _loop(call, trips, goes_on, *carried, body):
    iterations = []
    while len(iterations) < trips and (goes_on is None or goes_on):
        goes_on, *results = call(body, np.array(len(iterations)), np.array(True), *carried)
        carried, rows = results[: len(carried)], results[len(carried) :]
        iterations.append(rows)
    return [*carried, *_stacked(iterations, len(body.output) - 1 - len(carried))]


def _scan(call, *operands, body, num_scan_inputs, scan_input_directions):
    carried, scanned, iterations = operands[:-num_scan_inputs], operands[-num_scan_inputs:], []
    scanned = [
        [_narrowed(np.asarray(row), x.dtype) for row in _widened(x)[:: -1 if back else 1]]
        for x, back in zip(scanned, scan_input_directions, strict=False)
    ]
    for items in zip(*scanned, strict=True):
        results = call(body, *carried, *items)
        carried, rows = results[: len(carried)], results[len(carried) :]
        iterations.append(rows)
    return [*carried, *_stacked(iterations, len(body.output) - len(carried))]


def _stacked(iterations, count):
    """After no iterations, ONNX does not say what shape they have, and this raises."""
    stacks = (np.stack([_widened(rows[i]) for rows in iterations]) for i in range(count))
    return [_narrowed(stack, iterations[0][i].dtype) for i, stack in enumerate(stacks)]


_CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}


def disagreement(graph, feeds, results, wanted):
    """Describes a result that rounding cannot explain, if there is one."""
    named = dict(zip((item.name for item in graph.output), results, strict=True))
    return unexplained(named, wanted, partial(evaluate, graph, feeds))


def unexplained(results, wanted, trial):
    """The same for arrays by name. `trial(noise)` computes them with rounding errors."""
    spans = {}
    for name, got in results.items():
        want = np.asarray(wanted[name])
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if got.tobytes() != want.tobytes():
            spans[name] = _Span(got, want)
    noise = np.random.default_rng(0)
    for _ in range(_TRIALS):
        if not (spans := {name: span for name, span in spans.items() if span.outside.any()}):
            return None
        values = trial(noise)
        for name, span in spans.items():
            span.admit(np.asarray(values[name]))
    return next((f"{name}{span}" for name, span in spans.items() if span.outside.any()), None)


class _Span:
    """The values that the trials gave each element, and as much again on either side."""

    def __init__(self, got, want):
        self.got, self.want = got, want
        self.low = self.high = want.astype(float)
        self.outside = np.ones(got.shape, bool)
        self.admit(want)

    def admit(self, trial):
        with np.errstate(all="ignore"):
            got, other = self.got.astype(float), trial.astype(float)
            self.low, self.high = np.fmin(self.low, other), np.fmax(self.high, other)
            width = self.high - self.low
            is_near = (width > 0) & (self.low - width <= got) & (got <= self.high + width)
            # Between the two infinities lies the 0 * inf of a factor that may round to zero.
            is_near |= np.isnan(got) & (self.low == -np.inf) & (self.high == np.inf)
            is_same = (self.got == trial) | (np.isnan(got) & np.isnan(other))
        self.outside = self.outside & ~(is_near | is_same)

    def __str__(self):
        at = tuple(map(int, np.argwhere(self.outside)[0]))
        return (
            f"{list(at)} is {self.got[at]}, not {self.want[at]}"
            f" ({self.low[at]} to {self.high[at]});"
            f" {self.outside.sum()} of {list(self.got.shape)} are wrong"
        )
