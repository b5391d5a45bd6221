"""The serial form: statements that run in order, for what no expression of indices can say.

    for i in n { ... }           while condition { ... }      out[a, b] = value
    parallel i in n { ... }      if condition { ... }

Variables are tensors that start as zeros. A store's indices are values, and are checked.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Axis, Dim, DimLike, DimParser, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.expr import Binder, Expr, ExprLike, Index, Load, When, const
from anyshape.dialects.te.syntax import ExprParser, ExprPrinter
from anyshape.dialects.types import TensorType


@dataclass(frozen=True)
class Variable:
    name: str
    type: TensorType

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    def __getitem__(self, indices: DimLike | tuple[DimLike, ...]) -> Expr:
        return Load(self, tuple(map(Dim.of, indices if isinstance(indices, tuple) else (indices,))))

    def store(self, value: ExprLike, *at: Expr) -> Store:
        return Store(self, at, value if isinstance(value, Expr) else const(value, self.dtype))


@dataclass(frozen=True)
class Store:
    target: Variable
    at: tuple[Expr, ...]
    value: Expr

    def __post_init__(self) -> None:
        name, type = self.target.name, self.target.type
        if len(self.at) != type.rank or any(index.dtype is not DType.i64 for index in self.at):
            raise VerifyException(f"{name} takes {type.rank} i64 indices")
        if self.value.dtype is not type.dtype:
            raise VerifyException(f"{name} holds {type.dtype}, not {self.value.dtype}")


@dataclass(frozen=True)
class For:
    axis: Axis
    extent: Dim
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Parallel(For):
    """Promises that no iteration touches an element that another stores, so all may run at once.

    Each iteration has its own copy of the scalars that the body stores, which start as zeros.
    """

    @property
    def nest(self) -> tuple[tuple[Parallel, ...], tuple[Statement, ...]]:
        """Gives the perfectly nested parallel loops that make a box, and the body inside them."""
        match self.body:
            case (Parallel() as inner,) if not inner.extent.axes:
                loops, body = inner.nest
                return (self, *loops), body
            case _:
                return (self,), self.body


@dataclass(frozen=True)
class If:
    condition: Expr
    body: tuple[Statement, ...]

    def __post_init__(self) -> None:
        if self.condition.dtype is not DType.i1:
            raise VerifyException(f"a condition is an i1, not {self.condition.dtype}")


@dataclass(frozen=True)
class While(If):
    """Repeats for as long as the condition holds."""


Statement: TypeAlias = Store | For | If


def walk(body: Sequence[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        yield from () if isinstance(statement, Store) else walk(statement.body)


def expressions(body: Sequence[Statement]) -> Iterator[Expr]:
    for statement in walk(body):
        if isinstance(statement, Store):
            yield from (*statement.at, statement.value)
        elif isinstance(statement, If):
            yield statement.condition


def stored_scalars(body: Sequence[Statement]) -> list[Variable]:
    targets = (statement.target for statement in walk(body) if isinstance(statement, Store))
    return [variable for variable in dict.fromkeys(targets) if not variable.type.rank]


def read_scalars(body: Sequence[Statement]) -> list[Variable]:
    sources = (load.source for expr in expressions(body) for load in expr.loads)
    return [s for s in dict.fromkeys(sources) if isinstance(s, Variable) and not s.type.rank]


def fill(variable: Variable, value: Expr) -> Statement:
    """Stores `value` in every element."""
    axes = [Axis(f"i{depth}") for depth in range(variable.type.rank)]
    statement: Statement = variable.store(value, *(Index(axis.dim) for axis in axes))
    for axis, extent in reversed(list(zip(axes, variable.type.shape, strict=True))):
        statement = Parallel(axis, extent, (statement,))
    return statement


def as_fill(statement: Statement) -> tuple[Variable, tuple[Axis, ...], Expr] | None:
    """The variable that `statement` defines whole, if it does, with its element at some axes."""
    loops, body = statement.nest if isinstance(statement, Parallel) else ((), (statement,))
    match body:
        case (Store() as store,) if (store.at, store.target.type.shape) == (
            tuple(Index(loop.axis.dim) for loop in loops),
            tuple(loop.extent for loop in loops),
        ):
            return store.target, tuple(loop.axis for loop in loops), store.value
        case _:
            return None


def simultaneous_stores(body: Sequence[Statement]) -> list[Store]:
    """Rewrites a parallel loop's body as stores to arrays, whose values may all be computed first.

    Each scalar is replaced by its definition. The list is empty if the body cannot be put that way.
    """
    definitions: dict[Expr, Expr] = {x[()]: const(0, x.dtype) for x in stored_scalars(body)}
    stores, checks = list[Store](), set[Expr]()
    for statement in body:
        if not isinstance(statement, Store):
            return []
        nodes = [node for expr in expressions([statement]) for node in expr.walk()]
        if any(isinstance(x, Load) and x.source == s.target for x in nodes for s in stores):
            return []
        # Under a choice or a binder, a definition could be skipped or have an axis captured.
        if any(y in definitions for x in nodes if isinstance(x, When | Binder) for y in x.loads):
            return []
        *at, value = (
            expr.rewrite(on_load=lambda load: definitions.get(load, load))
            for expr in expressions([statement])
        )
        if at:
            stores.append(Store(statement.target, tuple(at), value))
        else:
            definitions[statement.target[()]] = value
            checks.update(node for node in value.walk() if node.can_fail)
    kept = (node for expr in expressions(stores) for node in expr.walk())
    return stores if checks.issubset(kept) else []


def overwritten(statement: Statement) -> set[Variable]:
    """Finds the arrays of which `statement` stores every element, and reads none."""
    loops: list[For] = []
    body: Sequence[Statement] = (statement,)
    while len(body) == 1 and isinstance(loop := body[0], For):
        loops, body = [*loops, loop], loop.body
    read = {load.source for expr in expressions([statement]) for load in expr.loads}
    slices: defaultdict[tuple[Variable, tuple[int, ...]], set[tuple[int, ...]]] = defaultdict(set)
    for store in (x for x in body if isinstance(x, Store) and x.at and x.target not in read):
        if (fixed := swept_slice(store, loops)) is not None:
            slices[store.target, tuple(fixed)].add(tuple(fixed.values()))
    return {
        target
        for (target, places), found in slices.items()
        if product(target.type.shape[place] for place in places) == len(found)
    }


def swept_slice(store: Store, loops: Sequence[For]) -> dict[int, int] | None:
    """Gives the indices that are numbers, by place, if `loops` sweep one other place each."""
    if len({loop.axis for loop in loops}) < len(loops):
        return None
    fixed, left = dict[int, int](), list(loops)
    for place, (index, size) in enumerate(zip(store.at, store.target.type.shape, strict=True)):
        if not isinstance(index, Index):
            return None
        # A loop may sweep its place backwards.
        ways = index.value, size - 1 - index.value
        if loop := next((x for x in left if x.extent == size and x.axis.dim in ways), None):
            left.remove(loop)
        elif index.value.constant is not None and 0 <= index.value.offset < (size.constant or 0):
            fixed[place] = index.value.offset
        else:
            return None
    return None if left else fixed


def lines(body: Sequence[Statement], printer: ExprPrinter) -> Iterator[str]:
    for statement in body:
        if isinstance(statement, Store):
            at = ", ".join(map(printer.text, statement.at))
            yield f"{statement.target.name}[{at}] = {printer.text(statement.value)}"
            continue
        if isinstance(statement, For):
            keyword = "parallel" if isinstance(statement, Parallel) else "for"
            axis, extent = printer.dim(statement.axis.dim), printer.dim(statement.extent)
            yield f"{keyword} {axis} in {extent} {{"
        else:
            keyword = "while" if isinstance(statement, While) else "if"
            yield f"{keyword} {printer.text(statement.condition)} {{"
        yield from (f"  {line}" for line in lines(statement.body, printer))
        yield "}"


def parse_block(reader: ExprParser, variables: Mapping[str, Variable]) -> tuple[Statement, ...]:
    parser, body = reader.parser, list[Statement]()
    parser.parse_punctuation("{")
    while not parser.parse_optional_punctuation("}"):
        start = parser.pos
        word = parser.expect(parser.parse_optional_identifier, "expected a statement")
        # A variable may be called `parallel`.
        if word in variables and (word != "parallel" or reader.is_at_indices()):
            at = parser.parse_comma_separated_list(
                parser.Delimiter.SQUARE, lambda: reader.expr(DType.i64)
            )
            parser.parse_punctuation("=")
            body.append(Store(variables[word], tuple(at), reader.expr(variables[word].dtype)))
        elif word in ("for", "parallel"):
            loop = For if word == "for" else Parallel
            axis = reader.new_axis()
            parser.parse_keyword("in")
            extent = DimParser(parser, reader.axes).dim()
            with reader.inside(axis):
                body.append(loop(axis, extent, parse_block(reader, variables)))
        elif word in ("if", "while"):
            kind = If if word == "if" else While
            body.append(kind(reader.expr(DType.i1), parse_block(reader, variables)))
        else:
            parser.raise_error("expected for, parallel, while, if or a store to a variable", start)
    return tuple(body)
