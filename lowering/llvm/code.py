"""Functions of generated code: how one is defined and called, its frame and its control flow.

    @native("allocator.release")
    def release(code: Code, context: Pointer[Context], block: Pointer[Block]) -> None: ...

The annotations are its signature. `release(code, context, block)` then emits a call, and the first
call in a module also emits the body. Without the decorator, the same call would write it inline.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from ctypes import c_char, c_int64
from dataclasses import dataclass, replace
from functools import cache, partial
from string import Formatter
from types import CodeType, MethodType, NoneType
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from llvmlite import ir

from anyshape.lowering.llvm.types import I1, I8, I32, I64, PTR, VOID, Operand, as_value
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Ints, Pointer, typed
from anyshape.runtime.abi import MESSAGE_SIZE, Context, Status, pointer_to
from anyshape.runtime.platforms import Platform

_T = TypeVar("_T")
_HINTS: dict[CodeType, dict[str, Any]] = {}
"""Annotations are slow to evaluate, and some functions are defined anew for each kernel."""
_AS_SNPRINTF = 2
"""The option with which Windows ends a text that is cut short, as standard C does."""
_ONLY_IN_SYSTEM32 = 0x800
_platform = cache(Platform.of)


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


def instruction_count(function: ir.Function) -> int:
    return sum(len(block.instructions) for block in function.blocks)


def text_of(module: ir.Module) -> str:
    """Prints a module. llvmlite's own way also stores each line, which takes half as long again."""
    for function in module.functions:
        function.descr_body = partial(_print_blocks, function.blocks)
    return str(module)


def _print_blocks(blocks: Sequence[ir.Block], text: list[str]) -> None:
    for block in blocks:
        text.append(f"{block._format_name()}:\n")  # pyright: ignore[reportPrivateUsage]
        for instruction in block.instructions:
            is_void = type(instruction.type) is ir.VoidType
            text.append("  " if is_void else f"  {instruction.get_reference()} = ")
            instruction.descr(text)
            text[-1] = text[-1].rstrip() + "\n"


def printf_format(template: str, spell: Callable[[str], str] = lambda _: "%lld") -> str:
    """Turns a message template into a format string, in which its own text stays text."""
    return "".join(
        text.replace("%", "%%").replace("\0", "\\0") + ("" if field is None else spell(field))
        for text, field, _, _ in Formatter().parse(template)
    )


