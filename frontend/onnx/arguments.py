"""A node's attributes and inputs, checked as they are read."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.tensors import element_type
from anyshape.frontend.onnx.values import Value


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


def require_shape(node: Node, what: str, value: Value, shape: Sequence[DimLike | None]) -> None:
    """In `shape`, None is any size."""
    wanted = ", ".join("?" if size is None else str(size) for size in shape)
    reason = f"{what} has shape {format_dims(value.shape)}, expected [{wanted}]"
    if len(value.shape) != len(shape):
        raise VerifyException(reason)
    for actual, size in zip(value.shape, shape, strict=True):
        if size is not None:
            node.build.require(equal(actual, size), reason)


def shaped(node: Node, what: str, value: Value, shape: Sequence[DimLike | None]) -> te.Tensor:
    """`value` for `te` to read, once it is sure to have `shape`."""
    require_shape(node, what, value, shape)
    return node.build.tensor(value)


def size_list(node: Node, what: str, value: Value, count: int | None = None) -> list[Dim]:
    """A vector of sizes, which may arrive at run time."""
    require_shape(node, what, value, [count])
    if count is not None and value.shape[0] != count:
        value = node.build.match(value, [count])
    sizes = [node.build.rules.facts.resolve(size) for size in value.dims(what, signed=False)]
    for size in sizes:
        node.build.require(at_most(0, size), f"{what} has a negative entry")
    return sizes


def one_number(node: Node, what: str, value: Value, signed: bool = False) -> Dim:
    """The only element of an integer tensor, which may arrive at run time."""
    node.build.require(equal(value.type.count, 1), f"{what} must be one number")
    if value.type.count != 1:
        value = node.build.reshape(value, [])
    (number,) = value.dims(what, signed)
    if not signed:
        node.build.require(at_most(0, number), f"{what} is negative")
    return number
