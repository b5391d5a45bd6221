"""The five-point Laplacian, with zeros outside the grid."""

import numpy as np

import anyshape
from anyshape import te


@anyshape.function("f32[n, m]")
def laplacian(u: te.Tensor) -> te.Tensor:
    n, m = u.shape
    # A condition on indices guards the read under it, so no read needs a check at run time.
    p = te.compute(
        (n + 2, m + 2),
        lambda i, j: te.select((i >= 1) & (i <= n) & (j >= 1) & (j <= m), u[i - 1, j - 1], 0),
        name="padded",
    )
    return te.compute(
        (n, m),
        lambda i, j: p[i, j + 1] + p[i + 2, j + 1] + p[i + 1, j] + p[i + 1, j + 2] - 4 * u[i, j],
        name="laplacian",
    )


if __name__ == "__main__":
    print(laplacian(np.float32([[0, 0, 0], [0, 1, 0], [0, 0, 0]])))
