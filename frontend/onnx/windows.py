"""The sliding windows of convolution and pooling: pads, strides, dilations and output sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, DimLike, at_most, maximum, minimum
from anyshape.frontend.onnx.arguments import choice, integers
from anyshape.frontend.onnx.node import Node
from anyshape.library.builder import build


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
    def room(self) -> Dim:
        """How far the kernel can move within the padded input."""
        return self.size + self.before + self.after - self.span

    @property
    def count(self) -> Dim:
        """The size of the output."""
        if not self.ceil_mode:
            return self.room // self.stride + 1
        # A last window may hang over the end, but must start before the end of the input itself.
        last_start = minimum(self.room + self.stride - 1, self.size + self.before - 1)
        return last_start // self.stride + 1

    def position(self, output: Dim, tap: DimLike) -> Dim:
        """Where in the input a tap of the kernel falls."""
        return output * self.stride + tap * self.dilation - self.before

    @property
    def overhangs(self) -> bool:
        """Whether a tap may fall beyond the end of the input."""
        return self.after != 0 or (self.ceil_mode and self.stride > 1)


def spatial_sizes(shape: Sequence[Dim]) -> Sequence[Dim]:
    """Those after the batch and the channels."""
    if len(shape) < 3:
        raise VerifyException(f"the input has rank {len(shape)}, so it has no spatial axis")
    return shape[2:]


def windows(node: Node, sizes: Sequence[Dim], kernel: Sequence[DimLike]) -> list[Window]:
    """One for each of the spatial `sizes`, by the node's attributes. No `count` is negative."""
    rank = len(sizes)
    if len(kernel) != rank:
        raise VerifyException(f"the kernel has {len(kernel)} axes, the input {rank} spatial ones")
    strides, dilations = (integers(node, name, rank, least=1) for name in ("strides", "dilations"))
    pads, mode = integers(node, "pads", 2 * rank, least=0), auto_pad(node)
    # A SAME padding gives `ceil(size / stride)` windows with or without it.
    ceil_mode = bool(node.attributes.get("ceil_mode")) and mode in ("NOTSET", "VALID")
    found: list[Window] = []
    for axis, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        taps = Dim.of(kernel[axis])
        build.require(at_most(1, taps), f"the kernel is empty along axis {axis + 2}")
        before, after = Dim.of(pads[axis]), Dim.of(pads[rank + axis])
        if mode == "VALID":
            before = after = Dim.of(0)
        elif mode != "NOTSET":
            needed = (taps - 1) * dilation - (size - 1) % stride
            before, after = split_padding(maximum(needed, 0), mode)
        window = Window(size, taps, stride, dilation, before, after, ceil_mode)
        build.require(
            at_most(0, window.count), f"the kernel is larger than the input along axis {axis + 2}"
        )
        # Other runtimes demand at least one window, which can keep a later size simple.
        least = 1 if ceil_mode else maximum(window.span - before - after, 1)
        if size.constant is None and (fits := at_most(least, size)) not in build.usual:
            build.usual.append(fits)
        found.append(window)
    return found


def auto_pad(node: Node) -> str:
    return choice(node, "auto_pad", ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "NOTSET")


def split_padding(total: Dim, mode: str) -> tuple[Dim, Dim]:
    """The pads before and after. An odd one goes after for SAME_UPPER, and before otherwise."""
    half = total // 2
    return (half, total - half) if mode == "SAME_UPPER" else (total - half, half)


def padded_load(
    x: te.Tensor, leading: Sequence[Dim], taps: Iterable[tuple[Window, Dim]], fill: te.Expr
) -> te.Expr:
    """`x` at `leading` and a position for each window, or `fill` where that is in a pad."""
    pairs = list(taps)
    return unless_padding(pairs, x[*leading, *(position for _, position in pairs)], fill)


def unless_padding(taps: Iterable[tuple[Window, Dim]], element: te.Expr, fill: te.Expr) -> te.Expr:
    for window, position in reversed(list(taps)):
        if window.overhangs:
            element = te.When(at_most(position + 1, window.size), element, fill)
        if window.before != 0:
            element = te.When(at_most(0, position), element, fill)
    return element
