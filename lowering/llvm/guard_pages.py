"""A test mode in which a kernel's stray access fails at once: `ANYSHAPE_GUARD=start` or `end`.

For each call, every tensor is moved to pages of its own, so that this end of it touches a page that
cannot be read. A kernel's scratch memory and workspaces lie in such pages too. Inputs cannot be
written, and all else starts out as NaN.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import reduce

from llvmlite import ir
from xdsl.ir import Block

from anyshape.analysis.aliases import region_of
from anyshape.analysis.write_sets import written_tensors
from anyshape.dialects import kernel
from anyshape.dialects.types import tensor_type
from anyshape.lowering.llvm.code import I1, I8, I32, I64, NULL, PTR, VOID, Code, define
from anyshape.lowering.llvm.emitter import emits
from anyshape.lowering.llvm.kernels import KernelEmitter, scratch_bytes
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.runtime.errors import CompileError

VARIABLE = "ANYSHAPE_GUARD"
_GUARD = 64 * mmap.PAGESIZE
"""Wide enough that a stride of one long row does not step over it."""
_NO_ACCESS, _MAP_FAILED = 0, -1
_NAN_BYTE = I8(-1)
"""Such bytes are NaN in every float type, and -1 in a signed integer."""


def guarded_end() -> str:
    """`start`, `end`, or nothing if the mode is off."""
    end = os.environ.get(VARIABLE, "")
    if end not in ("", "start", "end"):
        raise CompileError(f"{VARIABLE} is start or end, not {end!r}")
    return end


class GuardPages(Probe):
    def __init__(self, module: ir.Module, end: str) -> None:
        self.map, self.unmap = _map(module, end), _unmap(module, end)
        self._enter, self._leave = _enter(module, end, self.map), _leave(module, self.unmap)

    def kernel_emitter(self, code: Code) -> KernelEmitter:
        return _GuardedKernelEmitter(code, self)

    @contextmanager
    def around(self, launch: Launch) -> Generator[list[ir.Value]]:
        code, written = launch.code, written_tensors(launch.callee)
        # A kernel that works in place gets one buffer under two names.
        regions = list(map(region_of, launch.op.tensors))
        moved: dict[object, tuple[ir.Value, ir.Value, ir.Value, ir.Value]] = {}
        for region in dict.fromkeys(regions):
            positions = [i for i, other in enumerate(regions) if other == region]
            writes = [launch.callee.args[i] in written for i in positions]
            sizes = (_bytes(launch, position) for position in positions)
            size = reduce(lambda a, b: code.call_c("llvm.smax.i64", I64, a, b), sizes)
            home, is_written = launch.tensors[positions[0]].data, I1(int(any(writes)))
            copy = code.call(self._enter, home, size, I1(int(not all(writes))), is_written)
            moved[region] = copy, home, size, is_written
        yield [moved[region][0] for region in regions]
        for arguments in moved.values():
            code.call(self._leave, *arguments)


class _GuardedKernelEmitter(KernelEmitter):
    def __init__(self, code: Code, pages: GuardPages) -> None:
        super().__init__(code)
        self._pages = pages

    def run(self, block: Block) -> None:
        """Like the stack's, scratch memory is there from the function's start to its return."""
        for op in _scratch_of(block):
            self.values[op.result], release = self._obtain(I64(scratch_bytes(op)))
            self._releases.append(release)
        super().run(block)

    @emits(kernel.ScratchOp)
    def _scratch(self, op: kernel.ScratchOp) -> ir.Value:
        return self.values[op.result]

    def _obtain(self, size: ir.Value) -> tuple[ir.Value, Callable[[], object]]:
        data = self.code.call(self._pages.map, size)
        return data, lambda: self.code.call(self._pages.unmap, data, size)

    def _for_range(self, code: Code) -> KernelEmitter:
        return self._pages.kernel_emitter(code)


def _scratch_of(block: Block) -> Iterator[kernel.ScratchOp]:
    """Not that of a parallel range, which is a function of its own."""
    for op in block.ops:
        if isinstance(op, kernel.ScratchOp):
            yield op
        elif not isinstance(op, kernel.ParallelOp):
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from _scratch_of(inner)


def _bytes(launch: Launch, position: int) -> ir.Value:
    tensor, type = launch.tensors[position], tensor_type(launch.op.tensors[position])
    return launch.code.product(tensor.dims, tensor.rank, type.dtype.size)


def _layout(code: Code, size: ir.Value, end: str) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The bytes of the whole mapping, of the pages between its guards, and ahead of the data."""
    b = code.b
    pages = b.and_(b.add(size, I64(mmap.PAGESIZE - 1)), I64(-mmap.PAGESIZE))
    ahead = b.add(I64(_GUARD), b.sub(pages, size)) if end == "end" else I64(_GUARD)
    return b.add(pages, I64(2 * _GUARD)), pages, ahead


def _map(module: ir.Module, end: str) -> ir.Function:
    """That many bytes of NaN against a guard, or null."""
    code = define(module, "guard.map", PTR, size=I64)
    whole, pages, ahead = _layout(code, code.args[0], end)
    private = I32(mmap.MAP_PRIVATE | mmap.MAP_ANON)
    mapping = code.call_c("mmap", PTR, NULL, whole, I32(_NO_ACCESS), private, I32(-1), 0)
    with code.only_if(code.compare(code.b.ptrtoint(mapping, I64), "==", _MAP_FAILED)):
        code.b.ret(NULL)
    inside = code.offset(mapping, _GUARD)
    refused = code.call_c("mprotect", I32, inside, pages, I32(mmap.PROT_READ | mmap.PROT_WRITE))
    with code.only_if(code.compare(refused, "!=", 0)):
        code.call_c("munmap", I32, mapping, whole)
        code.b.ret(NULL)
    code.call_c("llvm.memset.p0.i64", VOID, inside, _NAN_BYTE, pages, I1(0))
    code.b.ret(code.offset(mapping, ahead))
    return code.function


def _unmap(module: ir.Module, end: str) -> ir.Function:
    code = define(module, "guard.unmap", VOID, data=PTR, size=I64)
    data, size = code.args
    whole, _, ahead = _layout(code, size, end)
    code.call_c("munmap", I32, code.offset(data, code.b.neg(ahead)), whole)
    code.b.ret_void()
    return code.function


def _enter(module: ir.Module, end: str, map: ir.Function) -> ir.Function:
    code = define(module, "guard.enter", PTR, home=PTR, size=I64, is_read=I1, is_written=I1)
    home, size, is_read, is_written = code.args
    data = code.call(map, size)
    with code.only_if(is_read):
        code.copy(data, home, size)
    with code.only_if(code.b.not_(is_written)):
        _, pages, ahead = _layout(code, size, end)
        inside = code.offset(data, code.b.sub(I64(_GUARD), ahead))
        code.call_c("mprotect", I32, inside, pages, I32(mmap.PROT_READ))
    code.b.ret(data)
    return code.function


def _leave(module: ir.Module, unmap: ir.Function) -> ir.Function:
    code = define(module, "guard.leave", VOID, data=PTR, home=PTR, size=I64, is_written=I1)
    data, home, size, is_written = code.args
    with code.only_if(is_written):
        code.copy(home, data, size)
    code.call(unmap, data, size)
    code.b.ret_void()
    return code.function
