"""Where a call's time goes, kernel by kernel.

profiler = Profiler("model.onnx", threads=1)
for kernel in profiler.measure(feeds):
    print(kernel.seconds, kernel.gflops, kernel.sources)
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import starmap
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from anyshape import pipeline
from anyshape.analysis.origins import Origins, SourceOp
from anyshape.analysis.work import Work, work_of
from anyshape.dialects import kernel, te
from anyshape.dialects.dim import Slot
from anyshape.dialects.function import functions
from anyshape.driver.building import read_module
from anyshape.driver.options import checked_options
from anyshape.frontend.node_log import NodeLog
from anyshape.lowering.llvm.host import Program
from anyshape.lowering.llvm.module import emit_module
from anyshape.lowering.llvm.timers import Timers
from anyshape.runtime.arrays import Array
from anyshape.runtime.errors import reporting_no_memory
from anyshape.runtime.forks import delaying_forks
from anyshape.runtime.model import Model, checked_threads


@dataclass(frozen=True)
class Origin:
    name: str
    """An ONNX node's name, or a position in a file."""
    type: str


@dataclass(frozen=True)
class KernelTime:
    """One place where a kernel is called. The amounts are for one call of the model."""

    kernel: str
    result: str
    """The name of the value that it writes, at every level of the IR."""
    shape: tuple[int, ...]
    sources: tuple[Origin, ...]
    calls: int
    """More than one in a loop."""
    seconds: float
    operations: int
    bytes: int

    @property
    def gflops(self) -> float:
        return self.operations / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


class Profiler:
    """Compiles a path, an ONNX model or a module with a timer around each kernel call.

    Args:
        source: the program.
        threads: as for `anyshape.compile`.
        externs: as for `anyshape.compile`.
        quantize: as for `anyshape.compile`.
        inputs: arrays like those that `measure` will get. An ONNX model needs them only for the
            optional inputs that are given, and for the inputs that declare no rank.
    """

    @delaying_forks()
    @reporting_no_memory("compile the program")
    def __init__(
        self,
        source: object,
        threads: int | None = None,
        externs: Mapping[str, Callable[..., Any]] | None = None,
        *,
        quantize: str | None = None,
        inputs: Mapping[str, Array] | None = None,
    ) -> None:
        threads = checked_threads(threads)
        options = checked_options("cpu", quantize=quantize).for_inputs(inputs or {})
        with pipeline.limited_nesting():
            with (log := NodeLog()).active():
                module = read_module(source, options)
            origins = Origins(module)
            # The `te` functions, which tell the work, are gone once they are scheduled.
            with origins.following():
                pipeline.lower(module, stop_at="memory", after=lambda _, __, ___: origins.update())
            callees = _callees(module)
            known = {callee: _work_in_slots(callee) for callee in set(callees.values())}
            work = {call: known[callee] for call, callee in callees.items()}
            self._sources = {call: _origins(origins.served_by(call), log) for call in callees}
            for item in pipeline.backend_of(module).passes["kernel"]:
                item().apply(Context(), module)
            self._timers = Timers(work)
            artifact = emit_module(module, Program(module, self._timers)).artifact()
        # Not to be handed out: its code writes to the timers' table.
        self._model = Model(artifact, threads, externs or {})
        self.inputs = self._model.inputs

    def measure(self, feeds: Mapping[str, Any], repeats: int = 10) -> list[KernelTime]:
        """Gives the kernels that ran, in program order, each with its median warm time."""
        self._model.run(None, feeds)
        tallies, times = self._timers.tallies, list[list[int]]()
        for _ in range(max(repeats, 1)):
            self._timers.reset()
            self._model.run(None, feeds)
            times.append([tally.nanoseconds for tally in tallies.values()])
        columns = zip(*times, strict=True)
        return [
            KernelTime(
                call.callee.string_value(),
                call.tensors[-1].name_hint or "",
                tuple(tally.dims[: tally.rank]),
                self._sources[call],
                tally.calls,
                statistics.median(column) / 1e9,
                tally.operations,
                tally.bytes,
            )
            for (call, tally), column in zip(tallies.items(), columns, strict=True)
            if tally.calls
        ]


def _callees(module: ModuleOp) -> dict[kernel.CallOp, te.FuncOp]:
    kernels = functions(module, te.FuncOp)
    calls = (op for op in module.walk() if isinstance(op, kernel.CallOp))
    return {op: kernels[name] for op in calls if (name := op.callee.string_value()) in kernels}


def _work_in_slots(function: te.FuncOp) -> Work:
    slots = {symbol: Slot(position).dim for position, symbol in enumerate(function.symbols)}
    work = work_of(function)
    return Work(work.operations.substitute(slots), work.bytes.substitute(slots))


def _origins(ops: Iterable[SourceOp], log: NodeLog) -> tuple[Origin, ...]:
    """Names the source's nodes. Several ops of one node count as that node, once."""
    found = ((op.place, (log.at(op.location) or op).type) for op in ops)
    return tuple(starmap(Origin, dict.fromkeys(found)))
