"""`simplify` and `merge-repeats`: a compile's `canonicalize`, `cse` and `dce`.

They ask the ops what xDSL's passes ask them. But they walk a function once, keep its names and
locations, and know that sharing a value can cost more than computing it again: a value with two
readers is stored, where each reader could have fused its own copy. So before fusion, only work that
would be a kernel anyway is shared. After fusion, all equal calls are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import buffer_of
from anyshape.analysis.fusibility import Stage
from anyshape.analysis.repeats import repeated_ops
from anyshape.dialects import relax, te
from anyshape.dialects.graphs import post_order
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import KernelPass, Rewriter, apply_patterns, erase_dead_ops
from anyshape.transforms.folding import Canonicalize
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.select_extremes import SortOnlyWhatIsKept


class Simplify(KernelPass):
    """Folds ops, computes each product or sort once, and drops what is unused and checks nothing.

    %p = relax.matmul %a, %b
    %q = relax.matmul %a, %b          %p = relax.matmul %a, %b
    %r = relax.cast %q          ->    %y = relax.add %p, %p
    %y = relax.add %p, %r
    """

    name = "simplify"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        erase_dead_ops(function)
        apply_patterns(function.walk(), SortOnlyWhatIsKept(), Canonicalize())
        repeats = repeated_ops(function)
        sharing = _Sharing(repeats, library)
        for op, first in repeats.items():
            if sharing.pays(op, first):
                _use_instead(first, op)
        _erase_unused(repeats)


class MergeRepeats(KernelPass):
    """Makes equal calls once, when there is no more fusion that a second reader could prevent.

    %s = call_dps @sum0(%x)
    %t = call_dps @sum0(%x)           %s = call_dps @sum0(%x)
    %y = call_dps @f0(%s, %t)    ->   %y = call_dps @f0(%s, %s)
    """

    name = "merge-repeats"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        repeats = repeated_ops(function)
        for op, first in repeats.items():
            _use_instead(first, op)
        _erase_unused(repeats)


class _Sharing:
    """Decides, before fusion, whether the readers of an op should read an equal one."""

    def __init__(self, repeats: dict[Operation, Operation], library: KernelLibrary) -> None:
        self._library = library
        self._equals: dict[Operation, set[Operation]] = defaultdict(set)
        for op, first in repeats.items():
            self._equals[first] |= {first, op}

    def pays(self, op: Operation, first: Operation) -> bool:
        if isinstance(op, relax.ConstantOp) or self._leaves_one_reader(op, first):
            return True
        if self._is_serial(op):
            return True
        return self._contracts(op) and not (self._gives_scores(op) or self._gives_scores(first))

    def _leaves_one_reader(self, op: Operation, first: Operation) -> bool:
        """Whether only its equals read some computed operand, which one of them could fuse with."""
        return any(
            _is_computed(value)
            and {use.operation for use in value.uses} <= self._equals[first]
            and value in first.operands
            and _has_as_many_elements(value, op.results[0])
            for value in op.operands
        )

    def _gives_scores(self, product: Operation) -> bool:
        """Whether a softmax and another product follow. Fused, attention never stores these."""
        shape = tensor_type(product.results[0]).dims

        def readers(op: Operation) -> list[Operation]:
            is_inside = _is_computed_in(op, shape) and (op is product or not self._contracts(op))
            return [use.operation for use in op.results[0].uses] if is_inside else []

        *following, _ = post_order([product], readers)
        stages = [stage for op in following for stage in self._stages(op)]
        calls = (node for stage in stages for node in stage.tensor.nodes)
        return (
            any(isinstance(node, te.Call) and node.primitive == "exp" for node in calls)
            and any(stage.reduces and not stage.contracts for stage in stages)
            and any(stage.contracts for stage in stages)
        )

    def _contracts(self, op: Operation) -> bool:
        # Not every product is a contraction with a tuned kernel: one of two vectors is not.
        is_product = isinstance(op, relax.MatmulOp | relax.ConvOp)
        return is_product or any(stage.contracts for stage in self._stages(op))

    def _is_serial(self, op: Operation) -> bool:
        if isinstance(op, relax.CallDpsOp):
            return self._library.functions[op.kernel or ""].serial is not None
        return isinstance(op, relax.SteppedOp)

    def _stages(self, op: Operation) -> list[Stage]:
        if isinstance(op, relax.CallDpsOp) and self._library.callee(op):
            return [Stage(stage) for stage in te.stages_of(self._library.inline(op, {}))]
        if isinstance(op, relax.TensorOp):
            return [Stage(stage) for stage in op.stages() or ()]
        return []


def _is_computed(value: SSAValue) -> bool:
    return isinstance(buffer_of(value).owner, relax.TensorOp | relax.CallDpsOp)


def _is_computed_in(op: Operation, shape: object) -> bool:
    is_computed = isinstance(op, relax.TensorOp | relax.CallDpsOp)
    return is_computed and tensor_type(op.results[0]).dims == shape


def _has_as_many_elements(operand: SSAValue, result: SSAValue) -> bool:
    a, b = operand.type, result.type
    if not (isinstance(a, relax.TensorType) and isinstance(b, relax.TensorType)):
        return False
    return a.dims is not None and b.dims is not None and a.count == b.count


def _use_instead(first: Operation, op: Operation) -> None:
    for old, new in zip(op.results, first.results, strict=True):
        old.replace_all_uses_with(new)


def _erase_unused(repeats: Mapping[Operation, Operation]) -> None:
    """A repeat may go even if it checks something, since the op that it repeats has done that."""
    for op in reversed(list(repeats)):
        if not any(result.uses for result in op.results):
            Rewriter(op).replace(op, [], repeats[op].results)
