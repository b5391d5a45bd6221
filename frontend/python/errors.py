"""The line of the user's program that is being traced, and errors that name it."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Generator
from contextlib import contextmanager
from itertools import islice

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.runtime.errors import CompileError

_NOT_THE_USERS = ("anyshape", "contextlib", "numpy")


def users_location() -> FileLineColLoc:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _NOT_THE_USERS:
        frame = frame.f_back
    column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))[2] or 0
    file = StringAttr(frame.f_code.co_filename)
    return FileLineColLoc(file, IntAttr(frame.f_lineno), IntAttr(column + 1))


def error(message: str) -> CompileError:
    """`message` at the user's line, which it quotes."""
    at = users_location()
    file, line = at.filename.data, at.line.data
    source = linecache.getline(file, line).strip()
    return CompileError(f"{file}:{line}:{at.column.data}: {message}\n    {source}".rstrip())


@contextmanager
def at_users_line() -> Generator[None]:
    """Reports a broken rule of the dialects as a `CompileError`."""
    try:
        yield
    except VerifyException as broken:
        raise error(str(broken)) from None
