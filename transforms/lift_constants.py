"""`lift-constants`: what depends only on constants is computed once, when the model is compiled."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects.builtin import IntAttr, ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from anyshape.analysis.call_graph import call_sites, callees_first, is_internal
from anyshape.analysis.constants import constant_values
from anyshape.analysis.origins import report_holder
from anyshape.dialects import relax, te
from anyshape.dialects.function import functions, terminator
from anyshape.dialects.graphs import post_order
from anyshape.dialects.names import NameTable
from anyshape.transforms.base import Pass, Rewriter, relax_functions
from anyshape.transforms.hoist_to_callers import hoist_to_callers


class LiftConstants(Pass):
    """Moves calls on constants into the module's initializer, and drops unused constants.

    Equal calls are made once, so branches that read the same weights share their packed form.

    %w = relax.constant file<...>
    %p = relax.call_dps @pack0(%w)    ->   %p = relax.constant initialized 0

    What a function computes from its constant parameters first moves out to its calls:

    %y = relax.call @layer0(%x, %w)   ->   %p = relax.call @prepare_w0(%w)
                                           %y = relax.call @layer0(%x, %p)
    """

    name = "lift-constants"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        everything = functions(module, relax.FuncOp).values()
        if any(function.initializer for function in everything):
            return
        block = Block([relax.ReturnOp()])
        kernels, sites = functions(module, te.FuncOp), call_sites(everything)
        outlined: set[str] = set()
        for function in callees_first(relax_functions(module)):
            if function.constants and is_internal(function):
                lifted = _worth_lifting(function, constant_values(function, kernels, outlined))
                made = hoist_to_callers(function, lifted, sites[function.symbol], names)
                outlined.update(each.symbol for each in made)
            function.constants = None
            _lift(function, constant_values(function, kernels, outlined), block)
        _sink_stored(block)
        if results := terminator(block).operand_types:
            init = relax.FuncOp.of(
                names.symbol("init"), block, results, sym_visibility=relax.PRIVATE
            )
            init.initializer = UnitAttr()
            module.body.block.add_op(init)


def _sink_stored(init: Block) -> None:
    """Moves each stored constant, and each view, down to its first use, where it is then read."""
    placed: set[Operation] = set()

    def unplaced_producers(op: Operation) -> list[Operation]:
        owners = (value.owner for value in op.operands)
        return [owner for owner in owners if isinstance(owner, Operation) and owner not in placed]

    for user in [op for op in init.ops if _is_call(op)]:
        *producers, _ = post_order([user], unplaced_producers)
        init.insert_ops_before([init.detach_op(op) for op in producers], user)
        placed.update(producers, [user])


def _constant_ops(function: relax.FuncOp, constants: set[SSAValue]) -> list[Operation]:
    return [op for op in function.walk() if op.results and op.results[0] in constants]


def _is_call(op: Operation) -> bool:
    return isinstance(op, relax.CallDpsOp | relax.CallOp)


def _worth_lifting(function: relax.FuncOp, constants: set[SSAValue]) -> list[Operation]:
    """Gives the constant calls whose results are used, and what those need, in program order."""
    ops = _constant_ops(function, constants)
    # A reshape costs nothing, so it moves only for the sake of a call that needs it.
    lifted: set[Operation] = set()
    for op in reversed(ops):
        users = {use.operation for result in op.results for use in result.uses}
        if users & lifted or (_is_call(op) and users):
            lifted.add(op)
    return [op for op in ops if op in lifted]


def _lift(function: relax.FuncOp, constants: set[SSAValue], init: Block) -> None:
    returned, copies = terminator(init), dict[SSAValue, SSAValue]()
    made: dict[Hashable, Operation] = {}
    for op in _worth_lifting(function, constants):
        key = op.name, *op.properties.items(), *op.result_types, *map(copies.get, op.operands)
        if key not in made:
            init.insert_op_before(made.setdefault(key, op.clone(copies)), returned)
        for result, copy in zip(op.results, made[key].results, strict=True):
            copies[result] = copy
            report_holder(copy, result)
    positions: dict[SSAValue, int] = {}
    for op in reversed(_constant_ops(function, constants)):
        rewriter = Rewriter(op)
        for result in op.results if _is_call(op) else ():
            if result.uses:
                if (value := copies[result]) not in positions:
                    positions[value] = len(returned.operands)
                    returned.operands = [*returned.operands, value]
                stored = relax.ConstantOp(IntAttr(positions[value]), result.type)
                result.replace_all_uses_with(rewriter.insert(stored).result)
        if not any(result.uses for result in op.results):
            rewriter.erase(op)
