"""`fuse-attention`: joins the kernels of attention, so that no scores are stored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.attention import find_attention, widens_an_input
from anyshape.analysis.constants import constant_values
from anyshape.analysis.fusibility import Stage
from anyshape.dialects import relax, te
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import KernelPass, apply_patterns
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of

_MOST_CALLS_IN_A_SOFTMAX = 2
"""A softmax of 16-bit floats is two calls: its output's row cannot keep the exponentials."""


@dataclass
class JoinAroundSoftmax(RewritePattern):
    """%s = call_dps @matmul_add(%q, %k, %mask)
    %w = call_dps @softmax(%s)
    %y = call_dps @matmul(%w, %v)                 ->   %y = call_dps @attention(%q, %k, %mask, %v)

    Cheap work on an operand, such as a scale, comes along: the kernel copies its operands anyway.
    """

    library: KernelLibrary
    constants: set[SSAValue]
    pinned: set[SSAValue]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        if not (self._is_free(op) and self._reduces(op)):
            return
        for core in self._cores([op]):
            matrices = {*self._multiplied(core[0]), *self._multiplied(op)}
            # A constant operand is better packed once, as its own product would have it.
            if not matrices.isdisjoint(self.constants):
                continue
            feeding = [c for c in (*self._feeding(core[0]), *self._feeding(op)) if c not in core]
            cheap = [c for c in feeding if c.outputs[0] in matrices and self._is_cheap(c)]
            casts = [c for call in cheap for c in self._feeding(call) if self._widens(c)]
            if self._join([*casts, *cheap, *core], rewriter) or self._join(core, rewriter):
                return

    def _cores(self, calls: list[relax.CallDpsOp]) -> Iterator[list[relax.CallDpsOp]]:
        """Yields the chains that end with `calls` and may be a product, a softmax and a product."""
        *middle, _ = calls
        for call in self._feeding(calls[0]):
            if len({tensor_type(c.outputs[0]).shape for c in (call, *middle)}) > 1:
                continue
            if self._reduces(call) and any(map(self._reduces, middle)):
                yield [call, *calls]
            if len(middle) < _MOST_CALLS_IN_A_SOFTMAX:
                yield from self._cores([call, *calls])

    def _is_free(self, op: relax.CallDpsOp) -> bool:
        return self.library.can_replace(op, self.pinned) and op.outputs[0] not in self.constants

    def _feeding(self, op: relax.CallDpsOp) -> list[relax.CallDpsOp]:
        """Lists the calls whose results only `op` reads."""
        calls = (value.owner for value in op.args if value.has_one_use())
        return [
            call
            for call in calls
            if isinstance(call, relax.CallDpsOp)
            and call.parent is op.parent
            and self._is_free(call)
        ]

    def _reduces(self, op: relax.CallDpsOp) -> bool:
        return self.library.functions[op.kernel or ""].reduces

    def _multiplied(self, op: relax.CallDpsOp) -> list[SSAValue]:
        """Lists the arguments that the call's reductions read."""
        tensors: dict[SSAValue, te.Tensor] = {}
        stages = te.stages_of(self.library.inline(op, tensors))
        inside = te.stages_of(stage for stage in stages if Stage(stage).reduces)
        return [value for value in op.args if any(tensors[value] in s.sources for s in inside)]

    def _is_cheap(self, op: relax.CallDpsOp) -> bool:
        stages = map(Stage, te.stages_of(self.library.inline(op, {})))
        return not any(stage.is_expensive or stage.can_fail for stage in stages)

    def _widens(self, op: relax.CallDpsOp) -> bool:
        return widens_an_input(*self.library.inline(op, {}))

    def _join(self, calls: list[relax.CallDpsOp], rewriter: PatternRewriter) -> bool:
        tensors: dict[SSAValue, te.Tensor] = {}
        for call in calls:
            (tensors[call.outputs[0]],) = self.library.inline(call, tensors)
        *earlier, last = calls
        output = tensors[last.outputs[0]]
        if find_attention(output) is None:
            return False
        rewriter.replace(
            last, self.library.call(arguments_of(tensors), output, last.outputs[0].type)
        )
        for call in reversed(earlier):
            rewriter.erase(call)
        return True


class FuseAttention(KernelPass):
    """Makes one kernel of a matrix product, a softmax of its rows, and a product with those."""

    name = "fuse-attention"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        constants = constant_values(function, library.functions)
        pattern = JoinAroundSoftmax(library, constants, overwritten_values(function))
        apply_patterns(function.walk(), pattern)
