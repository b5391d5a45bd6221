"""The versions of an ONNX model for the optional inputs and the ranks that calls give."""

from __future__ import annotations

import copy
import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from anyshape.driver.fingerprints import has_changed
from anyshape.runtime.errors import CompileError
from anyshape.runtime.forks import delaying_forks
from anyshape.runtime.model import Model
from anyshape.runtime.model_by_rank import Ranks

Given: TypeAlias = frozenset[str]
"""The names of the optional inputs that a call gives."""
Key: TypeAlias = Given | Ranks
Compile: TypeAlias = Callable[[Any, Any], Model]
"""Compiles a path or an ONNX model for a key, with the options of the first compile."""


class Variants:
    """Compiles the program again, once for each key that a call asks for.

    Its pickle holds the program, so a copy can do the same on a machine that lacks the files.
    """

    def __init__(self, compile_with: Callable[[Key], Model]) -> None:
        self._compile_with = compile_with
        self._lock, self._models = threading.Lock(), dict[Key, Model]()

    @classmethod
    def of(cls, source: Any, compile: Compile) -> Variants:
        # By the time of a call, the caller may have changed its model or its working folder.
        if isinstance(source, Path):
            return cls(_FromFile(source.absolute(), time.time_ns(), compile))
        return cls(partial(compile, copy.deepcopy(source)))

    def __call__(self, key: Key) -> Model:
        if key not in self._models:
            with delaying_forks(), self._lock:
                if key not in self._models:
                    self._models[key] = self._compile_with(key)
        return self._models[key]

    def __reduce__(self) -> tuple[Any, ...]:
        """Succeeds even if the program does not pickle, since most calls never need that."""
        if isinstance(self._compile_with, _FromPickle):
            return Variants, (self._compile_with,)
        try:
            with delaying_forks():
                return Variants, (_FromPickle(pickle.dumps(self._compile_with)),)
        except Exception as error:  # Pickle and protobuf raise many kinds.
            return Variants, (partial(_refuse, f"the program could not be pickled: {error}"),)


@dataclass(frozen=True)
class _FromFile:
    path: Path
    compiled_at: int
    compile: Compile

    def __call__(self, key: Key) -> Model:
        model = self.compile(self.path, key)
        if changed := self._changed_file():
            _refuse(f"{changed} has changed since the first", key)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        from anyshape.frontend.onnx.files import read_whole_model

        model = read_whole_model(self.path)
        if changed := self._changed_file():
            raise CompileError(f"{changed} had changed since the first compile")
        return partial, (self.compile, model)

    def _changed_file(self) -> Path | None:
        from anyshape.driver.building import weight_files

        files = filter(Path.exists, (self.path, *weight_files(self.path, set())))
        return next((file for file in files if has_changed(file, self.compiled_at)), None)


@dataclass(frozen=True)
class _FromPickle:
    """It is opened only when needed, since that imports onnx."""

    data: bytes

    def __call__(self, key: Key) -> Model:
        return pickle.loads(self.data)(key)


def describe(key: Key) -> str:
    if isinstance(key, frozenset):
        return min(key)
    return " and ".join(f"{name} at rank {rank}" for name, rank in key)


def _refuse(reason: str, key: Key) -> NoReturn:
    raise CompileError(f"giving {describe(key)} needs another compile, but {reason}")
