"""Branches and loops whose results may be sequences or optionals, which they carry as tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, Symbol, equal
from anyshape.library import control
from anyshape.library.builder import build
from anyshape.library.containers import sequences
from anyshape.library.containers.buffered import Buffered, Elements
from anyshape.library.containers.optionals import Item, OptionalValue, wrapped
from anyshape.library.containers.sequences import Listed, TensorSequence
from anyshape.library.value import Value
from anyshape.runtime.errors import CompileError

Branch: TypeAlias = Callable[[], Sequence[Item]]
Body: TypeAlias = Callable[[Dim, list[Item]], tuple[Sequence[Item], Sequence[Value]]]


@dataclass(frozen=True)
class _Layout:
    """How an item is made of tensors."""

    is_sequence: bool
    is_optional: bool
    elements: Elements

    @staticmethod
    def of(item: Item) -> _Layout:
        if isinstance(item, Value):
            return _Layout(False, False, Elements(item.dtype))
        if isinstance(item, OptionalValue):
            return _Layout(item.holds_sequence, True, item.content.elements)
        return _Layout(True, False, item.elements)

    def joined(self, other: _Layout) -> _Layout:
        if self.is_sequence != other.is_sequence:
            raise VerifyException("one value is both a tensor and a sequence")
        is_optional = self.is_optional or other.is_optional
        return _Layout(self.is_sequence, is_optional, self.elements.joined(other.elements))

    def covering(self, item: Item) -> _Layout:
        return self.joined(_Layout.of(wrapped(item) if self.is_optional else item))

    def within(self, bound: Collection[Symbol]) -> _Layout:
        return replace(self, elements=self.elements.within(bound))

    def flatten(self, item: Item) -> list[Value]:
        if self.is_optional or isinstance(item, OptionalValue):
            optional = wrapped(item)
            return [optional.is_present, *self._buffered(optional.content)]
        return [item] if isinstance(item, Value) else self._buffered(item)

    def _buffered(self, sequence: TensorSequence) -> list[Value]:
        return sequence.buffered().covering(self.elements).tensors()

    def rebuild(self, tensors: Iterator[Value]) -> Item:
        if self.is_optional:
            is_present = next(tensors)
            content = Buffered.from_tensors(tensors, self.elements)
            return OptionalValue(is_present, content, self.is_sequence)
        return Buffered.from_tensors(tensors, self.elements) if self.is_sequence else next(tensors)


def _flatten(layouts: Sequence[_Layout], items: Sequence[Item]) -> list[Value]:
    return [x for layout, item in zip(layouts, items, strict=True) for x in layout.flatten(item)]


def _rebuild(layouts: Sequence[_Layout], tensors: Sequence[Value]) -> list[Item]:
    remaining = iter(tensors)
    return [layout.rebuild(remaining) for layout in layouts]


def choose(
    condition: Value, then: Branch, otherwise: Branch, any_ranks: bool = False
) -> list[Item]:
    """Runs one of two branches, as `library.control.choose` does."""
    condition, outside = control.truth_of(condition), build.block
    built: list[list[_Layout]] = []
    taken: list[Item] = []

    def as_tensors(branch: Branch) -> list[Value]:
        items = branch()
        if build.block is outside:
            # Only this branch can run, so its sequences keep their form.
            taken.extend(items)
            return [item for item in items if isinstance(item, Value)]
        layouts = [_Layout.of(item) for item in items]
        tensors = _flatten(layouts, items)
        built.append(layouts)
        return tensors

    branches = partial(as_tensors, then), partial(as_tensors, otherwise)
    tensors = control.choose(condition, *branches, any_ranks)
    if not built:
        return taken
    if len({tuple(layout.is_optional for layout in each) for each in built}) > 1:
        raise VerifyException("the branches give different numbers or types of results")
    layouts = [reduce(_Layout.joined, each) for each in zip(*built, strict=True)]
    return _rebuild([layout.within(build.scope.bound) for layout in layouts], tensors)


@dataclass
class _WiderLayoutsError(Exception):
    """An iteration gives what the loop's layouts do not cover, so the loop is built again."""

    layouts: list[_Layout]


def loop(
    trips: Dim | None,
    initial: Sequence[Item],
    body: Body,
    conditional: bool = False,
    has_rows: bool = True,
) -> tuple[list[Item], list[Value]]:
    """Runs `body` `trips` times, as `library.control.loop` does."""
    layouts, outside = [_Layout.of(item) for item in initial], set(build.scope.bound)

    def iterate(index: Dim, state: list[Value]) -> tuple[list[Value], Sequence[Value]]:
        carried, rows = body(index, _rebuild(layouts, state))
        pairs = zip(layouts, carried, strict=True)
        wider = [layout.covering(item).within(outside) for layout, item in pairs]
        if wider != layouts:
            raise _WiderLayoutsError(wider)
        return _flatten(layouts, carried), rows

    while True:
        try:
            state = _flatten(layouts, initial)
            state, stacks = control.loop(trips, state, iterate, conditional, has_rows)
            return _rebuild(layouts, state), stacks
        except _WiderLayoutsError as error:
            pairs = zip(error.layouts, initial, strict=True)
            layouts = [layout.covering(item) for layout, item in pairs]


def map_over(
    function: Callable[..., Sequence[Value]],
    operands: Sequence[Value | TensorSequence],
    results: int,
) -> list[Item]:
    """Calls `function` on each element of some sequences. A tensor goes whole to each call."""
    first, *others = (x for x in operands if not isinstance(x, Value))
    for other in others:
        build.require(equal(other.length, first.length), "the sequences differ in length")

    def append_results(position: Dim, so_far: Sequence[Item]) -> tuple[list[Item], list[Value]]:
        try:
            arguments = [x if isinstance(x, Value) else x.at(position) for x in operands]
        except control.OpenRankError:
            raise CompileError(
                "cannot map over a sequence whose elements differ in rank, unless its length is"
                " fixed; reshape them to one rank first"
            ) from None
        longer: list[Item] = []
        for sequence, x in zip(so_far, function(*arguments), strict=True):
            assert isinstance(sequence, TensorSequence)
            longer.append(sequences.insert(sequence, x))
        return longer, []

    outputs: list[Item] = [Listed.of([])] * results
    if isinstance(first, Listed):
        for position in range(len(first.tensors)):
            outputs, _ = append_results(Dim.of(position), outputs)
    elif all(x.elements.shapes for x in (first, *others)):
        outputs, _ = loop(first.length, outputs, append_results, has_rows=False)
    return outputs
