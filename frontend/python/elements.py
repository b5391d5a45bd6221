"""The read of one element, inside `te.compute` or a serial kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.frontend.python.bodies import inlined_body
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.methods import ArrayLike
from anyshape.frontend.python.operands import as_expr
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import as_dim, is_size
from anyshape.frontend.python.tensor import Tensor
from anyshape.library.slicing import from_start


def is_one_index(item: object) -> bool:
    if isinstance(item, Tensor | np.ndarray):
        return not item.ndim
    return is_size(item) or isinstance(item, Scalar)


def position_of(x: ArrayLike, axis: int, item: Any) -> Dim | te.Expr:
    """Reads one index. A constant or a value may count from the end, but not one made of sizes."""
    position = te.Index(as_dim(item)) if is_size(item) else as_expr(item)
    if position.dtype.kind not in "iu":
        raise error(f"an index is an integer, but {item!r} is {position.dtype}; use astype")
    if isinstance(position, te.Const):
        position = te.Index(as_dim(int(position.value), "an index"))
    if not isinstance(position, te.Index):
        return position
    at = position.value
    # A negative argument of a function without types is such a size.
    counts_back = at.interval()[1] <= 0 or x.trace.imitates_tensors
    if counts_back and at.constant is None and not at.axes:
        return from_start(at, x.dims[axis])
    return x.position(axis, at)


def looked_up(
    x: ArrayLike, items: Sequence[Any], read: Callable[[list[Dim], list[Dim]], te.Expr]
) -> te.Expr:
    """Calls `read` with an index for each of `items`, and with those that stand for values."""
    positions = [position_of(x, axis, item) for axis, item in enumerate(items)]
    # `compute` makes the names unique, and until then equal reads are one expression.
    found = {i: Axis(f"p{i}#") for i, p in enumerate(positions) if isinstance(p, te.Expr)}
    indices = [p if isinstance(p, Dim) else found[i].dim for i, p in enumerate(positions)]
    expr = read(indices, [axis.dim for axis in found.values()])
    for i, position in reversed(list(enumerate(positions))):
        if isinstance(position, te.Expr):
            expr = te.Lookup(found[i], x.dims[i], True, position, expr)
    return expr


def element(x: Tensor, indices: Sequence[Dim], checked: Sequence[Dim] = ()) -> te.Expr:
    """The element at `indices`, of which some may be known to be `checked`."""
    if x.array is not None and all(at.constant is not None for at in indices):
        return as_expr(x.array[tuple(at.offset for at in indices)])
    if x.is_inlined:
        return inlined_body(x, indices, checked)
    return te.Load(x.source, tuple(indices))
