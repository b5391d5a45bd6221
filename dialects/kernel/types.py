"""The types of a kernel's values: scalars, vectors and flat buffers."""

from __future__ import annotations

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects.dtypes import DType
from anyshape.dialects.interning import Nominal

MAX_LANES = 4096
_UNPACKED = "_anyshape_dtype_and_lanes"


def value_type(dtype: DType, lanes: int) -> Attribute:
    """A scalar for one lane, and a vector for more."""
    return dtype.attribute if lanes == 1 else VectorType(dtype.attribute, [lanes])


def dtype_and_lanes(type: Attribute) -> tuple[DType, int]:
    # A type is slow to hash and to take apart, so the answer is kept on it.
    known = vars(type)
    if _UNPACKED not in known:
        known[_UNPACKED] = _unpacked(type)
    return known[_UNPACKED]


def _unpacked(type: Attribute) -> tuple[DType, int]:
    if isa(type, VectorType):
        require(type.element_count() <= MAX_LANES, f"a vector has at most {MAX_LANES} lanes")
        return DType.of(type.element_type), type.element_count()
    return DType.of(type), 1


def require(holds: bool, message: str) -> None:
    if not holds:
        raise VerifyException(message)


@irdl_attr_definition
class BufferType(Data[tuple[DType, bool]], TypeAttribute, metaclass=Nominal):
    """`!kernel.buffer<f32>` or `!kernel.buffer<f32, readonly>`: the address of some elements."""

    name = "kernel.buffer"

    @property
    def dtype(self) -> DType:
        return self.data[0]

    @property
    def readonly(self) -> bool:
        return self.data[1]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[DType, bool]:
        with parser.in_angle_brackets():
            dtype = DType.parse(parser)
            return dtype, bool(
                parser.parse_optional_punctuation(",") and parser.parse_keyword("readonly")
            )

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.dtype}{', readonly' if self.readonly else ''}>")


def buffer_type(value: SSAValue) -> BufferType:
    assert isinstance(value.type, BufferType)
    return value.type
