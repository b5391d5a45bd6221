"""Which parameters of an entry are state, and which results are their next values.

    relax.func @step(%x: X, %past: A) -> (Y, B) attributes {state = {past = 1}}

`append-in-place` adds `appended`, with the axis of each tensor that it has made a buffer.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import error_at
from anyshape.lowering.signature import input_ports, output_ports
from anyshape.runtime.artifact import Port, StateSlot, leaves
from anyshape.runtime.errors import CompileError

STATE, APPENDED = "state", "appended"


def declare_state(function: relax.FuncOp, pairs: Iterable[tuple[str, str | int]]) -> None:
    """Pairs inputs with outputs. A `*` stands for any text, and for the same text in the output."""
    names, declared = function.parameter_names, dict(_table(function, STATE))
    for pattern, output in pairs:
        expression = "(.*)".join(map(re.escape, pattern.split("*", 1)))
        matches = [found for name in names if (found := re.fullmatch(expression, name))]
        if not matches:
            raise CompileError(_no_such("input", pattern, names))
        for found in matches:
            if isinstance(output, int):
                declared[found[0]] = IntegerAttr(output, i64)
            else:
                declared[found[0]] = StringAttr(output.replace("*", (*found.groups(), "*")[0]))
    if declared != _table(function, STATE):
        if function.lowered or APPENDED in function.attributes:
            raise CompileError("state cannot be added to a module that is already lowered")
        function.attributes[STATE] = DictionaryAttr(declared)
        state_slots(function)


def state_slots(function: relax.FuncOp) -> tuple[StateSlot, ...]:
    """Lists the tensors of state in the order of the parameters, with tuples flattened."""
    if not (pairs := _table(function, STATE)):
        return ()
    inputs, outputs = input_ports(function), output_ports(function)
    positions = {port.name: position for position, port in enumerate(inputs)}
    first_input, first_output = _first_leaves(inputs), _first_leaves(outputs)
    axes, slots = _table(function, APPENDED), list[StateSlot]()
    for name, target in pairs.items():
        if name not in positions:
            raise CompileError(_no_such("input", name, list(positions)))
        before, after = positions[name], _output_position(target, outputs)
        olds, news = leaves([inputs[before]]), leaves([outputs[after]])
        mismatch = CompileError(
            f"state: {outputs[after]} cannot be the next value of {inputs[before]}; both must be"
            " tensors of one element type and one known rank, or tuples of such"
        )
        if len(olds) != len(news) or not olds:
            raise mismatch
        for offset, (old, new) in enumerate(zip(olds, news, strict=True)):
            axis = axes.get(old.name)
            axis = axis.value.data if isinstance(axis, IntegerAttr) else None
            # Until the function is lowered, the rank of a result may be waiting for inference.
            if not _fits(old, new, axis) or (function.lowered and new.shape is None):
                raise mismatch
            slot = StateSlot(first_input[before] + offset, first_output[after] + offset, axis)
            if any(other.output == slot.output for other in slots):
                raise CompileError(f"state: {new.name} is the next value of two inputs")
            slots.append(slot)
    return tuple(sorted(slots, key=lambda slot: slot.input))


def _fits(old: Port, new: Port, axis: int | None) -> bool:
    if old.kind != "tensor" or old.shape is None:
        return False
    if axis is not None:
        return new.kind == "shape" and 0 <= axis < len(old.shape)
    has_rank = new.shape is None or len(new.shape) == len(old.shape)
    return new.kind == "tensor" and new.dtype == old.dtype and has_rank


def _table(function: relax.FuncOp, name: str) -> Mapping[str, Attribute]:
    table = function.attributes.get(name, DictionaryAttr({}))
    if not isinstance(table, DictionaryAttr):
        raise error_at(function, f"{name} is a dictionary, as in {{{name} = {{past = 1}}}}")
    return dict(table.data)


def _first_leaves(ports: Sequence[Port]) -> list[int]:
    return list(accumulate((len(leaves([port])) for port in ports), initial=0))


def _output_position(target: Attribute, outputs: Sequence[Port]) -> int:
    names = [port.name for port in outputs]
    if isinstance(target, StringAttr) and target.data in names:
        return names.index(target.data)
    if isinstance(target, IntegerAttr) and 0 <= target.value.data < len(names):
        return target.value.data
    shown = target.value.data if isinstance(target, IntegerAttr) else str(target).strip('"')
    raise CompileError(_no_such("output", shown, names))


def _no_such(what: str, name: object, names: Sequence[str]) -> str:
    return f"state: there is no {what} {name}; the model has {', '.join(names) or 'none'}"
