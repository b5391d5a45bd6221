"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.helper
import onnx.numpy_helper
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.library.packed import Packed, per_byte
from anyshape.library.value import MOST_EVALUATED, Array, Value
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError

_ONNX_NAMES = {DType.f32: "FLOAT", DType.f64: "DOUBLE"}
_CODES: dict[str, int] = {
    dtype.value: onnx.TensorProto.DataType.Value(_ONNX_NAMES.get(dtype) or dtype.value.upper())
    for dtype in DType
}
"""By NumPy's names. onnx's own table needs ml_dtypes, and before 1.19 lacks its bfloat16."""
_DTYPES = {code: DType(name) for name, code in _CODES.items()}
_PLAIN_FIELDS = {
    DType.f32: "float_data",
    DType.f64: "double_data",
    DType.i32: "int32_data",
    DType.i64: "int64_data",
}
"""Where a tensor without raw data lists its elements just as they are."""
_MOST_DENSE_BYTES = 1 << 30

SUB_BYTE_TYPES = {
    code: (int(name[-1]), name.startswith("INT"))
    for name, code in onnx.TensorProto.DataType.items()
    if name in ("INT2", "UINT2", "INT4", "UINT4")
}
"""By their codes: the bits, and whether they are signed. Older releases of onnx lack some."""


def numpy_type_code(dtype: np.dtype[Any]) -> int:
    return _CODES.get(dtype.name) or int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@dataclass(eq=False, kw_only=True)
class SubByte(Value):
    """Integers that are narrower than their `dtype`. `sub_byte.py` says which ops take them."""

    elements: Value | Packed
    bits: int

    @staticmethod
    def holding(elements: Value | Packed, bits: int) -> SubByte:
        type = relax.TensorType.of(elements.shape, elements.dtype)
        return SubByte(type, elements=elements, bits=bits)

    @property
    def name(self) -> str:
        return f"int{self.bits}" if self.dtype.kind == "i" else f"uint{self.bits}"


def type_name(x: Value) -> str:
    return x.name if isinstance(x, SubByte) else str(x.dtype)


class UnsupportedError(CompileError):
    """The first op or type that is not supported. The importer goes on to list them all."""


def unsupported_type(code: int) -> str | None:
    """The name of an element type that ONNX has and the compiler does not."""
    if code == 0 or code in _DTYPES or code not in onnx.TensorProto.DataType.values():
        return None
    return onnx.TensorProto.DataType.Name(code).lower()


def element_type(code: int) -> DType:
    if name := unsupported_type(code):
        raise UnsupportedError(f"the element type {name} is not supported")
    if code not in _DTYPES:
        raise VerifyException(f"there is no element type number {code}")
    return _DTYPES[code]


def in_onnx_terms(message: str) -> str:
    """Writes the IR's tensor types as ONNX's text does, as in `float[n, 3]`."""
    names = {str(dtype): onnx.TensorProto.DataType.Name(code) for code, dtype in _DTYPES.items()}
    pattern = rf"!relax\.tensor<(\[.*?\]), ({'|'.join(names)})>"
    return re.sub(pattern, lambda match: names[match[2]].lower() + match[1], message)


def sparse_tensor(tensor: onnx.SparseTensorProto, model: Path | None) -> Value:
    values, indices = (
        _loaded(stored_tensor(part, model)) for part in (tensor.values, tensor.indices)
    )
    if math.prod(tensor.dims) * values.itemsize > _MOST_DENSE_BYTES:
        raise VerifyException(f"made dense, it would take more than {_MOST_DENSE_BYTES >> 20} MiB")
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        at = np.ravel_multi_index(indices.T, dense.shape) if indices.ndim == 2 else indices
        dense.reshape(-1)[at] = values
    except (ValueError, IndexError, TypeError) as error:
        raise VerifyException(f"its values and indices do not fit its shape: {error}") from None
    return Value.of(dense)


def embed(tensor: onnx.TensorProto, model: Path) -> None:
    """Moves a tensor's external data into the tensor."""
    tensor.raw_data = _loaded(_stored(tensor, _storage_type(tensor), model, None)).tobytes()
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def read_zero_points(value: Value) -> Value:
    """Reads one zero point for each channel from the file, if they turn out to be the same."""
    if not isinstance(value.constant, relax.FileAttr) or len(value.shape) != 1:
        return value
    array = _loaded(value)
    return Value.of(array) if (array == array[0]).all() else value


def _loaded(value: Value) -> Array:
    if not isinstance(value.constant, relax.FileAttr):
        assert value.array is not None
        return value.array
    return _read(value.constant.data, value.type)


def _read(raw: FileSlice, type: relax.TensorType) -> Array:
    """onnx's own reader refuses symbolic links, of which download caches are made."""
    elements = np.fromfile(raw.path, type.dtype.numpy, type.count.offset, offset=raw.offset)
    return elements.reshape([size.offset for size in type.shape])


