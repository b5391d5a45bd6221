"""The compile cache: a folder of saved models, each named by a hash of all that it was made from.

Any trouble with it is a miss. Entries appear in one step, so processes share it without a lock.
"""

from __future__ import annotations

import os
import re
import time
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from anyshape.driver.fingerprints import compile_key, file_fingerprint, has_changed, is_unchanged
from anyshape.driver.options import Options
from anyshape.runtime import model_file
from anyshape.runtime.artifact import Artifact
from anyshape.runtime.errors import CompileError
from anyshape.runtime.system import SYSTEM

_DEFAULT_BYTES = 4096 << 20
_ENTRY = re.compile(r"[0-9a-f]{32}\.anyshape")
_DRAFT = re.compile(r"\.anyshape-[0-9a-f]{16}\.draft")
_ABANDONED_SECONDS = 600


class CacheEntry:
    """The place of one compile's result. It has none if the cache is off or cannot be trusted."""

    def __init__(self, source: object, options: Options) -> None:
        self._source, self._options, self._started = source, options, time.time_ns()
        self._path = self._locate()

    def _locate(self) -> Path | None:
        with suppress(OSError, ValueError, RuntimeError):
            if (folder := _folder()) and (key := compile_key(self._source, self._options)):
                return folder / f"{key}{model_file.SUFFIX}"
        return None

    def read(self) -> Artifact | None:
        with suppress(CompileError, OSError):
            # An entry is native code, so one that another user could have put there is not run.
            if self._path is None or not SYSTEM.is_trusted(self._path):
                return None
            artifact = model_file.read(self._path)
            if all(is_unchanged(*file) for file in artifact.weight_files):
                with suppress(OSError):
                    os.utime(self._path)
                return replace(artifact, weight_files=())
        return None

    @property
    def is_usable(self) -> bool:
        return self._path is not None

    def write(self, artifact: Artifact, weight_files: set[Path]) -> None:
        """Keeps the artifact, unless what it was made from has changed during the compile."""
        if self._path is None or self._locate() != self._path:
            return
        with suppress(OSError, ValueError):
            digests = tuple((str(path), file_fingerprint(path)) for path in sorted(weight_files))
            if any(has_changed(path, self._started) for path in weight_files):
                return
            artifact = replace(artifact, weight_files=digests)
            size = model_file.size_of(artifact)
            if (limit := _chosen_limit()) is not None and size > limit:
                _warn_too_large(size, limit)
                return
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _trim(self._path.parent, room=size)
            # Not flushed to the disk: if a power cut damages it, its checksum will tell.
            model_file.save(artifact, self._path, durable=False)


def _folder() -> Path | None:
    chosen = os.environ.get("ANYSHAPE_CACHE", "")
    if chosen.lower() in ("off", "0"):
        return None
    if chosen:
        return Path(chosen).expanduser().absolute()
    return user_cache_path("anyshape", appauthor=False) / "compiled"


def _chosen_limit() -> int | None:
    megabytes = os.environ.get("ANYSHAPE_CACHE_MB", "")
    return int(megabytes) << 20 if megabytes.isdecimal() else None


def _warn_too_large(size: int, limit: int) -> None:
    """Says that a model is not kept, unless a limit of 0 has asked for that."""
    if limit:
        warnings.warn(
            f"this model will be compiled on every start: the cache needs {-(-size >> 20)} MB for"
            f" it, and ANYSHAPE_CACHE_MB is {limit >> 20}",
            RuntimeWarning,
            stacklevel=1,
        )


def _trim(folder: Path, room: int) -> None:
    """Makes room for a new entry by removing those that were used longest ago.

    It also removes what killed processes left behind.
    """
    entries: list[tuple[int, int, Path]] = []
    for path in folder.iterdir():
        with suppress(OSError):
            if _ENTRY.fullmatch(path.name):
                entries.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
            elif (
                _DRAFT.fullmatch(path.name)
                and path.stat().st_mtime < time.time() - _ABANDONED_SECONDS
            ):
                path.unlink()
    # By default, a model of any size is kept, and the next small one does not push it out.
    largest = max([room, *(size for _, size, _ in entries)])
    most, total = _chosen_limit() or max(_DEFAULT_BYTES, 2 * largest), room
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > most:
            # Windows may not remove a file that another process has open.
            with suppress(OSError):
                path.unlink()
