"""What NumPy's functions do when they are given a tensor, and so what a tensor's methods do."""

from __future__ import annotations

import difflib
import inspect
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from anyshape.frontend.python import (
    creation,
    elementwise,
    fourier,  # noqa: F401  # pyright: ignore[reportUnusedImport]
    manipulation,
    matching,
    products,
    reductions,
    searching,
    updates,
)
from anyshape.frontend.python.arguments import fields_of, integer
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.manipulation import as_axes, concat, reshape
from anyshape.frontend.python.symbolic import NUMPY, OPERATIONS

# pyright: reportUnknownLambdaType=false, reportUnknownArgumentType=false, reportUnknownMemberType=false, reportUnknownVariableType=false

_RENAMED = {
    "power": "pow",
    "absolute": "abs",
    "fabs": "abs",
    "rint": "round",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
    "amax": "max",
    "amin": "min",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{f"linalg.{name}": name for name in ("matmul", "matrix_transpose", "tensordot", "vecdot")},
    **{f"linalg.{name}": name for name in ("cross", "det", "diagonal", "outer", "trace")},
    "linalg.vector_norm": "vector_norm",
}
_REDUCERS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
_MAKERS = ("asarray", "arange", "zeros", "ones", "empty", "full", "eye", "from_dlpack")
"""NumPy comes to a tensor with these only through `like=`, and their default types differ."""
_ELSEWHERE = {
    "fft": "use ops.rfft and ops.irfft",
    "random": "use ops.random_uniform, random_normal, random_integers and random_categorical",
    "array": "use ops.asarray",
    "scatter": "use x.at[index].set(values)",
    **dict.fromkeys(("complex64", "complex128"), "no element type is complex"),
}
_NO_EFFECT = {"out": None, "order": "C", "optimize": ..., "kind": ..., "stable": ..., "copy": ...}
"""Keywords of NumPy's that may be left out: at that value, or at any."""


def _array(x: Any) -> Any:
    """As in NumPy, a list or a number will do for an array."""
    return x if hasattr(x, "is_part") and hasattr(x, "ndim") else creation.asarray(x)


def _flat(x: Any) -> Any:
    x = _array(x)
    return x if x.ndim == 1 else reshape(x, [x.size])


def _along(function: Callable[..., Any], default: int | None) -> Callable[..., Any]:
    """Adapts a function to NumPy's way, in which an axis of None flattens."""
    return lambda a, axis=default, **kwargs: (
        function(_flat(a), axis=0, **kwargs) if axis is None else function(a, axis=axis, **kwargs)
    )


def _total(name: str) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, *, keepdims=False: OPERATIONS[name](
        a if dtype is None or name != "mean" else elementwise.astype(a, dtype),
        axis,
        keepdims=keepdims,
        **({} if name == "mean" else {"dtype": dtype}),
    )


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, axis=None, *, ddof=0, keepdims=False, correction=None: function(
        a, axis, correction=ddof if correction is None else correction, keepdims=keepdims
    )


def _joined(arrays: Any, rank: int = 0) -> list[Any]:
    if (items := fields_of(arrays)) is None:
        raise error("expected a list or a tuple of one or more tensors")
    parts = (x if fields_of(x) is None else creation.asarray(x) for x in items)
    shaped = ((x, getattr(x, "shape", ())) for x in parts)
    return [x if len(s) >= rank else reshape(x, [*[1] * (rank - len(s)), *s]) for x, s in shaped]


def _hstack(tup: Any) -> Any:
    parts = _joined(tup, 1)
    return concat(parts, axis=int(parts[0].ndim > 1) if parts else 0)


def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    (i,), (j,) = (as_axes(integer(axis, "an axis"), a.ndim) for axis in (axis1, axis2))
    order = list(range(a.ndim))
    order[i], order[j] = j, i
    return manipulation.permute_dims(a, order)


def _squeeze(a: Any, axis: Any = None) -> Any:
    if axis is None and any(size.constant is None for size in a.dims):
        raise error(f"which sizes of {a} are 1 is not known until the function runs; give the axis")
    ones = [i for i, size in enumerate(a.dims) if size == 1]
    return manipulation.squeeze(a, ones if axis is None else axis)


