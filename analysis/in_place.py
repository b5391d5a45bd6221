"""Which inputs a kernel may overwrite with its output."""

from __future__ import annotations

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, flat_index


def overwritable_inputs(function: te.FuncOp) -> set[int]:
    """The positions of those whose elements are each read only for the one that takes their place.

    A function with a reduction has none: its schedule may keep partial results in the output.
    """
    if function.serial or len(function.outputs) != 1:
        return set()
    nodes = (
        node
        for op in function.block.ops
        if isinstance(op, te.ComputeOp)
        for node in op.body.data.expr.walk()
    )
    if any(isinstance(node, te.Binder) and not isinstance(node, te.Lookup) for node in nodes):
        return set()

    inputs, (output,) = function.tensors()
    read_elsewhere: set[te.Tensor] = set()
    for stage in reversed(te.stages_of([output])):
        domain = zip(stage.axes, stage.shape, strict=True)
        ones = {axis: Dim.of(0) for axis, extent in domain if extent == 1}
        own = flat_index([axis.dim for axis in stage.axes], stage.shape).substitute(ones)
        for load in (node for node in stage.nodes if isinstance(node, te.Load)):
            source = te.source_of(load)
            read = flat_index(load.indices, source.shape).substitute(ones)
            if stage in read_elsewhere or read != own:
                read_elsewhere.add(source)
    return {
        position
        for position, tensor in enumerate(inputs)
        if tensor not in read_elsewhere and tensor.dtype.size == output.dtype.size
    }