def stored_weight(
    tensor: onnx.TensorProto, model: Path | None, raw: FileSlice | None = None
) -> Value:
    """Reads an initializer or a Constant, which unlike other tensors may be a `SubByte`."""
    if tensor.data_type not in SUB_BYTE_TYPES:
        return stored_tensor(tensor, model, raw)
    bits, signed = SUB_BYTE_TYPES[tensor.data_type]
    data = _stored(tensor, _storage_type(tensor), model, raw)
    return SubByte.holding(Packed(data, tuple(map(Dim.of, tensor.dims)), bits, signed), bits)


def stored_tensor(
    tensor: onnx.TensorProto, model: Path | None, raw: FileSlice | None = None
) -> Value:
    """`raw` is where the model's own file has the data. A large tensor stays a reference to it."""
    element_type(tensor.data_type)
    return _stored(tensor, _storage_type(tensor), model, raw)


def _storage_type(tensor: onnx.TensorProto) -> relax.TensorType:
    """The tensor's type, or that of its packed bytes, which keep its rows if those fill bytes."""
    if min(tensor.dims, default=0) < 0:
        raise VerifyException(f"its shape {list(tensor.dims)} has a negative size")
    if tensor.data_type not in SUB_BYTE_TYPES:
        return relax.TensorType.of(tensor.dims, element_type(tensor.data_type))
    count = per_byte(SUB_BYTE_TYPES[tensor.data_type][0])
    if tensor.dims and tensor.dims[-1] % count == 0:
        return relax.TensorType.of([*tensor.dims[:-1], tensor.dims[-1] // count], DType.ui8)
    return relax.TensorType.of([-(-math.prod(tensor.dims) // count)], DType.ui8)


def _stored(
    tensor: onnx.TensorProto, type: relax.TensorType, model: Path | None, raw: FileSlice | None
) -> Value:
    shape = [size.offset for size in type.shape]
    size = math.prod(shape) * type.dtype.size
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raw = _external_slice(tensor, model, size)
    if raw is not None and raw.length != size:
        raise VerifyException(f"it has {raw.length} bytes, but {type} takes {size}")
    if raw is not None and math.prod(shape) > MOST_EVALUATED:
        return Value(type, constant=relax.FileAttr(raw))
    try:
        if raw is not None:
            return Value.of(_read(raw, type))
        if tensor.data_type in SUB_BYTE_TYPES:
            data = tensor.raw_data or np.array(tensor.int32_data).astype(np.uint8).tobytes()
            return Value.of(np.frombuffer(data, np.uint8).reshape(shape))
        return Value.of(_elements(tensor, type.dtype).reshape(shape))
    except (ValueError, OSError) as error:
        raise VerifyException(f"its data does not fit {type}: {error}") from None


def _elements(tensor: onnx.TensorProto, dtype: DType) -> Array:
    """Reads the usual forms without onnx's help, which would import ml_dtypes."""
    if not tensor.HasField("segment"):
        if tensor.HasField("raw_data") and sys.byteorder == "little":
            return np.frombuffer(tensor.raw_data, dtype.numpy)
        if not tensor.HasField("raw_data") and dtype in _PLAIN_FIELDS:
            return np.array(getattr(tensor, _PLAIN_FIELDS[dtype]), dtype.numpy)
    return onnx.numpy_helper.to_array(tensor).view(dtype.numpy)


def external_path(model: Path, location: str) -> Path | None:
    """The file at `location`, or None if the model may not read it.

    With links followed, it must lie under the model's folder, or else a model from an archive could
    read any file into its outputs. In a download cache the model is a link too, and its real folder
    counts as well.
    """
    folder = model.absolute().parent
    if "\0" in location:
        return None
    # Unlike `Path.resolve`, this does not raise for a loop of links.
    file, real_model, real_folder = map(os.path.realpath, (folder / location, model, folder))
    is_inside = any(map(Path(file).is_relative_to, (real_folder, Path(real_model).parent)))
    return folder / location if is_inside else None


def _external_slice(tensor: onnx.TensorProto, model: Path | None, size: int) -> FileSlice:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    if model is None:
        raise VerifyException(f"its data is in {location}; compile the model from its path")
    if (path := external_path(model, location)) is None:
        raise VerifyException(f"its data is in {location}, which leads outside the model's folder")
    offset, length = (str(entries.get(key, 0)) for key in ("offset", "length"))
    if not all(re.fullmatch("[0-9]{1,20}", number) for number in (offset, length)):
        raise VerifyException(f"the offset {offset} or the length {length} is not a number")
    # To ONNX Runtime, a length of 0 is the same as none.
    found = FileSlice(str(path), int(offset), int(length) or size)
    # Unlike `Path.is_file`, this raises for no name, however long.
    if not os.path.isfile(path) or path.stat().st_size < found.offset + found.length:  # noqa: PTH113
        raise VerifyException(f"its data is in {location}, which is missing or too short")
    return found
