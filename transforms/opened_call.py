"""A call taken apart into its stages, for a pass that changes some and adds calls ahead of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from xdsl.ir import Attribute, SSAValue

from anyshape.analysis.constants import constant_values
from anyshape.dialects import relax, te
from anyshape.transforms.base import Rewriter
from anyshape.transforms.kernel_library import KernelLibrary


class OpenedCall:
    def __init__(
        self, op: relax.CallDpsOp, library: KernelLibrary, constants: set[SSAValue]
    ) -> None:
        self.op, self._library, self._constants = op, library, constants
        tensors: dict[SSAValue, te.Tensor] = {}
        (self.output,) = library.inline(op, tensors)
        self.values = {tensor: value for value, tensor in tensors.items()}

    def is_fixed(self, expr: te.Expr) -> bool:
        """Whether it is the same on every call, at the same indices."""
        nodes = list(expr.walk())
        read = (self.values.get(te.source_of(node)) for node in nodes if isinstance(node, te.Load))
        return self._constants.issuperset(read) and not any(
            node.can_fail or any(dim.symbols != dim.axes for dim in node.dims) for node in nodes
        )

    def placeholder(self, value: SSAValue) -> te.Tensor:
        assert isinstance(value.type, relax.TensorType)
        self.values[tensor := te.placeholder(value.type)] = value
        return tensor

    def emit(self, tensor: te.Tensor, hint: str = "", type: Attribute | None = None) -> te.Tensor:
        """Computes `tensor` in a call of its own, and gives a placeholder for the result."""
        call = Rewriter(self.op).insert(self._library.call(self.values, tensor, type))
        (value,) = call.outputs
        value.name_hint = hint or tensor.name
        return self.placeholder(value)

    def replace(self, output: te.Tensor) -> SSAValue:
        call = self._library.call(self.values, output, self.op.outputs[0].type)
        Rewriter(self.op).replace(self.op, call)
        return call.outputs[0]

    def change_stages(self, change: Callable[[te.Tensor], te.Tensor]) -> None:
        """`change` gives a stage back, or its replacement over the same stages."""
        changed: dict[te.Tensor, te.Tensor] = {}
        for stage in te.stages_of([self.output]):
            new = change(stage)
            if new is not stage or not changed.keys().isdisjoint(stage.sources):
                changed[stage] = new.rewritten(changed, lambda dim: dim)
        if changed:
            self.replace(changed[self.output])


def opened_calls(
    function: relax.FuncOp,
    library: KernelLibrary,
    wanted: Callable[[relax.CallDpsOp, te.FuncOp], bool],
) -> Iterator[OpenedCall]:
    """In order, those of the `wanted` calls that have one result, and run on every call."""
    constants = constant_values(function, library.functions)
    for op in list(function.walk()):
        if not (isinstance(op, relax.CallDpsOp) and (callee := library.callee(op))):
            continue
        if len(op.outputs) == 1 and op.outputs[0] not in constants and wanted(op, callee):
            yield OpenedCall(op, library, constants)
