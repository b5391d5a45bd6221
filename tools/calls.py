"""Calls of a model from a command, whose inputs are all arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from anyshape.runtime.arrays import Array, with_ports
from anyshape.runtime.artifact import Port
from anyshape.runtime.model import Model, artifact_of, optional_inputs_of
from anyshape.runtime.state import State
from anyshape.tools.made_up import complete_feeds


class Call:
    """A model and its inputs. Those that are not `given` are made up."""

    def __init__(self, model: Model, given: Mapping[str, Array], dims: Mapping[str, int]) -> None:
        self._model = model
        self.feeds = complete_feeds(model.inputs, given, dims, optional_inputs_of(model))
        self.states: dict[str, State] = {}
        """Each input that is state, as the last call left it."""

    def repeatable(self) -> Callable[[], list[Any]]:
        """Gives a function that runs the model, each time from the same state."""
        model = self._model
        if not model.states:
            return partial(model.run, None, self.feeds)
        pairs = (pair for port in model.inputs for pair in with_ports(self.feeds[port.name], port))
        arrays = {leaf.name: value for value, leaf in pairs}
        slots = zip(model.states, artifact_of(model).main.states, strict=True)
        axes = {port.name: slot.axis for port, slot in slots}

        def run() -> list[Any]:
            for name, axis in axes.items():
                # Rows that were appended in place are dropped, which costs no copy.
                if axis is not None and name in self.states:
                    self.states[name].truncate(arrays[name].shape[axis])
                else:
                    self.states[name] = State(arrays[name], axis or 0)
            values = arrays | self.states
            return model.run(None, {port.name: _nested(port, values) for port in model.inputs})

        return run


def _nested(port: Port, values: Mapping[str, Any]) -> Any:
    if port.kind == "tuple":
        return tuple(_nested(field, values) for field in port.fields)
    return values[port.name]
