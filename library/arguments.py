"""Holds what other packages pass to the library to its annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Condition, Dim
from anyshape.dialects.te import Expr
from anyshape.library.builder import build
from anyshape.library.value import Value

_P = ParamSpec("_P")
_R = TypeVar("_R")

_ALIASES = {
    "Value": Value,
    "Dim": Dim,
    "DimSpec": Dim | int | str,
    "Operand": Value | Dim | float,
    "DTypeSpec": object,
}
"""The aliases that are written as text. An element type has an error of its own."""
_TAKES: dict[object, Any] = {float: int | float, bool: int, Dim: Dim | str}
_WORDS: dict[object, str] = {
    Value: "a tensor",
    Dim: "a size",
    Condition: "a condition from ir.at_most or ir.equal",
    float: "a number",
    int: "an integer",
    bool: "True or False",
    str: "text",
    Callable: "a function",
}


def checked(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Names an argument of the wrong kind, or a keyword that `function` would ignore.

    An `SSAValue` becomes a `Value`, and NumPy's numbers become Python's.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        hints = _hints(function)
        bound = signature.bind(*map(_plain, args), **{k: _plain(x) for k, x in kwargs.items()})
        for name, given in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                _check_keywords(function, given, get_type_hints(*get_args(hints[name])))
            elif name in hints:
                for item in given if parameter.kind is parameter.VAR_POSITIONAL else [given]:
                    _check(function, name, item, hints[name])
        return function(*bound.args, **bound.kwargs)

    return call


@cache
def _hints(function: Callable[..., object]) -> dict[str, Any]:
    hints = get_type_hints(function, localns=_ALIASES)
    # A function of one element also takes a whole tensor.
    return hints | {"x": Value | Expr} if hints.get("x") is Expr else hints


def _plain(x: Any) -> Any:
    if isinstance(x, SSAValue):
        return build.value(x)  # pyright: ignore[reportUnknownArgumentType]
    if type(x) in (list, tuple):
        return type(x)(map(_plain, x))
    is_listed = type(x) is np.ndarray and np.ndim(x) == 1 and np.asarray(x).dtype.kind == "i"
    return np.asarray(x).tolist() if is_listed or issubclass(type(x), np.generic) else x


def _check_keywords(
    function: Callable[..., object], given: dict[str, object], hints: dict[str, Any]
) -> None:
    for name, item in given.items():
        if name not in hints:
            known = ", ".join(hints)
            raise VerifyException(f"{function.__name__} has no keyword {name}; it has {known}")
        _check(function, name, item, hints[name])


def _check(function: Callable[..., object], name: str, given: object, hint: Any) -> None:
    if not _fits(given, hint):
        wanted = _described(hint)
        advice = "; make one with ir.constant" if wanted == _WORDS[Value] else ""
        raise VerifyException(
            f"{name} of {function.__name__}: expected {wanted}, not {given!r:.80}{advice}"
        )


def _options(hint: Any) -> Sequence[Any]:
    if isinstance(hint, TypeVar):
        return hint.__constraints__
    if get_origin(hint) in (Union, UnionType):
        return [option for part in get_args(hint) for option in _options(part)]
    return [hint]


def _fits(given: Any, hint: Any) -> bool:
    def fits(option: Any) -> bool:
        kind: Any = get_origin(option) or option
        if kind in (Sequence, tuple):
            is_list = isinstance(given, Sequence) and not isinstance(given, str)
            return is_list and all(_fits(item, get_args(option)[0]) for item in given)  # pyright: ignore[reportUnknownVariableType]
        return isinstance(given, _TAKES.get(kind, kind))

    return any(map(fits, _options(hint)))


def _described(hint: Any) -> str:
    options = [option for option in _options(hint) if option not in (NoneType, Expr)]
    if Dim in options:
        options = [option for option in options if option not in (int, str)]

    def word(option: Any) -> str:
        kind = get_origin(option) or option
        if kind in (Sequence, Iterable, tuple):
            return f"a list with {_described(get_args(option)[0])} for each item"
        return _WORDS.get(kind) or f"a {kind.__name__}"

    return " or ".join(map(word, options))
