"""`anyshape.Deferred`: a program that the cache can look up before it exists."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from anyshape.runtime.errors import CompileError


class Deferred:
    """A source for `anyshape.compile` that is traced only if the cache does not have its model.

    Args:
        make: gives a traced function or a module. Its `threads` and `externs` are not used, since
            a hit would not know them; give them to `compile`.
        key: names everything that `make` depends on, except for anyshape itself and `files`.
        files: those that `make` reads. A change to one of them is a miss. A folder stands for all
            the files under it, and a file may be missing.
    """

    def __init__(
        self, make: Callable[[], object], key: str, files: Iterable[str | os.PathLike[str]] = ()
    ) -> None:
        if not callable(make) or not isinstance(key, str):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise CompileError("Deferred takes a function that makes the program, and a string")
        if isinstance(files, str | os.PathLike):
            raise CompileError(f"the files are a list, as in [{files!r}]")
        self.make, self.key = make, key
        try:
            self.files = tuple(Path(file).absolute() for file in files)
        except TypeError:
            raise CompileError(f"the files are a list of paths, not {files!r}") from None

    def present_files(self) -> list[Path]:
        """Lists the files that are there now, with those of each folder."""
        paths = (path for file in self.files for path in (file, *sorted(file.rglob("*"))))
        return [path for path in paths if path.exists() and not path.is_dir()]
