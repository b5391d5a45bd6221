"""Makes an ONNX decoder give the logits of its last position alone."""

from __future__ import annotations

from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter

import anyshape
from anyshape import ir


def with_last_logits(path: Path, dims: dict[str, int]) -> ModuleOp:
    """Reads a model whose first output is `[batch, positions, vocabulary]`, and slices that.

    `hoist-slices` then moves the slice through the final product, which is the model's largest.
    """
    module = anyshape.lower(path, stop_at="relax", dims=dims)
    functions = (op for op in module.ops if isinstance(op, ir.relax.FuncOp))
    entry = next(function for function in functions if function.sym_visibility is None)
    end = entry.block.last_op
    assert end is not None
    if len(end.operands) == 1:
        raise anyshape.CompileError(
            f"{path} gives no cache, so it is not a decoder that can be used here; with optimum,"
            " export one with --task text-generation-with-past"
        )
    with ir.PatternBuilder(end, PatternRewriter(end)) as b:
        logits = b.value(end.operands[0])
        if logits.type.rank != 3:
            raise anyshape.CompileError(f"{path}: its first output is not a decoder's logits")
        count = logits.shape[1]
        b.require(ir.at_most(1, count), "there are no tokens")
        end.operands[0] = b.ssa(b.slice(logits, 1, count - 1, count, 1))
    entry.set_signature(list(end.operand_types))
    return module
