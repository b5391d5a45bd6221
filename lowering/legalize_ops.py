"""`legalize-ops`: from tensor ops to calls of `te` functions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import SSAValue

from anyshape.analysis.dim_facts import walk_with_facts
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import blame, describe
from anyshape.dialects.dim import UNKNOWN, Dim, DimsAttr, Facts
from anyshape.dialects.names import NameTable, role_of
from anyshape.dialects.relax.tensor_op import te_operand
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.transforms.base import Pass, Passes, Rewriter, relax_functions, retype
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.kernel_library import KernelLibrary


class LegalizeOps(Pass):
    """Replaces each tensor op but `reshape` by a call of its own definition.

    %y = relax.exp %x : ...   ->   %y = relax.call_dps @exp0(%x) : ...
    """

    name = "legalize-ops"
    # A definition relies on its shape rule, whose checks must not be lost with the op.
    needs = (InferShapes,)

    def run(self, module: ModuleOp, names: NameTable) -> Passes:
        library, all_fit = KernelLibrary(module, names), True
        calls: dict[Hashable, _Call] = {}
        for function in relax_functions(module):
            for op, facts in walk_with_facts(function):
                if isinstance(op, relax.TensorOp) and not isinstance(op, relax.ReshapeOp):
                    with blame(op):
                        all_fit &= _Definition(op, facts, library).emit(calls)
        # Inference checks a definition whose type is not plainly that of its shape rule.
        return () if all_fit else (InferShapes,)


@dataclass(frozen=True)
class _Call:
    """The one call that an op has become, which serves for every op like it."""

    callee: SymbolRefAttr | StringAttr
    operands: list[int]
    """Its arguments, as positions among the op's operands."""
    sizes: tuple[Dim, ...]
    fits: bool


class _Definition:
    """Emits what one op's definition asks for, in place of the op."""

    def __init__(self, op: relax.TensorOp, facts: Facts, library: KernelLibrary) -> None:
        self.op, self.facts, self.library, self.rewriter = op, facts, library, Rewriter(op)
        self.values: dict[te.Tensor, SSAValue] = {}

    def emit(self, calls: dict[Hashable, _Call]) -> bool:
        """Replaces the op, and returns whether its definition has the very type of its result."""
        op, result = self.op, self._resolved(self.op.result)
        operands = list(op.inputs)
        tensors = {value: self._tensor(value) for value in dict.fromkeys(operands)}
        inputs = [tensors[value] for value in operands]
        signature = None if isinstance(op, relax.SteppedOp) else op.signature()
        key = signature, result, *((x.type, x.body, inputs.index(x)) for x in inputs)
        if (known := calls.get(key)) is not None:
            args, fits = [operands[i] for i in known.operands], known.fits
            call = relax.CallDpsOp(known.callee, args, [op.result.type], known.sizes)
            self.rewriter.replace(op, call)
        else:
            call, fits = self._define(result, inputs)
            if call is not None and signature is not None:
                positions = [operands.index(value) for value in call.args]
                calls[key] = _Call(
                    call.callee, positions, call.sizes.data if call.sizes else (), fits
                )
        for value in tensors:
            # A constant that has become a literal may have lost its last reader.
            if isinstance(value.owner, relax.ConstantOp) and not value.uses:
                self.rewriter.erase(value.owner)
        return fits

    def _define(
        self, result: TensorType, inputs: list[te.Tensor]
    ) -> tuple[relax.CallDpsOp | None, bool]:
        """Gives the call that replaces the op, if one does, and whether the type fits."""
        op, call = self.op, None
        if isinstance(op, relax.SteppedOp):
            output = op.define_in_steps(self, result, *inputs)
        else:
            output = op.define(result, *inputs)
        if output.body is None and output not in inputs:  # A routine has made it already.
            made = retype(self.values[output], op.result.type)
            made.name_hint = None
            self.rewriter.replace(op, [], [made])
        else:
            call = self.library.call(self.values, replace(output, name=role_of(op)), op.result.type)
            self.rewriter.replace(op, call)
        return call, output.type == result and UNKNOWN not in result.shape

    def flattened(self, x: te.Tensor) -> te.Tensor:
        type = x.type.with_dims([x.type.count])
        op = relax.ReshapeOp.of([self._value(x)], type, shape=DimsAttr(type.shape))
        return self._tensor(self.rewriter.insert(op).result)

    def run(self, routine: te.Routine) -> list[te.Tensor]:
        call = self.rewriter.insert(self.library.run(routine, self._value))
        for result, array in zip(call.outputs, routine.arrays, strict=True):
            result.name_hint = array.name
        return list(map(self._tensor, call.outputs))

    def bind(self, size: Dim, count: te.Tensor) -> None:
        types = [relax.ShapeType.of([size])]
        shape = relax.CallPackedOp(relax.TENSOR_TO_SHAPE, [self._value(count)], types)
        shape.subject = StringAttr(f"the list that {describe(self.op)} finds")
        self.rewriter.insert(shape).outputs[0].name_hint = "sh"

    def _resolved(self, value: SSAValue) -> TensorType:
        return tensor_type(value).with_dims(map(self.facts.resolve, tensor_type(value).shape))

    def _tensor(self, value: SSAValue) -> te.Tensor:
        tensor = te_operand(value, self._resolved(value))
        self.values[tensor] = value
        return tensor

    def _value(self, tensor: te.Tensor) -> SSAValue:
        if tensor not in self.values:
            call = self.rewriter.insert(self.library.call(self.values, tensor))
            self.values[tensor] = call.outputs[0]
            self.values[tensor].name_hint = tensor.name
        return self.values[tensor]
