"""Where only the call tells a result's rank, the rest of the graph is built once for each rank."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, equal
from anyshape.dialects.dtypes import DType
from anyshape.library.builder import build
from anyshape.library.control import OpenRankError, choose
from anyshape.library.evaluation.elements import is_equal
from anyshape.library.value import Value

MOST_FORKS = 32

Finish: TypeAlias = Callable[[list[Value]], list[Value]]
"""What is left to build once a graph has its outputs."""
Continuation: TypeAlias = Callable[[Sequence[Value | None]], list[Value]]
"""What is left to build once a node has its results."""


@dataclass
class Forks:
    """Counts a model's forks, since each builds all that follows it again."""

    count: int = 0

    def allows_another(self) -> bool:
        self.count += 1
        return self.count <= MOST_FORKS

    def by_rank(
        self, error: OpenRankError, ranks: Sequence[int], go_on: Continuation
    ) -> list[Value]:
        """Builds a branch for each of `ranks`, with the node's results and all that follows."""
        first, *others = ranks

        def at_first() -> list[Value]:
            return go_on(error.at_rank(first))

        if not others:
            return at_first()
        if not self.allows_another():
            reason = f"the result must have {first} axes, as only {MOST_FORKS} ranks can stay open"
            build.require(equal(error.rank, first), reason)
            return at_first()
        is_first = Value.of_sizes(is_equal(build.facts, error.rank, Dim.of(first)), DType.i1)
        at_others = partial(self.by_rank, error, others, go_on)
        return choose(is_first, at_first, at_others, any_ranks=True)


def same_ranks() -> Finish:
    """Finishes a loop's body, for which only the ranks that its first fork gives can work."""
    first: list[Value] = []

    def finish(results: list[Value]) -> list[Value]:
        first[:] = first or results
        for usual, result in zip(first, results, strict=True):
            if len(result.shape) != len(usual.shape):
                raise VerifyException(f"a loop's body gives {result.type}, not {usual.type}")
        return results

    return finish
