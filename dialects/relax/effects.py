"""What xDSL's `cse`, `dce` and `canonicalize` may do to a relax op.

A check is an effect, since it can end the call. Whether an op checks anything depends on its types
and on what is known where it stands, so the traits here ask each op.
"""

from __future__ import annotations

from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import MemoryEffect, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Facts
from anyshape.dialects.function import blocks_of, terminator
from anyshape.dialects.interning import Nominal
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.traits import Effects, Removable


class PureUnlessItChecks(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        assert isinstance(op, FunctionalOp)
        return frozenset() if op.is_pure() else None


class EffectsOfItsBlocks(MemoryEffect):
    """For an op whose blocks end with its results. A result of another type is a check."""

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        if any(terminator(block).operand_types != op.result_types for block in blocks_of(op)):
            return None
        inner = RecursiveMemoryEffect.get_effects(op)
        # xDSL compares regions without their types, and would take one cast for another.
        own = Removable.get_effects(op)
        return None if inner is None or own is None else inner | own


class FunctionalOp(IRDLOperation, metaclass=Nominal):
    """An op whose results follow from its operands and the sizes, unless one of its checks fails.

    One that is sure to pass its checks is pure. One that may fail must run, but need not run twice.
    """

    traits = traits_def(PureUnlessItChecks())

    def require_sizes(self, rules: Requirements) -> None:
        """Tells `rules` all that the op and its result types need of sizes."""

    def checks_values(self) -> bool:
        """Whether it can fail at sizes that fit, as a gather can."""
        return False

    def is_repeatable(self) -> bool:
        """Whether the results of an equal op that has already run may stand for its own."""
        # Here, because the context of an op is made of the dialect's other ops.
        from anyshape.dialects.relax.context import may_be_overwritten

        return not any(map(may_be_overwritten, self.results))

    def is_pure(self) -> bool:
        return self.is_repeatable() and self.sizes_are_proved() and not self.checks_values()

    def sizes_are_proved(self) -> bool:
        """Whether what it requires follows from its types, or from the checks ahead of it."""
        from anyshape.dialects.relax.context import facts_before

        return self._fits(Facts()) or self._fits(facts_before(self))

    def _fits(self, facts: Facts) -> bool:
        rules = Requirements(facts)
        try:
            self.require_sizes(rules)
        except VerifyException:  # The op stays, for `infer-shapes` to report.
            return False
        return not rules.unproved
