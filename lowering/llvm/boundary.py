"""Where values enter and leave the host functions: boxes, DLTensors and the exported entry."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_char, c_int64
from dataclasses import dataclass

from llvmlite import ir
from xdsl.ir import Attribute

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm.allocator import Allocator, unlink
from anyshape.lowering.llvm.code import Code, declare, native
from anyshape.lowering.llvm.types import I32, I64, PTR
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Int32, Ints, Pointer
from anyshape.lowering.signature import input_ports, leaf_names
from anyshape.runtime.abi import DLPACK_CPU, MAX_RANK, Block, Box, Context, DLTensor, Status
from anyshape.runtime.arrays import dlpack_code

Tensors = Pointer[DLTensor]
_SLACK = 4096
"""A result may keep a block of up to twice its size and this much. Otherwise it is copied."""


@dataclass(frozen=True, eq=False)
class HostValue:
    """A tensor, a shape (no data), a storage (no sizes), a cell (only data) or a heap (dims)."""

    data: Bytes = NULL
    owner: Pointer[Block] = NULL
    rank: Int | int = 0
    dims: Ints = NULL


def box(code: Code, value: HostValue, target: Pointer[Box]) -> None:
    target.set(data=value.data, owner=value.owner, rank=value.rank)
    if value.dims is not NULL:
        code.copy(target.dims, value.dims, value.rank * 8)


def unbox(code: Code, source: Pointer[Box], name: str = "") -> HostValue:
    """Copies the sizes out, so that the value stays as it is when the box is filled again."""
    rank, dims = source.rank, code.local(c_int64, name and f"{name}.dims", MAX_RANK)
    code.copy(dims, source.dims, rank * 8)
    return HostValue(source.data, source.owner, rank, dims)


def boxed(code: Code, values: Sequence[HostValue]) -> Pointer[Box]:
    boxes = code.local(Box, "boxes", len(values))
    for position, value in enumerate(values):
        box(code, value, boxes[position])
    return boxes


def host_function(module: ir.Module, name: str) -> ir.Function:
    """Declares `i32 (Context*, Box* arguments, Box* results)`."""
    return declare(module, f"relax.{name}", I32, [PTR, PTR, PTR])


def write_view(code: Code, value: HostValue, type: Attribute, tensor: Pointer[DLTensor]) -> None:
    """Makes `tensor` a view of `value`."""
    dtype = _dtype(type)
    _describe(_as_tensor(code, value, type), dlpack_code(dtype.numpy), dtype.size, tensor)


def _describe(
    value: HostValue, kind: Int | int, size: Int | int, tensor: Pointer[DLTensor]
) -> None:
    tensor.set(data=value.data, shape=value.dims, strides=NULL, byte_offset=0)
    tensor.set(device_type=DLPACK_CPU, device_id=0, ndim=value.rank)
    tensor.set(code=kind, bits=8 * size, lanes=1)


def _table(code: Code, role: str, numbers: Sequence[int]) -> Ints:
    table = ir.ArrayType(I64, len(numbers))(numbers)
    return code.constant(table, f"{code.function.name}.{role}").cast(c_int64)


def borrow(code: Code, source: Pointer[DLTensor], type: Attribute, name: str) -> HostValue:
    """Checks a DLTensor from outside, and gives a value that lies in its memory."""
    dtype = _dtype(type)
    differs = (source.code != dlpack_code(dtype.numpy)) | (source.bits != 8 * dtype.size)
    code.fail_if(differs | (source.lanes != 1), f"%s is not of type {dtype.value}", name)
    tensor = HostValue(source.data + source.byte_offset, NULL, source.ndim.to(I64), source.shape)
    code.propagate(_check_sizes(code, code.context, tensor.rank, tensor.dims, name))
    return tensor_to_shape(code, tensor, name) if isinstance(type, relax.ShapeType) else tensor


def tensor_to_shape(code: Code, tensor: HostValue, name: str) -> HostValue:
    message = "%s has rank %lld, but a shape is a list of sizes"
    code.fail_if(tensor.rank != 1, message, name, tensor.rank)
    rank, dims = tensor.dims[0], code.local(c_int64, "dims", MAX_RANK)
    code.propagate(_check_sizes(code, code.context, rank, tensor.data, name))
    code.copy(dims, tensor.data, rank * 8)
    return HostValue(rank=rank, dims=dims)


@native("boundary.check_sizes")
def _check_sizes(
    code: Code, context: Pointer[Context], rank: Int, dims: Ints, name: Bytes
) -> Status:
    message = f"%s has %lld dimensions, above the limit of {MAX_RANK}"
    code.fail_if(rank.above(MAX_RANK), message, name, rank)
    with code.count(rank) as axis:
        size = dims[axis]
        code.fail_if(size < 0, "%s has the negative size %lld", name, size)
    return Status.OK


def dense_strides(code: Code, tensor: Pointer[DLTensor], strides: Ints) -> None:
    rank, stride = tensor.ndim.to(I64), code.variable(1, "stride")
    with code.count(rank) as step:
        axis = rank - step - 1
        strides[axis] = stride.value
        stride.value *= tensor.shape[axis]


def require_dense(code: Code, tensor: Pointer[DLTensor], name: Bytes | str) -> None:
    """Fails the calling function for other strides, unless they lead to the same elements.

    The rank must have been checked.
    """
    rank, shape, strides = tensor.ndim.to(I64), tensor.shape, tensor.strides
    with code.only_if(strides):
        dense_strides(code, tensor, dense := code.local(c_int64, "dense", MAX_RANK))
        has_elements = code.product(shape, rank) != 0
        with code.count(rank) as axis:
            given, expected = strides[axis], dense[axis]
            matters = has_elements & (shape[axis] > 1)
            message = "%s is not dense and row-major: axis %lld has the stride %lld, expected %lld"
            code.fail_if(matters & (given != expected), message, name, axis, given, expected)


def _dtype(type: Attribute) -> DType:
    return type.dtype if isinstance(type, relax.TensorType) else DType.i64


def _as_tensor(code: Code, value: HostValue, type: Attribute) -> HostValue:
    """Gives a shape as it is outside: a 1-D i64 tensor."""
    if isinstance(type, relax.ShapeType):
        return HostValue(value.dims.cast(c_char), NULL, 1, code.array([value.rank]))
    return value


class Boundary:
    """The steps that depend on where a tensor's elements are. A GPU overrides the first three."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator

    def copy_elements(self, code: Code, target: Bytes, source: Bytes, size: Int) -> None:
        code.copy(target, source, size)

    def hand_over(self, code: Code, block: Pointer[Block]) -> None:
        """Makes the block the caller's."""
        unlink(code, block)

    def final_status(self, code: Code, status: Int32) -> Int32:
        """Gives the status of a call whose host code has ended with `status`."""
        return status

    def export(self, module: ir.Module, name: str, function: relax.FuncOp) -> None:
        """Writes the function of the native ABI, which leaves the context clean however it ends."""

        @native(f"{name}.body")
        def body(
            code: Code, context: Pointer[Context], inputs: Tensors, outputs: Tensors
        ) -> Status:
            ports = zip(function.block.arg_types, leaf_names(input_ports(function)), strict=True)
            arguments = [borrow(code, inputs[i], *port) for i, port in enumerate(ports)]
            returned = code.local(Box, "returned", len(function.outputs))
            callee = host_function(module, function.symbol)
            code.propagate(code.call(callee, context, boxed(code, arguments), returned))
            self._give(code, returned, function.outputs, outputs)
            return Status.OK

        @native(name, exported=True)
        def entry(
            code: Code, context: Pointer[Context], inputs: Tensors, outputs: Tensors
        ) -> Int32:
            context.fault = NULL
            status = self.final_status(code, body(code, context, inputs, outputs))
            self.allocator.release_all(code, context)
            return status

        entry.emit(module)

    def _give(
        self, code: Code, returned: Pointer[Box], types: Sequence[Attribute], outputs: Tensors
    ) -> None:
        """Hands over the results in loops, since an initializer may have thousands."""
        for position, type in enumerate(types):
            if isinstance(type, relax.ShapeType):
                vector = _as_tensor(code, unbox(code, returned[position]), type)
                box(code, vector, returned[position])
        dtypes = [_dtype(type) for type in types]
        sizes = _table(code, "sizes", [dtype.size for dtype in dtypes])
        kinds = _table(code, "kinds", [dlpack_code(dtype.numpy) for dtype in dtypes])
        # All are made ready before any is given away, so that a failure on the way leaks none.
        with code.count(len(types)) as at:
            code.propagate(self._own(code, code.context, returned[at], sizes[at]))
        with code.count(len(types)) as at:
            result, output = returned[at], outputs[at]
            tensor = HostValue(result.data, NULL, result.rank, output.shape)
            code.copy(tensor.dims, result.dims, result.rank * 8)
            self.hand_over(code, result.owner)
            _describe(tensor, kinds[at], sizes[at], output)

    def own(self, code: Code, value: HostValue, type: Attribute) -> HostValue:
        """Gives `value` in a block that nothing else uses. It is copied unless it already is."""
        held = boxed(code, [value])
        code.propagate(self._own(code, code.context, held, _dtype(type).size))
        return unbox(code, held)

    @native("boundary.own")
    def _own(
        self, code: Code, context: Pointer[Context], held: Pointer[Box], element_size: Int
    ) -> Status:
        value = unbox(code, held)
        owner, size = value.owner, code.product(value.dims, value.rank, element_size)
        with code.only_if(owner):
            is_whole = value.data == self.allocator.data(owner)
            is_unshared = (owner.references <= 1) & (owner.adopted <= 0)
            is_snug = owner.capacity <= size + size + _SLACK
            code.return_if(is_whole & is_unshared & is_snug, Status.OK)
        block = self.allocator.allocate(code, size, reusable=False)
        self.copy_elements(code, data := self.allocator.data(block), value.data, size)
        self.allocator.release(code, context, owner)
        held.set(data=data, owner=block)
        return Status.OK
