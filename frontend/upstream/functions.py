"""From the `func.func`s of a module to `relax.func`s."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region
from xdsl.rewriter import InsertPoint, Rewriter

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import blame, place
from anyshape.dialects.dim import UNKNOWN, Symbol, map_dims
from anyshape.dialects.function import strings
from anyshape.dialects.names import NameTable, stem_of, survives_parsing
from anyshape.frontend.upstream import arithmetic, control_flow, structured, tensors
from anyshape.frontend.upstream.merging import merge_sizes
from anyshape.frontend.upstream.reader import (
    CONVERTERS,
    Reader,
    blamed,
    fitted,
    optional,
    relax_type,
    setting,
)
from anyshape.library.builder import Builder
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary

_DIALECTS = (arithmetic, control_flow, structured, tensors)
"""Importing these fills the table of converters."""
_STRUCTURE = (
    "func.func",
    "func.return",
    "linalg.yield",
    "tensor.yield",
    "scf.yield",
    "scf.condition",
    "scf.forall.in_parallel",
    "tensor.parallel_insert_slice",
)
_INTERFACE = ("inputs", "outputs")


def is_supported(name: str) -> bool:
    return name in CONVERTERS or name in _STRUCTURE


def convert_functions(module: ModuleOp) -> None:
    """Private functions are inlined, and so remain only if they recurse."""
    functions = {_name(op): op for op in module.ops if op.name == "func.func"}
    _refuse_others(op for function in functions.values() for op in function.walk())
    defined = [op for op in functions.values() if op.regions[0].blocks]
    wanted = [op for op in defined if not _is_private(op) or _name(op) == "main"] or defined
    # These keep each function's place and its name, which no kernel may take.
    stubs = {op: func.FuncOp(name, ((), ()), Region()) for name, op in functions.items()}
    for function, stub in stubs.items():
        Rewriter.insert_op(stub, InsertPoint.before(function))
        function.detach()

    def call(function: Operation) -> str:
        if function not in wanted:
            wanted.append(function)
        return _name(function)

    for function in wanted:
        reader, at = Reader(functions, call, [function]), InsertPoint.before(stubs[function])
        with blame(function), blamed(function):
            _convert(function, reader, KernelLibrary(module, NameTable(module)), at)
    for stub in stubs.values():
        Rewriter.erase_op(stub)
    NameTable(module)  # Making the table gives each value a unique name.


def _name(function: Operation) -> str:
    return setting(function, "sym_name", StringAttr).data


def _is_private(function: Operation) -> bool:
    return optional(function, "sym_visibility", StringAttr) not in (None, StringAttr("public"))


def _refuse_others(ops: Iterable[Operation]) -> None:
    first: dict[str, Operation] = {}
    for op in ops:
        name = getattr(op, "op_name", StringAttr(op.name)).data
        if not is_supported(name):
            first.setdefault(name, op)
    if first:
        listed = ", ".join(f"{name} ({place(op)})" for name, op in first.items())
        raise CompileError(f"unsupported ops: {listed}")


def _convert(source: Operation, reader: Reader, kernels: KernelLibrary, at: InsertPoint) -> None:
    region, signature = source.regions[0], setting(source, "function_type", FunctionType)
    unknowns = (Symbol.unknown(number).dim for number in count(2))
    types = [
        map_dims(relax_type(type), lambda size: next(unknowns) if size == UNKNOWN else size)
        for type in region.block.arg_types
    ]
    block = Block(arg_types=types)
    build = Builder(InsertPoint.at_end(block), kernels, location=source.location)
    names = [argument.name_hint or f"arg{argument.index}" for argument in region.block.args]
    for argument, name in zip(block.args, names, strict=True):
        argument.name_hint = name if survives_parsing(name) else stem_of(name) or None
    with build.active():
        results = reader.run(region, reader.items(map(build.value, block.args), region.block.args))
        values = list(map(reader.value, map(fitted, results, signature.outputs)))
    returned = build.append(relax.ReturnOp([build.ssa(value) for value in values]))
    function = relax.FuncOp.of(_name(source), block, returned.operand_types)
    function.location = source.location
    if _is_private(source):
        function.sym_visibility = relax.PRIVATE
    if len(set(names)) < len(names):
        names = [f"arg{position}" for position in range(len(names))]
    if names != function.parameter_names:
        function.input_names = strings(names)
    for name in (name for name in _INTERFACE if f"anyshape.{name}" in source.attributes):
        function.attributes[name] = source.attributes[f"anyshape.{name}"]
    Rewriter.insert_op(function, at)
    build.drop_unused()
    merge_sizes(function, reader.stated)
