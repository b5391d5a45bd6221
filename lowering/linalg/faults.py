"""Whether a stage fails, as a stage of its own.

Compilers drop a `cf.assert` from the body of a `linalg.generic`, so a check of elements is a
reduction, and the assertion stands outside it:

    lookup(k = %ids[i] in n, %table[k, j])   ->   any(i in m, not(0 <= %ids[i] < n))
"""

from __future__ import annotations

from functools import cache, reduce

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Condition, Dim, Facts, at_most, not_zero
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType

OUT_OF_RANGE = "an index is out of range"
BY_ZERO = "integer division by zero"

_NEVER = te.const(False, DType.i1)


def index_of(lookup: te.Lookup) -> te.Expr:
    """Its position as an i64 that counts from the start."""
    given = te.cast(lookup.position, DType.i64)
    if not (lookup.wraps and lookup.position.dtype.kind == "i"):
        return given
    return te.call("select", te.call("lt", given, 0), given + te.Index(lookup.extent), given)


def is_inside(index: te.Expr, extent: Dim) -> te.Expr:
    return te.call("and", te.call("le", 0, index), te.call("lt", index, te.Index(extent)))


def fault_of(stage: te.Tensor) -> tuple[te.Tensor, str] | None:
    """A scalar that is true if some element of `stage` fails, and what the error then says."""
    assert stage.body is not None
    failing = [node for node in stage.nodes if node.can_fail]
    if not failing:
        return None
    body = _failure(stage.body)
    loops = zip(stage.axes, stage.shape, strict=True)
    # The axes that do not matter go innermost, which leaves the others as one reduction.
    ordered = sorted(loops, key=lambda loop: loop[0] not in body.axes)
    for axis, extent in reversed(ordered):
        body = _any(axis, extent, body)
    reasons = (OUT_OF_RANGE if isinstance(node, te.Lookup) else BY_ZERO for node in failing)
    fault = te.Tensor(TensorType.of([], DType.i1), "fails", (), _made_safe(body))
    return fault, ", or ".join(dict.fromkeys(reasons))


def _failure(expr: te.Expr) -> te.Expr:
    """Whether evaluating `expr` fails."""

    @cache
    def fails(node: te.Expr) -> te.Expr:
        match node:
            case te.When() if fails(node.then) is not _NEVER or fails(node.otherwise) is not _NEVER:
                return te.When(node.condition, fails(node.then), fails(node.otherwise))
            case te.Reduce():
                return _any(node.axis, node.extent, fails(node.element))
            case te.Lookup():
                outside = te.call("not", is_inside(index_of(node), node.extent))
                within = fails(node.body)
                is_guarded = within is not _NEVER and _checked_divisor(node) is not None
                if node.axis in within.axes or is_guarded:
                    within = te.Lookup(node.axis, node.extent, node.wraps, node.position, within)
                return _either(fails(node.position), outside, within)
            case te.Call() if node.can_fail:
                return _either(*map(fails, node.args), te.call("eq", node.args[1], 0))
            case _:
                return _either(*map(fails, node.children))

    return fails(expr)


def _either(*faults: te.Expr) -> te.Expr:
    possible = [fault for fault in dict.fromkeys(faults) if fault is not _NEVER]
    return reduce(lambda a, b: te.call("or", a, b), possible) if possible else _NEVER


def _any(axis: Axis, extent: Dim, fault: te.Expr) -> te.Expr:
    if axis in fault.axes:
        return te.Reduce(axis, extent, "any", fault)
    return fault if fault is _NEVER else _only_if(at_most(1, extent), fault)


def _only_if(condition: Condition, expr: te.Expr) -> te.Expr:
    if Facts().proves(condition):
        return expr
    return te.When(condition, expr, te.const(0, expr.dtype))


def _checked_divisor(lookup: te.Lookup) -> Dim | None:
    """The divisor of the indices inside, if this is how `check-bounds` guards one."""
    match lookup.position:
        case te.Call("div", (te.Const(value=0), te.Index(divisor))):
            return divisor
        case _:
            return None


def _made_safe(expr: te.Expr) -> te.Expr:
    """A lookup that fails goes on at index 0. That is skipped where it would do harm."""

    @cache
    def visit(node: te.Expr) -> te.Expr:
        new = node.rebuild(visit, lambda dim: dim)
        if not isinstance(node, te.Lookup):
            return new
        divisor = _checked_divisor(node)
        return _only_if(at_most(1, node.extent) if divisor is None else not_zero(divisor), new)

    return visit(expr)
