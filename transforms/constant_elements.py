"""The elements of a function's constants, as expressions of the weights that are stored.

A constant that is computed, as by dequantising or transposing, may be far larger than its weights.
A kernel that reads those itself, or a packed copy that is there anyway, leaves it uncomputed.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from anyshape.analysis.constants import constant_values
from anyshape.analysis.contraction import Contraction, Loops
from anyshape.analysis.fusibility import MAX_DEPTH, is_expensive
from anyshape.analysis.index_ranges import reads_in_range
from anyshape.analysis.quantized import BLOCKS, in_blocks
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, Facts, flat_index, unflattened
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.te.quantization import BLOCK, Reader
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls

LEAST_WEIGHTS = 4096
"""A smaller constant, such as a bias, stays in the cache, and is not worth keeping narrow."""

Loop: TypeAlias = tuple[Axis, Dim]

_DEPTH, _BLOCK, _COLUMN = Axis("depth"), Axis("block"), Axis("column")


class ConstantElements:
    def __init__(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        self._function, self._library = function, library
        self.constants = constant_values(function, library.functions)
        self._tensors: dict[SSAValue, te.Tensor] = {}
        self._values: dict[te.Tensor, SSAValue] = {}
        """The value behind each placeholder that an expression of this class may read."""
        self._copies: dict[Hashable, Reader] = {}
        self._originals: dict[Hashable, te.Tensor] = {}

    @cached_property
    def has_bytes(self) -> bool:
        """Whether any constant could hold the codes of a large matrix."""
        types = map(tensor_type, self.constants)
        return any(x.dtype.size == 1 and 4 * x.count.offset >= LEAST_WEIGHTS for x in types)

    def expanded(self, call: OpenedCall, expr: te.Expr, loops: Sequence[Loop]) -> te.Expr:
        """Gives `expr`, which reads only constants, without those that are cheap to compute."""

        def element(load: te.Load) -> te.Expr:
            return Inliner().element(self._tensor(call.values[te.source_of(load)]), load.indices)

        result = _simplified(expr.rewrite(on_load=element), loops) or expr
        self._make_known(call, result)
        return result

    def converted(self, value: SSAValue, dtype: DType) -> relax.CallDpsOp:
        """Makes a call that gives a constant in another type, and stores nothing on the way."""
        tensor = self._tensor(value)
        stage = te.compute(tensor.shape, lambda *at: Inliner().element(tensor, at))
        assert stage.body is not None
        body = _simplified(stage.body, list(zip(stage.axes, stage.shape, strict=True)))
        if body is None:
            self._values[source := te.placeholder(tensor.type)] = value
            body = source[[axis.dim for axis in stage.axes]]
        type = TensorType.of(stage.shape, dtype)
        narrow = replace(stage, name="narrow", type=type, body=te.cast(body, dtype))
        return self._library.call(self._values, narrow)

    def _make_known(self, call: OpenedCall, expr: te.Expr) -> None:
        sources = {te.source_of(load) for load in expr.loads}
        call.values |= {
            source: self._values[source] for source in sources if source in self._values
        }

    def _tensor(self, value: SSAValue, steps: int = 8) -> te.Tensor:
        """Gives a value as stages, going back through at most `steps` calls."""
        if value not in self._tensors:
            stages = self._stages(value, steps - 1) if steps else None
            self._tensors[value] = stages or te.placeholder(tensor_type(value))
            if stages is None:
                self._values[self._tensors[value]] = value
        return self._tensors[value]

    def _stages(self, value: SSAValue, steps: int) -> te.Tensor | None:
        op, shape = value.owner, tensor_type(value).shape
        if isinstance(op, relax.ReshapeOp) and 0 not in shape:
            source = self._tensor(op.inputs[0], steps)
            return te.compute(
                shape, lambda *at: source[unflattened(flat_index(at, shape), source.shape)]
            )
        if not (isinstance(op, relax.CallDpsOp) and self._library.can_replace(op, set())):
            return None
        if self._library.functions[op.kernel or ""].reduces:
            return None
        (output,) = self._library.inline(op, {x: self._tensor(x, steps) for x in op.args})
        is_costly = any(any(map(is_expensive, stage.nodes)) for stage in te.stages_of([output]))
        return None if is_costly or output.shape != shape else output

    def note_copy(self, call: OpenedCall, old: te.Expr, loops: Sequence[Loop], new: Reader) -> None:
        """Records that gathers may read `new` for the matrix `old`, over a depth and a column."""
        if self._gathered_tables:
            original = te.unwidened(self.expanded(call, old, loops))
            self._copies[self._identity(original, *loops)] = new
            sources = (te.source_of(load) for load in new((_DEPTH.dim, _COLUMN.dim)).loads)
            self._values |= {source: call.values[source] for source in sources}

    def _identity(self, expr: te.Expr, depth: Loop, column: Loop) -> Hashable:
        """Gives a key that is equal for the same elements, whatever shapes they are read in."""
        expr = expr.substitute({depth[0]: _DEPTH.dim, column[0]: _COLUMN.dim})
        expr = in_blocks(expr, _DEPTH, depth[1].offset, _BLOCK, BLOCKS[0])

        def flattened(load: te.Load) -> te.Expr:
            source = te.source_of(load)
            return te.Load(self._original(source), (flat_index(load.indices, source.shape),))

        return expr.rewrite(on_load=flattened), depth[1], column[1]

    def _original(self, tensor: te.Tensor) -> te.Tensor:
        """Gives one placeholder for equal constants, since each region may have its own op."""
        value = self._values.get(tensor)
        if value is None or not isinstance(value.owner, relax.ConstantOp):
            return tensor
        return self._originals.setdefault((value.owner.value, value.type), tensor)

    def is_gathered(self, expr: te.Expr) -> bool:
        """Whether a gather reads the weights that an expanded `expr` does."""
        return not self._gathered_tables.isdisjoint(self._tables(expr))

    @cached_property
    def _gathered_tables(self) -> set[te.Tensor]:
        return {
            table
            for call in opened_calls(self._function, self._library, self._gathers)
            for stage in te.stages_of([call.output])
            for lookup, loops in _constant_lookups(call, stage)
            for table in self._tables(self.expanded(call, lookup.body, loops))
        }

    def _tables(self, expr: te.Expr) -> set[te.Tensor]:
        return {self._original(te.source_of(load)) for load in expr.loads}

    def _gathers(self, op: relax.CallDpsOp, callee: te.FuncOp) -> bool:
        tables = (tensor_type(x).count.offset for x in op.args if x in self.constants)
        return callee.can_fail and max(tables, default=0) >= LEAST_WEIGHTS

    def narrow_gathers(self) -> None:
        """Has each gather from a constant read a copy that was noted, or else smaller weights."""
        for call in opened_calls(self._function, self._library, self._gathers):
            call.change_stages(partial(self._narrowed, call))

    def _narrowed(self, call: OpenedCall, stage: te.Tensor) -> te.Tensor:
        assert stage.body is not None
        body = stage.body
        for lookup, loops in _constant_lookups(call, stage):
            element = self._gathered_element(call, lookup.body, loops)
            narrow = lookup.rebound(lookup.axis, lookup.extent, element, lambda position: position)
            body = body.replaced(lookup, narrow)
        return stage if body is stage.body else replace(stage, body=body)

    def _gathered_element(self, call: OpenedCall, old: te.Expr, loops: list[Loop]) -> te.Expr:
        new = self.expanded(call, old, loops)
        if len(loops) == 2 and new.axes == dict(loops).keys():
            forms = (new, new.value) if isinstance(new, te.Cast) else (new,)
            for form, (depth, column) in itertools.product(forms, (loops, loops[::-1])):
                if copy := self._copies.get(self._identity(form, depth, column)):
                    self._make_known(call, element := copy((depth[0].dim, column[0].dim)))
                    for load in element.loads:
                        self._hoist(self._values[te.source_of(load)])
                    return te.cast(element, old.dtype)
        return new if 2 * stored_bytes(new) <= stored_bytes(old) else old

    def _hoist(self, value: SSAValue) -> None:
        """Moves a constant to the start, since a gather may precede the product that made it."""
        if isinstance(op := value.owner, Operation):
            op.detach()
            Rewriter.insert_op(op, InsertPoint.at_start(self._function.block))
            for operand in op.operands:
                self._hoist(operand)


def _simplified(expr: te.Expr, loops: Sequence[Loop]) -> te.Expr | None:
    """Simplifies the indices by the loops' ranges. Gives None if it is too deep to fuse further."""
    facts = Facts()
    for axis, extent in loops:
        facts = facts.inside(axis, extent)
    result = expr.rewrite(facts.simplify)
    return result if result.depth <= MAX_DEPTH // 2 else None


