"""What each slot of a function's shape heap stands for, read back from `lower-shapes`' output."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape.analysis.dim_facts import measured_value
from anyshape.dialects import relax, shape_heap
from anyshape.dialects.checks import template_fields
from anyshape.dialects.dim import UNKNOWN, Dim, Slot
from anyshape.dialects.function import functions, module_of
from anyshape.dialects.types import shaped_type
from anyshape.tools.explorer.formulas import Formulas


@dataclass(frozen=True)
class HeapSlot:
    index: int
    formula: int | None
    """None for a size that was only measured, and that no type names."""
    written: str


@dataclass(frozen=True)
class Heap:
    function: str
    shape_functions: list[str]
    slots: list[HeapSlot]
    checks: list[tuple[str, str]]
    """Each condition, with its reason."""


def heap_of(function: relax.FuncOp, formulas: Formulas) -> Heap:
    callees = functions(module_of(function), shape_heap.FuncOp)
    messages = shape_heap.Messages(module_of(function))
    meanings: dict[Slot, Dim] = {}
    for op in function.walk():
        if isinstance(op, shape_heap.LoadShapeOp):
            meanings |= zip(map(Slot, op.slots.data), op.shape.type.shape, strict=True)
    written: dict[int, str] = {}
    called, checks = list[str](), list[tuple[str, str]]()
    for op in function.walk():
        if isinstance(op, shape_heap.StoreShapeOp):
            subject = measured_value(op.shape)
            dims = shaped_type(subject).dims or ()
            for axis, slot in enumerate(op.slots.data):
                written.setdefault(slot, f"axis {axis} of %{subject.name_hint}")
                if axis < len(dims) and dims[axis] != UNKNOWN:
                    meanings.setdefault(Slot(slot), dims[axis])
        elif isinstance(op, shape_heap.CallOp):
            called.append(name := op.callee.string_value())
            for step in callees[name].block.ops:
                if isinstance(step, shape_heap.SetOp):
                    slot, (value,) = step.slot.value.data, step.value.data
                    written.setdefault(slot, f"{value}  in @{name}")
                    if meanings.keys() >= {*value.symbols}:
                        meanings.setdefault(Slot(slot), value.substitute(meanings))
                elif isinstance(step, shape_heap.CheckOp):
                    checks.append((step.conditions.infix, _reason(messages[step.message])))
    numbers = {slot.index: formulas.number(dim) for slot, dim in meanings.items()}
    slots = [HeapSlot(index, numbers.get(index), written[index]) for index in sorted(written)]
    return Heap(function.symbol, called, slots, checks)


def _reason(template: str) -> str:
    slots = template_fields(template)
    return template.format(*map(Slot, range(max(slots, default=0) + 1))).partition("\n")[0]
