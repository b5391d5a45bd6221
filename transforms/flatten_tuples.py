"""`flatten-tuples`: no level below relax has tuples."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.function import strings
from anyshape.dialects.names import NameTable, stem_of
from anyshape.dialects.types import leaves
from anyshape.transforms.base import Pass, Rewriter, relax_functions
from anyshape.transforms.infer_shapes import InferShapes


class FlattenTuples(Pass):
    """Replaces each tuple by its fields, in signatures, calls, control flow and cells."""

    name = "flatten-tuples"
    # The sizes that a tuple's type claims must become checks first.
    needs = (InferShapes,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for function in relax_functions(module):
            if _has_tuples(*function.function_type.inputs, *function.outputs):
                function.input_names = strings(function.parameter_names)
                function.signature = function.function_type
            _Flattener().run(function)
            function.set_signature(leaves(function.outputs))


def _has_tuples(*types: Attribute) -> bool:
    return leaves(types) != list(types)


@dataclass
class _Flattener:
    fields: dict[SSAValue, list[SSAValue]] = field(default_factory=dict[SSAValue, list[SSAValue]])

    def run(self, function: relax.FuncOp) -> None:
        replaced: list[Operation] = []
        self._split_arguments(function.block)
        for op in list(function.body.walk()):
            if isinstance(op, relax.LoopOp):
                self._split_arguments(op.body.block)
            if _has_tuples(*op.operand_types, *op.result_types):
                self._record(op, self._flatten(op, Rewriter(op)))
                replaced.append(op)
            else:
                # The tuple is gone, so a field that was taken from one has a new source.
                op.operands = self._flat(*op.operands)
        for op in reversed(replaced):
            Rewriter(op).erase(op)
        for value in self.fields:
            if isinstance(value, BlockArgument):
                value.block.erase_arg(value)

    def _flat(self, *values: SSAValue) -> list[SSAValue]:
        return [leaf for value in values for leaf in self.fields.get(value, [value])]

    def _split_arguments(self, block: Block) -> None:
        for argument in [argument for argument in block.args if _has_tuples(argument.type)]:
            self.fields[argument] = []
            for position, type in enumerate(leaves([argument.type])):
                leaf = block.insert_arg(type, argument.index, argument.location)
                leaf.name_hint = f"{stem_of(argument.name_hint) or 'field'}.{position}"
                self.fields[argument].append(leaf)

    def _flatten(self, op: Operation, rewriter: Rewriter) -> list[SSAValue]:
        """Inserts the flat form of `op`, and returns the leaves of all its results."""
        operands, types = self._flat(*op.operands), leaves(op.result_types)
        if isinstance(op, relax.TupleOp):
            return operands
        if isinstance(op, relax.TupleGetOp):
            assert isinstance(op.value.type, relax.TupleType)
            start = len(leaves(op.value.type.data[: op.index.data]))
            return operands[start : start + len(types)]
        if isinstance(op, relax.RefCreateOp | relax.RefReadOp | relax.RefWriteOp):
            columns = zip(*(self._flat(operand) for operand in op.operands), strict=True)
            new = [
                op.create(operands=row, result_types=types[i : i + 1])
                for i, row in enumerate(columns)
            ]
        else:
            regions = [op.detach_region(0) for _ in range(len(op.regions))]
            new = [
                op.create(
                    operands=operands,
                    result_types=types,
                    properties=dict(op.properties),
                    regions=regions,
                )
            ]
        return [result for made in rewriter.insert(new) for result in made.results]

    def _record(self, op: Operation, flat: list[SSAValue]) -> None:
        """Shares out `flat` among the results. A tuple's fields take only the stem of its name."""
        remaining = iter(flat)
        for result in op.results:
            self.fields[result] = [next(remaining) for _ in leaves([result.type])]
            hint = stem_of(result.name_hint) if _has_tuples(result.type) else result.name_hint
            for leaf in self.fields[result]:
                leaf.name_hint = leaf.name_hint or hint or None
