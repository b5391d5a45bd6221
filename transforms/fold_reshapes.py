"""`fold-reshapes`: takes reshapes out from between calls that could be one kernel.

A reshape is a view and costs nothing, but no kernel reaches across it. So it is folded into the
indexing of a neighbour, or moved past it, wherever that leaves inner loops free of divisions.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from anyshape.analysis.aliases import overwritten_values
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Apply, Axis, Dim, DimsAttr, product, total
from anyshape.dialects.types import Dims, tensor_type
from anyshape.transforms.base import KernelPass, Rewriter, apply_patterns
from anyshape.transforms.folding import Canonicalize
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of


def reshaped_indices(at: Sequence[Dim], shape: Dims, other: Dims) -> list[Dim]:
    """Where the element `at` of `shape` is in `other`, which has as many elements.

    The shapes are cut wherever their sizes so far agree, so an axis that both have keeps its index.
    """
    own, theirs = (
        list(accumulate(dims, Dim.__mul__, initial=Dim.of(1))) for dims in (shape, other)
    )
    cuts = [(0, 0)]
    cuts += [(own.index(n), theirs.index(n)) for n in dict.fromkeys(own[1:]) if n in theirs]
    indices: list[Dim] = []
    for (first, start), (last, stop) in pairwise([*cuts, (len(shape), len(other))]):
        steps = (i for i in range(first, last) if shape[i] != 1)
        flat = total(at[i] * product(shape[i + 1 : last]) for i in steps)
        for axis in range(start, stop):
            index = flat // product(other[axis + 1 : stop])
            is_outermost = product(other[start:axis]) == 1
            indices.append(index if is_outermost and other[axis] != 1 else index % other[axis])
    return indices


@dataclass
class _Pattern(RewritePattern):
    library: KernelLibrary
    pinned: set[SSAValue]

    def free_call(self, value: SSAValue) -> relax.CallDpsOp | None:
        """The call that gives `value`, if it gives nothing else and may be replaced."""
        op = value.owner
        if isinstance(op, relax.CallDpsOp) and self.library.can_replace(op, self.pinned):
            return op
        return None

    def viewed(self, value: SSAValue) -> SSAValue | None:
        """The result of a call, if `value` is a reshape of one."""
        source = value.owner.inputs[0] if isinstance(value.owner, relax.ReshapeOp) else None
        return source if source and self.free_call(source) else None


class FoldIntoMove(_Pattern):
    """%a = (b, s, c) -> %x[b, s, c + 64];  reshape %a to [B, S, 2, 32]

    becomes

        (b, s, h, d) -> %x[b, s, h * 32 + d + 64]
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.ReshapeOp, rewriter: PatternRewriter) -> None:
        source, shape = op.inputs[0], op.result.type.shape
        call = self.free_call(source)
        if not (call and source.has_one_use() and call.parent is op.parent and 0 not in shape):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (move,) = self.library.inline(call, tensors)
        if not isinstance(move.body, te.Load) or te.source_of(move.body).body is not None:
            return
        view = _in_shape(move, shape)
        # The last two axes may become a matrix product's, whose operands are read in strides.
        if not _divides(view, 2):
            rewriter.replace(op, self.library.call(arguments_of(tensors), view, op.result.type))
            rewriter.erase(call)


@dataclass
class ReadThroughUnitAxes(_Pattern):
    """%a = reshape %x to [n, 1];  (i, j) -> %a[i, 0]   ->   (i, j) -> %x[i]"""

    then: RewritePattern

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        sources = {
            view: source
            for view in op.args
            if (source := self.viewed(view)) and _long_axes(view) == _long_axes(source)
        }
        if not (sources and self.free_call(op.outputs[0])):
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (output,) = self.library.inline(op, tensors)
        behind = {
            tensors[view]: tensors.setdefault(source, te.placeholder(tensor_type(source)))
            for view, source in sources.items()
        }

        def read(load: te.Load) -> te.Expr:
            view = te.source_of(load)
            if view not in behind:
                return te.Load(changed.get(view, view), load.indices)
            indices = (i for i, n in zip(load.indices, view.shape, strict=True) if n != 1)
            return behind[view][[0 if n == 1 else next(indices) for n in behind[view].shape]]

        changed: dict[te.Tensor, te.Tensor] = {}
        for stage in te.stages_of([output]):
            changed[stage] = replace(stage, body=stage.body and stage.body.rewrite(on_load=read))
        call = self.library.call(arguments_of(tensors), changed[output], op.outputs[0].type)
        rewriter.replace(op, call)
        _erase_if_unused(sources)
        self.then.match_and_rewrite(call, Rewriter(call))


