"""Checks of a function's operands, made when compiling or else at each call."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.library.builder import build
from anyshape.library.value import Value


def require_shape(what: str, value: Value, shape: Sequence[DimLike | None]) -> None:
    """In `shape`, None is any size."""
    wanted = ", ".join("?" if size is None else str(size) for size in shape)
    reason = f"{what} has shape {format_dims(value.shape)}, expected [{wanted}]"
    if len(value.shape) != len(shape):
        raise VerifyException(reason)
    for actual, size in zip(value.shape, shape, strict=True):
        if size is not None:
            build.require(equal(actual, size), reason)


def shaped(what: str, value: Value, shape: Sequence[DimLike | None]) -> te.Tensor:
    """`value` for `te` to read, once it is sure to have `shape`."""
    require_shape(what, value, shape)
    return build.tensor(value)


def size_list(what: str, value: Value, count: int | None = None) -> list[Dim]:
    """A vector of sizes, which may arrive at run time."""
    require_shape(what, value, [count])
    if count is not None and value.shape[0] != count:
        value = build.match(value, [count])
    sizes = [build.facts.resolve(size) for size in value.dims(what, signed=False)]
    for size in sizes:
        build.require(at_most(0, size), f"{what} has a negative entry")
    return sizes


def one_number(what: str, value: Value, signed: bool = False) -> Dim:
    """The only element of an integer tensor, which may arrive at run time."""
    build.require(equal(value.type.count, 1), f"{what} must be one number")
    if value.type.count != 1:
        value = build.reshape(value, [])
    (number,) = value.dims(what, signed)
    if not signed:
        build.require(at_most(0, number), f"{what} is negative")
    return number


def one_of(what: str, given: str, options: Collection[str]) -> str:
    if given not in options:
        raise VerifyException(f"{what} is {given!r}, not one of {', '.join(options)}")
    return given


def not_below(what: str, number: int, least: int) -> int:
    if number < least:
        raise VerifyException(f"{what} must be at least {least}, but is {number}")
    return number


def known_rank(rank: int | None) -> int:
    """The rank that the caller gives for a result whose operands do not tell it."""
    if rank is None:
        raise VerifyException(
            "the result's rank depends on the call, and the model does not declare it; declare"
            " the result's shape, or give the list of sizes or axes a fixed length"
        )
    return rank


def must_hold(dtype: DType, number: float) -> None:
    """Only a float type may round a number. An integer type takes a float that is whole."""
    dtype.exactly(int(number) if number % 1 == 0 else number)
