"""Non-maximum suppression: the best boxes of a class that overlap no better one too much."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.algorithms import merge_sort, sorts_before
from anyshape.dialects.te.lookups import take
from anyshape.dialects.te.routine import Line
from anyshape.library.builder import build
from anyshape.library.checks import require_shape, shaped
from anyshape.library.reductions import reduce
from anyshape.library.value import Value

_Interval = tuple[Expr, Expr]


def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_per_class: Value | int,
    iou_threshold: Value | float,
    score_threshold: Value | float | None = None,
    *,
    centered: bool = False,
) -> Value:
    """Lists the batch, the class and the number of each box that survives, the best first."""
    require_shape("scores", scores, [None] * 3)
    corners = shaped("boxes", boxes, [scores.shape[0], scores.shape[2], 4])
    ranks = build.tensor(scores)

    def number(what: str, given: Value | float, dtype: DType) -> Expr:
        if isinstance(given, Value):
            return te.cast(build.element(given, what), dtype)
        return te.const(given, dtype)

    most = number("the most boxes per class", max_per_class, DType.i64)
    most_overlap = number("iou_threshold", iou_threshold, boxes.dtype)
    least_score = number("score_threshold", score_threshold or 0, scores.dtype)
    # For each batch and class, the chosen boxes end up at the start of a row.
    routine, rows = te.Routine("suppress"), TensorType.of(ranks.shape, DType.i64)
    chosen = routine.array("chosen", rows)
    counts = routine.array("counts", rows.with_dims(ranks.shape[:2]))
    spare = routine.array("spare", rows)
    with routine.parallel(*ranks.shape[:2]) as group:
        queue = Line(chosen, group)

        def scores_higher(a: Expr, b: Expr) -> Expr:
            return sorts_before(take(ranks, (*group, b)), take(ranks, (*group, a)))

        def box(index: Expr) -> list[_Interval]:
            edges = [routine.scalar("edge", take(corners, (group[0], index, i))) for i in range(4)]
            return _intervals([edge.value for edge in edges], centered)

        candidates = routine.scalar("candidates")
        with routine.loop(ranks.shape[2]) as (i,):
            passes = call("lt", least_score, ranks[*group, i])
            with routine.only_if(te.const(True, DType.i1) if score_threshold is None else passes):
                queue[candidates.value] = te.Index(i)
                candidates.value += 1
        merge_sort(routine, queue, Line(spare, group), candidates.value, scores_higher)
        kept = routine.scalar("kept")
        with (
            routine.count_to(candidates.value) as place,
            routine.only_if(call("lt", kept.value, most)),
        ):
            candidate, survives = box(queue[place]), routine.scalar("survives", True, DType.i1)
            # The kept boxes gather at the head of the queue. One overlap ends the search.
            with routine.count_to(call("select", survives.value, kept.value, 0)) as rival:
                overlap = _intersection_over_union(candidate, box(queue[rival]))
                survives.value = call("not", call("lt", most_overlap, overlap))
            with routine.only_if(survives.value):
                queue[kept.value] = queue[place]
                kept.value += 1
        counts[group] = kept.value
    queues, lengths, _ = build.run(routine)
    (count,) = reduce("sum", lengths, [0, 1]).dims("n", signed=False)
    return build.run(_list(build.tensor(queues), build.tensor(lengths), count))[0]


def _intervals(numbers: Sequence[Expr], centered: bool) -> list[_Interval]:
    """A box is given by its center and its sizes, or by two opposite corners."""
    pairs = zip(numbers[:2], numbers[2:], strict=True)
    if centered:
        return [(center - size * 0.5, center + size * 0.5) for center, size in pairs]
    return [(call("minimum", a, b), call("maximum", a, b)) for a, b in pairs]


def _intersection_over_union(a: list[_Interval], b: list[_Interval]) -> Expr:
    def area(box: list[_Interval]) -> Expr:
        height, width = (call("maximum", high - low, 0) for low, high in box)
        return height * width

    sides = zip(a, b, strict=True)
    shared = area([(call("maximum", p[0], q[0]), call("minimum", p[1], q[1])) for p, q in sides])
    return shared / (area(a) + area(b) - shared)


def _list(chosen: te.Tensor, counts: te.Tensor, total: Dim) -> te.Routine:
    """Writes a row of the batch, the class and the box for each chosen box."""
    routine = te.Routine("list_boxes")
    listed, row = routine.array("listed", chosen.type.with_dims([total, 3])), routine.scalar("row")
    with routine.loop(*counts.shape) as group, routine.count_to(counts[group]) as place:
        for column, number in enumerate((*map(te.Index, group), take(chosen, (*group, place)))):
            listed[row.value, column] = number
        row.value += 1
    return routine
