"""What can be said of a model's sizes without compiling it, and sizes at which it runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from xdsl.ir import Block

from anyshape import pipeline
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim import Apply, Condition, Dim, Facts, Symbol, at_most, symbols_in
from anyshape.driver.options import Options
from anyshape.frontend.sources import read_source
from anyshape.lowering.signature import (
    declared_sizes,
    declared_symbols,
    entry_function,
    input_ports,
    optional_inputs,
    output_ports,
)
from anyshape.runtime.arrays import Array
from anyshape.runtime.artifact import Port, flagged_inputs

_LARGEST_TRIED = 4096


@dataclass(frozen=True)
class Survey:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    symbols: list[Symbol]
    """Those that the inputs show."""
    declared: dict[Symbol, Dim]
    """The constraints' symbols in terms of those."""
    constraints: dict[Condition, str]
    """What every call demands of the symbols, and why. None follows from the others."""
    later_checks: int
    """How many more conditions there are, on sizes that depend on values."""

    @staticmethod
    def of(source: object, arrays: Mapping[str, Array] | None = None) -> Survey:
        """`arrays` are inputs, which may be optional ones or settle an open rank."""
        options = Options().for_inputs(arrays or {})
        with pipeline.limited_nesting():
            module = read_source(source, options.given, ranks=dict(options.ranks))
            verify(module)
            pipeline.lower(module, stop_at="relax")
        entry = entry_function(module)
        symbols = symbols_in(*entry.block.arg_types)
        checks = [(c, "the signature") for c in entry.where.data] if entry.where else []
        checks += _assertions(entry.block)
        early = [(c, reason) for c, reason in checks if set(c.symbols) <= set(symbols)]
        plain = {part: reason for whole, reason in reversed(early) for part in _plainly(whole)}
        constraints = _without_implied(dict(reversed(plain.items())))
        return Survey(
            given_ports(entry),
            output_ports(entry),
            declared_symbols(entry),
            declared_sizes(entry),
            constraints,
            len(checks) - len(early),
        )

    def sizes_near(
        self, wanted: Mapping[Symbol, int], free: Sequence[Symbol]
    ) -> dict[Symbol, int] | None:
        """Moves the `free` sizes until all constraints hold, or gives up."""
        sizes = dict(wanted)
        while broken := self._broken(sizes):
            movable = [symbol for symbol in broken[0].symbols if symbol in free]
            start = max((sizes[symbol] for symbol in movable), default=0)
            moves = (
                moved
                for size in sorted(range(1, _LARGEST_TRIED + 1), key=lambda n: abs(n - start))
                for count in (1, len(movable))
                for symbols in combinations(reversed(movable), count)
                if _holds(broken[0], moved := sizes | dict.fromkeys(symbols, size))
                and len(self._broken(moved)) < len(broken)
            )
            if (better := next(moves, None)) is None:
                return None
            sizes = better
        return sizes

    def _broken(self, sizes: Mapping[Symbol, int]) -> list[Condition]:
        shown = (c.map_dims(lambda dim: dim.substitute(self.declared)) for c in self.constraints)
        return [condition for condition in shown if not _holds(condition, sizes)]


def given_ports(entry: relax.FuncOp) -> tuple[Port, ...]:
    """Lists the inputs that a caller gives, without the flags that say which are present."""
    flags = flagged_inputs(input_ports(entry), optional_inputs(entry))
    return tuple(port for port in input_ports(entry) if port.name not in flags)


def _holds(condition: Condition, sizes: Mapping[Symbol, int]) -> bool:
    values = {symbol: Dim.of(sizes[symbol]) for symbol in condition.symbols}
    lhs, rhs = (side.substitute(values).constant for side in (condition.lhs, condition.rhs))
    if lhs is None or rhs is None:
        return False
    if condition.relation == "broadcasts":
        return lhs == rhs or 1 in (lhs, rhs)
    return lhs <= rhs if condition.relation == "<=" else lhs == rhs


def _assertions(block: Block) -> Iterator[tuple[Condition, str]]:
    """Yields the assertions outside branches and loops, which every call reaches."""
    for op in block.ops:
        if isinstance(op, relax.AssertOp):
            yield from ((condition, op.message.data) for condition in op.conditions.data)
        elif isinstance(op, relax.DataflowOp):
            yield from _assertions(op.regions[0].block)


def _plainly(condition: Condition) -> list[Condition]:
    """Puts a condition in simpler terms, such as `n <= 512` for `n == min(n, 512)`."""
    lhs, rhs = condition.lhs, condition.rhs
    if condition.relation == "==":
        for one, other in ((lhs, rhs), (rhs, lhs)):
            match other.atom:
                case Apply(kind="min" | "max" as kind, args=args) if one in args:
                    pairs = ((one, a) if kind == "min" else (a, one) for a in args if a != one)
                    return [part for pair in pairs for part in _plainly(at_most(*pair))]
                case _:
                    pass
    return _not_negative(rhs - lhs) if condition.relation == "<=" else [condition]


def _not_negative(slack: Dim) -> list[Condition]:
    """Says `0 <= slack` without `min`, `max` and `floordiv`, where that can be done exactly."""
    for atom in (atom for atom in slack.atoms if isinstance(atom, Apply)):
        slope, rest = slack.linear_in(atom) or (None, slack)
        match atom.kind, None if slope is None else slope.constant, atom.args:
            case ("min", 1, args) | ("max", -1, args):
                return [c for arg in args for c in _not_negative(slack.substitute({atom: arg}))]
            case "floordiv", 1, (top, by) if (by.constant or 0) > 0 and rest.constant is not None:
                return _not_negative(top + rest * by)
            case "floordiv", -1, (top, by) if (by.constant or 0) > 0 and rest.constant is not None:
                return _not_negative((rest + 1) * by - 1 - top)
            case _:
                pass
    positive = Dim({monomial: c for monomial, c in slack.terms.items() if c > 0})
    return [at_most(positive - slack, positive)]


def _without_implied(constraints: dict[Condition, str]) -> dict[Condition, str]:
    """Drops each condition that follows from others, going forwards and then backwards."""
    for _ in range(2):
        facts, kept = Facts(), dict[Condition, str]()
        for condition, reason in constraints.items():
            if not facts.proves(condition):
                facts.assume(condition)
                kept[condition] = reason
        constraints = dict(reversed(kept.items()))
    return constraints
