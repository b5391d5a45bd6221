"""The inner loops of every matrix product, written once for each element type.

B comes in panels: `[depth][panel_width]`, one after another. For a few rows of A and one panel, the
whole tile of C stays in registers while the loop runs down the panel.
"""

from __future__ import annotations

from xdsl.dialects.builtin import i64

from anyshape.dialects import kernel
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.target import Target
from anyshape.lowering.kernel_builder import KernelBuilder, Value

BLOCK_COLUMNS = 64
"""The width of a block of B and of C. With `BLOCK_DEPTH`, a block of B stays in the L2 cache."""
BLOCK_DEPTH = 512
"""A tile's rows of A stay in the L1 cache at this length."""
_UNROLL = 4


def strip_function(name: str, dtype: DType, target: Target) -> kernel.FuncOp:
    """`C[:rows] (+)= A[:rows, :depth] @ B[:depth, :panels]`, for up to `tile_rows` rows.

    Meanwhile it fetches a panel from `ahead`, slowly enough to hide behind the arithmetic.
    """
    read, write = kernel.BufferType((dtype, True)), kernel.BufferType((dtype, False))
    sizes = ("a_stride", "panel_stride", "rows", "depth", "panels", "accumulates")
    buffers = [("a", read), ("b", read), ("ahead", read), ("c", write)]
    builder = KernelBuilder(name, [*buffers, *((size, i64) for size in sizes)])
    a, b, ahead, c, a_stride, panel_stride, rows, depth, panels, accumulates = builder.parameters
    lanes, width = target.lanes(dtype), target.panel_width(dtype)
    fetched_per_step = max(width * width // BLOCK_COLUMNS, 1)

    for height in range(target.tile_rows, 0, -1):
        places = [i * BLOCK_COLUMNS + j for i in range(height) for j in range(0, width, lanes)]
        with builder.only_if(rows.equals(height)), builder.loop("panel", 0, panels) as panel:
            a_rows = [builder.advance(a, a_stride * row).named("a_row") for row in range(height)]
            b_panel = builder.advance(b, panel.index * panel_stride).named("b_panel")
            c_tile = builder.advance(c, panel.index * width).named("c_tile")
            sums = [builder.constant(0, dtype, lanes)] * len(places)

            # Only whole strips are worth the code of an unrolled loop.
            unroll = _UNROLL if height == target.tile_rows else 1
            unrolled = depth - depth % unroll
            with builder.loop("k", 0, unrolled, unroll, sums) as k:
                builder.prefetch(ahead, (panel.index * depth + k.index) * fetched_per_step)
                for step in range(unroll):
                    k.carried = _step(a_rows, b_panel, k.index + step, k.carried)
            if unroll > 1:
                with builder.loop("k", unrolled, depth, carried=k.carried) as k:
                    k.carried = _step(a_rows, b_panel, k.index, k.carried)

            with builder.only_if(accumulates.differs(0)):
                for place, part in zip(places, k.carried, strict=True):
                    builder.store(builder.load(c_tile, place, lanes) + part, c_tile, place)
            with builder.only_if(accumulates.equals(0)):
                for place, part in zip(places, k.carried, strict=True):
                    builder.store(part, c_tile, place)
    return builder.finish()


def _step(a_rows: list[Value], b_panel: Value, k: Value, sums: list[Value]) -> list[Value]:
    """Adds the outer product of A's column `k` and B's row `k` to the tile."""
    builder, lanes, vectors = k.builder, sums[0].lanes, len(sums) // len(a_rows)
    first = k * (vectors * lanes)
    b_row = [builder.load(b_panel, first + j * lanes, lanes) for j in range(vectors)]
    before, after = iter(sums), list[Value]()
    for a_row in a_rows:
        scalar = builder.load(a_row, k)
        after += [builder.apply("fma", scalar, part, next(before)) for part in b_row]
    return after
