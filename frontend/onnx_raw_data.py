"""Reads an ONNX file without its initializers' raw data, and notes where that lies.

Protobuf's own reader would hold all of it twice, and does not say where a field was. This
lies outside `onnx/` so that a session from the cache can use it without the importer and xDSL.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import IO

import onnx

_ROUTE = (
    onnx.ModelProto.GRAPH_FIELD_NUMBER,
    onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
)
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_VARINT_BITS = 70


class _IrregularError(Exception):
    """The bytes are no message, or one of a kind that ONNX does not write."""


def without_raw_data(file: IO[bytes]) -> tuple[bytes, list[range | None]]:
    """Gives a smaller model's bytes, and for each initializer where its data is in the file.

    What is irregular comes whole, for protobuf to judge.
    """
    size, places = file.seek(0, io.SEEK_END), list[range | None]()
    file.seek(0)
    try:
        return _message(file, size, _ROUTE, places), places
    except _IrregularError:
        file.seek(0)
        return file.read(), []


def _message(file: IO[bytes], end: int, route: Sequence[int], places: list[range | None]) -> bytes:
    """Copies the fields up to `end`, except for those that the numbers of `route` lead to."""
    parts: list[bytes] = []
    is_tensor = len(route) == 1
    if is_tensor:
        places.append(None)
    while (start := file.tell()) < end:
        tag = _varint(file)
        length = _payload_length(file, tag)
        payload = range(file.tell(), file.tell() + length)
        if payload.stop > end:
            raise _IrregularError
        if tag != route[0] << 3 | _LENGTH_DELIMITED:
            file.seek(start)
            parts.append(file.read(payload.stop - start))
        elif is_tensor:
            places[-1] = payload
            file.seek(payload.stop)
        else:
            inner = _message(file, payload.stop, route[1:], places)
            parts += _encoded(tag), _encoded(len(inner)), inner
    return b"".join(parts)


def _payload_length(file: IO[bytes], tag: int) -> int:
    """Reads the varint that follows a tag, if one does, and gives what is left of the field."""
    number, kind = tag >> 3, tag & 7
    if not number or kind not in (_VARINT, _LENGTH_DELIMITED, *_FIXED_SIZES):
        raise _IrregularError
    if kind in _FIXED_SIZES:
        return _FIXED_SIZES[kind]
    value = _varint(file)
    return value if kind == _LENGTH_DELIMITED else 0


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, _VARINT_BITS, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise _IrregularError


def _encoded(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
    )
