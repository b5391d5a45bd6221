"""`fold-dequantize`: products and windows read quantised tensors as the bytes that they are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from xdsl.ir import SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.bytes import BYTES, find_bytes, find_scaled
from anyshape.analysis.contraction import Products, find_products, sum_over
from anyshape.analysis.fusibility import Access, Stage, is_expensive
from anyshape.analysis.index_ranges import reads_in_range
from anyshape.analysis.value_ranges import value_range
from anyshape.dialects import relax, te
from anyshape.dialects.dim import product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.types import TensorType
from anyshape.transforms.base import KernelPass
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls

_MOST_DEPTH = 12
"""Of the expression for one element, since its reader evaluates it many times."""


@dataclass(frozen=True)
class FoldDequantize(KernelPass):
    """Makes a product of two dequantised tensors one of integers, which is scaled afterwards.

        %a = f32(i32(%x[i, k]) - 3) * 0.5
        %b = f32(%w[k, j]) * %s[j]
        %y = sum(k in 64, %a[i, k] * %b[k, j])

    becomes, where no sum can overflow,

        %y = f32(sum(k in 64, (i32(%x[i, k]) - 3) * i32(%w[k, j]))) * (0.5 * %s[j])

    A pool, or a product of integers, likewise widens the bytes itself. So what is stored between
    layers is bytes, and `fuse-ops` puts the next quantisation into the product's epilogue.
    """

    name = "fold-dequantize"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        calls = [op for op in function.walk() if isinstance(op, relax.CallDpsOp)]
        if not any(_holds_bytes(value) for op in calls for value in op.args):
            return
        widened = _Widened(library, overwritten_values(function))
        for op in calls:
            widened.add(op)

        def is_wanted(op: relax.CallDpsOp, callee: te.FuncOp) -> bool:
            return callee.reduces and any(map(widened.has, op.args))

        for call in opened_calls(function, library, is_wanted):
            call.values |= widened.sources
            call.change_stages(partial(_folded, call, widened))


def _holds_bytes(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and value.type.dtype in BYTES


class _Widened:
    """The values whose elements follow from bytes by a little arithmetic."""

    def __init__(self, library: KernelLibrary, pinned: set[SSAValue]) -> None:
        self._library, self._pinned = library, pinned
        self._tensors: dict[SSAValue, te.Tensor] = {}
        self.sources: dict[te.Tensor, SSAValue] = {}

    def has(self, value: SSAValue) -> bool:
        return value in self._tensors and self._tensors[value].body is not None

    def add(self, op: relax.CallDpsOp) -> None:
        callee = self._library.callee(op)
        if not (callee and self._library.can_replace(op, self._pinned)):
            return
        reads_bytes = any(_holds_bytes(value) or self.has(value) for value in op.args)
        if not reads_bytes or callee.reduces or callee.can_fail or _holds_bytes(op.outputs[0]):
            return
        (output,) = self._library.inline(op, self._tensors)
        self.sources |= {self._tensors[x]: x for x in op.args if not self.has(x)}
        element = Inliner().element(output, tuple(axis.dim for axis in output.axes))
        is_cheap = element.depth <= _MOST_DEPTH and not any(map(is_expensive, element.walk()))
        if is_cheap and sum(load.axes == element.axes for load in element.loads) == 1:
            self._tensors[op.outputs[0]] = output

    def inlined(self, call: OpenedCall, expr: te.Expr) -> te.Expr:
        def element(load: te.Load) -> te.Expr:
            value = call.values.get(te.source_of(load))
            if value is None or not self.has(value):
                return load
            return Inliner().element(self._tensors[value], load.indices)

        return expr.rewrite(on_load=element)


def _folded(call: OpenedCall, widened: _Widened, stage: te.Tensor) -> te.Tensor:
    assert stage.body is not None
    body = stage.body
    if found := find_products(body):
        left, right = (widened.inlined(call, side) for side in (found.left, found.right))
        if (left, right) != (found.left, found.right):
            new = _in_integers(call, stage, replace(found, left=left, right=right))
            body = body.replaced(found.sum, new or found.sum)
    elif (analysed := Stage(stage)).reduces:
        for load, access in analysed.reads:
            element = widened.inlined(call, load)
            if access is Access.REPEATED and _is_dequantized(element):
                body = body.replaced(load, element)
    return stage if body is stage.body else replace(stage, body=body)


def _is_dequantized(element: te.Expr) -> bool:
    return any(find_scaled(element, {axis}) for axis in element.axes)


def _in_integers(call: OpenedCall, stage: te.Tensor, found: Products) -> te.Expr | None:
    depth, sides = dict(found.depth).keys(), (found.left, found.right)
    if found.sum.dtype is DType.i32:
        are_bytes = all(find_bytes(side, depth) for side in sides)
        return sum_over(found.depth, found.left * found.right) if are_bytes else None
    left, right = (find_scaled(side, depth) for side in sides)
    if left is None or right is None:
        return None
    (a, a_scale), (b, b_scale) = left, right
    _, most_terms = product(extent for _, extent in found.depth).interval()
    a_size, b_size = (max(map(abs, value_range(x))) for x in (a, b))
    if most_terms * a_size * b_size > DType.i32.limits[1]:
        return None
    scale = a_scale * b_scale
    loops = tuple(
        loop for loop in zip(stage.axes, stage.shape, strict=True) if loop[0] in scale.axes
    )
    if (
        len(loops) == 1
        and loops[0][1].constant
        and call.is_fixed(scale)
        and reads_in_range(scale, loops)
    ):
        scale = call.store(scale, loops, "scale")
    return te.cast(sum_over(found.depth, a * b), DType.f32) * scale
