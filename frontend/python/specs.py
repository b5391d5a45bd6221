"""Types as users write them: `"f32[n, 2 * m]"`, `np.float32`, `"n % 8 == 0"`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from anyshape.dialects.dim import ConditionsAttr, Dim, DimParser
from anyshape.dialects.dtypes import DType
from anyshape.dialects.lexer import TextParser
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.errors import at_users_line, error

Spec: TypeAlias = "str | tuple[Spec, ...]"

_T = TypeVar("_T")
_TENSOR = re.compile(r"\s*(\w+)\s*(\[.*\])\s*", re.DOTALL)


def as_dtype(dtype: DTypeLike | DType) -> DType:
    """Takes NumPy's spellings and the IR's, but none on which the two disagree."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, str) and dtype in ("i1", "i8"):
        ours, numpys = DType[dtype].value, np.dtype(dtype).name
        raise error(
            f'"{dtype}" is {ours} in a type such as "{dtype}[n]", but {numpys} to NumPy; write'
            f' np.{ours} or "{ours}", or else "{numpys}"'
        )
    if isinstance(dtype, str) and dtype in DType.__members__:
        return DType[dtype]
    # NumPy would read "u8" as eight bytes too.
    if not (isinstance(dtype, str) and re.fullmatch(r"[a-z]\d+", dtype)):
        try:
            return DType(np.dtype(dtype).name)
        except (TypeError, ValueError, SyntaxError):  # NumPy evaluates a leading count.
            pass
    names = ", ".join(map(str, DType))
    raise error(f"the element type {dtype} is not supported; use one of {names}")


def parse_type(spec: Any) -> TensorType:
    match = _TENSOR.fullmatch(spec) if isinstance(spec, str) else None
    if match is None:
        raise error(f'{spec!r} is not a tensor type; write one like "f32[n, 4]", or "f32[]"')
    is_unranked = match[2][1:-1].strip() == "*"
    dims = None if is_unranked else _parse(match[2], lambda p: DimParser(p).dims(True))
    with at_users_line():
        return TensorType.of(dims, as_dtype(DType.__members__.get(match[1], match[1])))


def parse_dim(text: str) -> Dim:
    if _TENSOR.fullmatch(text):
        raise error(f'{text!r} is a type, but a shape is expected; pass its sizes, as in ("k", 4)')
    return _parse(text, lambda parser: DimParser(parser).dim(allow_unknown=True))


def parse_conditions(text: Any) -> ConditionsAttr:
    if not isinstance(text, str):
        raise error(f'where is a string such as "n <= 512 and n % 8 == 0", not {text!r}')
    return _parse(text, ConditionsAttr.parse_infix)


def _parse(text: str, parse: Callable[[Parser], _T]) -> _T:
    source = text.replace("//", " floordiv ").replace("%", " mod ").strip()
    try:
        parser = TextParser(Context(), source)
        result = parse(parser)
        if parser.pos < len(source):
            parser.raise_error(f"unexpected {source[parser.pos :]!r}")
    except ParseError as problem:
        raise error(f"cannot read {text!r}: {problem.msg}") from None
    return result
