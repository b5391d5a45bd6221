"""Scalar expressions: what one element of a tensor is.

Expressions are immutable and interned, so equal ones are the same object, and sharing in a DAG is
found with a dictionary. Indices are `Dim`s over `Axis` variables.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeAlias

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Axis, Condition, Dim
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.interning import cached_property, find, intern
from anyshape.dialects.primitives import PRIMITIVES, verify_reducer

ExprLike: TypeAlias = "Expr | float"

_NO_AXES = frozenset[Axis]()


class Source(Protocol):
    """What a load reads: a `Tensor`, or inside an attribute, an operand's position."""

    @property
    def dtype(self) -> DType: ...


class _Interned(type):
    def __call__(cls, *args: Any) -> Any:
        key = (cls, *args)
        if cls is Const and isinstance(args[0], float):
            # By its bits, -0.0 differs from 0.0, and a NaN equals only the same NaN.
            key = (cls, struct.pack("d", args[0]), args[1])
        expr = find(key)
        if expr is None:
            new: Any = object.__new__(cls)  # pyright: ignore[reportArgumentType]
            new._fill(args)
            expr = intern(key, new)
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

    def _fill(self, parts: tuple[Any, ...]) -> None:
        # Filled in now, while the children's are at hand, so that asking later never recurses.
        known = vars(self)
        known.update(zip(self.__match_args__, parts, strict=True))
        children, dims = self._children_and_dims(parts)
        used, depth = [child.axes for child in children], 0
        if isinstance(self, Binder):
            used[-1] -= {self.axis}
        for dim in dims:
            used.append(dim.axes)  # pyright: ignore[reportArgumentType]
        for child in children:
            depth = max(depth, child.depth)
        known["parts"], known["children"], known["dims"] = parts, children, dims
        known["axes"], known["depth"] = _NO_AXES.union(*used), depth + 1
        _ = self.dtype

    def _children_and_dims(
        self, parts: tuple[Any, ...]
    ) -> tuple[tuple[Expr, ...], tuple[Dim, ...]]:
        flat: list[Any] = []
        for part in parts:
            if isinstance(part, Condition):
                flat += (part.lhs, part.rhs)
            else:
                flat += part if type(part) is tuple else (part,)  # pyright: ignore
        children = tuple(part for part in flat if isinstance(part, Expr))
        return children, tuple(part for part in flat if isinstance(part, Dim))

    @cached_property
    def dtype(self) -> DType:
        return self.children[-1].dtype

    def rebuild(self, on_child: Callable[[Expr], Expr], on_dim: Callable[[Dim], Dim]) -> Expr:
        """The same node over changed children and dimensions."""
        parts = tuple([_changed(part, on_child, on_dim) for part in self.parts])
        return self if parts == self.parts else type(self)(*parts)

    def walk(self) -> Iterator[Expr]:
        """Each distinct node once, parents first and from left to right."""
        seen: set[Expr] = set()
        stack: list[Expr] = [self]
        while stack:
            if (node := stack.pop()) not in seen:
                seen.add(node)
                yield node
                stack += node.children[::-1]

    @property
    def loads(self) -> list[Load]:
        return [node for node in self.walk() if isinstance(node, Load)]

    def rewrite(
        self,
        on_dim: Callable[[Dim], Dim] = lambda dim: dim,
        on_load: Callable[[Load], Expr] = lambda load: load,
    ) -> Expr:
        """Changes every dimension and load, whatever binds its axes. For axes, use `substitute`."""

        def change(node: Expr, visit: Visit) -> Expr:
            new = node.rebuild(visit, on_dim)
            return on_load(new) if type(new) is Load else new

        return _Changed(change)[self]

    def rebased(
        self, on_dim: Callable[[Dim], Dim], read: Callable[[Any, tuple[Dim, ...]], Expr]
    ) -> Expr:
        """As `rewrite`, but `read` is given the source and the new indices of each load."""

        def change(node: Expr, visit: Visit) -> Expr:
            if type(node) is Load:
                return read(node.source, tuple(map(on_dim, node.indices)))
            return node.rebuild(visit, on_dim)

        return _Changed(change)[self]

    def substitute(self, values: Mapping[Axis, Dim]) -> Expr:
        """Replaces axes where they are free. `values` must use no axis that is bound inside."""

        def change(node: Expr, visit: Visit) -> Expr:
            if node.axes.isdisjoint(values):
                return node
            if isinstance(node, Binder) and node.axis in values:
                still_free = {axis: dim for axis, dim in values.items() if axis != node.axis}
                body = node.body.substitute(still_free)
                return node.rebound(node.axis, node.extent.substitute(values), body, visit)
            return node.rebuild(visit, lambda dim: dim.substitute(values))

        return _Changed(change)[self]

    def replaced(self, old: Expr, new: Expr) -> Expr:
        changed = _Changed(lambda node, visit: node.rebuild(visit, lambda dim: dim))
        changed[old] = new
        return changed[self]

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


