"""Where only the call tells a result's rank, the rest of the graph is built once for each rank."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, equal
from anyshape.dialects.dtypes import DType
from anyshape.library.builder import build
from anyshape.library.containers.control import choose
from anyshape.library.containers.optionals import Item
from anyshape.library.control import OpenRankError
from anyshape.library.evaluation.elements import is_equal
from anyshape.library.value import Value

MOST_FORKS = 32
_MOST_UNUSUAL_FORKS = 6

Finish: TypeAlias = Callable[[list[Item]], list[Item]]
"""What is left to build once a graph has its outputs."""
Continuation: TypeAlias = Callable[[Sequence[Item | None]], list[Item]]
"""What is left to build once a node has its results."""


@dataclass
class Forks:
    """Counts a model's forks, since each builds all that follows it again.

    Forks for calls in which sizes of one name differ have a count of their own, so that they leave
    enough for the ordinary calls.
    """

    counts: Counter[bool] = field(default_factory=Counter[bool])
    _is_unusual: bool = False
    _chosen: dict[Dim, int] = field(default_factory=dict[Dim, int])
    """What the enclosing forks have made of each rank, going by the sizes' names."""

    def allows_another(self, is_unusual: bool = False) -> bool:
        is_unusual |= self._is_unusual
        self.counts[is_unusual] += 1
        return self.counts[is_unusual] <= (_MOST_UNUSUAL_FORKS if is_unusual else MOST_FORKS)

    def by_rank(self, error: OpenRankError, go_on: Continuation) -> list[Item]:
        """Builds a branch for each rank, with the node's results and all that follows."""
        nominal = build.nominal(error.rank)
        key = nominal - nominal.offset
        usual = build.facts.resolve(nominal).constant
        if key in self._chosen:
            usual = self._chosen[key] + nominal.offset

        def at(rank: int) -> list[Item]:
            outer = self._chosen, self._is_unusual
            self._chosen = {key: rank - nominal.offset} | self._chosen
            self._is_unusual |= usual not in (None, rank)
            try:
                return go_on(error.at_rank(rank))
            finally:
                self._chosen, self._is_unusual = outer

        def among(first: int, *others: int) -> list[Item]:
            if not others:
                return at(first)
            if not self.allows_another(is_unusual=usual is not None):
                reason = f"the result must have {first} axes, as too many ranks are open"
                build.require(equal(error.rank, first), reason)
                return at(first)
            is_first = Value.of_sizes(is_equal(build.facts, error.rank, Dim.of(first)), DType.i1)
            return choose(is_first, partial(at, first), partial(among, *others), any_ranks=True)

        return among(*sorted(error.candidates, key=lambda rank: rank != usual))


def same_ranks() -> Finish:
    """Finishes a loop's body, for which only the ranks that its first fork gives can work."""
    first: list[Item] = []

    def finish(results: list[Item]) -> list[Item]:
        if not first:
            first.extend(results)
        for usual, result in zip(first, results, strict=True):
            if not (isinstance(usual, Value) and isinstance(result, Value)):
                continue
            if len(result.shape) != len(usual.shape):
                raise VerifyException(f"a loop's body gives {result.type}, not {usual.type}")
        return results

    return finish
