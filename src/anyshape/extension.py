"""What another package adds to a compile."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Operation
from xdsl.passes import ModulePass

from anyshape.runtime.errors import CompileError

LEVELS = ("relax", "te", "fused", "shape_heap", "memory", "kernel")
"""The named points of the pipeline, in order. They stay while the passes between them change."""


def checked_level(level: object) -> str:
    if not isinstance(level, str) or level not in LEVELS:
        raise CompileError(f"there is no level {level!r}; there are {', '.join(LEVELS)}")
    return level


@dataclass(frozen=True, eq=False)
class Extension:
    """Ops and passes for the `extensions` of `compile` and `lower`. It changes no other compile.

    Args:
        ops: classes of ops, which a `.mlir` source may then use.
        passes: by level, the passes to run once the module has reached it.
    """

    ops: Sequence[type[Operation]] = ()
    passes: Mapping[str, Sequence[ModulePass]] = field(
        default_factory=dict[str, Sequence[ModulePass]]
    )

    def __post_init__(self) -> None:
        ops = _listed(self.ops, "ops")
        if wrong := [op for op in ops if not _is_op_class(op)]:
            raise CompileError(f"an extension's ops are classes of ops, not {wrong[0]!r}")
        if not isinstance(self.passes, Mapping):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise CompileError("an extension's passes are a mapping from levels to lists of passes")
        passes = {checked_level(key): _listed(self.passes[key], "passes") for key in self.passes}
        if wrong := [p for some in passes.values() for p in some if not isinstance(p, ModulePass)]:
            raise CompileError(f"an extension's passes are instances of passes, not {wrong[0]!r}")
        object.__setattr__(self, "ops", ops)
        object.__setattr__(self, "passes", passes)


def checked_extensions(extensions: Iterable[Extension]) -> tuple[Extension, ...]:
    listed = _listed(extensions, "extensions")
    if wrong := [item for item in listed if not isinstance(item, Extension)]:
        raise CompileError(f"extensions are instances of anyshape.Extension, not {wrong[0]!r}")
    return listed


def _is_op_class(item: object) -> bool:
    return isinstance(item, type) and issubclass(item, Operation)


def _listed(items: Any, what: str) -> tuple[Any, ...]:
    if isinstance(items, str) or not hasattr(items, "__iter__"):
        raise CompileError(f"{what} are given in a list, not as {items!r}")
    return tuple(items)
