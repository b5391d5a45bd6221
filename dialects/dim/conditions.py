"""Conditions on dimensions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from anyshape.dialects.dim.expr import Dim, DimSpec, Symbol, maximum

Relation: TypeAlias = Literal["==", "<=", "broadcasts"]


@dataclass(frozen=True)
class Condition:
    """`lhs == rhs`, `lhs <= rhs`, or `lhs broadcasts rhs`: they are equal or one of them is 1."""

    lhs: Dim
    relation: Relation
    rhs: Dim

    def map_dims(self, change: Callable[[Dim], Dim]) -> Condition:
        return Condition(change(self.lhs), self.relation, change(self.rhs))

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(dict.fromkeys(self.lhs.symbols + self.rhs.symbols))

    def negated(self) -> Condition | None:
        return at_most(self.rhs + 1, self.lhs) if self.relation == "<=" else None

    def __str__(self) -> str:
        return f"{self.lhs} {self.relation} {self.rhs}"


def equal(lhs: DimSpec, rhs: DimSpec) -> Condition:
    return Condition(Dim.of(lhs), "==", Dim.of(rhs))


def at_most(lhs: DimSpec, rhs: DimSpec) -> Condition:
    return Condition(Dim.of(lhs), "<=", Dim.of(rhs))


def not_zero(dim: Dim) -> Condition:
    return at_most(1, maximum(dim, -dim))
