"""A depth-first search of any graph. It does not recurse, since a chain of ops may be long."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_NodeT = TypeVar("_NodeT", bound=Hashable)


def post_order(
    roots: Iterable[_NodeT], edges: Callable[[_NodeT], Iterable[_NodeT]]
) -> list[_NodeT]:
    """Lists the reachable nodes, each after those that it leads to, as far as cycles allow."""
    order: list[_NodeT] = []
    seen: set[_NodeT] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(target, False) for target in reversed(list(edges(node)))]
    return order
