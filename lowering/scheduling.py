"""What the passes that turn `te` functions into kernels share, whatever their target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from xdsl.dialects.builtin import ModuleOp, i64
from xdsl.ir import Attribute

from anyshape.analysis.carried import plain_copy
from anyshape.analysis.write_sets import KernelAccess, kernel_accesses, parameters_of
from anyshape.dialects import kernel, relax, te
from anyshape.dialects.diagnostics import blame, error_at
from anyshape.dialects.dim import IntsAttr
from anyshape.dialects.function import functions
from anyshape.dialects.te.statements import Statement
from anyshape.dialects.types import tensor_type
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.kernel_builder import KernelBuilder, Value
from anyshape.runtime.context_variables import set_meanwhile

_OutputT = TypeVar("_OutputT")
_MatchT = TypeVar("_MatchT")

KernelWatcher: TypeAlias = Callable[[kernel.FuncOp], None]
_WATCHER: ContextVar[KernelWatcher | None] = ContextVar("kernel_watcher", default=None)


def watching_kernels(watcher: KernelWatcher | None) -> AbstractContextManager[None]:
    """Meanwhile `schedule_functions` hands each kernel to `watcher` as soon as it is made."""
    return set_meanwhile(_WATCHER, watcher)


@dataclass(frozen=True)
class Schedule(Generic[_OutputT, _MatchT]):
    """A row of a target's table of ways to compute one output of a `te` function."""

    match: Callable[[_OutputT], _MatchT | None]
    """Finds the structure that this schedule is for, or gives None."""
    emit: Callable[[_OutputT, _MatchT], None]


def emit_first_match(table: Sequence[Schedule[_OutputT, Any]], output: _OutputT) -> None:
    for schedule in table:
        if (found := schedule.match(output)) is not None:
            return schedule.emit(output, found)
    raise AssertionError("a table of schedules must end with one that matches anything")


class Signature:
    """What each kernel made from a `te` function takes: the inputs, the outputs, then the sizes."""

    def __init__(self, function: te.FuncOp, access: KernelAccess) -> None:
        self.function, self.access, self.values = function, access, parameters_of(function)
        if function.serial:
            inputs, self.outputs = [te.placeholder(tensor_type(x)) for x in self.values], []
        else:
            inputs, self.outputs = function.tensors()
        self.tensors = [*inputs, *self.outputs]
        self.parameters: list[tuple[str, Attribute]] = []
        for position, value in enumerate(self.values):
            type = kernel.BufferType((tensor_type(value).dtype, access.is_readonly(position)))
            self.parameters.append((value.name_hint or "", type))
        for name in (symbol.name for symbol in function.symbols):
            hint = name if name.isascii() and name.isidentifier() else "size"
            self.parameters.append((hint, i64))

    def statements(self, op: te.SerialOp) -> list[Statement]:
        """Lists a serial function's statements, but for the copy of an input updated in place."""
        shared = {(self.values[i], self.values[j]) for i, j in self.access.in_place.items()}
        return [each for each in op.program.data.statements if plain_copy(each, op) not in shared]

    def bind(self, builder: KernelBuilder) -> tuple[dict[te.Tensor, Value], Point]:
        """Starts a kernel that has these parameters. Returns its buffers, and its sizes' point."""
        if self.access.overlapping:
            builder.function.overlapping = IntsAttr(tuple(sorted(self.access.overlapping)))
        buffers = dict(zip(self.tensors, builder.parameters, strict=False))
        sizes = builder.parameters[len(self.tensors) :]
        return buffers, Point(builder, dict(zip(self.function.symbols, sizes, strict=False)))


def schedule_functions(
    module: ModuleOp, schedule: Callable[[Signature], Sequence[kernel.FuncOp]]
) -> None:
    """Replaces each `te.func` by the kernels that `schedule` makes of it."""
    for op in module.walk():
        if isinstance(op, relax.CallDpsOp) and op.kernel is not None:
            raise error_at(op, "a kernel has no types to call it by; run lower-allocs first")
    accesses = kernel_accesses(module)
    for function in functions(module, te.FuncOp).values():
        with blame(function):
            scheduled = schedule(Signature(function, accesses[function.symbol]))
        for made in scheduled:
            made.location = function.location
            module.body.block.insert_op_before(made, function)
            if watcher := _WATCHER.get():
                watcher(made)
        module.body.block.erase_op(function)
