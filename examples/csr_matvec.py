"""A sparse matrix times a vector. Row `i` has the entries from `offsets[i]` to `offsets[i + 1]`."""

import numpy as np

import anyshape
from anyshape import te
from anyshape.te import Tensor


@anyshape.function
def csr_matvec(values: Tensor, columns: Tensor, offsets: Tensor, x: Tensor) -> Tensor:
    def row(i: te.Size) -> te.Scalar:
        k = te.reduce_axis((offsets[i], offsets[i + 1]))
        return te.sum(values[k] * x[columns[k]], axis=k)

    return te.compute(offsets.shape[0] - 1, row)


if __name__ == "__main__":
    matrix = np.float32([1, 2, 3]), np.int32([0, 2, 1]), np.int32([0, 2, 2, 3])
    print(csr_matvec(*matrix, np.float32([10, 20, 30])))
