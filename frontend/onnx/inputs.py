"""The types of a graph's inputs. No other shape in a file is trusted: real ones are often wrong."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count

import onnx
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.frontend.onnx.dim_names import DimNames
from anyshape.frontend.onnx.implied_ranks import implied_ranks
from anyshape.frontend.onnx.tensors import UnsupportedError, element_type
from anyshape.runtime.artifact import Entry, Port, presence_flag
from anyshape.runtime.errors import CompileError, UnknownRankError


def is_optional(item: onnx.ValueInfoProto) -> bool:
    return item.type.HasField("optional_type")


def without_optional(type: onnx.TypeProto) -> onnx.TypeProto:
    return type.optional_type.elem_type if type.HasField("optional_type") else type


def _tensor(item: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    return without_optional(item.type).tensor_type


def with_ranks(
    inputs: Sequence[onnx.ValueInfoProto], graph: onnx.GraphProto, ranks: Mapping[str, int]
) -> list[onnx.ValueInfoProto]:
    """Gives each input that declares no shape the rank in `ranks`, or the one that is implied."""
    known = {x.name: len(_tensor(x).shape.dim) for x in inputs if _tensor(x).HasField("shape")}
    if len(known) == len(inputs):
        return list(inputs)
    # Without the given ranks, so that every version of a model takes the same ones as implied.
    known = {**implied_ranks(graph, known), **ranks}
    completed = [copy.deepcopy(item) for item in inputs]
    for item in completed:
        is_tensor = without_optional(item.type).HasField("tensor_type")
        if is_tensor and item.name in known and not _tensor(item).HasField("shape"):
            _tensor(item).shape.SetInParent()
            for _ in range(known[item.name]):
                _tensor(item).shape.dim.add()
    return completed


def unknown_rank_error(
    types: Mapping[str, TensorType],
    names: DimNames,
    outputs: Sequence[onnx.ValueInfoProto],
    optional: Sequence[str],
) -> UnknownRankError:
    """Says how to do without a call, and carries what is needed to wait for one."""

    def size(dim: Dim) -> int | str:
        declared = names.as_declared(dim)
        text = declared.symbol.name if declared.symbol else str(declared)
        return names.fixed.get(text, text) if dim.constant is None else dim.constant

    def output_port(item: onnx.ValueInfoProto) -> Port:
        with suppress(VerifyException, UnsupportedError):
            return Port(item.name, element_type(_tensor(item).elem_type).numpy, None)
        return Port(item.name, None, None)

    inputs = [
        Port(name, type.dtype.numpy, None if type.dims is None else tuple(map(size, type.dims)))
        for name, type in types.items()
    ]
    name = next(port.name for port in inputs if port.shape is None)
    error = UnknownRankError(
        f"the input {name} declares no shape, and the graph implies no rank for it; declare its"
        " shape in the ONNX model, with a name for each size that varies"
    )
    error.signature = Entry(tuple(inputs), tuple(map(output_port, outputs)), {}, tuple(optional))
    return error


def input_types(
    inputs: Sequence[onnx.ValueInfoProto], fixed: Mapping[str, int]
) -> tuple[dict[str, TensorType], DimNames]:
    """`fixed` are the sizes that the user gives to names.

    An input of an optional type is a tensor, with a flag after all the inputs.
    """
    dims = [dim for item in inputs for dim in _tensor(item).shape.dim]
    names = DimNames({str(dim.dim_param) for dim in dims}, fixed)
    # Users see and fix the unnamed sizes by their numbers, so those come first.
    unnamed = map(Symbol.unknown, count(2))
    others = map(Symbol.unknown, count(2 + sum(map(_is_unnamed, dims))))

    def size(dim: onnx.TensorShapeProto.Dimension) -> Dim:
        if _is_unnamed(dim):
            return next(unnamed).dim
        if dim.HasField("dim_value"):
            return Dim.of(dim.dim_value)
        return names.size(str(dim.dim_param), lambda: next(others))

    types: dict[str, TensorType] = {}
    for item in inputs:
        try:
            if not without_optional(item.type).HasField("tensor_type"):
                raise UnsupportedError(f"input {item.name}: only tensors are supported")
            if item.name in types:
                raise VerifyException("there are two of that name")
            tensor = _tensor(item)
            dims = map(size, tensor.shape.dim) if tensor.HasField("shape") else None
            types[str(item.name)] = TensorType.of(dims, element_type(tensor.elem_type))
        except VerifyException as error:
            raise CompileError(f"input {item.name}: {error}") from None
    for item in filter(is_optional, inputs):
        if (flag := presence_flag(item.name)) in types:
            raise CompileError(f"input {flag}: the optional input {item.name} needs that name")
        types[flag] = TensorType.of([], DType.i1)
    return types, names


def _is_unnamed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    if dim.HasField("dim_value"):
        return dim.dim_value < 0
    return not dim.dim_param or str(dim.dim_param).startswith("?")
