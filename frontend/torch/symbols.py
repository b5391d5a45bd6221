"""torch's symbols, and the SymPy expressions in which it writes sizes and guards."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from anyshape.dialects.dim import Dim, equal, format_dims
from anyshape.frontend.torch import numbers
from anyshape.frontend.torch.errors import UnsupportedError
from anyshape.frontend.torch.numbers import OPERATIONS, Number
from anyshape.library.builder import build
from anyshape.library.value import BEYOND_ANY_SIZE, Value

_CLASSES = {
    "floordiv": "FloorDiv CleanDiv",
    "mod": "PythonMod",
    "pow": "PowByNatural FloatPow",
    "truediv": "IntTrueDiv FloatTrueDiv",
    "float": "ToFloat",
    "trunc": "TruncToInt",
    "floor": "FloorToInt",
    "ceil": "CeilToInt ceiling",
    "round": "RoundToInt",
    "pos": "Identity",
    "ite": "Where",
    "eq": "Equality",
    "ne": "Unequality",
    "lt": "StrictLessThan",
    "le": "LessThan",
    "gt": "StrictGreaterThan",
    "ge": "GreaterThan",
}
_OPERATION_OF = {kind: name for name, kinds in _CLASSES.items() for kind in kinds.split()}
"""For the classes that are not called after their operation."""


def expr_of(number: Any) -> Any:
    """Gives the SymPy expression of a SymInt or one of its kin, and a literal as it is."""
    return number.node.expr if hasattr(number, "node") else number


def is_size(number: Any) -> bool:
    """Tells whether torch knows that a symbolic integer is not negative."""
    return isinstance(number, torch.SymInt) and statically_known_true(number >= 0)


@dataclass
class Symbols:
    """What each symbol stands for in one graph."""

    values: dict[sympy.Basic, Number] = field(default_factory=dict)

    def copy(self) -> Symbols:
        return Symbols(dict(self.values))

    def knows(self, expr: Any) -> bool:
        if not isinstance(expr, sympy.Basic) or expr in self.values:
            return True
        return all(symbol in self.values for symbol in expr.free_symbols)

    def bind(self, expr: Any, value: Number) -> None:
        """Learns a symbol from the first value that has it."""
        if isinstance(expr, sympy.Symbol):
            self.values.setdefault(expr, value)

    def number(self, expr: Any) -> Number:
        if not isinstance(expr, sympy.Basic):
            return expr
        if expr not in self.values:
            self.values[expr] = self._evaluated(expr)
        return self.values[expr]

    def _evaluated(self, expr: Any) -> Number:
        if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
            return bool(expr)
        if expr.is_Number:
            return int(expr) if expr.is_Integer else float(expr)
        if expr.is_Piecewise:
            *cases, (last, _) = expr.args
            result = self.number(last)
            for then, condition in reversed(cases):
                result = OPERATIONS["ite"](self.number(condition), self.number(then), result)
            return result
        kind = type(expr).__name__
        name = _OPERATION_OF.get(kind, kind.removeprefix("OpaqueUnaryFn_").lower())
        if name not in OPERATIONS:
            raise UnsupportedError(f"the size {expr}")
        operands = [self.number(x) for x in expr.args]
        if expr.is_Pow and expr.exp.is_negative:
            operands[0] = OPERATIONS["float"](operands[0])
        return OPERATIONS[name](*operands)

    def size(self, size: Any) -> Dim:
        return numbers.size(self.number(expr_of(size)), signed=False)

    def require_range(self, expr: Any, lower: Any, upper: Any) -> None:
        """Checks the bounds that are finite."""
        number = self.number(expr)
        shown = number if isinstance(number, Dim) else expr
        for name, sign, bound in (("ge", ">=", lower), ("le", "<=", upper)):
            if bound.is_Integer and abs(bound) < BEYOND_ANY_SIZE:
                reason = f"the program needs {shown} {sign} {bound}"
                numbers.require(OPERATIONS[name](number, int(bound)), reason)

    def settled(self, x: Value, shape: Any) -> Value:
        """Gives `x` in the shape that torch has found for it, on which its graph relies."""
        exprs, facts = [expr_of(size) for size in shape], build.facts
        if len(exprs) != len(x.shape):
            return build.reshape(x, map(self.size, exprs))
        for expr, own in zip(exprs, x.shape, strict=True):
            self.bind(expr, own)
        pairs = zip(exprs, x.shape, strict=True)
        sizes = [self.size(expr) if self.knows(expr) else own for expr, own in pairs]
        if all(
            own == size or (size.constant is None and facts.resolve(own) == facts.resolve(size))
            for own, size in zip(x.shape, sizes, strict=True)
        ):
            return x
        reason = f"torch has traced {format_dims(x.shape)} as {format_dims(sizes)}"
        for own, size in zip(x.shape, sizes, strict=True):
            build.require(equal(own, size), reason)
        return build.reshape(x, sizes)
