"""New axes for a rewrite. A user may have given theirs any name."""

from collections.abc import Iterable

from anyshape.dialects.dim import Axis
from anyshape.dialects.te.expr import Binder, Expr


def fresh_axis(name: str, *near: Expr, taken: Iterable[Axis] = ()) -> Axis:
    """One that is not `taken`, and that those expressions neither use nor bind."""
    avoided = set(taken).union(*(expr.axes for expr in near))
    avoided.update(node.axis for expr in near for node in expr.walk() if isinstance(node, Binder))
    while Axis(name) in avoided:
        name += "_"
    return Axis(name)
