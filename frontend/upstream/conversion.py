"""`convert-linalg-to-relax`: takes functions in MLIR's own dialects to relax and te."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from anyshape.dialects.diagnostics import verify


class ConvertLinalgToRelax(ModulePass):
    """Replaces each `func.func` over upstream tensors by a `relax.func`.

    Each `?` gets an unknown, and those that one loop indexes are merged or checked.

        linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%zeros ...)
        ->   relax.call_dps @matmul0(%a, %b) : ([?2, ?3], [?3, ?5]) -> [?2, ?5]
    """

    name = "convert-linalg-to-relax"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        convert_upstream(op)


def is_upstream(module: ModuleOp) -> bool:
    return any(op.name == "func.func" for op in module.ops)


def convert_upstream(module: ModuleOp) -> ModuleOp:
    """Changes the module in place. One that has no `func.func` stays as it is."""
    if is_upstream(module):
        # Other programs do not pay for importing the converters.
        from anyshape.frontend.upstream.functions import convert_functions

        verify(module)
        convert_functions(module)
    return module
