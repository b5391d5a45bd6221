"""`ops.scan`: a loop over the rows of some tensors that carries a state and stacks its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Operation

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, equal, format_dims, maximum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType
from anyshape.frontend.python import serial
from anyshape.frontend.python.arguments import fields_of
from anyshape.frontend.python.control import (
    carried_dtype,
    cond,
    fori_loop,
    next_leaves,
    next_value,
    require_functions,
)
from anyshape.frontend.python.creation import full, zeros
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.operands import as_expr, as_tensor, is_weak, settled_dtype
from anyshape.frontend.python.sizes import SizeLike, allocatable_dims, size_of
from anyshape.frontend.python.structures import Nesting, nesting_of
from anyshape.frontend.python.symbolic import operation
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current


@operation
def scan(
    body_fn: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    /,
    *,
    length: SizeLike | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = body_fn(carry, x)` for each row `x` of `xs`, in time linear in their number.

    It gives the last carry, and the `y`s stacked. Each of the three may be a tensor, a tuple, a
    dict or None, and keeps its shapes from step to step. A Python number in `init` takes the type
    and the shape that the body gives it. `body_fn` is traced several times.

    Args:
        length: the number of steps, which is needed without `xs`.
        reverse: whether to start at the last row. Each `y` still stands at the place of its `x`.
    """
    require_functions("ops.scan", body_fn)
    rows, carry = nesting_of(xs), nesting_of(init)
    inputs = list(map(as_tensor, rows.leaves(xs)))
    loop = _Scan(body_fn, carry, rows, inputs, _steps(inputs, length), reverse)
    loop.settle([leaf if is_weak(leaf) else as_tensor(leaf) for leaf in carry.leaves(init)])
    state, stacks = (loop.is_scalar and loop.as_kernel()) or loop.as_loop()
    return carry.filled(iter(state)), loop.result.filled(iter(stacks))


def _steps(inputs: Sequence[Tensor], length: SizeLike | None) -> Dim:
    for x in inputs:
        if not x.ndim:
            raise error(f"{x} has no rows to scan")
    counts = [*allocatable_dims([] if length is None else [length]), *(x.dims[0] for x in inputs)]
    if not counts:
        raise error("ops.scan needs tensors to run over, or a length")
    for count in counts:
        current().require(equal(count, counts[0]), f"cannot scan {counts[0]} rows with {count}")
    return counts[0]


