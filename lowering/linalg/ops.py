"""The upstream ops that the writer needs and xDSL lacks. They are only ever printed."""

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, result_def
from xdsl.printer import Printer


@irdl_op_definition
class RemfOp(IRDLOperation):
    name = "arith.remf"

    lhs = operand_def()
    rhs = operand_def()
    result = result_def()

    def __init__(self, lhs: SSAValue, rhs: SSAValue) -> None:
        super().__init__(operands=[lhs, rhs], result_types=[lhs.type])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_string(f" : {self.result.type}")


@irdl_op_definition
class BitcastOp(IRDLOperation):
    name = "tensor.bitcast"

    source = operand_def(TensorType[Attribute])
    result = result_def(TensorType[Attribute])

    assembly_format = "$source attr-dict `:` type($source) `to` type($result)"


@irdl_op_definition
class BatchMatmulOp(IRDLOperation):
    name = "linalg.batch_matmul"

    lhs = operand_def()
    rhs = operand_def()
    init = operand_def()
    result = result_def()

    assembly_format = (
        "attr-dict `ins` `` `(` $lhs `,` $rhs `:` type($lhs) `,` type($rhs) `)`"
        " `outs` `` `(` $init `:` type($init) `)` `->` type($result)"
    )
