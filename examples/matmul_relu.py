"""A matrix product and a ReLU as tensor expressions. They become one register-tiled kernel."""

import numpy as np

import anyshape
from anyshape import te


@anyshape.function("f32[n, d]", "f32[d, m]")
def matmul_relu(a: te.Tensor, b: te.Tensor) -> te.Tensor:
    (n, d), (_, m) = a.shape, b.shape
    k = te.reduce_axis(d, name="k")
    c = te.compute((n, m), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")
    return te.compute((n, m), lambda i, j: te.maximum(c[i, j], 0), name="relu")


if __name__ == "__main__":
    print(matmul_relu(np.float32([[1, 2], [-3, 1]]), np.float32([[1, 0, 2], [0, 1, 2]])))
