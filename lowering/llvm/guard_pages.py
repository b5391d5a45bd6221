"""A test mode in which a kernel's stray access fails at once: `ANYSHAPE_GUARD=start` or `end`.

For each call, every tensor is moved to pages of its own, so that this end of it touches a page that
cannot be read. A kernel's scratch memory and workspaces lie in such pages too. Inputs cannot be
written, and all else starts out as NaN.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from llvmlite import ir
from xdsl.ir import Block, SSAValue

from anyshape.analysis.aliases import region_of
from anyshape.analysis.write_sets import written_tensors
from anyshape.dialects import kernel
from anyshape.dialects.types import tensor_type
from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.emitter import emits
from anyshape.lowering.llvm.kernels import KernelEmitter, scratch_bytes
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.lowering.llvm.values import NULL, Bool, Bytes, Int
from anyshape.runtime.errors import CompileError

VARIABLE = "ANYSHAPE_GUARD"
_GUARD = 256 << 10
"""Wide enough that a stride of one long row does not step over it."""
_NAN_BYTE = -1
"""Such bytes are NaN in every float type, and -1 in a signed integer."""


def guard_pages() -> GuardPages | None:
    """Gives the probe that the environment asks for, or None if the mode is off."""
    end = os.environ.get(VARIABLE, "")
    if end not in ("", "start", "end"):
        raise CompileError(f"{VARIABLE} is start or end, not {end!r}")
    return GuardPages(end) if end else None


class GuardPages(Probe):
    def __init__(self, end: str) -> None:
        self._end = end

    def kernel_emitter(self, code: Code) -> KernelEmitter:
        return _GuardedKernelEmitter(code, self)

    @contextmanager
    def around(self, launch: Launch) -> Generator[Sequence[ir.Value]]:
        code, written = launch.code, written_tensors(launch.callee)
        # A kernel that works in place gets one buffer under two names.
        regions = list(map(region_of, launch.op.tensors))
        moved: dict[object, tuple[Bytes, Bytes, Int, bool]] = {}
        for region in dict.fromkeys(regions):
            positions = [i for i, other in enumerate(regions) if other == region]
            writes = [launch.callee.args[i] in written for i in positions]
            sizes = (_bytes(launch, position) for position in positions)
            home, size = launch.tensors[positions[0]].data, reduce(Int.at_least, sizes)
            copy = self._enter(code, home, size, not all(writes), any(writes))
            moved[region] = copy, home, size, any(writes)
        yield [moved[region][0] for region in regions]
        for arguments in moved.values():
            self._leave(code, *arguments)

    def _layout(self, code: Code, size: Int) -> tuple[Int, Int | int]:
        """Gives the size of the pages between the guards, and the data's offset in them."""
        page = platform_of(code).page_size
        pages = (size + (page - 1)) & -page
        return pages, pages - size if self._end == "end" else 0

    @native("guard.map")
    def map(self, code: Code, size: Int) -> Bytes:
        """Gives that many bytes of NaN against a guard, or null."""
        platform, (pages, offset) = platform_of(code), self._layout(code, size)
        mapping = platform.reserve_pages(pages + 2 * _GUARD)
        code.return_if(mapping == NULL, NULL)
        inside = mapping + _GUARD
        with code.only_if(~platform.open_pages(inside, pages, writable=True)):
            platform.release_pages(mapping, pages + 2 * _GUARD)
            code.ret(NULL)
        code.fill(inside, _NAN_BYTE, pages)
        return inside + offset

    @native("guard.unmap")
    def unmap(self, code: Code, data: Bytes, size: Int) -> None:
        pages, offset = self._layout(code, size)
        platform_of(code).release_pages(data.offset(-offset - _GUARD), pages + 2 * _GUARD)

    @native("guard.enter")
    def _enter(self, code: Code, home: Bytes, size: Int, is_read: Bool, is_written: Bool) -> Bytes:
        data = self.map(code, size)
        with code.only_if(is_read):
            code.copy(data, home, size)
        with code.only_if(~is_written):
            pages, offset = self._layout(code, size)
            platform_of(code).open_pages(data.offset(-offset), pages, writable=False)
        return data

    @native("guard.leave")
    def _leave(self, code: Code, data: Bytes, home: Bytes, size: Int, is_written: Bool) -> None:
        with code.only_if(is_written):
            code.copy(home, data, size)
        self.unmap(code, data, size)


class _GuardedKernelEmitter(KernelEmitter):
    def __init__(self, code: Code, pages: GuardPages) -> None:
        super().__init__(code)
        self._pages = pages

    def run(self, block: Block, captured: Sequence[SSAValue] = ()) -> None:
        """Maps scratch memory from the function's start to its return, as the stack's would be."""
        for op in _scratch_of(block):
            self.values[op.result], release = self._obtain(self.code.typed(scratch_bytes(op)))
            self._releases.append(release)
        super().run(block, captured)

    @emits(kernel.ScratchOp)
    def _scratch(self, op: kernel.ScratchOp) -> ir.Value:
        return self.values[op.result]

    def _obtain(self, size: Int) -> tuple[Bytes, Callable[[], object]]:
        data = self._pages.map(self.code, size)
        return data, lambda: self._pages.unmap(self.code, data, size)

    def _for_range(self, code: Code) -> KernelEmitter:
        return self._pages.kernel_emitter(code)


def _scratch_of(block: Block) -> Iterator[kernel.ScratchOp]:
    """Finds a function's scratch memory. A parallel range is a function of its own."""
    for op in block.ops:
        if isinstance(op, kernel.ScratchOp):
            yield op
        elif not isinstance(op, kernel.ParallelOp):
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from _scratch_of(inner)


def _bytes(launch: Launch, position: int) -> Int:
    tensor, type = launch.tensors[position], tensor_type(launch.op.tensors[position])
    return launch.code.product(tensor.dims, tensor.rank, type.dtype.size)
