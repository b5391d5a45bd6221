"""One element of a tensor, as the function given to `te.compute` sees it."""

from __future__ import annotations

from typing import Any

import numpy as np

from anyshape.dialects import te
from anyshape.dialects.dim import Condition, Dim, at_most, equal
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.te.statements import Variable
from anyshape.dialects.te.syntax import MAX_DEPTH, ExprPrinter
from anyshape.frontend.python.sizes import readable
from anyshape.frontend.python.symbolic import OPERATIONS, Symbolic
from anyshape.frontend.python.trace import active_trace

_DEEPEST_SHOWN = 6


class Scalar(Symbolic):
    """A scalar expression, such as `A[i, k] * 2` or `i < n`."""

    def __init__(self, expr: te.Expr, is_weak: bool = False) -> None:
        self.expr = expr
        self.is_weak = is_weak
        """Made of Python numbers and sizes alone, so it takes the type of what it meets."""
        self.trace = active_trace()
        self.has_expired = False
        """Whether it was made in a block of a serial kernel that has ended."""
        if self.trace is not None and self.trace.serial is not None:
            self.trace.serial.watch(self)

    @property
    def variables(self) -> set[Variable]:
        """Those of a serial kernel that it reads."""
        return {load.source for load in self.expr.loads if isinstance(load.source, Variable)}

    @property
    def is_per_element(self) -> bool:
        """Whether it depends on an index, or on a variable of a serial kernel."""
        in_serial = self.trace is not None and self.trace.serial is not None
        return bool(self.expr.axes or self.has_expired or (in_serial and self.variables))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.expr.dtype.numpy

    def astype(self, dtype: DTypeSpec) -> Scalar:
        return OPERATIONS["astype"](self, dtype)

    def __bool__(self) -> bool:
        return bool(self.expr.value) if isinstance(self.expr, te.Const) else super().__bool__()

    def __float__(self) -> float:
        return float(self.expr.value) if isinstance(self.expr, te.Const) else super().__float__()

    def __int__(self) -> int:
        return int(self.expr.value) if isinstance(self.expr, te.Const) else self.__index__()

    def read_sizes(self, rank: int, what: str, signed: bool) -> list[Dim] | None:
        if rank or self.is_per_element or self.expr.dtype.kind not in "iu":
            return None
        return OPERATIONS["asarray"](self).read_sizes(rank, what, signed)

    def __str__(self) -> str:
        return self._text(self.expr.depth <= MAX_DEPTH)

    def __repr__(self) -> str:
        return self._text(self.expr.depth <= _DEEPEST_SHOWN)

    def _text(self, in_full: bool) -> str:
        if (condition := index_condition(self.expr)) is not None:
            return readable(condition)
        if not in_full:
            return f"<an expression of type {self.expr.dtype}>"
        return readable(ExprPrinter(_source_name, str).text(self.expr))

    def _note_refusal(self) -> None:
        if self.trace is not None:
            wanted = self.trace.wanted_as_constants
            wanted.update(load.source for load in self.expr.loads)
            wanted.update(s for node in self.expr.walk() for dim in node.dims for s in dim.symbols)

    def _description(self) -> str:
        return f"the value of {self!r}"


def _source_name(source: object) -> str:
    return "variable" if isinstance(source, Variable) else str(source)


def index_condition(expr: te.Expr) -> Condition | None:
    """What `expr` says, if it compares two indices or sizes."""
    match expr:
        case te.Call(primitive="eq", args=(te.Index(value=lhs), te.Index(value=rhs))):
            return equal(lhs, rhs)
        case te.Call(primitive="le", args=(te.Index(value=lhs), te.Index(value=rhs))):
            return at_most(lhs, rhs)
        case te.Call(primitive="lt", args=(te.Index(value=lhs), te.Index(value=rhs))):
            return at_most(lhs + 1, rhs)
        case _:
            return None


def choose(condition: te.Expr, then: te.Expr, otherwise: te.Expr) -> te.Expr:
    """A `select` whose conditions on indices become `when`s, which guard the reads under them."""
    if (on_indices := index_condition(condition)) is not None:
        return te.When(on_indices, then, otherwise)
    if isinstance(condition, te.Const):
        return then if condition.value else otherwise
    match condition if _decides_by_index(condition) else None:
        case te.Call(primitive="not", args=(inner,)):
            return choose(inner, otherwise, then)
        case te.Call(primitive="and" | "or" as joint, args=parts):
            first, second = sorted(parts, key=_decides_by_index, reverse=True)
            rest = choose(second, then, otherwise)
            return choose(first, rest, otherwise) if joint == "and" else choose(first, then, rest)
        case _:
            return te.call("select", condition, then, otherwise)


def _decides_by_index(condition: te.Expr) -> bool:
    if isinstance(condition, te.Call) and condition.primitive in ("and", "or", "not"):
        return condition.dtype is DType.i1 and any(map(_decides_by_index, condition.args))
    return isinstance(condition, te.Const) or index_condition(condition) is not None
