"""Runs a program with NumPy, by turning the text of each stage into Python.

Every value is an f64 that holds a whole number, and every axis is an array that broadcasts against
the others. A read that is out of range gives NaN, which spreads to whatever needs that element.
"""

import re
from functools import partial

import numpy as np
from tests.helpers.random_te.program import Reshape

DTYPES = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}
_LARGEST_EXACT = 2**24
_EXTENT = r"((?:[^,()]|\((?:[^()]|\([^()]*\))*\))+)"
_TO_PYTHON = [
    (rf"\b(sum|max)\((\w+) in {_EXTENT},", r"\1_over(\3, lambda \2:"),
    (rf"\b(lookup|guard)\((\w+) = (.+?) in {_EXTENT},", r"\1(\3, \4, lambda \2:"),
    (r"\[\]", "[()]"),
    ("%", ""),
    (" mod ", " % "),
    (" floordiv ", " // "),
]


class TooLargeError(Exception):
    """The run would take too long, or its numbers are too large for every type to hold."""


def shape_of(tensor, sizes):
    return [eval(size, {}, sizes) for size in tensor.shape]


def random_elements(tensor, sizes, generator):
    """Small numbers, or valid positions if there are any."""
    low, high = -2, 3
    if tensor.indexes:
        high = max(eval(tensor.indexes, {}, sizes), 1)
        low = -high if tensor.wraps else 0
    return generator.integers(low, high, shape_of(tensor, sizes)).astype(DTYPES[tensor.dtype])


class _Readable:
    def __init__(self, array):
        self.array = np.asarray(array, np.float64)

    def __getitem__(self, at):
        at = at if isinstance(at, tuple) else (at,)
        # Any index that is out of range goes to one more element, which is NaN.
        padded = np.pad(self.array, (0, 1), constant_values=np.nan) if at else self.array
        pairs = zip(at, self.array.shape, strict=True)
        return padded[tuple(np.where((i >= 0) & (i < n), i, n).astype(int) for i, n in pairs)]


class Oracle:
    def __init__(self, sizes, most_points):
        self.sizes, self.most_points = sizes, most_points
        self.grid = []
        """The extents of the axes in scope. Each new one goes first, as broadcasting has it."""

    def run(self, program, inputs):
        """Each tensor's elements, by its name."""
        arrays = dict(inputs)
        for step in program.steps:
            shape = shape_of(step, self.sizes)
            if isinstance(step, Reshape):
                arrays[step.name] = arrays[step.source.name].reshape(shape)
            else:
                arrays[step.name] = self._stage(step, shape, arrays)
        return arrays

    def _stage(self, stage, shape, arrays):
        self._enter(shape)
        code = stage.body
        for pattern, replacement in _TO_PYTHON:
            code = re.sub(pattern, replacement, code)
        names = self._functions() | self.sizes | {x: _Readable(a) for x, a in arrays.items()}
        names |= zip(stage.axes, np.indices(shape, np.float64, sparse=True), strict=True)
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._exact(eval(code, names)), shape)

    def _functions(self):
        return dict.fromkeys([*DTYPES, "index"], np.float64) | {
            "min": np.minimum,
            "max": np.maximum,
            "maximum": lambda a, b: np.maximum(self._exact(a), self._exact(b)),
            "exp": np.exp,
            "when": np.where,
            "sum_over": partial(self._reduce, np.add, 0),
            "max_over": partial(self._reduce, np.maximum, -np.inf),
            "lookup": lambda at, n, body: self._guard(np.where(at < 0, at + n, at), n, body),
            "guard": self._guard,
        }

    def _enter(self, grid):
        if np.prod(np.maximum(grid, 1), dtype=float) > self.most_points:
            raise TooLargeError
        self.grid = grid

    def _exact(self, values):
        if (np.isfinite(values) & (np.abs(values) >= _LARGEST_EXACT)).any():
            raise TooLargeError
        return values

    def _reduce(self, combine, identity, extent, body):
        outer, count = self.grid, int(np.max(extent, initial=0))
        self._enter([count, *outer])
        axis = np.arange(count, dtype=np.float64).reshape([count] + [1] * len(outer))
        elements = np.where(axis < extent, body(axis), identity)
        self.grid = outer
        # Then no order of the terms has a partial result that rounds.
        self._exact(combine.reduce(np.abs(elements), initial=0))
        return combine.reduce(elements, initial=identity)

    def _guard(self, position, extent, body):
        is_valid = (position >= 0) & (position < extent)
        return np.where(is_valid, body(np.where(is_valid, position, 0)), np.nan)
