"""RNN, GRU and LSTM.

For each direction one product projects the inputs of all steps. A loop then does the part that must
wait for the step before: a product with the recurrent weights, and the cell's elementwise work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.ops.cells import CELLS, Activation, Cell, Step, activations
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.control import loop
from anyshape.library.scalars import between
from anyshape.library.value import Value

_RUNS_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


@converts(*CELLS, since=7)
def _recurrent(node: Node) -> list[Value | None]:
    directions = _RUNS_BACKWARDS[choice(node, "direction", _RUNS_BACKWARDS, "forward")]
    layer = _Layer.of(node, CELLS[node.op_type], directions)
    functions = activations(node, layer.cell, len(directions))
    finals, rows = zip(*(layer.run(d, functions[d]) for d in range(len(directions))), strict=True)
    states = enumerate(zip(*finals, strict=True), 1)
    return [
        layer.outputs([each[0] for each in rows]) if node.wants(0) else None,
        *(layer.final_state(parts) if node.wants(position) else None for position, parts in states),
    ]


@dataclass(frozen=True)
class _Layer:
    node: Node
    cell: Cell
    backwards: list[bool]
    given: dict[str, te.Tensor]
    steps: Dim
    batch: Dim
    hidden: Dim

    @staticmethod
    def of(node: Node, cell: Cell, backwards: list[bool]) -> _Layer:
        values = {name: x for name, x in zip(_INPUTS, node.given, strict=False) if x is not None}
        if any(len(values[name].shape) != 3 for name in ("X", "R")):
            raise VerifyException("X and R must each have three axes")
        x, count, batch_first = values["X"], len(backwards), node.attributes.get("layout")
        steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
        hidden = Dim.of(node.attributes.get("hidden_size", values["R"].shape[2]))
        state = (batch, count, hidden) if batch_first else (count, batch, hidden)
        shapes = {
            "X": x.shape,
            "W": (count, cell.gates * hidden, x.shape[2]),
            "R": (count, cell.gates * hidden, hidden),
            "B": (count, 2 * cell.gates * hidden),
            "sequence_lens": (batch,),
            "initial_h": state,
            "initial_c": state,
            "P": (count, 3 * hidden),
        }
        for name, value in values.items():
            require_shape(name, value, shapes[name])
            if value.dtype is not (dtype := DType.i32 if name == "sequence_lens" else x.dtype):
                raise VerifyException(f"{name} holds {value.dtype}, not {dtype}")
        if "sequence_lens" in values:
            _require_lengths(node, values["sequence_lens"], steps)
        given = {name: build.tensor(value) for name, value in values.items()}
        sizes = map(build.facts.resolve, (steps, batch, hidden))
        return _Layer(node, cell, backwards, given, *sizes)

    def run(self, direction: int, functions: list[Activation]) -> tuple[list[Value], list[Value]]:
        """The final states, and the hidden state of each turn if the outputs are wanted."""
        projected = self._projected(direction)

        def turn(number: Dim, states: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            time = self.steps - 1 - number if self.backwards[direction] else number
            step = Step(
                self.node,
                self.given,
                direction,
                functions,
                shape=(self.batch, self.hidden),
                projected=lambda b, column: projected[time, b, column],
                unless_ended=partial(self._within_length, time),
            )
            states = self.cell.step(step, *map(build.tensor, states))
            return states, states[:1] if self.node.wants(0) else []

        initial = [self._initial(name, direction) for name in self.cell.states]
        return loop(self.steps, initial, turn, has_rows=self.node.wants(0))

    def outputs(self, rows: Sequence[Value]) -> Value:
        """Y, from what each direction gave turn by turn."""
        count = len(rows)
        is_plain = "sequence_lens" not in self.given and not self.node.attributes.get("layout")
        if is_plain and self.backwards == [False]:
            return build.reshape(rows[0], [self.steps, 1, self.batch, self.hidden])
        tensors = list(map(build.tensor, rows))

        def element(time: Dim, direction: Dim, b: Dim, j: Dim) -> Expr:
            turns = (self.steps - 1 - time if flag else time for flag in self.backwards)
            value = _by_direction(
                direction, [x[turn, b, j] for x, turn in zip(tensors, turns, strict=True)]
            )
            return self._within_length(time, b, value, te.const(0, value.dtype))

        outputs = te.compute((self.steps, count, self.batch, self.hidden), element, "outputs")
        return build.compute("outputs", self._by_layout(outputs, (2, 0, 1, 3)))

    def final_state(self, parts: Sequence[Value]) -> Value:
        tensors = list(map(build.tensor, parts))

        def element(direction: Dim, b: Dim, j: Dim) -> Expr:
            value = _by_direction(direction, [x[b, j] for x in tensors])
            return self._within_length(Dim.of(0), b, value, te.const(0, value.dtype))

        state = te.compute((len(parts), self.batch, self.hidden), element, "state")
        return build.compute("state", self._by_layout(state, (1, 0, 2)))

    def _projected(self, direction: int) -> te.Tensor:
        """The input's part of every gate, with its bias, as `[steps, batch, gates * hidden]`."""
        x, weights, biases = self.given["X"], self.given["W"], self.given.get("B")

        def element(first: Dim, second: Dim, column: Dim) -> Expr:
            def term(k: Dim) -> Expr:
                return x[first, second, k] * weights[direction, column, k]

            total = te.reduce("sum", x.shape[2:], term)
            return total + biases[direction, column] if biases else total

        shape = (*x.shape[:2], self.cell.gates * self.hidden)
        projected = build.tensor(self._compute(shape, element, "project"))
        return self._by_layout(projected, (1, 0, 2))

    def _by_layout(self, x: te.Tensor, order: Sequence[int]) -> te.Tensor:
        """`x`, with its axes in that order if the model has the batch first."""
        if not self.node.attributes.get("layout"):
            return x
        inverse = [order.index(axis) for axis in range(len(order))]
        return te.compute([x.shape[i] for i in order], lambda *at: x[[at[i] for i in inverse]])

    def _initial(self, name: str, direction: int) -> Value:
        def element(b: Dim, j: Dim) -> Expr:
            if name not in self.given:
                return te.const(0, self.given["X"].dtype)
            return self._by_layout(self.given[name], (1, 0, 2))[direction, b, j]

        return self._compute((self.batch, self.hidden), element, "initial")

    def _within_length(self, time: Dim, b: Dim, inside: Expr, beyond: Expr) -> Expr:
        """`inside` if the sequence of item `b` goes on at `time`, and otherwise `beyond`."""
        if (lengths := self.given.get("sequence_lens")) is None:
            return inside
        goes_on = call("lt", te.Index(time), te.cast(lengths[b], DType.i64))
        return call("select", goes_on, inside, beyond)

    def _compute(
        self, shape: Sequence[Dim | int], element: Callable[..., Expr], name: str
    ) -> Value:
        return build.compute(name, te.compute(shape, element))


def _require_lengths(node: Node, given: Value, steps: Dim) -> None:
    lengths = build.tensor(given)

    def fits(b: Dim) -> Expr:
        return between(te.cast(lengths[b], DType.i64), 0, te.Index(steps))

    truth = build.compute("fits", te.compute(lengths.shape, fits))
    build.require_true(truth, "sequence_lens must be from 0 to the number of steps in X")


def _by_direction(direction: Dim, values: Sequence[Expr]) -> Expr:
    return values[0] if len(values) == 1 else te.When(at_most(direction, 0), *values)