Visit: TypeAlias = Callable[[Expr], Expr]


class _Changed(dict[Expr, Expr]):
    """What each node becomes, worked out once. A recursive closure would be cyclic garbage."""

    def __init__(self, change: Callable[[Expr, Visit], Expr]) -> None:
        self._change = change

    def __missing__(self, node: Expr) -> Expr:
        new = self[node] = self._change(node, self.__getitem__)
        return new


def _changed(part: Any, on_child: Visit, on_dim: Callable[[Dim], Dim]) -> Any:
    if isinstance(part, Dim):
        return on_dim(part)
    if isinstance(part, Expr):
        return on_child(part)
    if isinstance(part, Condition):
        return part.map_dims(on_dim)
    if type(part) is tuple:
        return tuple([_changed(item, on_child, on_dim) for item in part])  # pyright: ignore
    return part


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: float
    type: DType

    @cached_property
    def dtype(self) -> DType:
        return self.type

    def rebuild(self, on_child: Visit, on_dim: Callable[[Dim], Dim]) -> Expr:
        return self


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

    def _children_and_dims(self, parts: tuple[Any, ...]) -> tuple[tuple[()], tuple[Dim, ...]]:
        return (), self.indices

    def rebuild(self, on_child: Visit, on_dim: Callable[[Dim], Dim]) -> Expr:
        indices = tuple(map(on_dim, self.indices))
        return self if indices == self.indices else Load(self.source, indices)


@dataclass(frozen=True, eq=False)
class Call(Expr):
    primitive: str
    args: tuple[Expr, ...]

    @cached_property
    def dtype(self) -> DType:
        return PRIMITIVES[self.primitive].result([arg.dtype for arg in self.args])

    def _children_and_dims(self, parts: tuple[Any, ...]) -> tuple[tuple[Expr, ...], tuple[()]]:
        return self.args, ()

    def rebuild(self, on_child: Visit, on_dim: Callable[[Dim], Dim]) -> Expr:
        args = tuple(map(on_child, self.args))
        return self if args == self.args else Call(self.primitive, args)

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


def unconditional_children(node: Expr) -> tuple[Expr, ...]:
    """Those that are evaluated whenever `node` is, and at the same indices."""
    if isinstance(node, When):
        return ()
    return node.children[:-1] if isinstance(node, Binder) else node.children


def const(value: float, dtype: DTypeSpec) -> Const:
    dtype = DType.of(dtype)
    return Const(dtype.rounded(value), dtype)


def cast(value: Expr, dtype: DTypeSpec) -> Expr:
    dtype = DType.of(dtype)
    return value if value.dtype is dtype else Cast(value, dtype)


def call(primitive: str, *args: ExprLike) -> Expr:
    """A Python number takes the type of the last operand that is an expression."""
    if primitive not in PRIMITIVES:
        raise VerifyException(f"{primitive} is not a scalar function")
    dtype = next((arg.dtype for arg in reversed(args) if isinstance(arg, Expr)), None)
    if dtype is None:
        raise VerifyException(f"no operand of {primitive} has a type; make one with te.const")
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
