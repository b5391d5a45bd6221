"""What a session tells of its model: inputs, outputs and metadata, as the file declares them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx

import anyshape
from anyshape.onnxruntime.options import SessionOptions

Size: TypeAlias = int | str | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    _shape: tuple[Size, ...]

    @property
    def shape(self) -> list[Size]:
        """A number, a name or None for each axis. It is empty if the rank is unknown.

        The list is a new one, since clients write their own sizes into it.
        """
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description:
    """A model's inputs, outputs and metadata, which outlive its parsed file."""

    def __init__(self, model: onnx.ModelProto, options: SessionOptions) -> None:
        graph = model.graph
        self.dims = _fixed_sizes(graph.input, options)
        """The sizes that the options give to the names of the inputs' dimensions."""
        defaults = {tensor.name for tensor in graph.initializer}
        inputs = [self._argument(item) for item in graph.input]
        self.inputs = [item for item in inputs if item.name not in defaults]
        can_override = model.ir_version >= 4
        self.overridable = [item for item in inputs if item.name in defaults and can_override]
        self.tensors = {item.name: _tensor(item.type) for item in graph.input}
        """The dtype of each input, and whether it is declared a scalar."""
        self._outputs = [self._argument(item) for item in graph.output]
        self.metadata = ModelMetadata(
            producer_name=model.producer_name,
            graph_name=graph.name,
            graph_description=graph.doc_string,
            domain=model.domain,
            description=model.doc_string,
            version=model.model_version if model.HasField("model_version") else 2**63 - 1,
            custom_metadata_map={entry.key: entry.value for entry in model.metadata_props},
        )

    def outputs(self, compiled: anyshape.Model) -> list[NodeArg]:
        """Completes and corrects the declared outputs with what the compiler has inferred."""
        names = {size for item in self.inputs for size in item.shape if isinstance(size, str)}
        ports = {port.name: port for port in compiled.outputs}
        outputs: list[NodeArg] = []
        for item in self._outputs:
            port = ports.get(item.name)
            if port is not None and port.dtype is not None and item.type == _UNDEFINED:
                item = replace(item, type=tensor_type_name(port.dtype))
            if port is not None and port.shape is not None:
                item = replace(item, _shape=tuple(_merged(item.shape, port.shape, names)))
            outputs.append(item)
        return outputs

    def _argument(self, item: onnx.ValueInfoProto) -> NodeArg:
        shape = tuple(map(self._size, _tensor_type(item.type).shape.dim))
        return NodeArg(item.name, _type_name(item.type), shape)

    def _size(self, dim: onnx.TensorShapeProto.Dimension) -> Size:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return self.dims.get(dim.dim_param, dim.dim_param or None)


_UNDEFINED = "tensor(undefined)"


def tensor_type_name(dtype: np.dtype[Any]) -> str:
    return _type_name(
        onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(dtype), None)
    )


def _type_name(type: onnx.TypeProto) -> str:
    if type.HasField("optional_type"):
        return f"optional({_type_name(type.optional_type.elem_type)})"
    if type.HasField("sequence_type"):
        return f"seq({_type_name(type.sequence_type.elem_type)})"
    return f"tensor({onnx.TensorProto.DataType.Name(type.tensor_type.elem_type).lower()})"


def _tensor_type(type: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    return (type.optional_type.elem_type if type.HasField("optional_type") else type).tensor_type


def _tensor(type: onnx.TypeProto) -> tuple[np.dtype[Any] | None, bool]:
    tensor = _tensor_type(type)
    is_known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if is_known else None
    return dtype, tensor.HasField("shape") and not tensor.shape.dim


def _fixed_sizes(inputs: Iterable[onnx.ValueInfoProto], options: SessionOptions) -> dict[str, int]:
    """As in ONNX Runtime, an override that names no dimension of the model does nothing."""
    sizes: dict[str, int] = {}
    for dim in (dim for item in inputs for dim in _tensor_type(item.type).shape.dim):
        denoted = options.sizes_by_denotation.get(dim.denotation.lower())
        size = options.sizes_by_name.get(dim.dim_param, denoted)
        if dim.dim_param and size is not None:
            sizes[dim.dim_param] = size
    return sizes


def _merged(declared: list[Size], inferred: tuple[int | str, ...], names: set[str]) -> list[Size]:
    """Takes an inferred number, or else what the file says, or else the name of an input's size."""
    if len(declared) != len(inferred):
        declared = [None] * len(inferred)
    shape: list[Size] = []
    for said, found in zip(declared, inferred, strict=True):
        if isinstance(found, int) or (said is None and found in names):
            shape.append(found)
        else:
            shape.append(said)
    return shape
