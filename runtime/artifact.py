"""What the compiler hands to the runtime: object code, and plain data that describes it.

A saved model holds these classes field by field, and must open in every later release. So a field
is never renamed or removed, and a new one has a default that suits the files which lack it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class FileSlice:
    path: str
    offset: int
    length: int


@dataclass(frozen=True)
class Streamed:
    """A weight that the initializer reads when it needs it, and frees afterwards."""

    place: FileSlice | bytes


Weight: TypeAlias = bytes | FileSlice | Streamed | int
"""A constant's bytes, where they are, or which result of the initializer it is."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a model."""

    name: str
    dtype: np.dtype[Any] | None
    """None for a tuple. A shape is passed as a sequence of integers."""
    shape: tuple[int | str, ...] | None
    """Each size as a number, or as the text of its expression. None if the rank is unknown."""
    kind: Literal["tensor", "shape", "tuple"] = "tensor"
    fields: tuple[Port, ...] = ()

    def __str__(self) -> str:
        if self.kind == "tuple":
            return f"{self.name}: ({', '.join(map(str, self.fields))})"
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype if self.kind == 'tensor' else 'shape'}[{sizes}]"


def presence_flag(name: str) -> str:
    """Names the boolean input that says whether the input `name`, of an optional type, is given."""
    return f"{name}.is_given"


def flagged_inputs(inputs: Iterable[Port], optional: Collection[str]) -> dict[str, Port]:
    """Finds the inputs of an optional type, by the names of their flags."""
    ports = {port.name: port for port in inputs}
    flags = {presence_flag(name): ports[name] for name in optional if name in ports}
    return {flag: port for flag, port in flags.items() if flag in ports}


def leaves(ports: Iterable[Port]) -> list[Port]:
    """Gives `ports` with each tuple replaced by its fields."""
    nested = (leaves(port.fields) if port.kind == "tuple" else [port] for port in ports)
    return [leaf for each in nested for leaf in each]


@dataclass(frozen=True)
class ExternCall:
    """One place where the code calls a packed function."""

    name: str
    arguments: tuple[Port, ...]
    destinations: int
    """How many of the last arguments the callee fills."""
    results: tuple[Port, ...]


@dataclass(frozen=True)
class StateSlot:
    """A tensor of state: where it is among an entry's flattened inputs and outputs."""

    input: int
    output: int
    axis: int | None
    """Along which the entry appends in place. None if it gives the whole next value."""


@dataclass(frozen=True)
class Entry:
    """A function that the object code exports."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: Mapping[int, Weight | NDArray[Any]]
    """The slots of the weight table that it reads. A loaded artifact has an array in each."""
    optional: tuple[str, ...] = ()
    """Inputs that a call may leave out. One that is not among `inputs` is a constant. One that is
    there with its `presence_flag` is of an optional type."""
    is_light: bool = False
    """Whether small inputs mean little work: a few kernels, and no size or loop set by values."""
    states: tuple[StateSlot, ...] = ()


@dataclass(frozen=True)
class Processor:
    """What the code needs of the machine, in LLVM's words."""

    triple: str
    cpu: str
    features: tuple[str, ...]


@dataclass(frozen=True)
class Support:
    """Code that is the same for many models, and stays loaded when they go."""

    pool_code: bytes
    pool_size: int
    call_code: bytes
    call_version: int


@dataclass(frozen=True)
class DeviceCode:
    """The kernels of a model whose `code` launches them on a GPU."""

    ptx: str
    kernels: tuple[str, ...]
    uses_blas: bool
    tf32: bool


@dataclass(frozen=True)
class Artifact:
    code: bytes
    processor: Processor
    context_size: int
    support: Support
    main: Entry
    initializer: Entry | None
    extern_calls: tuple[ExternCall, ...] = ()
    device: DeviceCode | None = None
    weight_files: tuple[tuple[str, str], ...] = ()
    """In the cache, the path and the fingerprint of each file of weights that it was made from."""
    kernel_code: tuple[bytes, ...] = ()
    """More object files, which `code` is linked with. A large model's kernels are in these."""


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Imports ml_dtypes only for a bfloat16, since that takes most of a second."""
    return np.dtype(import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)
