"""TfIdfVectorizer, on integers: how often each n-gram of a pool occurs in each row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, maximum, minimum, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.lookups import take
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.builder import build
from anyshape.library.value import Value, scalar, vector


@converts("TfIdfVectorizer", since=9)
def _tf_idf(node: Node) -> Value:
    (given,), attributes = node.inputs, node.attributes
    mode, columns = choice(node, "mode", ("TF", "IDF", "TFIDF")), attributes["ngram_indexes"]
    if len(given.shape) not in (1, 2):
        raise VerifyException(f"it takes a vector or a matrix, not {given.type}")
    if min([*columns, attributes["max_skip_count"]]) < 0:
        raise VerifyException("ngram_indexes and max_skip_count cannot be negative")
    width = max(columns, default=-1) + 1
    x = build.tensor(build.reshape(given, [product(given.shape[:-1]), given.shape[-1]]))
    counts = build.tensor(build.run(_count(node, x, width))[0])
    weights = _weights(node, width) if mode != "TF" and attributes.get("weights") else None

    def element(*at: Dim) -> Expr:
        count = counts[at if len(at) == 2 else (0, *at)]
        count = te.cast(call("minimum", count, 1) if mode == "IDF" else count, DType.f32)
        return count * weights[at[-1]] if weights else count

    return build.compute("weigh", te.compute([*given.shape[:-1], width], element))


def _weights(node: Node, width: int) -> te.Tensor:
    """One for each column of the output. The node lists them in the order of the pool."""
    listed, columns = node.attributes["weights"], node.attributes["ngram_indexes"]
    if len(listed) != len(columns):
        raise VerifyException(f"there are {len(listed)} weights for {len(columns)} n-grams")
    zeros = build.expand(scalar(0, DType.f32), [width])
    factors = Value.of(np.array(listed, np.float32))
    return build.tensor(build.apply(relax.ScatterAlongOp, zeros, vector(columns), factors, axis=0))


def _tables(node: Node) -> Iterator[Value]:
    """For each length that counts, its n-grams in sorted order, each followed by its column."""
    attributes = node.attributes
    pool, columns = attributes.get("pool_int64s"), attributes["ngram_indexes"]
    if pool is None:
        raise VerifyException("only a pool of integers is supported")
    seen = 0
    for length, (start, stop) in enumerate(pairwise([*attributes["ngram_counts"], len(pool)]), 1):
        count, rest = divmod(stop - start, length)
        if not 0 <= start <= stop <= len(pool) or rest or seen + count > len(columns):
            raise VerifyException("ngram_counts and ngram_indexes do not fit the pool")
        grams = (pool[first : first + length] for first in range(start, stop, length))
        rows = sorted([*gram, columns[number]] for number, gram in enumerate(grams, seen))
        seen += count
        if rows and attributes["min_gram_length"] <= length <= attributes["max_gram_length"]:
            yield Value.of(np.array(rows, np.int64))


def _count(node: Node, x: te.Tensor, width: int) -> te.Routine:
    routine, (rows, size) = te.Routine("count_ngrams"), x.shape
    counts = routine.array("counts", TensorType.of([rows, width], DType.i64))
    with routine.parallel(rows) as (row,):
        for table in map(build.tensor, _tables(node)):
            length = table.shape[1].offset - 1
            skips = minimum(node.attributes["max_skip_count"], size) if length > 1 else 0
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
