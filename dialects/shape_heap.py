"""Sizes at run time: an array of integers on the host function's stack, and code that fills it.

An op that can fail refers to a `shape_heap.message`, so that no text buries the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolNameConstraint,
    SymbolRefAttr,
    i64,
)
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
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, MemoryReadEffect, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.checks import SizeCheckOp, template_fields
from anyshape.dialects.diagnostics import OpError
from anyshape.dialects.dim import (
    Condition,
    ConditionsAttr,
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
class MessageOp(IRDLOperation):
    """The text of an error, in which `{3}` stands for the value of slot 3.

    For `store_shape`, `{rank}` and `{shape}` also stand for those of the shape at hand.

        shape_heap.message @too_large0 "the size n * 2 is too large: n is {0}"
    """

    name = "shape_heap.message"

    sym_name = prop_def(SymbolNameConstraint())
    template = prop_def(StringAttr)

    traits = traits_def(SymbolOpInterface(), HasParent(ModuleOp))
    assembly_format = "$sym_name $template attr-dict"

    def __init__(self, name: str, template: str) -> None:
        properties = {"sym_name": StringAttr(name), "template": StringAttr(template)}
        super().__init__(properties=properties)

    def verify_(self) -> None:
        template_fields(self.template.data, "rank", "shape")


class Messages:
    """The templates of a module, by the references that ops have to them."""

    def __init__(self, module: ModuleOp) -> None:
        self._ops = {op.sym_name: op for op in module.ops if isinstance(op, MessageOp)}

    def __getitem__(self, reference: SymbolRefAttr | None) -> str:
        if reference is None:
            return ""
        if reference.root_reference not in self._ops:
            raise VerifyException(f"{reference} is not a message")
        return self._ops[reference.root_reference].template.data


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


def _slots_read(expressions: Attribute) -> list[int]:
    symbols = symbols_in(expressions)
    if stray := [symbol for symbol in symbols if not isinstance(symbol, Slot)]:
        raise VerifyException(f"a shape function reads slots, not the symbol {stray[0]}")
    return [s.index for s in symbols if isinstance(s, Slot)]


@irdl_op_definition
class SetOp(IRDLOperation):
    """`shape_heap.set H[2] = H[1] * 2 else @message0`. Fails on overflow or a negative result."""

    name = "shape_heap.set"

    slot = prop_def(IntegerAttr[I64])
    value = prop_def(DimsAttr)
    message = opt_prop_def(SymbolRefAttr)

    traits = traits_def(HasParent(FuncOp))

    def __init__(self, slot: int, value: Dim, message: SymbolRefAttr | None) -> None:
        properties = {"slot": IntegerAttr(slot, i64), "value": DimsAttr((value,))}
        super().__init__(properties={**properties, "message": message})

    def accesses(self, messages: Messages) -> list[Access]:
        reads = _slots_read(self.value) + template_fields(messages[self.message])
        return [(reads, [self.slot.value.data])]

    def verify_(self) -> None:
        if len(self.value.data) != 1:
            raise VerifyException("a slot holds one value")
        if self.slot.value.data in _slots_read(self.value):
            raise VerifyException("a slot cannot be computed from itself")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        slot = DimParser(parser).dim().symbol
        if not isinstance(slot, Slot):
            parser.raise_error("expected a slot, such as H[0]")
        parser.parse_punctuation("=")
        value = DimParser(parser).dim()
        has_message = parser.parse_optional_keyword("else")
        message = SymbolRefAttr(parser.parse_symbol_name()) if has_message else None
        return cls(slot.index, value, message)

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {Slot(self.slot.value.data)} = {self.value.data[0]}")
        printer.print_string(f" else {self.message}" if self.message else "")


@irdl_op_definition
class CheckOp(SizeCheckOp):
    """`shape_heap.check H[0] <= 512 else @message0`"""

    name = "shape_heap.check"

    message = prop_def(SymbolRefAttr)

    traits = traits_def(HasParent(FuncOp))

    def __init__(self, conditions: Sequence[Condition], message: SymbolRefAttr) -> None:
        attribute = ConditionsAttr(tuple(conditions))
        super().__init__(properties={"conditions": attribute, "message": message})

    def accesses(self, messages: Messages) -> list[Access]:
        return [(_slots_read(self.conditions) + template_fields(messages[self.message]), [])]

    def verify_(self) -> None:
        super().verify_()
        _slots_read(self.conditions)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        conditions = ConditionsAttr.parse_infix(parser)
        parser.parse_keyword("else")
        return cls(conditions.data, SymbolRefAttr(parser.parse_symbol_name()))

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.conditions.infix} else {self.message}")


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
            module = module_of(self)
            verifier = _HeapVerifier(self, functions(module, FuncOp), Messages(module))
            verifier.verify_block(self.parent, set())


@dataclass
class _HeapVerifier:
    alloc: AllocOp
    callees: dict[str, FuncOp]
    messages: Messages

    def verify_block(self, block: Block, written: set[int]) -> None:
        for op in block.ops:
            _verify_early(op)
            if isinstance(op, StoreShapeOp | LoadShapeOp) and op.heap is self.alloc.heap:
                self._verify_accesses(op, written)
            elif isinstance(op, CallOp) and op.heap is self.alloc.heap:
                if op.callee.string_value() not in self.callees:
                    raise OpError(op, f"{op.callee} is not a shape function")
                for step in self.callees[op.callee.string_value()].block.ops:
                    _verify_early(step)
                    if isinstance(step, SetOp | CheckOp):
                        self._verify_accesses(step, written)
            for inner in blocks_of(op):
                self.verify_block(inner, set(written))

    def _verify_accesses(
        self, op: StoreShapeOp | LoadShapeOp | SetOp | CheckOp, written: set[int]
    ) -> None:
        try:
            accesses = op.accesses(self.messages)
        except VerifyException as error:
            raise OpError(op, str(error)) from None
        for reads, writes in accesses:
            for slot in reads:
                if slot not in written:
                    raise OpError(op, f"slot {slot} is read before it is written")
            for slot in writes:
                if not 0 <= slot < self.alloc.size.value.data:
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

        shape_heap.store_shape %sh, %heap [0, 1] check axes [1] else [@rank0, @size0] : S
    """

    name = "shape_heap.store_shape"

    shape = operand_def(ShapeType)
    heap = operand_def(HeapType)
    slots = prop_def(IntsAttr)
    checked = prop_def(IntsAttr, default_value=IntsAttr(()))
    """The axes that are compared."""
    messages = prop_def(ArrayAttr[SymbolRefAttr])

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
        messages: Sequence[SymbolRefAttr],
    ) -> None:
        lists = {"slots": IntsAttr(tuple(slots)), "checked": IntsAttr(tuple(checked))}
        super().__init__(
            operands=[shape, heap], properties={**lists, "messages": ArrayAttr(messages)}
        )

    def accesses(self, messages: Messages) -> list[Access]:
        """First the rank's check, then each axis."""
        templates = (messages[reference] for reference in self.messages)
        steps = [(template_fields(next(templates), "rank"), list[int]())]
        for axis, slot in enumerate(self.slots.data):
            if axis in self.checked.data:
                steps.append(([slot, *template_fields(next(templates), "shape")], []))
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


@irdl_op_definition
class LoadShapeOp(IRDLOperation):
    """`%sh = shape_heap.load_shape %heap [0, 2] : !relax.shape<[n, m * 2]>`"""

    name = "shape_heap.load_shape"
    ROLE: ClassVar[str] = "sh"

    heap = operand_def(HeapType)
    slots = prop_def(IntsAttr)
    shape = result_def(ShapeType)

    traits = traits_def(MemoryReadEffect())
    assembly_format = "$heap $slots attr-dict `:` type($shape)"

    def __init__(self, heap: SSAValue, slots: Sequence[int], type: ShapeType) -> None:
        properties = {"slots": IntsAttr(tuple(slots))}
        super().__init__(operands=[heap], properties=properties, result_types=[type])

    def accesses(self, messages: Messages) -> list[Access]:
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
    [MessageOp, FuncOp, ReturnOp, SetOp, CheckOp, AllocOp, StoreShapeOp, LoadShapeOp, CallOp],
    [HeapType],
)
