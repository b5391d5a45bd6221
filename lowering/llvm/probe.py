"""The place where tools put code of their own around each kernel call."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from anyshape.dialects import kernel
from anyshape.lowering.llvm.boundary import HostValue
from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.kernels import KernelEmitter


@dataclass(frozen=True)
class Launch:
    """One kernel call, as the host function is about to make it."""

    code: Code
    op: kernel.CallOp
    callee: kernel.FuncOp
    tensors: Sequence[HostValue]
    sizes: Sequence[ir.Value]


class Probe:
    """Adds nothing. Timers and guard pages are subclasses."""

    def kernel_emitter(self, code: Code) -> KernelEmitter:
        return KernelEmitter(code)

    @contextmanager
    def around(self, launch: Launch) -> Generator[Sequence[ir.Value]]:
        """Yields the buffers that the kernel is to get. The call is emitted inside."""
        yield [tensor.data for tensor in launch.tensors]
