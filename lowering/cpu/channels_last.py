"""`channels-last`: images are stored with their channels innermost, from layer to layer.

Then a window's elements are runs in memory, which a convolution reads in place as the rows of a
matrix. A convolution starts the layout, and whatever reads such an image passes it on: elementwise
work, pooling, padding and concatenation alike, for only the indices of its loads are looked at.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from xdsl.ir import Block, SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.contraction import Loops, Products, find_products, sum_over
from anyshape.analysis.fusibility import Stage, plan_kernel
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis
from anyshape.dialects.te.inline import inlined
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.lowering.cpu.padded_copy import padded_copy
from anyshape.lowering.cpu.sliding import find_sliding
from anyshape.lowering.elements.nest import Nest
from anyshape.transforms.base import KernelPass, Rewriter
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall, opened_calls, with_products

_T = TypeVar("_T")
_FEW_CHANNELS = 8
_FEWEST_CHANNELS = 4
_FEW_GATHERS = 4


def _moved(items: Sequence[_T], position: int) -> tuple[_T, ...]:
    return (*items[:position], *items[position + 1 :], items[position])


def _moved_type(type: TensorType, position: int) -> TensorType:
    return type.with_dims(_moved(type.shape, position))


def _is_innermost(tensor: te.Tensor, position: int) -> bool:
    return tensor.shape[position] == 1 or all(n == 1 for n in tensor.shape[position + 1 :])


@dataclass(frozen=True)
class _Moved:
    """A tensor's elements, with its axis at `position` moved to the end."""

    tensor: te.Tensor
    position: int | None
    """None for a stage that keeps its layout, and only reads its sources in theirs."""