class Code:
    """`b` is llvmlite's builder. Among arguments, an `int` is an i64 and a `str` a C string."""

    def __init__(self, function: ir.Function, *names: str, exported: bool = False) -> None:
        """Starts the body of a declared function, and names its first parameters."""
        function.linkage = "" if exported else "internal"
        for argument, name in zip(function.args, names, strict=False):
            argument.name = name
        self.function, self.module = function, function.module
        self.at_entry = ir.IRBuilder(function.append_basic_block("frame"))
        """Writes what runs once, ahead of everything else."""
        self.b = ir.IRBuilder(function.append_basic_block("start"))
        self.at_entry.position_before(self.at_entry.branch(self.b.block))
        self.frame_bytes = 0

    @property
    def platform(self) -> Platform:
        return _platform(self.module.triple)

    def typed(self, value: Operand, target: Any = c_char) -> Any:
        return typed(self.b, as_value(value), target)

    @property
    def context(self) -> Pointer[Context]:
        """The first parameter, of a function that takes a context."""
        return self.typed(self.function.args[0], Context)

    def stack(self, size: int, name: str = "", align: int = 8) -> Bytes:
        """Reserves bytes in the function's frame, so that a loop does not grow the stack."""
        slot = self.at_entry.alloca(ir.ArrayType(I8, max(size, 1)), name=name)
        slot.type, slot.align = PTR, align
        self.frame_bytes += size
        return self.typed(slot)

    def local(self, kind: type[_T], name: str, count: int = 1) -> Pointer[_T]:
        return self.stack(count * ctypes.sizeof(kind), name).cast(kind)  # pyright: ignore

    def variable(self, initial: Operand, name: str) -> Pointer[Any]:
        """Makes a local whose `value` is an i64, or a pointer of the type of `initial`."""
        is_pointer = isinstance(initial, Pointer)
        variable = self.local(pointer_to(initial.target) if is_pointer else c_int64, name)
        variable.value = initial
        return variable

    def array(self, values: Sequence[Operand], name: str = "") -> Ints:
        """Puts scalars of any type on the stack, eight bytes apart."""
        array = self.local(c_int64, name, len(values))
        for index, value in enumerate(values):
            self.b.store(as_value(value), array + index)
        return array

    def static(self, kind: type[_T], name: str, linkage: str = "internal") -> Pointer[_T]:
        """Gives a global of the module, which starts as zero unless it is "external"."""
        if name not in self.module.globals:
            type = ir.ArrayType(I8, ctypes.sizeof(kind))  # pyright: ignore
            variable = ir.GlobalVariable(self.module, type, name)
            variable.linkage, variable.type = linkage, PTR
            if linkage != "external":
                variable.initializer, variable.align = type(None), 64
        return self.typed(self.module.globals[name], kind)

    def constant(self, value: ir.Value, name: str) -> Bytes:
        """Gives the address of read-only data. A module has one for each name."""
        if name not in self.module.globals:
            data = ir.GlobalVariable(self.module, value.type, name)
            data.linkage, data.global_constant, data.unnamed_addr = "private", True, True
            data.initializer, data.type = value, PTR
        return self.typed(self.module.globals[name])

    def text(self, string: str) -> Bytes:
        data = bytearray(string.encode(errors="backslashreplace") + b"\0")
        return self.constant(ir.ArrayType(I8, len(data))(data), f"text{len(self.module.globals)}")

    def call(self, function: ir.Function, *args: Operand | str) -> Any:
        return self.typed(self.b.call(function, [self._argument(arg) for arg in args]))

    def call_c(self, name: str, result: ir.Type, *args: Operand | str) -> Any:
        """Calls a C function or an intrinsic, declaring it from its arguments."""
        values = [self._argument(arg) for arg in args]
        return self.call(declare(self.module, name, result, [v.type for v in values]), *values)

    def _argument(self, argument: Operand | str) -> ir.Value:
        return self.text(argument) if isinstance(argument, str) else as_value(argument)

    def copy(self, target: ir.Value, source: ir.Value, size: Operand) -> None:
        self.call_c("llvm.memcpy.p0.p0.i64", VOID, target, source, size, I1(0))

    def fill(self, target: ir.Value, byte: int, size: Operand) -> None:
        self.call_c("llvm.memset.p0.i64", VOID, target, I8(byte), size, I1(0))

    def format(self, target: Bytes, size: int, format: Bytes | str, *values: Operand | str) -> None:
        function = declare(self.module, "snprintf", I32, [PTR, I64, PTR], True)
        if self.platform.system == "windows" and function.is_declaration:
            _define_snprintf(function)
        self.call(function, target, size, format, *values)

    def stack_pointer(self) -> Bytes:
        return self.call_c("llvm.stacksave.p0", PTR)

    def _condition(self, condition: Operand) -> ir.Value:
        """Makes an i1 of it. As in C, any value but 0 or null is true."""
        value = as_value(condition, I1)
        if value.type == I1:
            return value
        return self.typed(value) != (NULL if value.type == PTR else 0)

    def only_if(
        self, condition: Operand, likely: bool | None = None
    ) -> AbstractContextManager[Any]:
        return self.b.if_then(self._condition(condition), likely)

    def if_else(
        self, condition: Operand, likely: bool | None = None
    ) -> AbstractContextManager[Any]:
        """Yields the two sides, each of which is written in a `with` of its own."""
        return self.b.if_else(self._condition(condition), likely)

    @contextmanager
    def forever(self) -> Generator[Callable[[Operand], None]]:
        """Opens a loop, and yields `break_if`."""
        body, after = (self.b.append_basic_block(name) for name in ("loop", "after"))

        def break_if(condition: Operand) -> None:
            with self.only_if(condition):
                self.b.branch(after)

        self.b.branch(body)
        self.b.position_at_end(body)
        yield break_if
        self.b.branch(body)
        self.b.position_at_end(after)

    @contextmanager
    def count(self, stop: Operand) -> Generator[Int]:
        counter = self.variable(0, "counter")
        with self.forever() as break_if:
            index = counter.value
            break_if(index >= stop)
            yield index
            counter.value = index + 1

    def product(self, array: Ints, length: Operand, first: Operand = 1) -> Int:
        total = self.variable(first, "product")
        with self.count(length) as index:
            total.value *= array[index]
        return total.value

    def ret(self, result: Operand | None = None) -> None:
        if result is None:
            self.b.ret_void()
        else:
            self.b.ret(as_value(result, self.function.return_value.type))

    def return_if(
        self, condition: Operand, result: Operand | None = None, likely: bool | None = None
    ) -> None:
        with self.only_if(condition, likely):
            self.ret(result)

    def fail(self, format: str, *values: Operand | str, status: Status = Status.BAD_INPUT) -> None:
        """Leaves a message in the context, and returns a status."""
        self.format(self.context.message, MESSAGE_SIZE, format, *values)
        self.ret(status)

    def fail_if(
        self,
        condition: Operand,
        format: str,
        *values: Operand | str,
        status: Status = Status.BAD_INPUT,
    ) -> None:
        with self.only_if(condition, likely=False):
            self.fail(format, *values, status=status)

    def propagate(self, status: Int) -> None:
        self.return_if(status, status, likely=False)


