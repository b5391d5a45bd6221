"""Where values enter and leave the host functions: boxes, DLTensors and the exported entry."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from llvmlite import ir
from xdsl.ir import Attribute

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm.allocator import Allocator, unlink
from anyshape.lowering.llvm.code import I32, I64, NULL, PTR, Code, declare, define
from anyshape.lowering.signature import input_ports, leaf_names
from anyshape.runtime.abi import (
    DLPACK_CPU,
    MAX_RANK,
    Block,
    Box,
    Context,
    DLTensor,
)
from anyshape.runtime.arrays import dlpack_code

BOX_SIZE, DLTENSOR_SIZE = ctypes.sizeof(Box), ctypes.sizeof(DLTensor)
_SLACK = 4096
"""A result may keep a block of up to twice its size and this much. Otherwise it is copied."""


@dataclass(frozen=True)
class HostValue:
    """A tensor, a shape (no data), a storage (no sizes), or a cell or heap (only an address)."""

    data: ir.Value = NULL
    owner: ir.Value = NULL
    rank: ir.Value = I64(0)  # noqa: RUF009
    dims: ir.Value = NULL


def box(code: Code, value: HostValue, target: ir.Value) -> None:
    code.set(target, Box, data=value.data, owner=value.owner, rank=value.rank)
    if value.dims is not NULL:
        code.copy(code.field(target, Box, "dims"), value.dims, _bytes_of_sizes(code, value.rank))


def unbox(code: Code, source: ir.Value, name: str = "") -> HostValue:
    """The sizes are copied out, so the value stays as it is when the box is filled again."""
    rank, dims = code.get(source, Box, "rank"), code.stack(8 * MAX_RANK, name and f"{name}.dims")
    code.copy(dims, code.field(source, Box, "dims"), _bytes_of_sizes(code, rank))
    return HostValue(code.get(source, Box, "data"), code.get(source, Box, "owner"), rank, dims)


def boxes(code: Code, values: Sequence[HostValue] | int) -> ir.Value:
    """An array of boxes that hold `values`, or of that many empty ones."""
    array = code.stack(BOX_SIZE * (values if isinstance(values, int) else len(values)), "boxes")
    fill(code, array, () if isinstance(values, int) else values)
    return array


def fill(code: Code, array: ir.Value, values: Sequence[HostValue]) -> None:
    for position, value in enumerate(values):
        box(code, value, code.offset(array, position * BOX_SIZE))


def _bytes_of_sizes(code: Code, rank: ir.Value) -> ir.Value:
    return code.b.mul(rank, I64(8))


def host_function(module: ir.Module, name: str) -> ir.Function:
    """`i32 (Context*, Box* arguments, Box* results)`."""
    return declare(module, f"relax.{name}", I32, [PTR, PTR, PTR])


def _dtype(type: Attribute) -> DType:
    return type.dtype if isinstance(type, relax.TensorType) else DType.i64


def _as_tensor(code: Code, value: HostValue, type: Attribute) -> HostValue:
    """Outside, a shape is a 1-D i64 tensor."""
    if isinstance(type, relax.ShapeType):
        return HostValue(value.dims, NULL, I64(1), code.array([value.rank]))
    return value


class Boundary:
    def __init__(self, module: ir.Module, allocator: Allocator) -> None:
        self.module, self.allocator = module, allocator

    @staticmethod
    def lend(code: Code, value: HostValue, type: Attribute, target: ir.Value) -> None:
        """Describes `value` in a DLTensor, without a copy."""
        value, dtype = _as_tensor(code, value, type), _dtype(type)
        code.set(target, DLTensor, data=value.data, shape=value.dims, strides=NULL, byte_offset=0)
        code.set(
            target,
            DLTensor,
            device_type=DLPACK_CPU,
            device_id=0,
            ndim=code.b.trunc(value.rank, I32),
        )
        code.set(target, DLTensor, code=dlpack_code(dtype.numpy), bits=8 * dtype.size, lanes=1)

    def borrow(self, code: Code, source: ir.Value, type: Attribute, name: str) -> HostValue:
        """Checks a DLTensor from outside, and gives a value that lies in its memory."""
        dtype, b = _dtype(type), code.b
        expected = (("code", dlpack_code(dtype.numpy)), ("bits", 8 * dtype.size), ("lanes", 1))
        differs = (code.compare(code.get(source, DLTensor, key), "!=", n) for key, n in expected)
        code.fail_if(reduce(b.or_, differs), f"%s is not of type {dtype.value}", code.text(name))
        data = code.offset(
            code.get(source, DLTensor, "data"), code.get(source, DLTensor, "byte_offset")
        )
        rank = b.sext(code.get(source, DLTensor, "ndim"), I64)
        tensor = HostValue(data, NULL, rank, code.get(source, DLTensor, "shape"))
        code.propagate(
            code.call(self._check_sizes, code.args[0], rank, tensor.dims, code.text(name))
        )
        return (
            self.tensor_to_shape(code, tensor, name)
            if isinstance(type, relax.ShapeType)
            else tensor
        )

    def tensor_to_shape(self, code: Code, tensor: HostValue, name: str) -> HostValue:
        label = code.text(name)
        code.fail_if(
            code.compare(tensor.rank, "!=", 1),
            "%s has rank %lld, but a shape is a list of sizes",
            label,
            tensor.rank,
        )
        rank, dims = code.item(tensor.dims, 0), code.stack(8 * MAX_RANK, "dims")
        code.propagate(code.call(self._check_sizes, code.args[0], rank, tensor.data, label))
        code.copy(dims, tensor.data, _bytes_of_sizes(code, rank))
        return HostValue(rank=rank, dims=dims)

    def own(self, code: Code, value: HostValue, type: Attribute) -> HostValue:
        """`value` in a block that nothing else uses, which takes a copy unless it already is."""
        held = boxes(code, [value])
        code.propagate(code.call(self._own, code.args[0], held, _dtype(type).size))
        return unbox(code, held)

    def copy_elements(self, code: Code, target: ir.Value, source: ir.Value, size: ir.Value) -> None:
        code.copy(target, source, size)

    def hand_over(self, code: Code, block: ir.Value) -> None:
        """The block is the caller's from now on."""
        unlink(code, block)

    def export(self, name: str, function: relax.FuncOp) -> None:
        """Writes the function of the native ABI, which leaves the context clean however it ends."""
        inner = self._entry_body(name, function)
        code = define(self.module, name, I32, exported=True, context=PTR, inputs=PTR, outputs=PTR)
        code.set(code.args[0], Context, fault=NULL)
        status = code.call(inner, *code.args)
        code.call(self.allocator.release_all, code.args[0])
        code.b.ret(status)

    def _entry_body(self, name: str, function: relax.FuncOp) -> ir.Function:
        code = define(self.module, f"{name}.body", I32, context=PTR, inputs=PTR, outputs=PTR)
        context, inputs, outputs = code.args
        parameters = zip(function.block.arg_types, leaf_names(input_ports(function)), strict=True)
        arguments = [
            self.borrow(code, code.offset(inputs, position * DLTENSOR_SIZE), type, label)
            for position, (type, label) in enumerate(parameters)
        ]
        returned = boxes(code, len(function.outputs))
        callee = host_function(self.module, function.symbol)
        code.propagate(code.call(callee, context, boxes(code, arguments), returned))
        # All are made ready before any is given away, so that a failure on the way leaks none.
        results = [
            self.own(
                code, _as_tensor(code, unbox(code, code.offset(returned, i * BOX_SIZE)), type), type
            )
            for i, type in enumerate(function.outputs)
        ]
        for position, (result, type) in enumerate(zip(results, function.outputs, strict=True)):
            target = code.offset(outputs, position * DLTENSOR_SIZE)
            shape = code.get(target, DLTensor, "shape")
            code.copy(shape, result.dims, _bytes_of_sizes(code, result.rank))
            self.hand_over(code, result.owner)
            tensor = HostValue(result.data, NULL, result.rank, shape)
            self.lend(code, tensor, relax.TensorType.of(None, _dtype(type)), target)
        code.succeed()
        return code.function

    @cached_property
    def _check_sizes(self) -> ir.Function:
        code = define(
            self.module, "boundary.check_sizes", I32, context=PTR, rank=I64, dims=PTR, name=PTR
        )
        _, rank, dims, name = code.args
        too_many = code.b.icmp_unsigned(">", rank, I64(MAX_RANK))
        code.fail_if(too_many, f"%s has %lld dimensions, above the limit of {MAX_RANK}", name, rank)
        with code.count(rank) as axis:
            size = code.item(dims, axis)
            code.fail_if(code.compare(size, "<", 0), "%s has the negative size %lld", name, size)
        code.succeed()
        return code.function

    @cached_property
    def _own(self) -> ir.Function:
        code = define(self.module, "boundary.own", I32, context=PTR, box=PTR, element_size=I64)
        (context, held, element_size), b = code.args, code.b
        value = unbox(code, held)
        size = code.product(value.dims, value.rank, element_size)
        with code.only_if(code.compare(value.owner, "!=", NULL)):
            most = b.add(b.add(size, size), I64(_SLACK))
            is_ready = code.compare(value.data, "==", self.allocator.data(code, value.owner))
            for field, limit in (("references", I64(1)), ("adopted", I64(0)), ("capacity", most)):
                is_ready = b.and_(
                    is_ready, code.compare(code.get(value.owner, Block, field), "<=", limit)
                )
            with code.only_if(is_ready):
                code.succeed()
        block = self.allocator.allocate(code, size, reusable=False)
        self.copy_elements(code, data := self.allocator.data(code, block), value.data, size)
        code.call(self.allocator.release, context, value.owner)
        code.set(held, Box, data=data, owner=block)
        code.succeed()
        return code.function
