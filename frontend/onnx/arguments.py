"""A node's attributes, checked as they are read."""

from __future__ import annotations

from collections.abc import Collection
from typing import TypeVar

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.tensors import UnsupportedError, element_type
from anyshape.library.checks import not_below, one_of

_T = TypeVar("_T")


def choice(node: Node, name: str, options: Collection[str], default: str = "") -> str:
    """A string attribute, which has to be one of `options`."""
    return one_of(name, node.get(name) or default, options)


def supported(node: Node, name: str, *values: _T) -> _T:
    """An attribute of which we implement only some `values`."""
    if (value := node.get(name)) not in values:
        raise UnsupportedError(f"{name} = {value!r} is not supported")
    return value


def integer(node: Node, name: str, least: int, default: int | None = None) -> int:
    """An attribute. If it is left out and has no `default`, it is the least that is allowed."""
    return not_below(name, node.get(name, least if default is None else default), least)


def named_type(node: Node, name: str, default: DType) -> DType:
    """An attribute that names an element type. 0 is the same as leaving it out."""
    code = node.attributes.get(name)
    return element_type(code) if code else default


def float_type(node: Node, name: str, default: DType) -> DType:
    if not (dtype := named_type(node, name, default)).is_float:
        raise VerifyException(f"{name} must be a float type, not {dtype}")
    return dtype
