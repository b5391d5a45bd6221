"""Element types. In the IR they are MLIR's scalar types; `iN` is signed and `i1` is a boolean.

f16 and bf16 are storage types: an operation on them is done in f32, and rounded to nearest even.
"""

from __future__ import annotations

import math
import re
import struct
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import IntegerType, Signedness, bf16, f16, f32, f64
from xdsl.ir import Attribute
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from anyshape.runtime.artifact import numpy_dtype

DTypeSpec: TypeAlias = "DType | Attribute | DTypeLike"
"""An element type as users may write it: xDSL's `f32`, "f32", or `np.float32`."""

_FLOATS = {"float16": f16, "bfloat16": bf16, "float32": f32, "float64": f64}


class DType(Enum):
    """The member's name is its spelling in the IR, and its value is NumPy's."""

    i1 = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    ui8 = "uint8"
    ui16 = "uint16"
    ui32 = "uint32"
    ui64 = "uint64"
    f16 = "float16"
    bf16 = "bfloat16"
    f32 = "float32"
    f64 = "float64"

    # That of an `Enum` is written in Python.
    __hash__ = object.__hash__

    def __init__(self, numpy_name: str) -> None:
        alike = np.dtype(numpy_name.replace("bfloat", "float"))
        self.kind, self.size = alike.kind, alike.itemsize
        self.is_float = self.kind == "f"
        self.is_half = self.is_float and self.size == 2
        self.attribute: Attribute
        if self.is_float:
            self.attribute = _FLOATS[numpy_name]
        else:
            sign = Signedness.UNSIGNED if self.kind == "u" else Signedness.SIGNLESS
            self.attribute = IntegerType(1 if self.kind == "b" else self.size * 8, sign)

    @staticmethod
    def of(spec: DTypeSpec) -> DType:
        """A short name is the IR's, so "i8" is one byte, whereas NumPy would make it eight."""
        if isinstance(spec, DType):
            return spec
        if isinstance(spec, Attribute):
            found = _BY_ATTRIBUTE.get(spec)
        elif isinstance(spec, str) and re.fullmatch(r"(?:[a-z]|ui|bf)\d+", spec):
            found = DType.__members__.get(spec)
        else:
            found = _from_numpy(spec)
        if found is None:
            raise VerifyException(_unsupported(spec))
        return found

    @staticmethod
    def parse(parser: AttrParser) -> DType:
        start = parser.pos
        attribute = parser.parse_type()
        return _BY_ATTRIBUTE.get(attribute) or parser.raise_error(_unsupported(attribute), start)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return numpy_dtype("bfloat16" if self is DType.bf16 else self.value)

    @property
    def computed(self) -> DType:
        """The type in which its arithmetic is done."""
        return DType.f32 if self.is_half else self

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_float:
            return -np.inf, np.inf
        return (0, 1) if self.kind == "b" else (np.iinfo(self.numpy).min, np.iinfo(self.numpy).max)

    def literal(self, value: float) -> str:
        """The shortest text that `parse_number` reads back as `value`."""
        if self.kind == "b":
            return "true" if value else "false"
        if math.isnan(value) and (bits := struct.pack(">d", value)) != struct.pack(">d", math.nan):
            # Its sign and payload, as those of an f64.
            return f"nan(0x{bits.hex().upper()})"
        text = str(self.numpy.type(value))
        if self.is_float and math.isfinite(value):
            held = self.rounded(value)
            # NumPy's text is long for bf16. Read by way of an f64, any may round to a neighbour.
            if self is DType.bf16 or self.rounded(float(text)) != held:
                candidates = (float(f"{held:.{digits}e}") for digits in range(17))
                text = str(next(number for number in candidates if self.rounded(number) == held))
        # MLIR's lexer wants a point in every float.
        return text.replace("e", ".0e") if "e" in text and "." not in text else text

    def exactly(self, value: float) -> float:
        """`value` as this type holds it. Only a float type may round."""
        low, high = self.limits
        if not self.is_float and (isinstance(value, float) or not low <= value <= high):
            raise VerifyException(f"{value} is not a value of {self}")
        return self.rounded(value)

    def rounded(self, value: float) -> float:
        """`value` as this type holds it."""
        if self is DType.i64 and type(value) is int and abs(value) < 2**63:
            return value
        with np.errstate(over="ignore"):
            # ml_dtypes takes no integer of more than 64 bits.
            return self.numpy.type(float(value) if self.is_half else value).item()

    def __str__(self) -> str:
        return self.name


_BY_ATTRIBUTE = {dtype.attribute: dtype for dtype in DType}


def _from_numpy(spec: Any) -> DType | None:
    if isinstance(spec, str) and spec == "bfloat16":
        return DType.bf16  # NumPy knows it only once ml_dtypes is imported.
    try:
        return None if spec is None else DType(np.dtype(spec).name)
    except (TypeError, ValueError, SyntaxError):  # NumPy evaluates a leading count.
        return None


_WORDS: dict[str, float] = {"true": True, "false": False, "inf": np.inf, "nan": np.nan}


def parse_optional_number(parser: AttrParser) -> float | None:
    word = parser.parse_optional_keyword_in(_WORDS)
    if word == "nan" and parser.parse_optional_punctuation("("):
        return _parse_nan_bits(parser)
    return _WORDS[word] if word else parser.parse_optional_number()


def _parse_nan_bits(parser: AttrParser) -> float:
    start = parser.pos
    bits = parser.parse_integer(allow_boolean=False, allow_negative=False)
    if bits >= 2**64 or not math.isnan(value := struct.unpack(">d", bits.to_bytes(8))[0]):
        parser.raise_error("expected the 64 bits of a NaN", start)
    parser.parse_punctuation(")")
    return value


def parse_number(parser: AttrParser) -> float:
    is_negative = parser.parse_optional_punctuation("-")
    value = parser.expect(lambda: parse_optional_number(parser), "expected a number")
    return -value if is_negative else value


def _unsupported(spec: object) -> str:
    return f"the element type {spec} is not supported; use one of {', '.join(map(str, DType))}"
