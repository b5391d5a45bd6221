"""Reads and writes boxes of a tensor, and pads it. A box that sticks out is an input error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, equal, format_dims, maximum, minimum
from anyshape.dialects.te import Expr
from anyshape.dialects.te.lookups import Position
from anyshape.dialects.types import Dims
from anyshape.library.builder import build
from anyshape.library.value import Value, fixed
from anyshape.library.views import View


@dataclass(frozen=True)
class Range:
    first: Dim
    count: Dim
    step: Dim

    def at(self, index: Dim) -> Dim:
        return self.first + index * self.step


def _require_inside(box: Sequence[Range], shape: Dims) -> None:
    for axis, (part, size) in enumerate(zip(box, shape, strict=True)):
        reason = f"the slice does not fit on axis {axis} of {format_dims(shape)}"
        build.require(at_most(0, part.count), reason)
        ends = part.first, part.at(part.count - 1)
        if part.step.interval()[0] >= 0:
            misses = [-ends[0], ends[1] + 1 - size]
        else:
            misses = [-minimum(*ends), maximum(*ends) + 1 - size]
        for miss in misses:
            if not build.facts.proves(at_most(miss, 0)):
                build.require(at_most(minimum(miss, part.count), 0), reason)


def extract_box(x: View, box: Sequence[Range]) -> View:
    _require_inside(box, x.shape)
    shape = tuple(build.facts.resolve(part.count) for part in box)
    if shape == x.shape and all((part.first, part.step) == (0, 1) for part in box):
        return x
    if x.filler is not None:
        return View.filled(shape, x.filler)
    bounds = [fixed([part.first, part.count, part.step]) for part in box]
    if x.holds_sizes and all(numbers and numbers[2] > 0 for numbers in bounds):
        ranges = {axis: (r.first, r.at(r.count), r.step.offset) for axis, r in enumerate(box)}
        return View.of(build.slices(x.value(), ranges))
    stage = te.compute(shape, lambda *at: x[list(map(Range.at, box, at))])
    return View.of(build.compute("slice", stage))


def insert_box(x: View, box: Sequence[Range], new: View, in_place: bool = False) -> View:
    """`x` with `new` in the box. `in_place` lets a loop that carries `x` skip the copy."""
    _require_inside(box, x.shape)
    for part, size in zip(box, new.shape, strict=True):
        build.require(equal(part.count, size), f"the slice is not {format_dims(new.shape)}")
    if new.shape == x.shape and all((part.first, part.step) == (0, 1) for part in box):
        return new
    if in_place or any((part.step.constant or 0) < 1 for part in box):
        routine = te.Routine("insert")
        y = routine.copy("y", x.tensor())
        is_apart = all(part.step.constant for part in box)
        with (routine.parallel if is_apart else routine.loop)(*new.shape) as at:
            y[tuple(map(Range.at, box, at))] = new[at]
        return View.of(build.run(routine)[0])
    stage = te.compute(x.shape, lambda *at: _inside(new, box, x.shape, at, x[at]), "insert")
    if x.filler is not None:
        return View.of(stage, only_for_windows=True)
    return View.of(build.compute(stage.name, stage))


def insert_element(x: View, at: Sequence[Position], element: Expr) -> Value:
    routine = te.Routine("insert")
    routine.copy("y", x.tensor())[tuple(at)] = element
    return build.run(routine)[0]


def padded(x: View, before: Dims, after: Dims, filler: Callable[[Dims], View]) -> View:
    """Pads `x` with the elements of a tensor of the result's shape. A negative width crops."""
    shape = tuple(a + size + b for a, size, b in zip(before, x.shape, after, strict=True))
    for size in shape:
        build.require(at_most(0, size), f"the pads crop more than {format_dims(x.shape)} has")
    box = [Range(first, size, Dim.of(1)) for first, size in zip(before, x.shape, strict=True)]
    around = filler(shape)
    stage = te.compute(shape, lambda *at: _inside(x, box, shape, at, around[at]), "pad")
    return View.of(stage, only_for_windows=True)


def _inside(x: View, box: Sequence[Range], shape: Dims, at: Dims, outside: Expr) -> Expr:
    """The element at `at` of a tensor of `shape` that has `x` in the box."""
    indices, margins = list[Dim](), list[Dim]()
    for part, index, size in zip(box, at, shape, strict=True):
        indices.append(place := (index - part.first) // part.step)
        if not build.facts.proves(at_most(part.first, 0)):
            margins.append(place)
        if not build.facts.proves(at_most(size, part.at(part.count))):
            margins.append(part.count - 1 - place)
        if part.step != 1:
            margins.append(-((index - part.first) % part.step))
    return te.When(at_most(0, minimum(*margins)), x[indices], outside) if margins else x[indices]
