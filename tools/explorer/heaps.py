"""What each slot of a function's shape heap stands for, read back from `lower-shapes`' output."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from anyshape.analysis.dim_facts import measured_value
from anyshape.analysis.origins import Origins
from anyshape.dialects import relax, shape_heap
from anyshape.dialects.checks import template_fields
from anyshape.dialects.dim import UNKNOWN, Condition, Dim, Slot
from anyshape.dialects.function import functions, module_of
from anyshape.dialects.types import shaped_type
from anyshape.tools.explorer.formulas import Formulas


@dataclass(frozen=True)
class HeapSlot:
    index: int
    formula: int | None
    """None for a size that was only measured, and that no type names."""
    written: str
    is_conditional: bool
    """Whether only a branch or a loop's body writes it."""


@dataclass(frozen=True)
class Check:
    written: str
    sides: tuple[int, str, int] | None
    """The relation between the numbers of two formulas, if the symbols determine both."""
    reason: str
    is_conditional: bool


@dataclass(frozen=True)
class Heap:
    function: str
    shape_functions: list[str]
    slots: list[HeapSlot]
    checks: list[Check]


def heap_of(function: relax.FuncOp, formulas: Formulas, origins: Origins) -> Heap:
    callees = functions(module_of(function), shape_heap.FuncOp)
    messages = shape_heap.Messages(module_of(function))
    meanings: dict[Slot, Dim] = {}
    for op in function.walk():
        if isinstance(op, shape_heap.LoadShapeOp):
            meanings |= zip(map(Slot, op.slots.data), op.shape.type.shape, strict=True)

    def sides(condition: Condition) -> tuple[int, str, int] | None:
        if not meanings.keys() >= {*condition.symbols}:
            return None
        lhs, rhs = (formulas.number(x.substitute(meanings)) for x in (condition.lhs, condition.rhs))
        return lhs, condition.relation, rhs

    written: dict[int, str] = {}
    called, checks, certain = list[str](), list[Check](), set[int]()

    def write(slot: int, how: str, op: Operation) -> None:
        written.setdefault(slot, how)
        if op.parent is function.block:
            certain.add(slot)

    for op in function.walk():
        if isinstance(op, shape_heap.StoreShapeOp):
            subject, match = measured_value(op.shape), origins.lowered_from(op)
            claim = match.result if isinstance(match, relax.MatchShapeOp) else subject
            dims = shaped_type(claim).dims or ()
            for axis, slot in enumerate(op.slots.data):
                write(slot, f"axis {axis} of %{subject.name_hint}", op)
                if axis < len(dims) and dims[axis] != UNKNOWN:
                    meanings.setdefault(Slot(slot), dims[axis])
        elif isinstance(op, shape_heap.CallOp):
            called.append(name := op.callee.string_value())
            for step in callees[name].block.ops:
                if isinstance(step, shape_heap.SetOp):
                    slot, (value,) = step.slot.value.data, step.value.data
                    write(slot, f"{value}  in @{name}", op)
                    if meanings.keys() >= {*value.symbols}:
                        meanings.setdefault(Slot(slot), value.substitute(meanings))
                elif isinstance(step, shape_heap.CheckOp):
                    about = _reason(messages[step.message]), op.parent is not function.block
                    checks += (Check(str(x), sides(x), *about) for x in step.conditions.data)
    numbers = {slot.index: formulas.number(dim) for slot, dim in meanings.items()}
    slots = [HeapSlot(i, numbers.get(i), written[i], i not in certain) for i in sorted(written)]
    return Heap(function.symbol, called, slots, checks)


def _reason(template: str) -> str:
    slots = template_fields(template)
    return template.format(*map(Slot, range(max(slots, default=0) + 1))).partition("\n")[0]