class _Layouts:
    """Adds a layout to `layouts` for each stage of a call, from those of the stages it reads."""

    def __init__(self, call: OpenedCall, layouts: dict[te.Tensor, _Moved]) -> None:
        self.call, self.layouts = call, layouts
        self.copies: dict[te.Tensor, tuple[te.Tensor, int]] = {}
        """The placeholders that stand for an argument in a layout that it does not have yet."""
        self.padded: dict[te.Tensor, te.Tensor] = {}
        """The placeholders that stand for such a copy with padding, and how each is computed."""
        self.stays = False
        """Whether the call is faster in the layout that it has."""
        stages = te.stages_of([call.output])
        self._reduces = any(isinstance(x, te.Reduce) for stage in stages for x in stage.nodes)
        for stage in stages:
            new = self._convolution(stage) or self._sampler(stage) or self._follower(stage)
            if new is not None:
                self.layouts[stage] = new

    def _convolution(self, stage: te.Tensor) -> _Moved | None:
        """A sum of products of an image and weights, which depend on one axis of the result."""
        assert stage.body is not None
        if len(stage.axes) < 3 or (found := find_products(stage.body)) is None:
            return None
        own = {axis for axis, n in zip(stage.axes, stage.shape, strict=True) if n != 1}
        depth, is_fixed = dict(found.depth).keys(), self.call.is_fixed
        # The weights vary with fewer of the result's axes, or else are fixed, or do not slide.
        weights, image = sorted(
            (found.left, found.right),
            key=lambda side: (len(side.axes & own), not is_fixed(side), _slides(side, depth)),
        )
        if len(filters := weights.axes & own) > 1:
            return None
        position = next(map(stage.axes.index, filters), None)
        moves = position is not None and not _is_innermost(stage, position)
        is_image = any(te.source_of(load) in self.layouts for load in image.loads)
        if not (_slides(image, depth) or (moves and (is_image or is_fixed(weights)))):
            return None

        if self._suits_rows(stage, image):
            self.stays = True
            return None
        image = inlined(image, stage)
        # The image's channels are its last index that moves with the sum or the filter alone.
        inner = depth | filters
        for load in image.loads if filters else ():
            channels = (i for i, x in enumerate(load.indices) if x.axes and inner >= set(x.axes))
            self._ask_for(te.source_of(load), max(channels, default=None))
        if not moves and self._reread(image) is image:
            return None
        # Where the image depends on the filter there is no matrix of weights to pack.
        for load in weights.loads if filters <= image.axes else ():
            self._ask_for(te.source_of(load), _position_of(filters, load))
        loops = (*zip(stage.axes, stage.shape, strict=True), *found.depth)
        image = self._padded(self._reread(image), loops)
        product = _in_memory_order(image, self._reread(weights), found.depth)
        body = self._reread(stage.body).replaced(self._reread(found.sum), product)
        return self._stage(stage, body, position)

    def _padded(self, image: te.Expr, loops: Loops) -> te.Expr:
        """Has an image of few channels padded as it is copied, so all windows are read in place."""
        copy = te.source_of(image.loads[0]) if image.loads else None
        if copy not in self.copies or copy.shape[-1].interval()[1] > _FEWEST_CHANNELS:
            return image
        if (found := padded_copy(image, _transposed(*self.copies[copy]), loops)) is None:
            return image
        padded, at = found
        self.padded[result := te.placeholder(padded.type)] = padded
        return result[at]

    def _suits_rows(self, stage: te.Tensor, image: te.Expr) -> bool:
        """Whether a convolution has so few filters in a group that vectors run along its rows."""
        if not stage.dtype.is_float or (found := find_sliding(Nest.of(stage, None))) is None:
            return False
        sources = (te.source_of(load) for load in inlined(image, stage).loads)
        moved = [self.layouts[x].tensor for x in sources if x in self.layouts]
        # A depthwise one is as fast along the channels, if they fill the lanes.
        is_depthwise = found.filters == 1 and not found.channels
        return not (is_depthwise and any(x.shape[-1].interval()[1] >= _FEW_CHANNELS for x in moved))

    def _sampler(self, stage: te.Tensor) -> _Moved | None:
        """A stage that blends pixels at computed places, which are the same for all channels."""
        assert stage.body is not None
        if (found := _sampled_channels(stage)) is None:
            return None
        channel, loads = found
        for load in loads:
            self._ask_for(te.source_of(load), _position_of({channel}, load))
        return self._stage(stage, self._reread(stage.body), stage.axes.index(channel))

    def _follower(self, stage: te.Tensor) -> _Moved | None:
        """The axis by which it steps through an image's channels becomes its own innermost."""
        assert stage.body is not None
        loads = stage.body.loads
        if self.layouts.keys().isdisjoint(stage.sources):
            return None
        positions = (self._channel_position(stage, load) for load in loads)
        position = next((item for item in positions if item is not None), None)
        if Stage(stage).contracts:
            position = None
        # Beside a reduction, an operand in another layout would be gathered.
        if position is not None and self._reduces:
            for load in loads:
                self._ask_for(te.source_of(load), _position_of({stage.axes[position]}, load))
        return self._stage(stage, self._reread(stage.body), position)

    def _channel_position(self, stage: te.Tensor, load: te.Load) -> int | None:
        layout = self.layouts.get(te.source_of(load))
        if layout is None or layout.position is None:
            return None
        *others, channel = _moved(load.indices, layout.position)
        only_there = set(channel.axes).difference(*(index.axes for index in others))
        if not only_there.issubset(stage.axes):
            return None
        return max(map(stage.axes.index, only_there), default=None)

    def _ask_for(self, source: te.Tensor, position: int | None) -> None:
        """Has an argument copied with that axis last, unless it has a layout already."""
        if position is None or source.body or source in self.layouts:
            return
        if not _is_innermost(source, position):
            copy = te.placeholder(_moved_type(source.type, position))
            self.copies[copy], self.layouts[source] = (source, position), _Moved(copy, position)

    def _reread(self, expr: te.Expr) -> te.Expr:
        def reread(load: te.Load) -> te.Expr:
            if (layout := self.layouts.get(te.source_of(load))) is None:
                return load
            at = load.indices if layout.position is None else _moved(load.indices, layout.position)
            return te.Load(layout.tensor, at)

        return expr.rewrite(on_load=reread)

    def _stage(self, stage: te.Tensor, body: te.Expr, position: int | None) -> _Moved:
        if position is None or _is_innermost(stage, position):
            return _Moved(replace(stage, body=body), None)
        type, axes = _moved_type(stage.type, position), _moved(stage.axes, position)
        return _Moved(te.Tensor(type, stage.name, axes, body), position)


def _transposed(source: te.Tensor, position: int) -> te.Tensor:
    return te.compute(
        _moved(source.shape, position),
        lambda *at: source[*at[:position], at[-1], *at[position:-1]],
        "channels_last",
    )


def _position_of(axes: Set[Axis], load: te.Load) -> int | None:
    return next((i for i, index in enumerate(load.indices) if axes & set(index.axes)), None)


def _sampled_channels(stage: te.Tensor) -> tuple[Axis, list[te.Load]] | None:
    """Finds an axis along which many gathers would be runs, if it were innermost, and those."""
    lookups = [node for node in stage.nodes if isinstance(node, te.Lookup)]
    # Places that follow one axis each, as in a resize, are read a row at a time.
    if sum(len(lookup.position.axes) > 1 for lookup in lookups) < _FEW_GATHERS:
        return None
    places = {lookup.axis.dim for lookup in lookups}
    loads = [x for x in stage.nodes if isinstance(x, te.Load) and places & {*x.indices[-1:]}]
    if not loads or any(te.source_of(load).body for load in loads):
        return None
    moving = {axis for lookup in lookups for axis in lookup.position.axes}
    for axis, extent in reversed(list(zip(stage.axes, stage.shape, strict=True))[1:-1]):
        is_shared = axis not in moving and all(axis.dim in load.indices for load in loads)
        if is_shared and (extent.constant or 0) >= _FEW_CHANNELS:
            return axis, loads
    return None


