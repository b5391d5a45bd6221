"""Elementwise functions, besides those that are a `Value`'s operators."""

from __future__ import annotations

from anyshape.library.builder import build
from anyshape.library.value import Operand, Value


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    return build.elementwise("select", condition, then, otherwise)


def maximum(a: Operand, b: Operand) -> Value:
    return build.elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return build.elementwise("minimum", a, b)
