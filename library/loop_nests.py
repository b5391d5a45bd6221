"""A loop nest over tensors: each operand is indexed by expressions of the loops.

    for each point of the loops:
        outputs[maps(point)] = body(inputs[maps(point)], outputs[maps(point)])

An output that the body writes once, or accumulates as a reduction does, is a `te` stage, to which
fusion and the schedules apply as to any other. Every other nest runs in order, as a routine.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, equal, flat_index, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr
from anyshape.dialects.te.lookups import take
from anyshape.dialects.types import Dims
from anyshape.library import accumulation
from anyshape.library.bodies import Body, Code, Loop, NeedsStatementsError, Statements
from anyshape.library.broadcasting import resolved
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import as_size, of_size
from anyshape.library.value import Value, dims_array, fixed
from anyshape.library.views import Split, View
from anyshape.runtime.abi import MAX_RANK

_MOST_EVALUATED = 16
"""The most elements of an output that is worked out as sizes, each by a pass over the body."""


def loop_index(number: int) -> Dim:
    """What stands for a loop's index in the indexing of an operand."""
    return Axis(f"d{number}").dim


@dataclass(frozen=True)
class Indexed:
    view: View
    at: Dims
    """For each axis, an expression of the `loop_index`es."""


def loop_nest(
    loops: int,
    inputs: Sequence[Indexed],
    outputs: Sequence[Indexed],
    body: Code,
    wanted: Collection[int] | None = None,
    name: str = "",
) -> list[View]:
    """Gives the outputs as the nest leaves them. Those that are not `wanted` may be unchanged.

    `body` takes an element of each input and each output. A loop's extent is the size of the axes
    that it indexes by itself, which must all agree.
    """
    extents = _extents(loops, [*inputs, *outputs])
    nest = _Nest(extents, inputs, outputs, body, name)
    try:
        return nest.evaluated() or nest.as_stages(range(len(outputs)) if wanted is None else wanted)
    except NeedsStatementsError:
        return nest.as_routine()


def _extents(loops: int, operands: Sequence[Indexed]) -> Dims:
    first: dict[Dim, tuple[int, int]] = {}
    shapes = [operand.view.shape for operand in operands]
    for number, (operand, shape) in enumerate(zip(operands, shapes, strict=True)):
        if len(operand.at) != len(shape):
            raise VerifyException(f"operand {number} has {len(shape)} axes, not {len(operand.at)}")
        for axis, index in enumerate(operand.at):
            other, its_axis = first.setdefault(index, (number, axis))
            if index.symbol and shape[axis] != shapes[other][its_axis]:
                reason = (
                    f"axis {axis} of operand {number}, {format_dims(shape)}, must match"
                    f" axis {its_axis} of operand {other}, {format_dims(shapes[other])}"
                )
                build.require(equal(shape[axis], shapes[other][its_axis]), reason)
    if unsized := [loop for loop in range(loops) if loop_index(loop) not in first]:
        raise VerifyException(f"no operand gives the extent of loop {unsized[0]}")
    places = (first[loop_index(loop)] for loop in range(loops))
    return resolved([shapes[number][axis] for number, axis in places])


