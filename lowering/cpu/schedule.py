"""`schedule-cpu`: from `te` functions to kernels."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp, i64

from anyshape.analysis.contraction import find_contraction
from anyshape.analysis.fusibility import Stage, plan_kernel
from anyshape.dialects import kernel, relax, te
from anyshape.dialects.diagnostics import blame, error_at
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.lowering.cpu.evaluate import Evaluator
from anyshape.lowering.cpu.indexing import Point
from anyshape.lowering.cpu.matmul import MatmulSchedule
from anyshape.lowering.cpu.nest import Nest
from anyshape.lowering.cpu.register_tile import strip_function
from anyshape.lowering.cpu.rows import schedule_rows
from anyshape.lowering.cpu.target import Target
from anyshape.lowering.kernel_builder import KernelBuilder
from anyshape.transforms.base import Pass
from anyshape.transforms.check_bounds import CheckBounds


@dataclass(frozen=True)
class ScheduleCpu(Pass):
    """Replaces each `te.func` by a `kernel.func` of the same name, for this processor.

    The kernel takes the inputs, then the outputs, then the sizes. Its schedule follows from the
    structure of its expression.
    """

    name = "schedule-cpu"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for op in module.walk():
            if isinstance(op, relax.CallDpsOp) and op.kernel is not None:
                raise error_at(op, "a kernel has no types to call it by; run lower-allocs first")
        CheckBounds().run(module, names)
        scheduler = _Scheduler(module, names, Target.host())
        for function in functions(module, te.FuncOp).values():
            with blame(function):
                scheduled = scheduler.kernel(function)
            scheduled.location = function.location
            module.body.block.insert_op_before(scheduled, function)
            module.body.block.erase_op(function)


@dataclass
class _Scheduler:
    module: ModuleOp
    names: NameTable
    target: Target
    strip_functions: dict[DType, str] = field(default_factory=dict[DType, str])

    def kernel(self, function: te.FuncOp) -> kernel.FuncOp:
        inputs, outputs = function.tensors()
        symbols = function.symbols
        builder = KernelBuilder(
            function.symbol,
            [
                *((tensor.name, kernel.BufferType((tensor.dtype, True))) for tensor in inputs),
                *((f"out{i}", kernel.BufferType((t.dtype, False))) for i, t in enumerate(outputs)),
                *(
                    (s.name if s.name.isascii() and s.name.isidentifier() else "size", i64)
                    for s in symbols
                ),
            ],
        )
        buffers = dict(zip([*inputs, *outputs], builder.parameters, strict=False))
        sizes = dict(zip(symbols, builder.parameters[len(buffers) :], strict=True))
        for output in outputs:
            plan = plan_kernel([Stage(stage) for stage in te.stages_of([output])])
            nest = Nest.of(output, plan.kept_in_output if plan else None)
            contraction = find_contraction(nest.body, nest.axes)
            nest = nest if contraction else nest.with_plain_rows()
            evaluator = Evaluator(builder, self.target, nest, buffers, buffers[output])
            if contraction is None:
                schedule_rows(evaluator, Point(builder, sizes))
            else:
                strip = self._strip_function(contraction.sum.dtype)
                MatmulSchedule(evaluator, contraction, strip).emit(Point(builder, sizes))
        return builder.finish()

    def _strip_function(self, dtype: DType) -> str:
        if dtype not in self.strip_functions:
            name = self.strip_functions[dtype] = self.names.symbol("matmul_strip")
            self.module.body.block.add_op(strip_function(name, dtype, self.target))
        return self.strip_functions[dtype]
