"""The passes, and the order in which a compile runs them."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from anyshape.dialects import cuda
from anyshape.dialects.diagnostics import verify
from anyshape.extension import LEVELS, Extension
from anyshape.lowering import cpu
from anyshape.lowering.cpu.channels_last import ChannelsLast
from anyshape.lowering.cpu.narrow_weights import NarrowWeights
from anyshape.lowering.cpu.pack_weights import PackWeights
from anyshape.lowering.cpu.schedule import ScheduleCpu
from anyshape.lowering.cpu.winograd import Winograd
from anyshape.lowering.cuda.regroup import RegroupCuda
from anyshape.lowering.cuda.round_operands import RoundOperands
from anyshape.lowering.cuda.schedule import ScheduleCuda
from anyshape.lowering.legalize_ops import LegalizeOps
from anyshape.lowering.lower_allocs import LowerAllocs
from anyshape.lowering.lower_shapes import LowerShapes
from anyshape.runtime.errors import CompileError
from anyshape.transforms.base import Pass
from anyshape.transforms.capture_post_dfs_index import CapturePostDfsIndex
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.flatten_tuples import FlattenTuples
from anyshape.transforms.fold_reshapes import FoldReshapes
from anyshape.transforms.fuse_attention import FuseAttention
from anyshape.transforms.fuse_ops import FuseOps
from anyshape.transforms.infer_shapes import InferShapes, NumberUnknownDims
from anyshape.transforms.insert_frees import InsertFrees
from anyshape.transforms.lift_constants import LiftConstants
from anyshape.transforms.merge_siblings import MergeSiblings
from anyshape.transforms.order_buffers import OrderBuffers
from anyshape.transforms.plan_memory import PlanMemory
from anyshape.transforms.split_reductions import SplitReductions
from anyshape.transforms.split_stages import SplitStages
from anyshape.transforms.unique_names import UniqueNames
from anyshape.transforms.update_in_place import UpdateInPlace

PIPELINE: tuple[type[Pass], ...] = (
    InferShapes,
    FlattenTuples,
    CheckBounds,
    LegalizeOps,
    SplitStages,
    MergeSiblings,
    FoldReshapes,
    FuseOps,
    FuseAttention,
    ChannelsLast,
    Winograd,
    PackWeights,
    NarrowWeights,
    LiftConstants,
    SplitReductions,
    UpdateInPlace,
    OrderBuffers,
    PlanMemory,
    LowerShapes,
    LowerAllocs,
    InsertFrees,
    ScheduleCpu,
)


def cuda_pipeline() -> list[type[Pass]]:
    """`PIPELINE` for a GPU: without the passes of `lowering/cpu/`, and with three of its own."""
    shared = [item for item in PIPELINE if not item.__module__.startswith(f"{cpu.__name__}.")]
    shared.insert(shared.index(LegalizeOps), RoundOperands)
    shared.insert(shared.index(FuseAttention) + 1, RegroupCuda)
    return [*shared, ScheduleCuda]


_OTHERS = (
    UniqueNames,
    NumberUnknownDims,
    CapturePostDfsIndex,
    RoundOperands,
    RegroupCuda,
    ScheduleCuda,
)
PASSES = {item.name: item for item in (*_OTHERS, *PIPELINE)}


_LEAVES: dict[type[Pass], str] = {
    LegalizeOps: "relax",
    SplitStages: "te",
    UpdateInPlace: "fused",
    LowerAllocs: "shape_heap",
    ScheduleCpu: "memory",
    ScheduleCuda: "memory",
}
"""The first pass after each level."""


def levels(target: str) -> Iterator[tuple[str, list[type[Pass]]]]:
    """Each level, with the passes that lead to it from the one before."""
    passes: list[type[Pass]] = []
    for item in cuda_pipeline() if target == "cuda" else PIPELINE:
        if item in _LEAVES:
            yield _LEAVES[item], passes
            passes = []
        passes.append(item)
    yield LEVELS[-1], passes


def lower(
    module: ModuleOp,
    *,
    stop_at: str = LEVELS[-1],
    extensions: Sequence[Extension] = (),
    before: Callable[[str], object] = lambda name: None,
    after: Callable[[str, ModuleOp, float], object] | None = None,
) -> None:
    """Takes a module at any level down to `stop_at`. Passes that it has had do nothing.

    `before` is told the name of each pass as it starts, and `after` also what it gave and took.
    """
    context = Context()

    def run(item: ModulePass, is_ours: bool) -> None:
        before(item.name)
        start = time.perf_counter()
        item.apply(context, module)
        seconds = time.perf_counter() - start
        if not is_ours:
            _verify_after(item, module)
        if after is not None:
            after(item.name, module, seconds)

    for level, passes in levels("cuda" if cuda.TARGET in module.attributes else "cpu"):
        for item in passes:
            run(item(), is_ours=True)
        for added in (item for each in extensions for item in each.passes.get(level, ())):
            run(added, is_ours=False)
        if level == stop_at:
            return


def _verify_after(item: ModulePass, module: ModuleOp) -> None:
    try:
        verify(module)
    except CompileError as error:
        raise CompileError(f"the pass {item.name} left an invalid module: {error}") from None


@contextmanager
def limited_nesting() -> Generator[None]:
    """Regions, types and expressions are walked by recursion, which Python limits."""
    try:
        yield
    except RecursionError:
        raise CompileError("the program nests regions or expressions too deeply") from None
