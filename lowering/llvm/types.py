"""LLVM's types and constants, for scalars and vectors alike."""

from functools import lru_cache
from typing import TypeAlias

from llvmlite import ir

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
PTR: ir.Type = ir.PointerType()
VOID: ir.Type = ir.VoidType()

Operand: TypeAlias = ir.Value | int


class _Splat(ir.Constant):
    """LLVM's short form for a vector of one constant, which llvmlite writes out in full."""

    def __init__(self, type: ir.Type, element: ir.Value) -> None:
        self.type, self.constant = type, element

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


def constant(type: ir.Type, value: float) -> ir.Value:
    if isinstance(type, ir.VectorType):
        return _Splat(type, constant(type.element, value))
    return _integer(type.width, int(value)) if isinstance(type, ir.IntType) else type(value)


@lru_cache(4096)
def _integer(bits: int, value: int) -> ir.Value:
    """A constant keeps its text, so one that is shared is printed only once."""
    return ir.IntType(bits)(value)


def as_value(operand: Operand, type: ir.Type = I64) -> ir.Value:
    return constant(type, operand) if isinstance(operand, int) else operand


def number_in(value: ir.Value) -> float | None:
    """Gives the number in every lane, if `value` is a result of `constant`."""
    scalar = value.constant if isinstance(value, _Splat) else value
    number = scalar.constant if isinstance(scalar, ir.Constant) else None
    return number if isinstance(number, int | float) else None


def lanes_of(value: ir.Value) -> int:
    return value.type.count if isinstance(value.type, ir.VectorType) else 1


def like(sample: ir.Value, element: ir.Type) -> ir.Type:
    """Gives `element` in as many lanes as `sample` has."""
    return element if lanes_of(sample) == 1 else ir.VectorType(element, lanes_of(sample))
