"""The schedule for reductions: a group of threads takes a row of the output, or one element of it.

    each thread takes a few vectors of the row, its slots, one group's width apart
    for each statistic of the row:
      combine the slots, then the warp by shuffles, then the warps through shared memory
    write each slot of the output

The group grows with the row, from one thread to a block. A row that fits its slots stays in
registers, so that it is loaded once and nothing is computed twice. A longer one is swept in a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from typing import ClassVar, TypeAlias

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.cuda import MOST_THREADS, WARP
from anyshape.dialects.dim import Dim, ceil_div, maximum, minimum, round_up
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.lowering.cuda.builder import SHUFFLE_DISTANCES
from anyshape.lowering.cuda.elements import schedule_elements
from anyshape.lowering.cuda.launcher import Launcher, count_of, widest_lanes
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.nest import Nest, offset_of, stride_along
from anyshape.lowering.kernel_builder import Value

_SLOTS = 4
_NARROW_SLOTS = 8
"""How many slots a thread has when a row is in registers as single elements."""
_SHORT_REDUCTION = 16
"""Up to this length, one thread does it."""
_MANY_ELEMENTS = 2**15
"""Enough threads to keep the device busy."""
_FULL_DEVICE = 2**18
"""As many threads as the device runs at once."""
_MANY_COLUMNS, _TALL = 512, 128
"""From these sizes on, a reduction down the columns gives a block several of them."""


@dataclass(frozen=True)
class Sweep:
    """A reduction, together with those of its kind that lie directly inside it."""

    whole: te.Reduce
    domain: Loops
    element: te.Expr

    @staticmethod
    def of(whole: te.Reduce) -> Sweep:
        domain, element = {whole.axis: whole.extent}, whole.element
        while (
            isinstance(element, te.Reduce)
            and element.reducer == whole.reducer
            and domain.keys().isdisjoint((element.axis, *element.extent.axes))
        ):
            domain[element.axis], element = element.extent, element.element
        return Sweep(whole, tuple(domain.items()), element)

    @property
    def reads_runs(self) -> bool:
        """Whether neighbouring threads would read neighbouring elements."""
        axis = next((axis for axis, extent in self.domain[::-1] if extent != 1), None)
        return any(axis and stride_along(offset_of(x), axis) == 1 for x in self.element.loads)


def schedule_reductions(launcher: Launcher, nest: Nest, output: te.Tensor) -> None:
    """Launches a group for each row that has statistics, or for each element if that pays."""
    rows, row = nest.axes[:-1], nest.axes[-1:]
    if row and (statistics := _sweeps(nest.body, rows, row)):
        _schedule_groups(launcher, _Work(nest, output, rows, row, statistics))
        return
    work = _Work(nest, output, nest.axes, (), _sweeps(nest.body, nest.axes, ()))
    if work.length.interval()[1] > _SHORT_REDUCTION:
        length, size = launcher.point.index(work.length), launcher.point.index(nest.size)
        pays = (size < _MANY_ELEMENTS) & (length * WARP > size)
        if any(s.reads_runs and s.domain[-1][1].interval()[1] >= WARP for s in work.sweeps):
            pays = launcher.builder.constant(True, pays.dtype)
        elif work.items and nest.size.interval()[1] >= _MANY_COLUMNS:
            is_tall = (size >= _MANY_COLUMNS) & (size < _FULL_DEVICE) & (length >= _TALL)
            _ColumnGroups(launcher, work).launch(is_tall)
        with launcher.case(pays & (length > _SHORT_REDUCTION)):
            _schedule_groups(launcher, work)
    with launcher.case():
        schedule_elements(launcher, nest, output)


def _sweeps(body: te.Expr, items: Loops, row: Loops) -> dict[Sweep, Dim]:
    """The reductions that a whole group shares, inner ones first.

    With each is a number that is 0 when it lies only inside empty ones, and must read nothing.
    """
    fixed, found = {axis for axis, _ in items}, dict[Sweep, Dim]()

    @cache
    def visit(node: te.Expr, uses: Dim) -> None:
        if isinstance(node, te.Reduce):
            sweep = Sweep.of(node)
            count = Dim.of(1) if sweep.domain == row else count_of(sweep.domain)
            if fixed.issuperset(count.axes):
                visit(sweep.element, minimum(uses, count))
            if node.axes <= fixed:
                found[sweep] = found.get(sweep, 0) + uses
        elif not isinstance(node, te.When):
            for child in node.children[: -1 if isinstance(node, te.Lookup) else None]:
                visit(child, uses)

    visit(body, Dim.of(1))
    return found


@dataclass(frozen=True)
class _Work:
    nest: Nest
    output: te.Tensor
    items: Loops
    """There is a group for each of its points."""
    row: Loops
    """The output's last axis, or nothing if a group has one element."""
    sweeps: Mapping[Sweep, Dim]

    @property
    def domains(self) -> list[Loops]:
        return [domain for domain in (self.row, *(s.domain for s in self.sweeps)) if domain]

    @property
    def length(self) -> Dim:
        """About how many elements a group takes at a time. An extent may differ among items."""
        ends = ({a: Dim.of(0) for a, _ in self.items}, {a: n - 1 for a, n in self.items})
        return maximum(0, *(count_of(d).substitute(end) for d in self.domains for end in ends))


