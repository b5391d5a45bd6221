"""Attention within each sequence of a batch whose tokens lie end to end, with no padding."""

import numpy as np

import anyshape
from anyshape import ops
from anyshape.te import Tensor


@anyshape.function
def ragged_attention(q: Tensor, k: Tensor, v: Tensor, offsets: Tensor) -> Tensor:
    spans_all = (offsets[0] == 0) & (offsets[-1] == q.shape[1])
    ops.check(spans_all & ops.all(ops.diff(offsets) >= 0), "the offsets must rise from 0 to tokens")

    def attend(i: Tensor, out: Tensor) -> Tensor:
        own = slice(offsets[i], offsets[i + 1])
        return out.at[:, own].set(ops.attention(q[:, own], k[:, own], v[:, own]))

    return ops.fori_loop(0, offsets.shape[0] - 1, attend, ops.zeros_like(q))


if __name__ == "__main__":
    x = np.float32([[[1, 0], [0, 1], [5, 5]]])
    print(ragged_attention(x, x, x, np.array([0, 2, 3])))
