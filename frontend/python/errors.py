"""The line of the user's program that is being traced, and errors that name it."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import islice
from types import FrameType
from typing import NamedTuple, Protocol, runtime_checkable

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.library.value import ACTIVE
from anyshape.runtime.errors import CompileError

_NOT_THE_USERS = ("anyshape", "contextlib", "numpy")


@runtime_checkable
class _KnowsNames(Protocol):
    def in_users_names(self, message: str) -> str: ...


class Span(NamedTuple):
    """Where an expression of the user's stands. Its columns count bytes from 0."""

    file: str
    line: int
    start: int
    end: int | None
    """None if it goes on to another line."""

    @property
    def location(self) -> FileLineColLoc:
        return FileLineColLoc(StringAttr(self.file), IntAttr(self.line), IntAttr(self.start + 1))

    @property
    def text(self) -> str:
        """The expression, or nothing if it is not to be had as part of one line."""
        line = linecache.getline(self.file, self.line).encode(errors="replace")
        return line[self.start : self.end or 0].decode(errors="replace").strip()


def _users_frames() -> Iterator[FrameType]:
    """Yields them from the innermost. The outermost frame always counts."""
    frame = inspect.currentframe()
    while frame is not None:
        if _package(frame) not in _NOT_THE_USERS or frame.f_back is None:
            yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").split(".")[0]


def is_called_by_user() -> bool:
    """Whether the user's code has called the innermost special method, such as `__hash__`."""
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_name.startswith("__"):
        frame = frame.f_back
    caller = frame and frame.f_back
    while caller and _package(caller) in ("abc", "numpy"):
        caller = caller.f_back
    return caller is not None and _package(caller) not in _NOT_THE_USERS


def users_span() -> Span:
    frame = next(_users_frames())
    first, last, start, end = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return Span(
        frame.f_code.co_filename, frame.f_lineno, start or 0, end if first == last else None
    )


def users_variable(item: object) -> str | None:
    """The name of a variable that holds `item`, in one of the user's running functions."""
    variables = (pair for frame in _users_frames() for pair in list(frame.f_locals.items()))
    return next((name for name, held in variables if held is item and name.isidentifier()), None)


def error(message: str) -> CompileError:
    """`message` at the user's line, which it quotes. Tensors get the names that the user knows."""
    if isinstance(builder := ACTIVE.get(None), _KnowsNames):
        message = builder.in_users_names(message)
    file, line, start, _ = users_span()
    source = linecache.getline(file, line).strip()
    return CompileError(f"{file}:{line}:{start + 1}: {message}\n    {source}".rstrip())


@contextmanager
def at_users_line() -> Generator[None]:
    """Reports a broken rule of the dialects as a `CompileError`."""
    try:
        yield
    except VerifyException as broken:
        raise error(str(broken)) from None
