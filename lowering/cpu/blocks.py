"""How a matrix product is cut into blocks: at run time, for the caches and for the threads."""

from __future__ import annotations

from dataclasses import dataclass

from anyshape.dialects.dim import Dim
from anyshape.lowering.cpu.register_tile import MOST_PANELS_IN_A_TILE, Tile
from anyshape.lowering.elements.indexing import divided_up
from anyshape.lowering.kernel_builder import Value

MOST_DEPTH = 512
"""A strip of A stays in the L1 cache at this length."""
DEPTH_MULTIPLE = 16
_LEAST_COLUMNS = 64
"""With `MOST_DEPTH`, a block of B and the next one stay in the L2 cache. Shallow ones are wider."""
_MOST_COLUMNS = 512
_STREAMED_DEPTH = 8
"""The rows of B that are read side by side where it is not packed at all."""
_MOST_STREAMED_COLUMNS, _STREAMED_TASKS = 2048, 2
"""Memory is fastest in a few long runs, so there are fewer tasks."""
_MOST_STRIPS = 43
_ENOUGH_TASKS = 16
_LEAST_STRIPS = 16
"""More tasks are not worth lower blocks than this, since each block reads B again."""
_LEAST_K_BLOCKS_IN_A_PART = 2
_MOST_SPLIT_COLUMN_BLOCKS = 2
"""A product that always has more has enough tasks, and is spared the code for parts."""


@dataclass(frozen=True)
class Span:
    start: Value
    length: Value

    @staticmethod
    def of(length: Value) -> Span:
        return Span(length.builder.constant(0), length)

    @staticmethod
    def block(number: Value, size: Value, whole: Value) -> Span:
        return Span(number * size, (whole - number * size).at_most(size))

    @property
    def stop(self) -> Value:
        return self.start + self.length

    def chunk(self, number: Value, count: Value) -> Span:
        """Gives one of `count` parts, whose lengths differ by one at most."""
        least, longer = self.length / count, self.length % count
        start = self.start + number * least + number.at_most(longer)
        return Span(start, (number < longer).select(least + 1, least))


def most_depth(tile: Tile) -> int:
    """Bytes take a quarter of the room."""
    return MOST_DEPTH * (tile.format.group if tile.multiplies_bytes else 1)


def least_columns(tile: Tile) -> int:
    return max(_LEAST_COLUMNS, MOST_PANELS_IN_A_TILE * tile.width)


def most_rows(tile: Tile, is_ready: bool) -> int:
    """A block has twice the rows unless B is ready, for it is packed or scanned once in each."""
    return tile.rows * _MOST_STRIPS * (1 if is_ready else 2)


def may_split_depth(tile: Tile, n: Dim, k: Dim) -> bool:
    """Whether a product can be so deep, and so narrow, that threads should share its depth."""
    is_deep = k.interval()[1] >= 2 * _LEAST_K_BLOCKS_IN_A_PART * most_depth(tile)
    return is_deep and n.interval()[0] <= _MOST_SPLIT_COLUMN_BLOCKS * least_columns(tile)


def depth_parts(tile: Tile, blocks: Value, k: Value) -> Value:
    """Counts the parts to cut K into. That does not depend on the threads, so no result does."""
    wanted = k.builder.constant(_ENOUGH_TASKS // 2) / blocks.at_least(1)
    return wanted.at_most(k / (_LEAST_K_BLOCKS_IN_A_PART * most_depth(tile))).at_least(1)


@dataclass(frozen=True)
class Blocks:
    """A block of B has at most `most_depth * least_columns` elements. The sums that outlive a
    block of K are at most `most_rows * least_columns`."""

    depth: Value
    k_blocks: Value
    columns: Value
    column_blocks: Value
    row_blocks: Value

    @staticmethod
    def of(
        tile: Tile,
        batch: Value,
        m: Value,
        n: Value,
        k: Value,
        is_ready: bool,
        streams: Value | None,
        copies_a: bool,
    ) -> Blocks:
        """`streams` is true where B is read in place, which takes few rows."""
        builder, narrow, deep = m.builder, least_columns(tile), k.at_least(1)
        # Blocks of K are equally deep, and as many times wider as they are shallower.
        even_depth = divided_up(deep, divided_up(deep, most_depth(tile)))
        depth = divided_up(even_depth, DEPTH_MULTIPLE) * DEPTH_MULTIPLE
        multiple = builder.constant(most_depth(tile)) / deep.at_least(depth)
        most_tasks = (m / (tile.rows * _LEAST_STRIPS * (1 if is_ready else 4))).at_least(1)
        multiple = multiple.at_most(_MOST_COLUMNS // narrow)
        # But not so wide that the threads run short of tasks. Then lower blocks make more of them.
        if multiple.constant != 1:
            multiple = multiple.at_most(
                divided_up(n * batch * most_tasks, narrow * _ENOUGH_TASKS // 2)
            )
        if streams is not None:
            # A copy of A is made in whole vectors, so its blocks cannot be as shallow.
            depth = streams.select(DEPTH_MULTIPLE if copies_a else _STREAMED_DEPTH, depth)
            share = divided_up(n * batch, narrow * _STREAMED_TASKS)
            multiple = streams.select(share.at_most(_MOST_STREAMED_COLUMNS // narrow), multiple)
        columns = multiple.at_least(1) * narrow
        column_blocks = divided_up(n, columns)
        wanted = divided_up(builder.constant(_ENOUGH_TASKS), (batch * column_blocks).at_least(1))
        row_blocks = divided_up(m, most_rows(tile, is_ready)).at_least(wanted.at_most(most_tasks))
        return Blocks(depth, divided_up(deep, depth), columns, column_blocks, row_blocks.at_most(m))
