"""A function's dataflow graph, numbered in post-DFS order, with immediate post-dominators.

The nodes are the ops and block arguments at every depth, of any dialect. A region's terminator
counts as used by the op that holds the region, and so does each outer value that the region uses.

Post-dominators form a forest. Users come later in post-DFS order than what they use, so going
backwards, a node's parent is the lowest common ancestor of its users. Each node also keeps one jump
pointer further up its branch, spaced like the digits of a skew-binary number, so that an ancestor
is found in logarithmic time.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from anyshape.dialects.function import blocks_of
from anyshape.dialects.graphs import post_order

Node: TypeAlias = Operation | BlockArgument

NONE = -1


class IndexedGraph:
    def __init__(self, function: Operation) -> None:
        inputs = _inputs_by_node(function)
        self.nodes: list[Node] = post_order([*_terminators(function), *inputs], inputs.__getitem__)
        self.index = {node: index for index, node in enumerate(self.nodes)}

        self.users: list[list[int]] = [[] for _ in self.nodes]
        for user, node in enumerate(self.nodes):
            for used in inputs[node]:
                self.users[self.index[used]].append(user)

        self.post_dominator = [NONE] * len(self.nodes)
        """By index; `NONE` for the root, for unused nodes and where the users never rejoin."""
        self._depth = [0] * len(self.nodes)
        self._jump = list(range(len(self.nodes)))
        for node in reversed(range(len(self.nodes))):
            self._attach(node)

    def _attach(self, node: int) -> None:
        users = self.users[node]
        # A user that is not later closes a cycle, which only a graph region can have.
        parent = users[0] if users and users[0] > node else NONE
        for user in users[1:]:
            parent = self._common_ancestor(parent, user) if parent != NONE else NONE
        if parent == NONE:
            return
        depth, jump = self._depth, self._jump
        self.post_dominator[node], depth[node] = parent, depth[parent] + 1
        far = jump[parent]
        is_even = depth[parent] - depth[far] == depth[far] - depth[jump[far]]
        jump[node] = jump[far] if is_even else parent

    def _common_ancestor(self, a: int, b: int) -> int:
        depth, jump, parent = self._depth, self._jump, self.post_dominator
        if depth[a] < depth[b]:
            a, b = b, a
        while depth[a] > depth[b]:
            a = jump[a] if depth[jump[a]] >= depth[b] else parent[a]
        while a != b:
            if depth[a] == 0:
                return NONE
            a, b = (jump[a], jump[b]) if jump[a] != jump[b] else (parent[a], parent[b])
        return a


def _terminators(op: Operation) -> list[Operation]:
    return [block.last_op for block in blocks_of(op) if block.last_op]


def _node_of(value: SSAValue) -> Node | None:
    if isinstance(value, OpResult):
        return value.op
    return value if isinstance(value, BlockArgument) else None


def _in_program_order(holder: Operation) -> Iterator[Node]:
    for block in blocks_of(holder):
        yield from block.args
        for op in block.ops:
            yield op
            yield from _in_program_order(op)


def _inputs_by_node(function: Operation) -> dict[Node, dict[Node, None]]:
    """Every node in program order, with the nodes that it uses from left to right."""
    inputs: dict[Node, dict[Node, None]] = {node: {} for node in _in_program_order(function)}
    ops = [node for node in inputs if isinstance(node, Operation)]
    for op in ops:
        for used in map(_node_of, op.operands):
            if used is not None and used in inputs:
                home = used.parent_region() if isinstance(used, Operation) else used.block.parent
                user = op
                while user.parent_region() is not home and user.parent_op() in inputs:
                    user = user.parent_op() or user
                inputs[user][used] = None
    for op in ops:
        inputs[op] |= dict.fromkeys(_terminators(op))
    return inputs
