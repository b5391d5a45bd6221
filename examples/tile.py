"""Repeats each row of a matrix, whatever its size."""

import numpy as np

import anyshape
from anyshape import te


@anyshape.function("f32[n, m]")
def tile(x: te.Tensor) -> te.Tensor:
    n, m = x.shape
    return te.compute((n, 2 * m), lambda i, j: x[i, j % m], name="y")


if __name__ == "__main__":
    print(tile.module)
    print(tile(np.float32([[1, 2, 3], [4, 5, 6]])))
