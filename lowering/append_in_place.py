"""`append-in-place`: state that only grows is kept in the caller's buffer, and never copied."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import cast

from xdsl.dialects.builtin import (
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    ModuleOp,
    i64,
)
from xdsl.ir import Attribute, Operation

from anyshape.analysis.appends import Appends, History
from anyshape.analysis.dim_facts import walk_with_facts
from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, symbols_in
from anyshape.dialects.function import (
    functions,
    strings,
    terminator,
)
from anyshape.dialects.names import NameTable
from anyshape.dialects.relax.calls import REQUIRE_ROOM
from anyshape.dialects.types import TensorType, leaves, tensor_type
from anyshape.lowering.legalize_ops import LegalizeOps
from anyshape.lowering.lower_shapes import InlineDataflow
from anyshape.lowering.signature import entry_function, input_ports, leaf_names
from anyshape.lowering.state_buffers import BufferRewriter, Versions, insert_shape
from anyshape.lowering.state_signature import APPENDED, STATE, state_slots
from anyshape.runtime.artifact import StateSlot
from anyshape.transforms.base import Pass, Rewriter, apply_patterns, relax_functions
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.flatten_tuples import FlattenTuples
from anyshape.transforms.substitute_dims import substitute_dims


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
        versions, called, growths = Versions(module, names), _called(module), list[_Growth]()
        # The program's own calls of the entry pass it plain tensors.
        if entry.symbol not in called:
            _fix_required_sizes(entry)
            growths += _growths(entry, versions.appends)
        _rewrite_entry(entry, growths, versions)
        _drop_abandoned(module, called)
        versions.kernels.drop_abandoned()


@dataclass(frozen=True)
class _Growth:
    """A state that is appended to."""

    number: int
    slot: StateSlot
    axis: int
    total: Dim
    """Its length after the call."""
    known_at: Operation
    """The op ahead of which the room for that is checked."""


def _fix_required_sizes(entry: relax.FuncOp) -> None:
    """Writes into a state's type the sizes that every call asserts, for an empty one to take."""
    *_, (_, facts) = walk_with_facts(entry)
    symbols = symbols_in(*(entry.args[slot.input].type for slot in state_slots(entry)))
    sizes = {symbol: facts.resolve(symbol.dim) for symbol in symbols}
    substitute_dims(entry, {s: size for s, size in sizes.items() if size.constant is not None})


def _growths(entry: relax.FuncOp, appends: Appends) -> Iterator[_Growth]:
    for number, slot in enumerate(state_slots(entry)):
        history = appends.history(entry, slot.output)
        if history is None or history.parameter != slot.input or history.axis is None:
            continue
        total = tensor_type(terminator(entry.block).values[slot.output]).shape[history.axis]
        if (known_at := _where_known(total, entry, history)) is not None:
            yield _Growth(number, slot, history.axis, total, known_at)


def _where_known(size: Dim, entry: relax.FuncOp, history: History) -> Operation | None:
    """Finds the first op at which `size` is bound, if the call could start again from there."""
    constraints = [entry.where] if entry.where else []
    unbound = set(size.symbols) - set(symbols_in(*entry.block.arg_types, *constraints))
    first_append, _ = history.steps[0]
    for op in entry.block.ops:
        if not unbound:
            return op
        if op is first_append.op or any(map(_has_effect, op.walk())):
            return None
        unbound -= set(symbols_in(*op.result_types))
    return None


def _has_effect(op: Operation) -> bool:
    """Whether it may reach an extern or draw a random number, which must not happen twice."""
    if isinstance(op, relax.CallPackedOp):
        return op.callee.data not in (relax.SHAPE_OF, relax.TENSOR_TO_SHAPE)
    return isinstance(op, relax.CallOp) or (isinstance(op, relax.CallDpsOp) and not op.kernel)


def _rewrite_entry(entry: relax.FuncOp, growths: Sequence[_Growth], versions: Versions) -> None:
    outputs, returned = list(entry.outputs), terminator(entry.block)
    axes = tuple((growth.slot.input, growth.axis) for growth in growths)
    _extend_signature(entry, growths)
    body = BufferRewriter(versions, entry, axes, [growth.slot.output for growth in growths])
    for growth in growths:
        capacity = body.held[entry.args[growth.slot.input]].capacity
        rewriter = Rewriter(growth.known_at)
        sizes = insert_shape([Dim.of(growth.number), growth.total, capacity], rewriter)
        rewriter.insert(relax.CallPackedOp(REQUIRE_ROOM, [sizes], []))
    body.rewrite()
    for growth in growths:
        length = insert_shape([growth.total], Rewriter(returned))
        returned.operands[growth.slot.output], outputs[growth.slot.output] = length, length.type
    entry.set_signature(outputs)


def _extend_signature(entry: relax.FuncOp, growths: Sequence[_Growth]) -> None:
    """Adds the lengths to what callers see, in which each state keeps its type."""

    def with_lengths(types: Sequence[Attribute]) -> tuple[Attribute, ...]:
        flat = cast(list[TensorType], leaves(types))
        lengths = (flat[growth.slot.input].shape[growth.axis] for growth in growths)
        return *types, *(relax.ShapeType.of([length]) for length in lengths)

    seen, ports = entry.signature or entry.function_type, input_ports(entry)
    axes = {leaf_names(ports)[growth.slot.input]: growth.axis for growth in growths}
    totals = {growth.slot.output: relax.ShapeType.of([growth.total]) for growth in growths}
    results = _with_leaves(seen.outputs.data, totals, count())
    entry.signature = FunctionType.from_lists(with_lengths(seen.inputs.data), results)
    entry.declared = entry.declared and relax.TupleType(with_lengths(entry.declared.data))
    names = [*(port.name for port in ports), *(f"{name}.length" for name in axes)]
    entry.input_names = strings(names)
    table = {name: IntegerAttr(axis, i64) for name, axis in axes.items()}
    entry.attributes[APPENDED] = DictionaryAttr(table)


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


def _called(module: ModuleOp) -> set[str]:
    return {op.callee.string_value() for op in module.walk() if isinstance(op, relax.CallOp)}


def _drop_abandoned(module: ModuleOp, called: set[str]) -> None:
    """Erases the private functions that were `called`, and no longer are."""
    known = functions(module, relax.FuncOp)
    while abandoned := called - _called(module):
        called = called - abandoned
        for name in abandoned:
            if known[name].sym_visibility == relax.PRIVATE:
                module.body.block.erase_op(known[name])
