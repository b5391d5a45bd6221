"""The likeliest states of a hidden Markov model, from log-probabilities."""

import numpy as np

import anyshape
from anyshape import ops
from anyshape.te import Tensor


@anyshape.function
def viterbi(
    start: Tensor, transition: Tensor, emission: Tensor, observed: Tensor
) -> tuple[Tensor, Tensor]:
    def forward(scores: Tensor, symbol: Tensor) -> tuple[Tensor, Tensor]:
        ways = scores[:, None] + transition
        return ops.max(ways, axis=0) + emission[:, symbol], ops.argmax(ways, axis=0)

    def backward(state: Tensor, came_from: Tensor) -> tuple[Tensor, Tensor]:
        return came_from[state], state

    scores, came_from = ops.scan(forward, start + emission[:, observed[0]], observed[1:])
    first, rest = ops.scan(backward, ops.argmax(scores), came_from, reverse=True)
    return ops.concat([first[None], rest]), ops.max(scores)


if __name__ == "__main__":
    transition, emission = np.log([[0.7, 0.3], [0.4, 0.6]]), np.log([[0.9, 0.1], [0.2, 0.8]])
    print(*viterbi(np.log([0.6, 0.4]), transition, emission, np.array([0, 0, 1, 1])))
