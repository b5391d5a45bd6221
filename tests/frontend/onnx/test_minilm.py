"""all-MiniLM-L6-v2 as published, compiled once."""

import numpy as np
import pytest
from tests.helpers.onnx_models import reference

import anyshape


@pytest.fixture(scope="module")
def model(minilm_path):
    return anyshape.compile(minilm_path, threads=2)


@pytest.fixture(scope="module")
def oracle(minilm_path):
    return reference(minilm_path)


def tokens(batch, length, kept=None):
    """`kept` is each sentence's length before padding."""
    random, shape = np.random.default_rng([batch, length]), (batch, length)
    mask = np.arange(length) < np.array(kept or [length] * batch, int)[:, None]
    return {
        "input_ids": random.integers(0, 30522, shape) * mask,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": random.integers(0, 2, shape),
    }


def largest_difference(model, oracle, feeds):
    (got,), (want,) = model.run(None, feeds), oracle.run(None, feeds)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    return np.abs(got - want).max()


@pytest.mark.parametrize(
    "sizes", [(1, 1), (1, 16), (3, 77, [77, 40, 5]), (8, 128), (1, 512)], ids=str
)
def test_agrees_with_onnx_runtime(model, oracle, sizes):
    assert largest_difference(model, oracle, tokens(*sizes)) < 1e-4


@pytest.mark.parametrize("sizes", [(0, 5), (2, 0)])
def test_no_tokens(model, sizes):
    assert model(**tokens(*sizes)).shape == (*sizes, 384)


GOOD = tokens(2, 8)
BAD_CALLS = {
    "token id": (
        GOOD | {"input_ids": np.full((2, 8), 40000)},
        ["word_embeddings/Gather", "40000", "30522"],
    ),
    "length": (tokens(1, 513), ["/embeddings/Add", "512", "sequence_length is 513"]),
    "rank": (
        GOOD | {"input_ids": GOOD["input_ids"][0]},
        ["input_ids", "rank 1", "[batch_size, sequence_length]"],
    ),
    "dtype": (
        GOOD | {"attention_mask": np.ones((2, 8), np.float32)},
        ["attention_mask", "float32", "int64"],
    ),
    "too few": ({"input_ids": GOOD["input_ids"]}, ["attention_mask", "token_type_ids", "3"]),
    "too many": (GOOD | {"extra": GOOD["input_ids"]}, ["4 arguments", "takes 3"]),
    "symbols": (
        GOOD | {"attention_mask": np.ones((2, 9), np.int64)},
        ["attention_mask", "[2, 9]", "sequence_length is 8", "input_ids"],
    ),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_is_explained_and_the_next_one_works(model, oracle, name):
    feeds, mentions = BAD_CALLS[name]
    with pytest.raises(anyshape.InputError) as caught:
        model(*feeds.values())
    assert [part for part in mentions if part not in str(caught.value)] == [], caught.value
    assert largest_difference(model, oracle, GOOD) < 1e-4
