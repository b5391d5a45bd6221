"""Reads the plain Python values that users pass: lists, integers, names and functions."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

from anyshape.frontend.python.errors import error
from anyshape.runtime.errors import CompileError


def fields_of(item: Any) -> list[Any] | None:
    """The items of a tuple or a list, and None for anything else."""
    return list(item) if isinstance(item, tuple | list | range) else None  # pyright: ignore[reportUnknownArgumentType]


def one_or_many(item: Any) -> list[Any]:
    return [item] if (fields := fields_of(item)) is None else fields


def leaves_of(item: Any) -> list[Any]:
    fields = fields_of(item)
    return [item] if fields is None else [leaf for field in fields for leaf in leaves_of(field)]


def kind_of(value: object) -> str:
    """`a list`, for messages."""
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def integer(value: Any, what: str) -> int:
    """An argument that has to be known while tracing, such as an axis."""
    try:
        return operator.index(value)
    except (TypeError, CompileError):
        raise error(f"{what} must be a constant integer, not {value!r}") from None


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise error(f"a name is a string, not {kind_of(name)}")
    return name


def signature_of(fn: Any) -> inspect.Signature:
    if not callable(fn):
        raise error(f"anyshape.function decorates a function, not {kind_of(fn)}")
    try:
        return inspect.signature(fn)
    except ValueError:
        raise error(f"the parameters of {fn!r} cannot be read; wrap it in a lambda") from None


def number(value: Any, what: str) -> float:
    """An argument that has to be known while tracing, such as an epsilon."""
    try:
        return float(value if hasattr(value, "__float__") else None)  # pyright: ignore[reportArgumentType]
    except (TypeError, CompileError):
        raise error(f"{what} must be a constant number, not {kind_of(value)}") from None


def parameter_names(
    fn: Callable[..., Any], count: int, mismatch: Callable[[str], str]
) -> list[str]:
    """Those that take `count` arguments by position. For `*rest` they are `*rest0`, `*rest1`, ...

    If `fn` takes another number, `mismatch` makes the message from its signature.
    """
    signature = signature_of(fn)
    try:
        signature.bind(*range(count))
    except TypeError:
        raise error(mismatch(str(signature))) from None
    return positional_names(signature, count, marker="*")


def positional_names(signature: inspect.Signature, count: int, marker: str = "") -> list[str]:
    """Names the first `count` arguments. Those in `*rest` are numbered, behind the `marker`."""
    parameters = signature.parameters.values()
    named = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "")
    return named[:count] + [f"{marker}{rest}{position}" for position in range(count - len(named))]
