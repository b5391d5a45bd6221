"""A whole module in func, tensor, linalg, arith, math, scf and `cf.assert`."""

from __future__ import annotations

from typing import IO

from xdsl.dialects import cf, func, scf
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import blame, error_at
from anyshape.dialects.dim import format_dims
from anyshape.dialects.function import FunctionOp, blocks_of, functions
from anyshape.dialects.graphs import post_order
from anyshape.dialects.names import RETIRED, NameTable
from anyshape.lowering.linalg.functions import FunctionWriter
from anyshape.lowering.linalg.weights import Weights
from anyshape.lowering.signature import entry_function

_EFFECTS = (cf.AssertOp, func.CallOp, scf.WhileOp)


def write_linalg(module: ModuleOp, output: IO[str]) -> None:
    """Prints the entry of a module at the `te` level, and all that it calls."""
    symbols, entry, weights = functions(module, FunctionOp), entry_function(module), Weights()
    if entry.lowered:
        raise error_at(entry, "its sizes are lowered already; give -t linalg the source program")

    def callees(function: relax.FuncOp) -> list[relax.FuncOp]:
        called = (
            symbols[op.callee.string_value()]
            for op in function.walk()
            if isinstance(op, relax.CallOp)
        )
        return [callee for callee in called if isinstance(callee, relax.FuncOp)]

    written: list[func.FuncOp] = []
    for function in post_order([entry], callees):
        with blame(function):
            written.append(FunctionWriter(function, entry, symbols, weights).write())
        _drop_unused(written[-1].body.block)
    upstream = ModuleOp(list[Operation](written))
    NameTable(upstream)  # Making the table gives each value a unique name.
    upstream.attributes.pop(RETIRED, None)
    _Printer(output).print_op(upstream)
    output.write("\n")
    weights.write(output, upstream)


class _Printer(Printer):
    def print_attribute(self, attribute: Attribute) -> None:
        """Prints a reshape's groups as upstream does: `[0, 1]`, and not `[0 : i64, 1 : i64]`."""
        if isa(attribute, ArrayAttr[IntegerAttr]):
            self.print_string(format_dims(item.value.data for item in attribute))
        else:
            super().print_attribute(attribute)


def _drop_unused(block: Block) -> None:
    """Erases what was emitted in case it would be needed, such as each `linalg.index`."""
    for op in reversed(list(block.ops)):
        is_used = op is block.last_op or any(result.first_use for result in op.results)
        if is_used or any(isinstance(inner, _EFFECTS) for inner in op.walk()):
            for inner in blocks_of(op):
                _drop_unused(inner)
        else:
            block.erase_op(op)
