"""Timers around kernel calls. The code holds the address of its table, so it is never saved."""

from __future__ import annotations

import ctypes
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import c_int64

from llvmlite import ir

from anyshape.analysis.work import Work
from anyshape.dialects import kernel
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.lowering.llvm.shape_functions import SizeArithmetic
from anyshape.lowering.llvm.types import I64, PTR
from anyshape.runtime.abi import MAX_RANK


class Tally(ctypes.Structure):
    """What one place in the host function has added up, however often it ran."""

    _fields_ = [
        ("calls", c_int64),
        ("nanoseconds", c_int64),
        ("operations", c_int64),
        ("bytes", c_int64),
        ("rank", c_int64),  # of the last result, at the last call
        ("dims", c_int64 * MAX_RANK),
    ]


class Timers(Probe):
    def __init__(self, work: Mapping[kernel.CallOp, Work]) -> None:
        """Times the calls in `work`, whose slots are the sizes that each passes to its kernel."""
        self._work, self._table = work, (Tally * len(work))()
        self.tallies: dict[kernel.CallOp, Tally] = dict(zip(work, self._table, strict=True))

    def reset(self) -> None:
        ctypes.memset(self._table, 0, ctypes.sizeof(self._table))

    @contextmanager
    def around(self, launch: Launch) -> Generator[Sequence[ir.Value]]:
        code, buffers = launch.code, [tensor.data for tensor in launch.tensors]
        if launch.op not in self._work:
            yield buffers
            return
        start = platform_of(code).nanoseconds()
        yield buffers
        elapsed = platform_of(code).nanoseconds() - start
        work, sizes = self._work[launch.op], SizeArithmetic(code, code.array(launch.sizes, "sizes"))
        address, result = I64(ctypes.addressof(self.tallies[launch.op])), launch.tensors[-1]
        tally = code.typed(code.b.inttoptr(address, PTR), Tally)
        tally.calls += 1
        tally.nanoseconds += elapsed
        tally.operations += sizes.dim(work.operations)
        tally.bytes += sizes.dim(work.bytes)
        tally.rank = result.rank
        code.copy(tally.dims, result.dims, result.rank * 8)
