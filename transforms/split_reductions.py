"""`split-reductions`: a long reduction to a few elements becomes work for many threads."""

from __future__ import annotations

from xdsl.dialects.builtin import StringAttr

from anyshape.analysis.fusibility import analysed_stages
from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, maximum, product
from anyshape.dialects.names import Derived, derivation_of, derived_name
from anyshape.dialects.te.reductions import Reduction
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import KernelPass, Rewriter
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall

_FEW_RESULTS = 16
_ELEMENTS_IN_A_PART = 4096


class SplitReductions(KernelPass):
    """Sums a long reduction in parts, so that a kernel with few results can use many threads.

    That also keeps the rounding error of a long sum small.

        %c0 = sum(k in n, %x[k])   ->   %c0_split_transform[p] = sum(k in 4096, %x[p * 4096 + k])
                                        %c0 = sum(p in parts, %c0_split_transform[p])
    """

    name = "split-reductions"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        for op in [op for op in function.walk() if isinstance(op, relax.CallDpsOp)]:
            if library.can_replace(op, set()) and _is_few(tensor_type(op.outputs[0])):
                _split(op, library)


def _split(op: relax.CallDpsOp, library: KernelLibrary) -> None:
    if any(derivation_of(v.name_hint or "") is Derived.SPLIT for v in op.args):
        return
    call = OpenedCall(op, library, set())
    reducing = [stage for stage in analysed_stages(call.output) if stage.reduces]
    reduction = Reduction.of(reducing[0].tensor) if len(reducing) == 1 else None
    if reduction is None or reducing[0].contracts or not _is_worth_splitting(reduction):
        return

    inner = product(extent for _, extent in reduction.axes[1:])
    factor = maximum(Dim.of(_ELEMENTS_IN_A_PART) // maximum(inner, 1), 1)
    partial = reduction.partial(factor, reduction.stage.name)
    first = Rewriter(op).insert(library.call(call.values, partial))
    # With a buffer of its own, it is not fused back in.
    first.bind(StringAttr("global"), None)
    first.outputs[0].name_hint = derived_name(op.outputs[0].name_hint or "", Derived.SPLIT)
    call.values[partial] = first.outputs[0]
    call.change_stages(lambda x: reduction.total(partial) if x is reduction.stage else x)


def _is_few(type: relax.TensorType) -> bool:
    return type.count.interval()[1] <= _FEW_RESULTS


def _is_worth_splitting(reduction: Reduction) -> bool:
    extents = [extent for _, extent in reduction.axes]
    return (
        _is_few(reduction.stage.type)
        and not any(extent.axes for extent in extents)
        and extents[0].interval()[1] > 1
        and product(extents).interval()[1] > 2 * _ELEMENTS_IN_A_PART
    )
