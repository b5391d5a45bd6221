"""Makes a model's object code in parts, so that LLVM starts before the last kernel is scheduled."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice

from llvmlite import ir
from xdsl.dialects.builtin import ModuleOp

from anyshape.dialects import kernel
from anyshape.dialects.function import functions
from anyshape.lowering.llvm.code import instruction_count, text_of
from anyshape.lowering.llvm.guard_pages import guard_pages
from anyshape.lowering.llvm.host import Program
from anyshape.lowering.llvm.kernels import emit_kernel, kernel_function
from anyshape.lowering.llvm.module import emit_module, object_code, set_target, support_code
from anyshape.lowering.llvm.probe import Probe
from anyshape.lowering.llvm.worker import Worker
from anyshape.lowering.target import Target
from anyshape.runtime.artifact import Artifact

_PART_INSTRUCTIONS = 2000
"""A part ends with the kernel that brings it to this size. A smaller program is one object."""
_MANY_OPS = 100
"""For so large a program, LLVM makes the code that all models share while the passes run."""


class CodeGenerator:
    """The parts depend only on the program, and not on whether a second core compiles them."""

    def __init__(self, module: ModuleOp, worker: Worker) -> None:
        self._target, self._worker = Target.of(module), worker
        self._probe = guard_pages() or Probe()
        self._emitted: set[str] = set()
        self._objects: list[bytes] = []
        self._is_split = False
        self._open_part()
        if any(islice(module.walk(), _MANY_OPS, None)):
            worker.submit(partial(support_code, self._target.baseline))

    def add_kernel(self, op: kernel.FuncOp) -> None:
        """Emits a kernel that no pass will change again."""
        emit_kernel(self._part, op, self._probe.kernel_emitter)
        self._emitted.add(op.symbol)
        self._kernels.append(op.symbol)
        if sum(map(instruction_count, self._part.functions)) >= _PART_INSTRUCTIONS:
            self._close_part()

    def add_rest(self, module: ModuleOp) -> Callable[[], Artifact]:
        """Emits all else. What it gives waits for LLVM, and does not keep the module alive."""
        for name, op in functions(module, kernel.FuncOp).items():
            if name not in self._emitted:
                self.add_kernel(op)
        if self._is_split and self._kernels:
            self._close_part()
        emitted = emit_module(module, _Host(module, self._probe, self._part))
        if not self._worker.is_running and not self._is_split:
            return emitted.artifact
        self._open_part()
        self._compile(emitted.llvm_ir)

        def artifact() -> Artifact:
            self._worker.finish()
            return emitted.artifact(self._objects[-1], tuple(self._objects[:-1]))

        return artifact

    def _open_part(self) -> None:
        self._part, self._kernels = ir.Module("anyshape"), list[str]()
        set_target(self._part, self._target)

    def _close_part(self) -> None:
        self._is_split = True
        for name in self._kernels:
            kernel_function(self._part, name, []).linkage = ""
        self._compile(text_of(self._part))
        self._open_part()

    def _compile(self, llvm_ir: str) -> None:
        self._worker.submit(lambda: self._objects.append(object_code(llvm_ir, self._target)))


class _Host(Program):
    """A program whose kernels have been emitted already."""

    def emit_kernel(self, op: kernel.FuncOp) -> None:
        pass
