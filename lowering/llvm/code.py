"""A thin layer over llvmlite's builder, for code that reads like the C it replaces."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from string import Formatter
from typing import Any, TypeAlias

from llvmlite import ir

from anyshape.runtime.abi import MESSAGE_SIZE, Context, Status

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
PTR: ir.Type = ir.PointerType()
VOID: ir.Type = ir.VoidType()
NULL = PTR(None)

Operand: TypeAlias = ir.Value | int


def define(
    module: ir.Module, name: str, result: ir.Type, /, exported: bool = False, **parameters: ir.Type
) -> Code:
    """Starts a function."""
    function = declare(module, name, result, list(parameters.values()))
    function.linkage = "" if exported else "internal"
    for argument, hint in zip(function.args, parameters, strict=True):
        argument.name = hint
    return Code(function)


def declare(
    module: ir.Module,
    name: str,
    result: ir.Type,
    parameters: Sequence[ir.Type],
    variadic: bool = False,
) -> ir.Function:
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(result, parameters, variadic), name)
        function.attributes.add("nounwind")
    return module.globals[name]


def printf_format(template: str, spell: Callable[[str], str] = lambda _: "%lld") -> str:
    """A message template as a format string, in which the template's own text stays text."""
    return "".join(
        text.replace("%", "%%").replace("\0", "\\0") + ("" if field is None else spell(field))
        for text, field, _, _ in Formatter().parse(template)
    )


