"""Refuses, before any work, a model whose subgraphs and functions unfold without bounds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import onnx

from anyshape.frontend.onnx.ordering import name_of, subgraphs
from anyshape.frontend.onnx.support import FunctionKey, call_key, local_functions
from anyshape.runtime.errors import CompileError

MAX_NODES = 1_000_000
MAX_NESTING = 32
MAX_LOOP_NESTING = 6
"""A loop's body is built several times, to learn its rows and which of its sizes change."""


class _Extent(NamedTuple):
    """How many and how deep some nodes are, with their functions inlined."""

    nodes: int = 0
    nesting: int = 0
    loops: int = 0


def check_limits(model: onnx.ModelProto) -> None:
    _Meter(local_functions(model)).measure(model.graph.node, 0)


class _Meter:
    def __init__(self, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
        self._functions, self._measured = functions, dict[FunctionKey, _Extent]()

    def measure(self, nodes: Iterable[onnx.NodeProto], level: int) -> _Extent:
        count = nesting = loops = 0
        for node in nodes:
            count, is_loop = count + 1, node.op_type in ("Loop", "Scan")
            for inner in self._inside(node, level + 1):
                count += inner.nodes
                nesting, loops = max(nesting, inner.nesting + 1), max(loops, inner.loops + is_loop)
            if count > MAX_NODES:
                raise _past(node, f"with functions inlined, there are over {MAX_NODES:,} nodes")
            if loops > MAX_LOOP_NESTING:
                raise _past(node, f"loops nest more than {MAX_LOOP_NESTING} deep")
            _check_nesting(node, level + nesting)
        return _Extent(count, nesting, loops)

    def _inside(self, node: onnx.NodeProto, level: int) -> list[_Extent]:
        extents = [self.measure(graph.node, level) for graph in subgraphs(node)]
        if (key := call_key(node)) not in self._functions:
            return extents
        if key not in self._measured:
            _check_nesting(node, level)
            # For a call from inside itself, which the importer refuses by name.
            self._measured[key] = _Extent()
            self._measured[key] = self.measure(self._functions[key].node, level)
        return [*extents, self._measured[key]]


def _check_nesting(node: onnx.NodeProto, levels: int) -> None:
    if levels > MAX_NESTING:
        raise _past(node, f"subgraphs and functions nest more than {MAX_NESTING} deep")


def _past(node: onnx.NodeProto, what: str) -> CompileError:
    return CompileError(f"{node.op_type} at {name_of(node)}: {what}, which is the limit")
