"""The models in cases/. Each has a JSON file that lists runs, made in order on one compiled model.

The expected values are those on which ONNX Runtime and onnx.reference agree.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees

import anyshape

CASES = sorted((Path(__file__).parents[2] / "cases").glob("*.onnxtxt"))


def array(spec):
    return np.array(spec["data"], spec["dtype"]).reshape(spec["shape"])


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    model, kept = anyshape.compile(path), []
    # The second round shows whether writing into a result damaged the model.
    for run in json.loads(path.with_suffix(".json").read_text())["runs"] * 2:
        feeds = {name: array(spec) for name, spec in run["inputs"].items()}
        if "error" in run:
            with pytest.raises(anyshape.InputError):
                model.run(None, feeds)
            continue
        for got, spec in zip(model.run(None, feeds), run["outputs"], strict=True):
            assert_agrees(got, array(spec), 1e-5)
            got[...] = 1
            kept.append(got)
        for name, spec in run["inputs"].items():
            assert_agrees(feeds[name], array(spec))
    assert all((result == 1).all() for result in kept), "a later call overwrote a result"
