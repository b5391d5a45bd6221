"""Sizes at run time: an array of integers on the host function's stack, and code that fills it.

Messages are templates (see `checks.py`). In `store_shape`, `{rank}` and `{shape}` also stand for
those of the shape at hand.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, Self, TypeAlias

from xdsl.dialects.builtin import I64, ArrayAttr, IntegerAttr, StringAttr, SymbolRefAttr, i64
from xdsl.ir import (
    Attribute,
    Block,
    Dialect,
    Operation,
    ParametrizedAttribute,
    SSAValue,
    TypeAttribute,
)
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.checks import SizeCheckOp, template_fields
from anyshape.dialects.diagnostics import OpError
from anyshape.dialects.dim import (
    Dim,
    DimParser,
    DimsAttr,
    IntsAttr,
    Slot,
    format_dims,
    symbols_in,
)
from anyshape.dialects.function import (
    FunctionOp,
    TerminatorOp,
    blocks_of,
    functions,
    module_of,
    strings,
    terminator,
)
from anyshape.dialects.types import ShapeType

_MOST_SLOTS = 2**18
"""Two megabytes of the stack."""

Access: TypeAlias = tuple[list[int], list[int]]
"""The slots that one step of an op reads, and those that it then writes."""


@irdl_attr_definition
class HeapType(ParametrizedAttribute, TypeAttribute):
    name = "shape_heap.heap"


@irdl_op_definition
class FuncOp(FunctionOp):
    """Computes and checks all that follows from the symbols of one binding point."""

    name = "shape_heap.func"

    def verify_(self) -> None:
        super().verify_()
        returned = terminator(self.block, ReturnOp).values
        if self.function_type.inputs.data != (HeapType(),) or self.outputs or returned:
            raise VerifyException("a shape function takes the heap and returns nothing")
        for op in self.block.ops:
            if not isinstance(op, SetOp | CheckOp | ReturnOp):
                raise OpError(op, "a shape function holds only set, check and return")


@irdl_op_definition
class ReturnOp(TerminatorOp):
    name = "shape_heap.return"

    traits = traits_def(HasParent(FuncOp))


def _slots_read(expressions: Attribute, message: StringAttr) -> list[int]:
    symbols = symbols_in(expressions)
    if stray := [symbol for symbol in symbols if not isinstance(symbol, Slot)]:
        raise VerifyException(f"a shape function reads slots, not the symbol {stray[0]}")
    return [s.index for s in symbols if isinstance(s, Slot)] + template_fields(message.data)


@irdl_op_definition
class SetOp(IRDLOperation):
    """`shape_heap.set H[2] = H[1] * 2, "message"`. Fails on overflow or a negative result."""

    name = "shape_heap.set"

    slot = prop_def(IntegerAttr[I64])
    value = prop_def(DimsAttr)
    message = prop_def(StringAttr)

    traits = traits_def(HasParent(FuncOp))

    def __init__(self, slot: int, value: Dim, message: str) -> None:
        properties = {"slot": IntegerAttr(slot, i64), "value": DimsAttr((value,))}
        super().__init__(properties={**properties, "message": StringAttr(message)})

    def accesses(self) -> list[Access]:
        return [(_slots_read(self.value, self.message), [self.slot.value.data])]

    def verify_(self) -> None:
        if len(self.value.data) != 1:
            raise VerifyException("a slot holds one value")
        if self.slot.value.data in _slots_read(self.value, self.message):
            raise VerifyException("a slot cannot be computed from itself")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        slot = DimParser(parser).dim().symbol
        if not isinstance(slot, Slot):
            parser.raise_error("expected a slot, such as H[0]")
        parser.parse_punctuation("=")
        value = DimParser(parser).dim()
        message = parser.parse_str_literal() if parser.parse_optional_punctuation(",") else ""
        return cls(slot.index, value, message)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {Slot(self.slot.value.data)} = {self.value.data[0]}")
        printer.print_string(f", {self.message}" if self.message.data else "")


@irdl_op_definition
class CheckOp(SizeCheckOp):
    """`shape_heap.check H[0] <= 512, "message"`"""

    name = "shape_heap.check"

    traits = traits_def(HasParent(FuncOp))

    def accesses(self) -> list[Access]:
        return [(_slots_read(self.conditions, self.message), [])]

    def verify_(self) -> None:
        super().verify_()
        self.accesses()


@irdl_op_definition
class AllocOp(IRDLOperation):
    """`%heap = shape_heap.alloc 4`. On every path, each slot is written before it is read."""

    name = "shape_heap.alloc"
    ROLE: ClassVar[str] = "heap"

    size = prop_def(IntegerAttr[I64])
    heap = result_def(HeapType)

    assembly_format = "$size attr-dict"

    def __init__(self, size: int) -> None:
        super().__init__(properties={"size": IntegerAttr(size, i64)}, result_types=[HeapType()])

    def verify_(self) -> None:
        if not 0 <= self.size.value.data <= _MOST_SLOTS:
            raise VerifyException(f"a heap has from 0 to {_MOST_SLOTS} slots")
        if self.parent is not None:
            self._verify_block(self.parent, set(), functions(module_of(self), FuncOp))

    def _verify_block(self, block: Block, written: set[int], callees: dict[str, FuncOp]) -> None:
        for op in block.ops:
            _verify_early(op)
            if isinstance(op, StoreShapeOp | LoadShapeOp) and op.heap is self.heap:
                self._verify_accesses(op, written)
            elif isinstance(op, CallOp) and op.heap is self.heap:
                if op.callee.string_value() not in callees:
                    raise OpError(op, f"{op.callee} is not a shape function")
                for step in callees[op.callee.string_value()].block.ops:
                    _verify_early(step)
                    if isinstance(step, SetOp | CheckOp):
                        self._verify_accesses(step, written)
            for inner in blocks_of(op):
                self._verify_block(inner, set(written), callees)

    def _verify_accesses(
        self, op: StoreShapeOp | LoadShapeOp | SetOp | CheckOp, written: set[int]
    ) -> None:
        for reads, writes in op.accesses():
            for slot in reads:
                if slot not in written:
                    raise OpError(op, f"slot {slot} is read before it is written")
            for slot in writes:
                if not 0 <= slot < self.size.value.data:
                    raise OpError(op, f"the heap has no slot {slot}")
                written.add(slot)


def _verify_early(op: Operation) -> None:
    """The heap's verifier relies on the form of the ops that use it, verified later."""
    try:
        if isinstance(op, StoreShapeOp | LoadShapeOp | CallOp | SetOp | CheckOp):
            op.verify(verify_nested_ops=False)
    except VerifyException as error:
        raise OpError(op, str(error)) from None


