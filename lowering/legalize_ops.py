"""`legalize-ops`: from tensor ops to calls of `te` functions."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from anyshape.analysis.dim_facts import walk_with_facts
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import blame
from anyshape.dialects.dim import Facts
from anyshape.dialects.names import NameTable, role_of
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.transforms.base import Pass, Rewriter, relax_functions
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.kernel_library import KernelLibrary


@dataclass(frozen=True)
class LegalizeOps(Pass):
    """Replaces each tensor op but `reshape` by a call of its own definition.

    %y = relax.exp %x : ...   ->   %y = relax.call_dps @exp0(%x) : ...
    """

    name = "legalize-ops"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        # A definition relies on its shape rule, whose checks must not be lost with the op.
        InferShapes().run(module, names)
        library = KernelLibrary(module, names)
        for function in relax_functions(module):
            for op, facts in walk_with_facts(function):
                if isinstance(op, relax.TensorOp) and not isinstance(op, relax.ReshapeOp):
                    with blame(op):
                        Rewriter(op).replace(op, _call(op, facts, library))


def _call(op: relax.TensorOp, facts: Facts, library: KernelLibrary) -> relax.CallDpsOp:
    def resolved(value: SSAValue) -> TensorType:
        return tensor_type(value).with_dims(map(facts.resolve, tensor_type(value).shape))

    tensors = {value: _as_tensor(value, resolved(value)) for value in op.inputs}
    output = op.define(resolved(op.result), *(tensors[value] for value in op.inputs))
    output = replace(output, name=role_of(op))
    return library.call(
        {tensor: value for value, tensor in tensors.items()}, output, op.result.type
    )


def _as_tensor(value: SSAValue, type: TensorType) -> te.Tensor:
    """A constant of one element becomes a literal in the kernel."""
    elements = value.owner.elements if isinstance(value.owner, relax.ConstantOp) else None
    if elements is not None and elements.size == 1:
        return te.full(type, elements.item())
    return te.placeholder(type)
