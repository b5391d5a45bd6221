"""Which functions call which."""

from collections.abc import Sequence

from anyshape.dialects import relax


def callees_first(functions: Sequence[relax.FuncOp]) -> list[relax.FuncOp]:
    """Orders each function after those that it calls, as far as recursion allows."""
    unseen = {function.symbol: function for function in functions}
    order: list[relax.FuncOp] = []
    stack: list[str | relax.FuncOp] = [*reversed(unseen)]
    while stack:
        if not isinstance(item := stack.pop(), str):
            order.append(item)
        elif (function := unseen.pop(item, None)) is not None:
            calls = (op for op in function.walk() if isinstance(op, relax.CallOp))
            stack += [function, *(op.callee.string_value() for op in calls)]
    return order
