"""The mean of each `width` values in a row, in time that does not depend on the width."""

import numpy as np

import anyshape
from anyshape import ops
from anyshape.te import Tensor


@anyshape.function
def moving_average(x: Tensor, width: int) -> Tensor:
    ops.check(width >= 1, "the width must be at least 1")
    totals = ops.cumulative_sum(x, dtype=ops.float64, include_initial=True)
    return ops.astype((totals[width:] - totals[:-width]) / width, x.dtype)


if __name__ == "__main__":
    print(moving_average(np.float32([1, 2, 6, 7, 2]), width=3))
