"""A model with inputs of any rank, whose code is made when a call shows the ranks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from anyshape.runtime.abi import MAX_RANK
from anyshape.runtime.arrays import flatten
from anyshape.runtime.artifact import Artifact, Entry, Port
from anyshape.runtime.cancellation import Cancellation
from anyshape.runtime.errors import CompileError, InputError
from anyshape.runtime.fast_call import decline
from anyshape.runtime.model import Model, artifact_of

Ranks: TypeAlias = tuple[tuple[str, int], ...]
"""The name and the rank of each input that declares none."""


class ModelByRank(Model):
    """Hands each call to the version of the model that is compiled for the ranks of its inputs."""

    def __init__(self, signature: Entry, version: Callable[[Ranks], Model]) -> None:
        """In `signature`, the inputs of any rank have no shape."""
        self._describe(signature)
        self._signature, self._version, self._fast = signature, version, decline
        self._open = [port for port in signature.inputs if port.shape is None]
        self._used: dict[Ranks, Model] = {}

    def _run(self, feeds: Mapping[str, Any], cancellation: Cancellation | None) -> list[Any]:
        self._check_names(feeds)
        ranks = tuple((port.name, self._rank(port, feeds.get(port.name))) for port in self._open)
        model = self._version(ranks)
        results = model.run(None, feeds, cancellation=cancellation)
        self._used[ranks] = model
        return results

    def _rank(self, port: Port, value: Any) -> int:
        if value is None and port in self._flagged.values():
            # An absent input is never read, so any rank will do.
            return 1
        rank = getattr(value, "ndim", None)
        rank = next(flatten(value, port)).ndim if rank is None else rank
        if rank > MAX_RANK:
            raise InputError(f"{port.name} has {rank} axes, and the limit is {MAX_RANK}")
        return rank

    def _artifact(self) -> Artifact:
        if len(self._used) != 1:
            raise CompileError(
                f"the input {self._open[0].name} declares no shape, and saved code is for one rank,"
                f" but this model has run at {len(self._used)} ranks; declare the input's shape"
                " in the ONNX model, or call a newly compiled model at one rank before saving it"
            )
        return artifact_of(*self._used.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelByRank, (self._signature, self._version)
