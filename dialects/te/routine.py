"""Writes a serial function with `with` blocks, so that its source reads like its loop nest.

routine = Routine("running_sum")
y = routine.array("y", x.type)
with routine.parallel(rows) as (row,):
    total = routine.scalar("total", 0.0, x.dtype)
    with routine.loop(columns) as (column,):
        total.value += x[row, column]
        y[row, column] = total.value
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import count

from xdsl.ir import Block

from anyshape.dialects.dim import Axis, Dim, DimSpec
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.te.builder import Tensor
from anyshape.dialects.te.expr import Expr, ExprLike, Load, Source, call, const
from anyshape.dialects.te.lookups import Position, as_value, take
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.ops import FuncOp
from anyshape.dialects.te.outline import SizeNames, outlined_function
from anyshape.dialects.te.serial import Program, SerialOp
from anyshape.dialects.te.statements import (
    For,
    If,
    Parallel,
    Statement,
    Store,
    Variable,
    While,
    read_scalars,
)
from anyshape.dialects.te.syntax import RESERVED
from anyshape.dialects.types import TensorType


class Routine:
    """Its operands are the tensors that it reads, and its results are its arrays.

    Its author vouches for each read whose indices are sizes and axes. The others are checked.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.arrays: list[Variable] = []
        self._scalars: list[Variable] = []
        self._blocks: list[list[Statement]] = [[]]
        self._open_loops = 0

    def array(self, name: str, type: TensorType) -> Array:
        """A result that starts as zeros. Working space is a result that the caller ignores."""
        self.arrays.append(variable := self._declare(name, type))
        return Array(self, variable)

    def copy(self, name: str, x: Tensor) -> Array:
        """A result that starts as `x`."""
        array = self.array(name, x.type)
        with self.parallel(*x.shape) as at:
            array[at] = x[at]
        return array

    def scalar(self, name: str, value: ExprLike = 0, dtype: DTypeSpec = DType.i64) -> Scalar:
        """A local, set here to `value`. `dtype` is what a bare number stands for."""
        value = value if isinstance(value, Expr) else const(value, dtype)
        self._scalars.append(variable := self._declare(name, TensorType.of([], value.dtype)))
        self.add(variable.store(value))
        return Scalar(self, variable)

    def loop(self, *extents: DimSpec) -> AbstractContextManager[tuple[Dim, ...]]:
        """One loop for each extent, outermost first."""
        return self._loops(For, extents)

    def parallel(self, *extents: DimSpec) -> AbstractContextManager[tuple[Dim, ...]]:
        """Loops whose iterations are independent: none touches an element that another stores."""
        return self._loops(Parallel, extents)

    @contextmanager
    def count_to(self, limit: Expr) -> Generator[Expr]:
        """A loop whose extent is a value."""
        iteration = self.scalar("iteration")
        with self.as_long_as(call("lt", iteration.value, limit)):
            yield iteration.value
            iteration.value += 1

    @contextmanager
    def only_if(self, condition: Expr) -> Generator[None]:
        self._blocks.append([])
        yield
        self.add(If(condition, tuple(self._blocks.pop())))

    @contextmanager
    def as_long_as(self, condition: Expr) -> Generator[None]:
        self._blocks.append([])
        yield
        self.add(While(condition, tuple(self._blocks.pop())))

    def add(self, statement: Statement) -> None:
        self._blocks[-1].append(statement)

    def drop_unread(self, scalars: Collection[Variable]) -> None:
        """Removes those of `scalars` that nothing reads, with their stores and the checks there."""
        while unread := set(scalars).intersection(self._scalars) - {*read_scalars(self._blocks[0])}:
            self._scalars = [scalar for scalar in self._scalars if scalar not in unread]
            self._blocks[0] = list(_without_stores(self._blocks[0], unread))

    def outline(self) -> tuple[RoutineOutline, list[Tensor], list[Dim]]:
        """Its function, with the tensors and the sizes that a call of it must pass."""
        program = Program((), (*self.arrays, *self._scalars), tuple(self._blocks[0]))
        sources = dict.fromkeys(load.source for expr in program.expressions for load in expr.loads)
        inputs = [source for source in sources if isinstance(source, Tensor)]
        signature = [item.type for item in (*inputs, *self.arrays)]
        names = SizeNames(signature, program.dims)
        passed = names.left_unbound_by(signature)
        outline = RoutineOutline(
            self.name,
            tuple(names.type(x.type) for x in inputs),
            _over_operands(program, inputs, names),
            len(self.arrays),
            tuple(passed),
        )
        return outline, inputs, list(passed.values())

    def _declare(self, name: str, type: TensorType) -> Variable:
        taken = RESERVED | {variable.name for variable in (*self.arrays, *self._scalars)}
        candidates = (f"{name}{number or ''}" for number in count())
        return Variable(next(free for free in candidates if free not in taken), type)

    @contextmanager
    def _loops(self, kind: type[For], extents: Sequence[DimSpec]) -> Generator[tuple[Dim, ...]]:
        axes = [Axis(f"i{self._open_loops + depth}") for depth in range(len(extents))]
        self._open_loops += len(axes)
        self._blocks.append([])
        yield tuple(axis.dim for axis in axes)
        self._open_loops -= len(axes)
        body = tuple(self._blocks.pop())
        for axis, extent in reversed(list(zip(axes, extents, strict=True))):
            body = (kind(axis, Dim.of(extent), body),)
        self._blocks[-1] += body


