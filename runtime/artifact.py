"""What the compiler hands to the runtime: object code, and plain data that describes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np


@dataclass(frozen=True)
class FileSlice:
    path: str
    offset: int
    length: int


Weight: TypeAlias = bytes | FileSlice | int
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

    def leaves(self) -> list[Port]:
        return (
            [leaf for port in self.fields for leaf in port.leaves()]
            if self.kind == "tuple"
            else [self]
        )

    def __str__(self) -> str:
        if self.kind == "tuple":
            return f"{self.name}: ({', '.join(map(str, self.fields))})"
        sizes = "..." if self.shape is None else ", ".join(map(str, self.shape))
        return f"{self.name}: {self.dtype if self.kind == 'tensor' else 'shape'}[{sizes}]"


@dataclass(frozen=True)
class ExternCall:
    """One place where the code calls a packed function."""

    name: str
    arguments: tuple[Port, ...]
    destinations: int
    """How many of the last arguments the callee fills."""
    results: tuple[Port, ...]


@dataclass(frozen=True)
class Entry:
    """A function that the object code exports."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: dict[int, Weight]
    """The slots of the weight table that it reads."""


@dataclass(frozen=True)
class Artifact:
    code: bytes
    pool_code: bytes
    """The thread pool, apart because it stays loaded when the model goes."""
    main: Entry
    initializer: Entry | None
    extern_calls: tuple[ExternCall, ...] = field(default=())
