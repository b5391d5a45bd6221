"""The types of a graph's inputs. No other shape in a file is trusted: real ones are often wrong."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import count

import onnx
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.relax import TensorType
from anyshape.frontend.onnx.dim_names import DimNames
from anyshape.frontend.onnx.tensors import UnsupportedError, element_type
from anyshape.runtime.errors import CompileError

_NO_NAME = re.compile(r"|\?.*|\s*[-+]?\d+\s*", re.DOTALL)


def input_types(
    inputs: Sequence[onnx.ValueInfoProto], fixed: Mapping[str, int]
) -> tuple[dict[str, TensorType], DimNames]:
    """`fixed` are the sizes that the user gives to names."""
    given = {str(dim.dim_param) for item in inputs for dim in item.type.tensor_type.shape.dim}
    names, unknowns = DimNames(given, fixed), map(Symbol.unknown, count(2))

    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return Dim.of(dim.dim_value)
        name = str(dim.dim_param)
        if _NO_NAME.fullmatch(name):
            return next(unknowns).dim
        return names.size(name, lambda: next(unknowns))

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