def _slides(operand: te.Expr, depth: Set[Axis]) -> bool:
    """Whether it reads windows: an index moves both with the result's and with the sum's."""
    indices = (set(index.axes) for load in operand.loads for index in load.indices)
    return any(axes & depth and axes - depth for axes in indices)


def _in_memory_order(image: te.Expr, weights: te.Expr, depth: Loops) -> te.Expr:
    """The sum of their products, with its loops nested as the image's axes are."""
    indices = [index for load in image.loads for index in load.indices]
    order = {axis: position for position, index in enumerate(indices) for axis in index.axes}
    return sum_over(tuple(sorted(depth, key=lambda loop: order.get(loop[0], 0))), image * weights)


class _Function:
    """Each call in a new layout is followed by a transposition back, which later calls skip."""

    def __init__(self) -> None:
        self.stored: dict[SSAValue, tuple[SSAValue, int]] = {}
        """For each transposition back, the value that it reads and the axis that was moved."""
        self.copies: dict[tuple[SSAValue, int, Block | None], SSAValue] = {}

    def rewrite(self, call: OpenedCall) -> None:
        layouts: dict[te.Tensor, _Moved] = {}
        for tensor, value in list(call.values.items()):
            if value in self.stored:
                moved, axis = self.stored[value]
                layouts[tensor] = _Moved(call.placeholder(moved), axis)
        chosen = _Layouts(call, layouts)
        new = None if chosen.stays else layouts.get(call.output)
        # A kernel that needs its rows as they are, such as a softmax over the width, keeps them.
        if new is None or plan_kernel([Stage(s) for s in te.stages_of([new.tensor])]) is None:
            return
        for copy, (source, position) in chosen.copies.items():
            call.values[copy] = self._copy(call, source, position)
        for copy, padded in chosen.padded.items():
            call.values[copy] = call.values[call.emit(padded)]
        if (position := new.position) is None:
            call.replace(new.tensor)
            return
        type = tensor_type(call.op.outputs[0])
        image = call.emit(
            new.tensor, call.op.outputs[0].name_hint or "", _moved_type(type, position)
        )
        back = te.compute(type.shape, lambda *at: image[_moved(at, position)], "channels_first")
        self.stored[call.replace(back)] = call.values[image], position

    def _copy(self, call: OpenedCall, source: te.Tensor, position: int) -> SSAValue:
        if (key := (call.values[source], position, call.op.parent)) not in self.copies:
            self.copies[key] = call.values[call.emit(_transposed(source, position))]
        return self.copies[key]


@dataclass(frozen=True)
class ChannelsLast(KernelPass):
    """Only the ends of a network are transposed.

    %y[n, o, i] = sum(c, k, %x[n, c, i + k] * %w[o, c, k])     %t[n, i, c] = %x[n, c, i]
    %z[n, o, i] = max(k in 2, %y[n, o, i * 2 + k])         ->  %y[n, i, o] = sum(k, c, ...)
                                                               %u[n, i, o] = max(k in 2, ...)
                                                               %z[n, o, i] = %u[n, i, o]
    """

    name = "channels-last"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        state, pinned = _Function(), overwritten_values(function)
        may_convolve, samples = with_products(_may_convolve), cache(_may_sample)

        def is_wanted(op: relax.CallDpsOp, callee: te.FuncOp) -> bool:
            may_change = (
                may_convolve(op, callee)
                or samples(callee)
                or not state.stored.keys().isdisjoint(op.args)
            )
            return may_change and pinned.isdisjoint((*op.args, *op.outputs))

        for call in opened_calls(function, library, is_wanted):
            state.rewrite(call)
        for value in state.stored:
            if not value.uses and isinstance(op := value.owner, relax.CallDpsOp):
                Rewriter(op).erase(op)


def _may_convolve(axes: Sequence[Axis], found: Products) -> bool:
    """Not a plain matrix product, which has an operand that moves with the last axis alone."""
    sides, depth = (found.left, found.right), dict(found.depth).keys()
    last = frozenset(axes[-1:])
    is_plain = any(side.axes - depth == last for side in sides) and len(depth) == 1
    return len(axes) >= 3 and not is_plain


def _may_sample(callee: te.FuncOp) -> bool:
    bodies = (op.body.data.expr for op in callee.block.ops if isinstance(op, te.ComputeOp))
    return any(
        sum(isinstance(x, te.Lookup) for x in body.walk()) >= _FEW_GATHERS for body in bodies
    )
