"""Branches and loops over `Value`s."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import UNKNOWN, Dim, at_most, equal, format_dims, maximum, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax import ShapeType, TensorType
from anyshape.dialects.types import shaped_type
from anyshape.library import blocks
from anyshape.library.builder import build
from anyshape.library.creation import full
from anyshape.library.emitter import Scope
from anyshape.library.evaluation.elements import is_less
from anyshape.library.value import Value, vector
from anyshape.runtime.errors import CompileError

Branch: TypeAlias = Callable[[], Sequence[Value]]
Body: TypeAlias = Callable[[Dim, list[Value]], tuple[Sequence[Value], Sequence[Value]]]
"""From the index and the carried values, to the next carried values and this iteration's rows."""
_Iteration: TypeAlias = Callable[[Dim, list[Value]], tuple[Value, Dim, list[Value]]]

_FIRST_CAPACITY = 16


class MisfitError(CompileError):
    """A node cannot work on the values that it is given."""


class RanksDifferError(Exception):
    """What a branch gives has another rank than what the other gives."""


@dataclass
class OpenRankError(Exception):
    """Only the call tells the rank of a node's result, so what follows is built for each."""

    rank: Dim
    candidates: Sequence[int]
    """The likeliest comes first."""
    at_rank: Callable[[int], Sequence[Any]]
    """Builds the node's results."""


class _Arm(NamedTuple):
    """A branch that has been built."""

    scope: Scope
    ending: Operation
    results: Sequence[Value]


def truth_of(condition: Value) -> Value:
    if condition.dtype is not DType.i1:
        raise VerifyException(f"a condition is a boolean, not {condition.dtype}")
    return build.reshape(condition, [])


def choose(
    condition: Value, then: Branch, otherwise: Branch, any_ranks: bool = False
) -> list[Value]:
    """Runs one of two branches. If one can never work, taking it is an input error.

    Neither is built twice, which would take exponential time where they nest.
    """
    condition, branches = truth_of(condition), {1: then, 0: otherwise}
    known = None if condition.sizes is None else build.facts.simplify(condition.sizes.item())
    start = build.block.last_op

    def alone(results: Sequence[Value]) -> list[Value]:
        """The results of a branch that is now in the block around it."""
        return list(results) if any_ranks else with_ranks(results, start)

    if known is not None and known.constant is not None:
        return alone(branches[known.offset]())
    arms: list[_Arm] = []
    for truth, branch in branches.items():
        try:
            with build.nested():
                if known is not None:
                    # It always holds here. Saying so decides later tests of the same thing.
                    build.require(equal(known, truth), "this branch is not taken")
                results = branch()
                ending = build.append(relax.YieldOp([build.ssa(x) for x in results]))
                arms.append(_Arm(build.scope, ending, results))
        except (MisfitError, VerifyException) as error:
            (actual,) = condition.dims("the condition")
            reason = f"the branch that is taken cannot work: {error}"
            build.require(equal(actual, 1 - truth), reason)
            if not arms:
                return alone(otherwise())
            (sound,) = arms
            sound.scope.block.erase_op(sound.ending)
            build.adopt(sound.scope)
            return alone(sound.results)
    first, second = ([x.type for x in arm.results] for arm in arms)
    if [type.dtype for type in first] != [type.dtype for type in second]:
        raise VerifyException("the branches give different numbers or types of results")
    pairs = zip(first, second, strict=True)
    if not any_ranks and any(None in (a.dims, b.dims) or a.rank != b.rank for a, b in pairs):
        raise RanksDifferError
    results = blocks.if_else(build.ssa(condition), *(arm.scope for arm in arms))
    return [build.value(result) for result in results]


def with_ranks(results: Sequence[Value], start: Operation | None) -> list[Value]:
    """The results of a graph that was built after `start`, if their ranks are known."""
    if any(x.type.dims is None for x in results):
        # They come from a fork at the end of the graph, which is built again.
        last = build.block.last_op
        if isinstance(last, relax.IfOp) and last is not start:
            build.block.erase_op(last)
        raise RanksDifferError
    return list(results)


