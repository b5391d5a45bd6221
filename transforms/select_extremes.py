"""A sort of which only one end is kept becomes a selection."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, DimsAttr, Facts, at_most, maximum, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.context import may_be_overwritten
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.transforms.base import retype


class _Run(NamedTuple):
    """The indices that a slice takes from one axis."""

    first: Dim
    step: int
    length: Dim

    def of(self, inner: _Run) -> _Run:
        return _Run(inner.first + self.first * inner.step, self.step * inner.step, self.length)

    @property
    def last(self) -> Dim:
        return self.first + (self.length - 1) * self.step


class SortOnlyWhatIsKept(RewritePattern):
    """Finds only the positions that slices keep, if nothing but slices reads the sort.

        %order = relax.argsort %x axis 1        %order = relax.argsort %x axis 1 first [min(k, n)]
        %y = relax.slice %order ... to [k]  ->  %y = relax.slice %order ... to [k]

    The slices may be of the sorted elements, and may follow one another. The last positions are
    the first of the opposite order of the reversed elements, so that ties still fall the same way.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.SliceOp, rewriter: PatternRewriter) -> None:
        whole, runs = op.result, [_Run(Dim.of(0), 1, size) for size in op.result.type.dims or ()]
        chain = list[relax.TensorOp]()
        while isinstance(cut := whole.owner, relax.SliceOp) and _is_only_sliced(cut.inputs[0]):
            chain.append(cut)
            whole = cut.inputs[0]
            inner = (_Run(*run) for run in cut.ranges(tensor_type(whole).shape))
            runs = list(map(_Run.of, runs, inner))
        gather = whole.owner if isinstance(whole.owner, relax.GatherAlongOp) else None
        order = gather.inputs[1] if gather else whole
        if not isinstance(sort := order.owner, relax.ArgsortOp) or sort.first is not None:
            return
        x, axis = sort.inputs[0], sort.axis_of(sort.result.type)
        if gather and not _sorts(gather, sort):
            return
        if may_be_overwritten(x) or (kept := _kept_order(sort, runs, rewriter)) is None:
            return
        if gather:
            shape = enumerate(tensor_type(x).shape)
            lines = [_Run(Dim.of(0), 1, size) if i == axis else runs[i] for i, size in shape]
            operands = [_sliced(x, lines, rewriter), kept]
            kept = rewriter.insert(
                relax.GatherAlongOp.of(operands, op.result.type, axis=axis)
            ).result
        rewriter.replace(op, [], [retype(kept, op.result.type)])
        # Positions that a sort gives are in range, so no check is lost with the gather.
        for old in (*chain[1:], *([gather] if gather else []), sort):
            if not old.result.uses:
                rewriter.erase(old)


def _is_only_sliced(value: SSAValue) -> bool:
    return all(isinstance(use.operation, relax.SliceOp) for use in value.uses)


def _sorts(gather: relax.GatherAlongOp, sort: relax.ArgsortOp) -> bool:
    """Whether `gather` alone reads the positions, and gives the elements that they sort."""
    type = sort.result.type
    is_same = gather.inputs[0] is sort.inputs[0] and gather.axis_of(type) == sort.axis_of(type)
    return is_same and sort.result.has_one_use()


def _kept_order(
    sort: relax.ArgsortOp, runs: list[_Run], rewriter: PatternRewriter
) -> SSAValue | None:
    """Emits `runs` of the result of `sort`. It declines if they need all of it."""
    x, axis = sort.inputs[0], sort.axis_of(sort.result.type)
    shape, run = sort.result.type.shape, runs[axis]
    size, lowest = shape[axis], run.first if run.step > 0 else run.last
    if from_the_end := lowest.constant is None:
        run = _Run(size - 1 - run.first, -run.step, run.length)
    needed = (run.last if run.step > 0 else run.first) + 1
    count = Facts().simplify(minimum(maximum(needed, 0), size))
    if Facts().proves(at_most(size, count)):
        return None
    if from_the_end:
        lines = [_Run(Dim.of(0), 1, n) for n in shape]
        x = _sliced(x, [*lines[:axis], _Run(size - 1, -1, size), *lines[axis + 1 :]], rewriter)
    descending = UnitAttr() if bool(sort.descending) != from_the_end else None
    type = sort.result.type.with_dims([*shape[:axis], count, *shape[axis + 1 :]])
    top = relax.ArgsortOp.of([x], type, axis=axis, descending=descending, first=DimsAttr((count,)))
    kept = _sliced(rewriter.insert(top).result, [*runs[:axis], run, *runs[axis + 1 :]], rewriter)
    if not from_the_end:
        return kept
    last = relax.SizesOp.of([], TensorType.of([], DType.i64), values=DimsAttr((size - 1,)))
    mirrored = relax.ELEMENTWISE["sub"].of([rewriter.insert(last).result, kept], tensor_type(kept))
    return rewriter.insert(mirrored).result


def _sliced(x: SSAValue, runs: list[_Run], rewriter: PatternRewriter) -> SSAValue:
    type = tensor_type(x)
    cut = {axis: run for axis, run in enumerate(runs) if run != (0, 1, type.shape[axis])}
    if not cut:
        return x
    op = relax.SliceOp.of(
        [x],
        type.with_dims(run.length for run in runs),
        axes=list(cut),
        starts=DimsAttr.of(run.first for run in cut.values()),
        stops=DimsAttr.of(run.first + run.length * run.step for run in cut.values()),
        steps=[run.step for run in cut.values()],
    )
    return rewriter.insert(op).result
