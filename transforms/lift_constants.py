"""`lift-constants`: what depends only on constants is computed once, when the model is compiled."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects.builtin import IntAttr, ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from anyshape.analysis.constants import constant_values
from anyshape.dialects import relax, te
from anyshape.dialects.function import functions, terminator
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, Rewriter, relax_functions


class LiftConstants(Pass):
    """Moves calls on constants into the module's initializer, and drops unused constants.

    Equal calls are made once, so branches that read the same weights share their packed form.

    %w = relax.constant file<...>
    %p = relax.call_dps @pack0(%w)    ->   %p = relax.constant initialized 0
    """

    name = "lift-constants"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        everything = functions(module, relax.FuncOp).values()
        if any(function.initializer for function in everything):
            return
        block = Block([relax.ReturnOp()])
        for function in relax_functions(module):
            _lift(function, constant_values(function, functions(module, te.FuncOp)), block)
        if results := terminator(block).operand_types:
            init = relax.FuncOp.of(
                names.symbol("init"), block, results, sym_visibility=relax.PRIVATE
            )
            init.initializer = UnitAttr()
            module.body.block.add_op(init)


def _lift(function: relax.FuncOp, constants: set[SSAValue], init: Block) -> None:
    def is_constant(op: Operation) -> bool:
        return bool(op.results) and op.results[0] in constants

    ops = list(filter(is_constant, function.walk()))
    # A reshape costs nothing, so it moves only for the sake of a call that needs it.
    lifted: set[Operation] = set()
    for op in reversed(ops):
        users = {use.operation for result in op.results for use in result.uses}
        if users & lifted or (isinstance(op, relax.CallDpsOp) and users):
            lifted.add(op)

    returned, copies = terminator(init), dict[SSAValue, SSAValue]()
    made: dict[Hashable, Operation] = {}
    for op in (op for op in ops if op in lifted):
        key = op.name, *op.properties.items(), *op.result_types, *map(copies.get, op.operands)
        if key not in made:
            init.insert_op_before(made.setdefault(key, op.clone(copies)), returned)
        copies.update(zip(op.results, made[key].results, strict=True))
    positions: dict[SSAValue, int] = {}
    for op in reversed(ops):
        rewriter = Rewriter(op)
        for result in op.results if isinstance(op, relax.CallDpsOp) else ():
            if result.uses:
                if (value := copies[result]) not in positions:
                    positions[value] = len(returned.operands)
                    returned.operands = [*returned.operands, value]
                stored = relax.ConstantOp(IntAttr(positions[value]), result.type)
                result.replace_all_uses_with(rewriter.insert(stored).result)
        if not any(result.uses for result in op.results):
            rewriter.erase(op)
