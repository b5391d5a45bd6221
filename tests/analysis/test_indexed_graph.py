"""Post-DFS indices and post-dominators of random functions, against networkx."""

import random
import re

import networkx as nx
import pytest
from xdsl.context import Context
from xdsl.dialects import arith, func, scf, test
from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Block, Region

from anyshape.analysis.indexed_graph import IndexedGraph
from anyshape.transforms.capture_post_dfs_index import CapturePostDfsIndex


class RandomFunction:
    """A function of dialects that are not ours, and the graph that it was built from."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.uses = nx.DiGraph()
        self.program_order = []
        block = self.block([], {}, self.rng.randrange(1, 40), func.ReturnOp)
        self.root = block.last_op
        self.op = func.FuncOp("f", (block.arg_types, self.root.operand_types), Region(block))

    def block(self, outer, captures, size, terminator, arguments=None):
        """`captures` has, for each enclosing block, the inputs of the op being built in it."""
        block = Block(arg_types=[i1] * (self.rng.randint(1, 3) if arguments is None else arguments))
        self.program_order += block.args
        rng, visible = self.rng, [*outer, *((arg, arg, block) for arg in block.args)]

        def pick(count, inputs):
            recent = visible[-rng.choice((2, 4, 100)) :]
            chosen = rng.choices(recent, k=count)
            for _, node, home in chosen:
                (inputs if home is block else captures[home]).append(node)
            return [value for value, _, _ in chosen]

        for remaining in reversed(range(size)):
            inputs, position = [], len(self.program_order)
            self.program_order.append(None)
            kind = rng.random()
            if not remaining:
                op = terminator.create(operands=pick(rng.randint(1, 2), inputs))
            elif kind < 0.2 and len(captures) < 3:
                operands, inner = pick(1, inputs), captures | {block: inputs}
                ends, arguments = (scf.YieldOp, 0) if kind < 0.1 else (test.TestTermOp, None)
                blocks = [
                    self.block(visible, inner, rng.randint(1, 5), ends, arguments) for _ in range(2)
                ]
                inputs += [b.last_op for b in blocks]
                holder = scf.IfOp if kind < 0.1 else test.TestOp
                regions = [Region(b) for b in blocks]
                op = holder.create(operands=operands, result_types=[i1], regions=regions)
            elif kind < 0.6:
                op = arith.AddiOp(*pick(2, inputs))
            else:
                op = test.TestOp(pick(rng.randrange(4), inputs), [i1] * rng.randrange(3))
            block.add_op(op)
            self.program_order[position] = op
            self.uses.add_edges_from((op, node) for node in inputs)
            visible += [(result, op, block) for result in op.results]
        return block

    def post_dfs_order(self):
        graph = self.uses.copy()
        graph.add_edges_from(("start", node) for node in (self.root, *self.program_order))
        return list(nx.dfs_postorder_nodes(graph, "start"))[:-1]

    def post_dominators(self):
        graph = self.uses.copy()
        graph.add_nodes_from(self.program_order)
        graph.add_edges_from([("exit", node) for node, users in graph.in_degree if not users])
        return nx.immediate_dominators(graph, "exit")


def test_indices_and_post_dominators_agree_with_networkx():
    reordered = rejoined = 0
    for seed in range(150):
        function = RandomFunction(seed)
        graph, order = IndexedGraph(function.op), function.post_dfs_order()
        assert graph.nodes == order, seed
        index = {node: i for i, node in enumerate(order)}
        assert graph.index == index
        dominators = function.post_dominators()
        assert graph.post_dominator == [index.get(dominators[node], -1) for node in order], seed
        reordered += order != function.program_order
        rejoined += any(
            d not in (-1, *u) for d, u in zip(graph.post_dominator, graph.users, strict=True)
        )
    assert reordered > 120
    assert rejoined > 25


@pytest.mark.parametrize("reach", [3, 60])
def test_deep_graphs_agree_with_networkx(reach):
    rng, block, uses = random.Random(reach), Block(arg_types=[i1]), nx.DiGraph()
    values, nodes = [block.args[0]], [block.args[0]]
    for _ in range(3000):
        other = max(len(values) - rng.randint(1, reach), 0) if rng.random() < 0.1 else -1
        block.add_op(op := arith.AddiOp(values[-1], values[other]))
        uses.add_edges_from([(op, nodes[-1]), (op, nodes[other])])
        values.append(op.result)
        nodes.append(op)
    graph = IndexedGraph(func.FuncOp("f", ([i1], []), Region(block)))
    dominators = nx.immediate_dominators(uses, nodes[-1])
    expected = [graph.index[dominators[node]] for node in graph.nodes[:-1]]
    assert graph.post_dominator == [*expected, -1]


def test_capturing_twice_records_each_nodes_numbers_once():
    function = RandomFunction(5)
    module = ModuleOp([function.op])
    for _ in range(2):
        CapturePostDfsIndex().apply(Context(), module)
    graph = IndexedGraph(function.op)
    for index, node in enumerate(graph.nodes):
        recorded = re.findall(r"index:(\d+):(-?\d+)", str(node.location))
        assert recorded == [(str(index), str(graph.post_dominator[index]))]
