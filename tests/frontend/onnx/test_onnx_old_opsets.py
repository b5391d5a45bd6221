"""Ops whose meaning was another before opset 9."""

import numpy as np
import pytest
from tests.helpers.differential import floats
from tests.helpers.onnx_models import compare_onnx, onnx_model

import anyshape

SCANNED = "float[b, n] s, float[c, t, n] p, float[b, u] q"
BODY = """body = f (float[] v, float[] row, float number) => (w, r) {
    r = Mul(row, number) w = Sub(r, v) }"""


def batched_scan(lengths):
    body = f"y0, y1 = Scan<num_scan_inputs = 2, directions = [1, 0], {BODY}>({lengths}, s, p, q)"
    return onnx_model(SCANNED + ", int64[k] lengths" * (lengths == "lengths"), body, opset=8)


def feeds(batch, steps, width):
    return {"s": floats(batch, width), "p": floats(batch, steps, width), "q": floats(batch, steps)}


def test_scan_takes_each_item_of_a_batch():
    model = compare_onnx(batched_scan('""'), [feeds(3, 5, 2), feeds(1, 1, 1)], 1e-6, threads=1)
    assert [y.shape for y in model(**feeds(0, 5, 2))] == [(0, 2), (0, 5, 2)]
    assert [y.shape for y in model(**feeds(3, 0, 2))] == [(3, 2), (3, 0, 2)]


def test_scan_stops_at_each_length():
    given = feeds(3, 5, 2) | {"lengths": np.array([2, 5, 1])}
    model = compare_onnx(batched_scan("lengths"), [given], 1e-6, threads=1)
    states, rows = model(**given | {"lengths": np.array([0, 0, 0])})
    assert (states.tolist(), rows.tolist()) == (given["s"].tolist(), np.zeros((3, 5, 2)).tolist())
    for change, reason in (
        ({"lengths": np.array([2, 6, 1])}, "a length is more"),
        ({"lengths": np.array([2, -1, 1])}, "negative"),
        ({"lengths": np.array([2, 5])}, "sequence_lens has shape"),
        ({"p": floats(2, 5, 2)}, "differ in batch size"),
        ({"p": floats(3, 6, 2)}, "differ in length"),
    ):
        with pytest.raises(anyshape.InputError, match=reason):
            model(**given | change)
