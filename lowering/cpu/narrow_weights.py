"""`narrow-weights`: a constant that is only 16-bit floats rearranged is stored in 16 bits."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from anyshape.analysis.attention import find_attention
from anyshape.analysis.constants import stored_values
from anyshape.dialects import relax, te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import tensor_type
from anyshape.lowering.target import Target
from anyshape.transforms.base import KernelPass, Rewriter
from anyshape.transforms.constant_elements import LEAST_WEIGHTS, ConstantElements
from anyshape.transforms.kernel_library import KernelLibrary
from anyshape.transforms.opened_call import OpenedCall


@dataclass(frozen=True)
class NarrowWeights(KernelPass):
    """Undoes the widening of 16-bit weights, once they are in the layout that their kernels read.

        %p = te.compute (p, k, l, g) -> f32(%w[k, p * 16 + l])
        sum(k in 384, %x[i, k] * packed<f32, 16, 1>(%p[][k, j]))

    becomes, with the first line a call that `lift-constants` will move,

        %h = te.compute (p, k, l, g) -> f16(f32(%w[k, p * 16 + l]))
        sum(k in 384, %x[i, k] * f32(packed<f16, 16, 1>(%h[][k, j])))
    """

    name = "narrow-weights"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        if any(tensor_type(value).dtype.is_half for value in stored_values(function)):
            _Narrowing(function, library, Target.of(function)).run()


class _Narrowing:
    def __init__(self, function: relax.FuncOp, library: KernelLibrary, target: Target) -> None:
        self.function, self.library, self.target = function, library, target
        self.elements = ConstantElements(function, library)
        self.constants = self.elements.constants
        self.halves: dict[SSAValue, DType] = {}
        """The 16-bit type that holds each f32 constant exactly, if one does."""
        self.narrowed: dict[SSAValue, SSAValue] = {}

    def run(self) -> None:
        for op in list(self.function.walk()):
            if isinstance(op, relax.ReshapeOp) and op.inputs[0] in self.halves:
                self.halves[op.result] = self.halves[op.inputs[0]]
            elif isinstance(op, relax.CallDpsOp) and self._can_open(op):
                if op.outputs[0] in self.constants:
                    self._find_type(OpenedCall(op, self.library, self.constants))
                elif any(map(self._is_worth_it, op.args)):
                    self._read_narrow(OpenedCall(op, self.library, self.constants))

    def _can_open(self, op: Operation) -> bool:
        return isinstance(op, relax.CallDpsOp) and self.library.can_replace(op, set())

    def _is_worth_it(self, value: SSAValue) -> bool:
        """Narrowing does not pay if a reader that cannot change keeps the wide copy as well."""
        if value not in self.halves or not self.target.widens_quickly(self.halves[value]):
            return False
        is_large = tensor_type(value).count.offset >= LEAST_WEIGHTS
        return is_large and all(self._can_open(use.operation) for use in value.uses)

    def _find_type(self, call: OpenedCall) -> None:
        def types(expr: te.Expr) -> set[DType | None]:
            """Gives the types of the elements that `expr` may pass on. None is a computed one."""
            match expr:
                case _ if expr.dtype.is_half:
                    return {expr.dtype}
                case te.Const(value=0):
                    return set()
                case te.Cast(value=value) if value.dtype.is_half:
                    return {value.dtype}
                case te.When():
                    return types(expr.then) | types(expr.otherwise)
                case te.Load() if (source := te.source_of(expr)).body is not None:
                    return types(source.body)
                case te.Load():
                    return {self.halves.get(call.values[te.source_of(expr)])}
                case _:
                    return {None}

        if call.output.dtype is DType.f32 and call.output.body is not None:
            found = types(call.output.body)
            if len(found) == 1 and (dtype := found.pop()) is not None:
                self.halves[call.op.outputs[0]] = dtype

    def _read_narrow(self, call: OpenedCall) -> None:
        if find_attention(call.output):
            return
        wide = {tensor: value for tensor, value in call.values.items() if self._is_worth_it(value)}
        narrow = {tensor: call.placeholder(self._narrowed(value)) for tensor, value in wide.items()}

        def widened(load: te.Load) -> te.Expr:
            source = narrow.get(te.source_of(load))
            return load if source is None else te.widened(source[load.indices])

        def change(stage: te.Tensor) -> te.Tensor:
            assert stage.body is not None
            return replace(stage, body=stage.body.rewrite(on_load=widened))

        call.change_stages(change)

    def _narrowed(self, value: SSAValue) -> SSAValue:
        """Makes the 16-bit copy right after `value`, where all the readers of that can see it."""
        if value not in self.narrowed:
            call = self.elements.converted(value, self.halves[value])
            assert isinstance(value.owner, Operation)
            Rewriter(value.owner).insert(call, InsertPoint.after(value.owner))
            call.outputs[0].name_hint = value.name_hint
            self.narrowed[value] = call.outputs[0]
        return self.narrowed[value]
