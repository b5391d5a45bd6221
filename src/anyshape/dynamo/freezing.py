"""Chooses the inputs that are constants, and keeps a compile for each set of them.

Dynamo runs one graph for all the modules of a class, so the weights may be others at each call.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Function = Callable[[Sequence[Any]], Any]
_SAMPLED_BYTES = 64


def _stamp(x: torch.Tensor) -> object:
    return id(x), x.data_ptr(), 0 if x.is_inference() else x._version, _sample(x)


def _sample(x: torch.Tensor) -> bytes:
    """Reads a few bytes, since fused optimizers, batch norm and inference mode count no writes."""
    if not x.is_cpu:
        return b""
    size = x.nbytes if x.is_contiguous() else x.itemsize
    count = min(size, _SAMPLED_BYTES)
    return ctypes.string_at(x.data_ptr() + (size - count) // 2, count)


def _is_weight(x: Any) -> bool:
    """Dynamo marks the buffers of the module that it traces."""
    return isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")


@dataclass
class _Version:
    function: Function
    stamps: dict[int, object]
    """Of each frozen input, by its position."""
    tensors: list[Any]
    """Weak references, by which a version goes when one of its constants does."""


class Frozen:
    """A parameter that changes is frozen anew. A buffer that changes is an input from then on."""

    def __init__(
        self, candidates: Sequence[int], compile: Callable[[Mapping[int, Any]], Function]
    ) -> None:
        self._candidates, self._compile = list(candidates), compile
        self._parameters: list[int] | None = None
        self._versions: dict[tuple[int, ...], _Version] = {}

    def __call__(self, args: Sequence[Any]) -> Any:
        if self._parameters is None:
            self._candidates = [i for i in self._candidates if _is_weight(args[i])]
            self._parameters = [
                i for i in self._candidates if isinstance(args[i], torch.nn.Parameter)
            ]
        key = tuple(id(args[i]) for i in self._parameters)
        version = self._versions.get(key)
        changed = version and [i for i, old in version.stamps.items() if _stamp(args[i]) != old]
        if version is None or changed:
            version = self._versions[key] = self._frozen(key, args, set(changed or ()))
        return version.function(args)

    def _frozen(self, key: tuple[int, ...], args: Sequence[Any], changed: set[int]) -> _Version:
        parameters, versions = set(self._parameters or ()), self._versions
        # Where parameters have changed too, new weights have been loaded.
        if changed.isdisjoint(parameters):
            self._candidates = [i for i in self._candidates if i not in changed]
        frozen = {i: args[i] for i in self._candidates}

        def forget(position: int) -> Callable[[Any], None]:
            def callback(_: Any) -> None:
                if position in parameters:
                    versions.pop(key, None)
                elif key in versions:
                    # Another tensor may come to have its stamp.
                    versions[key].stamps[position] = None

            return callback

        stamps = {i: _stamp(x) for i, x in frozen.items()}
        watchers = [weakref.ref(x, forget(i)) for i, x in frozen.items()]
        return _Version(self._compile(frozen), stamps, watchers)
