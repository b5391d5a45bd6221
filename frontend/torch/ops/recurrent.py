"""Recurrent layers, as loops. torch's own definitions would unroll them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.dialects.te import call
from anyshape.frontend.torch.node import Node, converts
from anyshape.frontend.torch.ops.random import dropout
from anyshape.library import slicing
from anyshape.library.builder import build
from anyshape.library.manipulation import concat, permute_dims, stack
from anyshape.library.recurrent import Cell, GruCell, LstmCell, recurrent
from anyshape.library.value import Value

_TANH = partial(call, "tanh")
_KINDS = {
    "aten.rnn_tanh.input": (Cell, [_TANH], [0]),
    "aten.rnn_relu.input": (Cell, [lambda x: call("maximum", x, 0)], [0]),
    "aten.gru.input": (GruCell, [sigmoid, _TANH], [1, 0, 2]),
    "aten.lstm.input": (LstmCell, [sigmoid, _TANH, _TANH], [0, 3, 1, 2]),
}
"""The cell, its activations, and where torch has each of the cell's gates."""


def _is_plain(given: dict[str, Any]) -> bool:
    """Tells whether it has no projection."""
    cells = given["num_layers"] * (1 + given["bidirectional"])
    return len(given["params"]) == cells * (4 if given["has_biases"] else 2)


@converts("rnn_tanh.input rnn_relu.input gru.input lstm.input", when=_is_plain)
def _layers(node: Node, x: Value, states: Any, weights: Sequence[Value], *_: Any) -> list[Value]:
    kind, activations, gates = _KINDS[str(node.source.target)]
    cells = [kind(activations, backwards) for backwards in (False, True)]
    cells = cells[: 1 + node.get("bidirectional")]
    states = [
        node.computed(state) for state in (states if isinstance(states, Sequence) else [states])
    ]
    each, count = 4 if node.get("has_biases") else 2, len(cells)

    def stacked(layer: int, position: int) -> Value:
        """Joins one of the weights of each direction, with its gates in the cell's order."""
        own = weights[layer * count * each + position :: each][:count]
        parts = (slicing.split(node.computed(weight), len(gates)) for weight in own)
        return stack([concat([split[gate] for gate in gates]) for split in parts])

    swapped = partial(permute_dims, axes=[1, 0, 2] if node.get("batch_first") else [0, 1, 2])
    x, finals = swapped(node.computed(x)), list[Any]()
    for layer in range(node.get("num_layers")):
        if layer and node.get("train") and node.get("dropout"):
            # Each layer's result has the shape of the op's.
            x = swapped(dropout(node, swapped(x), node.get("dropout"), True)[0])
        w, r, *biases = (stacked(layer, position) for position in range(each))
        initial = [build.slice(state, 0, layer * count, (layer + 1) * count) for state in states]
        y, *last = recurrent(cells, x, w, r, concat(biases, 1) if biases else None, initial=initial)
        assert y is not None
        x = build.reshape(permute_dims(y, [0, 2, 1, 3]), [*x.shape[:2], count * y.shape[3]])
        finals.append(last)
    return [swapped(x), *(concat(parts) for parts in zip(*finals, strict=True))]
