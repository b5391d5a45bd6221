"""anyshape as an ONNX backend. ONNX's `BackendTest` takes the module or `Backend`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import onnx
import onnx.defs
import onnx.helper
from onnx.backend import base

from anyshape.compiler import compile
from anyshape.frontend.onnx.tensors import numpy_type_code
from anyshape.runtime.errors import CompileError, InputError
from anyshape.runtime.model import Model

_COMPILE_OPTIONS = ("threads", "dims", "cache")
_NEWEST_OPSET = onnx.defs.onnx_opset_version()


class BackendRep(base.BackendRep):
    """A compiled model, which runs at any shape."""

    def __init__(self, model: Model, graph: onnx.GraphProto) -> None:
        self.model = model
        self._all = [item.name for item in graph.input]
        self._required = [port.name for port in model.inputs]
        self._results = base.namedtupledict("Outputs", [port.name for port in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping, a list or one array. The result is indexed by position or by name."""
        gives_all = isinstance(inputs, list | tuple) and len(inputs) == len(self._all)  # pyright: ignore[reportUnknownArgumentType]
        names = self._all if gives_all else self._required
        return self._results(*self.model.run(None, _feeds(inputs, names)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Tells whether `prepare` takes the model, by a compile that goes into the cache."""
        try:
            cls.prepare(model, device, **kwargs)
        except CompileError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Compiles the model. The keywords `threads`, `dims` and `cache` go to `compile`."""
        if not cls.supports_device(device):
            raise CompileError(f"the backend has no device {device!r}; the only one is 'CPU'")
        if not isinstance(model, onnx.ModelProto):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise CompileError(f"the backend takes an onnx.ModelProto, not {type(model).__name__}")
        # ONNX's test runner passes its tolerances here too, so other keywords are no error.
        options = {name: kwargs[name] for name in _COMPILE_OPTIONS if name in kwargs}
        return BackendRep(compile(model, **options), model.graph)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Compiles one node at the shapes of `inputs`, by default in the newest opset."""
        feeds = _feeds(inputs, [name for name in node.input if name])
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_described(name, np.asarray(value)) for name, value in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opset = onnx.helper.make_opsetid("", kwargs.get("opset_version", _NEWEST_OPSET))
        model = onnx.helper.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)


def _feeds(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)  # pyright: ignore[reportUnknownArgumentType]
    values = cast("list[Any]", inputs if isinstance(inputs, list | tuple) else [inputs])
    if len(values) != len(names):
        raise InputError(f"got {len(values)} inputs, expected {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=True))


def _described(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    try:
        element = numpy_type_code(array.dtype.newbyteorder("="))
    except ValueError:
        raise InputError(f"{name} has the dtype {array.dtype}, which ONNX lacks") from None
    return onnx.helper.make_tensor_value_info(name, element, array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
