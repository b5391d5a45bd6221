"""One step of k-means: each centre moves to the mean of the points that are nearest to it."""

import numpy as np

import anyshape
from anyshape import ops
from anyshape.te import Tensor


@anyshape.function
def kmeans_step(points: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    # The squared distances, less each point's own squared length, which changes no choice.
    distances = ops.sum(centres * centres, axis=1) - 2 * (points @ centres.T)
    labels = ops.argmin(distances, axis=1)
    sums = ops.zeros_like(centres).at[labels].add(points)
    counts = ops.zeros(centres.shape[0], ops.int64).at[labels].add(1)[:, None]
    return ops.where(counts > 0, sums / counts, centres), labels


if __name__ == "__main__":
    points = np.float32([[0, 0], [0, 2], [9, 9], [11, 9]])
    print(*kmeans_step(points, np.float32([[1, 1], [8, 8]])), sep="\n")
