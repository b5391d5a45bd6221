"""Counts values in equal bins from `low` to `high`. Those outside, and NaNs, are left out."""

import numpy as np

import anyshape
from anyshape import ops
from anyshape.te import Tensor


@anyshape.function
def histogram(x: Tensor, bins: int, low: float, high: float) -> Tensor:
    place = ops.astype((x - low) * (bins / (high - low)), ops.int32)
    is_inside = (x >= low) & (x <= high)
    # As in NumPy, the last bin has both its edges. One more takes what is outside.
    index = ops.where(is_inside, ops.minimum(place, bins - 1), bins)
    return ops.zeros(bins + 1, ops.int64).at[index].add(1)[:bins]


if __name__ == "__main__":
    print(histogram(np.float32([0.1, 0.2, 0.6, 1.0, 7.0]), bins=4, low=0.0, high=1.0))
