"""ONNX's tensors during import, and the relax function that is built from them.

Small integer tensors are evaluated as the graph is read, with a `Dim` for each element. That is how
a chain of Shape, Gather and Concat becomes the target of a reshape. Nothing is emitted for such a
tensor, or for a constant, until an op needs it at run time.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import Condition, Dim, DimLike, DimsAttr
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.transforms.base import retype
from anyshape.transforms.kernel_library import KernelLibrary

Array: TypeAlias = NDArray[Any]

MOST_EVALUATED = 256
"""The most elements that a tensor of sizes may have."""


@dataclass(eq=False)
class Value:
    type: TensorType
    sizes: Array | None = None
    """The elements as `Dim`s, if it is a small i64 or boolean tensor that is known."""
    constant: relax.BytesAttr | relax.FileAttr | None = None
    ssa: SSAValue | None = None
    hint: str = ""

    @staticmethod
    def of(array: Array) -> Value:
        op = relax.ConstantOp.of(array)
        assert isinstance(op.value, relax.BytesAttr)
        value = Value(op.result.type, constant=op.value)
        if value.dtype in (DType.i64, DType.i1) and array.size <= MOST_EVALUATED:
            value.sizes = dims_array(array.ravel().tolist()).reshape(array.shape)
        return value

    @staticmethod
    def of_sizes(sizes: Array | Dim, dtype: DType = DType.i64) -> Value:
        array = dims_array([sizes]).reshape(()) if isinstance(sizes, Dim) else sizes
        return Value(TensorType.of(array.shape, dtype), array)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def dims(self, what: str) -> list[Dim]:
        if self.sizes is not None:
            return self.sizes.ravel().tolist()
        if isinstance(self.constant, relax.BytesAttr) and self.dtype.kind in "iu":
            return [Dim.of(n) for n in np.frombuffer(self.constant.data, self.dtype.numpy).tolist()]
        raise VerifyException(
            f"{what} must follow from constants and shapes, not from a tensor's values"
        )

    def integers(self, what: str) -> list[int]:
        dims = self.dims(what)
        if any(dim.constant is None for dim in dims):
            raise VerifyException(f"{what} must be constant")
        return [dim.offset for dim in dims]


def dims_array(dims: Iterable[DimLike]) -> Array:
    return np.fromiter(map(Dim.of, dims), object)


@dataclass
class Builder:
    block: Block
    library: KernelLibrary
    rules: relax.Requirements = field(default_factory=relax.Requirements)
    """Only to give each result its type. `infer-shapes` adds the checks."""
    location: LocationAttr = UNKNOWN_LOC
    stand_ins: dict[te.Tensor, Value] = field(default_factory=dict[te.Tensor, Value])
    """The value that each placeholder stands for."""

    def apply(
        self,
        kind: type[relax.TensorOp],
        *inputs: Value,
        declared: TensorType | None = None,
        **properties: Attribute | Sequence[int] | int | None,
    ) -> Value:
        """`declared` says what the shape rule cannot know, such as a cast's element type."""
        op = kind.of(
            [self.ssa(value) for value in inputs],
            declared or TensorType.of(None, DType.f32),
            **properties,
        )
        type = op.infer(self.rules)
        self._append(op)
        return Value(type, ssa=retype(op.result, type))

    def tensor(self, value: Value) -> te.Tensor:
        """`value` for a `te` expression to read. A constant of one element becomes a literal."""
        type = value.type.with_dims(map(self.rules.facts.resolve, value.shape))
        if isinstance(value.constant, relax.BytesAttr) and type.count == 1:
            return te.full(type, np.frombuffer(value.constant.data, type.dtype.numpy).item())
        self.stand_ins[tensor := te.placeholder(type)] = value
        return tensor

    def compute(self, output: te.Tensor, name: str, in_bounds: bool = False) -> Value:
        """Calls the stages from which `output` is made, which read results of `tensor`.

        `check-bounds` proves or checks each read, unless the converter vouches for them all.
        """
        if output in self.stand_ins:
            return self.stand_ins[output]
        stages = te.stages_of([output])
        read = dict.fromkeys(x for stage in stages for x in stage.sources if x.body is None)
        values = {tensor: self.ssa(self.stand_ins[tensor]) for tensor in read}
        op = self.library.call(values, replace(output, name=name))
        if not in_bounds:
            self.library.functions[op.kernel or ""].in_bounds = None
        return Value(output.type, ssa=self._append(op).results[0])

    def require(self, condition: Condition, reason: str) -> None:
        """Checks something that ONNX demands and the relax ops for it do not."""
        if not self.rules.facts.proves(condition):
            self.rules.require(condition, reason)
            op = self._append(relax.AssertOp([condition], reason))
            op.properties["message"] = StringAttr(f"{place(op)}: {reason}")

    def elementwise(self, name: str, *inputs: Value) -> Value:
        return self.apply(relax.ELEMENTWISE[name], *inputs)

    def reshape(self, x: Value, shape: Iterable[DimLike]) -> Value:
        return self.apply(relax.ReshapeOp, x, shape=DimsAttr.of(shape))

    def cast(self, x: Value, dtype: DType) -> Value:
        return (
            x
            if x.dtype is dtype
            else self.apply(relax.CastOp, x, declared=TensorType.of(None, dtype))
        )

    def ssa(self, value: Value) -> SSAValue:
        if value.ssa is None:
            value.ssa = self._emit(value)
            value.ssa.name_hint = value.hint or None
        return value.ssa

    def _emit(self, value: Value) -> SSAValue:
        if value.constant is not None:
            return self._append(relax.ConstantOp(value.constant, value.type)).results[0]
        dims = value.dims("a value")
        if all(dim.constant is not None for dim in dims):
            array = np.array([dim.offset for dim in dims], value.dtype.numpy)
            return self.ssa(Value.of(array.reshape([size.offset for size in value.shape])))
        flat = self.apply(relax.SizesOp, declared=value.type, values=DimsAttr.of(dims))
        return self.ssa(flat if flat.type == value.type else self.reshape(flat, value.shape))

    def _append(self, op: Operation) -> Operation:
        op.location = self.location
        self.block.add_op(op)
        return op


def flag(is_set: object) -> Attribute | None:
    return UnitAttr() if is_set else None


def scalar(number: float, dtype: DType) -> Value:
    return Value.of(np.array(number, dtype.numpy))
