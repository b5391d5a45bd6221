"""Ops that read or write at listed positions, or that find positions by value."""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, calls, converts
from anyshape.library import indexing, ngrams, padding, scans, sorting
from anyshape.library.builder import build
from anyshape.library.checks import one_number
from anyshape.library.creation import full
from anyshape.library.value import Value, vector

_REDUCERS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}

calls(1, Gather=indexing.take)
calls(9, NonZero=sorting.nonzero, Compress=sorting.compress)
calls(10, ReverseSequence=indexing.reverse_sequences)
calls(11, GatherElements=indexing.take_along_axis)
calls(11, CumSum=partial(scans.cumulative, "sum"), CumProd=partial(scans.cumulative, "prod"))
calls(24, TensorScatter=indexing.update_cache)


@converts("GatherND", since=11)
def _gather_nd(node: Node) -> Value:
    x, indices = node.inputs
    return indexing.gather_nd(x, indices, node.get("batch_dims", 0), node.declared_rank)


@converts("Scatter", "ScatterElements", "ScatterND", since=9)
def _scatter(node: Node) -> Value:
    axis = None if node.op_type == "ScatterND" else node.get("axis", 0)
    reduction = choice(node, "reduction", _REDUCERS, "none")
    return indexing.scatter(*node.inputs, axis=axis, reducer=_REDUCERS[reduction])


@converts("OneHot", since=9)
def _one_hot(node: Node) -> Value:
    indices, depth, values = node.inputs
    return padding.one_hot(indices, _depth(depth), values, node.get("axis", -1), node.opset >= 11)


def _depth(count: Value) -> Dim:
    """Reads a depth, which may be given as a float."""
    if count.dtype.is_float and (array := count.array) is not None and array.size == 1:
        if not 0 <= (number := float(array.item())) < 2**63:
            raise VerifyException(f"the depth is {number}")
        return Dim.of(int(number))
    return one_number("the depth", build.cast(count, DType.i64))


@converts("TopK")
def _top_k(node: Node) -> list[Value | None]:
    x, axis = node.inputs[0], node.get("axis", -1)
    k = node.get("k") if node.opset < 10 else one_number("K", node.inputs[1])
    order = sorting.argsort(x, axis, descending=node.get("largest", True), k=k)
    return [indexing.take_along_axis(x, order, axis) if node.wants(0) else None, order]


@converts("Unique", since=11)
def _unique(node: Node) -> list[Value]:
    axis, is_sorted = node.get("axis"), bool(node.get("sorted", 1))
    return sorting.unique(node.inputs[0], axis, sorted=is_sorted, with_groups=node.wants(2))


@converts("TfIdfVectorizer", since=9)
def _tf_idf(node: Node) -> Value:
    mode, weights = choice(node, "mode", ("TF", "IDF", "TFIDF")), node.get("weights")
    columns, max_skip = node.get("ngram_indexes"), node.get("max_skip_count")
    if min([*columns, max_skip]) < 0:
        raise VerifyException("ngram_indexes and max_skip_count cannot be negative")
    width, factors = max(columns, default=-1) + 1, None
    if weights and mode != "TF":
        if len(weights) != len(columns):
            raise VerifyException(f"there are {len(weights)} weights for {len(columns)} n-grams")
        zeros, listed = full([width], 0, DType.f32), np.array(weights, np.float32)
        factors = indexing.scatter(zeros, vector(columns), Value.of(listed), axis=0)
    pool = _pool(node, columns)
    return ngrams.tf_idf(node.inputs[0], pool, width, factors, max_skip, binary=mode == "IDF")


def _pool(node: Node, columns: list[int]) -> list[list[int]]:
    """Reads the n-grams of the lengths that count, each followed by its column."""
    if (pool := node.get("pool_int64s")) is None:
        raise VerifyException("only a pool of integers is supported")
    grams: list[list[int]] = []
    for length, (start, stop) in enumerate(pairwise([*node.get("ngram_counts"), len(pool)]), 1):
        count, rest = divmod(stop - start, length)
        if not 0 <= start <= stop <= len(pool) or rest or len(grams) + count > len(columns):
            raise VerifyException("ngram_counts and ngram_indexes do not fit the pool")
        grams += (pool[first : first + length] for first in range(start, stop, length))
    lengths = range(node.get("min_gram_length"), node.get("max_gram_length") + 1)
    return [[*gram, columns[i]] for i, gram in enumerate(grams) if len(gram) in lengths]
