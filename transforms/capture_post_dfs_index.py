"""`capture-post-dfs-index`: shows the indexed graph in the IR's locations."""

from xdsl.dialects.builtin import ModuleOp, NameLoc, StringAttr

from anyshape.analysis.indexed_graph import IndexedGraph
from anyshape.dialects.diagnostics import INDEX_PREFIX, source_location
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass


class CapturePostDfsIndex(Pass):
    """Wraps each op's and argument's location with its index and its post-dominator's, or -1.

    loc("f.mlir":3:5)   ->   loc("index:5:7"("f.mlir":3:5))
    """

    name = "capture-post-dfs-index"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for function in module.ops:
            graph = IndexedGraph(function)
            for index, node in enumerate(graph.nodes):
                label = StringAttr(f"{INDEX_PREFIX}{index}:{graph.post_dominator[index]}")
                node.location = NameLoc(label, source_location(node.location))
