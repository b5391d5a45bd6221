"""Scalar `te` expressions that are sizes or conditions on sizes, and arithmetic that keeps them so.

An `i64` that stays a `Dim` can be a tensor's size, or an index that needs no check at each read.
"""

from __future__ import annotations

from anyshape.dialects import te
from anyshape.dialects.dim import (
    Condition,
    Dim,
    Facts,
    at_most,
    ceil_div,
    equal,
    maximum,
    minimum,
    not_zero,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.library.evaluation.elements import is_equal, is_less, on_sizes, toward_zero
from anyshape.library.evaluation.exactness import held
from anyshape.library.value import Exact

TRUE, FALSE = te.const(True, DType.i1), te.const(False, DType.i1)


def as_size(x: Expr) -> Dim | None:
    if isinstance(x, te.Index):
        return x.value
    return Dim.of(int(x.value)) if isinstance(x, te.Const) and x.dtype is DType.i64 else None


def of_size(size: Dim, dtype: DType = DType.i64) -> Expr:
    if size.constant is not None and dtype.limits[0] <= size.constant <= dtype.limits[1]:
        return te.const(size.constant, dtype)
    if dtype is DType.i1:
        return call("le", 1, te.Index(size))
    return te.cast(te.Index(size), dtype)


def as_condition(truth: Expr) -> Condition | None:
    """What a boolean says of sizes, if it speaks of nothing else."""
    match truth:
        case te.Const():
            return at_most(1, int(truth.value))
        case te.Call("eq" | "ne" | "lt" | "le" as name, (left, right)):
            a, b = as_size(left), as_size(right)
            if a is None or b is None:
                return None
            if name in ("lt", "le"):
                return at_most(a + 1 if name == "lt" else a, b)
            return equal(a, b) if name == "eq" else not_zero(a - b)
        case te.Call("not", (operand,)):
            condition = as_condition(operand)
            return condition and opposite(condition)
        case te.Call("and" | "or" as name, (left, right)):
            first, second = as_condition(left), as_condition(right)
            either = minimum if name == "and" else maximum
            return first and second and at_most(0, either(_slack(first), _slack(second)))
        case _:
            return None


def opposite(condition: Condition) -> Condition:
    return condition.negated() or not_zero(condition.lhs - condition.rhs)


def _slack(condition: Condition) -> Dim:
    """It is negative exactly when the condition is false."""
    gap = condition.rhs - condition.lhs
    return gap if condition.relation == "<=" else minimum(gap, -gap)


def indicator(facts: Facts, condition: Condition) -> Dim:
    """1 if the condition holds, and otherwise 0."""
    if condition.relation == "==":
        return is_equal(facts, condition.lhs, condition.rhs)
    return is_less(facts, condition.lhs, condition.rhs + 1)


def decided(facts: Facts, truth: Expr) -> Expr:
    """A boolean as a literal, if the facts settle it."""
    if (condition := as_condition(truth)) is None:
        return truth
    return TRUE if facts.proves(condition) else FALSE if facts.refutes(condition) else truth


def negation(truth: Expr) -> Expr:
    match truth:
        case te.Const():
            return FALSE if truth.value else TRUE
        case te.Call("not", (operand,)):
            return operand
        case te.Call("ne", operands):
            return call("eq", *operands)
        case _:
            return call("not", truth)


def on_indices(facts: Facts, name: str, a: Dim, b: Dim) -> Expr | None:
    """`name` of two sizes as a size. None if it may divide by zero, or overflow and wrap."""
    if name not in ("div", "rem", "floordiv", "ceildiv", "mod"):
        return _kept(facts, on_sizes(facts, name, DType.i64, [a, b]))
    if not facts.proves(at_most(1, b)):
        return None
    if name in ("div", "rem") and not facts.proves(at_most(0, a)):
        quotient = toward_zero(facts, a, b)
        return _kept(facts, quotient if name == "div" else a - quotient * b)
    result = ceil_div(a, b) if name == "ceildiv" else a % b if name in ("rem", "mod") else a // b
    return _kept(facts, facts.simplify(result))


def selected(facts: Facts, truth: Expr, then: Expr, otherwise: Expr) -> Expr:
    """`select`, which gives a size if it chooses between sizes by a condition on sizes."""
    if isinstance(truth, te.Const) or then is otherwise:
        return otherwise if truth is FALSE else then
    if isinstance(truth, te.Call) and truth.primitive == "not":
        return selected(facts, truth.args[0], otherwise, then)
    a, b = as_size(then), as_size(otherwise)
    if a is None or b is None or (condition := as_condition(truth)) is None:
        return call("select", truth, then, otherwise)
    if_true, if_false = facts.assuming(condition), facts.assuming(opposite(condition))
    # Among these is a broadcast's `size == 1 ? 0 : i`, in a loop over that size.
    for size in (b, a, minimum(a, b), maximum(a, b)):
        if if_true.proves(equal(size, a)) and if_false.proves(equal(size, b)):
            return of_size(size)
    size = b + indicator(facts, condition) * (a - b)
    return _kept(facts, size) or call("select", truth, then, otherwise)


def _kept(facts: Facts, size: Dim | None) -> Expr | None:
    kept = None if size is None else held(facts, Exact(size), DType.i64)
    return of_size(kept) if isinstance(kept, Dim) else None
