"""Typed values for generated code: integers with operators, and pointers with fields.

    block.references += 1                       a load, an add and a store
    lane = pool.lanes[number]                   the address of a structure
    lane.left.compare_exchange(left, left - 1)  an atomic

Each expression emits its instructions where it is evaluated, so a field is loaded where it is read.
Types are those of ctypes, which lets Python and generated code share one definition of a layout.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_char, c_int64
from functools import cache
from typing import Annotated, Any, Generic, NoReturn, TypeAlias, TypeVar

from llvmlite import ir

from anyshape.lowering.llvm.types import I1, I8, I32, I64, PTR, VOID, Operand, as_value

_T = TypeVar("_T")
_U = TypeVar("_U")


def typed(b: ir.IRBuilder, value: ir.Value, target: Any = c_char) -> Any:
    """Wraps integers as an `Int` and an address as a `Pointer`. Anything else stays as it is."""
    if isinstance(getattr(value.type, "element", value.type), ir.IntType):
        return Int(b, value)
    return Pointer(b, value, target) if value.type == PTR else value  # pyright: ignore


def _comparison(relation: str, is_unsigned: bool = False) -> Callable[[Value, Operand], Int]:
    def method(self: Value, other: Operand) -> Int:
        compare = self.b.icmp_unsigned if is_unsigned or self.type == PTR else self.b.icmp_signed
        return Int(self.b, compare(relation, self.raw, as_value(other, self.type)))

    return method


def _binary(instruction: str, swapped: bool = False) -> Callable[[Int, Operand], Int]:
    def method(self: Int, other: Operand) -> Int:
        left, right = self.raw, as_value(other, self.type)
        operands = (right, left) if swapped else (left, right)
        return Int(self.b, getattr(self.b, instruction)(*operands))

    return method


class Value(ir.Value):
    """A value that knows its function's builder. llvmlite takes it as one of its own."""

    b: ir.IRBuilder
    raw: ir.Value

    def __init__(self, b: ir.IRBuilder, raw: ir.Value, target: Any = None) -> None:
        vars(self).update(b=b, raw=raw, type=raw.type, target=target)

    def __eq__(self, other: Operand) -> Int:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _comparison("==")(self, other)

    def __ne__(self, other: Operand) -> Int:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _comparison("!=")(self, other)

    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("this value is known only at run time; use only_if, select, & or |")

    def get_reference(self) -> str:
        return self.raw.get_reference()

    @property
    def name(self) -> str:
        return self.raw.name

    @name.setter
    def name(self, name: str) -> None:
        self.raw.name = name


class Int(Value):
    """An integer or a vector of them. `//`, `%` and `>>` are unsigned."""

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __rshift__, __rrshift__ = _binary("lshr"), _binary("lshr", swapped=True)
    __lshift__, __floordiv__, __mod__ = _binary("shl"), _binary("udiv"), _binary("urem")
    __and__, __or__, __xor__ = _binary("and_"), _binary("or_"), _binary("xor")
    below, above = _comparison("<", is_unsigned=True), _comparison(">", is_unsigned=True)
    """Unsigned comparisons, in which a negative number is above every limit."""

    def __neg__(self) -> Int:
        return 0 - self

    def __invert__(self) -> Int:
        return self ^ -1

    def at_most(self, limit: Operand) -> Int:
        return (self < limit).select(self, limit)

    def at_least(self, limit: Operand) -> Int:
        return (self > limit).select(self, limit)

    def select(self, if_true: Operand, if_false: Operand) -> Any:
        """Chooses by this condition. A Python integer takes the type of the other side."""
        type = getattr(if_true, "type", getattr(if_false, "type", I64))
        chosen = self.b.select(self.raw, as_value(if_true, type), as_value(if_false, type))
        return typed(self.b, chosen, getattr(if_true, "target", c_char))

    def to(self, type: ir.Type) -> Int:
        """Converts to another width. A number keeps its sign, and a condition becomes 0 or 1."""
        widen = self.b.zext if self.type == I1 else self.b.sext
        convert = self.b.trunc if type.width < self.type.width else widen
        return Int(self.b, convert(self.raw, type))


