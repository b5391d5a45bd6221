"""A compiled model, as its user sees it."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from anyshape.runtime import model_file, native
from anyshape.runtime.artifact import Artifact, Entry, Port, flagged_inputs, leaves
from anyshape.runtime.cancellation import Cancellation
from anyshape.runtime.cores import usable_cores
from anyshape.runtime.errors import (
    CompileError,
    InputError,
    checked_integer,
    reason,
    reporting_no_memory,
)
from anyshape.runtime.fast_call import FastCall, decline
from anyshape.runtime.forks import delaying_forks
from anyshape.runtime.jit import obstacle, require_runnable
from anyshape.runtime.stateful import StatefulFunction, without_state_results

MAX_THREADS = 1024


class Runner(Protocol):
    """An artifact, loaded on the processor or on a GPU."""

    @property
    def fast(self) -> FastCall: ...

    @property
    def artifact(self) -> Artifact:
        """What to save: it has no initializer, and its weights are arrays."""
        ...

    def run(self, values: Sequence[Any], cancellation: Cancellation | None) -> list[Any]: ...


@dataclass(frozen=True)
class _Foreign:
    """The runner of an artifact for another machine, which can only be saved here."""

    artifact: Artifact
    reason: str
    fast: FastCall = decline

    def run(self, values: Sequence[Any], cancellation: Cancellation | None) -> list[Any]:
        raise CompileError(f"this model can be saved here, but not called: {self.reason}")


class Model:
    """Native code that runs at any shape. `anyshape.compile` and `anyshape.load` make one.

    It writes no input but a `State`, its results are fresh arrays, and many threads may call it at
    once. One that was compiled for another machine can be saved, but not called.
    """

    def __init__(
        self,
        artifact: Artifact,
        threads: int | None,
        externs: Mapping[str, Any],
        seed: int | None = None,
        variant: Callable[[frozenset[str]], Model] | None = None,
    ) -> None:
        """`variant` gives the same model with some of its optional inputs as real ones."""
        self._options, self._variant = (threads, externs, seed), variant
        self._describe(artifact.main)
        seed = seed_or_random(seed)
        if why_not := obstacle(artifact.processor):
            self._function: Runner = _Foreign(artifact, why_not)
        elif artifact.device is None:
            function = native.load(artifact, threads or usable_cores(), externs, seed)
            self._function = StatefulFunction(function) if self._states else function
        else:
            cuda = import_module("anyshape.runtime.cuda.function")
            self._function = cuda.load(artifact, externs, seed)
        is_flat = all(port.kind == "tensor" for port in (*self._inputs, *self._outputs))
        self._fast = self._function.fast if is_flat else decline

    def _describe(self, entry: Entry) -> None:
        ports = leaves(entry.inputs)
        self._states = tuple(ports[slot.input] for slot in entry.states)
        entry = without_state_results(entry)
        self._optional, self._flagged = entry.optional, flagged_inputs(entry.inputs, entry.optional)
        self._parameters = [port.name for port in entry.inputs]
        self._inputs = tuple(port for port in entry.inputs if port.name not in self._flagged)
        self._outputs = entry.outputs
        self._names = [port.name for port in self._inputs]
        self._positions = {port.name: position for position, port in enumerate(self._outputs)}

    def _artifact(self) -> Artifact:
        return self._function.artifact

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has a `name`, a `dtype` and a symbolic `shape`."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._outputs

    @property
    def states(self) -> tuple[Port, ...]:
        """The inputs, or the fields of them, that each take an `anyshape.State`."""
        return self._states

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the inputs by position or by name. Gives the output, or a tuple of them."""
        if kwargs or (results := self._fast(*args)) is None:
            results = self.run(None, self._by_name(args, kwargs) if args else kwargs)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        cancellation: Cancellation | None = None,
    ) -> list[Any]:
        """Gives the outputs called `output_names`, or all for None, as ONNX Runtime does."""
        is_dict = input_feed.__class__ is dict
        if not is_dict and not isinstance(input_feed, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise InputError("the inputs are a mapping from names to arrays")
        wanted = None if output_names is None else self._wanted(output_names)
        is_plain = is_dict and len(input_feed) == len(self._names) and cancellation is None
        if not is_plain or (results := self._fast(*map(input_feed.get, self._names))) is None:
            results = self._run(input_feed, cancellation)
        return [results[position] for position in wanted] if wanted else results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the code, the signature and the weights to one file, for `anyshape.load`.

        A file that is already there stays whole until the new one is.
        """
        save(self._artifact(), path)

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        model_file.write(self._artifact(), file)
        return _unpickle, (file.getvalue(), *self._options, self._variant)

    def _by_name(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        if len(args) > len(self._names):
            raise InputError(f"got {len(args)} arguments, but {self._expected()}")
        feeds = dict(zip(self._names, args, strict=False))
        if repeated := feeds.keys() & kwargs.keys():
            raise InputError(f"{min(repeated)} is given twice")
        return feeds | kwargs

    def _wanted(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise InputError(f"the output names are a list, as in [{names!r}]")
        if not isinstance(names, list | tuple):
            raise InputError("the output names are a list, or None for all of them")
        try:
            return [self._positions[name] for name in names]
        except (KeyError, TypeError):
            offered = list(self._positions)
            unknown = next(name for name in names if name not in offered)
            raise InputError(
                f"there is no output called {unknown}; the model gives {', '.join(offered)}"
            ) from None

    def _run(self, feeds: Mapping[str, Any], cancellation: Cancellation | None) -> list[Any]:
        """Takes the slow path, which converts what it can and explains the rest."""
        self._check_names(feeds)
        if not isinstance(cancellation, Cancellation | None):  # pyright: ignore[reportUnnecessaryIsInstance]
            kind = type(cancellation).__name__
            raise InputError(f"cancellation takes an anyshape.Cancellation, not {kind}")
        extra = [name for name in feeds if name not in self._names]
        if not extra:
            values = self._values(feeds)
            results = self._fast(*values) if self._flagged and cancellation is None else None
            return self._function.run(values, cancellation) if results is None else results
        if self._variant is None:
            raise InputError(
                f"{extra[0]} has an initializer and was compiled as a constant; compile the model"
                " from its ONNX file to give it"
            )
        return self._variant(frozenset(extra)).run(None, feeds, cancellation=cancellation)

    def _check_names(self, feeds: Mapping[str, Any]) -> None:
        extra = (name for name in feeds if name not in self._names)
        if unknown := [name for name in extra if name not in self._optional]:
            raise InputError(f"there is no input called {unknown[0]}; {self._expected()}")
        required = (name for name in self._names if name not in self._optional)
        if missing := [name for name in required if name not in feeds]:
            raise InputError(f"missing {', '.join(missing)}; {self._expected()}")

    def _values(self, feeds: Mapping[str, Any]) -> list[Any]:
        """Gives the entry's arguments. For an absent input it takes a stand-in, and reads none."""
        values = dict(feeds)
        for flag, port in self._flagged.items():
            is_given = values.get(port.name) is not None
            values[flag] = np.array(is_given)
            if not is_given:
                shape = [size if isinstance(size, int) else 0 for size in port.shape or ()]
                values[port.name] = np.zeros(shape, port.dtype)
        return [values[name] for name in self._parameters]

    def _expected(self) -> str:
        names = ", ".join(self._names)
        return f"the model takes {len(self._inputs)}: {names}" if names else "the model takes none"

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self._inputs, self._outputs))
        return f"<anyshape.Model ({inputs}) -> ({outputs})>"


