"""Which functions call which."""

from collections.abc import Sequence

from anyshape.dialects import relax
from anyshape.dialects.graphs import post_order


def callees_first(functions: Sequence[relax.FuncOp]) -> list[relax.FuncOp]:
    """Orders each function after those that it calls, as far as recursion allows."""
    known = {function.symbol: function for function in functions}

    def callees(function: relax.FuncOp) -> list[relax.FuncOp]:
        names = [op.callee.string_value() for op in function.walk() if isinstance(op, relax.CallOp)]
        return [known[name] for name in reversed(names) if name in known]

    return post_order(functions, callees)