class Pointer(Value, Generic[_T]):
    """The address of a `target`, or of an array of them. As in C, `+` counts elements.

    Reading a field or an element loads it, unless it is a structure, an array or `atomic`: those
    give their address. Assigning to one is always a plain store. A field that has the name of an
    attribute of this class is reached with `field`.
    """

    __iter__ = None

    def cast(self, target: type[_U]) -> Pointer[_U]:
        return Pointer(self.b, self.raw, target)

    @property
    def address(self) -> Int:
        return Int(self.b, self.b.ptrtoint(self.raw, I64))

    def __add__(self, count: Operand) -> Pointer[_T]:
        if isinstance(count, int) and count == 0:
            return self
        moved = self.b.gep(self.raw, [as_value(count)], source_etype=_llvm_type(self.target))
        return Pointer(self.b, moved, self.target)

    def offset(self, size: Operand) -> Bytes:
        """Gives the address that lies `size` bytes further on."""
        return self.cast(c_char) + size

    def field(self, name: str) -> Pointer[Any]:
        """Gives the address of a field."""
        fields = dict[str, Any](getattr(self.target, "_fields_", ()))
        if name not in fields:
            raise AttributeError(f"{self.target.__name__} has no field {name}")
        return self.offset(getattr(self.target, name).offset).cast(fields[name])

    @property
    def value(self) -> Any:
        return self._load("")

    @value.setter
    def value(self, value: Operand) -> None:
        type = _llvm_type(self.target)
        self.b.store(value.to(type) if isinstance(value, Int) else as_value(value, type), self.raw)

    def _load(self, name: str) -> Any:
        loaded = self.b.load(self.raw, name, typ=_llvm_type(self.target))
        return typed(self.b, loaded, getattr(self.target, "target", c_char))

    def _read(self, name: str = "") -> Any:
        if issubclass(self.target, ctypes.Array):
            return self.cast(self.target._type_)  # pyright: ignore
        is_place = issubclass(self.target, ctypes.Structure) or hasattr(self.target, "is_atomic")
        return self if is_place else self._load(name)

    def __getitem__(self, index: Operand) -> Any:
        return (self + index)._read()

    def __setitem__(self, index: Operand, value: Operand) -> None:
        (self + index).value = value

    def __getattr__(self, name: str) -> Any:
        return self.field(name)._read(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(Pointer, name):
            object.__setattr__(self, name, value)
        else:
            self.field(name).value = value

    def set(self, **fields: Operand) -> None:
        for name, value in fields.items():
            self.field(name).value = value

    def __call__(self, *args: Operand, returns: ir.Type = VOID) -> Any:
        """Calls the function at this address."""
        values = [as_value(arg) for arg in args]
        # llvmlite asks the callee for the signature, which an opaque pointer does not have.
        callee = ir.FormattedConstant(PTR, self.get_reference())
        callee.function_type = ir.FunctionType(returns, [value.type for value in values])
        return typed(self.b, self.b.call(callee, values))

    # The atomics are on 64 bits, and take LLVM's names for their orderings.

    def load(self, ordering: str = "seq_cst") -> Int:
        return Int(self.b, self.b.load_atomic(self.raw, ordering, 8, typ=I64))

    def exchange(self, value: Operand, ordering: str = "seq_cst") -> Int:
        return Int(self.b, self.b.atomic_rmw("xchg", self.raw, as_value(value), ordering))

    def fetch_sub(self, value: Operand, ordering: str = "seq_cst") -> Int:
        return Int(self.b, self.b.atomic_rmw("sub", self.raw, as_value(value), ordering))

    def compare_exchange(self, expected: Operand, value: Operand, ordering: str = "seq_cst") -> Int:
        """Stores `value` if `expected` is there, and tells whether it was."""
        outcome = self.b.cmpxchg(self.raw, as_value(expected), as_value(value), ordering)
        return Int(self.b, self.b.extract_value(outcome, 1))


Bool: TypeAlias = Annotated[Int, I1]
Int32: TypeAlias = Annotated[Int, I32]
Bytes: TypeAlias = Pointer[c_char]
Ints: TypeAlias = Pointer[c_int64]

NULL: Pointer[Any] = Pointer(ir.IRBuilder(), PTR(None), c_char)
"""It belongs to no function, so it is only ever stored, passed or compared with."""


@cache
def _llvm_type(kind: Any) -> ir.Type:
    if issubclass(kind, ctypes.Structure | ctypes.Array):
        return ir.ArrayType(I8, ctypes.sizeof(kind))  # pyright: ignore[reportUnknownArgumentType]
    return PTR if kind._type_ == "P" else ir.IntType(8 * ctypes.sizeof(kind))
