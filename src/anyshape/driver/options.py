"""What a compile's result depends on, besides the program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anyshape.extension import Extension


@dataclass(frozen=True)
class Options:
    """Every field is part of the cache's key, by its `repr`."""

    target: str = "cpu"
    cpu: str | None = None
    tf32: bool = False
    dims: tuple[tuple[str, int], ...] = ()
    quantize: str | None = None
    given: tuple[str, ...] = ()
    """The optional inputs that are real ones."""
    ranks: tuple[tuple[str, int], ...] = ()
    """Those of the inputs that declare none."""
    extensions: tuple[Extension, ...] = ()
    """Their code may depend on anything, so a compile that has any does without the cache."""
