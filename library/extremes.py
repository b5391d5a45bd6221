"""Where along an axis the largest or the smallest element is."""

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, minimum, product
from anyshape.dialects.relax.reductions import reduced, row_of
from anyshape.library.builder import build


def position_of_extreme(
    reducer: str,
    x: te.Tensor,
    axis: int,
    keep: bool = True,
    last: bool = False,
    may_be_empty: bool = False,
) -> te.Tensor:
    """The first position of the `max` or `min`, or the last. A NaN beats every number."""
    if not may_be_empty:
        results = product(size for other, size in enumerate(x.shape) if other != axis)
        build.require(at_most(minimum(results, 1), x.shape[axis]), f"axis {axis} is empty")
    extreme = reduced(reducer, x, [axis])

    def candidate(*at: Dim) -> te.Expr:
        is_it = te.call("eq", x[at], extreme[row_of([axis], at)])
        if x.dtype.is_float:
            is_it = te.call("or", is_it, te.call("ne", x[at], x[at]))
        return te.call("select", is_it, te.Index(at[axis]), -1 if last else te.Index(x.shape[axis]))

    return reduced("max" if last else "min", te.compute(x.shape, candidate, "where"), [axis], keep)