def _constant_lookups(call: OpenedCall, stage: te.Tensor) -> Iterator[tuple[te.Lookup, list[Loop]]]:
    """Finds the gathers from constants of a fixed shape, each with the loops over its table."""
    own = dict(zip(stage.axes, stage.shape, strict=True))
    for lookup in (node for node in stage.nodes if isinstance(node, te.Lookup)):
        loops = [(axis, n) for axis, n in own.items() if axis in lookup.body.axes]
        loops.append((lookup.axis, lookup.extent))
        if call.is_fixed(lookup.body) and all(n.constant for _, n in loops):
            yield lookup, loops


def is_large_constant(call: OpenedCall, found: Contraction, axes: Loops) -> bool:
    """Whether the right operand of a product is a constant of at least `LEAST_WEIGHTS`."""
    sizes = (n.constant or 0 for axis, n in (*axes, *found.depth) if axis in found.right.axes)
    return math.prod(sizes) >= LEAST_WEIGHTS and call.is_fixed(found.right)


def has_large_weights(call: OpenedCall, found: Contraction, axes: Loops) -> bool:
    """Whether it is an f32 product by a constant matrix, whose operands can be computed ahead."""
    return (
        found.sum.dtype is DType.f32
        and len(found.depth) == 1
        and is_large_constant(call, found, axes)
        and found.depth[0][1].offset > BLOCK
        and not any(node.can_fail for node in found.left.walk())
        and reads_in_range(found.right, (*axes, *found.depth))
    )


def stored_bytes(expr: te.Expr) -> int:
    """Gives the size of the tensors that `expr` reads, which are constants."""
    return sum(x.type.nbytes.offset for x in {te.source_of(load) for load in expr.loads})
