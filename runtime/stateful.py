"""Calls of an entry that has state.

The entry takes the buffer of each state that it appends to, and after all its other inputs their
lengths, and gives their new lengths. If a buffer lacks room, the entry says so before it has any
effect, and is called again with a larger one. Any other state is a plain input and output.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from anyshape.runtime.arrays import Array, flatten, unflatten, with_ports
from anyshape.runtime.artifact import Artifact, Entry, Port, StateSlot, leaves
from anyshape.runtime.cancellation import Cancellation
from anyshape.runtime.errors import InputError, NoRoomError
from anyshape.runtime.native import NativeFunction
from anyshape.runtime.state import Contents, State, commit, contents_of, exclusively

_GROWTH = 2
_LEAST_CAPACITY = 16


class _Size(NamedTuple):
    """A symbol's value, and where it was found."""

    value: int
    axis: int
    input: str


def without_state_results(entry: Entry) -> Entry:
    """Gives the signature that callers see, which has no lengths and no next values."""
    lengths = sum(slot.axis is not None for slot in entry.states)
    hidden, outputs, position = {slot.output for slot in entry.states}, list[Port](), 0
    for port in entry.outputs:
        count = len(leaves([port]))
        if not count or position not in hidden:
            outputs.append(port)
        position += count
    return replace(entry, inputs=entry.inputs[: len(entry.inputs) - lengths], outputs=(*outputs,))


