"""anyshape's dialects, passes and targets, for `xdsl-opt` to find through its entry point."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.universe import Universe
from xdsl.utils.target import Target as OutputTarget

from anyshape import pipeline
from anyshape.dialects import cuda
from anyshape.dialects.registry import DIALECTS
from anyshape.lowering.target import Target


@dataclass(frozen=True)
class LlvmIr(OutputTarget):
    """Finishes the pipeline from whatever level the module is at, and gives LLVM IR."""

    name = "llvm-ir"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        # Every run of xdsl-opt imports this module, and few need the emitters.
        from anyshape.lowering.cuda.module import emit_host_ir
        from anyshape.lowering.llvm.module import emit_module

        pipeline.lower(module)
        if cuda.TARGET in module.attributes:
            output.write(emit_host_ir(module))
        else:
            output.write(emit_module(module, Target.of(module)).llvm_ir)


@dataclass(frozen=True)
class Ptx(OutputTarget):
    """Finishes the pipeline for a GPU, which need not be there, and gives the device's code."""

    name = "ptx"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        from anyshape.lowering.cuda.module import emit_ptx

        module.attributes[cuda.TARGET] = UnitAttr()
        pipeline.lower(module)
        output.write(emit_ptx(module))


UNIVERSE = Universe(
    all_dialects={item.name: lambda item=item: item for item in DIALECTS},
    all_passes={name: lambda item=item: item for name, item in pipeline.PASSES.items()},
    all_targets={LlvmIr.name: lambda: LlvmIr, Ptx.name: lambda: Ptx},
)
