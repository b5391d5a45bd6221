"""Whole models go out through `-t linalg`, and agree with ONNX Runtime."""

import models
import onnxruntime
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.upstream import RUNNERS

from anyshape.tools import opt

FEEDS = {
    "minilm": [models.encoder_feeds(2, 7), models.encoder_feeds(1, 1)],
    "resnet50": [models.image_feeds(2, 33, 47), models.image_feeds(1, 64, 64)],
    "distilgpt2": [models.decoder_feeds(2, 3, 5), models.decoder_feeds(1, 4, 0)],
}


@pytest.mark.slow
@pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)
@pytest.mark.parametrize("name", FEEDS)
def test_a_model(name, runner, tmp_path, request):
    path = (
        request.getfixturevalue("minilm_path") if name == "minilm" else models.exported_path(name)
    )
    if name != "minilm" and not path.exists():
        pytest.skip(f"run `python benchmarks/models.py {name}` first")
    written = tmp_path / "model.mlir"
    assert opt.main([str(path), "-t", "linalg", "-o", str(written)]) == 0
    model, session = runner(written), onnxruntime.InferenceSession(path)
    written.unlink()
    for feeds in FEEDS[name]:
        for got, want in zip(model(*feeds.values()), session.run(None, feeds), strict=True):
            assert_agrees(got, want, 1e-4)
