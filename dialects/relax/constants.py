"""Constant tensors. Their bytes are little-endian and in row-major order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from xdsl.dialect_interfaces.constant_materialization import ConstantMaterializationInterface
from xdsl.dialects.builtin import IntAttr
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, prop_def, result_def, traits_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import ConstantLike
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import format_dims
from anyshape.dialects.dtypes import DType, parse_number
from anyshape.dialects.relax.effects import FunctionalOp
from anyshape.dialects.types import TensorType
from anyshape.runtime.artifact import FileSlice

MAX_UNSTORED_BYTES = 1 << 28
"""The most that a compile makes of a constant which its source does not spell out."""
_MOST_PRINTED_AS_NUMBERS = 64


@irdl_attr_definition
class BytesAttr(Data[bytes]):
    """`#relax.bytes<"0x0000803F">`. Unlike `dense`, it keeps every float bit for bit."""

    name = "relax.bytes"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> bytes:
        with parser.in_angle_brackets():
            start = parser.pos
            try:
                return bytes.fromhex(parser.parse_str_literal().removeprefix("0x"))
            except ValueError:
                parser.raise_error("expected pairs of hexadecimal digits", start)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f'<"0x{self.data.hex().upper()}">')


@irdl_attr_definition
class FileAttr(Data[FileSlice]):
    """`#relax.file<"weights.bin", 4096, 1024>`: path, offset and length. No pass reads it."""

    name = "relax.file"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> FileSlice:
        def natural() -> int:
            parser.parse_punctuation(",")
            return parser.parse_integer(allow_boolean=False, allow_negative=False)

        with parser.in_angle_brackets():
            # A path need not be UTF-8, and then its literal is one of bytes.
            raw = parser.parse_optional_bytes_literal()
            path = raw.decode(errors="surrogateescape") if raw else parser.parse_str_literal()
            return FileSlice(path, natural(), natural())

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_bytes_literal(self.data.path.encode(errors="surrogateescape"))
            printer.print_string(f", {self.data.offset}, {self.data.length}")


@irdl_op_definition
class ConstantOp(FunctionalOp, HasFolderInterface):
    """A tensor of fixed shape, in one of four forms.

    relax.constant [1.0, -inf] : T                  the elements in a flat list; or one for all
    relax.constant bytes<"0x0000803F"> : T
    relax.constant file<"weights.bin", 0, 4> : T
    relax.constant initialized 3 : T                a result of the module's initializer
    """

    name = "relax.constant"
    ROLE: ClassVar[str] = "const"

    value = prop_def(BytesAttr | FileAttr | IntAttr)
    result = result_def(TensorType)

    traits = traits_def(ConstantLike())

    def __init__(self, value: BytesAttr | FileAttr | IntAttr, type: Attribute) -> None:
        Operation.__init__(self, properties={"value": value}, result_types=[type])

    @staticmethod
    def of(array: NDArray[Any]) -> ConstantOp:
        return ConstantOp(*ConstantOp.value_and_type(array))

    @staticmethod
    def value_and_type(array: NDArray[Any]) -> tuple[BytesAttr, TensorType]:
        dtype = _dtype_of(array.dtype)
        data = BytesAttr(array.astype(dtype.numpy, copy=False).tobytes())
        return data, TensorType.of(array.shape, dtype)

    @property
    def elements(self) -> NDArray[Any] | None:
        """The elements as a flat array, if the op holds them itself."""
        if not isinstance(self.value, BytesAttr):
            return None
        return np.frombuffer(self.value.data, self.result.type.dtype.numpy)

    def fold(self) -> Sequence[Attribute]:
        return [self.value]

    def verify_(self) -> None:
        size = _count(self.result.type) * self.result.type.dtype.size
        if isinstance(self.value, IntAttr):
            return
        data = self.value.data
        length = data.length if isinstance(data, FileSlice) else len(data)
        if length != size:
            raise VerifyException(f"{self.result.type} takes {size} bytes, not {length}")
        if self.result.type.dtype is DType.i1 and isinstance(data, bytes) and data.strip(b"\0\1"):
            raise VerifyException("a boolean is the byte 0 or 1")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        match parser.parse_optional_keyword_in(("bytes", "file", "initialized")):
            case "bytes":
                value = BytesAttr(BytesAttr.parse_parameter(parser))
            case "file":
                value = FileAttr(FileAttr.parse_parameter(parser))
            case "initialized":
                value = IntAttr(parser.parse_integer(allow_boolean=False, allow_negative=False))
            case _:
                return cls._parse_elements(parser)
        parser.parse_punctuation(":")
        return cls(value, parser.parse_type())

    @classmethod
    def _parse_elements(cls, parser: Parser) -> Self:
        start = parser.pos
        square = parser.Delimiter.SQUARE
        listed = parser.parse_optional_comma_separated_list(square, lambda: parse_number(parser))
        numbers = [parse_number(parser)] if listed is None else listed
        parser.parse_punctuation(":")
        type = parser.parse_type()
        try:
            if not isinstance(type, TensorType):
                raise VerifyException(f"a constant is a tensor, not {type}")
            if listed is not None and len(listed) != _count(type):
                raise VerifyException(f"{type} has {_count(type)} elements, not {len(listed)}")
            if listed is None and _count(type) * type.dtype.size > MAX_UNSTORED_BYTES:
                raise VerifyException(
                    f"one number stands for at most {MAX_UNSTORED_BYTES >> 20} MiB; make a scalar,"
                    " and relax.expand it"
                )
            data = np.array([type.dtype.exactly(n) for n in numbers], type.dtype.numpy).tobytes()
            return cls(BytesAttr(data * _count(type) if listed is None else data), type)
        except VerifyException as error:
            parser.raise_error(str(error), start)

    def print(self, printer: Printer) -> None:
        elements, type = self.elements, self.result.type
        if isinstance(self.value, IntAttr):
            printer.print_string(f" initialized {self.value.data}")
        elif elements is not None and _prints_exactly(elements):
            numbers = [type.dtype.literal(element) for element in elements]
            printer.print_string(f" {format_dims(numbers) if type.rank else numbers[0]}")
        else:
            printer.print_string(" " + self.value.name.removeprefix("relax."))
            self.value.print_parameter(printer)
        printer.print_string(f" : {type}")


class ConstantMaterializer(ConstantMaterializationInterface):
    """Makes the op for what a folder gives as an attribute."""

    def materialize_constant(self, value: Attribute, type: Attribute) -> ConstantOp | None:
        return ConstantOp(value, type) if isinstance(value, BytesAttr | FileAttr) else None


@lru_cache(64)
def _dtype_of(dtype: np.dtype[Any]) -> DType:
    return DType(dtype.name)


def _count(type: TensorType) -> int:
    if any(dim.constant is None for dim in type.shape):
        raise VerifyException(f"a constant has a fixed shape, unlike {type}")
    return math.prod(dim.offset for dim in type.shape)


def _prints_exactly(elements: NDArray[Any]) -> bool:
    """A NaN's sign and payload have no spelling."""
    if elements.size > _MOST_PRINTED_AS_NUMBERS:
        return False
    plain = [math.nan if element != element else element for element in elements.tolist()]
    return np.array(plain, elements.dtype).tobytes() == elements.tobytes()
