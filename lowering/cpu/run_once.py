"""The schedule for small copies that only the initializer makes: plain loops, on one thread.

Vectors and threads would take longer to compile than they could save in the one run.
"""

from __future__ import annotations

import math
from collections import Counter
from contextlib import ExitStack

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from anyshape.dialects import kernel, relax, te
from anyshape.dialects.function import functions
from anyshape.dialects.types import tensor_type
from anyshape.lowering.elements.evaluate import Evaluator
from anyshape.lowering.elements.indexing import Point

_MOST_ELEMENTS = 1 << 20
"""A kernel's calls together then take a few milliseconds."""
_MOVES = te.Load, te.Packed, te.When, te.Const


def small_initial_kernels(module: ModuleOp) -> set[str]:
    """Finds the kernels that write few elements in all, and only in the initializer's own block."""
    elements, others = Counter[str](), set[str]()
    for function in functions(module, relax.FuncOp).values():
        for op in function.walk():
            if type(op) is kernel.CallOp:
                name = op.callee.string_value()
                runs_once = function.initializer and op.parent is function.block
                if runs_once and all(counts := [_fixed_count(value) for value in op.tensors]):
                    elements[name] += max(counts, default=0)
                else:
                    others.add(name)
    return {name for name, count in elements.items() if count <= _MOST_ELEMENTS} - others


def _fixed_count(tensor: SSAValue) -> int:
    """Gives its elements, or 0 if its shape is not fixed."""
    dims = tensor_type(tensor).dims
    return 0 if dims is None else math.prod(dim.constant or 0 for dim in dims)


def only_moves(output: te.Tensor) -> bool:
    """Whether it computes nothing, so that every schedule gives the same bits."""
    return all(isinstance(node, _MOVES) for x in te.stages_of([output]) for node in x.nodes)


def schedule_plainly(evaluator: Evaluator, point: Point) -> None:
    with ExitStack() as loops:
        for axis, extent in evaluator.nest.axes:
            loop = loops.enter_context(evaluator.builder.loop("i", 0, point.index(extent)))
            point = point.at(axis, loop.index)
        evaluator.write(evaluator.nest.body, point)
