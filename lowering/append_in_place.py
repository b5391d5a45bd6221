"""`append-in-place`: state that only grows is kept in the caller's buffer, and never copied.

An append writes only past the old length, so it changes no row that anything has read or may still
read. It therefore needs no place in the order of the readers, and a call that fails changes nothing
that counts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias, cast

from xdsl.dialects.builtin import (
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue

from anyshape.analysis.appends import Append, Appends, History, with_size
from anyshape.analysis.dim_facts import is_plain_shape_of
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import Dim, Symbol, equal, symbols_in
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import (
    FunctionOp,
    functions,
    strings,
    terminator,
    values_defined_by,
)
from anyshape.dialects.names import NameTable, stem_of
from anyshape.dialects.relax.calls import REQUIRE_ROOM
from anyshape.dialects.types import TensorType, leaves, tensor_type
from anyshape.lowering.legalize_ops import LegalizeOps
from anyshape.lowering.lower_shapes import InlineDataflow
from anyshape.lowering.signature import entry_function, input_ports, leaf_names
from anyshape.lowering.state_signature import APPENDED, STATE, state_slots
from anyshape.transforms.base import Pass, Rewriter, apply_patterns, relax_functions, retype
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.flatten_tuples import FlattenTuples
from anyshape.transforms.kernel_library import KernelLibrary

_Axes: TypeAlias = tuple[tuple[int, int], ...]
"""The parameters that are buffers, each with the axis along which it has room."""


class AppendInPlace(Pass):
    """Makes a buffer and a length of each state whose next value is itself with more rows.

        @f(%past: [n], %new: [m]) {          @f(%past: [capacity], %new: [m], %length: shape [n]) {
          %all = @concat(%past, %new)   ->     "vm.builtin.require_room"([0, n + m, capacity])
          %y = @sum(%all)                      %all = @append(%past, %new) into(%past) appends
          return %y, %all                      %y = @sum(@filled(%all) : [n + m])
        }                                      return %y, shape [n + m]

    Each reader gets its own slice of the buffer, with which it fuses. A function that is passed the
    state gets a version that takes the buffer. Any other state stays an argument and a result.
    """

    name = "append-in-place"
    needs = (FlattenTuples, LegalizeOps, CheckBounds)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        if not any(STATE in op.attributes for op in relax_functions(module)):
            return
        entry = entry_function(module)
        if entry.lowered or APPENDED in entry.attributes or not state_slots(entry):
            return
        for function in relax_functions(module):
            apply_patterns(function.walk(), InlineDataflow())
        _Module(module, names).rewrite_entry(entry)


class _Module:
    def __init__(self, module: ModuleOp, names: NameTable) -> None:
        self.module, self.names, self.kernels = module, names, KernelLibrary(module, names)
        self.callees = functions(module, FunctionOp)
        self.appends = Appends(self.callees)
        self._versions: dict[tuple[str, _Axes, tuple[int, ...]], str] = {}

    def rewrite_entry(self, entry: relax.FuncOp) -> None:
        called, slots = self._called(), state_slots(entry)
        found = {} if entry.symbol in called else dict(self._growing(entry))
        grown = [slot for slot in slots if slot.output in found]
        axes = tuple((slot.input, found[slot.output][0]) for slot in grown)
        ports, seen = leaf_names(input_ports(entry)), entry.signature or entry.function_type
        entry.input_names = strings(entry.parameter_names)

        body = _Function(self, entry, axes, [slot.output for slot in grown])
        returned, outputs = terminator(entry.block), list(entry.outputs)
        totals: dict[int, relax.ShapeType] = {}
        for slot, (_, axis) in zip(grown, axes, strict=True):
            total = tensor_type(returned.values[slot.output]).shape[axis]
            capacity = body.held[entry.args[slot.input]].capacity
            rewriter = Rewriter(found[slot.output][1])
            sizes = _shape([Dim.of(slots.index(slot)), total, capacity], rewriter)
            rewriter.insert(relax.CallPackedOp(REQUIRE_ROOM, [sizes], []))
            totals[slot.output] = relax.ShapeType.of([total])
        body.rewrite()
        for position, type in totals.items():
            outputs[position] = type
            returned.operands[position] = _shape(type.shape, Rewriter(returned))
        entry.set_signature(outputs)

        lengths = entry.block.arg_types[len(ports) :]
        added = [f"{ports[position]}.length" for position, _ in axes]
        entry.input_names = strings([*entry.parameter_names, *added])
        results = _with_leaves(seen.outputs.data, totals, count())
        entry.signature = FunctionType.from_lists([*seen.inputs, *lengths], results)
        if entry.declared is not None:
            declared = cast(list[TensorType], leaves(entry.declared.data))
            shown = [relax.ShapeType.of([declared[i].shape[axis]]) for i, axis in axes]
            entry.declared = relax.TupleType((*entry.declared.data, *shown))
        table = {ports[position]: IntegerAttr(axis, i64) for position, axis in axes}
        entry.attributes[APPENDED] = DictionaryAttr(table)
        self._drop_abandoned(called)

    def _growing(self, entry: relax.FuncOp) -> Iterator[tuple[int, tuple[int, Operation]]]:
        """Finds the results that can be appended, with the axis and the place to check for room."""
        for slot in state_slots(entry):
            history = self.appends.history(entry, slot.output)
            if history is None or history.parameter != slot.input or history.axis is None:
                continue
            total = tensor_type(terminator(entry.block).values[slot.output]).shape[history.axis]
            if (start := self._where_known(total, entry, history)) is not None:
                yield slot.output, (history.axis, start)

    def _where_known(self, size: Dim, entry: relax.FuncOp, history: History) -> Operation | None:
        """Finds the first op at which `size` is bound, if the call could start again from there."""
        unbound = set(size.symbols) - set(symbols_in(*entry.block.arg_types, *_where(entry)))
        for op in entry.block.ops:
            if not unbound:
                return op
            if op is history.steps[0][0].op or any(map(_has_effect, op.walk())):
                return None
            unbound -= set(symbols_in(*op.result_types))
        return None

    def version(self, name: str, axes: _Axes, results: tuple[int, ...]) -> str:
        """Gives a function like `name` that takes buffers, and returns them as `results`."""
        if (key := (name, axes, results)) not in self._versions:
            function = self.callees[name].clone()
            assert isinstance(function, relax.FuncOp)
            self._versions[key] = self.names.symbol(f"{stem_of(name)}_in_place")
            function.sym_name = StringAttr(self._versions[key])
            function.sym_visibility = relax.PRIVATE
            for attribute in ("inputs", "outputs", "signature", "declared", STATE):
                function.attributes.pop(attribute, None)
            self.module.body.block.insert_op_after(function, self.callees[name])
            _Function(self, function, axes, results).rewrite()
        return self._versions[key]

    def _called(self) -> set[str]:
        calls = (op for op in self.module.walk() if isinstance(op, relax.CallOp))
        return {op.callee.string_value() for op in calls}

    def _drop_abandoned(self, called: set[str]) -> None:
        while abandoned := called - self._called():
            called = called - abandoned
            for function in map(self.callees.__getitem__, abandoned):
                if isinstance(function, relax.FuncOp) and function.sym_visibility == relax.PRIVATE:
                    self.module.body.block.erase_op(function)
        self.kernels.drop_abandoned()


@dataclass(frozen=True)
class _Held:
    """Says that a tensor is the first rows of a buffer."""

    buffer: SSAValue
    axis: int

    @property
    def capacity(self) -> Dim:
        return tensor_type(self.buffer).shape[self.axis]


class _Function:
    """Rewrites one function. The old values keep their types until nothing reads them."""

    def __init__(
        self, module: _Module, function: relax.FuncOp, axes: _Axes, results: Sequence[int]
    ) -> None:
        self._module, self._kernels, self._function = module, module.kernels, function
        self._results, self._axes = results, axes
        histories = (module.appends.history(function, result) for result in results)
        self._steps = {new: old for found in histories if found for new, old in found.steps}
        self._appends = module.appends.in_function(function)
        self._checked: set[object] = set()
        self.held: dict[SSAValue, _Held] = {}
        symbols = _symbols(function)
        self._unknowns = count(max([1, *(symbol.unknown_number or 0 for symbol in symbols)]) + 1)
        capacities = _fresh_capacities(symbols)
        for position, axis in axes:
            old, block = function.args[position], function.block
            type = with_size(tensor_type(old), axis, next(capacities))
            self.held[old] = _Held(block.insert_arg(type, len(block.args)), axis)

    def rewrite(self) -> None:
        function, replaced = self._function, list[Operation]()
        for op in list(function.body.walk()):
            if not self.held.keys().isdisjoint(op.operands) and self._replace(op, Rewriter(op)):
                replaced.append(op)
        for op in reversed(replaced):
            Rewriter(op).erase(op)
        returned = terminator(function.block).operand_types
        results = [returned[i] if i in self._results else t for i, t in enumerate(function.outputs)]
        # Each parameter becomes its buffer, and the stand-in at the end becomes its length.
        for position, axis in self._axes:
            old = function.args[position]
            stand_in, length = self.held[old].buffer, tensor_type(old).shape[axis]
            stand_in.replace_all_uses_with(retype(old, stand_in.type))
            retype(stand_in, relax.ShapeType.of([length])).name_hint = "length"
        function.set_signature(results)

    def _replace(self, op: Operation, rewriter: Rewriter) -> bool:
        """Makes `op` read buffers. Returns whether another op has taken its place."""
        if isinstance(op, relax.CallDpsOp) and op.outputs[0] in self._steps:
            self._append(op, self._appends[op], rewriter)
        elif isinstance(op, relax.CallOp):
            self._call(op, rewriter)
        elif isinstance(op, relax.MatchShapeOp) and _has_rank(op.result):
            self._match(op, rewriter)
        elif is_plain_shape_of(op):
            shape = _shape(tensor_type(op.operands[0]).shape, rewriter)
            op.results[0].replace_all_uses_with(shape)
        else:
            kept = self._results if isinstance(op, relax.ReturnOp) else ()
            op.operands = [
                self.held[value].buffer if position in kept else self._tensor(value, rewriter)
                for position, value in enumerate(op.operands)
            ]
            return False
        return True

    def _tensor(self, value: SSAValue, rewriter: Rewriter) -> SSAValue:
        """Gives `value` as a tensor: if it lies in a buffer, a new slice for one reader."""
        if value not in self.held:
            return value
        buffer = self.held[value].buffer
        source = te.placeholder(tensor_type(buffer))
        filled = te.compute(tensor_type(value).shape, lambda *at: source[at], "filled")
        return self._compute({source: buffer}, filled, rewriter)

    def _compute(
        self, operands: Mapping[te.Tensor, SSAValue], output: te.Tensor, rewriter: Rewriter
    ) -> SSAValue:
        values = {source: self._tensor(operands[source], rewriter) for source in output.sources}
        (result,) = rewriter.insert(self._kernels.call(values, output)).outputs
        result.name_hint = output.name
        return result

    def _append(self, op: relax.CallDpsOp, append: Append, rewriter: Rewriter) -> None:
        buffer, axis = self.held[append.past].buffer, append.axis
        length = tensor_type(append.past).shape[axis]
        if append.start is not None:
            self._require_start(op, append, append.start, rewriter)
        rows = self._compute(append.operands, append.added, rewriter)
        old, new = te.placeholder(tensor_type(buffer)), te.placeholder(tensor_type(rows))
        routine = te.Routine("append")
        target = routine.copy("buffer", old)
        with routine.parallel(*new.shape) as at:
            target[*at[:axis], length + at[axis], *at[axis + 1 :]] = new[at]
        call = rewriter.insert(self._kernels.run(routine, {old: buffer, new: rows}.__getitem__))
        call.bind(None, buffer)
        call.appends = UnitAttr()
        self._hold(op.outputs[0], _Held(call.outputs[0], axis))

    def _require_start(
        self, op: relax.CallDpsOp, append: Append, start: te.Lookup, rewriter: Rewriter
    ) -> None:
        """Checks that the data puts the new rows at the end, where they overwrite none."""
        length, stage = tensor_type(append.past).shape[append.axis], append.added
        extents = zip(stage.axes, stage.shape, strict=True)
        domain = {axis: extent for axis, extent in extents if axis in start.position.axes}

        def is_elsewhere(*at: Dim) -> te.Expr:
            given = start.position.substitute(dict(zip(domain, at, strict=True)))
            differs = te.call("ne", te.cast(given, DType.i64), te.Index(length))
            is_outside = te.call("le", te.Index(start.extent), te.Index(length))
            return te.cast(te.call("or", differs, is_outside), DType.i64)

        total = te.reduce("sum", list(domain.values()), is_elsewhere)
        strays = te.compute([1], lambda *_: total, "strays")
        # Keys and values have the same start.
        read = tuple(append.operands[source] for source in strays.sources)
        outline, sizes = te.outline(strays.sources, [strays])
        if (key := (outline, tuple(sizes), read, length)) in self._checked:
            return
        self._checked.add(key)
        number = Symbol.unknown(next(self._unknowns)).dim
        counted = self._compute(append.operands, strays, rewriter)
        types = [relax.ShapeType.of([number])]
        rewriter.insert(relax.CallPackedOp(relax.TENSOR_TO_SHAPE, [counted], types))
        reason = "state only grows at its end, so each item's past must be as long as the state"
        rewriter.insert(relax.AssertOp([equal(number, 0)], f"{place(op)}: {reason}"))

    def _match(self, op: relax.MatchShapeOp, rewriter: Rewriter) -> None:
        held, claim = self.held[op.value], tensor_type(op.result)
        shape = _shape(tensor_type(op.value).shape, rewriter)
        rewriter.insert(relax.MatchShapeOp(shape, relax.ShapeType(claim.dims)))
        matched = relax.MatchShapeOp(held.buffer, with_size(claim, held.axis, held.capacity))
        self._hold(op.result, _Held(rewriter.insert(matched).result, held.axis))

    def _call(self, op: relax.CallOp, rewriter: Rewriter) -> None:
        name = op.callee.string_value()
        parameters = self._module.callees[name].args
        held = {
            position: self.held[value]
            for position, value in enumerate(op.args)
            if value in self.held and _has_rank(parameters[position])
        }
        args = [
            held[position].buffer if position in held else self._tensor(value, rewriter)
            for position, value in enumerate(op.args)
        ]
        args += [_shape([tensor_type(op.args[i]).shape[held[i].axis]], rewriter) for i in held]
        grown = {new.index: self.held[self._steps[new]] for new in op.outputs if new in self._steps}
        types = [grown[i].buffer.type if i in grown else t for i, t in enumerate(op.result_types)]
        axes = tuple((position, each.axis) for position, each in held.items())
        callee = SymbolRefAttr(self._module.version(name, axes, tuple(grown)))
        call = relax.CallOp.create(operands=args, result_types=types, properties={"callee": callee})
        for old, new in zip(op.outputs, rewriter.insert(call).outputs, strict=True):
            if old.index in grown:
                self._hold(old, _Held(new, grown[old.index].axis))
            else:
                new.name_hint = old.name_hint
                old.replace_all_uses_with(new)

    def _hold(self, value: SSAValue, held: _Held) -> None:
        held.buffer.name_hint = value.name_hint
        self.held[value] = held


def _shape(dims: Sequence[Dim], rewriter: Rewriter) -> SSAValue:
    return rewriter.insert(relax.ShapeOp.create(result_types=[relax.ShapeType.of(dims)])).result


def _has_rank(value: SSAValue) -> bool:
    return tensor_type(value).dims is not None


def _has_effect(op: Operation) -> bool:
    """Whether it may reach an extern or draw a random number, which must not happen twice."""
    if isinstance(op, relax.CallPackedOp):
        return op.callee.data not in (relax.SHAPE_OF, relax.TENSOR_TO_SHAPE)
    return isinstance(op, relax.CallOp) or (isinstance(op, relax.CallDpsOp) and not op.kernel)


def _where(function: relax.FuncOp) -> list[Attribute]:
    return [function.where] if function.where else []


def _symbols(function: relax.FuncOp) -> list[Symbol]:
    types = {value.type for op in function.walk() for value in values_defined_by(op)}
    return symbols_in(*types, *_where(function))


def _fresh_capacities(symbols: Sequence[Symbol]) -> Iterator[Dim]:
    taken = {symbol.name for symbol in symbols}
    return (Dim.of(name) for number in count() if (name := f"capacity{number}") not in taken)


def _with_leaves(
    types: Sequence[Attribute], replacements: Mapping[int, Attribute], numbers: Iterator[int]
) -> list[Attribute]:
    """Replaces some leaves of nested tuples, which `numbers` counts."""
    return [
        relax.TupleType(tuple(_with_leaves(type.data, replacements, numbers)))
        if isinstance(type, relax.TupleType)
        else replacements.get(next(numbers), type)
        for type in types
    ]
