"""Sizes and indices as users hold them. One that is constant is a plain `int`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anyshape.dialects.dim import UNKNOWN, Axis, Dim, Symbol, at_most, format_dims, symbols_in
from anyshape.frontend.python.arguments import one_or_many
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.specs import parse_dim
from anyshape.frontend.python.symbolic import Symbolic
from anyshape.frontend.python.trace import Trace, active_trace, current
from anyshape.runtime.errors import CompileError

SizeLike: TypeAlias = "Size | Dim | int | str"
ShapeLike: TypeAlias = "SizeLike | Sequence[SizeLike]"


class Size(Symbolic):
    """An integer expression of sizes and indices, such as `2 * m` or `j % m`."""

    def __init__(self, dim: Dim, trace: Trace | None = None) -> None:
        self.dim = dim
        self.trace = trace or active_trace()

    def __hash__(self) -> int:
        self._note_inspection()
        return hash(self.dim)

    def __repr__(self) -> str:
        return readable(self.dim)

    def _note_refusal(self) -> None:
        if self.trace is not None:
            self.trace.wanted_as_constants.update(self.dim.symbols)

    def _description(self) -> str:
        return f"the {'index' if self.dim.axes else 'size'} {self}"


def size_of(dim: Dim, trace: Trace | None = None) -> Size | int:
    return Size(dim, trace) if dim.constant is None else dim.constant


def readable(item: object) -> str:
    """Its text, without the numbers that keep axes of one name apart."""
    return re.sub(r'"([^"]*)#\d*"', r"\1", str(item))


def is_size(value: object) -> bool:
    return isinstance(value, Size | int | np.integer) and not isinstance(value, bool)


def as_dim(value: Any, what: str = "a size", signed: bool = True) -> Dim:
    """A computed integer gets a new symbol. Unless it is `signed`, it must not be negative."""
    if isinstance(value, Size):
        borrow(value.trace, [value.dim])
        return value.dim
    if isinstance(value, Dim):
        return value
    if isinstance(value, str):
        return parse_dim(value)
    if isinstance(value, Symbolic) and (held := value.read_sizes(0, what, signed)):
        return held[0]
    if not is_size(value):
        raise error(f"{what} must be one integer, but it is {value!r}")
    if not -(2**63) <= int(value) < 2**63:
        raise error(f"{what} must fit in 64 bits, but it is {value}")
    return Dim.of(int(value))


def as_dims(shape: Any, signed: bool = False) -> tuple[Dim, ...]:
    """A shape that may bring in new symbols."""
    if isinstance(shape, Symbolic) and (held := shape.read_sizes(1, "a size", signed)) is not None:
        return tuple(held)
    dims = tuple(as_dim(size, signed=signed) for size in one_or_many(shape))
    if any(dim.axes for dim in dims):
        raise error(f"the shape {readable(format_dims(dims))} depends on an index")
    return dims


def known_dims(shape: Any, signed: bool = False) -> tuple[Dim, ...]:
    """A shape whose symbols all have values here."""
    dims = as_dims(shape, signed)
    require_bound(dims)
    return dims


def known_dim(size: Any) -> Dim:
    return known_dims([size], signed=True)[0]


def allocatable_dims(shape: Any) -> tuple[Dim, ...]:
    dims = known_dims(shape)
    for dim in dims:
        current().require(at_most(0, dim), f"a size in {format_dims(dims)} is negative")
    return dims


def borrow(maker: Trace | None, dims: Iterable[Dim]) -> None:
    """Notes that a function uses sizes of one that it is defined in.

    Its own `n` stands for the outer `n`, so each call has to show that they are the same. A
    `te.program` takes only their names, as in `te.placeholder(x.shape)`.
    """
    trace = active_trace()
    if not trace or not maker or maker is trace or maker.is_finished or trace.takes_placeholders:
        return
    for symbol in (symbol for dim in dims for symbol in dim.symbols):
        if symbol not in symbols_in(*trace.function.block.arg_types):
            raise foreign_size(symbol, maker)
        trace.borrowed[symbol, maker] = None


def foreign_size(symbol: Symbol, maker: Trace) -> CompileError:
    return error(
        f"the size {readable(symbol)} belongs to the function {maker.function.symbol}; pass it"
        " as an argument, or take it from a parameter's shape"
    )


def require_bound(dims: Iterable[Dim]) -> None:
    bound = current().scope.bound
    for symbol in (symbol for dim in dims for symbol in dim.symbols):
        if symbol.dim == UNKNOWN:
            raise error("every size must be known here, so none can be ?")
        if symbol not in bound and not isinstance(symbol, Axis):
            raise error(
                f"the size {symbol} has no value here; bind it in a parameter's type or with"
                " ops.match_shape, and not inside a branch or a loop that has ended"
            )
