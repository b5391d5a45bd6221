"""The schedule for attention. Its memory is linear in the number of keys.

The queries that read the same keys and values, which are those of a group of heads, are the rows
of one product. Many rows repay packing those operands. A few, as in decoding, read them in place.
"""

from __future__ import annotations

from anyshape.analysis.attention import Attention
from anyshape.analysis.attention_structure import with_branchless_mask, with_grouped_heads
from anyshape.dialects.dim import product
from anyshape.lowering.cpu.attention_decode import Decode
from anyshape.lowering.cpu.attention_prefill import Prefill
from anyshape.lowering.cpu.attention_rows import QueryRows
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point

_FEW_QUERIES = 3
_FEW_ROWS = 32


def schedule_attention(evaluator: Evaluator, found: Attention, point: Point) -> None:
    builder = evaluator.builder
    rows = QueryRows(evaluator, with_branchless_mask(with_grouped_heads(found)))
    limits = (rows.queries, _FEW_QUERIES), (rows.count, _FEW_ROWS)
    few_queries, few_rows = (point.index(size) <= limit for size, limit in limits)
    is_few = few_queries & few_rows
    may_be_few = all(size.interval()[0] <= limit for size, limit in limits)
    may_be_many = any(size.interval()[1] > limit for size, limit in limits)
    with builder.only_if(point.index(product(n for _, n in found.axes)) > 0):
        if may_be_few:
            with builder.only_if(is_few):
                Decode(rows).emit(point.branch())
        if may_be_many:
            with builder.only_if(~is_few):
                Prefill(rows).emit(point.branch())
