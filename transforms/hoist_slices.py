"""`hoist-slices`: a product computes only the rows that are read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from xdsl.ir import SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.constants import constant_values
from anyshape.analysis.contraction import find_products
from anyshape.analysis.dim_facts import walk_with_facts
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most
from anyshape.dialects.types import Dims, tensor_type
from anyshape.transforms.base import KernelPass, Rewriter
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of

_LONGEST_EPILOGUE = 8
"""How many calls may lie between a product and the slice."""


class HoistSlices(KernelPass):
    """Moves a slice of a product's result to its operands, through any epilogue.

    %y = @matmul(%x, %w) : [n, m]            %last = @slice(%x) : [1, k]
    %z = @slice(%y)      : [1, m]     ->     %z = @matmul(%last, %w) : [1, m]

    A constant is never sliced, since it is packed whole.
    """

    name = "hoist-slices"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        hoister = _Hoister(function, library)
        calls = (op for op in function.walk() if isinstance(op, relax.CallDpsOp))
        windows = {op: found for op in calls if (found := hoister.window_read_by(op))}
        if not windows:
            return
        # A reader with no elements is in bounds wherever its window lies, but a new slice is not.
        inside = [
            op
            for op, facts in walk_with_facts(function)
            if isinstance(op, relax.CallDpsOp) and (window := windows.get(op))
            if facts.proves(at_most(0, window.start))
            and facts.proves(at_most(window.start + window.length, window.extent))
        ]
        for op in inside:
            # An earlier slice may have changed what this one reads.
            if op.parent is not None and hoister.window_read_by(op) == windows[op]:
                hoister.hoist(op, windows[op])


@dataclass(frozen=True)
class _Window:
    """`length` consecutive positions of the `extent` that an axis has."""

    axis: int
    start: Dim
    length: Dim
    extent: Dim

    def shape_in(self, shape: Dims) -> Dims:
        return (*shape[: self.axis], self.length, *shape[self.axis + 1 :])

    def moved(self, at: Dims, by: Dim) -> Dims:
        return (*at[: self.axis], at[self.axis] + by, *at[self.axis + 1 :])


@dataclass(frozen=True)
class _Producer:
    """A call whose rows in a window need only the same rows of some operands."""

    op: relax.CallDpsOp
    stage: te.Tensor
    values: dict[te.Tensor, SSAValue]
    sliced: dict[te.Tensor, _Window]


class _Hoister:
    def __init__(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        self._function, self._library = function, library
        self._pinned = overwritten_values(function)

    @cached_property
    def _constants(self) -> set[SSAValue]:
        return constant_values(self._function, self._library.functions)

    def window_read_by(self, op: relax.CallDpsOp) -> _Window | None:
        """Finds the window, if `op` only copies from one of a product."""
        if not (len(op.args) == 1 and _only_moves(self._library.callee(op))):
            return None
        stage, _ = self._open(op) or (None, None)
        if not (stage and isinstance(stage.body, te.Load)):
            return None
        lengths = dict(zip(stage.axes, stage.shape, strict=True))
        for axis, index in enumerate(stage.body.indices):
            if len(index.axes) > 1:
                continue
            counter = next(iter(index.axes), None)
            start, length = (
                (index - counter.dim, lengths[counter]) if counter else (index, Dim.of(1))
            )
            window = _Window(axis, start, length, te.source_of(stage.body).shape[axis])
            is_part = not start.axes and length != window.extent
            if is_part and self._leads_to_product(op.args[0], window, op, _LONGEST_EPILOGUE):
                return window
        return None

    def hoist(self, op: relax.CallDpsOp, window: _Window) -> None:
        (stage,) = self._library.inline(op, {})
        assert isinstance(stage.body, te.Load)
        emptied: list[relax.CallDpsOp] = []
        rows = self._narrowed(op.args[0], window, op, emptied)
        source = te.placeholder(tensor_type(rows))
        copy = replace(stage, body=source[window.moved(stage.body.indices, -window.start)])
        Rewriter(op).replace(op, self._library.call({source: rows}, copy, op.outputs[0].type))
        for producer in emptied:
            Rewriter(producer).erase(producer)

    def _narrowed(
        self, value: SSAValue, window: _Window, at: relax.CallDpsOp, emptied: list[relax.CallDpsOp]
    ) -> SSAValue:
        """Computes the window of `value` ahead of `at`. It lists the calls that lose their use."""
        producer = self._producer(value, window, at)
        if not (producer and self._leads_to_product(value, window, at, _LONGEST_EPILOGUE)):
            whole = te.placeholder(tensor_type(value))
            shape = window.shape_in(whole.shape)
            part = te.compute(shape, lambda *i: whole[window.moved(i, window.start)], "slice")
            return Rewriter(at).insert(self._library.call({whole: value}, part)).outputs[0]
        emptied.append(producer.op)
        values, parts = dict(producer.values), dict[te.Tensor, te.Tensor]()
        for operand, inner in producer.sliced.items():
            rows = self._narrowed(values[operand], inner, at, emptied)
            parts[operand] = te.placeholder(tensor_type(rows))
            values[parts[operand]] = rows
        stage = producer.stage.rewritten(parts, Dim.of)
        stage = replace(stage, type=stage.type.with_dims(window.shape_in(stage.shape)))
        return Rewriter(at).insert_for(self._library.call(values, stage), value)

    def _leads_to_product(
        self, value: SSAValue, window: _Window, at: relax.CallDpsOp, depth: int
    ) -> bool:
        if not (depth and (producer := self._producer(value, window, at))):
            return False
        assert producer.stage.body is not None
        return bool(find_products(producer.stage.body)) or any(
            self._leads_to_product(producer.values[operand], inner, at, depth - 1)
            for operand, inner in producer.sliced.items()
        )

    def _producer(self, value: SSAValue, window: _Window, at: relax.CallDpsOp) -> _Producer | None:
        op = value.owner
        if not (isinstance(op, relax.CallDpsOp) and value.has_one_use() and op.parent is at.parent):
            return None
        if not (opened := self._open(op)):
            return None
        stage, values = opened
        sliced = _operand_windows(stage, window)
        if not sliced or any(values[operand] in self._constants for operand in sliced):
            return None
        return _Producer(op, stage, values, sliced)

    def _open(self, op: relax.CallDpsOp) -> tuple[te.Tensor, dict[te.Tensor, SSAValue]] | None:
        """Gives the one stage of a call that checks nothing, and the values that it reads."""
        if not self._library.can_replace(op, self._pinned):
            return None
        tensors: dict[SSAValue, te.Tensor] = {}
        (stage,) = self._library.inline(op, tensors)
        if len(te.stages_of([stage])) != 1 or any(node.can_fail for node in stage.nodes):
            return None
        return stage, arguments_of(tensors)


def _only_moves(function: te.FuncOp | None) -> bool:
    """Whether its first stage is a plain load. Asking this costs less than opening a call."""
    first = function and function.block.first_op
    return isinstance(first, te.ComputeOp) and isinstance(first.body.data.expr, te.Load)


def _operand_windows(stage: te.Tensor, window: _Window) -> dict[te.Tensor, _Window] | None:
    """Finds the operands that follow the window's axis. None if its index does anything else."""
    counter = stage.axes[window.axis]
    followed: dict[te.Tensor, set[tuple[int, ...]]] = {}
    for node in stage.nodes:
        if isinstance(node, te.Load):
            axes = tuple(axis for axis, index in enumerate(node.indices) if counter in index.axes)
            source = te.source_of(node)
            if any(
                (node.indices[a], source.shape[a]) != (counter.dim, window.extent) for a in axes
            ):
                return None
            followed.setdefault(source, set()).add(axes)
        elif any(counter in dim.axes for dim in node.dims):
            return None
    windows: dict[te.Tensor, _Window] = {}
    for source, (axes, *others) in followed.items():
        if others or len(axes) > 1:
            return None
        if axes:
            windows[source] = replace(window, axis=axes[0])
    return windows
