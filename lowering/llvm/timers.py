"""Timers around kernel calls. The code holds the address of its table, so it is never saved."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from ctypes import c_int64

from llvmlite import ir

from anyshape.analysis.work import Work
from anyshape.dialects import kernel
from anyshape.lowering.llvm.cancellation import nanoseconds
from anyshape.lowering.llvm.code import I64, PTR
from anyshape.lowering.llvm.probe import Launch, Probe
from anyshape.lowering.llvm.shape_functions import SizeArithmetic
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
        """`work` has the calls to time. Its slots are the sizes that each passes to its kernel."""
        self._work, self._table = work, (Tally * len(work))()
        self.tallies: dict[kernel.CallOp, Tally] = dict(zip(work, self._table, strict=True))

    def reset(self) -> None:
        ctypes.memset(self._table, 0, ctypes.sizeof(self._table))

    @contextmanager
    def around(self, launch: Launch) -> Generator[list[ir.Value]]:
        code, buffers = launch.code, [tensor.data for tensor in launch.tensors]
        if launch.op not in self._work:
            yield buffers
            return
        start = nanoseconds(code, time.CLOCK_MONOTONIC)
        yield buffers
        elapsed = code.b.sub(nanoseconds(code, time.CLOCK_MONOTONIC), start)
        work, sizes = self._work[launch.op], SizeArithmetic(code, code.array(launch.sizes, "sizes"))
        tally = code.b.inttoptr(I64(ctypes.addressof(self.tallies[launch.op])), PTR)
        for name, amount in (
            ("calls", I64(1)),
            ("nanoseconds", elapsed),
            ("operations", sizes.dim(work.operations)),
            ("bytes", sizes.dim(work.bytes)),
        ):
            code.set(tally, Tally, **{name: code.b.add(code.get(tally, Tally, name), amount)})
        result = launch.tensors[-1]
        code.set(tally, Tally, rank=result.rank)
        code.copy(code.field(tally, Tally, "dims"), result.dims, code.b.mul(result.rank, I64(8)))
