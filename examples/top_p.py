"""Draws a token from the fewest likeliest ones whose probabilities add up to `p`."""

import numpy as np

import anyshape
from anyshape import ops
from anyshape.te import Tensor


@anyshape.function
def sample_top_p(logits: Tensor, p: float, seed: int) -> Tensor:
    order = ops.argsort(logits, descending=True)
    totals = ops.cumulative_sum(ops.softmax(logits)[order])
    nucleus = totals[: ops.searchsorted(totals, p) + 1]
    drawn = ops.random_uniform(high=nucleus[-1], seed=seed, dtype=totals.dtype)
    return order[ops.searchsorted(nucleus, drawn)]


if __name__ == "__main__":
    logits = np.log(np.float32([0.05, 0.5, 0.15, 0.3]))
    print([int(sample_top_p(logits, 0.75, seed)) for seed in range(10)])
