"""The examples run, and give the right answers."""

import runpy
import sys

import numpy as np
import pytest
from tests.helpers.support import EXAMPLES

import anyshape


def test_the_demo(capsys):
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert output.count("off NumPy by") == 10
    assert "[257, 1031] -> [257, 2062]" in output
    assert "InputError: v has shape [2, 6, 8], expected [batch, keys, d]" in output
    assert "keys is 5, from axis 1 of k" in output


def test_collatz():
    model = anyshape.compile(EXAMPLES / "collatz.mlir")
    for start in (1, 6, 27, 837_799):
        expected = [start]
        while (last := expected[-1]) > 1:
            expected.append(3 * last + 1 if last % 2 else last // 2)
        assert model(start).tolist() == expected


def test_sentence_similarity(minilm_path, capsys, monkeypatch):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    script = str(EXAMPLES / "sentence_similarity.py")
    example = runpy.run_path(script)
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(example["REPOSITORY"], "tokenizer.json"))
    except Exception as error:  # The client raises many kinds, by version and by cause.
        pytest.skip(f"cannot download the tokenizer: {type(error).__name__}")
    monkeypatch.setattr(sys, "argv", [script])
    example["main"]()
    lines = capsys.readouterr().out.splitlines()

    # One sentence at a time, so that the reference has no padding to get wrong.
    tokenizer = tokenizer.compile()
    session, vectors = onnxruntime.InferenceSession(minilm_path), {}
    for sentence in example["SENTENCES"]:
        ids = np.array([tokenizer.encode(sentence, padding=None).ids])
        feeds = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        mean = session.run(None, feeds)[0][0].mean(axis=0)
        vectors[sentence] = mean / np.linalg.norm(mean)
    assert len(lines) == 10
    for line in lines:
        score, pair = line.split(maxsplit=1)
        first, second = pair.split("  |  ")
        assert float(score) == pytest.approx(vectors[first] @ vectors[second], abs=1e-3)
