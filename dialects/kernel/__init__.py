"""Kernels: loops over flat buffers, with scalar and vector arithmetic."""

# pyright: reportUnusedImport=false

from xdsl.ir import Dialect

from anyshape.dialects.kernel.arithmetic import (
    ApplyOp,
    BitcastOp,
    CastOp,
    ConstantOp,
    DotOp,
    FoldOp,
    IotaOp,
    ShuffleOp,
    SplatOp,
)
from anyshape.dialects.kernel.buffers import (
    AdvanceOp,
    LoadOp,
    PrefetchOp,
    ScratchOp,
    StoreOp,
    WorkspaceOp,
)
from anyshape.dialects.kernel.control import (
    CallOp,
    CheckpointOp,
    FaultOp,
    FuncOp,
    InvokeOp,
    ParallelOp,
    RepeatOp,
    StopUnlessOp,
)
from anyshape.dialects.kernel.types import BufferType, buffer_type, dtype_and_lanes, value_type

KERNEL = Dialect(
    "kernel",
    [
        *(FuncOp, CallOp, InvokeOp, ParallelOp, RepeatOp, StopUnlessOp, CheckpointOp, FaultOp),
        *(ConstantOp, ApplyOp, FoldOp, DotOp, CastOp, BitcastOp, SplatOp, IotaOp, ShuffleOp),
        *(ScratchOp, WorkspaceOp, AdvanceOp, LoadOp, StoreOp, PrefetchOp),
    ],
    [BufferType],
)