@dataclass
class SinkPastElementwise(_Pattern):
    """reshape(%x) + %y   ->   reshape(%x + reshape(%y)), which can be the epilogue of %x."""

    sunk: set[Operation] = field(default_factory=set[Operation])

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        result = tensor_type(op.outputs[0])
        views = [
            view
            for view in op.args
            if (source := self.viewed(view))
            and all(
                use.operation in self.sunk for use in source.uses if use.operation is not view.owner
            )
            and tensor_type(view).shape == result.shape
        ]
        if not (views and self.free_call(op.outputs[0])) or 0 in result.shape:
            return
        tensors: dict[SSAValue, te.Tensor] = {}
        (stage,) = self.library.inline(op, tensors)
        if len(te.stages_of([stage])) > 1 or any(isinstance(n, te.Binder) for n in stage.nodes):
            return
        aligned = {value for value, tensor in tensors.items() if _is_aligned(tensor, stage)}
        view = next((view for view in views if view in aligned), None)
        # Moving it would part it from a call that it can already join.
        if view is None or any(x.has_one_use() and self.free_call(x) for x in aligned):
            return
        shape = tensor_type(self.viewed(view) or view).shape
        moved = {tensors[v]: te.placeholder(tensors[v].type.with_dims(shape)) for v in aligned}
        sunk = _in_shape(stage, shape)
        at = [axis.dim for axis in sunk.axes]
        body = sunk.body and sunk.body.rewrite(
            on_load=lambda x: moved[te.source_of(x)][at] if x.source in moved else x
        )
        if _divides(sunk := replace(sunk, body=body), 1):
            return
        values = arguments_of(tensors)
        values |= {
            moved[tensors[value]]: _reshape(value, shape, rewriter)
            for value in tensors
            if value in aligned
        }
        self.sunk.add(call := self.library.call(values, sunk))
        early = Rewriter(op).insert_for(call, op.outputs[0])
        rewriter.replace(op, [], [_reshape(early, result.shape, rewriter)])
        _erase_if_unused(tensors)


class FoldReshapes(KernelPass):
    """Folds reshapes into the calls around them, so that `fuse-ops` can join those calls."""

    name = "fold-reshapes"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        pinned = overwritten_values(function)
        views = (Canonicalize(relax.ReshapeOp), FoldIntoMove(library, pinned))
        sink = SinkPastElementwise(library, pinned)
        readers = (ReadThroughUnitAxes(library, pinned, sink), sink)
        apply_patterns(function.walk(), *views, *readers)
        apply_patterns(function.walk(), *views)


def _in_shape(stage: te.Tensor, shape: Dims) -> te.Tensor:
    def element(*at: Dim) -> te.Expr:
        assert stage.body is not None
        indices = dict(zip(stage.axes, reshaped_indices(at, shape, stage.shape), strict=True))
        return stage.body.substitute(indices)

    return te.compute(shape, element, stage.name)


def _divides(stage: te.Tensor, innermost: int) -> bool:
    """Whether an index divides one of the stage's last few axes."""
    axes: list[Axis] = [a for a, n in zip(stage.axes, stage.shape, strict=True) if n != 1]
    atoms = (atom for node in stage.nodes for dim in node.dims for atom in dim.walk())
    divided = (atom.args[0] for atom in atoms if isinstance(atom, Apply) and atom.is_infix)
    return any(axis in axes[-innermost:] for dim in divided for axis in dim.axes)


def _is_aligned(source: te.Tensor, stage: te.Tensor) -> bool:
    loads = (node for node in stage.nodes if isinstance(node, te.Load) and node.source is source)
    return source.shape == stage.shape and all(
        index == axis.dim or size == 1
        for load in loads
        for index, axis, size in zip(load.indices, stage.axes, stage.shape, strict=True)
    )


def _long_axes(value: SSAValue) -> list[Dim]:
    return [size for size in tensor_type(value).shape if size != 1]


def _reshape(value: SSAValue, shape: Dims, rewriter: PatternRewriter) -> SSAValue:
    while isinstance(value.owner, relax.ReshapeOp):
        value = value.owner.inputs[0]
    type = tensor_type(value).with_dims(shape)
    if type == value.type:
        return value
    return rewriter.insert(relax.ReshapeOp.of([value], type, shape=DimsAttr(shape))).result


def _erase_if_unused(values: Iterable[SSAValue]) -> None:
    for value in values:
        if isinstance(op := value.owner, relax.ReshapeOp) and op.parent and not value.uses:
            Rewriter(op).erase(op)
