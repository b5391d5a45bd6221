"""Sorts, selections and what is built on them, at lengths that reach each algorithm."""

import numpy as np
import pytest
from tests.helpers.onnx_models import onnx_model, reference

import anyshape

RANDOM = np.random.default_rng(0)
TYPES = {
    "float": "f4",
    "double": "f8",
    "float16": "f2",
    "int8": "i1",
    "uint32": "u4",
    "int64": "i8",
}
LENGTHS = (0, 1, 2, 9, 96, 97, 256, 257, 1000, 4096, 9000)


def awkward(dtype, *shape):
    """Gives any bit patterns, and then only the extremes, and then numbers that are close."""
    dtype = np.dtype(dtype)
    yield RANDOM.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    if dtype.kind == "f":
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    yield RANDOM.choice(np.array(extremes, dtype), shape)
    yield RANDOM.integers(0, 5, shape).astype(dtype)


def ranks(x):
    return np.unique(x, return_inverse=True)[1].reshape(x.shape)


@pytest.mark.parametrize("name", TYPES)
def test_top_k_for_any_k(name):
    largest = name in ("float", "int8", "int64")
    body = f"values, y = TopK<axis = 0, largest = {largest:d}>(x, k)"
    model = anyshape.compile(onnx_model(f"{name}[n, b] x, int64[1] k", body), threads=2)
    for length in LENGTHS:
        for x in awkward(TYPES[name], length, 3):
            want = np.argsort(-ranks(x) if largest else ranks(x), 0, kind="stable")
            for k in {0, min(length, 1), length // 8, length * 2 // 3, length}:
                np.testing.assert_array_equal(model(x, np.array([k])), want[:k])


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(is_sorted):
    body = f"y0, y1, y2, y3 = Unique<sorted = {is_sorted}>(x)"
    model = anyshape.compile(onnx_model("float[n] x", body))
    for length in LENGTHS:
        for x in awkward("f4", length):
            _, firsts, groups, counts = np.unique(ranks(x), True, True, True)
            order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
            wanted = x[firsts[order]], firsts[order], np.argsort(order)[groups], counts[order]
            for got, want in zip(model(x), wanted, strict=True):
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("threshold", ["", ", least"])
def test_suppression_of_many_boxes(threshold):
    inputs = (
        "float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] iou, float[1] least"
    )
    source = onnx_model(inputs, f"y = NonMaxSuppression(boxes, scores, most, iou{threshold})")
    model, oracle = anyshape.compile(source, threads=2), reference(source)
    for count, most, least in ((1, 5, 2), (50, 50, 0), (700, 700, 0.4), (5000, 40, 0.1)):
        scores = RANDOM.integers(0, 1000, (2, 3, count)) / [[1000], [2100], [9000]]
        feeds = {
            "boxes": RANDOM.random((2, count, 4), np.float32),
            "scores": scores.astype("f4"),
            "most": np.array([most]),
            "iou": np.float32([0.4]),
            "least": np.float32([least]),
        }
        np.testing.assert_array_equal(model.run(None, feeds)[0], oracle.run(None, feeds)[0])