@irdl_op_definition
class StoreShapeOp(IRDLOperation):
    """Checks a shape's rank, then stores each size in its slot or compares it with the slot.

    There is one message for the rank, then one for each comparison.

        shape_heap.store_shape %sh, %heap [0, 1] check axes [1] else ["rank", "size"] : S
    """

    name = "shape_heap.store_shape"

    shape = operand_def(ShapeType)
    heap = operand_def(HeapType)
    slots = prop_def(IntsAttr)
    checked = prop_def(IntsAttr, default_value=IntsAttr(()))
    """The axes that are compared."""
    messages = prop_def(ArrayAttr[StringAttr])

    assembly_format = (
        "$shape `,` $heap $slots (`check` `axes` $checked^)? `else` $messages"
        " attr-dict `:` type($shape)"
    )

    def __init__(
        self,
        shape: SSAValue,
        heap: SSAValue,
        slots: Sequence[int],
        checked: Sequence[int],
        messages: Sequence[str],
    ) -> None:
        lists = {"slots": IntsAttr(tuple(slots)), "checked": IntsAttr(tuple(checked))}
        super().__init__(
            operands=[shape, heap], properties={**lists, "messages": strings(messages)}
        )

    def accesses(self) -> list[Access]:
        """First the rank's check, then each axis."""
        messages = (message.data for message in self.messages)
        steps = [(template_fields(next(messages), "rank"), list[int]())]
        for axis, slot in enumerate(self.slots.data):
            if axis in self.checked.data:
                steps.append(([slot, *template_fields(next(messages), "shape")], []))
            else:
                steps.append(([], [slot]))
        return steps

    def verify_(self) -> None:
        rank, checked = len(self.slots.data), self.checked.data
        if checked != tuple(axis for axis in range(rank) if axis in checked):
            raise VerifyException(
                f"{format_dims(checked)} are not axes of a rank of {rank}, in order"
            )
        if len(self.messages) != 1 + len(checked):
            raise VerifyException("expected a message for the rank and one for each check")
        self.accesses()


@irdl_op_definition
class LoadShapeOp(IRDLOperation):
    """`%sh = shape_heap.load_shape %heap [0, 2] : !relax.shape<[n, m * 2]>`"""

    name = "shape_heap.load_shape"
    ROLE: ClassVar[str] = "sh"

    heap = operand_def(HeapType)
    slots = prop_def(IntsAttr)
    shape = result_def(ShapeType)

    assembly_format = "$heap $slots attr-dict `:` type($shape)"

    def __init__(self, heap: SSAValue, slots: Sequence[int], type: ShapeType) -> None:
        properties = {"slots": IntsAttr(tuple(slots))}
        super().__init__(operands=[heap], properties=properties, result_types=[type])

    def accesses(self) -> list[Access]:
        return [(list(self.slots.data), [])]

    def verify_(self) -> None:
        if self.shape.type.rank != len(self.slots.data):
            raise VerifyException(f"{len(self.slots.data)} slots do not make a {self.shape.type}")


@irdl_op_definition
class CallOp(IRDLOperation):
    """`shape_heap.call @shape_func0(%heap)`"""

    name = "shape_heap.call"

    callee = prop_def(SymbolRefAttr)
    heap = operand_def(HeapType)

    assembly_format = "$callee `(` $heap `)` attr-dict"

    def __init__(self, callee: str, heap: SSAValue) -> None:
        super().__init__(operands=[heap], properties={"callee": SymbolRefAttr(callee)})


SHAPE_HEAP = Dialect(
    "shape_heap",
    [FuncOp, ReturnOp, SetOp, CheckOp, AllocOp, StoreShapeOp, LoadShapeOp, CallOp],
    [HeapType],
)
