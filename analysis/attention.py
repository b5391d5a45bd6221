"""Finds attention in a graph of stages: two matrix products with a softmax of rows between them.

    scores[j]  = f(sum(d, query[d] * key[j, d]))         for one query
    weights[j] = g(scores, j)                            which combines the row, and takes an exp
    output[e]  = h(sum(j, weights[j] * value[j, e]))

`f`, `g` and `h` are whatever the stages say, so scales, masks, caps and the roundings of 16-bit
floats need no cases of their own. Each query needs only its own row of scores, and so the whole
matrix of them never has to exist.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from anyshape.analysis.fusibility import Stage, analysed_stages, plan_kernel
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, maximum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.types import Dims, TensorType

DEPTH, KEY = Axis("depth"), Axis("key")
"""`d` and `j` above. `e` is the output's last axis."""


@dataclass(frozen=True)
class Attention:
    axes: tuple[tuple[Axis, Dim], ...]
    """The output's, in its order. All but the last and `queries` are batch axes."""
    queries: Axis
    depth: Dim
    keys: Dim

    query: te.Expr
    key: te.Expr
    scores: te.Expr
    """It reads the first product as `product_row[KEY]`."""
    weights: te.Expr
    """It reads the scores from `score_row`. Like the rows, it has the type of the sums."""
    kept: te.Expr | None
    """The part of `weights` that a sweep should keep, as in `Nest`."""
    value: te.Expr
    output: te.Expr
    """It reads the second product from `mixed_row`."""

    product_row: te.Tensor
    score_row: te.Tensor
    mixed_row: te.Tensor


@dataclass(frozen=True)
class _Product:
    """A stage with a sum of products, whose last two axes are the rows and the columns."""

    stage: te.Tensor
    sum: te.Reduce
    left: te.Expr
    right: te.Expr

    @staticmethod
    def of(stage: te.Tensor) -> _Product | None:
        parts = [node for node in stage.nodes if isinstance(node, te.Binder | te.When)]
        match parts:
            case [te.Reduce(reducer="sum", element=te.Call("mul", (a, b))) as sum] if (
                len(stage.axes) >= 2
            ):
                row, column = stage.axes[-2:]
                left, right = (b, a) if column in a.axes else (a, b)
                is_sorted = column in right.axes - left.axes and row not in right.axes
                is_plain = sum.dtype.is_float and not sum.extent.axes
                return _Product(stage, sum, left, right) if is_sorted and is_plain else None
            case _:
                return None

    def at(self, expr: te.Expr, indices: Dims, depth: Axis, inliner: Inliner) -> te.Expr:
        """Inlines an operand, for the element at `indices` and the step `depth` of its sum."""
        values = {**dict(zip(self.stage.axes, indices, strict=True)), self.sum.axis: depth.dim}
        return inliner.expand(expr, values, {})

    def reading(self, row: te.Tensor) -> te.Tensor:
        """Gives the stage with its sums taken from `row`."""
        assert self.stage.body is not None
        body = self.stage.body.replaced(self.sum, row[self.stage.axes[-1].dim])
        return te.Tensor(self.stage.type, self.stage.name, self.stage.axes, body)


class _MismatchError(Exception):
    """A tensor is read somewhere other than in the row of the query at hand."""


def find_attention(output: te.Tensor) -> Attention | None:
    """Checks which stages there are, and then that each reads only the row of its own query."""
    stages = te.stages_of([output])
    products = [product for product in map(_Product.of, stages) if product]
    if len(products) != 2 or any(node.can_fail for stage in stages for node in stage.nodes):
        return None
    first, second = products
    load = second.left.value if isinstance(second.left, te.Cast) else second.left
    if not isinstance(load, te.Load) or first.sum.dtype is not second.sum.dtype:
        return None
    stored = te.source_of(load)
    weights = _held_as(second.sum.dtype, stored, first.stage)
    second = replace(second, left=weights[load.indices])
    scores = _last_before_rows_combine(first.stage, weights)
    if scores is None or not _is_softmax(te.stages_of([weights], [scores])):
        return None
    operands = {*first.stage.sources, *second.stage.sources} - {stored}
    elementwise = [te.stages_of([x]) for x in operands]
    elementwise += [te.stages_of([scores], [first.stage]), te.stages_of([output], [second.stage])]
    if not all(map(_is_elementwise, elementwise)):
        return None
    try:
        return _in_output_axes(output, first, scores, weights, second)
    except _MismatchError:
        return None


def _held_as(dtype: DType, weights: te.Tensor, product: te.Tensor) -> te.Tensor:
    """Widens the 16-bit stages after `product`, since a row holds one type. They still round."""
    wide: dict[te.Tensor, te.Tensor] = {}

    def read(load: te.Load) -> te.Expr:
        source = wide.get(te.source_of(load))
        return load if source is None else te.cast(source[load.indices], load.dtype)

    for stage in te.stages_of([weights], product.sources):
        assert stage.body is not None
        body = stage[[axis.dim for axis in stage.axes]]
        if stage is not product:
            body = stage.body.rewrite(on_load=read)
        body = te.cast(body, dtype) if stage.dtype.is_half or stage is weights else body
        if body is not stage.body and (stage is not product or stage.dtype.is_half):
            wide[stage] = te.Tensor(
                TensorType.of(stage.shape, body.dtype), stage.name, stage.axes, body
            )
    return wide.get(weights, weights)


