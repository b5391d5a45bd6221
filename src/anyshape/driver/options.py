"""What a compile's result depends on, besides the program."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from anyshape.runtime.errors import CompileError, checked_integer

if TYPE_CHECKING:
    from anyshape.extension import Extension
    from anyshape.runtime.arrays import Array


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
    """The ranks of the inputs that declare none."""
    extensions: tuple[Extension, ...] = ()
    """Their code may depend on anything, so a compile that has any does without the cache."""
    system: str | None = None

    def for_inputs(self, arrays: Mapping[str, Array]) -> Options:
        """Asks for the version of an ONNX model that a call with these inputs would compile."""
        ranks = tuple((name, array.ndim) for name, array in arrays.items())
        return replace(self, given=tuple(arrays), ranks=ranks)


def checked_options(
    target: str,
    *,
    dims: Mapping[str, int] | None = None,
    cpu: str | None = None,
    system: str | None = None,
    tf32: bool = False,
    quantize: str | None = None,
    state: Mapping[str, str | int] | None = None,
    extensions: Iterable[Extension] = (),
) -> Options:
    """Checks the keywords of `anyshape.compile` that decide the code."""
    if target not in ("cpu", "cuda"):
        raise CompileError(f"there is no target {target!r}; there are 'cpu' and 'cuda'")
    if tf32 and target != "cuda":
        raise CompileError("tf32 is an option of the target 'cuda'")
    if quantize not in (None, "int8", "int4"):
        raise CompileError(f'quantize is "int8", "int4" or None, not {quantize!r}')
    if quantize and target != "cpu":
        raise CompileError("quantize is an option of the target 'cpu'")
    if not isinstance(dims, Mapping | None):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise CompileError("dims is a mapping from symbols to sizes")
    if not isinstance(cpu, str | None):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise CompileError(f'cpu is a name such as "x86-64-v3", not {cpu!r}')
    if not isinstance(system, str | None):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise CompileError(f'system is a name such as "linux", not {system!r}')
    sizes = [
        (name, checked_integer(name, size, 0, 2**63 - 1)) for name, size in (dims or {}).items()
    ]
    pairs = state_pairs(state)
    options = Options(target, cpu, bool(tf32), tuple(sizes), quantize, pairs, system=system)
    if not extensions:
        return options
    # This imports xDSL, which a hit in the cache does without.
    from anyshape.extension import checked_extensions

    return replace(options, extensions=checked_extensions(extensions))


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
