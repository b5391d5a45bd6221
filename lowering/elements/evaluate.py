"""Emits the code for an expression at a point. The schedules choose the points."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from anyshape.analysis.fusibility import is_expensive
from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.dialects.te.lookups import compares_lengths
from anyshape.lowering.elements import vector_math
from anyshape.lowering.elements.compounds import find_compound
from anyshape.lowering.elements.costs import (
    SHORTEST_VECTORISED,
    computed,
    is_one_long_chain,
    may_be_long,
    suits_lanes,
)
from anyshape.lowering.elements.indexing import Point
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along
from anyshape.lowering.elements.ragged import ragged_gathers, reduce_ragged
from anyshape.lowering.elements.requantize import requantized
from anyshape.lowering.kernel_builder import KernelBuilder, Value
from anyshape.lowering.target import CACHE_LINE, Target

OUT_OF_RANGE = "index {0} is out of range for an axis of size {1}"
_UNEQUAL_LENGTHS = "slices of lengths {0} and {1} must be equally long"
_CHEAP_NODES = 24
_SHORT_STRIDES = 2, 3, 4


@dataclass(frozen=True)
class Run:
    """A chunk of one axis. Its start is a multiple of every vector's length."""

    axis: Axis
    start: Value
    stop: Value
    length: Dim
    """The whole axis. If vectors divide it, no chunk of it has a tail."""