def loop(
    trips: Dim | None,
    initial: Sequence[Value],
    body: Body,
    conditional: bool = False,
    has_rows: bool = True,
) -> tuple[list[Value], list[Value]]:
    """Runs `body` `trips` times. Gives the carried values, and the rows stacked on a new axis.

    A `conditional` loop also ends once its first carried value is false. To say that there are no
    rows saves building the body once.

    Each row is written into a stack that the loop carries. If the trip count is not known
    ahead, an outer loop doubles the stacks, and an inner one runs until they are full.
    """
    count, zero = len(initial), Dim.of(0)

    def goes_on(index: Dim, end: Dim | None, state: Sequence[Value]) -> Value:
        is_early = Dim.of(1) if end is None else is_less(build.facts, index, end)
        go = Value.of_sizes(is_early, DType.i1)
        return go & state[0] if conditional else go

    def run(first: Dim, end: Dim | None, state: list[Value]) -> tuple[Dim, list[Value]]:
        def iterate(index: Dim, state: list[Value]) -> tuple[Value, Dim, list[Value]]:
            for bound in (bound for bound in (end, trips) if bound is not None):
                build.require(at_most(index + 1, bound), "the loop has run too long")
            carried, rows = body(index, state[:count])
            pairs = zip(state[count:], rows, strict=True)
            state = [*carried, *(_with_row(stack, index, row) for stack, row in pairs)]
            return goes_on(index + 1, end, state), index + 1, state

        return _repeat(goes_on(first, end, state), first, state, iterate)

    def grow_and_run(index: Dim, state: list[Value]) -> tuple[Value, Dim, list[Value]]:
        end = minimum(index * 2 + _FIRST_CAPACITY, *([] if trips is None else [trips]))
        (end,) = build.named([end])
        stacks = [lengthened(stack, end) for stack in state[count:]]
        index, state = run(index, end, [*state[:count], *stacks])
        return goes_on(index, trips, state), index, state

    if trips is not None and build.facts.proves(at_most(trips, 0)):
        rows = _row_types(None, initial, body)
        return list(initial), [full([zero, *row.shape], 0, row.dtype) for row in rows]
    rows = _row_types(trips, initial, body) if has_rows else []
    is_counted = trips is not None and not conditional
    capacity = trips if trips is not None and is_counted else zero
    state = [*initial, *(full([capacity, *row.shape], 0, row.dtype) for row in rows)]
    if is_counted or not rows:
        iterations, state = run(zero, trips, state)
    else:
        iterations, state = _repeat(goes_on(zero, trips, state), zero, state, grow_and_run)
    length = capacity if is_counted else iterations
    for stack in state[count:]:
        build.require(at_most(length, stack.shape[0]), "the loop has lost a row")
    return state[:count], [build.slice(stack, 0, 0, length) for stack in state[count:]]


def _row_types(trips: Dim | None, initial: Sequence[Value], body: Body) -> list[TensorType]:
    """Gives the first iteration's row types, with 0 for each size not known ahead of the loop."""
    newest = build.unknowns
    with build.nested([x.type for x in initial]) as block:
        index = build.fresh()
        if trips is not None:
            build.facts.assume(at_most(index + 1, trips))
        _, rows = body(index, [build.value(argument) for argument in block.args])

    def ahead(dim: Dim) -> Dim:
        is_local = any((symbol.unknown_number or 0) > newest for symbol in dim.symbols)
        return Dim.of(0) if is_local else maximum(dim, 0)

    return [row.type.with_dims(map(ahead, row.shape)) for row in rows]


def lengthened(stack: Value, length: Dim) -> Value:
    """Adds rows of zeros at the end of `stack`."""
    more = full([length - stack.shape[0], *stack.shape[1:]], 0, stack.dtype)
    return build.apply(relax.ConcatOp, stack, more, axis=0)


def _with_row(stack: Value, index: Dim, row: Value) -> Value:
    if len(stack.shape) != len(row.shape) + 1:
        raise VerifyException("the rank of a scan output changes between iterations")
    pairs = list(zip(stack.shape[1:], row.shape, strict=True))
    if all(build.facts.proves(equal(a, b)) for a, b in pairs):
        return build.apply(relax.ScatterOp, stack, vector([index]), row)
    # Only the first iteration tells the shape, so the stack is made anew on each.
    reason = f"the shape {format_dims(row.shape)} of a scan output changes between iterations"
    for a, b in pairs:
        build.require(at_most(minimum(index, maximum(a - b, b - a)), 0), reason)
    earlier = build.reshape(build.slice(stack, 0, 0, index), [index, *row.shape])
    return build.apply(relax.ConcatOp, earlier, build.reshape(row, [1, *row.shape]), axis=0)


def _repeat(
    go: Value, first: Dim, initial: Sequence[Value], iterate: _Iteration
) -> tuple[Dim, list[Value]]:
    """Builds a `relax.loop` that carries a count and some tensors."""

    def operands(go: Value, count: Dim, state: Sequence[Value]) -> list[SSAValue]:
        condition = build.ssa(go)
        shape = build.append(relax.ShapeOp.create(result_types=[ShapeType.of([count])]))
        return [condition, shape.result, *map(build.ssa, state)]

    def unpacked(values: Sequence[SSAValue]) -> tuple[Dim, list[Value]]:
        return shaped_type(values[0]).shape[0], [build.value(value) for value in values[1:]]

    def body(arguments: Sequence[SSAValue]) -> list[SSAValue]:
        count, before = unpacked(arguments)
        again, count, after = iterate(count, before)
        for old, new in zip(before, after, strict=True):
            if old.dtype is not new.dtype or len(old.shape) != len(new.shape):
                raise VerifyException(f"a carried {old.type} comes back as {new.type}")
        return operands(again, count, after)

    types = [ShapeType.of([UNKNOWN]), *(x.type for x in initial)]
    return unpacked(blocks.while_loop(types, body, lambda: operands(go, first, initial)))