@dataclass(frozen=True)
class Array:
    routine: Routine
    variable: Variable

    def __getitem__(self, at: Position | tuple[Position, ...]) -> Expr:
        return take(self.variable, at if isinstance(at, tuple) else (at,))

    def __setitem__(self, at: Position | tuple[Position, ...], value: ExprLike) -> None:
        positions = map(as_value, at if isinstance(at, tuple) else (at,))
        self.routine.add(self.variable.store(value, *positions))


@dataclass(frozen=True)
class Line:
    """One line through an array: the elements at `[*before, position, *after]`."""

    array: Array
    before: tuple[Position, ...] = ()
    after: tuple[Position, ...] = ()

    def __getitem__(self, position: Position) -> Expr:
        return self.array[*self.before, position, *self.after]

    def __setitem__(self, position: Position, value: ExprLike) -> None:
        self.array[*self.before, position, *self.after] = value


@dataclass
class Scalar:
    routine: Routine
    variable: Variable

    @property
    def value(self) -> Expr:
        """Not a snapshot: each statement that holds this expression reads the scalar anew."""
        return self.variable[()]

    @value.setter
    def value(self, value: ExprLike) -> None:
        self.routine.add(self.variable.store(value))


@dataclass(frozen=True)
class RoutineOutline:
    """A serial function that does not exist yet. Equal routines have equal outlines."""

    name: str
    inputs: tuple[TensorType, ...]
    program: Program
    results: int
    sizes: tuple[Dim, ...]

    def function(self, name: str) -> FuncOp:
        block = Block(arg_types=self.inputs)
        op = SerialOp(block.args, self.program)
        for result, variable in zip(op.outputs, self.program.variables, strict=True):
            result.name_hint = variable.name
        block.add_op(op)
        return outlined_function(name, block, op.outputs[: self.results], self.sizes)


def _without_stores(body: Sequence[Statement], targets: set[Variable]) -> Iterator[Statement]:
    for statement in body:
        if not isinstance(statement, Store):
            yield replace(statement, body=tuple(_without_stores(statement.body, targets)))
        elif statement.target not in targets:
            yield statement


def _over_operands(program: Program, inputs: Sequence[Tensor], names: SizeNames) -> Program:
    """`program` with its sizes renamed, and with numbered operands for the tensors."""
    variables = {v: Variable(v.name, names.type(v.type)) for v in program.variables}
    sources: dict[Source, Source] = {x: Operand(i, x.dtype) for i, x in enumerate(inputs)}
    sources.update(variables.items())

    def expression(expr: Expr) -> Expr:
        return expr.rewrite(names.dim, lambda load: Load(sources[load.source], load.indices))

    def statement(old: Statement) -> Statement:
        if isinstance(old, Store):
            at = tuple(map(expression, old.at))
            return Store(variables[old.target], at, expression(old.value))
        body = tuple(map(statement, old.body))
        if isinstance(old, For):
            return replace(old, extent=names.dim(old.extent), body=body)
        return replace(old, condition=expression(old.condition), body=body)

    dtypes = tuple(x.dtype for x in inputs)
    return Program(dtypes, tuple(variables.values()), tuple(map(statement, program.body)))