def save(artifact: Artifact, path: str | os.PathLike[str]) -> None:
    try:
        model_file.save(artifact, path)
    except (OSError, TypeError, ValueError) as error:
        raise CompileError(f"cannot write {path}: {reason(error)}") from None


@delaying_forks()
@reporting_no_memory("load the model")
def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    externs: Mapping[str, Callable[..., Any]] | None = None,
    *,
    seed: int | None = None,
    mmap: bool = False,
) -> Model:
    """Opens what `Model.save` wrote, without the compiler. The file's native code is trusted.

    Args:
        path: the file, which the model does not need once it is loaded.
        threads: as for `anyshape.compile`.
        externs: as for `anyshape.compile`.
        seed: as for `anyshape.compile`.
        mmap: whether to map the weights, so that processes share their memory. The file must then
            not be rewritten in place while the model lives.

    Raises:
        CompileError: the file is damaged, is of a newer format or is for another machine.
    """
    threads, seed = checked_threads(threads), checked_seed(seed)
    artifact = model_file.read(path, mapped=mmap)
    try:
        require_runnable(artifact.processor)
        return Model(artifact, threads, {} if externs is None else externs, seed)
    except CompileError as error:
        raise CompileError(f"{path}: {error}") from None


@delaying_forks()
@reporting_no_memory("unpickle the model")
def _unpickle(data: bytes, *options: Any) -> Model:
    artifact = model_file.from_bytes(data)
    require_runnable(artifact.processor)
    return Model(artifact, *options)


def seed_or_random(seed: int | None) -> int:
    return int.from_bytes(os.urandom(8)) if seed is None else seed


def checked_threads(threads: Any) -> int | None:
    return None if threads is None else checked_integer("threads", threads, 1, MAX_THREADS)


def checked_seed(seed: Any) -> int | None:
    return None if seed is None else checked_integer("seed", seed, -(2**63), 2**64 - 1) % 2**64


def artifact_of(model: Model) -> Artifact:
    return model._artifact()  # pyright: ignore[reportPrivateUsage]


def optional_inputs_of(model: Model) -> tuple[str, ...]:
    return model._optional  # pyright: ignore[reportPrivateUsage]