@dataclass
class Evaluator:
    builder: KernelBuilder
    target: Target
    nest: Nest
    buffers: Mapping[te.Tensor, Value]
    output: Value
    _row_holds_kept: bool = field(default=False, init=False)

    def value(self, expr: te.Expr, point: Point) -> Value:
        """Evaluates `expr`, to a scalar if it is the same in all lanes, or else to a vector."""
        if expr not in point.known:
            if expr is self.nest.kept and self._row_holds_kept:
                point.known[expr] = self._read(self.output, self.nest.offset, point)
            else:
                point.known[expr] = self._compute(expr, point)
        return point.known[expr]

    def lanes_of(self, expr: te.Expr, point: Point) -> Value:
        return self.builder.splat(self.value(expr, point), point.lanes)

    def write(self, expr: te.Expr, point: Point) -> None:
        """Stores `expr` at the output's element."""
        offset = point.index(self.nest.offset, first_lane=True)
        self.builder.store(self.lanes_of(expr, point), self.output, offset, point.mask)

    def prefetch(self, expr: te.Expr, point: Point, distance: Dim) -> None:
        """Asks ahead for the output, and for the operands of `expr` that are laid out like it.

        A loop that is busy with arithmetic does not run far enough ahead to hide the wait itself.
        """
        alike = (load for load in expr.loads if offset_of(load) == self.nest.offset)
        for buffer in dict.fromkeys([self.output, *(self.buffers[te.source_of(x)] for x in alike)]):
            for line in range(0, point.lanes, CACHE_LINE // buffer.dtype.size):
                ahead = point.index(self.nest.offset + distance + line, first_lane=True)
                self.builder.prefetch(buffer, ahead)

    def sweep(self, expr: te.Expr, run: Run, point: Point, visit: Callable[[Point], None]) -> None:
        """Calls `visit` for each vector of `run`. `expr` is what it will evaluate there."""
        self.hoist(expr, run.axis, point)
        unroll = 4 if is_one_long_chain(expr) else 2
        for lanes, start, stop, is_tail in self._vector_loops(expr, run, unroll):
            with self.builder.loop("i", start, stop, lanes) as loop:
                mask = point.first_lanes(stop - loop.index, lanes) if is_tail else None
                visit(point.across(run.axis, loop.index, lanes, mask))

    def _vector_loops(
        self, expr: te.Expr, run: Run, unroll: int
    ) -> Iterator[tuple[int, Value, Value, bool]]:
        """Splits a run into whole vectors of several registers, then single ones under a mask.

        For each loop, gives its lanes, its start, its stop and whether it needs the mask.
        """
        lanes = min(self.target.lanes(node.dtype) for node in (expr, *computed(expr)))
        known_length = run.length.constant
        is_short = (known_length or lanes) < min(lanes, SHORTEST_VECTORISED)
        if is_short or not suits_lanes(expr, run.axis):
            yield 1, run.start, run.stop, False
            return
        wide = lanes * unroll
        if run.length % wide == 0:
            yield wide, run.start, run.stop, False
            return
        if known_length and known_length < 2 * lanes and known_length.bit_count() <= 2:
            # A masked store is slow, and a later sweep of the same row would wait for it.
            first = 1 << known_length.bit_length() - 1
            middle = run.stop - run.stop % first
            yield first, run.start, middle, False
            if first < known_length:
                yield known_length - first, middle, run.stop, False
            return
        middle = run.start
        if (known_length or wide) >= wide:
            middle = run.stop - run.stop % wide
            yield wide, run.start, middle, False
        yield lanes, middle, run.stop, run.length % lanes != 0

    def hoist(self, expr: te.Expr, axis: Axis, point: Point) -> None:
        """Evaluates the parts that do not depend on `axis`. Its loop must not be empty."""
        seen: set[te.Expr] = set()
        stack = [expr]
        while stack:
            node = stack.pop()
            if axis not in node.axes:
                self.value(node, point)
            elif node not in seen and not isinstance(node, te.When):
                seen.add(node)
                outside = node.children[:-1] if isinstance(node, te.Binder) else node.children
                stack += reversed(outside)

    def _compute(self, expr: te.Expr, point: Point) -> Value:
        match expr:
            case te.Const():
                return self.builder.constant(expr.value, expr.dtype)
            case te.Index():
                return point.index(expr.value)
            case te.Load():
                return self._read(self.buffers[te.source_of(expr)], offset_of(expr), point)
            case te.Packed():
                return self.value(expr.load, point)
            case te.Cast():
                # The shorter form could bypass the value that is kept in the row.
                evaluate = partial(self.value, point=point)
                short = None if self.nest.kept else requantized(expr, evaluate)
                return short or evaluate(expr.value).cast(expr.dtype)
            case te.Call() if compound := find_compound(expr):
                function, argument = compound
                return function(self.value(argument, point))
            case te.Call():
                return self._call(expr, [self.value(arg, point) for arg in expr.args], point)
            case te.When():
                return self._when(expr, point)
            case te.Lookup():
                return self._lookup(expr, point)
            case _:
                assert isinstance(expr, te.Reduce)
                return self._reduce(expr, point)

    def _call(self, call: te.Call, args: list[Value], point: Point) -> Value:
        if call.can_fail:
            with self.builder.only_if(self._any(self._in_active_lanes(args[1].equals(0), point))):
                self.builder.fault("integer division by zero")
        if call.primitive == "exp" and call.dtype is DType.f32 and self._is_below_peak(*call.args):
            return vector_math.exp_up_to_one(*args)
        return vector_math.apply(call.primitive, *args)

    def _is_below_peak(self, expr: te.Expr) -> bool:
        """Whether it is an element of the row less the row's maximum, and so not positive."""
        match expr:
            case te.Call("sub", (element, te.Reduce(axis, extent, "max", swept))):
                return element is swept and self.nest.axes[-1:] == ((axis, extent),)
            case _:
                return False

    def _read(self, buffer: Value, offset: Dim, point: Point) -> Value:
        builder = self.builder
        if not point.varies(offset.symbols):
            return builder.load(buffer, point.index(offset))
        others = tuple(symbol for symbol in offset.symbols if symbol != point.along)
        is_gathered = point.varies(others)
        stride = stride_along(offset, point.along) if point.along and not is_gathered else None
        if stride is not None and stride.constant in _SHORT_STRIDES and point.mask is None:
            return self._read_strided(
                buffer, point.index(offset, first_lane=True), stride.offset, point.lanes
            )
        if stride is None or not 0 <= stride.interval()[0] <= stride.interval()[1] <= 1:
            return self._gather(buffer, offset, point)
        first = point.index(offset, first_lane=True)
        if stride == 1:
            return builder.load(buffer, first, point.lanes, point.mask)
        # An operand that may broadcast. The branch goes the same way for the whole kernel.
        return builder.choose(
            point.index(stride).equals(1),
            lambda: builder.load(buffer, first, point.lanes, point.mask),
            lambda: builder.splat(builder.load(buffer, first), point.lanes),
        )

    def _gather(self, buffer: Value, offset: Dim, point: Point) -> Value:
        """Adds what the lanes' offsets share to the buffer, once."""
        terms = offset.terms.items()
        own = Dim({x: n for x, n in terms if any(point.varies(atom.dim.symbols) for atom in x)})
        start = self.builder.advance(buffer, point.index(offset - own))
        return self.builder.load(start, point.index(own), point.lanes, point.mask)

    def _read_strided(self, buffer: Value, first: Value, stride: int, lanes: int) -> Value:
        """Reads the run from the first lane's element to the last's, and drops those between."""
        run = self.builder.load(buffer, first, stride * (lanes - 1) + 1)
        return self.builder.shuffle(run, run, range(0, run.lanes, stride))

    def _when(self, when: te.When, point: Point) -> Value:
        holds, lanes = point.holds(when.condition), point.lanes if point.varies(when.axes) else 1
        if holds.lanes > 1:
            return holds.select(
                self._under(holds, when.then, point), self._under(~holds, when.otherwise, point)
            )
        return self.builder.choose(
            holds,
            lambda: self.builder.splat(self.value(when.then, point.branch()), lanes),
            lambda: self.builder.splat(self.value(when.otherwise, point.branch()), lanes),
        )

    def _lookup(self, lookup: te.Lookup, point: Point) -> Value:
        builder, extent = self.builder, point.index(lookup.extent)
        given = self.value(lookup.position, point).cast(DType.i64)
        wraps = lookup.wraps and lookup.position.dtype.kind == "i"
        index = (given < 0).select(given + extent, given) if wraps else given
        # As unsigned numbers, negative indices are out of range too.
        unsigned = builder.bitcast(index, DType.ui64)
        is_valid = unsigned < builder.bitcast(extent.at_least(0), DType.ui64)
        lanes = point.lanes if point.varies(lookup.axes) else 1

        def element() -> Value:
            return builder.splat(self.value(lookup.body, point.at(lookup.axis, index)), lanes)

        def fault() -> Value:
            position, size = self._failing_lane(given, index, extent, point)
            if compares_lengths(lookup):
                builder.fault(_UNEQUAL_LENGTHS, size - 1, position)
            else:
                builder.fault(OUT_OF_RANGE, position, size)
            return builder.constant(0, lookup.dtype, lanes)

        if is_valid.lanes == 1:
            return builder.choose(is_valid, element, fault)
        fails = self._in_active_lanes(~is_valid, point)
        if lanes > 2 and point.mask is None:
            # Sign bits are combined faster than the results of comparisons.
            fails = builder.fold("or", index | (extent.at_least(0) - 1 - index), 2) < 0
        # With all lanes in range, a gather needs no mask of its own, and is several times faster.
        return builder.choose(self._any(fails), fault, element)

    def _failing_lane(self, given: Value, index: Value, extent: Value, point: Point) -> list[Value]:
        """Gives the position, as it was given, and the extent in a lane that is out of range."""
        builder, lanes = self.builder, max(index.lanes, extent.lanes)
        if lanes == 1:
            return [given, extent]
        # The builder would hoist the search out of the fault's branch, but a shuffle stays there.
        indices = builder.splat(index, lanes)
        here = builder.shuffle(indices, indices, range(lanes))
        is_wrong = self._in_active_lanes((here < 0) | (here >= extent), point)
        return [builder.fold("maximum", is_wrong.select(x, -(2**63))) for x in (given, extent)]

    def _under(self, condition: Value, expr: te.Expr, point: Point) -> Value:
        """`expr` where `condition` holds, without touching memory where it does not."""
        builder, mask = self.builder, self._in_active_lanes(condition, point)
        lanes = point.lanes if condition.lanes > 1 or point.varies(expr.axes) else 1
        inside = point.branch(mask if condition.lanes > 1 else None)
        return builder.choose(
            self._any(mask),
            lambda: builder.splat(self.value(expr, inside), lanes),
            lambda: builder.constant(0, expr.dtype, lanes),
        )

    def _in_active_lanes(self, condition: Value, point: Point) -> Value:
        """`condition`, but false in the lanes that are masked off."""
        return condition & point.mask if point.mask and condition.lanes > 1 else condition

    def _any(self, condition: Value) -> Value:
        return self.builder.fold("or", condition)

    def _reduce(self, expr: te.Reduce, point: Point) -> Value:
        builder = self.builder
        lanes = point.lanes if point.varies(expr.axes) else 1
        empty = builder.constant(identity(expr.reducer, expr.dtype), expr.dtype, lanes)
        combine = self._reduce_lane_by_lane if lanes > 1 else self._reduce_across_lanes
        # A kernel whose output is empty does not get this far.
        if expr.extent.interval()[0] > 0 or expr.extent in (n for _, n in self.nest.axes):
            return combine(expr, point, empty)
        is_empty = point.index(expr.extent) <= 0
        if is_empty.lanes > 1:
            return combine(expr, point, empty)
        return builder.choose(is_empty, lambda: empty, lambda: combine(expr, point.branch(), empty))

    def _reduce_lane_by_lane(self, expr: te.Reduce, point: Point, empty: Value) -> Value:
        """Emits a reduction for each lane, which may be of its own length."""
        builder, extent = self.builder, point.index(expr.extent)
        if extent.lanes == 1:
            self.hoist(expr.body, expr.axis, point)
        else:
            extent = point.mask.select(extent, 0) if point.mask else extent
        open_loop = builder.long_loop if may_be_long(expr) else builder.loop
        start, stop = builder.constant(0), builder.fold("maximum", extent)
        with open_loop("k", start, stop, 1, [empty]) as loop:
            inner = point.at(expr.axis, loop.index)
            if extent.lanes == 1:
                element = self.value(expr.body, inner)
            else:
                is_inside = loop.index < extent
                element = is_inside.select(self._under(is_inside, expr.body, inner), empty)
            loop.carried = [builder.apply(REDUCERS[expr.reducer], loop.carried[0], element)]
        return loop.carried[0]

    def _reduce_across_lanes(self, expr: te.Reduce, point: Point, empty: Value) -> Value:
        """Emits one reduction, whose elements fill the lanes."""
        builder, primitive = self.builder, REDUCERS[expr.reducer]
        self.hoist(expr.body, expr.axis, point)
        keeps = self._keeps_in_row(expr, point)
        run = Run(expr.axis, builder.constant(0), point.index(expr.extent), expr.extent)
        # Several accumulators hide the latency of each. Most expensive elements hide it themselves.
        nodes = computed(expr.body)
        is_cheap = len(nodes) < _CHEAP_NODES and not any(map(is_expensive, nodes))
        loops = self._vector_loops(
            expr.body, run, 4 if is_cheap or is_one_long_chain(expr.body) else 2
        )
        if ragged_gathers(expr) and not keeps:
            *_, (lanes, _, _, _) = loops = list(loops)
            if lanes > 1:
                return reduce_ragged(self, expr, _scalar_part(point), empty, lanes)
        total = empty
        for lanes, start, stop, is_tail in loops:
            is_first = total is empty
            total = (
                builder.splat(total, lanes) if is_first else builder.fold(primitive, total, lanes)
            )
            open_loop = builder.long_loop if is_first and may_be_long(expr) else builder.loop
            with open_loop("k", start, stop, lanes, [total]) as loop:
                mask = point.first_lanes(stop - loop.index, lanes) if is_tail else None
                inner = _scalar_part(point).across(expr.axis, loop.index, lanes, mask)
                element = self.lanes_of(expr.body, inner)
                if keeps and self.nest.kept:
                    self.write(self.nest.kept, inner)
                    if len(self.nest.axes) > 1:
                        self.prefetch(self.nest.kept, inner, expr.extent)
                element = mask.select(element, empty) if mask else element
                loop.carried = [builder.apply(primitive, loop.carried[0], element)]
            total = loop.carried[0]
        self._row_holds_kept |= keeps
        return builder.fold(primitive, total)

    def _keeps_in_row(self, expr: te.Reduce, point: Point) -> bool:
        """Whether this is the first sweep of the output's row that computes the kept value."""
        if self.nest.kept is None or self._row_holds_kept or not point.starts_row:
            return False
        return (expr.axis, expr.extent) == self.nest.axes[-1] and self.nest.kept in expr.body.walk()


def _scalar_part(point: Point) -> Point:
    """The point without its lanes, for a reduction that has lanes of its own."""
    known = {expr: value for expr, value in point.known.items() if value.lanes == 1}
    return replace(point, known=known)
