"""The back end for NVIDIA GPUs: PTX for the device, and object code that launches it."""

from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects import cuda
from anyshape.lowering.backend import ALLOCATION, FUSION, INFERENCE, PLANNING, Backend, Lower
from anyshape.lowering.cuda.device_code import emit_compact
from anyshape.lowering.cuda.host_code import CudaProgram
from anyshape.lowering.cuda.ptx import ptx_of
from anyshape.lowering.cuda.regroup import RegroupCuda
from anyshape.lowering.cuda.round_operands import RoundOperands
from anyshape.lowering.cuda.schedule import ScheduleCuda
from anyshape.lowering.legalize_ops import LegalizeOps
from anyshape.lowering.llvm.module import emit_module
from anyshape.lowering.llvm.worker import Worker
from anyshape.runtime.artifact import Artifact, DeviceCode
from anyshape.transforms.lift_constants import LiftConstants
from anyshape.transforms.simplify import MergeRepeats
from anyshape.transforms.split_reductions import SplitReductions


class CudaBackend(Backend):
    name = "cuda"
    marker = cuda.TARGET
    passes = {
        "relax": (*INFERENCE, RoundOperands),
        "te": (LegalizeOps,),
        "fused": (*FUSION, RegroupCuda, LiftConstants, SplitReductions, MergeRepeats),
        "shape_heap": PLANNING,
        "memory": ALLOCATION,
        "kernel": (ScheduleCuda,),
    }

    def llvm_ir(self, module: ModuleOp) -> str:
        return emit_module(module, CudaProgram(module)).llvm_ir

    def assembly(self, module: ModuleOp) -> str:
        program = CudaProgram(module)
        emit_module(module, program)
        return ptx_of(str(program.device.module))

    def build(
        self, module: ModuleOp, lower: Lower, worker: Worker, *, tf32: bool
    ) -> Callable[[], Artifact]:
        lower(None)
        program = CudaProgram(module)
        host = emit_module(module, program).artifact()
        emit_compact(program.device.module)
        ptx = ptx_of(str(program.device.module))
        device = DeviceCode(ptx, tuple(program.device.names), program.uses_blas, tf32)
        return lambda: replace(host, device=device)


CUDA = CudaBackend()
