"""Activation functions, which are told apart by their values: each has too many spellings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from anyshape.analysis.idioms.reader import MOST_STEPS, TOLERANCE, Idiom, Reader
from anyshape.dialects import te

_Values: TypeAlias = NDArray[Any]

_erf = np.vectorize(math.erf)

_PRIMITIVES: dict[str, Callable[..., _Values]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": _erf,
    "sqrt": np.sqrt,
    "lt": np.less,
    "le": np.less_equal,
    "select": np.where,
}

ACTIVATIONS: dict[str, Callable[[_Values], _Values]] = {
    "relu": lambda x: np.maximum(x, 0),
    "clip": lambda x: np.clip(x, 0, 6),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    # The approximation with tanh is within the tolerance of this.
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "softplus": lambda x: np.logaddexp(x, 0),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}

_POSITIVE = np.array([0, 0.05, 0.3, 0.7, 1.2, 1.9, 2.7, 3.6, 5, 7, 12, 40, 300, 1e30])
_SAMPLES = np.concatenate([-_POSITIVE, _POSITIVE])
_MAY_OVERFLOW = np.abs(_SAMPLES) == _POSITIVE[-1]
_EXPECTED = np.array([function(_SAMPLES) for function in ACTIVATIONS.values()])
_ALLOWED = TOLERANCE * np.maximum(np.abs(_EXPECTED), 0.5)


class _NotAFunctionError(Exception):
    """The expression depends on more than the one value, or has a step of no activation."""


def find_activation(node: te.Expr, reader: Reader) -> Idiom | None:
    """Finds the earliest value of which `node` is an activation."""
    for x in reversed(_possible_inputs(node, reader)):
        try:
            with np.errstate(all="ignore"):
                values = _evaluate(node, reader, {reader.definition(x): _SAMPLES}, MOST_STEPS)
                is_close = np.abs(values - _EXPECTED) <= _ALLOWED
        except _NotAFunctionError:
            continue
        matches = (is_close | (_MAY_OVERFLOW & ~np.isfinite(values))).all(axis=1)
        for name, is_match in zip(ACTIVATIONS, matches, strict=True):
            if is_match:
                return Idiom(name, (x,))
    return None


def _possible_inputs(node: te.Expr, reader: Reader) -> list[te.Expr]:
    """Lists one path down from `node`. The input is on every path, so any will do."""
    path: list[te.Expr] = []
    while len(path) < MOST_STEPS and isinstance(call := reader.definition(node), te.Call):
        varying = [arg for arg in call.args if not _is_constant(arg, reader)]
        if not varying or call.primitive not in _PRIMITIVES:
            break
        node = varying[0]
        path.append(node)
    return path


def _is_constant(node: te.Expr, reader: Reader) -> bool:
    found = reader.definition(node)
    leaves = (part for part in found.walk() if not part.children)
    return all(isinstance(leaf, te.Const) for leaf in leaves)


def _evaluate(node: te.Expr, reader: Reader, known: dict[te.Expr, _Values], steps: int) -> _Values:
    node = reader.definition(node)
    if node not in known:
        match node:
            case te.Const(value=value):
                known[node] = np.full_like(_SAMPLES, value)
            case te.Call(primitive, args) if steps and _is_real_arithmetic(node):
                operands = [_evaluate(arg, reader, known, steps - 1) for arg in args]
                known[node] = _PRIMITIVES[primitive](*operands).astype(float)
            case _:
                raise _NotAFunctionError
    return known[node]


def _is_real_arithmetic(call: te.Call) -> bool:
    """Integers wrap and round, but compare as real numbers do."""
    compares = call.primitive in ("maximum", "minimum", "lt", "le", "select")
    return call.primitive in _PRIMITIVES and (call.dtype.is_float or compares)
