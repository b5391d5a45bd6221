"""Products and gathers whose weights are quantised in blocks."""

from __future__ import annotations

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, ceil_div, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import integer
from anyshape.frontend.onnx.contrib import contrib
from anyshape.frontend.onnx.node import Node
from anyshape.frontend.onnx.sub_byte import elements
from anyshape.frontend.onnx.tensors import SubByte, UnsupportedError, type_name
from anyshape.library import codebooks, linalg, quantization
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.creation import full
from anyshape.library.indexing import take
from anyshape.library.packed import Packed, per_byte, unpack
from anyshape.library.value import Value, scalar

_BYTE_ACCURACY = 4
_CODEBOOKS = {0: codebooks.FP4, 1: codebooks.NF4}


def _as_matrix(what: str, x: Value, rows: Dim, columns: Dim) -> Value:
    """Older files have these flat."""
    reason = f"{what} has shape {format_dims(x.shape)}, expected {rows} rows of {columns} elements"
    build.require(equal(x.type.count, rows * columns), reason)
    return build.reshape(x, [rows, columns])


def _midpoint(bits: int) -> Value:
    """The zero point of unsigned integers that come without one."""
    return scalar(2 ** (bits - 1), DType.ui8)


@contrib(
    "MatMulNBits",
    "A B:int scales zero_points?:any g_idx?:int bias?",
    K=int,
    N=int,
    block_size=int,
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def _matmul_n_bits(node: Node) -> Value:
    """`accuracy_level` is the least precision that will do. Only bytes are faster than f32."""
    if node.get("weight_prepacked"):
        raise UnsupportedError("the attribute weight_prepacked is not supported")
    a, bias = node.inputs[0], node.optional(5)
    rows, depth = (Dim.of(integer(node, name, least=0)) for name in "NK")
    if node.inputs[1].type.count == 0:  # A projection that is left out, as of an absent adapter.
        y = full([*a.shape[:-1], rows], 0, a.dtype)
    else:
        zeros = node.optional(3)
        are_integers = not (node.optional(4) or (zeros and zeros.dtype.is_float))
        in_bytes = node.get("accuracy_level") == _BYTE_ACCURACY and are_integers
        multiply = quantization.byte_matmul if in_bytes else linalg.matmul
        y = multiply(a, linalg.matrix_transpose(_weights(node, rows, depth)))
    if bias:
        require_shape("bias", bias, [rows])
    return y + bias if bias else y


def _weights(node: Node, rows: Dim, depth: Dim) -> Value:
    (_, data, scales), zeros, groups = node.inputs[:3], node.optional(3), node.optional(4)
    bits, block = node.get("bits"), integer(node, "block_size", least=1)
    count, blocks = per_byte(bits), ceil_div(depth, block)
    if block % count:
        raise VerifyException(f"a block_size of {block} does not fill whole bytes")
    codes = Packed(_as_matrix("B", data, rows, blocks * (block // count)), (rows, depth), bits)
    scales = _as_matrix("scales", scales, rows, blocks)
    if zeros is None:
        zeros = _midpoint(bits)
    elif zeros.dtype.is_float:
        zeros = _as_matrix("zero_points", zeros, rows, blocks)
    else:
        zeros = _as_matrix("zero_points", zeros, rows, ceil_div(blocks, count))
        zeros = unpack(Packed(zeros, (rows, blocks), bits))
    if groups:
        # Each column names its block. The list may be padded to whole blocks.
        require_shape("g_idx", groups, [None])
        groups = build.slice(groups, 0, 0, depth)
        require_shape("g_idx", groups, [depth])
        build.require_true((groups >= 0) & (groups < blocks), "g_idx names a block that B lacks")
        scales, zeros = (take(x, groups, axis=1) if x.shape else x for x in (scales, zeros))
    return quantization.dequantize(codes, scales, zeros, 1, 1 if groups else block, scales.dtype)


@contrib(
    "GatherBlockQuantized",
    "data:int indices:int scales zero_points?:int",
    bits=4,
    block_size=128,
    gather_axis=0,
    quantize_axis=1,
)
def _gather_block_quantized(node: Node) -> Value:
    (data, indices, scales), zeros, bits = node.inputs[:3], node.optional(3), node.get("bits")
    if zeros and type_name(zeros) != type_name(data):
        raise VerifyException(f"zero_points holds {type_name(zeros)}, not {type_name(data)}")
    if isinstance(data, SubByte):
        if bits != data.bits:
            raise VerifyException(f"bits is {bits}, but data holds {data.name}")
        codes, zeros = elements(data), unpack(elements(zeros or scalar(0, data.dtype)))
    elif data.shape:
        codes = Packed(data, (*data.shape[:-1], data.shape[-1] * per_byte(bits)), bits)
        zeros = unpack(Packed(zeros, scales.shape, bits)) if zeros else _midpoint(bits)
    else:
        raise VerifyException("data must have an axis")
    blocks = node.get("quantize_axis"), integer(node, "block_size", least=1)
    indices, along = unpack(elements(indices)), node.get("gather_axis")
    return quantization.take_dequantized(codes, indices, along, scales, zeros, *blocks)


@contrib(
    "MatMulBnb4",
    "A B:int absmax",
    K=int,
    N=int,
    block_size=int,
    quant_type=int,
    transB=1,
    training_mode=0,
)
def _matmul_bnb4(node: Node) -> Value:
    """`training_mode` changes no result."""
    a, data, scales = node.inputs
    if (kind := node.get("quant_type")) not in _CODEBOOKS:
        raise UnsupportedError(f"a quant_type of {kind} is not supported")
    shape = [Dim.of(integer(node, name, least=0)) for name in "NK"]
    data, scales = (build.reshape(x, [x.type.count]) for x in (data, scales))
    block = integer(node, "block_size", least=1)
    w = codebooks.decode(data, scales, shape, _CODEBOOKS[kind], block)
    return linalg.matmul(a, linalg.matrix_transpose(w) if node.get("transB") else w)
