"""Functions that put a filler around or among elements. Each is an index expression, and fuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import (
    Dim,
    DimLike,
    DimSpec,
    at_most,
    format_dims,
    maximum,
    minimum,
    total,
)
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axes, normalized_axis
from anyshape.dialects.te import call
from anyshape.library.axes import Integers, as_vector, per_axis
from anyshape.library.builder import build
from anyshape.library.checks import one_of, shaped
from anyshape.library.scalars import real
from anyshape.library.value import Value, fixed, scalar

_MODES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "edge": lambda i, size: minimum(maximum(i, 0), size - 1),
    "reflect": lambda i, size: minimum(maximum(i, -i), 2 * size - 2 - maximum(i, -i)),
    "wrap": lambda i, size: i % maximum(size, 1),
}
"""Which element of a long enough axis stands at an index, inside it or outside."""


def pad(
    x: Value,
    before: Integers,
    after: Integers,
    axes: Integers | None = None,
    mode: str = "constant",
    value: Value | None = None,
) -> Value:
    """Pads `axes`, or all axes, with `value` or 0, or by the modes "edge", "reflect" and "wrap".

    A negative width crops.
    """
    one_of("the mode", mode, ("constant", *_MODES))
    rank, before, after = len(x.shape), as_vector(before), as_vector(after)
    axes = as_vector(range(rank) if axes is None else axes)
    befores, afters = per_axis(rank, axes, before), per_axis(rank, axes, after)
    if all(width == 0 for width in (*befores, *afters)):
        return x
    source = build.tensor(x)
    shape = [total(parts) for parts in zip(befores, source.shape, afters, strict=True)]
    for size in shape:
        build.require(at_most(0, size), f"the pads crop more than {format_dims(source.shape)} has")
    if not (before.is_known and after.is_known and axes.is_known):
        # Nothing can be proved of these sums, and their product would have hundreds of terms.
        shape = build.named(shape)
    if mode == "constant":
        element = _with_constant(source, befores, afters, value or scalar(0, x.dtype))
    else:
        element = _with_own_elements(source, befores, afters, mode)
    return build.compute("pad", te.compute(shape, element))


def _with_constant(
    x: te.Tensor, befores: list[Dim], afters: list[Dim], value: Value
) -> Callable[..., te.Expr]:
    filler = te.cast(build.element(value, "the constant value"), x.dtype)

    def element(*at: Dim) -> te.Expr:
        inside = [index - before for index, before in zip(at, befores, strict=True)]
        result = x[inside]
        for axis, index in reversed(list(enumerate(inside))):
            if afters[axis].interval()[1] > 0:
                result = te.When(at_most(index + 1, x.shape[axis]), result, filler)
            if befores[axis].interval()[1] > 0:
                result = te.When(at_most(0, index), result, filler)
        return result

    return element


def _with_own_elements(
    x: te.Tensor, befores: list[Dim], afters: list[Dim], mode: str
) -> Callable[..., te.Expr]:
    """Crops first, and then repeats what is left."""
    stands_at = _MODES[mode]
    is_plain = [maximum(*pads).interval()[1] <= 0 for pads in zip(befores, afters, strict=True)]
    parts: list[Dim] = []
    for before, size, after in zip(befores, x.shape, afters, strict=True):
        left = maximum(minimum(before, 0) + size + minimum(after, 0), 0)
        needed = maximum(before, after, 0) + 1 if mode == "reflect" else 1
        shortfall = maximum(minimum(before + size + after, needed - left), 0)
        parts += maximum(before, 0), maximum(-before, 0), left, shortfall
    if fixed([*befores, *afters]) is None:
        parts = build.named(parts)
    added, cropped, kept, shortfalls = (parts[start::4] for start in range(4))
    reason = f"there is too little in {format_dims(x.shape)} to pad with"
    for shortfall in shortfalls:
        build.require(at_most(shortfall, 0), reason)

    def element(*at: Dim) -> te.Expr:
        offsets = [index - start for index, start in zip(at, added, strict=True)]
        *row, column = (
            cropped[axis] + (offset if is_plain[axis] else stands_at(offset, kept[axis]))
            for axis, offset in enumerate(offsets)
        )
        anywhere, inside = x[*row, column], x[*row, cropped[-1] + offsets[-1]]
        if is_plain[-1]:
            return inside
        # The inside of a row is read as a run.
        value = te.When(at_most(offsets[-1] + 1, kept[-1]), inside, anywhere)
        return te.When(at_most(0, offsets[-1]), value, anywhere)

    return element


def center_crop_pad(x: Value, sizes: Sequence[DimLike], axes: Sequence[int]) -> Value:
    """Crops `axes` to `sizes` about their centres, or pads them with zeros."""
    axes = normalized_axes(axes, len(x.shape))
    growths = [size - x.shape[axis] for size, axis in zip(sizes, axes, strict=True)]
    before = [maximum(growth, 0) // 2 - maximum(-growth, 0) // 2 for growth in growths]
    return pad(x, before, [a - b for a, b in zip(growths, before, strict=True)], axes)


def triangle(x: Value, k: Value | DimSpec | None = None, *, upper: bool = True) -> Value:
    """Keeps the upper or lower triangle of each matrix, from diagonal `k`, and zeroes the rest."""
    source = build.tensor(x)
    if len(x.shape) < 2:
        raise VerifyException(f"{format_dims(x.shape)} is not a matrix, or a batch of them")
    limit = build.element(k, "k") if isinstance(k, Value) else real(Dim.of(k or 0), DType.i64)

    def element(*at: Dim) -> te.Expr:
        sides = te.cast(limit, DType.i64), te.Index(at[-1] - at[-2])
        return call("select", call("le", *(sides if upper else sides[::-1])), source[at], 0)

    return build.compute("triangle", te.compute(source.shape, element))


def one_hot(indices: Value, depth: Dim, values: Value, axis: int = -1, wraps: bool = True) -> Value:
    """Adds an axis of size `depth` that holds `values[1]` at each index, and `values[0]` elsewhere.

    If it `wraps`, a negative index counts from the end.
    """
    axis = normalized_axis(axis, len(indices.shape) + 1)
    listed, pair = build.tensor(indices), shaped("values", values, [2])

    def element(*at: Dim) -> te.Expr:
        index = te.cast(listed[*at[:axis], *at[axis + 1 :]], DType.i64)
        is_hot = call("eq", index, te.Index(at[axis]))
        if wraps and listed.dtype.kind != "u":
            is_hot = call("or", is_hot, call("eq", index, te.Index(at[axis] - depth)))
        return call("select", is_hot, pair[1], pair[0])

    shape = (*listed.shape[:axis], depth, *listed.shape[axis:])
    return build.compute("one_hot", te.compute(shape, element))
