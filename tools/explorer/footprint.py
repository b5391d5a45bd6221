"""All the memory that a model holds during a call, but for the arenas, which `plans.py` has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import IntAttr, ModuleOp
from xdsl.ir import Attribute

from anyshape.analysis.aliases import buffer_of
from anyshape.analysis.appends import with_size
from anyshape.analysis.call_graph import initializing_functions
from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN
from anyshape.dialects.function import terminator
from anyshape.dialects.types import Dims, TensorType, shaped_type, tensor_type
from anyshape.lowering.signature import entry_function, input_ports, leaf_names, output_ports
from anyshape.lowering.state_signature import state_slots
from anyshape.tools.explorer.formulas import Formulas
from anyshape.transforms.base import relax_functions


@dataclass(frozen=True)
class Held:
    kind: str
    """A key of `KINDS` in memory.js."""
    name: str
    type: str
    size: int | None
    """The number of the formula for its bytes. None if the types do not tell."""
    value: tuple[str, str]


def footprint(module: ModuleOp, matched: Mapping[str, Dims], formulas: Formulas) -> Iterator[Held]:
    """`matched` has the shapes of the inputs that declare no rank, as far as they are known."""

    def held(kind: str, name: str, type: Attribute, value: tuple[str, str]) -> Iterator[Held]:
        if isinstance(type, TensorType):
            is_known = type.dims is not None and UNKNOWN not in type.dims
            size = formulas.number(type.nbytes) if is_known else None
            yield Held(kind, name, str(type), size, value)

    entry = entry_function(module)
    if entry.lowered:
        return
    returned, slots = terminator(entry.block).values, state_slots(entry)
    states = {slot.input: slot for slot in slots}
    for position, name in enumerate(leaf_names(input_ports(entry))):
        value, slot = entry.args[position], states.get(position)
        type = value.type
        if name in matched:
            type = tensor_type(value).with_dims(matched[name])
        if slot and slot.axis is not None:
            (length,) = shaped_type(returned[slot.output]).shape
            type = with_size(tensor_type(value), slot.axis, length)
        where = entry.symbol, value.name_hint or ""
        yield from held("state" if slot else "inputs", name, type, where)
    next_states = {slot.output for slot in slots}
    for position, name in enumerate(leaf_names(output_ports(entry))):
        kind, value = "state" if position in next_states else "outputs", returned[position]
        yield from held(kind, name, value.type, (entry.symbol, value.name_hint or ""))

    initializing, results = initializing_functions(module), set(map(buffer_of, returned))
    seen: set[object] = set()
    for function in (op for op in relax_functions(module) if op not in initializing):
        for op in function.walk():
            kind, values = "other", []
            if isinstance(op, relax.ConstantOp) and op.value not in seen:
                seen.add(op.value)
                kind, values = "prepared" if isinstance(op.value, IntAttr) else "stored", op.results
            elif isinstance(op, relax.CallDpsOp) and op.offsets is None and op.into is None:
                values = [value for value in op.outputs if value not in results]
            for value in values:
                name = value.name_hint or ""
                yield from held(kind, f"%{name}", value.type, (function.symbol, name))
