"""anyshape's dialects, passes and targets, for `xdsl-opt` to find through its entry point."""

from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.universe import Universe
from xdsl.utils.target import Target

from anyshape import pipeline
from anyshape.dialects.registry import DIALECTS
from anyshape.lowering.cuda.backend import CUDA
from anyshape.lowering.linalg.module import write_linalg


@dataclass(frozen=True)
class LlvmIr(Target):
    """Finishes the pipeline from whatever level the module is at, and gives LLVM IR."""

    name = "llvm-ir"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        pipeline.lower(module)
        output.write(pipeline.backend_of(module).llvm_ir(module))


@dataclass(frozen=True)
class Asm(Target):
    """Finishes the pipeline, and gives assembly: the CPU's, or PTX if the module is for a GPU."""

    name = "asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        pipeline.lower(module)
        output.write(pipeline.backend_of(module).assembly(module))


@dataclass(frozen=True)
class Ptx(Target):
    """Finishes the pipeline for a GPU, which need not be there, and gives the device's code."""

    name = "ptx"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        CUDA.mark(module)
        pipeline.lower(module)
        output.write(CUDA.assembly(module))


@dataclass(frozen=True)
class Linalg(Target):
    """Lowers to `te`, and gives the program in upstream MLIR's dialects, with its weights."""

    name = "linalg"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        pipeline.lower(module, stop_at="te")
        write_linalg(module, output)


UNIVERSE = Universe(
    all_dialects={item.name: lambda item=item: item for item in DIALECTS},
    all_passes={name: lambda item=item: item for name, item in pipeline.PASSES.items()},
    all_targets={
        LlvmIr.name: lambda: LlvmIr,
        Asm.name: lambda: Asm,
        Ptx.name: lambda: Ptx,
        Linalg.name: lambda: Linalg,
    },
)
