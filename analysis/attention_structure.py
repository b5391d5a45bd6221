"""What a schedule can save in attention: keys that heads share, and keys that a mask hides."""

from __future__ import annotations

from dataclasses import replace

from anyshape.analysis.attention import KEY, Attention
from anyshape.dialects import te
from anyshape.dialects.dim import Apply, Axis, Dim, Facts

_MONOTONIC = {"add", "sub", "mul", "neg", "tanh", "maximum", "minimum"}
"""With its other operand fixed, each only rises or only falls."""


def with_grouped_heads(found: Attention) -> Attention:
    """Splits an axis at which the keys are read as `h floordiv g` into key heads and members.

    The keys and values then do not depend on the member, as if they had been broadcast.
    """
    atoms = [atom for node in found.key.walk() for dim in node.dims for atom in dim.walk()]
    quotients = [atom for atom in atoms if isinstance(atom, Apply) and atom.kind == "floordiv"]
    for position, (axis, extent) in enumerate(found.axes[:-1]):
        for size in (atom.args[1] for atom in quotients if atom.args[0] == axis.dim):
            heads = extent.divided_exactly(size)
            if heads is not None and not size.axes and size.interval()[0] >= 0:
                return _split(found, position, heads, size)
    return found


def _split(found: Attention, position: int, heads: Dim, size: Dim) -> Attention:
    (head, _), member = found.axes[position], Axis("member")
    facts = Facts().inside(head, heads).inside(member, size)

    def in_groups(expr: te.Expr) -> te.Expr:
        return expr.substitute({head: head.dim * size + member.dim}).rewrite(facts.simplify)

    return replace(
        found,
        axes=(*found.axes[:position], (head, heads), (member, size), *found.axes[position + 1 :]),
        query=in_groups(found.query),
        key=in_groups(found.key),
        scores=in_groups(found.scores),
        weights=in_groups(found.weights),
        kept=found.kept and in_groups(found.kept),
        value=in_groups(found.value),
        output=in_groups(found.output),
    )


def with_branchless_mask(found: Attention) -> Attention:
    """Makes a `select` of each `when` in the scores that guards no load. That suits vectors."""
    scores, product = found.scores, found.product_row[KEY.dim]
    while when := next((node for node in scores.walk() if _guards_nothing(node, product)), None):
        assert isinstance(when, te.When)
        holds = te.call("le", te.Index(when.condition.lhs), te.Index(when.condition.rhs))
        scores = scores.replaced(when, te.call("select", holds, when.then, when.otherwise))
    return replace(found, scores=scores)


def _guards_nothing(node: te.Expr, product: te.Expr) -> bool:
    if not isinstance(node, te.When) or node.condition.relation != "<=":
        return False
    return all(load is product or not load.indices for load in node.loads)


def find_softmax(found: Attention) -> te.Expr | None:
    """Finds the part of the weights that is the softmax of the scores, if the rest keeps a 0.

    The rest may round it, or make its NaNs 0.
    """
    score = found.score_row[KEY.dim]
    power = te.call("exp", score - te.Reduce(KEY, found.keys, "max", score))
    total = te.Reduce(KEY, found.keys, "sum", power)
    weights = found.weights
    while weights not in (power / total, power * (1 / total)):
        match weights:
            case te.Cast(inner) if weights.dtype.is_float:
                weights = inner
            case te.Call("select", (test, te.Const(0), inner)) if test is _is_nan(inner):
                weights = inner
            case _:
                return None
    return weights


def _is_nan(expr: te.Expr) -> te.Expr:
    return te.call("ne", expr, expr)


def may_hide_keys(found: Attention) -> bool:
    """Whether the scores have a mask, and bounds on a product give bounds on its score."""
    product = found.product_row[KEY.dim]
    is_masked = KEY in found.scores.replaced(product, te.const(0, product.dtype)).axes
    return is_masked and _is_monotonic(found.scores, product)


def _is_monotonic(expr: te.Expr, variable: te.Expr) -> bool:
    dependent = {variable}
    for node in sorted(expr.walk(), key=lambda node: node.depth):
        varying = [child in dependent for child in node.children]
        if not any(varying):
            continue
        match node:
            case te.When() | te.Call("select") | te.Cast():
                holds = node.dtype.is_float
            case te.Call("div"):
                holds = not varying[1]
            case _:
                holds = isinstance(node, te.Call) and node.primitive in _MONOTONIC
                holds = holds and sum(varying) == 1
        if not holds:
            return False
        dependent.add(node)
    return True
