"""The exceptions that anyshape raises."""

from __future__ import annotations

import operator
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from anyshape.runtime.abi import Status

if TYPE_CHECKING:  # It imports NumPy, which a command must not do before it can handle Ctrl-C.
    from anyshape.runtime.artifact import Entry


class Error(Exception):
    """The base of every anyshape error."""

    __module__ = "anyshape"


class CompileError(Error):
    """The program, or the file that holds it, is wrong or not supported."""

    __module__ = "anyshape"


class UnknownRankError(CompileError):
    """There is no code for the program until a call shows the ranks of its inputs."""

    signature: Entry
    """What the program declares. The inputs in question have no shape."""


class InputError(Error, ValueError):
    """A call's arguments do not fit the model. The model itself is unharmed."""

    __module__ = "anyshape"


class NoRoomError(Error):
    """The buffer of a state must hold more rows. The runtime then grows it, and calls again."""

    def __init__(self, slot: int, rows: int) -> None:
        super().__init__(f"state {slot} needs room for {rows} rows")
        self.slot, self.rows = slot, rows


def error_of(status: int, message: bytes) -> Error:
    """Makes the error of an entry that has failed with `status` and left `message`."""
    if status == Status.NO_ROOM:
        return NoRoomError(*map(int, message.split()))
    kind = InputError if status == Status.BAD_INPUT else Error
    return kind(message.decode(errors="replace"))


@contextmanager
def reporting_no_memory(task: str) -> Generator[None]:
    """Makes a `CompileError` of a `MemoryError`. `task` is a phrase such as "load the model"."""
    try:
        yield
    except MemoryError as error:
        detail = f": {error}" if str(error) else ""
        raise CompileError(f"there is not enough memory to {task}{detail}") from None


def checked_integer(
    name: str, value: Any, least: int, most: int | None = None, error: type[Error] = CompileError
) -> int:
    with suppress(TypeError):
        if least <= (number := operator.index(value)) and (most is None or number <= most):
            return number
    limits = f"of {least} or more" if most is None else f"from {least} to {most}"
    raise error(f"{name} must be an integer {limits}, not {value!r}")


def reason(error: Exception) -> str:
    """Says what went wrong with a file, without the number and the path that `OSError` adds."""
    return getattr(error, "strerror", None) or str(error)
