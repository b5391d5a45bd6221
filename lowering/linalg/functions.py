"""A `relax.func` as a `func.func`, with the stages of each kernel in place of its call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects import builtin, func, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, i1
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.dim_facts import is_plain_shape_of
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import blame, describe
from anyshape.dialects.function import FunctionOp, strings, terminator
from anyshape.dialects.relax.context import established_by
from anyshape.dialects.types import RefType, TensorType, tensor_type
from anyshape.lowering.linalg.bindings import Claim, extent, held_as, match, shape_value
from anyshape.lowering.linalg.builder import Builder, common_type, type_of
from anyshape.lowering.linalg.movement import reshaped
from anyshape.lowering.linalg.ops import BitcastOp
from anyshape.lowering.linalg.serial import Serial
from anyshape.lowering.linalg.stages import Stages
from anyshape.lowering.linalg.weights import Weights
from anyshape.lowering.signature import input_ports, leaf_names


class FunctionWriter:
    """A cell is held as its content. Whatever writes to one gives its new content as a result."""

    def __init__(
        self,
        function: relax.FuncOp,
        entry: relax.FuncOp,
        symbols: Mapping[str, FunctionOp],
        weights: Weights,
    ) -> None:
        self.function, self.entry, self.symbols, self.weights = function, entry, symbols, weights
        self.builder = Builder(Block())
        self.values: dict[SSAValue, SSAValue] = {}
        self._named: set[SSAValue] = set()

    def write(self) -> func.FuncOp:
        function, b, is_entry = self.function, self.builder, self.function is self.entry
        block, signature = b.block, partial(self._outer_type, function)
        claims: list[Claim] = []
        for old, name in zip(function.args, leaf_names(input_ports(function)), strict=True):
            new = block.insert_arg(signature(old.type), old.index)
            new.name_hint = old.name_hint
            claims.append(Claim(self._bitcast(new, held_as(old.type)), old.type, name))
        self.values.update(zip(function.args, match(b, claims, function.constraints), strict=True))
        for constraint in function.constraints:
            b.require(constraint, f"the arguments of {function.symbol} break {constraint}")
        results = [
            self._bitcast(b.retyped(value, held_as(type)), signature(type))
            for value, type in zip(self._block(function.block), function.outputs, strict=True)
        ]
        returned = b.insert(func.ReturnOp(*results, *self._get(_cells_in(function.args))))
        b.make_way_for({old.name_hint for old in self.values})
        types = block.arg_types, returned.operand_types
        made = func.FuncOp(function.symbol, types, Region(block), None if is_entry else "private")
        # Upstream's tools drop the names of values, but keep these.
        if is_entry and function.signature is None:
            made.attributes["anyshape.inputs"] = strings(function.parameter_names)
            if function.output_names is not None:
                made.attributes["anyshape.outputs"] = function.output_names
        return made

    def _outer_type(self, function: FunctionOp, type: Attribute) -> builtin.TensorType[Attribute]:
        """A type in a signature. Only the entry's marks integers as unsigned."""
        held = held_as(type)
        if function is self.entry and isinstance(type, TensorType):
            return builtin.TensorType(type.dtype.attribute, held.get_shape())
        return held

    def _bitcast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type == type:
            return value
        return self.builder.emit(BitcastOp(operands=[value], result_types=[type]))

    def _get(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        return [self.values[value] for value in values]

    def _block(self, block: Block) -> list[SSAValue]:
        """Emits its ops, and returns the values that it ends with."""
        end = terminator(block)
        for op in block.ops:
            if op is end:
                break
            with blame(op):
                results = self._op(op)
            for condition in established_by(op):
                self.builder.facts.assume(condition)
            for old, new in zip(op.results, results, strict=True):
                self.values[old] = new
                # An op that changes nothing gives its operand, which keeps its own name.
                if new not in self._named and not isinstance(new, BlockArgument):
                    new.name_hint = old.name_hint
                    self._named.add(new)
        return self._get(end.values)

    def _op(self, op: Operation) -> Sequence[SSAValue]:
        b, operands = self.builder, self._get(op.operands)
        match op:
            case relax.ConstantOp():
                return [self.weights.constant(op, Stages(b, describe(op)))]
            case relax.CallDpsOp() if op.kernel is not None:
                return self._kernel(op, op.kernel)
            case relax.ReshapeOp():
                b.require_sizes(op.result.type.shape, describe(op))
                return [reshaped(b, operands[0], tensor_type(op.inputs[0]), op.result.type)]
            case relax.AssertOp():
                for condition in op.conditions.data:
                    b.require(condition, op.message.data)
                return []
            case relax.ShapeOp():
                b.require_sizes(op.result.type.shape, describe(op))
                return [shape_value(b, [b.size(dim) for dim in op.result.type.shape])]
            case relax.CallPackedOp() if op.callee.data == relax.SHAPE_OF:
                axes = range(tensor_type(op.args[0]).rank)
                shape = shape_value(b, [extent(b, operands[0], axis) for axis in axes])
                return [shape] if is_plain_shape_of(op) else self._matched(op, [shape])
            case relax.CallPackedOp() if op.callee.data == relax.TENSOR_TO_SHAPE:
                return self._matched(op, operands)
            case relax.CallPackedOp() | relax.CallDpsOp():
                raise VerifyException(f"linalg cannot express a call of {op.callee}")
            case relax.MatchShapeOp() if op.result.type == op.value.type:
                return operands
            case relax.MatchShapeOp() | relax.RefReadOp():
                return self._matched(op, operands)
            case relax.RefCreateOp():
                return [self._content(op, operands[0], op.cell)]
            case relax.RefWriteOp():
                self.values[op.cell] = self._content(op, operands[1], op.cell)
                return []
            case relax.DataflowOp():
                outputs = zip(self._block(op.body.block), op.result_types, strict=True)
                return [b.retyped(value, held_as(type)) for value, type in outputs]
            case relax.CallOp():
                return self._call(op)
            case relax.IfOp():
                return self._if(op)
            case relax.LoopOp():
                return self._loop(op)
            case _:
                raise VerifyException("linalg cannot express it")

    def _matched(
        self, op: Operation, values: Sequence[SSAValue], olds: Sequence[SSAValue] | None = None
    ) -> list[SSAValue]:
        """Matches `values` against the types of `olds`, which are by default the op's results."""
        pairs = zip(values, op.results if olds is None else olds, strict=True)
        claims = [Claim(new, old.type, f"{describe(op)}: %{old.name_hint}") for new, old in pairs]
        return match(self.builder, claims)

    def _kernel(self, op: relax.CallDpsOp, name: str) -> list[SSAValue]:
        b, callee = self.builder, self.symbols[name]
        assert isinstance(callee, te.FuncOp)
        sizes, types = op.callee_sizes(callee), [output.type for output in op.outputs]
        b.require_sizes(
            [*(dim for type in types for dim in type.shape), *sizes.values()], describe(op)
        )
        tensors = {arg: te.placeholder(tensor_type(arg)) for arg in op.args}
        inputs = [tensors[arg] for arg in op.args]
        stages = Stages(b, describe(op), {x: self.values[arg] for arg, x in tensors.items()})
        if (serial := callee.serial) is not None:
            read = [inputs[callee.args.index(value)] for value in serial.inputs]
            variables = Serial(stages, read, sizes).run(serial)
            results = [variables[serial.results.index(x)] for x in terminator(callee.block).values]
        else:
            outputs = callee.tensors(inputs, sizes)[1]
            for stage in te.stages_of(outputs):
                stages.checked(stage)
            results = [stages.values[output] for output in outputs]
        return [b.retyped(value, held_as(type)) for value, type in zip(results, types, strict=True)]

    def _call(self, op: relax.CallOp) -> list[SSAValue]:
        b, callee = self.builder, self.symbols[op.callee.string_value()]
        cells = _cells_in(op.args)
        if len(set(cells)) < len(cells):
            raise VerifyException("linalg cannot express a call that is given one cell twice")
        message = f"{describe(op)}: the arguments do not fit @{callee.symbol}"
        pairs = zip(self._get(op.args), callee.args, strict=True)
        arguments = [self._checked_as(value, held_as(arg.type), message) for value, arg in pairs]
        types = [*callee.outputs, *(cell.type for cell in _cells_in(callee.args))]
        signature = partial(self._outer_type, callee)
        arguments = [*map(self._bitcast, arguments, map(signature, callee.block.arg_types))]
        call = b.insert(func.CallOp(callee.symbol, arguments, [*map(signature, types)]))
        return self._finished(op, [*map(self._bitcast, call.results, map(held_as, types))], cells)

    def _content(self, op: Operation, value: SSAValue, cell: SSAValue) -> SSAValue:
        message = f"{describe(op)}: the value does not fit {cell.type}"
        return self._checked_as(value, held_as(cell.type), message)

    def _checked_as(
        self, value: SSAValue, type: builtin.TensorType[Attribute], message: str
    ) -> SSAValue:
        """Casts to a type, whose fixed sizes all later code will trust, once those are checked."""
        b = self.builder
        for axis, fixed in enumerate(type.get_shape()):
            if fixed not in (DYNAMIC_INDEX, type_of(value).get_shape()[axis]):
                b.check(b.compare("eq", extent(b, value, axis), b.index(fixed)), message)
        return b.retyped(value, type)

    def _if(self, op: relax.IfOp) -> list[SSAValue]:
        b, cells = self.builder, self._written_cells(op)
        contents = dict(zip(cells, self._get(cells), strict=True))
        types = _common_types(*(terminator(region.block).values for region in op.regions))

        def branch(block: Block) -> list[SSAValue]:
            b.facts = b.facts.copy()
            self.values.update(contents)
            return [*map(b.retyped, self._block(block), types), *self._get(cells)]

        then, otherwise = (partial(branch, region.block) for region in op.regions)
        condition = self._truth(self.values[op.condition])
        return self._finished(op, b.choose(condition, then, otherwise), cells)

    def _loop(self, op: relax.LoopOp) -> list[SSAValue]:
        b, cells, block = self.builder, self._written_cells(op), op.body.block
        types = _common_types(op.initial, terminator(block).values[1:])

        def carried(goes_on: SSAValue, *values: SSAValue) -> list[SSAValue]:
            return [self._truth(goes_on), *map(b.retyped, values, types), *self._get(cells)]

        def body(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            b.facts = b.facts.copy()
            values, contents = arguments[1 : 1 + len(types)], arguments[1 + len(types) :]
            for new, old in zip(values, block.args, strict=True):
                new.name_hint = old.name_hint
            self.values.update(zip(cells, contents, strict=True))
            self.values.update(zip(block.args, self._matched(op, values, block.args), strict=True))
            return carried(*self._block(block))

        results = b.repeat(carried(*self._get(op.operands)), lambda values: values[0], body)
        return self._finished(op, results[1:], cells)

    def _truth(self, condition: SSAValue) -> SSAValue:
        return self.builder.emit(tensor.ExtractOp(condition, [], i1), "go")

    def _written_cells(self, op: Operation) -> list[SSAValue]:
        """The cells from outside `op` that it may write to."""
        writers = (inner for inner in op.walk() if not isinstance(inner, relax.RefReadOp))
        cells = dict.fromkeys(cell for inner in writers for cell in _cells_in(inner.operands))
        return [cell for cell in cells if cell in self.values]

    def _finished(
        self, op: Operation, values: Sequence[SSAValue], cells: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """Takes an op's results, and after those the new contents of `cells`."""
        for cell, content in zip(cells, values[len(op.results) :], strict=True):
            self.values[cell] = self._content(op, content, cell)
        return self._matched(op, values[: len(op.results)])


def _cells_in(values: Sequence[SSAValue]) -> list[SSAValue]:
    return [value for value in values if isinstance(value.type, RefType)]


def _common_types(
    first: Sequence[SSAValue], second: Sequence[SSAValue]
) -> list[builtin.TensorType[Attribute]]:
    pairs = [(held_as(a.type), held_as(b.type)) for a, b in zip(first, second, strict=True)]
    if any(a.get_num_dims() != b.get_num_dims() for a, b in pairs):
        raise VerifyException("linalg cannot express a value whose rank varies")
    return [common_type(a, b) for a, b in pairs]
