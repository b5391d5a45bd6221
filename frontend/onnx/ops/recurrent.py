"""RNN, GRU and LSTM, and the names of the activations that they may use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.relax.elementwise import sigmoid
from anyshape.dialects.te import Expr, call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library import activations
from anyshape.library.checks import require_shape
from anyshape.library.recurrent import Cell, GruCell, LstmCell, Rounding, recurrent
from anyshape.library.value import Value

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_DEFAULTS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "relu": (partial(call, "maximum", 0), {}),
    "tanh": (partial(call, "tanh"), {}),
    "sigmoid": (sigmoid, {}),
    "affine": (activations.affine, {"alpha": 1, "beta": 0}),
    "scaledtanh": (activations.scaled_tanh, {"alpha": 1, "beta": 1}),
    "leakyrelu": (activations.leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (activations.thresholded_relu, {"alpha": 1}),
    "hardsigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (activations.elu, {"alpha": 1}),
    "softsign": (activations.softsign, {}),
    "softplus": (activations.softplus, {}),
}
"""Each with the defaults of its parameters."""


@converts(*_DEFAULTS, since=7)
def recurrent_layer(node: Node, rounded: Rounding | None = None) -> list[Value | None]:
    directions = _BACKWARDS[choice(node, "direction", _BACKWARDS, "forward")]
    make = {
        "RNN": Cell,
        "GRU": partial(GruCell, reset_after=node.get("linear_before_reset", False)),
        "LSTM": partial(LstmCell, coupled=node.get("input_forget", False)),
    }[node.op_type]
    pairs = zip(_activations(node, len(directions)), directions, strict=True)
    cells = [make(functions, backwards, node.get("clip")) for functions, backwards in pairs]
    (x, w, r), (b, lengths, h, c, p) = node.inputs[:3], map(node.optional, range(3, 8))
    require_shape("R", r, [None, None, node.get("hidden_size")])
    options = {"batch_first": node.get("layout", False), "all_steps": node.wants(0)}
    return recurrent(cells, x, w, r, b, lengths, (h, c), p, rounded=rounded, **options)


def _activations(node: Node, directions: int) -> list[list[Callable[[Expr], Expr]]]:
    """Reads each direction's. The listed alphas and betas go in order to those that take one."""
    count, listed = len(_DEFAULTS[node.op_type]), node.get("activations", ())
    names = [x.decode(errors="replace") for x in listed] or _DEFAULTS[node.op_type] * directions
    if len(names) < count * directions:
        raise VerifyException(f"each direction needs {count} activations")
    unused = {key: iter(node.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions: list[Callable[[Expr], Expr]] = []
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise VerifyException(f"there is no activation {name}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = {key: next(unused[key], default) for key, default in defaults.items()}
        functions.append(partial(function, **parameters))
    return [functions[d * count : (d + 1) * count] for d in range(directions)]
