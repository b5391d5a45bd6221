"""What installed packages offer through xDSL's entry point, `xdsl.universe`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from functools import lru_cache
from importlib.metadata import entry_points

from xdsl.context import Context
from xdsl.ir import Operation
from xdsl.universe import Universe


def is_built_in(module_name: str) -> bool:
    return module_name.partition(".")[0] in ("anyshape", "xdsl")


def installed_universes() -> dict[str, Universe]:
    """Those of other packages, by the names of their entry points."""
    return _universes_on(tuple(sys.path))


@lru_cache(maxsize=1)
def _universes_on(path: tuple[str, ...]) -> dict[str, Universe]:
    universes: dict[str, Universe] = {}
    for entry in sorted(entry_points(group="xdsl.universe"), key=lambda entry: entry.name):
        if is_built_in(entry.module):
            continue
        try:
            universe = entry.load()
            if not isinstance(universe, Universe):
                raise TypeError("it is neither an anyshape.Extension nor an xDSL Universe")
            universes[entry.name] = universe
        except Exception as error:  # One broken package must not stop the programs that ignore it.
            message = f"the installed extension {entry.value} cannot be loaded: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
    return universes


def load_installed(context: Context) -> Context:
    """Adds the ops and the dialects of the installed packages. What it has already stays."""
    for universe in installed_universes().values():
        # An extension lists its ops, since some may be in a dialect that is not its own.
        ops: Iterable[type[Operation]] | None = getattr(universe, "ops", None)
        for op in ops or ():
            if context.get_optional_op(op.name) is None:
                context.load_op(op)
        taken = {op.name.partition(".")[0] for op in context.loaded_ops}
        for name in universe.all_dialects.keys() - taken - {*context.registered_dialect_names}:
            context.register_dialect(name, universe.all_dialects[name])
    return context
