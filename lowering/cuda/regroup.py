"""`regroup-cuda`: redraws those borders between kernels that suit a CPU and not a GPU."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.attention import find_attention
from anyshape.analysis.constants import constant_values
from anyshape.analysis.fusibility import analysed_stages, plan_kernel
from anyshape.dialects import relax, te
from anyshape.lowering.cuda.attention import has_plain_softmax
from anyshape.lowering.cuda.tiles import Product
from anyshape.lowering.elements.nest import Nest
from anyshape.transforms.base import KernelPass, Rewriter, apply_patterns
from anyshape.transforms.fuse_ops import FuseOps
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of
from anyshape.transforms.split_stages import SplitCall


@dataclass
class SinkEpilogue(RewritePattern):
    """After cuBLAS, an epilogue is one more pass over memory, unless the next kernel takes it.

    %t = call_dps @matmul_add(%x, %w, %b)        %t = call_dps @matmul(%x, %w)
    %y = call_dps @layer_norm(%t)           ->   %y = call_dps @add_layer_norm(%t, %b)
    """

    library: KernelLibrary
    pinned: set[SSAValue]
    constants: set[SSAValue]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        reader = _only_reader(op)
        if reader is None or op.outputs[0] in self.constants:
            return
        if not all(self.library.can_replace(call, self.pinned) for call in (op, reader)):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (middle,) = self.library.inline(op, tensors)
        own = analysed_stages(middle)
        reducing = [stage for stage in own if stage.reduces]
        if len(reducing) != 1 or not reducing[0].contracts or any(s.can_fail for s in own):
            return
        sums = reducing[0].tensor
        (output,) = self.library.inline(reader, known := tensors | {op.outputs[0]: middle})
        rest = analysed_stages(output, [sums])
        if sums is middle or any(stage.contracts for stage in rest) or not plan_kernel(rest):
            return
        values = arguments_of(known)
        values[sums] = rewriter.insert(self.library.call(values, sums)).outputs[0]
        Rewriter(reader).replace(reader, self.library.call(values, output, reader.outputs[0].type))
        rewriter.erase(op)


@dataclass
class KeepOnChip(RewritePattern):
    """A result in "local" or "shared" memory is computed by the kernel that reads it.

    There it is in registers, or if it is shared and an operand of a product, in the shared tile.
    One that has several readers, or does not fit its reader, stays in device memory.
    """

    library: KernelLibrary
    pinned: set[SSAValue]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        callee, reader = self.library.functions.get(op.kernel or ""), _only_reader(op)
        if op.space is None or op.space.data == "global" or reader is None or callee is None:
            return
        if callee.can_fail or not callee.in_bounds:
            return
        if not (self.library.can_replace(reader, self.pinned) and self.pinned.isdisjoint(op.args)):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (middle,) = self.library.inline(op, tensors)
        (output,) = self.library.inline(reader, known := tensors | {op.outputs[0]: middle})
        fits = plan_kernel(analysed_stages(output))
        if fits or (op.space.data == "shared" and Product.of(Nest.of(output, None))):
            call = self.library.call(arguments_of(known), output, reader.outputs[0].type)
            Rewriter(reader).replace(reader, call)
            rewriter.erase(op)


def _only_reader(op: relax.CallDpsOp) -> relax.CallDpsOp | None:
    readers = {use.operation for use in op.outputs[0].uses}
    reader = readers.pop() if len(readers) == 1 else None
    return reader if isinstance(reader, relax.CallDpsOp) and reader.parent is op.parent else None


class RegroupCuda(KernelPass):
    """Moves epilogues, and shared and local results, into their readers.

    It also splits attention whose weights are no plain softmax, for which there is no GPU kernel,
    and fuses those stages again as `fuse-ops` does.
    """

    name = "regroup-cuda"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        if apply_patterns(function.walk(), SplitCall(library, cache(_is_unusual_attention))):
            FuseOps().rewrite(function, library)
        constants = constant_values(function, library.functions)
        pinned = overwritten_values(function)
        apply_patterns(function.walk(), SinkEpilogue(library, pinned, constants))
        apply_patterns(function.walk(reverse=True), KeepOnChip(library, pinned))


def _is_unusual_attention(function: te.FuncOp) -> bool:
    output, *others = function.tensors()[1]
    found = None if others else find_attention(output)
    return found is not None and not has_plain_softmax(found)