class StatefulFunction:
    """Takes a `State` for each input that is state, and gives the other outputs."""

    def __init__(self, function: NativeFunction) -> None:
        self._function, entry = function, function.artifact.main
        self._seen, self._slots = without_state_results(entry), entry.states
        self._ports = leaves(self._seen.inputs)
        self._names = [self._ports[slot.input].name for slot in self._slots]
        taken, given = {slot.input for slot in self._slots}, {slot.output for slot in self._slots}
        self._plain_inputs = [i for i in range(len(self._ports)) if i not in taken]
        self._plain_outputs = [i for i in range(len(leaves(entry.outputs))) if i not in given]
        self._is_flat = all(port.kind != "tuple" for port in self._seen.inputs)

    @property
    def artifact(self) -> Artifact:
        return self._function.artifact

    def fast(self, *values: Any) -> list[Any] | None:
        """Runs without `Model`'s checks of the names. Gives None if an input is missing."""
        if len(values) != len(self._seen.inputs) or any(value is None for value in values):
            return None
        return self.run(values, None)

    def run(self, values: Sequence[Any], cancellation: Cancellation | None) -> list[Any]:
        arguments = list(values) if self._is_flat else self._flattened(values)
        for position in self._plain_inputs:
            (arguments[position],) = flatten(arguments[position], self._ports[position])
        states = [arguments[slot.input] for slot in self._slots]
        self._check(states)
        outputs = exclusively(
            states, self._names, lambda: self._update(states, arguments, cancellation)
        )
        results = (outputs[position] for position in self._plain_outputs)
        return [unflatten(results, port) for port in self._seen.outputs]

    def _flattened(self, values: Sequence[Any]) -> list[Any]:
        pairs = zip(values, self._seen.inputs, strict=True)
        return [leaf for value, port in pairs for leaf, _ in with_ports(value, port)]

    def _check(self, states: Sequence[Any]) -> None:
        for name, state in zip(self._names, states, strict=True):
            if not isinstance(state, State):
                kind = type(state).__name__
                raise InputError(f"{name} is state, so it takes an anyshape.State, not {kind}")
        if len(set(states)) != len(states):
            later = next(i for i, state in enumerate(states) if state in states[:i])
            both = f"{self._names[states.index(states[later])]} and {self._names[later]}"
            raise InputError(f"the same State is given for {both}; each needs its own")

    def _update(
        self, states: Sequence[State], arguments: list[Any], cancellation: Cancellation | None
    ) -> list[Array]:
        contents = [
            held or self._empty(slot, arguments)
            for slot, held in zip(self._slots, map(contents_of, states), strict=True)
        ]
        while True:
            try:
                outputs = self._function(self._arrays(contents, arguments), cancellation)
                break
            except NoRoomError as error:
                self._make_room(states, contents, error.slot, error.rows)
            except InputError:
                self._explain_misfit(contents, arguments)
                raise
        updated = [
            Contents.of(outputs[slot.output], axis)
            if slot.axis is None
            else Contents(buffer, outputs[slot.output], axis)
            for slot, (buffer, _, axis) in zip(self._slots, contents, strict=True)
        ]
        commit(states, updated)
        return outputs

    def _arrays(self, contents: Sequence[Contents], arguments: Sequence[Any]) -> list[Array]:
        arrays = list(arguments)
        for slot, held in zip(self._slots, contents, strict=True):
            buffer, length, axis = held
            port = self._ports[slot.input]
            if buffer.dtype != port.dtype:
                raise InputError(f"{port.name} has dtype {buffer.dtype}, expected {port.dtype}")
            if slot.axis is None:
                arrays[slot.input] = np.asarray(held.rows(), order="C")
                continue
            if axis != slot.axis:
                raise InputError(
                    f"{port.name} grows along axis {slot.axis}, but its State has axis {axis};"
                    f" make it with State(array, axis={slot.axis})"
                )
            arrays[slot.input] = buffer
            arrays.append(length)
        return arrays

    def _explain_misfit(self, contents: Sequence[Contents], arguments: Sequence[Any]) -> None:
        """Raises if a state has the wrong shape. The entry would speak of its whole buffer."""
        for position in self._plain_inputs:
            port = self._ports[position]
            # An input of the wrong rank is the fault, and its sizes mean nothing.
            if port.kind == "tensor" and port.shape and len(port.shape) != arguments[position].ndim:
                return
        known = self._sizes(arguments)
        for slot, held in zip(self._slots, contents, strict=True):
            port, shape = self._ports[slot.input], held.rows().shape
            declared = port.shape or ()
            expected = f"[{', '.join(map(str, declared))}]"
            misfit = f"{port.name} has shape {list(shape)}, expected {expected}"
            if len(shape) != len(declared):
                ranks = f"has rank {len(shape)}, expected {len(declared)}"
                raise InputError(f"{port.name} {ranks}: {expected}") from None
            for axis, (wanted, size) in enumerate(zip(declared, shape, strict=True)):
                if isinstance(wanted, int):
                    if size != wanted:
                        raise InputError(misfit) from None
                elif wanted != "?":
                    first = known.setdefault(wanted, _Size(size, axis, port.name))
                    if size != first.value:
                        origin = f"from axis {first.axis} of {first.input}"
                        raise InputError(
                            f"{misfit}\n  {wanted} is {first.value}, {origin}"
                        ) from None

    def _make_room(
        self, states: Sequence[State], contents: list[Contents], full: int, rows: int
    ) -> None:
        """Grows a buffer, and the others of its length, which would each cost another attempt."""
        length, capacity = contents[full].length[0], max(_GROWTH * rows, _LEAST_CAPACITY)
        for position, (slot, held) in enumerate(zip(self._slots, contents, strict=True)):
            if slot.axis is not None and held.length[0] == length and held.capacity < rows:
                contents[position] = held.with_capacity(capacity)
                # The old buffer goes at once. An empty state gets no shape from a call that fails.
                if contents_of(states[position]) is not None:
                    commit([states[position]], [contents[position]])

    def _empty(self, slot: StateSlot, arguments: Sequence[Any]) -> Contents:
        """Gives an empty state no rows, and its other sizes from its type and the other inputs."""
        port = self._ports[slot.input]
        known = {symbol: size.value for symbol, size in self._sizes(arguments).items()}
        sizes = [known.get(size) if isinstance(size, str) else size for size in port.shape or ()]
        open_axes = [axis for axis, size in enumerate(sizes) if size is None]
        axis = min(open_axes, default=0) if slot.axis is None else slot.axis
        if unknown := [other for other in open_axes if other != axis]:
            raise InputError(
                f"an empty State cannot stand for {port}, since no other input gives axis"
                f" {unknown[0]} its size; start it as State(array, axis), with an array of no rows"
            )
        if slot.axis is not None:
            sizes[axis] = 0
        return Contents.of(np.zeros([size or 0 for size in sizes], port.dtype), axis)

    def _sizes(self, arguments: Sequence[Any]) -> dict[str, _Size]:
        """Finds the sizes that the inputs other than state give their symbols."""
        known: dict[str, _Size] = {}
        for position in self._plain_inputs:
            port, array = self._ports[position], arguments[position]
            sizes = array.shape if port.kind == "tensor" else array.tolist()
            for axis, (name, size) in enumerate(zip(port.shape or (), sizes, strict=False)):
                if isinstance(name, str) and name != "?":
                    known.setdefault(name, _Size(size, axis, port.name))
        return known