@dataclass(frozen=True)
class _Nest:
    extents: Dims
    inputs: Sequence[Indexed]
    outputs: Sequence[Indexed]
    body: Code
    name: str

    @cached_property
    def _numbers(self) -> dict[Dim, int]:
        return {loop_index(loop): loop for loop in range(len(self.extents))}

    def evaluated(self) -> list[View] | None:
        """Works out a small tensor of sizes, so that a shape held in one stays symbolic."""
        extents, output = fixed(self.extents), self.outputs[0]
        if extents is None or not 0 < math.prod(extents) <= _MOST_EVALUATED:
            return None
        is_elementwise = len(self.outputs) == 1 and output.at == tuple(self._numbers)
        is_known = all(x.view.holds_sizes for x in self.inputs)
        if not (is_elementwise and is_known and output.view.dtype is DType.i64):
            return None
        sizes: list[Dim] = []
        for point in itertools.product(*map(range, extents)):
            body = Body(indices=tuple(map(Dim.of, point)))
            splits = [[pair] for pair in zip(body.indices, self.extents, strict=True)]
            operands = [self._read(x, body, splits) for x in (*self.inputs, output)]
            if (size := as_size(self.body(body, operands)[0])) is None:
                return None
            sizes.append(size)
        return [View.of(Value.of_sizes(dims_array(sizes).reshape(extents)))]

    def as_stages(self, wanted: Collection[int]) -> list[View]:
        splits = [self._split(loop) for loop in range(len(self.extents))]
        body = Body(tuple(_loops(splits)), tuple(map(_joined, splits)))
        swept = [self._swept(output) for output in self.outputs]
        before = [
            accumulation.placeholder(output.view.dtype)
            if loops
            else self._read(output, body, splits)
            for output, loops in zip(self.outputs, swept, strict=True)
        ]
        after = self.body(body, [*(self._read(x, body, splits) for x in self.inputs), *before])
        carried = [so_far for so_far, loops in zip(before, swept, strict=True) if loops]
        found: dict[int, accumulation.Accumulation | None] = {}
        for number in wanted:
            if swept[number]:
                found[number] = accumulation.recognised(before[number], after[number], carried)
                if found[number] is None:
                    raise NeedsStatementsError
            elif not set(carried).isdisjoint(after[number].loads):
                raise NeedsStatementsError

        results = [output.view for output in self.outputs]
        for number in wanted:
            output, element = self.outputs[number], after[number]
            own = _loops([self._along(index, splits) for index in output.at], keep_ones=True)
            if (reduction := found.get(number)) is not None:
                inner = _loops([splits[loop] for loop in swept[number]])
                sweep = partial(self._sweep, own, inner)
                element = reduction.total(self._read(output, body, splits), sweep)
            results[number] = self._result(own, element, output.view.shape, bool(reduction))
        return results

    def as_routine(self) -> list[View]:
        statements = Statements(routine := te.Routine(self.name or "loops"))
        arrays = [routine.copy("y", output.view.tensor()) for output in self.outputs]
        # Iterations that differ in one of these loops touch different elements of every output.
        apart = [n for i, n in self._numbers.items() if all(i in y.at for y in self.outputs)]
        order = [*apart, *(loop for loop in self._numbers.values() if loop not in apart)]
        extents = [self.extents[loop] for loop in order]
        with (
            routine.parallel(*extents[: len(apart)]) as outer,
            routine.loop(*extents[len(apart) :]) as inner,
        ):
            steps = list(zip((*outer, *inner), extents, strict=True))
            splits = [[steps[order.index(loop)]] for loop in range(len(order))]
            body = Body(tuple(_loops([steps])), tuple(map(_joined, splits)), statements)
            places = [tuple(body.positions(self._at(y, body), y.view.shape)) for y in self.outputs]
            operands = [self._read(x, body, splits) for x in self.inputs]
            operands += (body.stored(array[at]) for array, at in zip(arrays, places, strict=True))
            for array, at, x in zip(arrays, places, self.body(body, operands), strict=True):
                array[at] = x
        return [View.of(value) for value in statements.run()[: len(arrays)]]

    def _split(self, loop: int) -> Split:
        """The loops that stand for one: a loop for each axis that an operand has merged there.

        Only the outer loops of a result are split, so that rows and sums keep their lengths.
        """
        index, extent = loop_index(loop), self.extents[loop]
        if extent == 1:
            return [(Dim.of(0), extent)]
        operands = [*self.inputs, *self.outputs]
        uses = [(x, a, i) for x in operands for a, i in enumerate(x.at) if index.atom in i.axes]
        is_outer = any(self._is_outer(index, x) for x in operands)
        is_kept = all(index in output.at for output in self.outputs)
        factors: Dims = (extent,)
        if is_outer and is_kept and all(at == index for _, _, at in uses):
            factors = max((factors, *(x.view.factors(axis) for x, axis, _ in uses)), key=len)
        if len(factors) * len(self.extents) > MAX_RANK:
            factors = (extent,)
        return [(Axis(f"d{loop}_{part}").dim, size) for part, size in enumerate(factors)]

    def _is_outer(self, index: Dim, operand: Indexed) -> bool:
        """Whether a loop picks rows: of an output, or of an input that is reduced along them."""
        is_reduced = all(operand.at[-1:] != (i,) for y in self.outputs for i in y.at)
        is_output = any(operand is output for output in self.outputs)
        return index in operand.at[:-1] and (is_output or (is_reduced and len(self.inputs) == 1))

    def _swept(self, output: Indexed) -> list[int]:
        """The loops that come back to the same element of an output."""
        own = [
            index
            for index, n in zip(output.at, output.view.shape, strict=True)
            if (index, n) != (0, 1)
        ]
        if len(set(own)) < len(own) or not self._numbers.keys() >= set(own):
            raise NeedsStatementsError
        return [
            n for index, n in self._numbers.items() if index not in own and self.extents[n] != 1
        ]

    def _along(self, index: Dim, splits: Sequence[Split]) -> Split:
        return splits[self._numbers[index]] if index in self._numbers else [(index, Dim.of(1))]

    def _at(self, operand: Indexed, body: Body) -> list[Expr]:
        values = {index.atom: body.indices[loop] for index, loop in self._numbers.items()}
        return [of_size(index.substitute(values)) for index in operand.at]

    def _read(self, operand: Indexed, body: Body, splits: Sequence[Split]) -> Expr:
        view, shape, at = operand.view, operand.view.shape, list[Split]()
        for axis, (index, position) in enumerate(
            zip(operand.at, self._at(operand, body), strict=True)
        ):
            if index in self._numbers or (index, shape[axis]) == (0, 1):
                at.append(self._along(index, splits))
                continue
            reason = f"the index {index} is out of range on axis {axis} of {format_dims(shape)}"
            if not isinstance(checked := body.checked(position, shape[axis], reason), Dim):
                return take(view.tensor(), body.positions(self._at(operand, body), shape))
            at.append([(checked, shape[axis])])
        return view.read(at, slides=any(len(index.axes) > 1 for index in operand.at))

    def _sweep(self, own: Sequence[Loop], inner: Sequence[Loop], reducer: str, x: Expr) -> Expr:
        """A reduction in a call of its own, as the passes on products expect to find it."""

        def term(*at: Dim) -> Expr:
            return x.substitute(dict(zip(dict(inner), at, strict=True)))

        stage = _stage(own, te.reduce(reducer, [extent for _, extent in inner], term))
        value = build.compute(self.name or accumulation.name_of(stage.nodes[0]), stage)
        return build.tensor(value)[[axis.dim for axis, _ in own]]

    def _result(self, own: Sequence[Loop], element: Expr, shape: Dims, is_reduced: bool) -> View:
        name = accumulation.name_of(element)
        stage = replace(_stage(own, element), name=name if is_reduced else self.name or name)
        source: Value | te.Tensor = stage
        if isinstance(element, te.Load) and _is_whole(element, own):
            source = build.stand_ins[te.source_of(element)]
        elif not _is_broadcast(element, own):
            source = build.compute(stage.name, stage)
        return View.of(source).reshaped(shape)


