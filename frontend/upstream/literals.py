"""Upstream's element types, dense literals and affine maps, from text and to our own terms.

xDSL's parser makes an object of every number, keeps resources in a table of the whole process, and
takes the hexadecimal form of a float for an integer. Weights are therefore read here.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import (
    BytesAttr,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerType,
    Signedness,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute, Data
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
    AffineSymExpr,
)
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.parser.affine_parser import AffineParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa
from xdsl.utils.mlir_lexer import MLIRToken

from anyshape.dialects.dtypes import DType
from anyshape.dialects.lexer import TextParser

_T = TypeVar("_T")

_MOST_REPEATS = 4096
"""One number that stands for more elements is stored once."""
_ALIGNMENT_BYTES = 4
"""A resource's blob starts with its alignment."""
_SPACE = re.compile(r"(?:\s|//[^\n]*)*+")
_NUMBERS = re.compile(r"(?:[^>/]++|//[^\n]*+)*+")
_NUMBER = re.compile(r"[^\s,\[\]]+")
_FLOAT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?|-?inf|nan")
_BLOB = re.compile(_SPACE.pattern + r'(?:([\w$.-]+)|"([^"]*)")\s*:\s*"')
_SKIPPED = re.compile(r'(?:[^"#/]++|"[^"]*+"|//[^\n]*+|#(?!-\}))*+#-\}')
_KINDS = {
    "*": AffineBinaryOpKind.Mul,
    "floordiv": AffineBinaryOpKind.FloorDiv,
    "ceildiv": AffineBinaryOpKind.CeilDiv,
    "mod": AffineBinaryOpKind.Mod,
}


class _Keyword(Data[str]):
    """`#linalg.type_fn<cast_signed>`"""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        with parser.in_angle_brackets():
            return parser.parse_identifier()

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


KEYWORD_ATTRIBUTES: list[type[Attribute]] = [
    irdl_attr_definition(type(name, (_Keyword,), {"name": f"linalg.{name}"}))
    for name in ("type_fn", "unary_fn", "binary_fn", "elementwise_kind")
]


def dtype_of(type: Attribute) -> DType:
    """The element type of a tensor or a scalar. An `index` is an i64."""
    element = type.element_type if isa(type, TensorType) else type
    if isinstance(element, IndexType):
        return DType.i64
    if isa(element, IntegerType) and element.signedness.data is Signedness.SIGNED:
        element = IntegerType(element.width.data)
    return DType.of(element)


def elements_of(attribute: DenseIntOrFPElementsAttr) -> NDArray[Any]:
    """A flat array, which has one element if that stands for all."""
    dtype, data = dtype_of(attribute.get_element_type()), attribute.data.data
    if dtype is DType.i1:
        return np.frombuffer(data, np.uint8) != 0
    return np.frombuffer(data, dtype.numpy)


def evaluated(
    map: AffineMap,
    operands: Sequence[_T],
    number: Callable[[int], _T],
    apply: Callable[[str, _T, _T], _T],
) -> list[_T]:
    """The map's results. `apply` does "add", "mul", "floordiv", "ceildiv" and "mod"."""
    if len(operands) != map.num_dims + map.num_symbols:
        raise VerifyException(f"the map {map} does not take {len(operands)} indices")

    def value(x: AffineExpr) -> _T:
        if isinstance(x, AffineBinaryOpExpr):
            return apply(x.kind.name.lower(), value(x.lhs), value(x.rhs))
        if isinstance(x, AffineConstantExpr):
            return number(x.value)
        assert isinstance(x, AffineDimExpr | AffineSymExpr)
        first = map.num_dims if isinstance(x, AffineSymExpr) else 0
        return operands[first + x.position]

    return [value(result) for result in map.results]


class _SemiAffineParser(AffineParser):
    """Also reads products and quotients of symbols."""

    def _create_binop_expr(self, lhs: AffineExpr, rhs: AffineExpr, binop: MLIRToken) -> AffineExpr:
        if binop.text in _KINDS:
            return AffineBinaryOpExpr(_KINDS[binop.text], lhs, rhs)
        if binop.text == "-":
            rhs = AffineBinaryOpExpr(AffineBinaryOpKind.Mul, rhs, AffineConstantExpr(-1))
        return AffineBinaryOpExpr(AffineBinaryOpKind.Add, lhs, rhs)


