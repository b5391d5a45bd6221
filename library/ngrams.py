"""Counting the n-grams of integers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import maximum, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.lookups import take
from anyshape.library.builder import build
from anyshape.library.elementwise import clip
from anyshape.library.value import Value


def tf_idf(
    x: Value,
    ngrams: Sequence[list[int]],
    width: int,
    weights: Value | None = None,
    max_skip: int = 0,
    binary: bool = False,
) -> Value:
    """Counts and weighs n-grams in each row of `x`, with up to `max_skip` elements between items.

    Each of `ngrams` is followed by its column, out of `width`. A `binary` count is at most 1.
    """
    if len(x.shape) not in (1, 2):
        raise VerifyException(f"it takes a vector or a matrix, not {x.type}")
    by_length = ([row for row in ngrams if len(row) == n] for n in sorted({*map(len, ngrams)}))
    tables = [Value.of(np.array(sorted(rows), np.int64)) for rows in by_length]
    rows = build.tensor(build.reshape(x, [product(x.shape[:-1]), x.shape[-1]]))
    found, *_ = build.run(_count(rows, tables, width, max_skip))
    counts = build.reshape(found, [*x.shape[:-1], width])
    counts = build.cast(clip(counts, max=1) if binary else counts, DType.f32)
    return counts * weights if weights else counts


def _count(x: te.Tensor, tables: Sequence[Value], width: int, max_skip: int) -> te.Routine:
    routine, (rows, size) = te.Routine("count_ngrams"), x.shape
    counts = routine.array("counts", TensorType.of([rows, width], DType.i64))
    with routine.parallel(rows) as (row,):
        for table in map(build.tensor, tables):
            length = table.shape[1].offset - 1
            skips = minimum(max_skip, size) if length > 1 else 0
            with (
                routine.loop(skips + 1) as (skip,),
                routine.loop(maximum(size - (length - 1) * (skip + 1), 0)) as (start,),
            ):
                gram = [te.cast(x[row, start + i * (skip + 1)], DType.i64) for i in range(length)]
                entry = _last_not_above(routine, table, gram)
                matches = [call("eq", take(table, (entry, i)), item) for i, item in enumerate(gram)]
                with routine.only_if(reduce(partial(call, "and"), matches)):
                    counts[row, take(table, (entry, length))] += 1
    return routine


def _last_not_above(routine: te.Routine, table: te.Tensor, gram: Sequence[Expr]) -> Expr:
    """Bisects for the only row of `table` that may start with `gram`."""
    low, high = routine.scalar("low"), routine.scalar("high", te.Index(table.shape[0]))
    with routine.as_long_as(call("lt", low.value + 1, high.value)):
        middle = routine.scalar("middle", (low.value + high.value) / 2).value
        is_above = routine.scalar("is_above", False, DType.i1)
        for position, item in reversed(list(enumerate(gram))):
            listed = take(table, (middle, position))
            is_less = call("lt", item, listed)
            is_above.value = call("select", call("eq", item, listed), is_above.value, is_less)
        low.value = call("select", is_above.value, low.value, middle)
        high.value = call("select", is_above.value, middle, high.value)
    return low.value
