"""What a compile's result depends on, besides the program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from anyshape.runtime.errors import CompileError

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
    state: tuple[tuple[str, str | int], ...] = ()
    """The inputs that are state, each with the output that is its next value."""
    given: tuple[str, ...] = ()
    """The optional inputs that are real ones."""
    ranks: tuple[tuple[str, int], ...] = ()
    """Those of the inputs that declare none."""
    extensions: tuple[Extension, ...] = ()
    """Their code may depend on anything, so a compile that has any does without the cache."""
    system: str | None = None


def state_pairs(state: object) -> tuple[tuple[str, str | int], ...]:
    """Checks the keyword `state`."""
    if state is None:
        return ()
    if isinstance(state, Mapping):
        pairs = tuple(cast(Mapping[Any, Any], state).items())
        if all(isinstance(name, str) and _is_output(output) for name, output in pairs):
            return pairs
    raise CompileError(
        "state maps each input's name to the name or the position of the output that is its next"
        f' value, as in {{"past": "present"}}; it is not {state!r}'
    )


def _is_output(output: object) -> bool:
    return isinstance(output, str) or (type(output) is int and 0 <= output < 2**63)
