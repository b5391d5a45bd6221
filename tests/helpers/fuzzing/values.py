"""Floats that are not well behaved. Normal ones hide an error that leaks between elements."""

import numpy as np


def _outliers(random, array, reach):
    places = random.integers(array.size, size=random.integers(1, 4))
    array.flat[places] *= 10**reach


def _zeros(random, array, reach):
    """Half of the elements, as after a ReLU, or all but a slab, as in a padded batch."""
    if random.random() < 0.3:
        array[array < 0] = 0
        return
    rows = np.moveaxis(array, random.integers(array.ndim), 0)
    rows[random.integers(len(rows)) :] = 0


def _wide_range(random, array, reach):
    """Each element, or each slice, has a magnitude of its own."""
    shape = [size if random.random() < 0.5 else 1 for size in array.shape]
    array *= 10 ** random.uniform(-reach, reach / 2, shape)


def _offset(random, array, reach):
    """A mean that dwarfs the spread, which a variance taken in one pass loses."""
    array += abs(array).max() * 10 ** (reach / 2)


FLAWS = [_outliers, _outliers, _zeros, _zeros, _wide_range, _wide_range, _offset]


def roughen(random, array, dtype, flaw):
    """Changes an f64 array in place, and keeps it within the range of `dtype`."""
    if array.ndim and array.size:
        flaw(random, array, 2.5 if dtype == np.float16 else random.choice([3.0, 6.0]))


def on_a_grid(random, shape, low, high):
    """Floats that rounding in blocks of 32 along the last axis leaves as they are.

    A block holds the integers from `low` to `high` times a power of two, and `low` is among them.
    """
    *outer, depth = shape
    codes = random.integers(low, high, shape, endpoint=True)
    for start in range(0, depth, 32):
        codes[..., random.integers(start, min(start + 32, depth))] = low
    blocks = [*outer, -(-depth // 32)]
    scales = 2.0 ** random.integers(-12, -3, blocks) * random.choice([1, 1, 1, -1, -1, 0], blocks)
    return (codes * scales.repeat(32, -1)[..., :depth]).astype(np.float32)
