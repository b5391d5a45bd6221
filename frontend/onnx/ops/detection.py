"""NonMaxSuppression: the best boxes of each class that do not overlap a better one too much."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.algorithms import merge_sort, sorts_before
from anyshape.dialects.te.lookups import take
from anyshape.dialects.te.routine import Line
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.builder import build
from anyshape.library.checks import require_shape
from anyshape.library.value import Value

_Interval = tuple[Expr, Expr]


@converts("NonMaxSuppression", since=10)
def _non_max_suppression(node: Node) -> Value:
    (boxes, scores, *_) = node.inputs
    require_shape("scores", scores, [None] * 3)
    require_shape("boxes", boxes, [scores.shape[0], scores.shape[2], 4])
    chosen, counts, _ = build.run(_choose(node, build.tensor(boxes), build.tensor(scores)))
    (count,) = build.apply(relax.REDUCTIONS["sum"], counts, axes=[0, 1]).dims("n", signed=False)
    return build.run(_list(build.tensor(chosen), build.tensor(counts), count))[0]


def _choose(node: Node, boxes: te.Tensor, scores: te.Tensor) -> te.Routine:
    """For each batch and class, the chosen boxes at the start of a row, and how many they are."""

    def setting(position: int, name: str, dtype: DType) -> Expr:
        given = node.optional(position)
        return te.cast(build.element(given, name), dtype) if given else te.const(0, dtype)

    most = setting(2, "max_output_boxes_per_class", DType.i64)
    most_overlap = setting(3, "iou_threshold", boxes.dtype)
    least_score = setting(4, "score_threshold", scores.dtype)
    routine, rows = te.Routine("suppress"), TensorType.of(scores.shape, DType.i64)
    chosen = routine.array("chosen", rows)
    counts = routine.array("counts", rows.with_dims(scores.shape[:2]))
    spare = routine.array("spare", rows)
    with routine.parallel(*scores.shape[:2]) as group:
        queue = Line(chosen, group)

        def scores_higher(a: Expr, b: Expr) -> Expr:
            return sorts_before(take(scores, (*group, b)), take(scores, (*group, a)))

        def box(number: Expr) -> list[_Interval]:
            numbers = [routine.scalar("edge", take(boxes, (group[0], number, i))) for i in range(4)]
            return _intervals([n.value for n in numbers], node.attributes.get("center_point_box"))

        candidates = routine.scalar("candidates")
        with routine.loop(scores.shape[2]) as (i,):
            passes = call("lt", least_score, scores[*group, i])
            with routine.only_if(passes if node.optional(4) else te.const(True, DType.i1)):
                queue[candidates.value] = te.Index(i)
                candidates.value += 1
        merge_sort(routine, queue, Line(spare, group), candidates.value, scores_higher)
        kept = routine.scalar("kept")
        with (
            routine.count_to(candidates.value) as turn,
            routine.only_if(call("lt", kept.value, most)),
        ):
            candidate, survives = box(queue[turn]), routine.scalar("survives", True, DType.i1)
            # The kept boxes gather at the head of the queue. One overlap ends the search.
            with routine.count_to(call("select", survives.value, kept.value, 0)) as rival:
                overlap = _intersection_over_union(candidate, box(queue[rival]))
                survives.value = call("not", call("lt", most_overlap, overlap))
            with routine.only_if(survives.value):
                queue[kept.value] = queue[turn]
                kept.value += 1
        counts[group] = kept.value
    return routine


def _intervals(numbers: Sequence[Expr], is_centered: int | None) -> list[_Interval]:
    """A box is given by its center and its sizes, or by two opposite corners."""
    pairs = zip(numbers[:2], numbers[2:], strict=True)
    if is_centered:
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
    """A row of the batch, the class and the box, for each chosen box."""
    routine = te.Routine("list_boxes")
    listed, row = routine.array("listed", chosen.type.with_dims([total, 3])), routine.scalar("row")
    with routine.loop(*counts.shape) as group, routine.count_to(counts[group]) as turn:
        for column, number in enumerate((*map(te.Index, group), take(chosen, (*group, turn)))):
            listed[row.value, column] = number
        row.value += 1
    return routine
