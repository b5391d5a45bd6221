"""A call taken apart into its stages, for a pass that changes some and adds calls ahead of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TypeAlias

from xdsl.ir import Attribute, SSAValue

from anyshape.analysis.constants import constant_values
from anyshape.analysis.contraction import Loops, Products, find_products
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import Rewriter
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of


class OpenedCall:
    def __init__(
        self, op: relax.CallDpsOp, library: KernelLibrary, constants: set[SSAValue]
    ) -> None:
        self.op, self._library, self._constants = op, library, constants
        tensors: dict[SSAValue, te.Tensor] = {}
        (self.output,) = library.inline(op, tensors)
        self.values = arguments_of(tensors)

    def is_fixed(self, expr: te.Expr) -> bool:
        """Whether it is the same on every call, at the same indices."""
        read = (self.values.get(te.source_of(load)) for load in expr.loads)
        return self._constants.issuperset(read) and not any(
            node.can_fail or any(dim.symbols != dim.axes for dim in node.dims)
            for node in expr.walk()
        )

    def placeholder(self, value: SSAValue) -> te.Tensor:
        self.values[tensor := te.placeholder(tensor_type(value))] = value
        return tensor

    def emit(self, tensor: te.Tensor, hint: str = "", type: Attribute | None = None) -> te.Tensor:
        """Computes `tensor` in a call of its own, and gives a placeholder for the result."""
        call = Rewriter(self.op).insert(self._library.call(self.values, tensor, type))
        (value,) = call.outputs
        value.name_hint = hint or tensor.name
        return self.placeholder(value)

    def store(self, expr: te.Expr, loops: Loops, name: str, hint: str = "") -> te.Expr:
        """Computes `expr` over `loops` in a call of its own, and gives the load that reads it."""

        def element(*at: Dim) -> te.Expr:
            return expr.substitute(dict(zip(dict(loops), at, strict=True)))

        tensor = te.compute([extent for _, extent in loops], element, name)
        return self.emit(tensor, hint)[[axis.dim for axis, _ in loops]]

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


def varying_part(stage: te.Tensor) -> tuple[te.Expr, Loops]:
    """Gives the body and the axes of a stage, without the axes whose extent is 1."""
    assert stage.body is not None
    axes = tuple((axis, n) for axis, n in zip(stage.axes, stage.shape, strict=True) if n != 1)
    ones = {axis: Dim.of(0) for axis in stage.axes if axis not in dict(axes)}
    return stage.body.substitute(ones), axes


Wanted: TypeAlias = Callable[[relax.CallDpsOp, te.FuncOp], bool]


def opened_calls(
    function: relax.FuncOp, library: KernelLibrary, wanted: Wanted
) -> Iterator[OpenedCall]:
    """Opens, in order, the `wanted` calls that have one result and are not constant."""
    constants = cache(lambda: constant_values(function, library.functions))
    for op in list(function.walk()):
        if not (isinstance(op, relax.CallDpsOp) and (callee := library.callee(op))):
            continue
        if len(op.outputs) == 1 and wanted(op, callee) and op.outputs[0] not in constants():
            yield OpenedCall(op, library, constants())


def with_products(suits: Callable[[Sequence[Axis], Products], bool]) -> Wanted:
    """Selects, without opening them, the calls with a stage whose axes and products suit."""

    @cache
    def has_one(callee: te.FuncOp) -> bool:
        bodies = (op.body.data for op in callee.block.ops if isinstance(op, te.ComputeOp))
        return any((found := find_products(x.expr)) and suits(x.axes, found) for x in bodies)

    return lambda _, callee: has_one(callee)
