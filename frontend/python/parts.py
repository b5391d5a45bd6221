"""Rows and slices that differ from one element of a `te.compute` to the next.

    te.compute(n, lambda i: ops.sum(data[offsets[i] : offsets[i + 1]]))

Such a part is never stored. It is a shape and a rule for its elements, until a reduction, a product
or an index makes one element of it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, equal, format_dims, product
from anyshape.dialects.dtypes import DTypeSpec
from anyshape.dialects.te.lookups import common_length
from anyshape.frontend.python import elementwise
from anyshape.frontend.python.arguments import fields_of, integer
from anyshape.frontend.python.compute import accumulator
from anyshape.frontend.python.computed_indices import closed, computed_index
from anyshape.frontend.python.creation import asarray
from anyshape.frontend.python.elements import element, is_one_index, position_of
from anyshape.frontend.python.errors import error
from anyshape.frontend.python.keys import first_common_axis, items_of, without_ellipsis
from anyshape.frontend.python.manipulation import as_axes
from anyshape.frontend.python.methods import ArrayLike
from anyshape.frontend.python.operands import as_expr, common_dtype
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import readable, size_of
from anyshape.frontend.python.slices import range_of
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import ELEMENTWISE, ON_PARTS
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current, new_axis


class Part(ArrayLike):
    is_part = True

    def __init__(self, dims: Sequence[Dim], read: Callable[[Sequence[Dim]], te.Expr]) -> None:
        self.trace, self._dims = current(), tuple(dims)
        self.read = read
        """Gives the element at indices that are within its shape."""
        self._dtype = read(list(map(_index_in, dims))).dtype

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self._dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype.numpy

    def broadcast_read(self, at: Sequence[Dim]) -> te.Expr:
        own = zip(at[len(at) - self.ndim :], self.dims, strict=True)
        return self.read([Dim.of(0) if size == 1 else index for index, size in own])

    def __repr__(self) -> str:
        sizes = ("?" if dim.axes else dim for dim in self.dims)
        return f"a part of a tensor, {self._dtype}{readable(format_dims(sizes))},"

    def _description(self) -> str:
        return repr(self)


def _index_in(extent: Dim) -> Dim:
    current().extents[axis := new_axis("k")] = extent
    return axis.dim


def _as_part(x: Any) -> Part:
    if isinstance(x, Part):
        return x
    if not _has_axes(x):
        return Part((), lambda _: as_expr(x))
    tensor = asarray(x)
    return Part(tensor.dims, partial(element, tensor))


def _has_axes(x: Any) -> bool:
    return x.ndim > 0 if isinstance(x, ArrayLike | np.ndarray) else fields_of(x) is not None


def _result(dims: Sequence[Dim], read: Callable[[Sequence[Dim]], te.Expr]) -> Any:
    return Part(dims, read) if dims else Scalar(closed(read(())))


def _same_size(a: Dim, b: Dim) -> Dim:
    """The size of two axes that must be equally long."""
    trace = current()
    if trace.imitates_tensors and not trace.facts_at(a * 2 + b).proves(equal(a, b)):
        raise error("whole tensors of these sizes might broadcast")
    if not (a.axes or b.axes):
        trace.require(equal(a, b), f"parts of lengths {a} and {b} do not go together")
    if trace.facts_at(a * 2 + b).proves(equal(a, b)):
        return b if a.axes else a
    return computed_index(*common_length(a, b))


def _common_shape(parts: Sequence[Part]) -> list[Dim]:
    """Only a size that is the number 1 broadcasts."""
    columns = zip_longest(*(part.dims[::-1] for part in parts), fillvalue=Dim.of(1))
    distinct = ([size for size in dict.fromkeys(sizes) if size != 1] for sizes in columns)
    return [reduce(_same_size, sizes) if sizes else Dim.of(1) for sizes in distinct][::-1]


def _elementwise(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def operand(x: Any) -> Any:
        return _as_part(x) if _has_axes(x) and isinstance(x, ArrayLike | np.ndarray) else x

    given, named = list(map(operand, args)), {name: operand(x) for name, x in kwargs.items()}

    def read(at: Sequence[Dim]) -> te.Expr:
        def one(x: Any) -> Any:
            return Scalar(x.broadcast_read(at)) if isinstance(x, Part) else x

        return as_expr(function(*map(one, given), **{name: one(x) for name, x in named.items()}))

    return Part(_common_shape([x for x in (*given, *named.values()) if isinstance(x, Part)]), read)


def indexed(whole: Tensor | Part, key: Any) -> Any:
    """`whole[key]`, for a key without masks."""
    x, written = _as_part(whole), items_of(key)
    items = without_ellipsis(whole, written)
    own = [item for item in items if item is not None]
    ranges = {i: range_of(item, x.dims[i]) for i, item in enumerate(own) if isinstance(item, slice)}
    listed = {i: _as_part(item) for i, item in enumerate(own) if _has_axes(item)}
    for item in (item for i, item in enumerate(own) if i not in ranges):
        if not (is_one_index(item) or _has_axes(item)) or _as_part(item).dtype.kind not in "iu":
            raise error(f"inside te.compute, an index is a slice or integers, not {item!r}")
    fixed = {
        i: _checked(position_of(whole, i, item), x.dims[i])
        for i, item in enumerate(own)
        if i not in ranges and i not in listed
    }
    common, first = _common_shape(list(listed.values())), first_common_axis(written, items)
    counts = (part.count for part in ranges.values())
    kept: list[Any] = [item for item in items if isinstance(item, slice | None)]
    shape = [Dim.of(1) if item is None else next(counts) for item in kept]

    def read(at: Sequence[Dim]) -> te.Expr:
        end = first + len(common)
        steps = (i for i, item in zip((*at[:first], *at[end:]), kept, strict=True) if item)
        found = {axis: new_axis("p") for axis in listed}
        indices = fixed | {axis: part.at(next(steps)) for axis, part in ranges.items()}
        indices |= {axis: index.dim for axis, index in found.items()}
        expr = x.read([indices[axis] for axis in range(x.ndim)])
        for axis, part in listed.items():
            position = part.broadcast_read(at[first:end])
            expr = te.Lookup(found[axis], x.dims[axis], True, position, expr)
        return expr

    return _result([*shape[:first], *common, *shape[first:]], read)


def _checked(position: Dim | te.Expr, size: Dim) -> Dim:
    if isinstance(position, te.Expr):
        return computed_index(position, size, wraps=True)
    facts = current().facts_at(position * 2 + size)
    if facts.proves(at_most(0, position)) and facts.proves(at_most(position + 1, size)):
        return position
    return computed_index(te.Index(position), size)


def _swept(
    x: Part, axis: Any, keepdims: bool, reducer: str, term: Callable[[te.Expr, list[Dim]], te.Expr]
) -> Any:
    """Reduces `term` of each element and its indices."""
    axes = as_axes(axis, x.ndim)
    kept = [i for i in range(x.ndim) if keepdims or i not in axes]

    def read(at: Sequence[Dim]) -> te.Expr:
        indices = dict(zip(kept, at, strict=True)) | {i: _index_in(x.dims[i]) for i in axes}
        place = [indices[i] for i in range(x.ndim)]
        expr = term(x.read(place), place)
        for i in sorted(axes, reverse=True):
            expr = te.reduction(indices[i].axes[0], x.dims[i], reducer, expr)  # pyright: ignore[reportArgumentType]
        return expr

    return _result([Dim.of(1) if i in axes else x.dims[i] for i in kept], read)


def _reduced(
    reducer: str,
    x: Part,
    /,
    axis: Any = None,
    *,
    dtype: DTypeSpec | None = None,
    keepdims: bool = False,
) -> Any:
    total = accumulator(reducer, as_dtype(x.dtype)) if dtype is None else as_dtype(dtype)
    return _swept(x, axis, keepdims, reducer, lambda element, _: te.cast(element, total))


def _count(x: Part, axis: Any) -> Any:
    return size_of(product(x.dims[i] for i in as_axes(axis, x.ndim)))


def _divided(total: Any, count: Any) -> Any:
    return total / count if isinstance(total, Part) else Scalar(closed((total / count).expr))


def _mean(x: Part, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    dtype = common_dtype([x.dtype.type(0)], floating=True)
    total = _reduced("sum", x, axis, dtype=dtype.computed, keepdims=keepdims)
    return elementwise.astype(_divided(total, _count(x, axis)), dtype)


def _var(x: Part, /, axis: Any = None, *, correction: Any = 0, keepdims: bool = False) -> Any:
    squares = elementwise.square(x - _mean(x, axis, keepdims=True))
    total = _reduced("sum", squares, axis, keepdims=keepdims)
    return _divided(total, elementwise.maximum(_count(x, axis) - correction, 0))


def _softmax(x: Part, /, axis: int = -1) -> Part:
    powers = elementwise.exp(x - _reduced("max", x, axis, keepdims=True))
    return powers / _reduced("sum", powers, axis, keepdims=True)


def _index_of(reducer: str, x: Part, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The first position of the extreme or of a NaN. An empty axis has none, and is an error."""
    if axis is None and x.ndim != 1:
        raise error(f"arg{reducer} of {x!r} needs an axis")
    (along,) = as_axes(axis, x.ndim)
    is_it = (x == _reduced(reducer, x, along, keepdims=True)) | (x != x)
    size = x.dims[along]

    def candidate(truth: te.Expr, at: list[Dim]) -> te.Expr:
        return te.call("select", truth, te.Index(at[along]), te.Index(size))

    found = _as_part(_swept(is_it, along, keepdims, "min", candidate))

    def read(at: Sequence[Dim]) -> te.Expr:
        index, position = new_axis("p"), te.call("minimum", found.read(at), te.Index(size))
        return te.Lookup(index, size, False, position, te.Index(index.dim))

    return _result(found.dims, read)


