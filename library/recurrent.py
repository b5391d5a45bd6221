"""Recurrent layers, and their cells.

For each direction one product projects the inputs of all steps. A loop then does the part that must
wait for the step before: a product with the recurrent weights, and the cell's elementwise work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.control import loop
from anyshape.library.creation import full
from anyshape.library.manipulation import flip, permute_dims, stack
from anyshape.library.scalars import clamp
from anyshape.library.slicing import row
from anyshape.library.value import Value

Element: TypeAlias = Callable[[Dim, Dim], Expr]
"""A value for each item of the batch and each hidden unit."""
Gates: TypeAlias = Callable[[int, Dim, Dim], Expr]
"""The same for each gate."""
Rounding: TypeAlias = Callable[[Value], Value]


class Step(NamedTuple):
    """What a cell is written with, at one time and in one direction."""

    direction: int
    weights: te.Tensor
    biases: te.Tensor | None
    peepholes: te.Tensor | None
    from_input: Gates
    time: Dim
    lengths: te.Tensor | None
    rounded: Rounding | None

    def update(self, state: te.Tensor, new: Element) -> Value:
        """Computes the next value of a state, for the items whose sequences are still running."""

        def element(b: Dim, j: Dim) -> Expr:
            return _if_running(self.lengths, self.time, b, new(b, j), state[b, j])

        return build.compute("state", te.compute(state.shape, element))

    def from_state(self, state: te.Tensor, gates: range) -> Gates:
        """Multiplies `state` by the recurrent weights of some gates, and adds their biases."""
        (batch, hidden), weights, biases = state.shape, self.weights, self.biases
        if self.rounded:
            state = build.tensor(self.rounded(build.compute("state", state)))

        def element(b: Dim, column: Dim) -> Expr:
            own, row = self.direction, gates.start * hidden + column
            total = te.reduce("sum", [hidden], lambda *k: state[b, *k] * weights[own, row, *k])
            return total + biases[own, weights.shape[1] + row] if biases else total

        product = te.compute([batch, len(gates) * hidden], element)
        made = build.tensor(build.compute("recur", product))
        return lambda gate, b, j: made[b, gates.index(gate) * hidden + j]


@dataclass(frozen=True)
class Cell:
    """The plain RNN's cell, which the others refine. A layer has one for each direction."""

    gates: ClassVar[int] = 1
    states: ClassVar[int] = 1
    activations: Sequence[Callable[[Expr], Expr]]
    """That of the gates, and then those of the candidate and the output, if the cell has them."""
    backwards: bool = False
    clip: float | None = None

    def activated(self, function: int, x: Expr) -> Expr:
        limit = self.clip
        return self.activations[function](x if limit is None else clamp(x, -limit, limit))

    def step(self, step: Step, h: te.Tensor, *_: te.Tensor) -> list[Value]:
        recurrent = step.from_state(h, range(1))

        def hidden(b: Dim, j: Dim) -> Expr:
            return self.activated(0, step.from_input(0, b, j) + recurrent(0, b, j))

        return [step.update(h, hidden)]


@dataclass(frozen=True)
class GruCell(Cell):
    gates: ClassVar[int] = 3
    reset_after: bool = True
    """Whether the reset gate scales the recurrent product, or else the state ahead of it."""

    def step(self, step: Step, h: te.Tensor, *_: te.Tensor) -> list[Value]:
        update_gate, reset_gate, candidate = range(3)
        recurrent = step.from_state(h, range(3 if self.reset_after else 2))

        def gate(number: int, b: Dim, j: Dim) -> Expr:
            return self.activated(0, step.from_input(number, b, j) + recurrent(number, b, j))

        def remembered(b: Dim, j: Dim) -> Expr:
            scaled = recurrent(candidate, b, j) if self.reset_after else h[b, j]
            return gate(reset_gate, b, j) * scaled

        memory: Element = remembered
        if not self.reset_after:
            reset = build.tensor(build.compute("reset", te.compute(h.shape, remembered)))
            memory = partial(step.from_state(reset, range(2, 3)), candidate)

        def hidden(b: Dim, j: Dim) -> Expr:
            new = self.activated(1, step.from_input(candidate, b, j) + memory(b, j))
            kept = gate(update_gate, b, j)
            return (1 - kept) * new + kept * h[b, j]

        return [step.update(h, hidden)]


@dataclass(frozen=True)
class LstmCell(Cell):
    gates: ClassVar[int] = 4
    states: ClassVar[int] = 2
    coupled: bool = False
    """Whether it forgets as much as the input gate admits."""

    def step(self, step: Step, h: te.Tensor, *others: te.Tensor) -> list[Value]:
        input_gate, output_gate, forget_gate, candidate = range(4)
        (c,), recurrent = others, step.from_state(h, range(4))

        def gate(number: int, seen: te.Tensor, b: Dim, j: Dim) -> Expr:
            total = step.from_input(number, b, j) + recurrent(number, b, j)
            if step.peepholes:
                total += step.peepholes[step.direction, number * h.shape[1] + j] * seen[b, j]
            return self.activated(0, total)

        def cell(b: Dim, j: Dim) -> Expr:
            admitted = gate(input_gate, c, b, j)
            kept = 1 - admitted if self.coupled else gate(forget_gate, c, b, j)
            new = self.activated(1, step.from_input(candidate, b, j) + recurrent(candidate, b, j))
            return kept * c[b, j] + admitted * new

        seen = build.tensor(next_cell := step.update(c, cell))

        def hidden(b: Dim, j: Dim) -> Expr:
            return gate(output_gate, seen, b, j) * self.activations[2](seen[b, j])

        return [step.update(h, hidden), next_cell]


