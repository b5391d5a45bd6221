"""`schedule-cuda`: from `te` functions to device functions, and host code that launches them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from anyshape.analysis.attention import Attention, find_attention
from anyshape.dialects import cuda, kernel, te
from anyshape.dialects.names import NameTable
from anyshape.lowering.cuda.attention import has_plain_softmax, schedule_attention
from anyshape.lowering.cuda.elements import find_crossing, schedule_crossing
from anyshape.lowering.cuda.groups import schedule_reductions
from anyshape.lowering.cuda.launcher import Launcher
from anyshape.lowering.cuda.products import schedule_product
from anyshape.lowering.cuda.serial import schedule_serial
from anyshape.lowering.cuda.tiles import Product
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.scheduling import Schedule, Signature, emit_first_match, schedule_functions
from anyshape.transforms.base import Pass
from anyshape.transforms.check_bounds import CheckBounds


class ScheduleCuda(Pass):
    """Replaces each `te.func` by a `kernel.func` of the same name, which launches others.

    That one runs on the host. It works out the grid from the sizes, and picks the variant that they
    and the buffers' alignment allow.
    """

    name = "schedule-cuda"
    needs = (CheckBounds,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        schedule_functions(module, partial(_schedule, names=names))
        module.attributes[cuda.TARGET] = UnitAttr()


def _schedule(signature: Signature, names: NameTable) -> list[kernel.FuncOp]:
    launcher = Launcher(signature, names)
    if serial := signature.function.serial:
        schedule_serial(launcher, serial, _schedule_stage)
    for output in signature.outputs:
        _schedule_stage(launcher, output, output)
    return launcher.finish()


def _schedule_stage(launcher: Launcher, stage: te.Tensor, tensor: te.Tensor) -> None:
    with launcher.cases_if(launcher.point.index(stage.type.count) > 0):
        emit_first_match(SCHEDULES, _Output(launcher, stage, tensor))


@dataclass
class _Output:
    """A stage to compute into `tensor`, which is one of the launcher's."""

    launcher: Launcher
    stage: te.Tensor
    tensor: te.Tensor

    @cached_property
    def nest(self) -> Nest:
        return Nest.of(self.stage, None)


def _find_plain_attention(out: _Output) -> Attention | None:
    found = find_attention(out.stage)
    return found if found and has_plain_softmax(found) else None


SCHEDULES: tuple[Schedule[_Output, Any], ...] = (
    Schedule(
        _find_plain_attention,
        lambda out, attention: schedule_attention(out.launcher, attention, out.tensor),
    ),
    Schedule(
        lambda out: Product.of(out.nest),
        lambda out, product: schedule_product(out.launcher, product, out.tensor),
    ),
    Schedule(
        lambda out: find_crossing(out.nest),
        lambda out, rows: schedule_crossing(out.launcher, out.nest, rows, out.tensor),
    ),
    Schedule(
        lambda out: out.nest.with_plain_rows(),
        lambda out, rows: schedule_reductions(out.launcher, rows, out.tensor),
    ),
)
"""The first that matches a stage writes its device functions and their launches."""
