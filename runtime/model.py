"""A compiled model, as its user sees it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from anyshape.runtime import native
from anyshape.runtime.arrays import flatten, unflatten
from anyshape.runtime.artifact import Artifact, Port
from anyshape.runtime.errors import InputError


class Model:
    """Native code that runs at any shape. `anyshape.compile` makes one.

    It never writes its inputs, its results are fresh arrays, and many threads may call it at once.
    """

    def __init__(self, artifact: Artifact, threads: int | None, externs: Mapping[str, Any]) -> None:
        self._inputs, self._outputs = artifact.main.inputs, artifact.main.outputs
        self._function = native.load(artifact, threads or _usable_cores(), externs)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has a `name`, a `dtype` and a symbolic `shape`."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._outputs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs by position or by name. Gives the output, or a tuple of them."""
        if len(args) > len(self._inputs):
            raise InputError(f"got {len(args)} arguments, but {self._expected()}")
        feeds = {port.name: value for port, value in zip(self._inputs, args, strict=False)}
        if repeated := feeds.keys() & kwargs.keys():
            raise InputError(f"{min(repeated)} is given twice")
        results = self.run(None, feeds | kwargs)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """As in ONNX Runtime: the outputs called `output_names`, or all of them for None."""
        if not isinstance(input_feed, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError("the inputs are a mapping from names to arrays")
        names = [port.name for port in self._inputs]
        if unknown := [name for name in input_feed if name not in names]:
            raise InputError(f"there is no input called {unknown[0]}; {self._expected()}")
        if missing := [name for name in names if name not in input_feed]:
            raise InputError(f"missing {', '.join(missing)}; {self._expected()}")
        offered = [port.name for port in self._outputs]
        if isinstance(output_names, str):
            raise InputError(f"the output names are a list, as in [{output_names!r}]")
        if not isinstance(output_names, list | tuple | None):
            raise InputError("the output names are a list, or None for all of them")
        if unknown := [name for name in output_names or () if name not in offered]:
            raise InputError(
                f"there is no output called {unknown[0]}; the model gives {', '.join(offered)}"
            )

        arrays = [array for port in self._inputs for array in flatten(input_feed[port.name], port)]
        leaves = iter(self._function(arrays))
        results = {port.name: unflatten(leaves, port) for port in self._outputs}
        return [results[name] for name in output_names or offered]

    def _expected(self) -> str:
        names = ", ".join(port.name for port in self._inputs)
        return f"the model takes {len(self._inputs)}: {names}" if names else "the model takes none"

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self._inputs, self._outputs))
        return f"<anyshape.Model ({inputs}) -> ({outputs})>"


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
