"""A function's graph as `fuse-ops` meets it, and the groups that fusion makes of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import Operation

from anyshape.analysis.indexed_graph import IndexedGraph
from anyshape.dialects import relax
from anyshape.tools.explorer.sources import Sources


@dataclass(frozen=True)
class Node:
    op: str
    kernel: str | None
    names: list[str]
    types: list[str]
    sources: list[int]
    users: list[int]
    post_dominator: int


@dataclass
class Group:
    kernel: str
    members: list[int]
    """In post-DFS order. A node that only moves data may be in several groups."""


@dataclass
class Graph:
    function: str
    nodes: list[Node]
    """In post-DFS order."""
    groups: list[Group] = field(default_factory=list[Group])

    @staticmethod
    def of(function: relax.FuncOp, sources: Sources) -> Graph:
        graph, nodes = IndexedGraph(function), list[Node]()
        for node, users, parent in zip(graph.nodes, graph.users, graph.post_dominator, strict=True):
            if isinstance(node, Operation):
                op, values = node.name, node.results
            else:
                op, values = "argument", (node,)
            kernel = node.kernel if isinstance(node, relax.CallDpsOp) else None
            names, types = [v.name_hint or "" for v in values], [str(v.type) for v in values]
            origins = sources.of(node, function.symbol)
            nodes.append(Node(op, kernel, names, types, origins, users, parent))
        return Graph(function.symbol, nodes)

    def find_groups(self, fused: relax.FuncOp) -> None:
        """Finds each fused call's members: the one whose name it has, and those that are gone."""
        kept = {value.name_hint for op in fused.walk() for value in op.results}
        makers = {name: index for index, node in enumerate(self.nodes) for name in node.names}
        absorbed: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            if node.kernel is not None and kept.isdisjoint(node.names):
                for user in node.users:
                    absorbed[user].append(index)
        self.groups = []
        for op in fused.walk():
            if isinstance(op, relax.CallDpsOp) and op.kernel is not None:
                stack = [makers[name] for v in op.outputs if (name := v.name_hint or "") in makers]
                members: set[int] = set()
                while stack:
                    members.add(index := stack.pop())
                    stack += (operand for operand in absorbed[index] if operand not in members)
                if members:
                    self.groups.append(Group(op.kernel, sorted(members)))

    def name_groups(self, final: relax.FuncOp) -> None:
        """Renames the groups whose kernels later passes replaced, as the other views do."""
        calls = (op for op in final.walk() if isinstance(op, relax.CallDpsOp))
        kernels = {value.name_hint: op.kernel for op in calls for value in op.outputs}
        for group in self.groups:
            group.kernel = kernels.get(self.nodes[group.members[-1]].names[0]) or group.kernel
