"""`schedule-cpu`: from `te` functions to kernels."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp

from anyshape.analysis.attention import find_attention
from anyshape.analysis.contraction import find_contraction, split_groups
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
from anyshape.lowering.cpu.unrolled import schedule_unrolled, table_axes, with_unrolled_taps
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.scheduling import kernel_parameters, schedule_functions
from anyshape.lowering.target import Target
from anyshape.transforms.base import Pass


@dataclass(frozen=True)
class ScheduleCpu(Pass):
    """Replaces each `te.func` by a `kernel.func` of the same name, for this processor.

    The kernel takes the inputs, then the outputs, then the sizes. Its schedule follows from the
    structure of its expression.
    """

    name = "schedule-cpu"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        schedule_functions(module, names, _Scheduler(module, names, Target.of(module)).kernels)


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
            SerialSchedule(
                function.serial, dict(zip(tensors, buffers, strict=True)), point, self.target
            ).emit()
        else:
            inputs, outputs = function.tensors()
            for output in outputs:
                self._nest(output, dict(zip([*inputs, *outputs], buffers, strict=True)), point)
        return [builder.finish()]

    def _nest(self, output: te.Tensor, buffers: dict[te.Tensor, Value], point: Point) -> None:
        if attention := find_attention(output):
            AttentionSchedule(attention, self.target, buffers, buffers[output]).emit(point.branch())
            return
        plan = plan_kernel([Stage(stage) for stage in te.stages_of([output])])
        nest = Nest.of(output, plan.kept_in_output if plan else None)
        if grouped := split_groups(nest.body, nest.axes):
            nest = Nest(grouped[1], grouped[0])
        tabled = table_axes(nest)
        contraction = None if tabled else find_contraction(nest.body, nest.axes)
        nest = nest if contraction or tabled else with_unrolled_taps(nest.with_plain_rows())
        evaluator = Evaluator(point.builder, self.target, nest, buffers, buffers[output])
        if contraction:
            MatmulSchedule(evaluator, contraction, self._strip_function).emit(point.branch())
        elif tabled:
            schedule_unrolled(evaluator, tabled, point.branch())
        elif crossing := find_crossing(nest):
            schedule_tiles(evaluator, crossing, point.branch())
        else:
            schedule_rows(evaluator, point.branch())

    def _strip_function(self, tile: Tile) -> str:
        if tile not in self.strip_functions:
            name = self.strip_functions[tile] = self.names.symbol("matmul_strip")
            self.module.body.block.add_op(strip_function(name, tile))
        return self.strip_functions[tile]
