"""Takes the initializer out of a module for another machine, so that this one can run it.

The module is at the last level by then. Its kernels have the other machine's layouts, tiles and
orders of summation, and LLVM makes code of their vectors for any processor.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation

from anyshape.dialects import relax
from anyshape.dialects.function import functions
from anyshape.dialects.graphs import post_order
from anyshape.lowering.signature import entry_function


def split_initializer(module: ModuleOp) -> ModuleOp | None:
    """Moves out the initializer and what only it needs, to a module whose entry does nothing."""
    hosts = functions(module, relax.FuncOp).values()
    if not (initializers := [op for op in hosts if op.initializer]):
        return None
    named = {op.properties.get("sym_name"): op for op in module.ops}

    def needs(function: Operation) -> list[Operation]:
        values = [value for op in function.walk() for value in op.properties.values()]
        return [named[reference.root_reference] for reference in _references(values)]

    taken = post_order(list[Operation](initializers), needs)
    rest = set(module.ops).difference(taken)
    kept = set(post_order([entry_function(module), *rest], needs))
    ops = [op.clone() if op in kept else module.body.block.detach_op(op) for op in taken]
    for op in ops:
        if isinstance(op, relax.FuncOp):
            op.sym_visibility = relax.PRIVATE
    # No name that the table gives has a space.
    return ModuleOp([*ops, relax.FuncOp.of("no entry", Block([relax.ReturnOp()]), ())])


def _references(values: Iterable[Attribute]) -> Iterator[SymbolRefAttr]:
    """Finds the references to functions and to messages."""
    for value in values:
        if isinstance(value, SymbolRefAttr):
            yield value
        elif isinstance(value, ArrayAttr):
            yield from _references(value.data)  # pyright: ignore[reportUnknownMemberType, reportUnknownArgumentType]
