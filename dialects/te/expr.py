"""Scalar expressions: what one element of a tensor is.

Expressions are immutable and interned, so equal ones are the same object, and sharing in a DAG is
found with a dictionary. Indices are `Dim`s over `Axis` variables.
"""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias
from weakref import WeakValueDictionary

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Axis, Condition, Dim
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.primitives import PRIMITIVES, verify_reducer

ExprLike: TypeAlias = "Expr | float"

_INTERNED: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_INTERN_LOCK = threading.Lock()


class Source(Protocol):
    """What a load reads: a `Tensor`, or inside an attribute, an operand's position."""

    @property
    def dtype(self) -> DType: ...


class _Interned(type):
    def __call__(cls, *args: Any) -> Any:
        # By its bits, -0.0 differs from 0.0, and a NaN equals only the same NaN.
        key = (cls, *(struct.pack("d", arg) if isinstance(arg, float) else arg for arg in args))
        with _INTERN_LOCK:
            expr = _INTERNED.get(key)
            if expr is None:
                expr = _INTERNED[key] = super().__call__(*args)
        return expr


@dataclass(frozen=True, eq=False)
class Expr(metaclass=_Interned):
    if TYPE_CHECKING:
        parts: ClassVar[tuple[Any, ...]]
        """Its fields, in order."""
        children: ClassVar[tuple[Expr, ...]]
        dims: ClassVar[tuple[Dim, ...]]
        """The indices, extents and condition operands of this node itself."""
        axes: ClassVar[frozenset[Axis]]
        """The index variables on which the value depends."""
        depth: ClassVar[int]

    def __post_init__(self) -> None:
        # Filled in now, while the children's are at hand, so that asking later never recurses.
        known, flat = vars(self), list[Any]()
        for part in (parts := tuple(known.values())):
            if isinstance(part, Condition):
                flat += (part.lhs, part.rhs)
            else:
                flat += part if type(part) is tuple else (part,)  # pyright: ignore
        children = tuple(part for part in flat if isinstance(part, Expr))
        dims = tuple(part for part in flat if isinstance(part, Dim))
        used = [child.axes for child in children]
        if isinstance(self, Binder):
            used[-1] -= {self.axis}
        known.update(
            parts=parts,
            children=children,
            dims=dims,
            axes=frozenset[Axis]().union(*used, *(dim.axes for dim in dims)),
            depth=1 + max((child.depth for child in children), default=0),
        )
        _ = self.dtype

    @cached_property
    def dtype(self) -> DType:
        return self.children[-1].dtype

    def rebuild(self, on_child: Callable[[Expr], Expr], on_dim: Callable[[Dim], Dim]) -> Expr:
        """The same node over changed children and dimensions."""

        def change(part: Any) -> Any:
            if isinstance(part, Expr):
                return on_child(part)
            if isinstance(part, Dim):
                return on_dim(part)
            if isinstance(part, Condition):
                return part.map_dims(on_dim)
            return tuple(map(change, part)) if type(part) is tuple else part  # pyright: ignore

        parts = tuple(map(change, self.parts))
        return self if parts == self.parts else type(self)(*parts)

    def walk(self) -> Iterator[Expr]:
        """Each distinct node once, parents first and from left to right."""
        seen: set[Expr] = set()
        stack: list[Expr] = [self]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                yield node
                stack += reversed(node.children)

    @property
    def loads(self) -> list[Load]:
        return [node for node in self.walk() if isinstance(node, Load)]

    def rewrite(
        self,
        on_dim: Callable[[Dim], Dim] = lambda dim: dim,
        on_load: Callable[[Load], Expr] = lambda load: load,
    ) -> Expr:
        """Changes every dimension and load, whatever binds its axes. For axes, use `substitute`."""
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node not in done:
                new = node.rebuild(visit, on_dim)
                done[node] = on_load(new) if isinstance(new, Load) else new
            return done[node]

        return visit(self)

    def substitute(self, values: Mapping[Axis, Dim]) -> Expr:
        """Replaces axes where they are free. `values` must use no axis that is bound inside."""
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node.axes.isdisjoint(values):
                return node
            if node in done:
                return done[node]
            if isinstance(node, Binder) and node.axis in values:
                still_free = {axis: dim for axis, dim in values.items() if axis != node.axis}
                body = node.body.substitute(still_free)
                done[node] = node.rebound(node.axis, node.extent.substitute(values), body, visit)
            else:
                done[node] = node.rebuild(visit, lambda dim: dim.substitute(values))
            return done[node]

        return visit(self)

    def replaced(self, old: Expr, new: Expr) -> Expr:
        done = {old: new}

        def visit(node: Expr) -> Expr:
            if node not in done:
                done[node] = node.rebuild(visit, lambda dim: dim)
            return done[node]

        return visit(self)

    @property
    def can_fail(self) -> bool:
        """Whether this node checks something at run time."""
        return False

    def __add__(self, other: ExprLike) -> Expr:
        return call("add", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return call("add", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return call("sub", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return call("sub", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return call("mul", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return call("mul", other, self)

    def __truediv__(self, other: ExprLike) -> Expr:
        return call("div", self, other)

    def __rtruediv__(self, other: ExprLike) -> Expr:
        return call("div", other, self)

    def __neg__(self) -> Expr:
        return call("neg", self)


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: float
    type: DType

    @cached_property
    def dtype(self) -> DType:
        return self.type


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """An index or a size, as an i64."""

    value: Dim

    @cached_property
    def dtype(self) -> DType:
        return DType.i64


@dataclass(frozen=True, eq=False)
class Load(Expr):
    source: Source
    indices: tuple[Dim, ...]

    @cached_property
    def dtype(self) -> DType:
        return self.source.dtype


@dataclass(frozen=True, eq=False)
class Call(Expr):
    primitive: str
    args: tuple[Expr, ...]

    @cached_property
    def dtype(self) -> DType:
        return PRIMITIVES[self.primitive].result([arg.dtype for arg in self.args])

    @property
    def can_fail(self) -> bool:
        if self.primitive not in ("div", "rem") or self.dtype.is_float:
            return False
        return not (isinstance(self.args[1], Const) and self.args[1].value != 0)


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """Floats go to integers toward zero and saturate, with NaN as 0. Non-zero is true."""

    value: Expr
    type: DType

    @cached_property
    def dtype(self) -> DType:
        return self.type


@dataclass(frozen=True, eq=False)
class When(Expr):
    """A choice by index. Unlike `select`, it does not evaluate the side that it does not take."""

    condition: Condition
    then: Expr
    otherwise: Expr

    @cached_property
    def dtype(self) -> DType:
        if self.then.dtype is not self.otherwise.dtype:
            raise VerifyException(f"when cannot mix {self.then.dtype} and {self.otherwise.dtype}")
        return self.then.dtype


@dataclass(frozen=True, eq=False)
class Binder(Expr):
    """Brings `axis` into scope for its last child, with values in `[0, extent)`."""

    axis: Axis
    extent: Dim

    @property
    def body(self) -> Expr:
        return self.children[-1]

    def rebound(self, axis: Axis, extent: Dim, body: Expr, outside: Callable[[Expr], Expr]) -> Expr:
        """The same binder around `body`. `outside` changes what the axis is not in scope for."""
        if isinstance(self, Lookup):
            return Lookup(axis, extent, self.wraps, outside(self.position), body)
        assert isinstance(self, Reduce)
        return Reduce(axis, extent, self.reducer, body)


@dataclass(frozen=True, eq=False)
class Reduce(Binder):
    reducer: str
    element: Expr

    @cached_property
    def dtype(self) -> DType:
        verify_reducer(self.reducer, self.element.dtype)
        return self.element.dtype


@dataclass(frozen=True, eq=False)
class Lookup(Binder):
    """Uses a computed `position` as an index, after checking it. Out of range is an input error."""

    wraps: bool
    """Whether negative positions count from the end."""
    position: Expr
    element: Expr

    @cached_property
    def dtype(self) -> DType:
        if self.position.dtype.kind not in "iu":
            raise VerifyException(f"an index is an integer, not {self.position.dtype}")
        return self.element.dtype

    @property
    def can_fail(self) -> bool:
        return True


def const(value: float, dtype: DTypeSpec) -> Const:
    dtype = DType.of(dtype)
    return Const(dtype.rounded(value), dtype)


def cast(value: Expr, dtype: DTypeSpec) -> Expr:
    dtype = DType.of(dtype)
    return value if value.dtype is dtype else Cast(value, dtype)


def call(primitive: str, *args: ExprLike) -> Expr:
    """A Python number takes the type of the last operand that is an expression."""
    dtype = next(arg.dtype for arg in reversed(args) if isinstance(arg, Expr))
    operands = tuple(arg if isinstance(arg, Expr) else const(arg, dtype) for arg in args)
    match primitive, operands:
        case "pow", (base, Const(value=1 | 2 | 3 as power)):
            return base if power == 1 else base * call("pow", base, power - 1)
        case _:
            return Call(primitive, operands)


def widened(value: Expr) -> Expr:
    """`value` in the type in which its arithmetic is done."""
    if isinstance(value, Const):
        return const(value.value, value.dtype.computed)
    return cast(value, value.dtype.computed)


def unwidened(value: Expr) -> Expr:
    """Undoes `widened`, where that has cast a 16-bit float."""
    is_widened = isinstance(value, Cast) and value.value.dtype.is_half and value.type is DType.f32
    return value.children[0] if is_widened else value


def reduction(axis: Axis, extent: Dim, reducer: str, element: Expr) -> Expr:
    """16-bit floats are combined in f32, where a product or an inner reduction stays unrounded."""
    dtype = element.dtype
    match element:
        case Cast(value=Reduce() as inner) if dtype.is_half and inner.dtype is DType.f32:
            element = inner
        case Call(primitive="mul") if dtype.is_half and reducer == "sum":
            element = call("mul", *map(widened, element.args))
        case _:
            element = widened(element)
    return cast(Reduce(axis, extent, reducer, element), dtype)
