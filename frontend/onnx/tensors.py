"""ONNX's element types and stored tensors."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx
import onnx.helper
import onnx.numpy_helper
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.values import MOST_EVALUATED, Value
from anyshape.runtime.artifact import FileSlice

_DTYPES = {int(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)): dtype for dtype in DType}


def element_type(code: int) -> DType:
    if code not in _DTYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code).lower() if known else f"number {code}"
        raise VerifyException(f"the element type {name} is not supported")
    return _DTYPES[code]


def stored_tensor(
    tensor: onnx.TensorProto, model: Path | None, raw: FileSlice | None = None
) -> Value:
    """`raw` is where the model's own file has the data. A large tensor stays a reference to it."""
    if min(tensor.dims, default=0) < 0:
        raise VerifyException(f"its shape {list(tensor.dims)} has a negative size")
    type = relax.TensorType.of(tensor.dims, element_type(tensor.data_type))
    size = math.prod(tensor.dims) * type.dtype.size
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raw = _external_slice(tensor, model, size)
    if raw is not None and raw.length != size:
        raise VerifyException(f"it has {raw.length} bytes, but {type} takes {size}")
    if raw is not None and math.prod(tensor.dims) > MOST_EVALUATED:
        return Value(type, constant=relax.FileAttr(raw))
    try:
        if raw is None:
            return Value.of(onnx.numpy_helper.to_array(tensor))
        # onnx's own reader refuses symbolic links, of which download caches are made.
        elements = np.fromfile(
            raw.path, type.dtype.numpy, math.prod(tensor.dims), offset=raw.offset
        )
        return Value.of(elements.reshape(tensor.dims))
    except (ValueError, OSError) as error:
        raise VerifyException(f"its data does not fit {type}: {error}") from None


def _external_slice(tensor: onnx.TensorProto, model: Path | None, size: int) -> FileSlice:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = str(entries.get("location", ""))
    if model is None:
        raise VerifyException(f"its data is in {location}; compile the model from its path")
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise VerifyException(f"its data is in {location}, outside the model's folder")
    offset, length = str(entries.get("offset", 0)), str(entries.get("length", size))
    if not (offset.isdecimal() and length.isdecimal()):
        raise VerifyException(f"the offset {offset} or the length {length} is not a number")
    path = model.absolute().parent / location
    # Unlike `Path.is_file`, this raises for no name, however long.
    if not os.path.isfile(path) or path.stat().st_size < int(offset) + int(length):  # noqa: PTH113
        raise VerifyException(f"its data is in {path}, which is missing or too short")
    return FileSlice(str(path), int(offset), int(length))
