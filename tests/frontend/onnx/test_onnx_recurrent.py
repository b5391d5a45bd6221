"""RNN, GRU and LSTM with constant weights, at several lengths and batch sizes."""

import numpy as np
import onnx
import pytest
from tests.helpers.onnx_models import onnx_model, reference

import anyshape

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, HIDDEN = 5, 19
BOTH = 'direction = "bidirectional"'


def layer(op, attributes, operands, layout=0):
    count, rows = 2 if BOTH in attributes else 1, GATES[op] * HIDDEN
    state = f"float[b, {count}, {HIDDEN}]" if layout else f"float[{count}, b, {HIDDEN}]"
    types = {"x": f"float[{'b, t' if layout else 't, b'}, {WIDTH}]", "n": "int32[b]"}
    types |= {"h": state, "c": state}
    names = operands.replace(",", " ").split()
    settings = ", ".join(filter(None, [f"hidden_size = {HIDDEN}, layout = {layout}", attributes]))
    model = onnx_model(
        ", ".join(f"{types[name]} {name}" for name in names if name in types),
        f"y, yh{', yc' if op == 'LSTM' else ''} = {op}<{settings}>({operands})",
    )
    shapes = {"w": (rows, WIDTH), "r": (rows, HIDDEN), "bias": (2 * rows,), "p": (3 * HIDDEN,)}
    for name in shapes.keys() & names:
        array = np.random.default_rng(shapes[name]).uniform(-0.3, 0.3, (count, *shapes[name]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f4"), name))
    return model


def feeds_for(model, steps, batch):
    random, feeds = np.random.default_rng([steps, batch]), {}
    for item in model.graph.input:
        dims = item.type.tensor_type.shape.dim
        shape = [{"t": steps, "b": batch}.get(dim.dim_param, dim.dim_value) for dim in dims]
        feeds[item.name] = random.standard_normal(shape, np.float32)
    if "n" in feeds:
        feeds["n"] = (steps - np.arange(batch, dtype=np.int32)) % (steps + 1)
    return feeds


@pytest.mark.parametrize(
    ("op", "attributes", "operands"),
    [
        ("LSTM", "", "x, w, r"),
        ("LSTM", f"{BOTH}, clip = 0.4", "x, w, r, bias, n, h, c, p"),
        ("LSTM", 'direction = "reverse", input_forget = 1', "x, w, r, bias, , , c"),
        (
            "LSTM",
            f"""{BOTH}, activation_alpha = [0.3, 0.1, 0.9, 0.7], activation_beta = [0.4, 1.2],
                activations = ["HardSigmoid", "LeakyRelu", "Softsign", "Sigmoid", "ScaledTanh",
                               "Elu"]""",
            "x, w, r, bias",
        ),
        ("GRU", f"{BOTH}, clip = 0.5", "x, w, r, bias, n, h"),
        ("GRU", "linear_before_reset = 1", "x, w, r, bias, , h"),
        ("RNN", f'{BOTH}, activations = ["Relu", "Softplus"]', "x, w, r, bias, n, h"),
    ],
)
def test_agrees_with_onnx_runtime(op, attributes, operands):
    model = layer(op, attributes, operands)
    compiled, oracle = anyshape.compile(model, threads=2), reference(model)
    for steps, batch in [(1, 1), (3, 7), (20, 1)]:
        feeds = feeds_for(model, steps, batch)
        for got, want in zip(compiled.run(None, feeds), oracle.run(None, feeds), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-5, strict=True)
    for steps, batch in [(0, 2), (2, 0)]:
        y, last, *_ = compiled.run(None, feeds_for(model, steps, batch))
        assert y.shape == (steps, *last.shape)


def test_the_batch_may_come_first():
    operands = "x, w, r, bias, n, h, c"
    model, plain = layer("LSTM", BOTH, operands, layout=1), layer("LSTM", BOTH, operands)
    feeds = feeds_for(plain, 4, 3)
    y, *states = reference(plain).run(None, feeds)
    swapped = {name: x if name == "n" else x.swapaxes(0, 1) for name, x in feeds.items()}
    compiled = anyshape.compile(model, threads=1)
    want = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for got, expected in zip(compiled.run(None, swapped), want, strict=True):
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5, strict=True)
    for length in (5, -1):
        with pytest.raises(anyshape.InputError, match=r"y.*sequence_lens must be from 0 to the"):
            compiled.run(None, swapped | {"n": np.int32([1, length, 1])})


@pytest.mark.parametrize(
    ("attributes", "operands", "message"),
    [
        ('direction = "up"', "x, w, r", "direction is 'up'"),
        ('activations = ["Tanh"]', "x, w, r", "each direction needs 2 activations"),
        ('activations = ["Tanh", "Cube"]', "x, w, r", "there is no activation Cube"),
        ("", "x, r, r", "W has shape"),
    ],
)
def test_bad_nodes(attributes, operands, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(layer("GRU", attributes, operands))
