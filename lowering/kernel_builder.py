"""Writes `kernel` IR with Python's operators and `with` blocks.

Arithmetic is placed in the outermost loop that has its operands, and is never made twice. So a
schedule can spell out an address wherever it needs one, and LLVM gets code that needs no optimiser.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator, Hashable, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from xdsl.dialects import scf
from xdsl.dialects.builtin import IntegerAttr, StringAttr, SymbolRefAttr, UnknownLoc, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from anyshape.dialects import kernel
from anyshape.dialects.attributes import string
from anyshape.dialects.dim import IntsAttr
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import PRIMITIVES

ValueLike: TypeAlias = "Value | float"

_value_type = cache(kernel.value_type)
_NOWHERE = UnknownLoc()
"""An op that is given no location spends a tenth of its construction on finding this."""
_FOLDED: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "minimum": min,
    "maximum": max,
}


@cache
def _result_type(primitive: str, lanes: int, *operands: DType) -> Attribute:
    return _value_type(PRIMITIVES[primitive].result(operands), lanes)


def unary(primitive: str) -> Callable[[Value], Value]:
    return lambda x: x.builder.apply(primitive, x)


def _binary(primitive: str, swapped: bool = False) -> Callable[[Value, ValueLike], Value]:
    def method(self: Value, other: ValueLike) -> Value:
        return self.builder.apply(primitive, *((other, self) if swapped else (self, other)))

    return method


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, a vector or a buffer. A scalar or a Python number widens to meet a vector."""

    builder: KernelBuilder
    ssa: SSAValue
    dtype: DType
    lanes: int
    depth: int
    """How many loops and branches are around its definition."""
    constant: float | None = None

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swapped=True)
    __mod__ = _binary("rem")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _binary("lt", swapped=True)
    __le__, __ge__ = _binary("le"), _binary("le", swapped=True)
    equals, differs = _binary("eq"), _binary("ne")
    at_most, at_least = _binary("minimum"), _binary("maximum")
    __neg__, __abs__, __invert__ = unary("neg"), unary("abs"), unary("not")

    def cast(self, dtype: DType) -> Value:
        return self.builder.cast(self, dtype)

    def select(self, if_true: ValueLike, if_false: ValueLike) -> Value:
        return self.builder.apply("select", self, if_true, if_false)

    def named(self, hint: str) -> Value:
        if self.constant is None:
            self.ssa.name_hint = hint
        return self


@dataclass
class Loop:
    index: Value
    carried: list[Value]
    """In the body, this iteration's values; assign the next's. After the loop, the last."""


@dataclass
class _Scope:
    block: Block
    known: dict[Hashable, Value] = field(default_factory=dict[Hashable, "Value"])


