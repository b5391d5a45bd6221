"""The `options` of `torch.compile`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from anyshape.runtime.errors import CompileError


@dataclass(frozen=True)
class Options:
    freezing: bool = False
    """Whether parameters and buffers are constants, to be folded and packed once."""
    quantize: str | None = None
    cache: bool = True

    @staticmethod
    def of(given: Mapping[str, Any] | None) -> Options:
        known = [field.name for field in fields(Options)]
        if unknown := [name for name in given or {} if name not in known]:
            raise CompileError(f"anyshape has no option {unknown[0]!r}; it has {', '.join(known)}")
        options = Options(**(given or {}))
        for name in ("freezing", "cache"):
            if getattr(options, name) not in (True, False):
                raise CompileError(f"{name} is True or False, not {getattr(options, name)!r}")
        if options.quantize not in (None, "int8", "int4"):
            raise CompileError(f'quantize is "int8", "int4" or None, not {options.quantize!r}')
        if options.quantize and not options.freezing:
            raise CompileError('quantize rounds constant weights, so it needs "freezing": True')
        return options
