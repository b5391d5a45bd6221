"""Which inputs a kernel may overwrite with its output."""

from __future__ import annotations

from anyshape.analysis.carried import copied_operand
from anyshape.analysis.fusibility import Access, Stage
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, flat_index


def elementwise_inputs(function: te.FuncOp) -> set[int]:
    """The positions of those that a program may overwrite with `into`.

    The function is one stage, which reads them at its own element and outside any reduction. Or
    it is serial, and reads them only to start its one result as a copy.
    """
    if function.serial:
        copied = copied_operand(function) if len(function.outputs) == 1 else None
        return set() if copied is None else {copied}
    inputs, (output,) = function.tensors()
    if te.stages_of([output]) != [output]:
        return set()
    elsewhere = {load.source for load, way in Stage(output).reads if way is not Access.ALIGNED}
    return {
        position
        for position, tensor in enumerate(inputs)
        if tensor not in elsewhere and tensor.dtype is output.dtype
    }


def overwritable_inputs(function: te.FuncOp) -> set[int]:
    """The positions of those that `plan-memory` may overwrite, whatever their shapes.

    Each element is read only for the one that takes its place. A function with a reduction has
    none: its schedule may keep a stage in the output's row.
    """
    if function.serial or len(function.outputs) != 1 or function.reduces:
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
