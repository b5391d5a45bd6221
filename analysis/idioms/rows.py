"""Softmax and the norms, which scale each element by a statistic of its own row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from anyshape.analysis.idioms.reader import Factors, Idiom, Reader, Sum
from anyshape.dialects import te
from anyshape.dialects.dim import Axis


def find_softmax(node: te.Expr, reader: Reader) -> Idiom | None:
    """Finds `exp(x) / sum(exp(x))`."""
    factors = reader.factors(node)
    above, below = factors.with_power(1), factors.with_power(-1)
    if not len(above) == len(below) == len(factors.powers) / 2 == 1:
        return None
    exponent, total = reader.operands("exp", above[0]), Sum.of(below[0])
    if exponent and total and any(reader.are_same(x, above[0]) for _, x in reader.rows(total)):
        return Idiom("softmax", (_without_peak(exponent[0], reader),))
    return None


def find_log_softmax(node: te.Expr, reader: Reader) -> Idiom | None:
    """Finds `x - log(sum(exp(x)))`, and the form that keeps the peak's 1 out of the sum."""
    if not (operands := reader.operands("sub", node)):
        return None
    x, logarithm = operands
    sums = list(reader.operands("log", logarithm))
    for rest in reader.operands("log1p", logarithm):
        sums += reader.operands("add", rest)
    for total in filter(None, (Sum.of(reader.definition(part)) for part in sums)):
        for _, term in reader.rows(total):
            *_, term = reader.operands("select", term) or (term,)
            if any(reader.are_same(x, exponent) for exponent in reader.operands("exp", term)):
                return Idiom("log_softmax", (_without_peak(x, reader),))
    return None


def _without_peak(x: te.Expr, reader: Reader) -> te.Expr:
    match [*map(reader.definition, operands := reader.operands("sub", x))]:
        case [_, te.Reduce(reducer="max")]:
            return operands[0]
        case _:
            return x


def find_norm(node: te.Expr, reader: Reader) -> Idiom | None:
    """Finds `x / sqrt(mean(x * x)) * scale`, where `x` may be a deviation from the mean."""
    factors = reader.factors(node)
    for variance in factors.with_power(-0.5):
        for axes, x in _deviations(variance, factors, reader):
            own = reader.factors(x).powers | {variance: -0.5}
            scales = [base for base in factors.powers if base not in own]
            if not own.items() <= factors.powers.items():
                continue
            if not all(map(reader.is_parameter, scales)):
                continue
            difference = reader.operands("sub", x)
            if not difference or not axes.isdisjoint(difference[1].axes):
                return Idiom("rms_norm", (x,))
            name = _centered_norm(axes, scales, reader)
            if name and _is_mean_of(difference[1], difference[0], reader):
                return Idiom(name, difference[:1])
    return None


def _deviations(
    variance: te.Expr, factors: Factors, reader: Reader
) -> Iterator[tuple[set[Axis], te.Expr]]:
    """Yields each `x` whose mean square `variance` is, with the axes of that mean."""
    yield from _squared_in(variance, reader)
    # The other way to write a variance is `mean(y * y) - mean(y) * mean(y)`.
    clamped = reader.operands("maximum", variance)
    for candidate in clamped or (variance,):
        if not (difference := reader.operands("sub", candidate)):
            continue
        mean = _square_root(difference[1], reader)
        for axes, y in _squared_in(difference[0], reader):
            for x in factors.with_power(1):
                parts = reader.operands("sub", x)
                if mean and parts and all(map(reader.are_same, parts, (y, mean))):
                    yield axes, x


def _squared_in(mean: te.Expr, reader: Reader) -> Iterator[tuple[set[Axis], te.Expr]]:
    if total := reader.mean(mean):
        for axes, term in reader.rows(total):
            if x := _square_root(term, reader):
                yield axes, x


def _square_root(square: te.Expr, reader: Reader) -> te.Expr | None:
    operands = reader.operands("mul", square)
    return operands[0] if operands and reader.are_same(*operands) else None


def _is_mean_of(mean: te.Expr, x: te.Expr, reader: Reader) -> bool:
    total = reader.mean(mean)
    return total is not None and any(reader.are_same(x, term) for _, term in reader.rows(total))


def _centered_norm(axes: set[Axis], scales: Sequence[te.Expr], reader: Reader) -> str | None:
    """Tells the norms apart by their scales: a group norm has one for each channel."""
    varying = [scale.axes for scale in scales if scale.axes]
    if frozenset(axes) in varying:
        return "layer_norm"
    batch = reader.axes[:1]
    if any(not along >= axes and along.isdisjoint(batch) for along in varying):
        return "group_norm" if axes.isdisjoint(batch) else None
    own = list(reader.extents)
    return "layer_norm" if axes == set(own[len(own) - len(axes) :]) else None
