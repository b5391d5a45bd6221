"""Watches a module go through the pipeline, and takes from each stage what the page shows."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp

from anyshape import pipeline
from anyshape.analysis.origins import Origins
from anyshape.dialects import relax
from anyshape.dialects.function import functions
from anyshape.dialects.types import Dims
from anyshape.extension import LEVELS
from anyshape.frontend.node_log import NodeLog
from anyshape.lowering.cuda.regroup import RegroupCuda
from anyshape.lowering.lower_shapes import LowerShapes
from anyshape.lowering.signature import declared_sizes, entry_function
from anyshape.tools.explorer.footprint import Held, footprint
from anyshape.tools.explorer.formulas import Formulas
from anyshape.tools.explorer.graphs import Graph
from anyshape.tools.explorer.heaps import Heap, heap_of
from anyshape.tools.explorer.history import History
from anyshape.tools.explorer.plans import Plan, plans_of
from anyshape.tools.explorer.sources import Sources
from anyshape.transforms.base import relax_functions
from anyshape.transforms.fuse_attention import FuseAttention
from anyshape.transforms.fuse_ops import FuseOps
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.plan_memory import PlanMemory
from anyshape.transforms.recompute_masks import RecomputeMasks


class Recording:
    """Making one lowers the module."""

    def __init__(self, module: ModuleOp, log: NodeLog, matched: Mapping[str, Dims]) -> None:
        self.history, self.formulas = History(), Formulas(declared_sizes(entry_function(module)))
        self.graphs: list[Graph] = []
        self.plans: list[Plan] = []
        self.heaps: list[Heap] = []
        self.footprint: list[Held] = []
        self._module, self._level, self._matched = module, LEVELS[0], matched
        levels = pipeline.backend_of(module).passes
        self._levels = {item.name: level for level in levels for item in levels[level]}
        # This also names the values, or else the first pass would seem to change each line.
        self._origins = Origins(module)
        self.sources = Sources(module, log, self._origins)
        self.history.add("source", LEVELS[0], module, None)
        with self._origins.following():
            pipeline.lower(module, before=self._before, after=self._after)

    def _before(self, name: str) -> None:
        if name == FuseOps.name:
            self.graphs = [Graph.of(each, self.sources) for each in relax_functions(self._module)]

    def _after(self, name: str, module: ModuleOp, seconds: float) -> None:
        # An extension's pass is at the level of the one before it.
        self._level = self._levels.get(name, self._level)
        self.history.add(name, self._level, module, seconds)
        self._origins.update()
        hosts = functions(module, relax.FuncOp)
        if name == InferShapes.name:
            self.sources.take_inferred_types(module)
        elif name in (FuseOps.name, FuseAttention.name, RecomputeMasks.name, RegroupCuda.name):
            for graph in self.graphs:
                graph.find_groups(hosts[graph.function])
        elif name == PlanMemory.name:
            for graph in self.graphs:
                graph.name_groups(hosts[graph.function])
            self.plans = [p for f in relax_functions(module) for p in plans_of(f, self.formulas)]
            self.footprint = list(footprint(module, self._matched, self.formulas))
            self.sources.find_calls(module)
        elif name == LowerShapes.name:
            lowered = relax_functions(module, lowered=True)
            self.heaps = [heap_of(each, self.formulas, self._origins) for each in lowered]
