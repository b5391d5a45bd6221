"""Each stage of a `te` function as upstream ops, chosen by the structure of its body."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.dialects import tensor
from xdsl.ir import SSAValue

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import stem_of
from anyshape.dialects.primitives import identity
from anyshape.dialects.te.expr import Source
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.dialects.types import TensorType
from anyshape.lowering.linalg import arithmetic
from anyshape.lowering.linalg.builder import Builder, upstream_type
from anyshape.lowering.linalg.elements import Elements
from anyshape.lowering.linalg.faults import fault_of
from anyshape.lowering.linalg.movement import padding_of, pieces_of, sliced
from anyshape.lowering.linalg.structured import (
    Nest,
    always_evaluated,
    filled,
    operands_of,
    structured,
)

_MOST_LISTED = 8
"""A tensor of sizes with no more elements is a `tensor.from_elements`."""


@dataclass
class Stages:
    builder: Builder
    place: str
    """The call, as errors name it."""
    values: dict[Source, SSAValue] = field(default_factory=dict[Source, SSAValue])

    def checked(self, stage: te.Tensor) -> SSAValue:
        """Emits a stage whose sources have values, after a check of what can fail in it."""
        b = self.builder
        if found := fault_of(stage):
            fault, reason = found
            fails = b.emit(tensor.ExtractOp(self._emit(fault), [], DType.i1.attribute))
            b.check(arithmetic.apply(b, "not", DType.i1, fails), f"{self.place}: {reason}")
        return self._emit(stage)

    def _emit(self, stage: te.Tensor) -> SSAValue:
        value = self.values[stage] = self._compute(stage)
        value.name_hint = value.name_hint or stem_of(stage.name) or None
        return value

    def _compute(self, stage: te.Tensor) -> SSAValue:
        b, body = self.builder, stage.body
        assert body is not None
        if stage.type.count == 0:
            return b.empty(stage.type)
        if isinstance(body, te.Const):
            return filled(b, stage.type, body.value)
        if not stage.sources and (stage.type.count.constant or np.inf) <= _MOST_LISTED:
            return self._listed(stage, body)
        if isinstance(body, te.Load) and (part := sliced(b, self.values[body.source], stage, body)):
            return part
        if found := pieces_of(b.facts, stage):
            axis, pieces = found
            values = [self._emit(piece) for piece in pieces if piece.type.count != 0]
            return b.emit(tensor.ConcatOp(values, axis, upstream_type(stage.type)))
        nest = _nest_of(tuple(zip(stage.axes, stage.shape, strict=True)), body)
        if nest.reducer is None:
            nest = self._without_reductions(nest)
            return structured(b, nest, self.values.__getitem__, b.empty(stage.type))
        start = filled(b, stage.type, identity(nest.reducer, stage.dtype))
        if any(extent.interval()[1] <= 0 for _, extent in nest.reduced):
            return start
        return structured(b, self._padded(nest), self.values.__getitem__, start)

    def _listed(self, stage: te.Tensor, body: te.Expr) -> SSAValue:
        b, listed = self.builder, list[SSAValue]()
        for at in np.ndindex(*(dim.offset for dim in stage.shape)):
            element = body.substitute(dict(zip(stage.axes, map(Dim.of, at), strict=True)))
            while isinstance(element, te.When) and (side := _side_taken(b, element)):
                element = side
            listed.append(Elements(b, self.values.__getitem__).value(element))
        return b.emit(tensor.FromElementsOp(*listed, result_type=upstream_type(stage.type)))

    def _without_reductions(self, nest: Nest) -> Nest:
        """Gives each reduction that it can an op of its own: `sum(...) / n` becomes two."""
        element = nest.element
        for node in always_evaluated(nest.element):
            if isinstance(node, te.Reduce) and not node.extent.axes:
                # Reads are only known to be in range if all the loops around them run.
                is_safe = self._reads_only_whole_axes(_nest_of(nest.parallel, node))
                loops = [loop for loop in nest.parallel if loop[0] in node.axes or not is_safe]
                axes = tuple(axis for axis, _ in loops)
                type = TensorType.of([extent for _, extent in loops], node.dtype)
                self._emit(part := te.Tensor(type, node.reducer, axes, node))
                element = element.replaced(node, part[[axis.dim for axis in axes]])
        return replace(nest, element=element)

    def _reads_only_whole_axes(self, nest: Nest) -> bool:
        loads = operands_of(self.builder, nest)
        dims = (dim for node in nest.element.walk() for dim in node.dims)
        return loads == nest.element.loads and all(dim.symbol or dim == 0 for dim in dims)

    def _padded(self, nest: Nest) -> Nest:
        """Pads what a window reads, so that the reduction has no conditions."""
        b, element = self.builder, nest.element
        for node in always_evaluated(nest.element):
            if isinstance(node, te.When) and (padding := padding_of(b.facts, node, nest.loops)):
                padded = te.placeholder(padding.type)
                self.values[padded] = padding.emit(b, self.values[padding.load.source])
                read = padded[map(Dim.__add__, padding.load.indices, padding.low)]
                element = element.replaced(node, te.cast(read, node.dtype))
        return replace(nest, element=element)


def _side_taken(b: Builder, when: te.When) -> te.Expr | None:
    if b.facts.proves(when.condition):
        return when.then
    return when.otherwise if b.facts.refutes(when.condition) else None


def _nest_of(parallel: Loops, body: te.Expr) -> Nest:
    """Takes the outermost reductions as loops, while they are of one kind and make a box."""
    if not isinstance(body, te.Reduce) or body.extent.axes:
        return Nest(parallel, body)
    reducer, reduced = body.reducer, list[tuple[Axis, Dim]]()
    while isinstance(body, te.Reduce) and body.reducer == reducer and not body.extent.axes:
        # Loops that stand side by side cannot hide each other.
        axis = fresh_axis(body.axis.name, body, taken=dict((*parallel, *reduced)))
        reduced.append((axis, body.extent))
        body = body.element.substitute({body.axis: axis.dim})
    return Nest(parallel, body, tuple(reduced), reducer)
