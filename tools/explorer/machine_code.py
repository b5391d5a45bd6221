"""Each kernel's LLVM IR and assembly. It is emitted alone, as in a compile's parts."""

from __future__ import annotations

from dataclasses import dataclass

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp, SymbolRefAttr

from anyshape.dialects import cuda, kernel
from anyshape.dialects.function import functions
from anyshape.lowering.cuda.device_code import DeviceProgram
from anyshape.lowering.cuda.ptx import ptx_of
from anyshape.lowering.llvm.code import text_of
from anyshape.lowering.llvm.kernels import KernelEmitter, emit_kernel, kernel_function
from anyshape.lowering.llvm.module import assembly, set_target
from anyshape.lowering.target import Target
from anyshape.runtime.errors import Error


@dataclass(frozen=True)
class KernelCode:
    name: str
    callees: list[str]
    """The kernels that it invokes or launches."""
    llvm: str
    assembly: str


def machine_code(module: ModuleOp) -> list[KernelCode]:
    code: list[KernelCode] = []
    for name, op in functions(module, kernel.FuncOp).items():
        references = (inner.properties.get("callee") for inner in op.walk())
        callees = (x.string_value() for x in references if isinstance(x, SymbolRefAttr))
        texts = _for_gpu(op) if cuda.TARGET in module.attributes else _for_cpu(op)
        code.append(KernelCode(name, list(dict.fromkeys(callees)), *texts))
    return code


def _for_cpu(op: kernel.FuncOp) -> tuple[str, str]:
    part, target = ir.Module("anyshape"), Target.of(op)
    set_target(part, target)
    emit_kernel(part, op, KernelEmitter)
    own = kernel_function(part, op.symbol, [])
    own.linkage = ""
    for function in part.functions:
        # The runtime's functions would be the same in every kernel's text.
        if not (function.name.startswith(own.name) or "alwaysinline" in function.attributes):
            function.linkage = ""
            function.blocks.clear()
    llvm_ir = text_of(part)
    return llvm_ir, assembly(llvm_ir, target)


def _for_gpu(op: kernel.FuncOp) -> tuple[str, str]:
    """Of a kernel that runs on the host, only what it launches is shown."""
    if not (threads := cuda.threads_of(op)):
        return "", ""
    (device := DeviceProgram()).add(op, threads)
    llvm_ir = str(device.module)
    try:
        return llvm_ir, ptx_of(llvm_ir)
    except Error as error:  # The CUDA toolkit's libdevice need not be installed.
        return llvm_ir, f"There is no PTX: {error}"