def _vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    products = _as_part(x1) * _as_part(x2)
    return _reduced("sum", products, integer(axis, "the axis"), dtype=products.dtype)


def _matmul(x1: Any, x2: Any, /) -> Any:
    a, b = _as_part(x1), _as_part(x2)
    if not (a.ndim and b.ndim):
        raise error("a matrix product takes vectors and matrices, not single elements")
    size = _same_size(a.dims[-1], b.dims[-min(b.ndim, 2)])
    a = Part([*a.dims[:-1], size], a.read)
    if b.ndim == 1:
        return _vecdot(a, Part([size], b.read))
    b = Part([*b.dims[:-2], size, b.dims[-1]], b.read)
    return _vecdot(a[..., None], b if a.ndim == 1 else b[..., None, :, :], axis=-2)


def _permute_dims(x: Part, /, axes: Sequence[int]) -> Part:
    if len(order := as_axes(axes, x.ndim)) != x.ndim:
        raise error(f"{list(axes)} does not order {x.ndim} axes")
    inverse = [order.index(axis) for axis in range(x.ndim)]
    return Part([x.dims[axis] for axis in order], lambda at: x.read([at[i] for i in inverse]))


def _matrix_transpose(x: Part, /) -> Part:
    return _permute_dims(x, [*range(x.ndim - 2), -1, -2])


ON_PARTS.update(
    {name: partial(_reduced, name) for name in ("sum", "prod", "max", "min", "all", "any")}
    | {
        ELEMENTWISE: _elementwise,
        "getitem": indexed,
        "mean": _mean,
        "var": _var,
        "softmax": _softmax,
        "argmax": partial(_index_of, "max"),
        "argmin": partial(_index_of, "min"),
        "vecdot": _vecdot,
        "matmul": _matmul,
        "permute_dims": _permute_dims,
        "matrix_transpose": _matrix_transpose,
    }
)