class KernelBuilder:
    def __init__(self, name: str, parameters: Sequence[tuple[str, Attribute]]) -> None:
        block = Block(arg_types=[type for _, type in parameters])
        self.function = kernel.FuncOp.of(name, block)
        self._scopes = [_Scope(block)]
        self._floor = 0
        """The outermost scope to which arithmetic may be hoisted."""
        self.parameters = [
            self._wrap(argument).named(hint)
            for argument, (hint, _) in zip(block.args, parameters, strict=True)
        ]

    def constant(self, value: float, dtype: DType = DType.i64, lanes: int = 1) -> Value:
        value = dtype.rounded(value)
        known, key = self._scopes[0].known, (repr(value), dtype, lanes)
        if key not in known:
            op = kernel.ConstantOp.of(value, _value_type(dtype, lanes))
            self._scopes[0].block.add_op(op)
            known[key] = Value(self, op.result, dtype, lanes, 0, value)
        return known[key]

    def apply(self, primitive: str, *operands: ValueLike) -> Value:
        dtype, lanes = DType.i64, 1
        for operand in operands:
            if isinstance(operand, Value):
                dtype, lanes = operand.dtype, max(lanes, operand.lanes)
        args = [x if isinstance(x, Value) else self.constant(x, dtype, lanes) for x in operands]
        if lanes > 1:
            args = [self.splat(arg, lanes) for arg in args]
        if dtype is DType.i64 and (folded := self._folded(primitive, args)) is not None:
            return folded
        result = _result_type(primitive, lanes, *[arg.dtype for arg in args])
        return self._pure(kernel.ApplyOp, args, result, primitive)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.constant is not None:
            return self.constant(value.constant, value.dtype, lanes)
        return self._pure(kernel.SplatOp, [value], _value_type(value.dtype, lanes))

    def iota(self, dtype: DType, lanes: int) -> Value:
        return self._pure(kernel.IotaOp, [], _value_type(dtype, lanes))

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        return self._pure(kernel.CastOp, [value], _value_type(dtype, value.lanes))

    def bitcast(self, value: Value, dtype: DType) -> Value:
        lanes = value.lanes * value.dtype.size // dtype.size
        return self._pure(kernel.BitcastOp, [value], _value_type(dtype, lanes))

    def dot(self, total: Value, left: Value, right: Value) -> Value:
        return self._result(kernel.DotOp, [total, left, right], total.ssa.type)

    def fold(self, primitive: str, value: Value, lanes: int = 1) -> Value:
        if value.lanes == lanes:
            return value
        return self._pure(kernel.FoldOp, [value], _value_type(value.dtype, lanes), primitive)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        type, picked = _value_type(first.dtype, len(lanes)), IntsAttr(tuple(lanes))
        return self._result(kernel.ShuffleOp, [first, second], type, lanes=picked)

    def advance(self, buffer: Value, offset: ValueLike, readonly: bool = False) -> Value:
        type = kernel.BufferType((buffer.dtype, True)) if readonly else buffer.ssa.type
        return self._pure(kernel.AdvanceOp, [buffer, self._typed(offset)], type)

    def scratch(self, dtype: DType, count: int) -> Value:
        type, size = kernel.BufferType((dtype, False)), IntegerAttr(count, i64)
        return self._result(kernel.ScratchOp, [], type, count=size)

    def load(
        self, buffer: Value, offset: ValueLike, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        operands = [buffer, self._typed(offset), *([mask] if mask else [])]
        return self._result(kernel.LoadOp, operands, _value_type(buffer.dtype, lanes))

    def store(
        self, value: Value, buffer: Value, offset: ValueLike, mask: Value | None = None
    ) -> None:
        self._emit(kernel.StoreOp, [value, buffer, self._typed(offset), *([mask] if mask else [])])

    def prefetch(self, buffer: Value, offset: Value) -> None:
        self._emit(kernel.PrefetchOp, [buffer, offset])

    def fault(self, message: str, *values: Value) -> None:
        self._emit(kernel.FaultOp, values, message=StringAttr(message))

    def invoke(self, callee: str, *args: ValueLike) -> None:
        self._emit(
            kernel.InvokeOp, [self._typed(arg) for arg in args], callee=SymbolRefAttr(callee)
        )

    @contextmanager
    def loop(
        self,
        hint: str,
        start: ValueLike,
        stop: ValueLike,
        step: ValueLike = 1,
        carried: Sequence[Value] = (),
    ) -> Generator[Loop]:
        bounds = [self._typed(bound).ssa for bound in (start, stop, step)]
        with self._block([i64, *(value.ssa.type for value in carried)]) as block:
            index, *arguments = map(self._wrap, block.args)
            loop = Loop(index.named(hint), [argument.named("acc") for argument in arguments])
            yield loop
            self._emit(scf.YieldOp, loop.carried)
        op = scf.ForOp(bounds[0], bounds[1], bounds[2], [value.ssa for value in carried], block)
        self._scopes[-1].block.add_op(op)
        loop.carried = [self._wrap(result).named("acc") for result in op.results]

    def long_loop(
        self, hint: str, start: Value, stop: Value, step: int = 1, carried: Sequence[Value] = ()
    ) -> AbstractContextManager[Loop]:
        """Opens a loop that no tensor's size bounds, in which a target may cancel the kernel."""
        return self.loop(hint, start, stop, step, carried)

    def checkpoint(self, work: ValueLike) -> None:
        """Marks where a target may cancel the kernel, after about `work` steps."""

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Generator[None]:
        with self._block() as body:
            self._emit(kernel.StopUnlessOp, [condition()])
            yield
        self._scopes[-1].block.add_op(kernel.RepeatOp.create(regions=[Region(body)]))

    @contextmanager
    def only_if(self, condition: Value) -> Generator[None]:
        with self._block() as block:
            yield
            self._emit(scf.YieldOp, [])
        self._scopes[-1].block.add_op(scf.IfOp(condition.ssa, [], [block]))

    def either(
        self, condition: Value | bool, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        """Runs one side. If the condition is known already, the other is not emitted."""
        if isinstance(condition, bool):
            (then if condition else otherwise)()
            return
        with self.only_if(condition):
            then()
        with self.only_if(~condition):
            otherwise()

    def choose(
        self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]
    ) -> Value:
        """Runs one side. Both must give the same number of lanes."""
        return self.choose_all(condition, lambda: [then()], lambda: [otherwise()])[0]

    def choose_all(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """Is `choose` for sides that give several values."""
        blocks: list[Block] = []
        types: list[Attribute] = []
        for side in (then, otherwise):
            with self._block() as block:
                types = [*self._emit(scf.YieldOp, side()).operand_types]
            blocks.append(block)
        self._scopes[-1].block.add_op(op := scf.IfOp(condition.ssa, types, blocks[:1], blocks[1:]))
        return [self._wrap(result).named("chosen") for result in op.results]

    @contextmanager
    def parallel(self, count: Value, grain: Value) -> Generator[tuple[Value, Value]]:
        """Opens a body that threads run, each with a range of `[0, count)`."""
        with self._block([i64, i64]) as block:
            # Whatever was hoisted out of here would have to be handed to the other threads.
            self._floor = len(self._scopes) - 1
            yield self._wrap(block.args[0]).named("begin"), self._wrap(block.args[1]).named("end")
            self._floor = 0
        op = kernel.ParallelOp.create(operands=[count.ssa, grain.ssa], regions=[Region(block)])
        self._scopes[-1].block.add_op(op)

    @contextmanager
    def workspace(self, dtype: DType, count: Value) -> Generator[Value]:
        with self._block([kernel.BufferType((dtype, False))]) as block:
            yield self._wrap(block.args[0]).named("workspace")
        op = kernel.WorkspaceOp.create(operands=[count.ssa], regions=[Region(block)])
        self._scopes[-1].block.add_op(op)

    def finish(self) -> kernel.FuncOp:
        """Gives the function, less the arithmetic that turned out not to be needed."""
        for op in list(self.function.walk(reverse=True)):
            if op.results and not op.regions and not any(x.first_use for x in op.results):
                op.detach()
                op.erase()
        return self.function

    @contextmanager
    def _block(self, arguments: Sequence[Attribute] = ()) -> Generator[Block]:
        self._scopes.append(_Scope(Block(arg_types=arguments)))
        yield self._scopes[-1].block
        self._scopes.pop()

    def _typed(self, value: ValueLike, dtype: DType = DType.i64) -> Value:
        return value if isinstance(value, Value) else self.constant(value, dtype)

    def _wrap(self, ssa: SSAValue, depth: int | None = None) -> Value:
        type = ssa.type
        dtype, lanes = (
            (type.dtype, 1) if isinstance(type, kernel.BufferType) else kernel.dtype_and_lanes(type)
        )
        return Value(self, ssa, dtype, lanes, len(self._scopes) - 1 if depth is None else depth)

    def _emit(
        self,
        kind: type[Operation],
        operands: Sequence[Value],
        *results: Attribute,
        **properties: Attribute,
    ) -> Operation:
        op = kind.create(
            operands=[v.ssa for v in operands],
            result_types=results,
            properties=properties,
            location=_NOWHERE,
        )
        self._scopes[-1].block.add_op(op)
        return op

    def _result(
        self, kind: type[Operation], operands: Sequence[Value], type: Attribute, **more: Attribute
    ) -> Value:
        return self._wrap(self._emit(kind, operands, type, **more).results[0])

    def _pure(
        self, kind: type[Operation], operands: Sequence[Value], type: Attribute, primitive: str = ""
    ) -> Value:
        """Puts the op in the outermost scope that has its operands, unless it is there already."""
        depth = max([self._floor] + [operand.depth for operand in operands])
        scope, key = self._scopes[depth], (kind, primitive, type, *operands)
        if (value := scope.known.get(key)) is None:
            op = kind.create(
                operands=[v.ssa for v in operands], result_types=[type], location=_NOWHERE
            )
            if primitive:
                op.properties["primitive"] = string(primitive)
            # An open loop is not yet in its parent, so the end of the parent is ahead of it.
            scope.block.add_op(op)
            (result := op.results[0]).name_hint = primitive or None
            value = scope.known[key] = self._wrap(result, depth)
        return value

    def _folded(self, primitive: str, args: Sequence[Value]) -> Value | None:
        if len(args) != 2:
            return None
        left, right = args
        match primitive, left.constant, right.constant:
            case (_, None, None):
                return None
            case (_, int(a), int(b)) if (
                primitive in _FOLDED and abs(_FOLDED[primitive](a, b)) < 2**63
            ):
                return self.constant(_FOLDED[primitive](a, b), lanes=left.lanes)
            case ("div" | "rem", int(a), int(b)) if a >= 0 and b > 0:
                return self.constant(a // b if primitive == "div" else a % b, lanes=left.lanes)
            case ("add" | "sub", _, 0) | ("mul" | "div", _, 1) | ("mul", 0, _):
                return left
            case ("add", 0, _) | ("mul", 1, _) | ("mul", _, 0):
                return right
            case ("rem", _, 1):
                return self.constant(0, lanes=left.lanes)
            case _:
                return None