def _schedule_groups(launcher: Launcher, work: _Work) -> None:
    length = work.length
    wide = max(widest_lanes(work.nest.body, domain[-1][0]) for domain in work.domains)
    holds_row = any(sweep.domain == work.row for sweep in work.sweeps)
    for lanes in (wide, 1):
        slots = _SLOTS if lanes > 1 else _NARROW_SLOTS
        capacity = MOST_THREADS * slots * lanes
        low, high = length.interval()
        if holds_row and low <= capacity:
            fits = launcher.point.index(length) <= capacity
            _Groups(launcher, work, lanes, slots, in_registers=True).launch(fits)
        if not holds_row or high > capacity:
            _Groups(launcher, work, lanes, _SLOTS, in_registers=False).launch()


def _group_size(threads: Dim) -> Dim:
    """At least `threads`, as a power of two within a warp or a number of warps within a block."""

    def if_above(limit: int, size: Dim | int) -> Dim:
        return minimum((threads - 1) // limit, 1) * size

    warps = minimum(round_up(threads, WARP), MOST_THREADS)
    powers = (if_above(half, 2 * half) for half in SHUFFLE_DISTANCES)
    return maximum(1, if_above(WARP, warps), *powers)


@dataclass(frozen=True)
class _Slot:
    point: Point
    is_inside: Value | None
    """None if it always is. One that is not stands at the last vector, so that it can be read."""


_Visit: TypeAlias = Callable[[list[_Slot], list[Value]], list[Value]]
"""Takes some slots and the last iteration's carried values, and gives the next ones."""


class _Groups:
    """One variant, in which a thread has up to `slots` vectors of `lanes` elements at a time."""

    _LEAST_BLOCK: ClassVar[int] = 128
    """Groups of up to a warp share a block of this size."""

    def __init__(
        self, launcher: Launcher, work: _Work, lanes: int, slots: int, in_registers: bool
    ) -> None:
        self.launcher, self.work = launcher, work
        self.lanes, self.in_registers = lanes, in_registers
        self.group, vectors = self._group(slots), ceil_div(work.length, lanes)
        known = self.group.constant
        self.slots = min(slots, ceil_div(vectors, known).constant or slots) if known else slots
        most = MOST_THREADS if known is None else max(known, self._LEAST_BLOCK)
        self.variant = launcher.variant(self._role, most, "group", "groups")
        self.builder = self.variant.builder
        self.evaluator = self.variant.evaluator(work.nest, work.output)
        self.size, self.in_a_block = self.variant.more
        if known:
            self.size = self.builder.constant(known)
            groups = self._LEAST_BLOCK // known if known <= WARP else 1
            self.in_a_block = self.builder.constant(groups)
        self.own_group, self.member = self._place()

    @property
    def _role(self) -> str:
        kind = "held" if self.in_registers else "swept"
        return f"{kind}_{'wide' if self.lanes > 1 else 'narrow'}"

    def _group(self, slots: int) -> Dim:
        return _group_size(ceil_div(ceil_div(self.work.length, self.lanes), slots))

    def _place(self) -> tuple[Value, Value]:
        """Gives this thread's group in its block, and its number in that."""
        return self.builder.thread / self.size, self.builder.thread % self.size

    def launch(self, condition: Value | None = None) -> None:
        launcher, work = self.launcher, self.work
        if not self.variant.assume_multiples((d[-1][1] for d in work.domains), self.lanes):
            return
        self._emit()
        suits = launcher.suits(self.variant)
        with launcher.case(suits & condition if condition else suits):
            group = launcher.point.index(self.group)
            threads = (group > WARP).select(group, self._LEAST_BLOCK)
            items = launcher.point.index(count_of(work.items))
            groups = threads / group
            launcher.launch(self.variant, divided_up(items, groups), threads, group, groups)

    def _emit(self) -> None:
        builder, work, evaluator = self.builder, self.work, self.evaluator
        count = self.variant.point.index(count_of(work.items))
        number = builder.block * self.in_a_block + self.own_group
        # The groups that are left over repeat the last item, since a shuffle needs the whole warp.
        item = unravel(number.at_most(count - 1), work.items, self.variant.point.branch())
        held = list(self._slots(work.row, item, self.member)) if self.in_registers else []

        def sweep(domain: Loops, uses: Dim, visit: _Visit, *start: Value) -> list[Value]:
            """Visits this thread's slots of `domain`: those that it holds, or all in a loop."""
            is_needed = uses.interval()[0] > 0
            if held and domain == work.row and is_needed:
                return visit(held, list(start))
            vectors = item.index(count_of(domain)) / self.lanes
            vectors = vectors if is_needed else (item.index(uses) > 0).select(vectors, 0)
            with builder.loop("i", self.member, vectors, self.size * self.slots, start) as loop:
                loop.carried = visit(list(self._slots(domain, item, loop.index)), loop.carried)
            return loop.carried

        for statistic, uses in work.sweeps.items():
            whole = statistic.whole
            empty = builder.constant(identity(whole.reducer, whole.dtype), whole.dtype)
            (partial,) = sweep(statistic.domain, uses, self._accumulator(statistic, empty), empty)
            total = self._across_block(REDUCERS[whole.reducer], partial, empty)
            for point in (item, *(slot.point for slot in held)):
                point.known[whole] = total

        def write(slots: list[_Slot], _: list[Value]) -> list[Value]:
            # Loads overlap if all go ahead of the stores, but a large block has few registers.
            for slot in () if held and self.size.constant is None else slots:
                evaluator.value(work.nest.body, slot.point)
            for slot in slots:
                is_real = number < count
                with builder.only_if(is_real & slot.is_inside if slot.is_inside else is_real):
                    evaluator.store(evaluator.lanes_of(work.nest.body, slot.point), slot.point)
            return []

        if work.row:
            sweep(work.row, Dim.of(1), write)
        else:
            write([_Slot(item, self.member.equals(0))], [])

    def _slots(self, domain: Loops, item: Point, first: Value) -> Iterator[_Slot]:
        count, axis = count_of(domain), domain[-1][0]
        vectors = item.index(count) / self.lanes
        step = self.group * self.slots * self.lanes
        is_whole = bool(step.constant) and (count == step or (count % step == 0 and count != 0))
        for slot in range(self.slots):
            vector = first + self.size * slot
            position = (vector if is_whole else vector.at_most(vectors - 1)) * self.lanes
            point = unravel(position, domain, item)
            point = point.across(axis, point.values[axis], self.lanes)
            yield _Slot(point, None if is_whole else vector < vectors)

    def _accumulator(self, sweep: Sweep, empty: Value) -> _Visit:
        builder, primitive = self.builder, REDUCERS[sweep.whole.reducer]

        def visit(slots: list[_Slot], carried: list[Value]) -> list[Value]:
            parts: list[Value] = []
            for slot in slots:
                part = builder.fold(primitive, self.evaluator.lanes_of(sweep.element, slot.point))
                parts.append(slot.is_inside.select(part, empty) if slot.is_inside else part)
            return [reduce(lambda a, b: builder.apply(primitive, a, b), [*parts, *carried])]

        return visit

    def _across_block(self, primitive: str, partial: Value, empty: Value) -> Value:
        builder = self.builder
        total = builder.across_group(primitive, partial, self.size)
        if (self.size.constant or MOST_THREADS) <= WARP:
            return total
        of_warps, lane = builder.shared(total.dtype, WARP), builder.thread % WARP

        def across_warps() -> Value:
            with builder.only_if(lane.equals(0)):
                builder.store(total, of_warps, builder.thread / WARP)
            builder.barrier()
            part = (lane < self.size / WARP).select(builder.load(of_warps, lane), empty)
            return builder.across_group(primitive, part, builder.constant(WARP))

        return builder.choose(self.size > WARP, across_warps, lambda: total)


class _ColumnGroups(_Groups):
    """A variant whose groups are interleaved, so that neighbouring threads read along a row."""

    _LEAST_BLOCK = 16 * WARP

    def __init__(self, launcher: Launcher, work: _Work) -> None:
        super().__init__(launcher, work, 1, _NARROW_SLOTS, in_registers=False)
        self._parts: dict[DType, Value] = {}
        """Reductions of one type take turns, since shared memory would not hold many."""

    @property
    def _role(self) -> str:
        return "columns"

    def _group(self, slots: int) -> Dim:
        return Dim.of(WARP)

    def _place(self) -> tuple[Value, Value]:
        return self.builder.thread % self.in_a_block, self.builder.thread / self.in_a_block

    def _across_block(self, primitive: str, partial: Value, empty: Value) -> Value:
        builder, groups = self.builder, self._LEAST_BLOCK // WARP
        if partial.dtype in self._parts:
            builder.barrier()
        else:
            self._parts[partial.dtype] = builder.shared(partial.dtype, self._LEAST_BLOCK)
        parts = self._parts[partial.dtype]
        builder.store(partial, parts, builder.thread)
        builder.barrier()
        loaded = (builder.load(parts, self.own_group + i * groups) for i in range(WARP))
        return reduce(lambda a, b: builder.apply(primitive, a, b), loaded)
