"""The sliding windows of convolution and pooling: pads, strides, dilations and output sizes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypedDict, Unpack

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import (
    Dim,
    DimLike,
    at_most,
    equal,
    flat_index,
    maximum,
    minimum,
    product,
)
from anyshape.dialects.dtypes import DType
from anyshape.library.builder import build
from anyshape.library.checks import not_below, one_of, shaped
from anyshape.library.value import Value

PerAxis: TypeAlias = int | Sequence[int]
"""One number for all spatial axes, or one for each."""


class Sliding(TypedDict, total=False):
    """The keywords of every function that slides a window."""

    stride: PerAxis
    dilation: PerAxis
    padding: int | Sequence[int | tuple[int, int]] | str
    """A pair is the pads before and after an axis. "valid" is 0. "same" and "same_lower" give
    `ceil(size / stride)` windows, and put an odd pad after and before the axis respectively."""


class Transposed(Sliding, total=False):
    output_padding: PerAxis
    output_size: Sequence[DimLike]
    """The spatial sizes of the result, from which the pads then follow."""


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one spatial axis."""

    size: Dim
    """Of the input, without its pads."""
    kernel: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    ceil_mode: bool = False

    @property
    def span(self) -> Dim:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        """The size of the output."""
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        # A last window may hang over the end, but must start before the end of the input itself.
        last_start = minimum(room + self.stride - 1, self.size + self.before - 1)
        return last_start // self.stride + 1

    def position(self, output: Dim, tap: DimLike) -> Dim:
        """The index in the input on which a tap of the kernel falls."""
        return output * self.stride + tap * self.dilation - self.before

    @property
    def overhangs(self) -> bool:
        """Whether a tap may fall beyond the end of the input."""
        return self.after != 0 or (self.ceil_mode and self.stride > 1)

    def padded(self, total: Dim, odd_after: bool) -> Window:
        """The same window with `total` pads, half on each side."""
        total = maximum(total, 0)
        before = total // 2 if odd_after else total - total // 2
        return replace(self, before=before, after=total - before)


def spatial_sizes(shape: Sequence[Dim]) -> Sequence[Dim]:
    """Drops the batch and the channels from an image's shape."""
    if len(shape) < 3:
        raise VerifyException(f"the input has rank {len(shape)}, so it has no spatial axis")
    return shape[2:]


def for_each_axis(what: str, given: PerAxis, rank: int, least: int) -> list[int]:
    """Checks a number for each of `rank` axes, and repeats a single one."""
    numbers = [given] * rank if isinstance(given, int) else given
    if len(numbers) != rank:
        raise VerifyException(f"{what} has {len(numbers)} entries, expected {rank}")
    return [not_below(what, number, least) for number in numbers]


def windows(
    sizes: Sequence[Dim], kernel: Sequence[DimLike], sliding: Sliding, ceil_mode: bool = False
) -> list[Window]:
    """Gives the window along each of the spatial `sizes`. No `count` is negative."""
    padding, found = sliding.get("padding"), list[Window]()
    for axis, window in enumerate(_as_given(sizes, kernel, sliding), 2):
        size, stride = window.size, window.stride
        build.require(at_most(1, window.kernel), f"the kernel is empty along axis {axis}")
        if padding in ("same", "same_lower"):
            window = window.padded(window.span - 1 - (size - 1) % stride, padding == "same")
        else:
            window = replace(window, ceil_mode=ceil_mode)
        reason = f"the kernel is larger than the input along axis {axis}"
        build.require(at_most(0, window.count), reason)
        # Other runtimes demand at least one window, which can keep a later size simple.
        least = 1 if window.ceil_mode else maximum(window.span - window.before - window.after, 1)
        if size.constant is None and (fits := at_most(least, size)) not in build.usual:
            build.usual.append(fits)
        found.append(window)
    return found


def transposed(counts: Sequence[Dim], kernel: Sequence[DimLike], given: Transposed) -> list[Window]:
    """Gives the windows that take `counts` steps. Their `size` is a transposed op's output."""
    rank, padding, found = len(counts), given.get("padding"), list[Window]()
    extra = for_each_axis("output_padding", given.get("output_padding", 0), rank, least=0)
    output_size = given.get("output_size", ())
    if len(output_size) not in (0, rank):
        raise VerifyException(f"the output's size has {len(output_size)} entries, expected {rank}")
    for axis, window in enumerate(_as_given(counts, kernel, given)):
        full = (counts[axis] - 1) * window.stride + window.span + extra[axis]
        size = full - window.before - window.after
        if output_size or padding in ("same", "same_lower"):
            size = Dim.of(output_size[axis]) if output_size else counts[axis] * window.stride
            window = window.padded(full - size, padding == "same")
        build.require(at_most(0, size), f"the output has a negative size on axis {axis + 2}")
        found.append(replace(window, size=size))
    return found


def _as_given(sizes: Sequence[Dim], kernel: Sequence[DimLike], sliding: Sliding) -> list[Window]:
    """Checks the keywords, and makes windows of them. A padding by name is left at 0."""
    rank, padding = len(sizes), sliding.get("padding", 0)
    if len(kernel) != rank:
        raise VerifyException(f"the kernel has {len(kernel)} axes, the input {rank} spatial ones")
    strides = for_each_axis("strides", sliding.get("stride", 1), rank, least=1)
    dilations = for_each_axis("dilations", sliding.get("dilation", 1), rank, least=1)
    if isinstance(padding, str):
        one_of("padding", padding, ("valid", "same", "same_lower"))
        padding = 0
    pads = [padding] * rank if isinstance(padding, int) else padding
    befores, afters = (
        for_each_axis("pads", [p if isinstance(p, int) else p[side] for p in pads], rank, least=0)
        for side in (0, 1)
    )
    dims = map(Dim.of, befores), map(Dim.of, afters)
    return list(map(Window, sizes, map(Dim.of, kernel), strides, dilations, *dims))


def col2im(
    columns: Value, sizes: Sequence[Dim], kernel: Sequence[Dim], **sliding: Unpack[Sliding]
) -> Value:
    """Sums the windows in `[batch, channels * taps, windows]` into images of the given `sizes`."""
    found, taps = windows(sizes, kernel, sliding), product(kernel)
    counts = [window.count for window in found]
    x = shaped("the input", columns, [None, None, product(counts)])
    build.require(equal(x.shape[1] % taps, 0), "the input's channels are not whole blocks")

    # Each pixel sums the taps that fall on it, so that no two threads write to one place.
    def pixel(n: Dim, c: Dim, *at: Dim) -> te.Expr:
        def term(*tap: Dim) -> te.Expr:
            starts = [i - w.position(Dim.of(0), k) for w, i, k in zip(found, at, tap, strict=True)]
            outputs = [start // w.stride for w, start in zip(found, starts, strict=True)]
            value = x[n, c * taps + flat_index(tap, kernel), flat_index(outputs, counts)]
            for window, start, output in zip(found, starts, outputs, strict=True):
                fits = at_most(0, start), at_most(output + 1, window.count)
                for condition in (equal(start % window.stride, 0), *fits):
                    value = te.When(condition, value, te.const(0, x.dtype))
            return value

        return te.reduce("any" if x.dtype is DType.i1 else "sum", kernel, term)

    return build.compute("col2im", te.compute([x.shape[0], x.shape[1] // taps, *sizes], pixel))