def recurrent(
    cells: Sequence[Cell],
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    initial: Sequence[Value | None] = (None, None),
    peepholes: Value | None = None,
    *,
    batch_first: bool = False,
    all_steps: bool = True,
    rounded: Rounding | None = None,
) -> list[Value | None]:
    """Runs each of `cells` over `x`, which is `[steps, batch, features]` unless `batch_first`.

    The input weights `w`, the recurrent weights `r`, the biases of both and the states have an axis
    for the cells, and gates lie in the order of the cell's `step`. It gives the hidden state of
    every step if `all_steps`, and then the final states. In a quantised layer, `x` and each
    state are `rounded` on their way into a product.
    """
    if len(x.shape) != 3 or len(r.shape) != 3:
        raise VerifyException("X and R must each have three axes")
    count, hidden = len(cells), build.facts.resolve(r.shape[2])
    steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    width = cells[0].gates * hidden
    state_shape = (batch, count, hidden) if batch_first else (count, batch, hidden)
    initial = initial[: cells[0].states]
    _check("W", w, [count, width, x.shape[2]], x.dtype)
    _check("R", r, [count, width, hidden], x.dtype)
    _check("B", biases, [count, 2 * width], x.dtype)
    _check("sequence_lens", lengths, [batch], DType.i32)
    for name, state in zip(("initial_h", "initial_c"), initial, strict=False):
        _check(name, state, state_shape, x.dtype)
    _check("P", peepholes, [count, 3 * hidden], x.dtype)
    if lengths:
        fits = (lengths >= 0) & (build.cast(lengths, DType.i64) <= steps)
        build.require_true(fits, "sequence_lens must be from 0 to the number of steps in X")
    bias, peeps, ends = (value and build.tensor(value) for value in (biases, peepholes, lengths))
    x = rounded(x) if rounded else x

    def run(direction: int, cell: Cell) -> tuple[list[Value], list[Value]]:
        projected = _project(build.tensor(x), build.tensor(w), bias, direction)

        def iterate(index: Dim, states: list[Value]) -> tuple[list[Value], list[Value]]:
            time = steps - 1 - index if cell.backwards else index

            def from_input(gate: int, b: Dim, j: Dim) -> Expr:
                return projected[*((b, time) if batch_first else (time, b)), gate * hidden + j]

            step = Step(direction, build.tensor(r), bias, peeps, from_input, time, ends, rounded)
            states = cell.step(step, *map(build.tensor, states))
            return states, states[:1] if all_steps else []

        zeros = full([batch, hidden], 0, x.dtype)
        first = [row(state, int(batch_first), direction) if state else zeros for state in initial]
        finals, rows = loop(steps, first, iterate, has_rows=all_steps)
        return finals, [flip(own, [0]) if cell.backwards else own for own in rows]

    def joined(parts: Sequence[Value], order: list[int]) -> Value:
        """Stacks the directions' steps or final states, with zeros for items that have ended."""
        y = build.tensor(stack(parts, axis=-3))

        def element(*at: Dim) -> Expr:
            time = at[0] if len(at) == 4 else Dim.of(0)
            return _if_running(ends, time, at[-2], y[at], te.const(0, y.dtype))

        masked = build.compute("mask", te.compute(y.shape, element) if ends else y)
        return permute_dims(masked, order) if batch_first else masked

    finals, rows = zip(*map(run, range(count), cells), strict=True)
    outputs = joined([own[0] for own in rows], [2, 0, 1, 3]) if all_steps else None
    return [outputs, *(joined(parts, [1, 0, 2]) for parts in zip(*finals, strict=True))]


def _if_running(lengths: te.Tensor | None, time: Dim, b: Dim, inside: Expr, beyond: Expr) -> Expr:
    if lengths is None:
        return inside
    is_running = call("lt", te.Index(time), te.cast(lengths[b], DType.i64))
    return call("select", is_running, inside, beyond)


def _check(what: str, value: Value | None, shape: Sequence[DimLike], dtype: DType) -> None:
    if value is not None:
        require_shape(what, value, shape)
        if value.dtype is not dtype:
            raise VerifyException(f"{what} holds {value.dtype}, not {dtype}")


def _project(x: te.Tensor, w: te.Tensor, biases: te.Tensor | None, direction: int) -> te.Tensor:
    """Computes the input's part of every gate at every step, with its bias."""

    def element(i: Dim, j: Dim, column: Dim) -> Expr:
        total = te.reduce("sum", x.shape[2:], lambda *k: x[i, j, *k] * w[direction, column, *k])
        return total + biases[direction, column] if biases else total

    return build.tensor(build.compute("project", te.compute([*x.shape[:2], w.shape[1]], element)))