class LiteralParser(TextParser):
    """Reads `dense<...>` and `dense_resource<...>` alike as a `DenseIntOrFPElementsAttr`."""

    @property
    def text(self) -> str:
        return self.lexer.input.content

    def parse_affine_map(self) -> AffineMap:
        return _SemiAffineParser(self._parser_state).parse_affine_map()

    def _parse_builtin_dense_attr(self) -> DenseIntOrFPElementsAttr:
        text, start = self.text, self.pos
        if not text.startswith("<", start):
            self.raise_error("expected '<'")
        first = _end_of(_SPACE, text, start + 1)
        is_hex = text.startswith('"', first)
        end = text.find('"', first + 1) + 1 if is_hex else _end_of(_NUMBERS, text, first)
        if end == 0:
            self.raise_error("this string is not closed", start)
        self._resume_from(end)
        type, dtype, count = self._parse_literal_type()
        try:
            if is_hex:
                data = _unpacked(_from_hex(text, first + 1, end - 1), dtype, count)
            else:
                data = _from_numbers(text[first:end], type.get_shape(), dtype)
        except (ValueError, OverflowError) as error:
            self.raise_error(f"this is no literal of {type}: {error}", start)
        if len(data) == dtype.size and count <= _MOST_REPEATS:
            data *= count
        elif len(data) != dtype.size:
            self._check_length(data, type, dtype.size * count, start)
        return DenseIntOrFPElementsAttr(type, BytesAttr(data))

    def _parse_builtin_dense_resource_attr(self) -> Any:
        start = self.pos
        self.parse_punctuation("<")
        name = self.parse_optional_identifier_or_str_literal()
        type, dtype, count = self._parse_literal_type()
        if name not in self._blobs:
            self.raise_error(f"the file does not hold the resource {name}", start)
        try:
            data = _from_hex(self.text, *self._blobs[name], skipped=_ALIGNMENT_BYTES)
        except ValueError as error:
            self.raise_error(f"cannot read the resource {name}: {error}", start)
        self._check_length(data, type, dtype.size * count, start)
        return DenseIntOrFPElementsAttr(type, BytesAttr(data))

    def _parse_file_metadata_dictionary(self) -> None:
        """Skips the resources, which were read where they are used."""
        if (match := _SKIPPED.match(self.text, self.pos + len("{-#"))) is None:
            self.raise_error("this section is not closed")
        self._resume_from(match.end())

    @cached_property
    def _blobs(self) -> dict[str | None, tuple[int, int]]:
        """Where the string of each resource starts and ends."""
        text, blobs = self.text, dict[str | None, tuple[int, int]]()
        section = re.compile(r"\bbuiltin\s*:\s*\{").search(text, max(text.rfind("{-#"), 0))
        position = section.end() if section else len(text)
        while (entry := _BLOB.match(text, position)) and (end := text.find('"', entry.end())) > 0:
            blobs[entry[1] or entry[2]] = entry.end(), end
            position = _end_of(_SPACE, text, end + 1) + len(",")
        return blobs

    def _parse_literal_type(self) -> tuple[Any, DType, int]:
        self.parse_punctuation(">")
        self.parse_punctuation(":")
        start, type = self.pos, self.parse_type()
        if not isa(type, TensorType | VectorType) or min(type.get_shape(), default=0) < 0:
            self.raise_error(f"a literal is a tensor of fixed shape, not {type}", start)
        return type, dtype_of(type.get_element_type()), math.prod(type.get_shape())

    def _check_length(self, data: bytes, type: Attribute, length: int, start: int) -> None:
        if len(data) != length:
            self.raise_error(f"{type} takes {length} bytes, not {len(data)}", start)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _from_hex(text: str, start: int, end: int, skipped: int = 0) -> bytes:
    if not text.startswith("0x", start):
        raise ValueError("a string of bytes starts with 0x")
    return bytes.fromhex(text[start + len("0x") + 2 * skipped : end])


def _unpacked(data: bytes, dtype: DType, count: int) -> bytes:
    """Some versions of MLIR pack eight booleans into a byte."""
    if dtype is not DType.i1 or len(data) == count:
        return data
    if data in (b"\x00", b"\xff") or len(data) != -(-count // 8):
        return data
    return np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little").tobytes()


def _from_numbers(text: str, shape: Sequence[int], dtype: DType) -> bytes:
    text = re.sub(r"-\s+", "-", re.sub(r"//[^\n]*", "", text))
    nesting = "".join(_NUMBER.sub("0", text).split())
    if math.prod(shape) == 0 and not nesting.strip("[],"):
        return b""
    if nesting != "0" and (math.prod(shape) > len(text) or nesting != _nesting_of(shape)):
        raise ValueError("it has another shape")
    words = _NUMBER.findall(text)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            numbers = np.array([_float(word) for word in words]).astype(dtype.numpy)
        bits = numbers.view(f"u{dtype.size}")
        for position in (i for i, word in enumerate(words) if word.startswith("0x")):
            bits[position] = int(words[position], 16)
        return numbers.tobytes()
    width = 1 if dtype is DType.i1 else 8 * dtype.size
    return np.array([_integer(word, width) for word in words], f"u{dtype.size}").tobytes()


def _nesting_of(shape: Sequence[int]) -> str:
    nesting = "0"
    for size in reversed(shape):
        nesting = f"[{','.join([nesting] * size)}]"
    return nesting


def _float(word: str) -> float:
    """The hexadecimal form gives the bits, which the caller fills in."""
    if not (word.startswith("0x") or _FLOAT.fullmatch(word)):
        raise ValueError(f"{word} is not a number")
    return 0.0 if word.startswith("0x") else float(word)


def _integer(word: str, width: int) -> int:
    """An integer has no sign of its own, so it may be written either way."""
    if width == 1 and word in ("true", "false"):
        return word == "true"
    if not re.fullmatch(r"-?([0-9]+|0x[0-9a-fA-F]+)", word):
        raise ValueError(f"{word} is not an integer")
    if not -(2 ** (width - 1)) <= (number := int(word, 16 if "x" in word else 10)) < 2**width:
        raise ValueError(f"{word} does not fit")
    return number % 2**width
