"""The types of a graph's inputs. No other shape in a file is trusted: real ones are often wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count

import onnx
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.relax import TensorType
from anyshape.frontend.onnx.dim_names import DimNames
from anyshape.frontend.onnx.tensors import UnsupportedError, element_type
from anyshape.runtime.errors import CompileError


def input_types(
    inputs: Sequence[onnx.ValueInfoProto], fixed: Mapping[str, int]
) -> tuple[dict[str, TensorType], DimNames]:
    """`fixed` are the sizes that the user gives to names."""
    dims = [dim for item in inputs for dim in item.type.tensor_type.shape.dim]
    names = DimNames({str(dim.dim_param) for dim in dims}, fixed)
    # Users see and fix the unnamed sizes by their numbers, so those come first.
    unnamed, others = (map(Symbol.unknown, count(2 + n)) for n in (0, sum(map(_is_unnamed, dims))))

    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if _is_unnamed(dim):
            return next(unnamed).dim
        if dim.HasField("dim_value"):
            return Dim.of(dim.dim_value)
        return names.size(str(dim.dim_param), lambda: next(others))

    types: dict[str, TensorType] = {}
    for item in inputs:
        try:
            if not item.type.HasField("tensor_type"):
                raise UnsupportedError(f"input {item.name}: only tensors are supported")
            if item.name in types:
                raise VerifyException("there are two of that name")
            tensor = item.type.tensor_type
            dims = map(size, tensor.shape.dim) if tensor.HasField("shape") else None
            types[str(item.name)] = TensorType.of(dims, element_type(tensor.elem_type))
        except VerifyException as error:
            raise CompileError(f"input {item.name}: {error}") from None
    return types, names


def _is_unnamed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    if dim.HasField("dim_value"):
        return dim.dim_value < 0
    return not dim.dim_param or str(dim.dim_param).startswith("?")
