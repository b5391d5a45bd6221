"""Moves what a function computes from its constant parameters out to its calls.

It is part of `lift-constants`. The work is outlined, so a further call adds no further kernel call.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.function import module_of
from anyshape.dialects.graphs import post_order
from anyshape.dialects.names import NameTable, stem_of
from anyshape.transforms.base import Rewriter


def hoist_to_callers(
    function: relax.FuncOp, lifted: Sequence[Operation], calls: list[relax.CallOp], names: NameTable
) -> list[relax.FuncOp]:
    """Hoists those of the `lifted` ops that depend on parameters, and gives the new functions.

    Each weight has its own, so calls that have only some weights in common share those.
    """
    parameters = function.constant_parameters
    groups = _groups(parameters, lifted)
    outlined = [_hoist(function, group, lifted, calls, names) for group in groups]
    for op in reversed(lifted):
        if not any(result.uses for result in op.results):
            Rewriter(op).erase(op)
    unused = [parameter for parameter in parameters if not parameter.uses]
    for parameter in reversed(unused):
        for call in calls:
            call.operands = [x for i, x in enumerate(call.args) if i != parameter.index]
        function.block.erase_arg(parameter)
    if outlined or unused:
        function.input_names = function.signature = function.declared = None
        function.set_signature(function.outputs)
    function.constants = None
    return outlined


def _groups(
    parameters: Sequence[BlockArgument], lifted: Sequence[Operation]
) -> list[set[Operation]]:
    """Splits the ops that depend on `parameters` into sets that share no such value."""
    group_of: dict[SSAValue, set[SSAValue]] = {parameter: {parameter} for parameter in parameters}
    for op in lifted:
        if joined := [group_of[operand] for operand in op.operands if operand in group_of]:
            group = set[SSAValue](op.results).union(*joined)
            group_of |= dict.fromkeys(group, group)
    groups = dict.fromkeys(frozenset(group_of[parameter]) for parameter in parameters)
    owners = ({x.owner for x in group if isinstance(x.owner, Operation)} for group in groups)
    return [ops for ops in owners if ops]


def _hoist(
    function: relax.FuncOp,
    group: set[Operation],
    lifted: Sequence[Operation],
    calls: list[relax.CallOp],
    names: NameTable,
) -> relax.FuncOp:
    needed = set(post_order(group, _producers))
    ops = [op for op in lifted if op in needed]
    inputs = [x for x in function.args if any(use.operation in group for use in x.uses)]
    results = [result for op in ops if op in group for result in op.results]
    outputs = [x for x in results if any(use.operation not in group for use in x.uses)]

    name = names.symbol(f"prepare_{stem_of(inputs[0].name_hint)}")
    outlined = _outlined(name, inputs, ops, outputs)
    module_of(function).body.block.insert_op_before(outlined, function)
    for call in calls:
        prepare = relax.CallOp.create(
            operands=[call.args[x.index] for x in inputs],
            properties={"callee": SymbolRefAttr(name)},
            result_types=outlined.outputs,
        )
        for result, output in zip(Rewriter(call).insert(prepare).results, outputs, strict=True):
            result.name_hint = stem_of(output.name_hint) or None
        call.operands = [*call.args, *prepare.results]
    for output in outputs:
        parameter = function.block.insert_arg(output.type, len(function.args))
        parameter.name_hint = output.name_hint
        output.replace_uses_with_if(parameter, lambda use: use.operation not in group)
    return outlined


def _producers(op: Operation) -> list[Operation]:
    return [x.owner for x in op.operands if isinstance(x.owner, Operation)]


def _outlined(
    name: str, inputs: Sequence[SSAValue], ops: Sequence[Operation], outputs: Sequence[SSAValue]
) -> relax.FuncOp:
    block = Block(arg_types=[x.type for x in inputs])
    copies = dict[SSAValue, SSAValue](zip(inputs, block.args, strict=True))
    for original, copy in copies.items():
        copy.name_hint = original.name_hint
    block.add_ops([op.clone(copies) for op in ops])
    block.add_op(relax.ReturnOp([copies[x] for x in outputs]))
    return relax.FuncOp.of(name, block, [x.type for x in outputs], sym_visibility=relax.PRIVATE)
