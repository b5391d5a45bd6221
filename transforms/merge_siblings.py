"""`merge-siblings`: products of one operand with several constants become one wider product.

    %q = %x @ %wq + %bq          %all = %x @ concat(%wq, %wk) + concat(%bq, %bk)
    %k = %x @ %wk + %bk    ->    %q = %all[..., :n];  %k = %all[..., n:]

The concatenations are constant, and the slices go into their readers' indexing. Siblings are left
apart if a slice would have to be copied, or would keep work out of a product's epilogue.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate

from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.constants import constant_values
from anyshape.analysis.fusibility import Stage
from anyshape.analysis.lifetimes import Segment, segments
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, total
from anyshape.dialects.names import stem_of
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import KernelPass, Rewriter
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of


class MergeSiblings(KernelPass):
    """Merges matrix products that share their left operand, with the bias that follows each."""

    name = "merge-siblings"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        if not overwritten_values(function):
            _Merger(function, library).run()


@dataclass(frozen=True)
class _Step:
    """A call of one stage, each column of which needs the same column of some of its operands."""

    op: relax.CallDpsOp
    stage: te.Tensor
    operands: tuple[SSAValue, ...]
    """One for each of the stage's sources."""
    column_axes: tuple[int | None, ...]
    """Along which of its axes each operand has the columns, if it has them."""

    @property
    def kind(self) -> Hashable:
        """What siblings have in common."""
        pairs = zip(self.operands, self.column_axes, strict=True)
        shared = tuple(
            value if axis is None else _without(tensor_type(value).shape, axis)
            for value, axis in pairs
        )
        return te.Body.of(self.stage), self.stage.shape[:-1], shared, self.op.parent

    @property
    def own_operands(self) -> Iterator[SSAValue]:
        pairs = zip(self.operands, self.column_axes, strict=True)
        return (value for value, axis in pairs if axis is not None)

    def keeps_columns(self, operand: SSAValue) -> bool:
        """Whether its columns are that operand's last axis, unlike those of a transpose."""
        last = len(tensor_type(operand).shape) - 1
        return (operand, last) in zip(self.operands, self.column_axes, strict=True)


