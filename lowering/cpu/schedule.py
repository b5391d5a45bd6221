"""`schedule-cpu`: from `te` functions to kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects.builtin import ModuleOp

from anyshape.analysis.attention import Attention, find_attention
from anyshape.analysis.contraction import Contraction, find_contraction, split_groups
from anyshape.analysis.fusibility import analysed_stages, plan_kernel
from anyshape.dialects import kernel, te
from anyshape.dialects.names import NameTable
from anyshape.lowering.cpu.attention import schedule_attention
from anyshape.lowering.cpu.blocked_format import BlockedProduct, find_blocked_product
from anyshape.lowering.cpu.blocked_matmul import BlockedSchedule
from anyshape.lowering.cpu.blocked_tile import BlockedTile, blocked_strip_function
from anyshape.lowering.cpu.borders import find_borders, schedule_borders
from anyshape.lowering.cpu.builder import CpuBuilder
from anyshape.lowering.cpu.columns import find_column_reduction, schedule_columns
from anyshape.lowering.cpu.interleave import find_interleaving, schedule_interleaving
from anyshape.lowering.cpu.matmul import MatmulSchedule
from anyshape.lowering.cpu.pixel_windows import schedule_pixel_windows
from anyshape.lowering.cpu.register_tile import Tile, strip_function
from anyshape.lowering.cpu.repeats import find_repeats, schedule_repeats
from anyshape.lowering.cpu.rows import schedule_rows
from anyshape.lowering.cpu.run_once import only_moves, schedule_plainly, small_initial_kernels
from anyshape.lowering.cpu.serial import SerialSchedule
from anyshape.lowering.cpu.sliding import Sliding, find_pixel_windows, find_sliding
from anyshape.lowering.cpu.thin_product import ThinSchedule
from anyshape.lowering.cpu.tiles import find_crossing, schedule_tiles
from anyshape.lowering.cpu.unrolled import find_table_axes, schedule_unrolled, with_unrolled_taps
from anyshape.lowering.cpu.windows import WindowSchedule
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.kernel_builder import Value
from anyshape.lowering.scheduling import Schedule, Signature, emit_first_match, schedule_functions
from anyshape.lowering.target import Target
from anyshape.transforms.base import Pass
from anyshape.transforms.check_bounds import CheckBounds

_MatchT = TypeVar("_MatchT")
_Strips: TypeAlias = Callable[[Tile | BlockedTile], str]
"""Names the function, shared by a module's kernels, that computes a strip of such tiles."""


class ScheduleCpu(Pass):
    """Replaces each `te.func` by a `kernel.func` of the same name, for this processor.

    The kernel takes the inputs, then the outputs, then the sizes. Its schedule follows from the
    structure of its expression.
    """

    name = "schedule-cpu"
    needs = (CheckBounds,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        @cache
        def strip_name(tile: Tile | BlockedTile) -> str:
            if isinstance(tile, Tile):
                function = strip_function(names.symbol("matmul_strip"), tile)
            else:
                function = blocked_strip_function(names.symbol("quantized_strip"), tile)
            module.body.block.add_op(function)
            return function.symbol

        small = small_initial_kernels(module)
        schedule_functions(module, partial(_schedule, Target.of(module), strip_name, small))


def _schedule(
    target: Target, strips: _Strips, small: set[str], signature: Signature
) -> list[kernel.FuncOp]:
    builder = CpuBuilder(signature.function.symbol, signature.parameters)
    buffers, point = signature.bind(builder)
    if serial := signature.function.serial:
        in_place, positions = signature.access.in_place, enumerate(signature.values)
        by_value = {value: builder.parameters[in_place.get(i, i)] for i, value in positions}
        SerialSchedule(serial, by_value, point, target).emit(signature.statements(serial))
    runs_once = signature.function.symbol in small
    for output in signature.outputs:
        out = _Output(output, buffers, point.branch(), target, strips, runs_once)
        emit_first_match(SCHEDULES, out)
    return [builder.finish()]


@dataclass
class _Output:
    """One output of the kernel that is being written, in the forms that schedules match."""

    tensor: te.Tensor
    buffers: dict[te.Tensor, Value]
    point: Point
    target: Target
    strips: _Strips
    runs_once: bool
    """Whether only the initializer runs the kernel, and on few elements."""

    @cached_property
    def nest(self) -> Nest:
        plan = plan_kernel(analysed_stages(self.tensor))
        nest = Nest.of(self.tensor, plan.kept_in_output if plan else None)
        if grouped := split_groups(nest.body, nest.axes):
            return Nest(grouped[1], grouped[0])
        return nest

    @cached_property
    def rows(self) -> Nest:
        """The nest, prepared for vectors that run along its last axis."""
        return with_unrolled_taps(self.nest.with_plain_rows())

    def evaluator(self, nest: Nest) -> Evaluator:
        output = self.buffers[self.tensor]
        return Evaluator(self.point.builder, self.target, nest, self.buffers, output)


def _emit_attention(out: _Output, attention: Attention) -> None:
    evaluator = out.evaluator(Nest(attention.axes, attention.output))
    schedule_attention(evaluator, attention, out.point)


def _emit_matmul(out: _Output, contraction: Contraction) -> None:
    evaluator, point = out.evaluator(out.nest), out.point
    thin = ThinSchedule(evaluator, contraction)
    point.builder.either(
        thin.suits(point),
        lambda: thin.emit(point.branch()),
        lambda: MatmulSchedule(evaluator, contraction, out.strips).emit(point.branch()),
    )


def _emit_blocked(out: _Output, found: BlockedProduct) -> None:
    BlockedSchedule(out.evaluator(out.nest), found, out.strips).emit(out.point)


def _emit_windows(out: _Output, found: Sliding) -> None:
    WindowSchedule(out.evaluator(found.nest), found).emit(out.point)


def _on_form(
    form: Callable[[_Output], Nest],
    find: Callable[[Nest], _MatchT | None],
    emit: Callable[[Evaluator, _MatchT, Point], None],
) -> Schedule[_Output, _MatchT]:
    """Makes the row of a schedule that matches and evaluates one form of the output's nest."""
    return Schedule(
        lambda out: find(form(out)),
        lambda out, found: emit(out.evaluator(form(out)), found, out.point),
    )


_on_nest = partial(_on_form, attrgetter("nest"))
_on_rows = partial(_on_form, attrgetter("rows"))

SCHEDULES: tuple[Schedule[_Output, Any], ...] = (
    Schedule(
        lambda out: out.nest if out.runs_once and only_moves(out.tensor) else None,
        lambda out, nest: schedule_plainly(out.evaluator(nest), out.point),
    ),
    Schedule(lambda out: find_attention(out.tensor), _emit_attention),
    Schedule(
        lambda out: find_blocked_product(out.nest.body, out.nest.axes, out.target), _emit_blocked
    ),
    _on_nest(find_table_axes, schedule_unrolled),
    Schedule(lambda out: find_sliding(out.nest), _emit_windows),
    Schedule(lambda out: find_contraction(out.nest.body, out.nest.axes), _emit_matmul),
    _on_nest(find_pixel_windows, schedule_pixel_windows),
    _on_nest(find_repeats, schedule_repeats),
    _on_rows(find_interleaving, schedule_interleaving),
    _on_rows(find_crossing, schedule_tiles),
    _on_rows(find_borders, schedule_borders),
    _on_rows(find_column_reduction, schedule_columns),
    Schedule(lambda out: out.rows, lambda out, rows: schedule_rows(out.evaluator(rows), out.point)),
)
"""The first that matches an output writes its loops."""
