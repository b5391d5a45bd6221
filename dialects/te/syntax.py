"""The text form of scalar expressions.

%x[i, j mod m] * 2.0 + exp(%b[j])       loads, arithmetic and the other primitives by name
f32(index(i + 1))                       a cast; an index or a size as a value
sum(k in n, %a[i, k])                   also prod, max, min, all and any
when(i < n, %a[i], %b[i - n])           evaluates one side only
lookup(k = %ids[i] in n, %table[k])     checks the index; a negative one counts from the end
guard(k = %ids[i] in n, %table[k])      the same, but a negative one is an error
let(t = %x[i] + 1.0, t * t)             names a part, to write it once
packed<f16, 16, 1>(%p[][k, j])          an element of a matrix that is stored in panels
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind

from anyshape.dialects.dim import Axis, Condition, Dim, DimParser, format_dims
from anyshape.dialects.dtypes import DType, parse_optional_number
from anyshape.dialects.primitives import PRIMITIVES, REDUCERS
from anyshape.dialects.te.expr import (
    Binder,
    Call,
    Cast,
    Const,
    Expr,
    Index,
    Load,
    Lookup,
    Reduce,
    Source,
    When,
    reduction,
)
from anyshape.dialects.te.fresh import fresh_axis
from anyshape.dialects.te.packing import Format, Packed

MAX_DEPTH = 100
_LONGEST_SPELLED_OUT = 100
_INFIX = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "div": ("/", 2)}
RESERVED = frozenset(
    [
        *("index", "when", "lookup", "guard", "for", "if", "while"),
        *("true", "false", "inf", "nan", *PRIMITIVES, *REDUCERS, *DType.__members__),
    ]
)
"""The words that cannot name a variable."""


def axes_named_like_sizes(dims: Iterable[Dim]) -> dict[Axis, Dim]:
    """Other names for the axes that, in a text of `dims`, would hide a size."""
    symbols = dict.fromkeys(symbol for dim in dims for symbol in dim.symbols)
    taken = {Axis(symbol.name) for symbol in symbols}
    renamed: dict[Axis, Dim] = {}
    for size in (symbol for symbol in symbols if not isinstance(symbol, Axis)):
        taken.add(other := fresh_axis(size.name, taken=taken))
        renamed[Axis(size.name)] = other.dim
    return renamed


def _parts_to_name(expr: Expr) -> list[Expr]:
    """The shared parts of a long expression, inner ones first. Repeats can grow exponentially."""
    nodes = sorted(expr.walk(), key=lambda node: node.depth)
    lengths: dict[Expr, int] = {}
    for node in nodes:
        lengths[node] = 1 + sum(lengths[child] for child in node.children)
    if lengths[expr] <= _LONGEST_SPELLED_OUT:
        return []
    uses = Counter(child for node in nodes for child in node.children)
    return [node for node in nodes if node.children and uses[node] > 1]


@dataclass(frozen=True)
class ExprPrinter:
    source: Callable[[Source], str]
    condition: Callable[[Condition], str]
    renamed: Mapping[Axis, Dim] = field(default_factory=dict[Axis, Dim])
    named: Mapping[Expr, str] = field(default_factory=dict[Expr, str])
    """What the enclosing `let`s define."""

    def dim(self, dim: Dim) -> Dim:
        return dim.substitute(self.renamed)

    def text(self, expr: Expr) -> str:
        named = dict(self.named)
        inner, definitions = replace(self, named=named), list[str]()
        for part in _parts_to_name(expr):
            # One that uses a binder's axis is named inside that binder.
            if part not in named and part.axes <= expr.axes:
                definitions.append(f"t{len(named)} = {inner._operand(part)}, ")
                named[part] = f"t{len(named)}"
        value = inner._operand(expr)
        return f"let({''.join(definitions)}{value})" if definitions else value

    def _operand(self, expr: Expr, binding: int = 0) -> str:
        """`binding` is the precedence below which an infix operator needs parentheses."""
        if expr in self.named:
            return self.named[expr]
        match expr:
            case Const():
                return f"{expr.dtype}({expr.dtype.literal(expr.value)})"
            case Index():
                return f"index({self.dim(expr.value)})"
            case Load():
                return self.source(expr.source) + format_dims(map(self.dim, expr.indices))
            case Packed(format=Format(storage, width, group)):
                at = "".join(format_dims(map(self.dim, x)) for x in (expr.batch, expr.at))
                return f"packed<{storage}, {width}, {group}>({self.source(expr.load.source)}{at})"
            case Cast():
                return f"{expr.dtype}({self._operand(expr.value)})"
            case Call() if expr.primitive in _INFIX:
                sign, level = _INFIX[expr.primitive]
                text = f" {sign} ".join(self._operands(expr.args, (level, level + 1)))
                return f"({text})" if level < binding else text
            case Call():
                is_apart = PRIMITIVES[expr.primitive].first_is_apart
                apart = [self._operand(expr.args[0])] if is_apart else []
                others = self._operands(expr.args[len(apart) :])
                return f"{expr.primitive}({', '.join(apart + others)})"
            case When():
                sides = ", ".join(self._operands((expr.then, expr.otherwise)))
                return f"when({self.condition(expr.condition.map_dims(self.dim))}, {sides})"
            case Reduce():
                head = f"{self.dim(expr.axis.dim)} in {self.dim(expr.extent)}"
                return f"{expr.reducer}({head}, {self.text(expr.body)})"
            case _:
                assert isinstance(expr, Lookup)
                axis, extent = self.dim(expr.axis.dim), self.dim(expr.extent)
                head = f"{axis} = {self._operand(expr.position)} in {extent}"
                return f"{'lookup' if expr.wraps else 'guard'}({head}, {self.text(expr.body)})"

    def _operands(self, args: Sequence[Expr], bindings: Sequence[int] = (0, 0, 0)) -> list[str]:
        typed = not all(isinstance(arg, Const) for arg in args)
        return [
            arg.dtype.literal(arg.value)
            if typed and isinstance(arg, Const)
            else self._operand(arg, binding)
            for arg, binding in zip(args, bindings, strict=False)
        ]


_Parsed: TypeAlias = Expr | float
"""A bare literal waits for a neighbour or a cast to give it a type."""


@dataclass
class ExprParser:
    parser: AttrParser
    source: Callable[[], Source]
    variables: Mapping[str, Source] = field(default_factory=dict[str, Source])
    axes: dict[str, Axis] = field(default_factory=dict[str, Axis])
    named: dict[str, Expr] = field(default_factory=dict[str, Expr])
    """What the enclosing `let`s define."""

    def body(self) -> tuple[tuple[Axis, ...], Expr]:
        """`(i, j) -> expression`"""
        parser = self.parser
        names = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, parser.parse_identifier_or_str_literal
        )
        if len(set(names)) != len(names):
            parser.raise_error("two axes have the same name")
        self.axes = {name: Axis(name) for name in names}
        parser.parse_punctuation("->")
        start = parser.pos
        try:
            return tuple(self.axes.values()), self.expr()
        except VerifyException as error:
            parser.raise_error(str(error), start)

    @property
    def _dims(self) -> DimParser:
        return DimParser(self.parser, self.axes)

    def expr(self, dtype: DType | None = None) -> Expr:
        """`dtype` is what a bare number stands for."""
        value = self._infix()
        if dtype is not None and not isinstance(value, Expr):
            return _literal(value, dtype)
        return self._typed([value])[0]

    def new_axis(self) -> Axis:
        axis = Axis(self.parser.parse_identifier_or_str_literal())
        if axis.name in self.axes:
            self.parser.raise_error(f"there is already an axis called {axis}")
        return axis

    @contextmanager
    def inside(self, axis: Axis) -> Generator[None]:
        outer, self.axes = self.axes, self.axes | {axis.name: axis}
        yield
        self.axes = outer

    def _infix(self, level: int = 1) -> _Parsed:
        operand = (lambda: self._infix(level + 1)) if level == 1 else self._primary
        left = operand()
        while True:
            for primitive, (sign, sign_level) in _INFIX.items():
                if sign_level == level and self.parser.parse_optional_characters(sign):
                    left = Call(primitive, self._typed([left, operand()]))
                    break
            else:
                return left

    def _primary(self) -> _Parsed:
        parser = self.parser
        if parser.parse_optional_punctuation("-"):
            return -self._primary()
        if (number := parse_optional_number(parser)) is not None:
            return number
        if parser.parse_optional_punctuation("("):
            value = self._infix()
            parser.parse_punctuation(")")
            return value
        start = parser.pos
        name = parser.parse_optional_identifier()
        if name is None:
            return Load(self.source(), self._dims.dims())
        if name in self.variables and self.is_at_indices():
            return Load(self.variables[name], self._dims.dims())
        if name == "packed" and parser.parse_optional_punctuation("<"):
            return self._packed(start)
        if not parser.parse_optional_punctuation("("):
            return self.named.get(name) or parser.raise_error(f"there is no {name} here", start)
        value = self._form(name, start)
        parser.parse_punctuation(")")
        return value

    def is_at_indices(self) -> bool:
        return self.parser._current_token.kind is MLIRTokenKind.L_SQUARE  # pyright: ignore[reportPrivateUsage]

    def _form(self, name: str, start: int) -> Expr:
        parser = self.parser
        if name == "index":
            return Index(self._dims.dim())
        if name in DType.__members__:
            value = self._infix()
            return (
                Cast(value, DType[name])
                if isinstance(value, Expr)
                else _literal(value, DType[name])
            )
        if name == "when":
            condition = self._dims.condition()
            parser.parse_punctuation(",")
            sides = self._typed(self._arguments())
            if len(sides) != 2:
                parser.raise_error("when takes a condition and two values", start)
            return When(condition, *sides)
        if name == "let":
            return self._let()
        if name in REDUCERS or name in ("lookup", "guard"):
            return self._binder(name)
        if name not in PRIMITIVES:
            parser.raise_error(f"{name} is not a scalar function", start)
        args = self._arguments()
        apart = int(PRIMITIVES[name].first_is_apart)
        return Call(name, self._typed(args[:apart]) + self._typed(args[apart:]))

    def _packed(self, start: int) -> Packed:
        parser, storage = self.parser, DType.parse(self.parser)
        parser.parse_punctuation(",")
        sizes = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_integer)
        parser.parse_punctuation(">")
        with parser.in_parens():
            source, batch, at = self.source(), self._dims.dims(), self._dims.dims()
        if source.dtype is not storage:
            parser.raise_error(f"the format stores {storage}, but the tensor {source.dtype}", start)
        if len(sizes) != 2 or min(sizes) < 1 or len(at) < 2:
            parser.raise_error(
                "packed needs a positive width and group, a depth and a column", start
            )
        return Format(storage, *sizes).element(source, batch, at)

    def _let(self) -> Expr:
        parser, outer = self.parser, self.named
        self.named = dict(outer)
        while name := self._optional_definition():
            self.named[name] = self.expr()
            parser.parse_punctuation(",")
        value, self.named = self.expr(), outer
        return value

    def _optional_definition(self) -> str | None:
        """Reads `name =`, or nothing."""
        parser, start = self.parser, self.parser.pos
        name = parser.parse_optional_identifier()
        if name is None or not parser.parse_optional_punctuation("="):
            parser._resume_from(start)  # pyright: ignore[reportPrivateUsage]
            return None
        if name in self.named or name in RESERVED:
            parser.raise_error(f"the name {name} is taken", start)
        return name

    def _binder(self, name: str) -> Expr:
        axis, position = self.new_axis(), None
        if name not in REDUCERS:
            self.parser.parse_punctuation("=")
            position = self.expr()
        self.parser.parse_keyword("in")
        extent = self._dims.dim()
        self.parser.parse_punctuation(",")
        with self.inside(axis):
            body = self.expr()
        # A name may stand for a binder of the same axis, which would hide this one when printed.
        if self.named and any(isinstance(n, Binder) and n.axis == axis for n in body.walk()):
            other = fresh_axis(axis.name, body, taken=self.axes.values())
            axis, body = other, body.substitute({axis: other.dim})
        if position is None:
            return reduction(axis, extent, name, body)
        return Lookup(axis, extent, name == "lookup", position, body)

    def _arguments(self) -> list[_Parsed]:
        return self.parser.parse_comma_separated_list(self.parser.Delimiter.NONE, self._infix)

    def _typed(self, values: Sequence[_Parsed]) -> tuple[Expr, ...]:
        dtype = next((value.dtype for value in values if isinstance(value, Expr)), None)
        if dtype is None:
            if values:
                example = f"{'i1' if isinstance(values[0], bool) else 'f32'}({values[0]})"
                self.parser.raise_error(f"this number needs a type, as in {example.lower()}")
            return ()
        return tuple(v if isinstance(v, Expr) else _literal(v, dtype) for v in values)


def _literal(value: float, dtype: DType) -> Const:
    return Const(dtype.exactly(value), dtype)