def _dot(a: Any, b: Any) -> Any:
    ranks = [getattr(x, "ndim", 0) for x in (a, b)]
    if 0 in ranks:
        return a * b
    return a @ b if ranks[1] <= 2 else products.tensordot(a, b, axes=(-1, -2))


def _round(a: Any, decimals: int = 0) -> Any:
    if (places := integer(decimals, "the number of decimals")) == 0:
        return elementwise.round(a)
    if abs(places) > sys.float_info.max_10_exp:
        raise error(f"no float has {places} decimals")
    scale = 10.0 ** abs(places)
    if a.dtype.kind in "iub":
        wide = elementwise.astype(a, "f64")
        return a if places > 0 else elementwise.astype(_round(wide, places), a.dtype)
    return (
        elementwise.round(a * scale) / scale if places > 0 else elementwise.round(a / scale) * scale
    )


def _unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    if not (return_index or return_inverse or return_counts):
        return searching.unique_values(ar)
    wanted = True, return_index, return_inverse, return_counts
    return tuple(
        x for x, is_wanted in zip(searching.unique_all(ar), wanted, strict=True) if is_wanted
    )


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and ord != "fro" and len(as_axes(axis, x.ndim)) != 1:
        raise error("of a matrix there is only the Frobenius norm; see ops.linalg.vector_norm")
    order = 2 if ord is None or ord == "fro" else ord
    return products.vector_norm(x, axis=axis, keepdims=keepdims, ord=order)


def _matrices(a: Any, axis1: int, axis2: int) -> Any:
    return manipulation.moveaxis(a, (axis1, axis2), (-2, -1))


def _where(condition: Any, x: Any = ..., y: Any = ..., /) -> Any:
    if (x is ...) != (y is ...):
        raise error("np.where takes a condition and either two choices or none")
    return matching.nonzero(condition) if x is ... else elementwise.where(condition, x, y)


def _take(a: Any, indices: Any, axis: int | None = None) -> Any:
    # An empty list would otherwise be of floats.
    listed = creation.asarray(indices, "i64") if fields_of(indices) == [] else _array(indices)
    return manipulation.take(a, listed, axis=axis)


