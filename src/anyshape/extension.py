"""What another package adds to a compile."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, Operation
from xdsl.passes import ModulePass
from xdsl.universe import Universe

from anyshape.dialects.registry import DIALECTS, foreign_ops
from anyshape.frontend.installed import installed_universes, is_built_in
from anyshape.runtime.errors import CompileError

LEVELS = ("relax", "te", "fused", "shape_heap", "memory", "kernel")
"""The named points of the pipeline, in order. They stay while the passes between them change."""


def checked_level(level: object) -> str:
    if not isinstance(level, str) or level not in LEVELS:
        raise CompileError(f"there is no level {level!r}; there are {', '.join(LEVELS)}")
    return level


@dataclass(frozen=True, eq=False)
class Extension(Universe):
    """Ops and passes for the `extensions` of `compile` and `lower`. It changes no other compile.

    A package may also give one as its `xdsl.universe` entry point. Then xDSL's tools and ours know
    its ops and passes, and it is added to the compile of each program that has one of its ops.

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
        universe = Universe(all_dialects=_dialects_of(ops), all_passes=_own_passes(passes))
        vars(self).update(vars(universe), ops=ops, passes=passes)


def with_installed(module: ModuleOp, given: Sequence[Extension]) -> list[Extension]:
    """`given`, and then the installed extensions that define the module's other ops."""
    others = foreign_ops(module) - {op for extension in given for op in extension.ops}
    if not others:
        return list(given)
    found = installed_universes().items()
    installed = {name: item for name, item in found if isinstance(item, Extension)}
    packages = {op: name for name, item in installed.items() for op in item.ops}
    for used in others:
        rivals = [name for op, name in packages.items() if op.name == used.name]
        if len(rivals) > 1:
            raise CompileError(f"{used.name} is defined by both {' and '.join(rivals)}")
    return [*given, *(item for item in installed.values() if not others.isdisjoint(item.ops))]


def _dialects_of(ops: Sequence[type[Operation]]) -> dict[str, Callable[[], Dialect]]:
    """Leaves out the ops that join a dialect of ours, which xDSL would take for a second one."""

    def dialect(name: str) -> Dialect:
        return Dialect(name, [op for op in ops if op.name.partition(".")[0] == name])

    names = {op.name.partition(".")[0] for op in ops} - {ours.name for ours in DIALECTS}
    return {name: partial(dialect, name) for name in names}


def _own_passes(
    passes: Mapping[str, Sequence[ModulePass]],
) -> dict[str, Callable[[], type[ModulePass]]]:
    """Leaves out xDSL's passes and ours, which the tools have already."""
    kinds = [type(item) for some in passes.values() for item in some]
    own = [kind for kind in kinds if not is_built_in(kind.__module__)]
    return {kind.name: lambda kind=kind: kind for kind in own}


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
