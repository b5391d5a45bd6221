"""`schedule-cuda`: from `te` functions to device functions, and host code that launches them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from anyshape.analysis.attention import find_attention
from anyshape.analysis.write_sets import KernelAccess, parameters_of
from anyshape.dialects import cuda, kernel, te
from anyshape.dialects.names import NameTable
from anyshape.dialects.types import tensor_type
from anyshape.lowering.cuda.attention import has_plain_softmax, schedule_attention
from anyshape.lowering.cuda.groups import schedule_reductions
from anyshape.lowering.cuda.launcher import Launcher, Signature
from anyshape.lowering.cuda.products import schedule_product
from anyshape.lowering.cuda.serial import schedule_serial
from anyshape.lowering.cuda.tiles import Product
from anyshape.lowering.elements.nest import Nest
from anyshape.lowering.scheduling import kernel_parameters, schedule_functions
from anyshape.transforms.base import Pass


@dataclass(frozen=True)
class ScheduleCuda(Pass):
    """Replaces each `te.func` by a `kernel.func` of the same name, which launches others.

    That one runs on the host. It works out the grid from the sizes, and picks the variant that they
    and the buffers' alignment allow.
    """

    name = "schedule-cuda"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        schedule_functions(module, names, partial(_schedule, names=names))
        module.attributes[cuda.TARGET] = UnitAttr()


def _schedule(function: te.FuncOp, access: KernelAccess, names: NameTable) -> list[kernel.FuncOp]:
    values = parameters_of(function)
    if function.serial:
        inputs, outputs = [te.placeholder(tensor_type(value)) for value in values], []
    else:
        inputs, outputs = function.tensors()
    parameters = kernel_parameters(function, access)
    signature = Signature(
        function.symbol, parameters, [*inputs, *outputs], function.symbols, access
    )
    launcher = Launcher(signature, names)
    if function.serial:
        schedule_serial(launcher, function.serial, values, _schedule_stage)
    for output in outputs:
        _schedule_stage(launcher, output, output)
    return launcher.finish()


def _schedule_stage(launcher: Launcher, stage: te.Tensor, output: te.Tensor) -> None:
    with launcher.cases_if(launcher.point.index(stage.type.count) > 0):
        if (found := find_attention(stage)) and has_plain_softmax(found):
            schedule_attention(launcher, found, output)
        elif product := Product.of(nest := Nest.of(stage, None)):
            schedule_product(launcher, product, output)
        else:
            schedule_reductions(launcher, nest.with_plain_rows(), output)
