"""How symbols get their values: a first appearance binds a symbol, and later ones check it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import UNKNOWN, Condition, Dim, Symbol
from anyshape.dialects.types import Shaped, leaves


class ChecksResults(OpTrait):
    """The op's result types are matched against its results at run time.

    Such an op may bind a numbered unknown. Any other op's result types follow from its operands.
    """


@dataclass(frozen=True)
class Solution:
    """`slope * symbol + rest` is known, and so is `rest`."""

    symbol: Symbol
    slope: int
    rest: Dim
    observed: Dim | None
    """That sum as it is written in a type. If it is from a constraint instead, it is 0."""


def matched_dims(types: Sequence[Attribute]) -> list[Dim]:
    """The dimensions that a match of `types` sees. What a cell holds is matched when it is read."""
    shapes = (leaf.dims or () for leaf in leaves(types) if isinstance(leaf, Shaped))
    return [dim for shape in shapes for dim in shape if dim != UNKNOWN]


def solve(
    dims: Sequence[Dim], bound: Collection[Symbol], constraints: Iterable[Condition] = ()
) -> list[Solution]:
    """Finds each symbol of `dims` that is not yet `bound`, in an order that works."""
    solved = {
        dim.symbol: Solution(dim.symbol, 1, Dim.of(0), dim)
        for dim in dims
        if dim.symbol and dim.symbol not in bound
    }
    equations: list[tuple[Dim, Dim | None]] = [(dim, dim) for dim in dims if not dim.symbol]
    equations += [(c.lhs - c.rhs, None) for c in constraints if c.relation == "=="]

    def unsolved(dim: Dim) -> list[Symbol]:
        return [symbol for symbol in dim.symbols if symbol not in bound and symbol not in solved]

    progress = True
    while progress:
        progress = False
        for equation, observed in equations:
            missing = unsolved(equation)
            line = equation.linear_in(missing[0]) if len(missing) == 1 else None
            if line is not None and line[0].constant:
                solved[missing[0]] = Solution(missing[0], line[0].constant, line[1], observed)
                progress = True
    for dim in dims:
        if missing := unsolved(dim):
            raise VerifyException(
                f"cannot solve {dim} for {' and '.join(map(str, missing))}; a symbol must appear"
                f" on its own somewhere, or in a form such as 2 * {missing[0]} + 1"
            )
    return list(solved.values())
