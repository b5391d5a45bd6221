"""A node's attributes, checked as they are read."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.tensors import element_type


def choice(node: Node, name: str, options: Collection[str], default: str = "") -> str:
    """A string attribute, which has to be one of `options`."""
    given = node.attributes.get(name, b"").decode(errors="replace") or default
    if given not in options:
        raise VerifyException(f"{name} is {given!r}, not one of {', '.join(options)}")
    return given


def integer(node: Node, name: str, least: int, default: int | None = None) -> int:
    """An attribute. If it is left out and has no `default`, it is the least that is allowed."""
    number: int = node.attributes.get(name, least if default is None else default)
    if number < least:
        raise VerifyException(f"{name} must be at least {least}, but is {number}")
    return number


def integers(node: Node, name: str, count: int, least: int) -> list[int]:
    """A list attribute. If it is left out, each entry is the least that is allowed."""
    numbers: list[int] = node.attributes.get(name) or [least] * count
    if len(numbers) != count:
        raise VerifyException(f"{name} has {len(numbers)} entries, expected {count}")
    if any(number < least for number in numbers):
        raise VerifyException(f"{name} must be at least {least}, but is {numbers}")
    return numbers


def named_type(node: Node, name: str, default: DType) -> DType:
    """An attribute that names an element type. 0 is the same as leaving it out."""
    code = node.attributes.get(name)
    return element_type(code) if code else default


def float_type(node: Node, name: str, default: DType) -> DType:
    if not (dtype := named_type(node, name, default)).is_float:
        raise VerifyException(f"{name} must be a float type, not {dtype}")
    return dtype
