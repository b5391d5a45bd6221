"""Storage, the tensors that lie in it, and the references that keep it alive.

Arguments are borrowed. New storage, and the results of calls, branches, loops and cell reads, are
owned: the block that holds one either frees it or hands it on through its terminator.
"""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
)
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.attributes import integer
from anyshape.dialects.types import RefType, ShapeType, TensorType, shaped_type, tensor_type

HOST = StringAttr("host")


@irdl_attr_definition
class StorageType(ParametrizedAttribute, TypeAttribute):
    name = "memory.storage"


@irdl_op_definition
class AllocStorageOp(IRDLOperation):
    """`%storage = memory.alloc_storage %bytes in "host" : !relax.shape<[n * 4]>`

    Storage that `escapes` is not one of the blocks that calls reuse: it goes to the model's
    caller, or it is the initializer's. There is only one `arena`, which nobody owns or frees:
    asking for it ends the tensors that lay in it.
    """

    name = "memory.alloc_storage"
    ROLE: ClassVar[str] = "storage"

    size = operand_def(ShapeType)
    space = prop_def(StringAttr)
    escapes = opt_prop_def(UnitAttr)
    arena = opt_prop_def(UnitAttr)
    storage = result_def(StorageType)

    assembly_format = (
        "$size `in` $space (`escapes` $escapes^)? (`arena` $arena^)? attr-dict `:` type($size)"
    )

    def __init__(self, size: SSAValue, arena: bool = False) -> None:
        properties = {"space": HOST, "arena": UnitAttr() if arena else None}
        super().__init__(operands=[size], properties=properties, result_types=[StorageType()])

    def verify_(self) -> None:
        if shaped_type(self.size).rank != 1:
            raise VerifyException("the size of a storage is one number of bytes")
        if self.space != HOST:
            raise VerifyException(f"there is no memory space {self.space}")
        if self.arena and self.escapes:
            raise VerifyException("the arena cannot escape")


class _TensorInOp(IRDLOperation):
    """Makes a tensor that lies in the memory of its first operand."""

    def verify_(self) -> None:
        shape, result = shaped_type(self.operands[1]), tensor_type(self.results[0])
        if shape.rank != result.rank:
            raise VerifyException(f"{shape} is not the shape of a {result}")


@irdl_op_definition
class AllocTensorOp(_TensorInOp):
    """`%y = memory.alloc_tensor %storage, %shape offset 0 : !relax.shape<[n]> -> T`

    `at(%place : !relax.shape<[start, bytes]>)` adds an offset that is computed at run time.
    """

    name = "memory.alloc_tensor"
    ROLE: ClassVar[str] = "tensor"

    storage = operand_def(StorageType)
    shape = operand_def(ShapeType)
    place = opt_operand_def(ShapeType)
    offset = prop_def(IntegerAttr[I64])
    tensor = result_def(TensorType)

    assembly_format = (
        "$storage `,` $shape `offset` $offset (`at` `(` $place^ `:` type($place) `)`)?"
        " attr-dict `:` type($shape) `->` type($tensor)"
    )

    def __init__(
        self, storage: SSAValue, shape: SSAValue, type: Attribute, place: SSAValue | None = None
    ) -> None:
        operands, properties = [storage, shape, *filter(None, [place])], {"offset": integer(0)}
        Operation.__init__(self, operands=operands, properties=properties, result_types=[type])

    def verify_(self) -> None:
        super().verify_()
        if self.place is not None and shaped_type(self.place).rank != 2:
            raise VerifyException("a place is an offset and a number of bytes")
        offset, dtype = self.offset.value.data, self.tensor.type.dtype
        if offset < 0 or offset % dtype.size:
            raise VerifyException(
                f"the offset {offset} is not a whole number of {dtype} elements into the storage"
            )


@irdl_op_definition
class ViewOp(_TensorInOp):
    """The same memory under another shape: `%y = memory.view %x, %shape : (A, S) -> B`."""

    name = "memory.view"

    source = operand_def(TensorType)
    shape = operand_def(ShapeType)
    tensor = result_def(TensorType)

    assembly_format = "$source `,` $shape attr-dict `:` functional-type(operands, $tensor)"

    def __init__(self, source: SSAValue, shape: SSAValue, type: Attribute) -> None:
        super().__init__(operands=[source, shape], result_types=[type])

    def verify_(self) -> None:
        super().verify_()
        before, after = tensor_type(self.source).dtype, self.tensor.type.dtype
        if before is not after:
            raise VerifyException(f"a view cannot turn {before} into {after}")


class _CountingOp(IRDLOperation):
    value = operand_def(StorageType | TensorType | RefType)

    assembly_format = "$value attr-dict `:` type($value)"

    def __init__(self, value: SSAValue) -> None:
        super().__init__(operands=[value])


@irdl_op_definition
class RetainOp(_CountingOp):
    """Takes one more reference to the storage under a value, so that it can be handed on."""

    name = "memory.retain"


@irdl_op_definition
class FreeOp(_CountingOp):
    """Gives up one reference to the storage under a value. The last one frees it."""

    name = "memory.free"


MEMORY = Dialect("memory", [AllocStorageOp, AllocTensorOp, ViewOp, RetainOp, FreeOp], [StorageType])
