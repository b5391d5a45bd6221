"""A test mode in which a kernel's stray access fails at once: `ANYSHAPE_GUARD=start` or `end`.

For each call, every buffer is moved to pages of its own, so that this end of it touches a page that
cannot be read. Inputs cannot be written either, and outputs and scratch memory start out as NaN.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Generator
from contextlib import contextmanager
from functools import reduce

from llvmlite import ir

from anyshape.analysis.aliases import region_of
from anyshape.analysis.write_sets import written_tensors
from anyshape.dialects.types import tensor_type
from anyshape.lowering.llvm.code import I1, I8, I32, I64, NULL, PTR, VOID, Code, declare, define
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.runtime.errors import CompileError

VARIABLE = "ANYSHAPE_GUARD"
_GUARD = 64 * mmap.PAGESIZE
"""Wide enough that a stride of one long row does not step over it."""
_NO_ACCESS = 0
_NAN_BYTE = I8(-1)


def guarded_end() -> str:
    """`start`, `end`, or nothing if the mode is off."""
    end = os.environ.get(VARIABLE, "")
    if end not in ("", "start", "end"):
        raise CompileError(f"{VARIABLE} is start or end, not {end!r}")
    return end


def poison(code: Code, data: ir.Value, size: ir.Value, builder: ir.IRBuilder) -> None:
    """Bytes that are NaN in every float type, and -1 in a signed integer."""
    memset = declare(code.module, "llvm.memset.p0.i64", VOID, [PTR, I8, I64, I1])
    builder.call(memset, [data, _NAN_BYTE, size, I1(0)])


class GuardPages(Probe):
    def __init__(self, module: ir.Module, end: str) -> None:
        self._enter, self._leave = _enter(module, end), _leave(module, end)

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


def _bytes(launch: Launch, position: int) -> ir.Value:
    code, type = launch.code, tensor_type(launch.op.tensors[position])
    tensor, size = launch.tensors[position], code.array([type.dtype.size], "size")
    with code.count(tensor.rank) as axis:
        code.set_item(size, 0, code.b.mul(code.item(size, 0), code.item(tensor.dims, axis)))
    return code.item(size, 0)


def _layout(code: Code, size: ir.Value, end: str) -> tuple[ir.Value, ir.Value, ir.Value]:
    """The bytes of the whole mapping, of the pages between its guards, and ahead of the data."""
    b = code.b
    pages = b.and_(b.add(size, I64(mmap.PAGESIZE - 1)), I64(-mmap.PAGESIZE))
    ahead = b.add(I64(_GUARD), b.sub(pages, size)) if end == "end" else I64(_GUARD)
    return b.add(pages, I64(2 * _GUARD)), pages, ahead


def _enter(module: ir.Module, end: str) -> ir.Function:
    code = define(module, "guard.enter", PTR, home=PTR, size=I64, is_read=I1, is_written=I1)
    home, size, is_read, is_written = code.args
    whole, pages, ahead = _layout(code, size, end)
    private = I32(mmap.MAP_PRIVATE | mmap.MAP_ANON)
    mapping = code.call_c("mmap", PTR, NULL, whole, I32(_NO_ACCESS), private, I32(-1), 0)
    inside, data = code.offset(mapping, _GUARD), code.offset(mapping, ahead)
    code.call_c("mprotect", I32, inside, pages, I32(mmap.PROT_READ | mmap.PROT_WRITE))
    poison(code, inside, pages, code.b)
    with code.only_if(is_read):
        code.copy(data, home, size)
    with code.only_if(code.b.not_(is_written)):
        code.call_c("mprotect", I32, inside, pages, I32(mmap.PROT_READ))
    code.b.ret(data)
    return code.function


def _leave(module: ir.Module, end: str) -> ir.Function:
    code = define(module, "guard.leave", VOID, data=PTR, home=PTR, size=I64, is_written=I1)
    data, home, size, is_written = code.args
    with code.only_if(is_written):
        code.copy(home, data, size)
    whole, _, ahead = _layout(code, size, end)
    code.call_c("munmap", I32, code.offset(data, code.b.neg(ahead)), whole)
    code.b.ret_void()
    return code.function