@dataclass
class _Scan:
    body_fn: Callable[[Any, Any], Any]
    carry: Nesting
    rows: Nesting
    inputs: list[Tensor]
    steps: Dim
    reverse: bool
    initial: list[Tensor] = field(init=False)
    result: Nesting = field(init=False)
    result_types: list[TensorType] = field(init=False)
    is_scalar: bool = field(init=False)
    """Whether it carries and gives only scalars, by ops that single elements have too."""

    def settle(self, given: Sequence[Any]) -> None:
        """Traces the body on trial, until its carry has the types with which it started."""
        trace, tried = current(), list[list[TensorType]]()
        types = [TensorType.of([], settled_dtype(x)) if is_weak(x) else x.type for x in given]
        while types not in tried:
            tried.append(types)
            with trace.nested([TensorType.of([], DType.i64), *types]) as block:
                index, *before = map(Tensor.of, block.args)
                after, ys = self._step(index, before)
                self.result_types = [as_tensor(y).type for y in ys]
                types = [
                    _carried_type(*triple) for triple in zip(given, before, after, strict=True)
                ]
            self.is_scalar = all(map(_has_elements, block.ops))
            trace.discard(block)
            if not all(trace.is_bound(dim) for type in types for dim in type.shape):
                raise error("the carry of a scan keeps its shape; ops.fori_loop lets it change")
        self.initial = [
            full(type.shape, x, type.dtype) if is_weak(x) else x
            for x, type in zip(given, tried[-1], strict=True)
        ]
        self.is_scalar &= not any(x.rank for x in (*types, *self.result_types))

    def as_loop(self) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """Makes a loop of the host function, which writes each row in place."""

        def iterate(step: Tensor, state: Any) -> Any:
            index, (before, stacks) = self._index(step), state
            after, ys = self._step(index, before)
            after = list(map(next_value, self.initial, before, after))
            rows = list(map(as_tensor, ys))
            for old, new in zip(before, after, strict=True):
                _require_shape("the carry", old.dims, new)
            for stack, row in zip(stacks, rows, strict=True):
                _require_shape("the result", stack.dims[1:], row)
            return after, [stack.at[index].set(y) for stack, y in zip(stacks, rows, strict=True)]

        return fori_loop(0, size_of(self.steps), iterate, (self.initial, self._empty_stacks()))

    def as_kernel(self) -> tuple[Sequence[Tensor], Sequence[Tensor]] | None:
        """Makes one serial kernel, with the carry in registers, if the body works on elements."""

        def scan() -> Any:
            state = list(map(serial.variable, self.initial))
            stacks = list(map(serial.variable, self._empty_stacks()))
            with serial.loop(size_of(self.steps)) as step:
                index = self._index(step)
                after, ys = self._step(index, [x.value for x in state])
                places = [(x, ()) for x in state] + [(stack, index) for stack in stacks]
                for (target, at), x in zip(places, (*after, *ys), strict=True):
                    if _repeats_sweeps(as_expr(x)) or not (is_weak(x) or x.dtype == target.dtype):
                        raise TypeError("this step needs whole tensors")
                    target[at] = x
            return state, stacks

        trace = current()
        trace.imitates_tensors = True
        try:
            with trace.inside(scope := trace.new_scope()):
                results = serial.serial(scan)()
        except Exception:  # The trial has shown that the body is sound, on whole tensors.
            trace.discard(scope.block)  # pyright: ignore[reportPossiblyUnboundVariable]
            return None
        finally:
            trace.imitates_tensors = False
        trace.adopt(scope)
        return results

    def _index(self, step: Any) -> Any:
        return size_of(self.steps - 1) - step if self.reverse else step

    def _step(self, index: Any, before: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Gives the leaves of the next carry and of the result."""
        row = self.rows.filled(x[index] for x in self.inputs)
        pair = fields_of(self.body_fn(self.carry.filled(iter(before)), row))
        if pair is None or len(pair) != 2:
            raise error("the body of a scan gives a pair (carry, y), in which y may be None")
        self.result = nesting_of(pair[1])
        return next_leaves(self.carry, pair[0]), self.result.leaves(pair[1])

    def _empty_stacks(self) -> Sequence[Tensor]:
        def stacks(types: Sequence[TensorType]) -> list[Tensor]:
            def size(dim: Dim) -> Dim:
                return maximum(dim, 0) if current().is_bound(dim) else Dim.of(0)

            return [zeros([self.steps, *map(size, type.shape)], type.dtype) for type in types]

        def like_the_first() -> list[Tensor]:
            _, ys = self._step(as_tensor(self._index(0)), self.initial)
            return stacks([as_tensor(y).type for y in ys])

        if all(current().is_bound(dim) for type in self.result_types for dim in type.shape):
            return stacks(self.result_types)
        # Only a step can tell how large a row is.
        return cond(size_of(self.steps) > 0, like_the_first, lambda: stacks(self.result_types))


def _carried_type(given: Any, before: Tensor, after: Any) -> TensorType:
    if not is_weak(given):
        next_value(given, before, after)
        return before.type
    shape = before.dims or (after.dims if isinstance(after, Tensor) else ())
    return TensorType.of(shape, carried_dtype(given, before, after))


def _has_elements(op: Operation) -> bool:
    """Whether it is free of effects, which a kernel would have once and not at each step."""
    is_kernel = isinstance(op, relax.CallDpsOp) and op.kernel is not None
    return is_kernel or isinstance(op, relax.TensorOp | relax.ConstantOp | relax.AssertOp)


def _repeats_sweeps(expr: te.Expr) -> bool:
    """Whether one reduction is inside another, where whole tensors would have it done once."""
    bodies = (node.body for node in expr.walk() if isinstance(node, te.Reduce))
    return any(isinstance(node, te.Reduce) for body in bodies for node in body.walk())


def _require_shape(what: str, shape: Sequence[Dim], x: Tensor) -> None:
    reason = f"{what} of a scan must keep its shape, {format_dims(shape)}, but a step gives {x}"
    for size, given in zip(shape, x.dims, strict=True):
        current().require(equal(given, size), reason)
