"""From a module that is scheduled for a GPU to its PTX, and to the object code that launches it."""

from __future__ import annotations

import ctypes
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from anyshape.lowering.cuda.device_code import emit_compact
from anyshape.lowering.cuda.host_code import CudaProgram
from anyshape.lowering.cuda.ptx import ptx_of
from anyshape.lowering.llvm.module import artifact_from, emit_program
from anyshape.lowering.target import Target
from anyshape.runtime.artifact import Artifact, DeviceCode
from anyshape.runtime.cuda.abi import DeviceContext


def emit_ptx(module: ModuleOp) -> str:
    program = CudaProgram(module)
    emit_program(program, module, Target.of(module))
    return ptx_of(str(program.device.module))


def emit_host_ir(module: ModuleOp) -> str:
    return emit_program(CudaProgram(module), module, Target.of(module)).llvm_ir


def build_device_artifact(module: ModuleOp, target: Target, tf32: bool) -> Artifact:
    program = CudaProgram(module)
    host = artifact_from(emit_program(program, module, target), target)
    emit_compact(program.device.module)
    ptx = ptx_of(str(program.device.module))
    device = DeviceCode(ptx, tuple(program.device.names), program.uses_blas, tf32)
    return replace(host, context_size=ctypes.sizeof(DeviceContext), device=device)
