"""DLPack's strides. Generated code reads and writes only dense, row-major tensors."""

from llvmlite import ir

from anyshape.lowering.llvm.code import I64, NULL, Code
from anyshape.runtime.abi import MAX_RANK, DLTensor


def dense_strides(code: Code, tensor: ir.Value, strides: ir.Value) -> None:
    rank, stride = code.b.sext(code.get(tensor, DLTensor, "ndim"), I64), code.array([1], "stride")
    with code.count(rank) as step:
        axis = code.b.sub(code.b.sub(rank, step), I64(1))
        code.set_item(strides, axis, code.item(stride, 0))
        size = code.item(code.get(tensor, DLTensor, "shape"), axis)
        code.set_item(stride, 0, code.b.mul(code.item(stride, 0), size))


def require_dense(code: Code, tensor: ir.Value, name: ir.Value) -> None:
    """Fails the calling function for other strides, unless they lead to the same elements.

    The rank must have been checked.
    """
    ndim, shape, strides = (code.get(tensor, DLTensor, key) for key in ("ndim", "shape", "strides"))
    with code.only_if(code.compare(strides, "!=", NULL)):
        dense_strides(code, tensor, dense := code.stack(8 * MAX_RANK, "dense"))
        rank = code.b.sext(ndim, I64)
        has_elements = code.compare(code.product(shape, rank), "!=", 0)
        with code.count(rank) as axis:
            given, expected = code.item(strides, axis), code.item(dense, axis)
            matters = code.b.and_(has_elements, code.compare(code.item(shape, axis), ">", 1))
            message = "%s is not dense and row-major: axis %lld has the stride %lld, expected %lld"
            differs = code.compare(given, "!=", expected)
            code.fail_if(code.b.and_(matters, differs), message, name, axis, given, expected)