def _last_before_rows_combine(product: te.Tensor, weights: te.Tensor) -> te.Tensor | None:
    """Finds the last stage ahead of any reduction through which alone `weights` read `product`."""
    found = None
    for stage in te.stages_of([weights], product.sources):
        if found and Stage(stage).reduces:
            break
        fits = stage.shape == weights.shape or _is_read_as_shaped_like(stage, weights)
        is_like_weights = fits and stage.dtype is weights.dtype and weights.shape == product.shape
        if is_like_weights and product in te.stages_of([stage]):
            found = found if product in te.stages_of([weights], [stage]) else stage
    return found


def _is_read_as_shaped_like(stage: te.Tensor, weights: te.Tensor) -> bool:
    """Whether all readers give `stage` the shape of `weights`, however its own is spelt.

    The two differ after a mask that is sliced from a constant.
    """
    for reader in te.stages_of([weights], [stage]):
        extents = {axis.dim: n for axis, n in zip(reader.axes, reader.shape, strict=True)}
        extents |= {x.axis.dim: x.extent for x in reader.nodes if isinstance(x, te.Reduce)}
        loads = [x for x in reader.nodes if isinstance(x, te.Load) and x.source is stage]
        if loads and any(isinstance(node, te.When) for node in reader.nodes):
            return False
        if any(tuple(extents.get(i, Dim.of(1)) for i in x.indices) != weights.shape for x in loads):
            return False
    return True


def _is_softmax(stages: Sequence[te.Tensor]) -> bool:
    nodes = [node for stage in stages for node in stage.nodes]
    has_exp = any(isinstance(node, te.Call) and node.primitive == "exp" for node in nodes)
    return has_exp and any(isinstance(node, te.Reduce) for node in nodes)


def widens_an_input(stage: te.Tensor) -> bool:
    """Whether the stage only widens a 16-bit input, which costs nothing to repeat."""
    load = stage.body and te.unwidened(stage.body)
    return isinstance(load, te.Load) and load is not stage.body and not te.source_of(load).body


def _is_elementwise(tensors: Sequence[te.Tensor]) -> bool:
    stages = [Stage(tensor) for tensor in tensors if not widens_an_input(tensor)]
    return not stages or (not any(s.reduces for s in stages) and plan_kernel(stages) is not None)


def _in_output_axes(
    output: te.Tensor, first: _Product, scores: te.Tensor, weights: te.Tensor, second: _Product
) -> Attention:
    axes = tuple((Axis(f"a{i}"), extent) for i, extent in enumerate(output.shape))
    here = tuple(axis.dim for axis, _ in axes)
    mixed_at = _only_read(output, here, second.stage)
    # The output may reorder the axes of the second product, but for the last.
    is_reordered = _varying(mixed_at, second.stage.shape) == _varying(here, output.shape)
    if not is_reordered or mixed_at[-1:] != here[-1:]:
        raise _MismatchError
    queries = mixed_at[-2].axes[0] if second.stage.shape[-2] != 1 else Axis("query")

    depth, keys, at = first.sum.extent, second.sum.extent, (*mixed_at[:-1], KEY.dim)
    product_row, score_row, mixed_row = (
        te.placeholder(TensorType.of([length], weights.dtype))
        for length in (keys, keys, output.shape[-1])
    )

    def in_row(stage: te.Tensor, element: Callable[[Dims], te.Expr]) -> Inliner:
        """Puts `element` in place of `stage`, which may be read only in this query's row."""

        def read(indices: Dims) -> te.Expr:
            places = zip(indices[:-1], at, stage.shape, strict=False)
            if any(index != wanted and size != 1 for index, wanted, size in places):
                raise _MismatchError
            return element(indices)

        return Inliner((KEY, keys), {stage: read})

    def finished(product: _Product, row: te.Tensor) -> Inliner:
        return in_row(product.stage, lambda at: Inliner().element(product.reading(row), at))

    plan = plan_kernel(analysed_stages(weights, [scores]))
    weight = second.at(second.left, mixed_at, KEY, in_row(weights, lambda at: score_row[at[-1]]))
    has_whole_rows = weights.shape == (*second.stage.shape[:-1], keys)
    if plan is None or weight is not score_row[KEY.dim] or not has_whole_rows:
        raise _MismatchError
    score = finished(first, product_row).element(scores, at)
    # A schedule may compute each product just where its own score needs it.
    if any(load.source is product_row and load.indices != (KEY.dim,) for load in score.loads):
        raise _MismatchError
    softmax = in_row(scores, lambda at: score_row[at[-1]])
    return Attention(
        axes=axes,
        queries=queries,
        depth=depth if depth.interval()[0] >= 0 else maximum(depth, 0),
        keys=keys,
        query=first.at(first.left, at, DEPTH, Inliner()),
        key=first.at(first.right, at, DEPTH, Inliner()),
        scores=score,
        weights=softmax.element(weights, at),
        kept=softmax.only_copy(plan.kept_in_output),
        value=second.at(second.right, mixed_at, KEY, Inliner()),
        output=finished(second, mixed_row).element(output, here),
        product_row=product_row,
        score_row=score_row,
        mixed_row=mixed_row,
    )


def _varying(indices: Dims, shape: Dims) -> Counter[tuple[Dim, Dim]]:
    return Counter((index, size) for index, size in zip(indices, shape, strict=True) if size != 1)


def _only_read(reader: te.Tensor, at: Dims, stage: te.Tensor) -> Dims:
    """Gives the indices at which the reader's element `at` reads `stage`."""
    body = Inliner(stand_ins={stage: lambda indices: te.Load(stage, indices)}).element(reader, at)
    loads = [load for load in body.loads if load.source is stage]
    if len(loads) != 1:
        raise _MismatchError
    return loads[0].indices
