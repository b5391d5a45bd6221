"""Non-maximum suppression: the best boxes of a class that overlap no better one too much."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

from anyshape.dialects import te
from anyshape.dialects.dim import Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import TensorType
from anyshape.dialects.te import Expr, call
from anyshape.dialects.te.lookups import take
from anyshape.dialects.te.ordering import Tournament, key_type, sort_key
from anyshape.dialects.te.routine import Line
from anyshape.library.builder import build
from anyshape.library.checks import require_shape, shaped
from anyshape.library.reductions import reduce
from anyshape.library.scalars import gathered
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
    groups, size = ranks.shape[:2], ranks.shape[2]

    def passes(*at: Dim) -> Expr:
        return call("lt", least_score, ranks[at])

    # Few boxes pass a threshold, and the working space need hold only those.
    room = size
    if score_threshold is not None:

        def passing(*group: Dim) -> Expr:
            def one_if_passes(k: Dim) -> Expr:
                return te.cast(passes(*group, k), DType.i64)

            return te.reduce("sum", [size], one_if_passes)

        fullest = te.compute([], lambda: call("maximum", te.reduce("max", groups, passing), 0))
        (room,) = build.compute("count_candidates", fullest).dims("n", signed=False)
    # For each batch and class, the chosen boxes end up at the start of a row.
    routine, rows = te.Routine("suppress"), TensorType.of([*groups, room], DType.i64)
    chosen = routine.array("chosen", rows)
    counts = routine.array("counts", rows.with_dims(groups))
    keys = routine.array("keys", TensorType.of(ranks.shape, key_type(scores.dtype)))
    # Each edge of the kept boxes has a row, so that vectors test a candidate against many.
    rivals = routine.array("rivals", TensorType.of([*groups, 2, 2, room], boxes.dtype))
    with routine.parallel(*ranks.shape) as at:
        key = sort_key(ranks[at], descending=True)
        # No score has the greatest key, which the tournament never picks.
        spent = key.dtype.limits[1]
        keys[at] = key if score_threshold is None else call("select", passes(*at), key, spent)
    with routine.parallel(*groups) as group:
        kept = routine.scalar("kept")
        with Tournament(Line(keys, group)).picks(call("lt", kept.value, most)) as index:
            given = [take(corners, (group[0], index, i)) for i in range(4)]
            box = [
                (routine.scalar("low", low).value, routine.scalar("high", high).value)
                for low, high in _intervals(given, centered)
            ]

            def suppresses(k: Dim) -> Expr:
                rival = [
                    (rivals[*group, axis, 0, k], rivals[*group, axis, 1, k]) for axis in (0, 1)
                ]
                return call("lt", most_overlap, _intersection_over_union(box, rival))

            def any_suppresses(count: Dim) -> Expr:
                return te.reduce("any", [count], suppresses)

            is_suppressed = gathered("rivals_so_far", kept.value, room + 1, any_suppresses)
            with routine.only_if(call("not", is_suppressed)):
                for axis, side in product((0, 1), repeat=2):
                    rivals[*group, axis, side, kept.value] = box[axis][side]
                chosen[*group, kept.value] = index
                kept.value += 1
        counts[group] = kept.value
    queues, lengths, *_ = build.run(routine)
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
