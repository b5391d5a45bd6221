"""The inner loops of every matrix product, written once for each element type.

B comes in panels: `[depth][panel_width]`, one after another. For a few rows of A and one panel, the
whole tile of C stays in registers while the loop runs down the panel.
"""

from __future__ import annotations

from xdsl.dialects.builtin import i64

from anyshape.dialects import kernel
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.target import Target
from anyshape.lowering.kernel_builder import KernelBuilder

BLOCK_COLUMNS = 64
"""The width of a block of B and of C. With `BLOCK_DEPTH`, a block of B stays in the L2 cache."""
BLOCK_DEPTH = 512
"""A tile's rows of A stay in the L1 cache at this length."""
_CACHE_LINE = 64


def strip_function(name: str, dtype: DType, target: Target) -> kernel.FuncOp:
    """`C[:rows] (+)= A[:rows, :depth] @ B[:depth, :panels]`, for up to `tile_rows` rows.

    While it runs, it fetches `ahead` into the cache, one line for each step down a panel.
    """
    read, write = kernel.BufferType((dtype, True)), kernel.BufferType((dtype, False))
    sizes = ("a_stride", "panel_stride", "rows", "depth", "panels", "accumulates")
    buffers = [("a", read), ("b", read), ("ahead", read), ("c", write)]
    builder = KernelBuilder(name, [*buffers, *((size, i64) for size in sizes)])
    a, b, ahead, c, a_stride, panel_stride, rows, depth, panels, accumulates = builder.parameters
    lanes, width = target.lanes(dtype), target.panel_width(dtype)
    zero = builder.constant(0, dtype, lanes)

    for height in range(target.tile_rows, 0, -1):
        tile = [(row, column) for row in range(height) for column in range(0, width, lanes)]
        with builder.only_if(rows.equals(height)), builder.loop("panel", 0, panels) as panel:
            a_rows = [builder.advance(a, a_stride * row).named("a_row") for row in range(height)]
            b_panel = builder.advance(b, panel.index * panel_stride).named("b_panel")
            c_tile = builder.advance(c, panel.index * width).named("c_tile")
            with builder.loop("k", 0, depth, carried=[zero] * len(tile)) as k:
                b_row = {
                    j: builder.load(b_panel, k.index * width + j, lanes)
                    for j in range(0, width, lanes)
                }
                sums = iter(k.carried)
                k.carried = []
                for a_row in a_rows:
                    scalar = builder.load(a_row, k.index)
                    k.carried += [
                        builder.apply("fma", scalar, part, next(sums)) for part in b_row.values()
                    ]
            places = [row * BLOCK_COLUMNS + column for row, column in tile]
            with builder.only_if(accumulates.differs(0)):
                for place, part in zip(places, k.carried, strict=True):
                    builder.store(builder.load(c_tile, place, lanes) + part, c_tile, place)
            with builder.only_if(accumulates.equals(0)):
                for place, part in zip(places, k.carried, strict=True):
                    builder.store(part, c_tile, place)
    return builder.finish()
