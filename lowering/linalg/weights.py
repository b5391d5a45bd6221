"""Constants. A small one is spelled out, and a large one is a resource at the end of the file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    BytesAttr,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    IntAttr,
    ModuleOp,
)
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType
from anyshape.lowering.linalg.builder import upstream_type
from anyshape.lowering.linalg.stages import Stages
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.weights import load_weight

_MOST_SPELLED_OUT = 64
_ALIGNMENT = (64).to_bytes(4, "little")
"""A resource starts with the alignment that it asks for."""
_CHUNK = 1 << 20


@dataclass
class Weights:
    resources: dict[str, bytes | FileSlice] = field(default_factory=dict[str, bytes | FileSlice])

    def constant(self, op: relax.ConstantOp, stages: Stages) -> SSAValue:
        if isinstance(op.value, IntAttr):
            raise VerifyException("it is computed at load time; give -t linalg the source program")
        b, type, data = stages.builder, op.result.type, op.value.data
        if type.count.offset <= _MOST_SPELLED_OUT:
            data = load_weight(data, ()).tobytes()
            if type.count == 0:
                return b.empty(type)
            if _prints_exactly(np.frombuffer(data, type.dtype.numpy)):
                dense = DenseIntOrFPElementsAttr(upstream_type(type), BytesAttr(data))
                return b.emit(arith.ConstantOp(dense))
        # How a resource stores booleans differs between releases of MLIR, so it holds bytes.
        stored = TensorType.of(type.shape, DType.i8) if type.dtype is DType.i1 else type
        resource = DenseResourceAttr.from_params(self._add(op, data), upstream_type(stored))
        value = b.emit(arith.ConstantOp(resource))
        if stored is type:
            return value
        stages.values[source := te.placeholder(stored)] = value
        return stages.checked(te.compute(type.shape, lambda *at: te.cast(source[at], DType.i1)))

    def _add(self, op: relax.ConstantOp, data: bytes | FileSlice) -> str:
        name = op.result.name_hint or "const"
        if name in self.resources or not name.isidentifier():
            name = f"resource_{len(self.resources)}"
        self.resources[name] = data
        return name

    def write(self, output: IO[str], module: ModuleOp) -> None:
        """Writes the resources that `module` uses, with only one in memory at a time."""
        values = (op.value for op in module.walk() if isinstance(op, arith.ConstantOp))
        used = [
            value.resource_handle.data for value in values if isinstance(value, DenseResourceAttr)
        ]
        if not used:
            return
        output.write("\n{-#\n  dialect_resources: {\n    builtin: {")
        for position, name in enumerate(used):
            output.write(f'{"," if position else ""}\n      {name}: "0x{_ALIGNMENT.hex()}')
            view = load_weight(self.resources[name], ()).data
            for start in range(0, len(view), _CHUNK):
                output.write(view[start : start + _CHUNK].hex().upper())
            output.write('"')
        output.write("\n    }\n  }\n#-}\n")


def _prints_exactly(elements: NDArray[Any]) -> bool:
    """xDSL loses a NaN's payload, and takes zeros of both signs for one value."""
    bits = elements.view(f"u{elements.itemsize}")
    is_false_splat = (elements == elements[0]).all() and (bits != bits[0]).any()
    return bool((elements == elements).all() and not is_false_splat)
