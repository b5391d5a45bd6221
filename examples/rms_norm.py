"""RMSNorm. Its three stages become one kernel that works a row at a time."""

import numpy as np

import anyshape
from anyshape import te

EPSILON = 1e-6


@anyshape.function("f32[n, d]", "f32[d]")
def rms_norm(x: te.Tensor, weight: te.Tensor) -> te.Tensor:
    n, d = x.shape
    k = te.reduce_axis(d, name="k")
    squares = te.compute((n,), lambda i: te.sum(x[i, k] * x[i, k], axis=k), name="squares")
    scale = te.compute((n,), lambda i: 1 / te.sqrt(squares[i] / d + EPSILON), name="scale")
    return te.compute((n, d), lambda i, j: x[i, j] * scale[i] * weight[j], name="y")


if __name__ == "__main__":
    print(rms_norm(np.float32([[3, 4], [1, 1]]), np.float32([1, 2])))
