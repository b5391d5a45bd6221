"""`schedule-cpu`: from `te` functions to kernels."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from anyshape.analysis.attention import Attention, find_attention
from anyshape.analysis.contraction import Contraction, find_contraction, split_groups
from anyshape.analysis.fusibility import Stage, plan_kernel
from anyshape.analysis.write_sets import KernelAccess, parameters_of
from anyshape.dialects import kernel, te
from anyshape.dialects.dim import IntsAttr
from anyshape.dialects.names import NameTable
from anyshape.lowering.cpu.attention import AttentionSchedule
from anyshape.lowering.cpu.builder import CpuBuilder
from anyshape.lowering.cpu.matmul import MatmulSchedule
from anyshape.lowering.cpu.register_tile import Tile, strip_function
from anyshape.lowering.cpu.rows import schedule_rows
from anyshape.lowering.cpu.serial import SerialSchedule
from anyshape.lowering.cpu.tiles import find_crossing, schedule_tiles
from anyshape.lowering.cpu.unrolled import find_table_axes, schedule_unrolled, with_unrolled_taps
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.scheduling import (
    Schedule,
    emit_first_match,
    kernel_parameters,
    schedule_functions,
)
from anyshape.lowering.target import Target
from anyshape.transforms.base import Pass
from anyshape.transforms.check_bounds import CheckBounds


@dataclass(frozen=True)
class ScheduleCpu(Pass):
    """Replaces each `te.func` by a `kernel.func` of the same name, for this processor.

    The kernel takes the inputs, then the outputs, then the sizes. Its schedule follows from the
    structure of its expression.
    """

    name = "schedule-cpu"
    needs = (CheckBounds,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        schedule_functions(module, _Scheduler(module, names, Target.of(module)).kernels)


@dataclass
class _Scheduler:
    module: ModuleOp
    names: NameTable
    target: Target
    strip_functions: dict[Tile, str] = field(default_factory=dict[Tile, str])

    def kernels(self, function: te.FuncOp, access: KernelAccess) -> list[kernel.FuncOp]:
        tensors, symbols = parameters_of(function), function.symbols
        builder = CpuBuilder(function.symbol, kernel_parameters(function, access))
        if access.overlapping:
            builder.function.overlapping = IntsAttr(tuple(sorted(access.overlapping)))
        buffers, sizes = builder.parameters[: len(tensors)], builder.parameters[len(tensors) :]
        point = Point(builder, dict(zip(symbols, sizes, strict=True)))
        if function.serial:
            buffers = [buffers[access.in_place.get(i, i)] for i in range(len(buffers))]
            by_value = dict(zip(tensors, buffers, strict=True))
            SerialSchedule(function.serial, by_value, point, self.target).emit()
        else:
            inputs, outputs = function.tensors()
            by_tensor = dict(zip([*inputs, *outputs], buffers, strict=True))
            for output in outputs:
                emit_first_match(SCHEDULES, _Output(output, by_tensor, point.branch(), self))
        return [builder.finish()]

    def strip_function(self, tile: Tile) -> str:
        if tile not in self.strip_functions:
            name = self.strip_functions[tile] = self.names.symbol("matmul_strip")
            self.module.body.block.add_op(strip_function(name, tile))
        return self.strip_functions[tile]


@dataclass
class _Output:
    """One output of the kernel that is being written, in the forms that schedules match."""

    tensor: te.Tensor
    buffers: dict[te.Tensor, Value]
    point: Point
    scheduler: _Scheduler

    @cached_property
    def nest(self) -> Nest:
        plan = plan_kernel([Stage(stage) for stage in te.stages_of([self.tensor])])
        nest = Nest.of(self.tensor, plan.kept_in_output if plan else None)
        if grouped := split_groups(nest.body, nest.axes):
            return Nest(grouped[1], grouped[0])
        return nest

    @cached_property
    def rows(self) -> Nest:
        """The nest, prepared for vectors that run along its last axis."""
        return with_unrolled_taps(self.nest.with_plain_rows())

    def evaluator(self, nest: Nest) -> Evaluator:
        target, buffers = self.scheduler.target, self.buffers
        return Evaluator(self.point.builder, target, nest, buffers, buffers[self.tensor])


def _emit_attention(out: _Output, attention: Attention) -> None:
    target, buffers = out.scheduler.target, out.buffers
    AttentionSchedule(attention, target, buffers, buffers[out.tensor]).emit(out.point)


def _emit_matmul(out: _Output, contraction: Contraction) -> None:
    evaluator = out.evaluator(out.nest)
    MatmulSchedule(evaluator, contraction, out.scheduler.strip_function).emit(out.point)


SCHEDULES: tuple[Schedule[_Output, Any], ...] = (
    Schedule(lambda out: find_attention(out.tensor), _emit_attention),
    Schedule(
        lambda out: find_table_axes(out.nest),
        lambda out, axes: schedule_unrolled(out.evaluator(out.nest), axes, out.point),
    ),
    Schedule(lambda out: find_contraction(out.nest.body, out.nest.axes), _emit_matmul),
    Schedule(
        lambda out: find_crossing(out.rows),
        lambda out, crossing: schedule_tiles(out.evaluator(out.rows), crossing, out.point),
    ),
    Schedule(lambda out: out.rows, lambda out, rows: schedule_rows(out.evaluator(rows), out.point)),
)
"""The first that matches an output writes its loops."""
