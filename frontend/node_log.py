"""The nodes, tensors and weights of a source graph, for the tools that speak in its terms.

Many nodes leave no op behind, so the module cannot list them. A compile keeps no log.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field

from xdsl.ir import Attribute

from anyshape.dialects.dim import Dim, Symbol
from anyshape.library.value import Value
from anyshape.runtime.context_variables import set_meanwhile

INPUT, WEIGHT = "input", "weight"
"""The types of the entries that are given to a graph."""

_ACTIVE: ContextVar[NodeLog | None] = ContextVar("node_log", default=None)


@dataclass(eq=False)
class LoggedNode:
    name: str
    type: str
    reads: Sequence[str]
    results: dict[str, list[Value]]
    """By tensor. A node may be built several times, or never, and a sequence has no one value."""
    inner: set[LoggedNode] = field(default_factory=set["LoggedNode"])
    """The nodes of its branches, its body or its function."""
    is_built: bool = False


class NodeLog:
    def __init__(self) -> None:
        self.nodes: dict[tuple[str, ...], LoggedNode] = {}
        self.sizes: Mapping[Symbol, Dim] = {}
        """What the importer has finally put in place of some symbols in the values' types."""
        self._located: dict[int, tuple[Attribute, LoggedNode]] = {}
        self._started: list[LoggedNode] = []

    def active(self) -> AbstractContextManager[None]:
        return set_meanwhile(_ACTIVE, self)

    def node(
        self, name: str, type: str, reads: Sequence[str], tensors: Sequence[str]
    ) -> LoggedNode:
        """Finds or adds a node. Names may repeat, so its tensors tell it apart as well."""
        new = LoggedNode(name, type, reads, {tensor: [] for tensor in tensors})
        return self.nodes.setdefault((name, type, *tensors), new)

    def given(self, name: str, type: str, item: object) -> None:
        self._define(self.node(name, type, (), [name]), [item])

    def start(self, node: LoggedNode, location: Attribute) -> None:
        """Says that the ops with this very `location` object are the node's."""
        self._located[id(location)] = location, node
        self._started.append(node)

    def finish(self, node: LoggedNode, results: Iterable[object]) -> None:
        for inner in reversed(self._started):
            if inner is node:
                break
            node.inner.add(inner)
        self._define(node, results)

    def at(self, location: Attribute) -> LoggedNode | None:
        _, node = self._located.get(id(location), (None, None))
        return node

    def _define(self, node: LoggedNode, results: Iterable[object]) -> None:
        node.is_built = True
        for values, result in zip(node.results.values(), results, strict=False):
            if isinstance(result, Value):
                values.append(result)


def active_log() -> NodeLog | None:
    return _ACTIVE.get()
