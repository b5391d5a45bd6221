"""The back end for CPUs."""

from collections.abc import Callable

from xdsl.dialects.builtin import ModuleOp

from anyshape.lowering.append_in_place import AppendInPlace
from anyshape.lowering.backend import ALLOCATION, FUSION, INFERENCE, PLANNING, Backend, Lower
from anyshape.lowering.cpu.channels_last import ChannelsLast
from anyshape.lowering.cpu.fold_dequantize import FoldDequantize
from anyshape.lowering.cpu.narrow_weights import NarrowWeights
from anyshape.lowering.cpu.pack_weights import PackWeights
from anyshape.lowering.cpu.quantize_weights import QuantizeWeights
from anyshape.lowering.cpu.schedule import ScheduleCpu
from anyshape.lowering.cpu.winograd import Winograd
from anyshape.lowering.legalize_ops import LegalizeOps
from anyshape.lowering.llvm.generator import CodeGenerator
from anyshape.lowering.llvm.module import assembly, emit_module
from anyshape.lowering.llvm.worker import Worker
from anyshape.runtime.artifact import Artifact
from anyshape.transforms.lift_constants import LiftConstants
from anyshape.transforms.simplify import MergeRepeats
from anyshape.transforms.split_reductions import SplitReductions

_LAYOUT = (QuantizeWeights, ChannelsLast, Winograd, PackWeights, NarrowWeights)


class CpuBackend(Backend):
    name = "cpu"
    passes = {
        "relax": INFERENCE,
        "te": (LegalizeOps,),
        "fused": (
            AppendInPlace,
            FoldDequantize,
            *FUSION,
            *_LAYOUT,
            LiftConstants,
            SplitReductions,
            MergeRepeats,
        ),
        "shape_heap": PLANNING,
        "memory": ALLOCATION,
        "kernel": (ScheduleCpu,),
    }

    def llvm_ir(self, module: ModuleOp) -> str:
        return emit_module(module).llvm_ir

    def assembly(self, module: ModuleOp) -> str:
        emitted = emit_module(module)
        return assembly(emitted.llvm_ir, emitted.target)

    def build(
        self, module: ModuleOp, lower: Lower, worker: Worker, *, tf32: bool
    ) -> Callable[[], Artifact]:
        generator = CodeGenerator(module, worker)
        lower(generator.add_kernel)
        return generator.add_rest(module)


CPU = CpuBackend()
