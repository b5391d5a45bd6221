"""`quantize-weights`: where the user asks, matrix products run on small integers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from xdsl.dialects.builtin import ModuleOp, StringAttr

from anyshape.analysis.attention import find_attention
from anyshape.analysis.contraction import Contraction, Loops, find_contraction, runs_along, sum_over
from anyshape.analysis.quantized import find_quantized
from anyshape.dialects import te
from anyshape.dialects.dim import ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import NameTable
from anyshape.dialects.te import quantization
from anyshape.dialects.te.quantization import BLOCK, Reader
from anyshape.lowering.target import Target
from anyshape.runtime.errors import CompileError
from anyshape.transforms.base import Pass, relax_functions
from anyshape.transforms.constant_elements import (
    LEAST_WEIGHTS,
    ConstantElements,
    has_large_weights,
    stored_bytes,
)
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls, varying_part, with_products

QUANTIZE = "anyshape.quantize"
"""The module attribute that asks for this pass, and names the type of the weights."""


class QuantizeWeights(Pass):
    """Rounds each product's constant matrix to 8 or 4 bits, and its other operand to 8.

        sum(k in 384, %x[i, k] * %w[k, j])

    becomes, with a scale for each 32 steps of `k`, and calls that compute the four new tensors,

        sum(k in 384, f32(%a[i, k floordiv 32, k mod 32]) * %s[i, k floordiv 32]
                      * (f32(%q[k, j]) * f32(%t[k floordiv 32, j])))

    Where `Target.fast_byte_bits` is 7, the weights of int8 use only that many.
    A gather from the same matrix, such as a tied embedding, reads the rounded one too. Its
    errors then reach both ends of the model, so that matrix is always int8.
    """

    name = "quantize-weights"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        if (wanted := module.attributes.pop(QUANTIZE, None)) is None:
            return
        if wanted not in (StringAttr("int8"), StringAttr("int4")):
            raise CompileError(f'{QUANTIZE} is "int8" or "int4", not {wanted}')
        byte_bits = Target.of(module).fast_byte_bits
        bits = 4 if wanted == StringAttr("int4") else byte_bits
        library = KernelLibrary(module, names)
        for function in relax_functions(module):
            elements = ConstantElements(function, library)
            for call in opened_calls(function, library, with_products(lambda _axes, _found: True)):
                if not find_attention(call.output):
                    call.change_stages(partial(_quantized, call, elements, bits, byte_bits))
            elements.narrow_gathers()
        library.drop_abandoned()


def _quantized(
    call: OpenedCall, elements: ConstantElements, bits: int, tied_bits: int, stage: te.Tensor
) -> te.Tensor:
    body, axes = varying_part(stage)
    found = find_contraction(body, axes, or_dots=True)
    if found is None or not has_large_weights(call, found, axes):
        return stage
    loops = *(loop for loop in axes if loop[0] in found.right.axes), *found.depth
    weight = elements.expanded(call, found.right, loops)
    # What is computed from indices, such as the basis of a Fourier transform, is no weight.
    if find_quantized(weight, found.depth[0][0]) or stored_bytes(weight) < LEAST_WEIGHTS:
        return stage
    right = _quantized_weights(
        call, weight, loops, tied_bits if elements.is_gathered(weight) else bits
    )
    if len(loops) == 2:
        elements.note_copy(call, found.right, loops[::-1], _reader(right, loops[::-1]))
    left = _quantized_activations(call, found, axes)
    return replace(stage, body=body.replaced(found.sum, sum_over(found.depth, left * right)))


def _quantized_weights(call: OpenedCall, weight: te.Expr, loops: Loops, bits: int) -> te.Expr:
    """`loops` end with the column and the depth."""
    *batch, column, (k, length) = loops
    read, blocks = _reader(weight, loops), (k, ceil_div(length, BLOCK))
    # The new tensors are laid out as the matrix is, so that vectors run along all three.
    is_transposed = runs_along(weight, k)
    order = (*batch, column, blocks) if is_transposed else (*batch, blocks, column)
    scale = quantization.weight_scale(read, length, [axis.dim for axis, _ in loops], bits)
    scale = call.store(scale, order, "scale").substitute({k: k.dim // BLOCK})
    order = loops if is_transposed else (*batch, (k, length), column)
    code = call.store(quantization.weight_code(weight, scale, bits), order, "quantize")
    return te.cast(code, DType.f32) * te.cast(scale, DType.f32)


def _quantized_activations(call: OpenedCall, found: Contraction, axes: Loops) -> te.Expr:
    loops = *(loop for loop in axes if loop[0] in found.left.axes), *found.depth
    read, shape = _reader(found.left, loops), [extent for _, extent in loops]
    scales = call.emit(quantization.activation_scales(read, shape))
    codes = call.emit(quantization.activation_codes(read, shape, scales))
    return quantization.dequantized_activation(codes, scales, [axis.dim for axis, _ in loops])


def _reader(expr: te.Expr, loops: Loops) -> Reader:
    return lambda at: expr.substitute(dict(zip(dict(loops), at, strict=True)))
