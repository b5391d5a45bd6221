"""Calls out to a function with two outputs, and goes on with both."""

import numpy as np

import anyshape
from anyshape import ops, te


def sort_rows(x: np.ndarray, values: np.ndarray, order: np.ndarray) -> None:
    """The compiled function allocates the outputs, and passes them last."""
    order[...] = np.argsort(-x, axis=1, kind="stable")
    values[...] = np.take_along_axis(x, order, axis=1)


@anyshape.function("f32[n, m]", externs={"sort_rows": sort_rows})
def top_two(logits: te.Tensor) -> tuple[te.Tensor, te.Tensor]:
    values, order = ops.call_dps("sort_rows", logits, out=("f32[n, m]", "i64[n, m]"))
    return ops.softmax(values[:, :2]), order[:, :2]


if __name__ == "__main__":
    print(*top_two(np.float32([[1, 3, 2], [5, 4, 5]])), sep="\n")
