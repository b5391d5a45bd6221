"""Ops that put the contents of windows back into an image."""

from __future__ import annotations

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most, equal, flat_index, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr
from anyshape.frontend.onnx.arguments import integers
from anyshape.frontend.onnx.node import Node, converts
from anyshape.frontend.onnx.windows import spatial_sizes, windows
from anyshape.library.builder import build
from anyshape.library.checks import known_rank, require_shape, shaped, size_list
from anyshape.library.scalars import gathered
from anyshape.library.value import Value


@converts("MaxUnpool", since=9)
def _max_unpool(node: Node) -> Value:
    (x, given) = node.inputs[:2]
    require_shape("I", given, x.shape)
    shape = _unpooled_shape(node, x)
    count, indices = product(shape), build.tensor(build.reshape(given, [x.type.count]))
    # To `scatter`, a negative index counts from the end. Here it is an error.
    checked = te.compute(indices.shape, lambda *i: gathered("place", indices[i], count, te.Index))
    zeros = te.full(x.type.with_dims([count]), 0)
    flat = build.apply(
        relax.ScatterAlongOp,
        build.compute("zeros", zeros),
        build.compute("checked", checked),
        build.reshape(x, [x.type.count]),
        axis=0,
    )
    return build.reshape(flat, shape)


def _unpooled_shape(node: Node, x: Value) -> list[Dim]:
    rank = len(spatial_sizes(x.shape))
    if (given := node.optional(2)) is not None:
        return size_list("output_shape", given, rank + 2)
    kernel, strides = (integers(node, name, rank, least=1) for name in ("kernel_shape", "strides"))
    pads, shape = integers(node, "pads", 2 * rank, least=0), list(x.shape[:2])
    for axis, size in enumerate(x.shape[2:]):
        shape.append((size - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[rank + axis])
        build.require(at_most(0, shape[-1]), "the pads are larger than the output")
    return shape


@converts("Col2Im", since=18)
def _col2im(node: Node) -> Value:
    """Each pixel sums the taps that fall on it, so that no two threads write to one place."""
    (columns, image_shape, block_shape) = node.inputs
    rank = image_shape.type.count.constant or block_shape.type.count.constant
    sizes = size_list(
        "image_shape", image_shape, rank or max(known_rank(node.declared_rank) - 2, 1)
    )
    block = size_list("block_shape", block_shape, len(sizes))
    sliding, taps = windows(node, sizes, block), product(block)
    counts = [window.count for window in sliding]
    x = shaped("input", columns, [None, None, product(counts)])
    build.require(equal(x.shape[1] % taps, 0), "the input's channels are not whole blocks")

    def pixel(n: Dim, c: Dim, *at: Dim) -> Expr:
        def term(*tap: Dim) -> Expr:
            starts = [
                i - w.position(Dim.of(0), k) for w, i, k in zip(sliding, at, tap, strict=True)
            ]
            outputs = [start // w.stride for w, start in zip(sliding, starts, strict=True)]
            found = x[n, c * taps + flat_index(tap, block), flat_index(outputs, counts)]
            for window, start, output in zip(sliding, starts, outputs, strict=True):
                fits = at_most(0, start), at_most(output + 1, window.count)
                for condition in (equal(start % window.stride, 0), *fits):
                    found = te.When(condition, found, te.const(0, x.dtype))
            return found

        return te.reduce("any" if x.dtype is DType.i1 else "sum", block, term)

    y = te.compute([x.shape[0], x.shape[1] // taps, *sizes], pixel)
    return build.compute("col2im", y)
