"""Types as users write them: `"f32[n, 2 * m]"`, `np.float32`, `"n % 8 == 0"`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from xdsl.parser import Parser

from anyshape.dialects.dim import ConditionsAttr, Dim, DimParser
from anyshape.dialects.dim.syntax import parse_text
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.errors import at_users_line, error

Spec: TypeAlias = "str | TensorType | tuple[Spec, ...] | Mapping[Any, Spec]"

_T = TypeVar("_T")
_TENSOR = re.compile(r"\s*(\w+)\s*(\[.*\])\s*", re.DOTALL)


def as_dtype(dtype: DTypeSpec) -> DType:
    """Takes NumPy's spellings and the IR's, but none on which the two disagree."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, str) and dtype in ("i1", "i8"):
        ours, numpys = DType[dtype].value, np.dtype(dtype).name
        raise error(
            f'"{dtype}" is {ours} in a type such as "{dtype}[n]", but {numpys} to NumPy; write'
            f' np.{ours} or "{ours}", or else "{numpys}"'
        )
    with at_users_line():
        return DType.of(dtype)


def parse_type(spec: Any) -> TensorType:
    if isinstance(spec, TensorType):
        return spec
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
    with at_users_line():
        return parse_text(text, parse)
