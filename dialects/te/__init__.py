"""Tensor expressions: what each element of a tensor is, as an expression of its indices."""

# pyright: reportUnusedImport=false

from anyshape.dialects.te.builder import (
    Tensor,
    compute,
    full,
    placeholder,
    reduce,
    source_of,
    stages_of,
)
from anyshape.dialects.te.expr import (
    Binder,
    Call,
    Cast,
    Const,
    Expr,
    Index,
    Load,
    Lookup,
    Reduce,
    When,
    call,
    cast,
    const,
    reduction,
    unwidened,
    widened,
)
from anyshape.dialects.te.inline import definition
from anyshape.dialects.te.ops import TE, Body, ComputeOp, FuncOp, ReturnOp
from anyshape.dialects.te.outline import Outline, outline
from anyshape.dialects.te.packing import Format, Packed
from anyshape.dialects.te.routine import Routine
from anyshape.dialects.te.serial import SerialOp

__all__ = [
    "Call",
    "Cast",
    "ComputeOp",
    "Const",
    "Expr",
    "Index",
    "Load",
    "Lookup",
    "Reduce",
    "Tensor",
    "When",
    "call",
    "cast",
    "compute",
    "const",
    "definition",
    "reduce",
]
"""The stable names, which extensions may rely on."""
