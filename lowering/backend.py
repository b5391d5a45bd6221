"""What a target supplies to a compile, and the groups of passes that suit every target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from anyshape.lowering.llvm.worker import Worker
from anyshape.lowering.lower_allocs import LowerAllocs
from anyshape.lowering.lower_shapes import LowerShapes
from anyshape.lowering.scheduling import KernelWatcher
from anyshape.runtime.artifact import Artifact
from anyshape.transforms.base import Passes
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.find_constant_parameters import FindConstantParameters
from anyshape.transforms.flatten_tuples import FlattenTuples
from anyshape.transforms.fold_reshapes import FoldReshapes
from anyshape.transforms.fuse_attention import FuseAttention
from anyshape.transforms.fuse_ops import FuseOps
from anyshape.transforms.hoist_slices import HoistSlices
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.insert_frees import InsertFrees
from anyshape.transforms.merge_siblings import MergeSiblings
from anyshape.transforms.order_buffers import OrderBuffers
from anyshape.transforms.plan_memory import PlanMemory
from anyshape.transforms.recompute_masks import RecomputeMasks
from anyshape.transforms.simplify import Simplify
from anyshape.transforms.split_stages import SplitStages
from anyshape.transforms.update_in_place import UpdateInPlace

INFERENCE: Passes = (InferShapes, FlattenTuples, CheckBounds, Simplify)
FUSION: Passes = (
    FindConstantParameters,
    SplitStages,
    HoistSlices,
    MergeSiblings,
    FoldReshapes,
    FuseOps,
    FuseAttention,
    RecomputeMasks,
)
PLANNING: Passes = (OrderBuffers, UpdateInPlace, PlanMemory, LowerShapes)
ALLOCATION: Passes = (LowerAllocs, InsertFrees)

Lower: TypeAlias = Callable[[KernelWatcher | None], None]
"""Takes a module to the last level, and shows the watcher those kernels that are final early."""


class Backend(ABC):
    """A target's passes, the last of which applies its table of schedules, and its emitter."""

    name: ClassVar[str]
    passes: ClassVar[dict[str, Passes]]
    """For each level in order, the passes that lead to it from the one before."""
    marker: ClassVar[str | None] = None
    """The attribute that binds a module to this back end. The CPU takes any that has none."""

    @property
    def pipeline(self) -> Passes:
        return tuple(item for passes in self.passes.values() for item in passes)

    def mark(self, module: ModuleOp) -> None:
        if self.marker is not None:
            module.attributes[self.marker] = UnitAttr()

    @abstractmethod
    def llvm_ir(self, module: ModuleOp) -> str:
        """Emits the code that runs on the host, for a module at the last level."""

    @abstractmethod
    def assembly(self, module: ModuleOp) -> str:
        """Emits the assembly of the processor that runs the kernels, likewise."""

    @abstractmethod
    def build(
        self, module: ModuleOp, lower: Lower, worker: Worker, *, tf32: bool
    ) -> Callable[[], Artifact]:
        """Calls `lower`, and emits all the code. What it gives waits until that is ready."""
