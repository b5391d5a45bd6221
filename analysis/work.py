"""How much a `te` function computes and moves, in terms of its sizes."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from anyshape.analysis.write_sets import parameters_of
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, minimum, total
from anyshape.dialects.graphs import post_order
from anyshape.dialects.types import tensor_type


@dataclass(frozen=True)
class Work:
    operations: Dim
    """One for each primitive on an element, however costly, and one for each step of a reduction.
    So a matrix product has 2 m n k. Those of a serial function depend on values, and count as 0."""
    bytes: Dim
    """Each element that is read or written counts once."""


def work_of(function: te.FuncOp) -> Work:
    if function.serial:
        return Work(Dim.of(0), total(tensor_type(x).nbytes for x in parameters_of(function)))
    inputs, outputs = function.tensors()
    operations: list[Dim] = []
    reads: dict[te.Tensor, list[Dim]] = defaultdict(list)
    for stage in te.stages_of(outputs):
        for node, times in _evaluations(stage):
            if isinstance(node, te.Load):
                reads[te.source_of(node)].append(times)
            elif isinstance(node, te.Call):
                operations.append(times)
            elif isinstance(node, te.Reduce) and not isinstance(node.body, te.Reduce):
                operations.append(times * _extent(node))
    # A gather or a slice reads only a part of its input.
    read = (minimum(t.type.count, total(reads[t])) * t.dtype.size for t in inputs)
    written = (tensor.type.nbytes for tensor in outputs)
    return Work(total(operations), total((*read, *written)))


def _evaluations(stage: te.Tensor) -> list[tuple[te.Expr, Dim]]:
    """Lists each node of a stage with how often it is evaluated."""
    assert stage.body is not None

    def operands(evaluation: tuple[te.Expr, Dim]) -> list[tuple[te.Expr, Dim]]:
        node, times = evaluation
        inner = times * _extent(node) if isinstance(node, te.Reduce) else times
        return [(child, inner) for child in node.children]

    return post_order([(stage.body, stage.type.count)], operands)


def _extent(reduction: te.Reduce) -> Dim:
    """Gives a reduction's extent, or if that varies, its extent at the first element."""
    return reduction.extent.substitute(dict.fromkeys(reduction.extent.axes, Dim.of(0)))