class Code:
    """One function being written. `b` is llvmlite's builder; Python integers stand for i64."""

    def __init__(self, function: ir.Function) -> None:
        self.function, self.module = function, function.module
        self.args: Sequence[ir.Value] = function.args
        self.at_entry = ir.IRBuilder(function.append_basic_block("frame"))
        """Writes what runs once, ahead of everything else."""
        self.b = ir.IRBuilder(function.append_basic_block("start"))
        self.at_entry.position_before(self.at_entry.branch(self.b.block))
        self.frame_bytes = 0

    def stack(self, size: int, name: str = "", align: int = 8) -> ir.Value:
        """Bytes in the function's frame, so that a loop does not grow the stack."""
        slot = self.at_entry.alloca(ir.ArrayType(I8, max(size, 1)), name=name)
        slot.type, slot.align = PTR, align
        self.frame_bytes += size
        return slot

    def offset(self, pointer: ir.Value, index: Operand, element: ir.Type = I8) -> ir.Value:
        if isinstance(index, int) and index == 0:
            return pointer
        return self.b.gep(pointer, [as_value(index)], source_etype=element)

    def field(self, pointer: ir.Value, layout: type[ctypes.Structure], name: str) -> ir.Value:
        return self.offset(pointer, getattr(layout, name).offset)

    def get(self, pointer: ir.Value, layout: type[ctypes.Structure], name: str) -> ir.Value:
        return self.b.load(self.field(pointer, layout, name), name, typ=_field_type(layout, name))

    def set(self, pointer: ir.Value, layout: type[ctypes.Structure], **values: Operand) -> None:
        for name, value in values.items():
            self.b.store(
                as_value(value, _field_type(layout, name)), self.field(pointer, layout, name)
            )

    def item(self, array: ir.Value, index: Operand, type: ir.Type = I64) -> ir.Value:
        return self.b.load(self.offset(array, index, I64), typ=type)

    def set_item(self, array: ir.Value, index: Operand, value: Operand) -> None:
        self.b.store(as_value(value), self.offset(array, index, I64))

    def array(self, values: Sequence[Operand], name: str = "") -> ir.Value:
        """Integers or pointers on the stack."""
        array = self.stack(8 * len(values), name)
        for index, value in enumerate(values):
            self.set_item(array, index, value)
        return array

    def copy(self, target: ir.Value, source: ir.Value, size: Operand) -> None:
        self.call_c("llvm.memcpy.p0.p0.i64", VOID, target, source, size, I1(0))

    def compare(self, left: ir.Value, relation: str, right: Operand) -> ir.Value:
        compare = self.b.icmp_unsigned if left.type == PTR else self.b.icmp_signed
        return compare(relation, left, as_value(right, left.type))

    def call(self, function: ir.Function, *args: Operand) -> ir.Value:
        return self.b.call(function, [as_value(arg) for arg in args])

    def call_c(self, name: str, result: ir.Type, *args: Operand) -> ir.Value:
        """Calls a function of the C library or an intrinsic, declaring it from its arguments."""
        return self.call(
            declare(self.module, name, result, [as_value(a).type for a in args]), *args
        )

    def call_pointer(self, pointer: ir.Value, result: ir.Type, *args: Operand) -> ir.Value:
        # llvmlite asks the callee for the signature, which an opaque pointer does not have.
        callee = ir.FormattedConstant(PTR, pointer.get_reference())
        callee.function_type = ir.FunctionType(result, [as_value(arg).type for arg in args])
        return self.call(callee, *args)

    def text(self, string: str) -> ir.Value:
        data = bytearray(string.encode(errors="backslashreplace") + b"\0")
        return self.constant(ir.ArrayType(I8, len(data))(data), "text")

    def constant(self, value: ir.Value, stem: str) -> ir.Value:
        """The address of read-only data."""
        variable = ir.GlobalVariable(self.module, value.type, f"{stem}{len(self.module.globals)}")
        variable.linkage, variable.global_constant, variable.unnamed_addr = "private", True, True
        variable.initializer, variable.type = value, PTR
        return variable

    def format(
        self, target: ir.Value, size: Operand, format: ir.Value, *values: ir.Value
    ) -> ir.Value:
        return self.call(
            declare(self.module, "snprintf", I32, [PTR, I64, PTR], True),
            target,
            size,
            format,
            *values,
        )

    def only_if(
        self, condition: ir.Value, likely: bool | None = None
    ) -> AbstractContextManager[Any]:
        return self.b.if_then(condition, likely)

    @contextmanager
    def forever(self) -> Generator[ir.Block]:
        """A loop, which is left by a return or by a branch to the block that it yields."""
        body, after = (self.b.append_basic_block(name) for name in ("loop", "after"))
        self.b.branch(body)
        self.b.position_at_end(body)
        yield after
        self.b.branch(body)
        self.b.position_at_end(after)

    @contextmanager
    def count(self, stop: ir.Value) -> Generator[ir.Value]:
        counter = self.array([0], "counter")
        with self.forever() as after:
            index = self.item(counter, 0)
            with self.only_if(self.compare(index, ">=", stop)):
                self.b.branch(after)
            yield index
            self.set_item(counter, 0, self.b.add(index, I64(1)))

    def product(self, array: ir.Value, length: ir.Value, first: Operand = 1) -> ir.Value:
        total = self.array([first], "product")
        with self.count(length) as index:
            self.set_item(total, 0, self.b.mul(self.item(total, 0), self.item(array, index)))
        return self.item(total, 0)

    def fail_if(
        self, condition: ir.Value, format: str, *values: ir.Value, status: Status = Status.BAD_INPUT
    ) -> None:
        with self.only_if(condition, likely=False):
            self.fail(format, *values, status=status)

    def fail(self, format: str, *values: ir.Value, status: Status = Status.BAD_INPUT) -> None:
        """Leaves a message in the context, which is the first parameter, and returns a status."""
        self.format(
            self.field(self.args[0], Context, "message"), MESSAGE_SIZE, self.text(format), *values
        )
        self.b.ret(I32(int(status)))

    def propagate(self, status: ir.Value) -> None:
        with self.only_if(self.compare(status, "!=", 0), likely=False):
            self.b.ret(status)

    def succeed(self) -> None:
        self.b.ret(I32(int(Status.OK)))


def as_value(operand: Operand, type: ir.Type = I64) -> ir.Value:
    return type(int(operand)) if isinstance(operand, int) else operand


def _field_type(layout: type[ctypes.Structure], name: str) -> ir.Type:
    kind = next(field[1] for field in layout._fields_ if field[0] == name)  # pyright: ignore[reportPrivateUsage]
    return PTR if kind is ctypes.c_void_p else ir.IntType(8 * ctypes.sizeof(kind))
