"""What one step of each recurrent op computes, and the activations that it may use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.node import Node
from anyshape.library.activations import (
    elu,
    hard_sigmoid,
    leaky_relu,
    softplus,
    softsign,
    thresholded_relu,
)
from anyshape.library.builder import build
from anyshape.library.scalars import clamp
from anyshape.library.value import Value

Activation: TypeAlias = Callable[[Expr], Expr]
Element: TypeAlias = Callable[[Dim, Dim], Expr]
"""A value for each item of the batch and each hidden unit."""


def _affine(x: Expr, alpha: float, beta: float) -> Expr:
    return x * alpha + beta


def _scaled_tanh(x: Expr, alpha: float, beta: float) -> Expr:
    return call("tanh", x * beta) * alpha


_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "relu": (partial(call, "maximum", 0), {}),
    "tanh": (partial(call, "tanh"), {}),
    "sigmoid": (sigmoid, {}),
    "affine": (_affine, {"alpha": 1, "beta": 0}),
    "scaledtanh": (_scaled_tanh, {"alpha": 1, "beta": 1}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (thresholded_relu, {"alpha": 1}),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (elu, {"alpha": 1}),
    "softsign": (softsign, {}),
    "softplus": (softplus, {}),
}
"""Each with the defaults of its parameters."""


def activations(node: Node, cell: Cell, directions: int) -> list[list[Activation]]:
    """Those of each direction. The listed alphas and betas go in turn to those that take one."""
    count, listed = len(cell.activations), node.attributes.get("activations", ())
    names = [name.decode(errors="replace") for name in listed] or cell.activations * directions
    if len(names) < count * directions:
        raise VerifyException(f"each direction needs {count} activations")
    unused = {key: iter(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise VerifyException(f"there is no activation {name}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(unused[key], default) for key, default in defaults.items()}
        functions.append(partial(function, **parameters))
    return [functions[d * count : (d + 1) * count] for d in range(directions)]


@dataclass(frozen=True)
class Step:
    """What a cell is written with, at one time and in one direction."""

    node: Node
    given: Mapping[str, te.Tensor]
    direction: int
    activations: list[Activation]
    shape: tuple[Dim, Dim]
    """Of a state: the batch, and the hidden size."""
    projected: Callable[[Dim, Dim], Expr]
    """The input's part of the gates, which lie side by side."""
    unless_ended: Callable[[Dim, Expr, Expr], Expr]
    """The first value for an item whose sequence is still running, and otherwise the second."""

    def from_input(self, gate: int, b: Dim, j: Dim) -> Expr:
        return self.projected(b, gate * self.shape[1] + j)

    def from_state(self, state: te.Tensor, gates: range) -> Callable[[int, Dim, Dim], Expr]:
        """The product of `state` and the recurrent weights of some gates, with their biases."""
        (batch, hidden), weights, biases = self.shape, self.given["R"], self.given.get("B")

        def element(b: Dim, column: Dim) -> Expr:
            row = gates.start * hidden + column

            def term(k: Dim) -> Expr:
                return state[b, k] * weights[self.direction, row, k]

            total = te.reduce("sum", [hidden], term)
            return total + biases[self.direction, weights.shape[1] + row] if biases else total

        product = te.compute([batch, len(gates) * hidden], element)
        made = build.tensor(build.compute("recur", product))
        return lambda gate, b, j: made[b, gates.index(gate) * hidden + j]

    def activated(self, function: int, x: Expr) -> Expr:
        limit = self.node.attributes.get("clip")
        return self.activations[function](x if limit is None else clamp(x, -limit, limit))

    def compute(self, element: Element, name: str) -> Value:
        return build.compute(name, te.compute(self.shape, element))

    def update(self, state: te.Tensor, element: Element, name: str) -> Value:
        return self.compute(lambda b, j: self.unless_ended(b, element(b, j), state[b, j]), name)


def _rnn(step: Step, h: te.Tensor) -> list[Value]:
    recurrent = step.from_state(h, range(1))

    def hidden(b: Dim, j: Dim) -> Expr:
        return step.activated(0, step.from_input(0, b, j) + recurrent(0, b, j))

    return [step.update(h, hidden, "hidden")]


def _gru(step: Step, h: te.Tensor) -> list[Value]:
    update_gate, reset_gate, candidate = range(3)
    resets_late = step.node.attributes.get("linear_before_reset")
    recurrent = step.from_state(h, range(3 if resets_late else 2))

    def gate(number: int, b: Dim, j: Dim) -> Expr:
        return step.activated(0, step.from_input(number, b, j) + recurrent(number, b, j))

    def remembered(b: Dim, j: Dim) -> Expr:
        return gate(reset_gate, b, j) * (recurrent(candidate, b, j) if resets_late else h[b, j])

    memory: Element = remembered
    if not resets_late:
        reset = build.tensor(step.compute(remembered, "reset"))
        memory = partial(step.from_state(reset, range(2, 3)), candidate)

    def hidden(b: Dim, j: Dim) -> Expr:
        new = step.activated(1, step.from_input(candidate, b, j) + memory(b, j))
        kept = gate(update_gate, b, j)
        return (1 - kept) * new + kept * h[b, j]

    return [step.update(h, hidden, "hidden")]


def _lstm(step: Step, h: te.Tensor, c: te.Tensor) -> list[Value]:
    input_gate, output_gate, forget_gate, candidate = range(4)
    recurrent, peepholes = step.from_state(h, range(4)), step.given.get("P")

    def gate(number: int, seen: te.Tensor, b: Dim, j: Dim) -> Expr:
        total = step.from_input(number, b, j) + recurrent(number, b, j)
        if peepholes:
            total += peepholes[step.direction, number * step.shape[1] + j] * seen[b, j]
        return step.activated(0, total)

    def cell(b: Dim, j: Dim) -> Expr:
        admitted = gate(input_gate, c, b, j)
        is_coupled = step.node.attributes.get("input_forget")
        kept = 1 - admitted if is_coupled else gate(forget_gate, c, b, j)
        new = step.activated(1, step.from_input(candidate, b, j) + recurrent(candidate, b, j))
        return kept * c[b, j] + admitted * new

    next_cell = step.update(c, cell, "cell")
    seen = build.tensor(next_cell)

    def hidden(b: Dim, j: Dim) -> Expr:
        return gate(output_gate, seen, b, j) * step.activations[2](seen[b, j])

    return [step.update(h, hidden, "hidden"), next_cell]


@dataclass(frozen=True)
class Cell:
    gates: int
    states: tuple[str, ...]
    """The input that each starts from. The hidden state is first."""
    activations: tuple[str, ...]
    step: Callable[..., list[Value]]


CELLS = {
    "RNN": Cell(1, ("initial_h",), ("Tanh",), _rnn),
    "GRU": Cell(3, ("initial_h",), ("Sigmoid", "Tanh"), _gru),
    "LSTM": Cell(4, ("initial_h", "initial_c"), ("Sigmoid", "Tanh", "Tanh"), _lstm),
}
