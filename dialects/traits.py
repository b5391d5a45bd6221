"""Effects that xDSL has no trait for."""

from collections.abc import Set

from xdsl.ir import Operation
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

Effects = Set[EffectInstance] | None
"""None stands for effects that are not known, which xDSL's passes neither drop nor merge."""


class Removable(MemoryEffect):
    """The op goes if its results are unused, but is never merged with an equal one.

    That is how xDSL treats an op that allocates its results.
    """

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        return {EffectInstance(MemoryEffectKind.ALLOC, result) for result in op.results}
