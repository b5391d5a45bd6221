"""The types of a graph's inputs. No other shape in a file is trusted: real ones are often wrong."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

import onnx
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.dialects.relax import TensorType
from anyshape.frontend.onnx.tensors import UnsupportedError, element_type
from anyshape.runtime.errors import CompileError


def input_types(inputs: Sequence[onnx.ValueInfoProto]) -> dict[str, TensorType]:
    names = {dim.dim_param for item in inputs for dim in item.type.tensor_type.shape.dim}
    unknowns = count(2)

    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return Dim.of(dim.dim_value)
        if not dim.dim_param or str(dim.dim_param).startswith("?"):
            return Symbol.unknown(next(unknowns)).dim
        return _named_size(str(dim.dim_param), names)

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
    return types


def _named_size(name: str, names: set[str]) -> Dim:
    """`past + step` is that sum if the other names bind both symbols. If not, it is a name."""
    dim = dim_from_text(name.replace("//", " floordiv "))
    is_formula = dim is not None and dim.symbols and not dim.symbol
    return dim if dim and is_formula and all(s.name in names for s in dim.symbols) else Dim.of(name)