def _define_snprintf(function: ir.Function) -> None:
    """Does what the C headers of Windows do, whose libraries have no function of that name.

    It looks up the function that does the work, since a C program may have an older runtime.
    """
    code = Code(function)
    rest = code.variable(NULL, "rest")
    code.call_c("llvm.va_start.p0", VOID, rest)
    runtime = code.call_c("LoadLibraryExA", PTR, "ucrtbase.dll", NULL, I32(_ONLY_IN_SYSTEM32))
    vsprintf = code.call_c("GetProcAddress", PTR, runtime, "__stdio_common_vsprintf")
    code.ret(vsprintf(_AS_SNPRINTF, *function.args, NULL, rest.value, returns=I32))


@dataclass(frozen=True)
class Native:
    name: str
    exported: bool
    body: Callable[..., Operand | None]
    parameters: dict[str, object]
    result: object

    def __get__(self, instance: object, _: object = None) -> Native:
        return replace(self, body=MethodType(self.body, instance))

    def __call__(self, code: Code, *args: Operand | str) -> Any:
        function = self.emit(code.module)
        pairs = zip(args, function.args, strict=True)
        values = [as_value(arg, to.type) if isinstance(arg, int) else arg for arg, to in pairs]
        return code.typed(code.call(function, *values), _target(self.result))

    def emit(self, module: ir.Module, prefix: str = "") -> ir.Function:
        """Gives the function, and writes it into `module` unless it is there already."""
        name, hints = prefix + self.name, self.parameters.values()
        if name not in module.globals:
            function = declare(module, name, _type(self.result), [_type(hint) for hint in hints])
            code = Code(function, *self.parameters, exported=self.exported)
            code.ret(self.body(code, *map(code.typed, function.args, map(_target, hints))))
        return module.globals[name]


def native(name: str, exported: bool = False) -> Callable[[Callable[..., Any]], Native]:
    def decorate(body: Callable[..., Any]) -> Native:
        if body.__code__ not in _HINTS:
            _HINTS[body.__code__] = get_type_hints(body, include_extras=True)
        hints = dict(_HINTS[body.__code__])
        result, _ = hints.pop("return"), hints.pop("code")
        return Native(name, exported, body, hints, result)

    return decorate


def _type(hint: object) -> ir.Type:
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    plain: dict[object, ir.Type] = {Pointer: PTR, Int: I64, Status: I32, NoneType: VOID}
    return plain[get_origin(hint) or hint]


def _target(hint: object) -> object:
    return get_args(hint)[0] if get_origin(hint) is Pointer else None