class _Merger:
    def __init__(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        self.function, self.library = function, library
        self.constants = constant_values(function, library.functions)
        self.order = {op: position for position, op in enumerate(function.walk())}

    @cached_property
    def segment_of(self) -> dict[Operation, Segment]:
        return {op: segment for segment in segments(self.function) for op in segment.calls}

    def run(self) -> None:
        for siblings in self._families():
            chain = [siblings]
            while following := self._following(chain[-1]):
                chain.append(following)
            if all(self._reads_in_place(step.op.outputs[0]) for step in chain[-1]):
                self._merge(chain)

    def _families(self) -> Iterator[list[_Step]]:
        """Yields sets of siblings lazily, since merging one may replace an operand of the next."""
        readers: dict[SSAValue, list[Operation]] = {}
        for op in self.order:
            if isinstance(op, relax.CallDpsOp) and not self.constants.isdisjoint(op.args):
                varying = [value for value in op.args if value not in self.constants]
                if len(varying) == 1:
                    readers.setdefault(varying[0], []).append(op)
        for ops in (ops for ops in readers.values() if len(ops) > 1):
            families: dict[Hashable, list[_Step]] = {}
            for step in filter(None, map(self._step, ops)):
                if self.constants.issuperset(step.own_operands) and Stage(step.stage).contracts:
                    families.setdefault(step.kind, []).append(step)
            yield from (family for family in families.values() if len(family) > 1)

    def _step(self, op: Operation) -> _Step | None:
        if not (isinstance(op, relax.CallDpsOp) and op.parent and self.library.callee(op)):
            return None
        tensors: dict[SSAValue, te.Tensor] = {}
        stage, *others = te.stages_of(self.library.inline(op, tensors))
        if others or not stage.axes or (stage.shape[-1].constant or 0) < 2:
            return None
        column, axes = stage.axes[-1], dict[te.Tensor, int | None]()
        for node in stage.nodes:
            uses = [i for i, dim in enumerate(node.dims) if column in dim.axes]
            if node.can_fail or (uses and not isinstance(node, te.Load)):
                return None
            if isinstance(node, te.Load):
                source, axis = te.source_of(node), next(iter(uses), None)
                read = [(node.indices[i], source.shape[i]) for i in uses]
                is_whole = read in ([], [(column.dim, stage.shape[-1])])
                if not is_whole or axes.setdefault(source, axis) != axis:
                    return None
        values = arguments_of(tensors)
        operands = tuple(values[source] for source in stage.sources)
        return _Step(op, stage, operands, tuple(axes[source] for source in stage.sources))

    def _following(self, siblings: Sequence[_Step]) -> list[_Step]:
        """The elementwise work with constants that every sibling goes on to, if there is any."""
        steps: list[_Step] = []
        positions: set[int] = set()
        for result in (sibling.op.outputs[0] for sibling in siblings):
            user = result.get_user_of_unique_use()
            step = self._step(user) if user and user.parent is siblings[0].op.parent else None
            if step is None or Stage(step.stage).reduces or not step.keeps_columns(result):
                return []
            if not self.constants.issuperset(set(step.operands) - {result}):
                return []
            steps.append(step)
            positions.add(step.operands.index(result))
        # The steps move up to the first sibling, where their sizes must be known and checked.
        places = {self.segment_of[step.op] for step in (*siblings, *steps)}
        kinds = {step.kind for step in steps}
        return steps if len(kinds) == len(positions) == len(places) == 1 else []

    def _reads_in_place(self, value: SSAValue) -> bool:
        """Whether `value` is only split into heads or rearranged, as a slice of it can be."""

        def rearranges(op: Operation) -> bool:
            if isinstance(op, relax.ReshapeOp):
                users = (use.operation for use in op.result.uses)
                keeps_rows = op.result.type.shape[: len(rows)] == rows
                return keeps_rows and all(isinstance(user, relax.CallDpsOp) for user in users)
            if not (isinstance(op, relax.CallDpsOp) and self.library.callee(op)):
                return False
            return all(Stage(s).only_moves for s in te.stages_of(self.library.inline(op, {})))

        rows = tensor_type(value).shape[:-1]
        user = value.get_user_of_unique_use()
        return user is not None and rearranges(user)

    def _merge(self, chain: Sequence[Sequence[_Step]]) -> None:
        first = min((step.op for step in chain[0]), key=self.order.__getitem__)
        rewriter = Rewriter(first)
        merged: SSAValue | None = None
        for steps in chain:
            model, values = steps[0], dict[te.Tensor, SSAValue]()
            for position, axis in enumerate(model.column_axes):
                parts = [step.operands[position] for step in steps]
                if axis is None:
                    value = self._ahead_of(first, parts[0])
                elif parts[0] in self.constants:
                    value = self._joined([self._ahead_of(first, p) for p in parts], axis, rewriter)
                else:
                    value = merged or parts[0]
                values[te.placeholder(tensor_type(value))] = value
            wide = model.stage.rewritten(
                dict(zip(model.stage.sources, values, strict=True)), Dim.of
            )
            shape = (*wide.shape[:-1], total(step.stage.shape[-1] for step in steps))
            call = self.library.call(values, replace(wide, type=wide.type.with_dims(shape)))
            call.location = model.op.location
            merged = rewriter.insert_for(call, *(step.op.outputs[0] for step in steps))
            merged.name_hint = "merged"
        assert merged is not None
        self._slice(merged, chain[-1])
        for step in (step for steps in reversed(chain[:-1]) for step in steps):
            Rewriter(step.op).erase(step.op)

    def _ahead_of(self, anchor: Operation, value: SSAValue) -> SSAValue:
        """`value`, or a copy of a constant that comes too late for the merged product."""
        op = value.owner
        if not isinstance(op, Operation) or self.order.get(op, -1) < self.order[anchor]:
            return value
        if value not in self.constants:
            return value
        copy = op.clone({operand: self._ahead_of(anchor, operand) for operand in op.operands})
        for result in Rewriter(anchor).insert(copy).results:
            result.name_hint = stem_of(result.name_hint) or None
        return copy.results[op.results.index(value)]  # pyright: ignore[reportArgumentType]

    def _joined(self, parts: Sequence[SSAValue], axis: int, rewriter: Rewriter) -> SSAValue:
        values = {te.placeholder(tensor_type(part)): part for part in parts}
        concat = relax.ConcatOp.of([], tensor_type(parts[0]), axis=axis)
        type = concat.shape_rule(relax.Requirements(), *map(tensor_type, parts))
        joined = replace(concat.define(type, *values), name="concat")
        result = rewriter.insert(self.library.call(values, joined)).outputs[0]
        result.name_hint = "joined"
        return result

    def _slice(self, merged: SSAValue, steps: Sequence[_Step]) -> None:
        whole = te.placeholder(tensor_type(merged))

        def element(start: Dim, *at: Dim) -> te.Expr:
            return whole[*at[:-1], at[-1] + start]

        starts = accumulate((step.stage.shape[-1] for step in steps), initial=Dim.of(0))
        for step, start in zip(steps, starts, strict=False):
            part = te.compute(step.stage.shape, partial(element, start), "slice")
            Rewriter(step.op).replace(step.op, self.library.call({whole: merged}, part))


def _without(shape: Sequence[Dim], axis: int) -> tuple[Dim | None, ...]:
    return tuple(None if i == axis else size for i, size in enumerate(shape))