def _accumulate(reducer: str, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    return reductions.cumulative(reducer, array, axis, dtype)


_ADAPTED: dict[str, Callable[..., Any]] = {
    **{name: _total(name) for name in ("sum", "prod", "mean")},
    **{f"{ufunc}.accumulate": partial(_accumulate, name) for ufunc, name in _REDUCERS.items()},
    **{
        f"{ufunc}.reduce": lambda array, axis=0, *, _name=name, **kwargs: NUMPY[_name](
            array, axis, **kwargs
        )
        for ufunc, name in _REDUCERS.items()
    },
    "var": _spread(reductions.var),
    "std": _spread(reductions.std),
    "cumsum": lambda a, axis=None, dtype=None: _along(reductions.cumulative_sum, None)(
        a, axis, dtype=dtype
    ),
    "cumprod": lambda a, axis=None, dtype=None: _along(reductions.cumulative_prod, None)(
        a, axis, dtype=dtype
    ),
    "sort": lambda a, axis=-1: _along(reductions.sort, -1)(a, axis),
    "argsort": lambda a, axis=-1: _along(reductions.argsort, -1)(a, axis),
    # A sort is a partition too, and if only one end of it is kept, it becomes a selection.
    "partition": lambda a, kth, axis=-1: NUMPY["sort"](a, axis),
    "argpartition": lambda a, kth, axis=-1: NUMPY["argsort"](a, axis),
    "count_nonzero": lambda a, axis=None, *, keepdims=False: reductions.count_nonzero(
        a, axis=axis, keepdims=keepdims
    ),
    "diff": lambda a, n=1, axis=-1, prepend=None, append=None: reductions.diff(
        a, n=n, axis=axis, prepend=prepend, append=append
    ),
    "concatenate": lambda arrays, /, axis=0: concat(_joined(arrays), axis=axis),
    "stack": lambda arrays, axis=0: manipulation.stack(_joined(arrays), axis=axis),
    "append": lambda arr, values, axis=None: concat(_joined([arr, values]), axis=axis),
    "hstack": _hstack,
    "vstack": lambda tup: concat(_joined(tup, 2)),
    "transpose": lambda a, axes=None: a.T if axes is None else manipulation.permute_dims(a, axes),
    "swapaxes": _swapaxes,
    "squeeze": _squeeze,
    "ravel": _flat,
    "copy": lambda a: a,
    "flip": lambda m, axis=None: manipulation.flip(m, axis=axis),
    "roll": lambda a, shift, axis=None: manipulation.roll(a, shift, axis=axis),
    "tril": lambda m, k=0: manipulation.tril(m, k=k),
    "triu": lambda m, k=0: manipulation.triu(m, k=k),
    "repeat": lambda a, repeats, axis=None: manipulation.repeat(a, repeats, axis=axis),
    "take": _take,
    "take_along_axis": lambda arr, indices, axis=-1: manipulation.take_along_axis(
        arr, indices, axis=axis
    ),
    "clip": lambda a, a_min=None, a_max=None, *, min=None, max=None: elementwise.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    "round": _round,
    "around": _round,
    "where": _where,
    "flatnonzero": lambda a: matching.nonzero(_flat(a))[0],
    "unique": _unique,
    "searchsorted": lambda a, v, side="left", sorter=None: searching.searchsorted(
        _array(a), v if fields_of(v) is None else _array(v), side=side, sorter=sorter
    ),
    "isin": lambda element, test_elements, *, invert=False: searching.isin(
        element, _array(test_elements), invert=invert
    ),
    "bincount": updates.bincount,
    "linspace": lambda start, stop, num=50, endpoint=True, *, dtype=None: creation.linspace(
        start, stop, num, endpoint=endpoint, dtype=dtype
    ),
    "dot": _dot,
    "tensordot": lambda a, b, axes=2: products.tensordot(a, b, axes=axes),
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: products.diagonal(
        _matrices(a, axis1, axis2), offset=offset
    ),
    "trace": lambda a, offset=0, axis1=0, axis2=1, dtype=None: products.trace(
        _matrices(a, axis1, axis2), offset=offset, dtype=dtype
    ),
    "linalg.norm": _norm,
}


def _checked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def has_effect(keyword: str, value: object) -> bool:
        return keyword not in _NO_EFFECT or not (
            _NO_EFFECT[keyword] is ...
            or (isinstance(value, str | None) and value == _NO_EFFECT[keyword])
        )

    @at_users_line()
    def call(*args: Any, **given: Any) -> Any:
        kwargs = {keyword: value for keyword, value in given.items() if has_effect(keyword, value)}
        signature = inspect.signature(function)
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            shown = (p.name for p in signature.parameters.values() if not p.name.startswith("_"))
            raise error(f"on a tensor, np.{name} takes only ({', '.join(shown)})") from None
        return function(*args, **kwargs)

    return call


def advice_for(name: str, offered: Collection[str]) -> str:
    """What to write in place of a name that `anyshape.ops`, which has those `offered`, lacks."""
    if f"linalg.{name}" in _RENAMED:
        return f"use ops.linalg.{name}"
    if _RENAMED.get(name) in offered:
        return f"the array API standard calls it {_RENAMED[name]}"
    if name in NUMPY:
        return f"np.{name} takes tensors"
    if name in _ELSEWHERE:
        return _ELSEWHERE[name]
    close = " or ".join(difflib.get_close_matches(name, offered, 2, 0.8))
    return (
        f"it has {close}"
        if close
        else "write it with te.compute or te.serial, or use ops.call_packed"
    )


_SAME = {name: function for name, function in OPERATIONS.items() if name not in _MAKERS}
_TABLE = _SAME | {name: OPERATIONS[ours] for name, ours in _RENAMED.items()} | _ADAPTED
NUMPY.update({name: _checked(name, function) for name, function in _TABLE.items()})
