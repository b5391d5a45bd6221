"""The order in which a graph's nodes can run."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence

import onnx

from anyshape.runtime.errors import CompileError


def name_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), "") or node.op_type)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside themselves."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(item.values.name for item in graph.sparse_initializer)
        own.update(name for inner in graph.node for name in inner.output)
        used = (name for inner in graph.node for name in reads(inner))
        yield from (name for name in (*used, *(o.name for o in graph.output)) if name not in own)


def in_order(
    nodes: Sequence[onnx.NodeProto], given: Container[str], wanted: Iterable[str] | None = None
) -> list[onnx.NodeProto]:
    """Each node after those that it reads, and otherwise as they are listed.

    No node may define one of the `given` names. With `wanted`, only the nodes for those are kept.
    """
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise CompileError(f"{node.op_type} at {name_of(node)}: {name} is defined twice")
            producers[name] = position

    def sources(names: Iterable[str]) -> list[int]:
        return [producers[name] for name in names if name in producers]

    roots = range(len(nodes)) if wanted is None else sources(wanted)
    stack = [(root, False) for root in reversed(roots)]
    started: set[int] = set()
    done: dict[int, None] = {}
    while stack:
        position, is_ready = stack.pop()
        if is_ready:
            done[position] = None
        elif position not in started:
            started.add(position)
            stack += [
                (position, True),
                *((i, False) for i in sources(reads(nodes[position]))[::-1]),
            ]
        elif position not in done:
            node = nodes[position]
            raise CompileError(f"{node.op_type} at {name_of(node)}: the graph is cyclic here")
    return [nodes[position] for position in done]
