"""Reads an expression, however it is split into stages and in whichever order it scales."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import permutations

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, product
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.types import Dims

MOST_STEPS = 16
"""How deep a search goes. No idiom is deeper, and a kernel's expression may be huge."""
TOLERANCE = 5e-3
"""A constant may have been rounded to 16 bits."""
_LARGEST_EPSILON = 1e-2
_MOST_SUMMED_AXES = 4


@dataclass(frozen=True)
class Idiom:
    name: str
    inputs: tuple[te.Expr, ...]
    """What it is applied to, without its weights and constants."""


@dataclass
class Factors:
    """A number times powers of expressions."""

    coefficient: float = 1
    powers: dict[te.Expr, float] = field(default_factory=dict[te.Expr, float])

    def with_power(self, power: float) -> list[te.Expr]:
        return [base for base, found in self.powers.items() if found == power]


@dataclass(frozen=True)
class Sum:
    loops: Loops
    element: te.Expr

    @staticmethod
    def of(node: te.Expr) -> Sum | None:
        """Takes sums that are directly nested as one."""
        loops: list[tuple[Axis, Dim]] = []
        while isinstance(node, te.Reduce) and node.reducer == "sum":
            loops.append((node.axis, node.extent))
            node = node.element
        return Sum(tuple(loops), node) if loops else None


class Reader:
    """Looks from one stage into those that it reads."""

    def __init__(self, stage: te.Tensor) -> None:
        assert stage.body is not None
        self.axes = stage.axes
        self.extents = {a: n for a, n in zip(stage.axes, stage.shape, strict=True) if n != 1}
        # A broadcast reads an axis of size 1 at 0, and other ops read it at their own index.
        self.body = stage.body.substitute({a: Dim.of(0) for a in {*self.axes} - {*self.extents}})
        self._definitions: dict[te.Expr, te.Expr] = {}

    def definition(self, node: te.Expr) -> te.Expr:
        """Gives what computes `node`, past loads of stages and casts among floats."""
        found = self._definitions.get(node, node)
        while True:
            match found:
                case te.Cast(value=value) if found.dtype.is_float and value.dtype.is_float:
                    found = value
                case te.Load(te.Tensor(axes=axes, body=te.Expr() as body), indices):
                    found = _OneStage().expand(body, dict(zip(axes, indices, strict=True)), {})
                case _:
                    self._definitions[node] = found
                    return found

    def operands(self, primitive: str, node: te.Expr) -> tuple[te.Expr, ...]:
        """Gives the operands of `node` if it applies `primitive`, and else none."""
        found = self.definition(node)
        return found.args if isinstance(found, te.Call) and found.primitive == primitive else ()

    def are_same(self, a: te.Expr, b: te.Expr) -> bool:
        return self.definition(a) is self.definition(b)

    def is_parameter(self, node: te.Expr) -> bool:
        """Whether it is a constant, or a few steps from arguments that are broadcast."""
        if node.axes and node.axes >= self.extents.keys():
            return False
        pending = [node]
        for _ in range(MOST_STEPS):
            found = self.definition(pending.pop())
            if isinstance(found, te.Binder):
                return False
            pending += found.children
            if not pending:
                return True
        return False

    def factors(self, node: te.Expr) -> Factors:
        """Takes a product apart. It stops under a root, and drops a divisor's epsilon."""
        result, pending = Factors(), [(node, 1.0)]
        steps = 0
        while pending:
            node, power = pending.pop()
            node = self.definition(self._without_epsilon(node) if power < 0 else node)
            steps += 1
            match node:
                case te.Const(value=value) if value > 0 and abs(power) == 1:
                    result.coefficient *= value if power > 0 else 1 / value
                case te.Call() if power % 1 or steps > MOST_STEPS:
                    result.powers[node] = result.powers.get(node, 0) + power
                case te.Call("mul", (a, b)):
                    pending += [(a, power), (b, power)]
                case te.Call("div", (a, b)):
                    pending += [(a, power), (b, -power)]
                case te.Call("sqrt", (a,)):
                    pending.append((a, power / 2))
                case te.Call("pow", (a, te.Const(value=exponent))):
                    pending.append((a, power * exponent))
                case _:
                    result.powers[node] = result.powers.get(node, 0) + power
        return result

    def mean(self, node: te.Expr) -> Sum | None:
        """Gives the sum, if `node` divides one by the number of its terms."""
        factors = self.factors(node)
        above, below = factors.with_power(1), factors.with_power(-1)
        sizes = [size for divisor in below if (size := self._size(divisor)) is not None]
        if len(above) != 1 or len(sizes) != len(factors.powers) - 1:
            return None
        if (total := Sum.of(above[0])) is None:
            return None
        left = product(extent for _, extent in total.loops).divided_exactly(product(sizes))
        if left is None or left.constant is None:
            return None
        is_mean = math.isclose(left.constant * factors.coefficient, 1, rel_tol=TOLERANCE)
        return total if is_mean else None

    def rows(self, total: Sum) -> Iterator[tuple[set[Axis], te.Expr]]:
        """Yields the axes of the stage that `total` may sweep, each with the term at those."""
        fixed = {axis: Dim.of(0) for axis, extent in total.loops if extent == 1}
        loops = [(axis, extent) for axis, extent in total.loops if extent != 1]
        lengths = {extent for _, extent in loops}
        candidates = [
            axis
            for axis, extent in self.extents.items()
            if extent in lengths and axis not in total.element.axes
        ]
        if len(loops) > _MOST_SUMMED_AXES:
            return
        for axes in permutations(candidates, len(loops)):
            pairs = list(zip(loops, axes, strict=True))
            if all(extent == self.extents[own] for (_, extent), own in pairs):
                values = {swept: own.dim for (swept, _), own in pairs}
                yield set(axes), total.element.substitute(fixed | values)

    def _without_epsilon(self, node: te.Expr) -> te.Expr:
        for value, small in permutations(self.operands("add", node), 2):
            small = self.definition(small)
            if isinstance(small, te.Const) and 0 <= small.value <= _LARGEST_EPSILON:
                return value
        return node

    def _size(self, node: te.Expr) -> Dim | None:
        while isinstance(node, te.Cast):
            node = self.definition(node.value)
        return node.value if isinstance(node, te.Index) else None


class _OneStage(Inliner):
    """Expands a body, and leaves the stages that it reads as loads."""

    def element(self, tensor: te.Tensor, indices: Dims) -> te.Expr:
        return tensor[indices]
