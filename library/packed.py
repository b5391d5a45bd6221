"""Integers of 2, 4 or 8 bits that are packed into bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, ceil_div, flat_index, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.types import Dims
from anyshape.library.broadcasting import Reader, resolved
from anyshape.library.builder import build
from anyshape.library.checks import shaped
from anyshape.library.value import Value


@dataclass(frozen=True)
class Packed:
    """A tensor whose elements fill `data`, each byte from its lowest bits.

    The leading axes of `data` are those of `shape`. Its last axis holds all the others in row-major
    order, and may end in padding. So bytes of `[4, 16]` hold a `[4, 31]` of 4 bits, as do 62 bytes.
    """

    data: Value
    shape: Dims
    bits: int
    signed: bool = False

    @property
    def dtype(self) -> DType:
        """The type of its elements when they are unpacked."""
        return DType.i8 if self.signed else DType.ui8


def per_byte(bits: int) -> int:
    if bits not in (2, 4, 8):
        raise VerifyException(f"bits is {bits}, not one of 2, 4, 8")
    return 8 // bits


def element_reader(x: Value | Packed) -> Reader:
    """Reads the elements of a tensor, whether or not they are packed."""
    if isinstance(x, Value):
        return build.tensor(x).__getitem__
    count, leading = per_byte(x.bits), len(x.data.shape) - 1
    if x.data.dtype is not DType.ui8 or not 0 <= leading <= len(x.shape):
        raise VerifyException(f"{x.data.type} cannot hold packed integers of {len(x.shape)} axes")
    data = shaped("the packed data", x.data, [*x.shape[:leading], None])
    row = resolved(x.shape[leading:])
    build.require(at_most(ceil_div(product(row), count), data.shape[-1]), "too few packed bytes")

    def element(at: Sequence[Dim]) -> Expr:
        position = flat_index(at[leading:], row)
        byte = data[*at[:leading], position // count]
        if count == 1:
            return te.cast(byte, x.dtype)
        shift = te.cast(te.Index(position % count * x.bits), DType.ui8)
        field = call("and", call("shr", byte, shift), 2**x.bits - 1)
        sign = 2 ** (x.bits - 1)
        return te.cast(call("xor", field, sign), DType.i8) - sign if x.signed else field

    return element


def unpack(x: Value | Packed) -> Value:
    """Gives each element a byte of its own."""
    if isinstance(x, Value):
        return x
    read = element_reader(x)
    return build.compute("unpack", te.compute(resolved(x.shape), lambda *at: read(at)))