def _joined(split: Split) -> Dim:
    return flat_index([index for index, _ in split], [size for _, size in split])


def _loops(splits: Sequence[Split], keep_ones: bool = False) -> list[Loop]:
    pairs = [pair for split in splits for pair in split]
    loops = [(i.axes[0] if i.axes else Axis(f"one{at}"), n) for at, (i, n) in enumerate(pairs)]
    return [loop for loop, (i, _) in zip(loops, pairs, strict=True) if keep_ones or i.axes]


def _stage(own: Sequence[Loop], element: Expr) -> te.Tensor:
    def at(*indices: Dim) -> Expr:
        return element.substitute(dict(zip(dict(own), indices, strict=True)))

    return te.compute([extent for _, extent in own], at)


def _is_whole(load: te.Load, own: Sequence[Loop]) -> bool:
    """Whether it copies a tensor, but for the axes of size 1."""
    read = zip(load.indices, te.source_of(load).shape, strict=True)
    return [pair for pair in read if pair[1] != 1] == [(a.dim, n) for a, n in own if n != 1]


def _is_broadcast(element: Expr, own: Sequence[Loop]) -> bool:
    repeats = any(extent != 1 and axis not in element.axes for axis, extent in own)
    return isinstance(element, te.Const | te.Index) or (isinstance(element, te.Load) and repeats)
