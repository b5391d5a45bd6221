"""From a graph of `Tensor`s back to a `te.func`, in a form in which equal kernels are equal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, SSAValue

from anyshape.dialects.dim import Apply, Atom, Axis, Dim, DimsAttr, Symbol
from anyshape.dialects.names import stem_of
from anyshape.dialects.te.builder import Tensor, stages_of
from anyshape.dialects.te.ops import Body, ComputeOp, FuncOp, ReturnOp
from anyshape.dialects.types import TensorType


@dataclass(frozen=True)
class Outline:
    """A function that does not exist yet. Its sizes are called `n0`, `n1`, ... by first use."""

    inputs: tuple[TensorType, ...]
    stages: tuple[tuple[tuple[int, ...], Body, TensorType], ...]
    """Each stage's operands, as positions among the inputs and then the stages."""
    outputs: tuple[int, ...]
    sizes: tuple[Dim, ...]

    def describes(self, function: FuncOp) -> bool:
        """Whether a function with this outline also has its very signature."""
        types = [*self.inputs, *(type for _, _, type in self.stages)]
        signature = (self.inputs, tuple(types[i] for i in self.outputs), self.sizes)
        return signature == (function.block.arg_types, function.outputs, function.passed_sizes)

    def function(self, name: str, stage_names: Sequence[str]) -> FuncOp:
        block = Block(arg_types=self.inputs)
        values: list[SSAValue] = list(block.args)
        for position, value in enumerate(values):
            value.name_hint = f"in{position}"
        for (operands, body, type), hint in zip(self.stages, stage_names, strict=True):
            block.add_op(op := ComputeOp([values[i] for i in operands], body, type))
            op.result.name_hint = stem_of(hint) or None
            values.append(op.result)
        block.add_op(returned := ReturnOp([values[i] for i in self.outputs]))
        properties: dict[str, Attribute] = {"sizes": DimsAttr(self.sizes)} if self.sizes else {}
        return FuncOp.of(name, block, returned.operand_types, in_bounds=UnitAttr(), **properties)


def outline(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Outline, list[Dim]]:
    """The function from `inputs` to `outputs`, and the sizes that a call of it must pass."""
    stages = stages_of(outputs, inputs)
    names = size_names(
        (dim for tensor in (*inputs, *outputs, *stages) for dim in tensor.shape),
        (dim for stage in stages for node in stage.nodes for dim in node.dims),
    )

    def rename(dim: Dim) -> Dim:
        return dim.substitute(names)

    def renamed_type(tensor: Tensor) -> TensorType:
        return tensor.type.with_dims(map(rename, tensor.shape))

    positions = {tensor: i for i, tensor in enumerate([*inputs, *stages])}
    bound = {rename(dim) for tensor in (*inputs, *outputs) for dim in tensor.shape}
    passed = {name: atom.dim for atom, name in names.items() if name not in bound}
    result = Outline(
        tuple(map(renamed_type, inputs)),
        tuple(
            (
                tuple(positions[source] for source in stage.sources),
                Body.of(stage.rewritten({}, rename)),
                renamed_type(stage),
            )
            for stage in stages
        ),
        tuple(positions[tensor] for tensor in outputs),
        tuple(passed),
    )
    return result, list(passed.values())


def size_names(shapes: Iterable[Dim], indices: Iterable[Dim]) -> dict[Atom, Dim]:
    """Hides what the caller's sizes are made of, but keeps the sums and products among them."""
    names: dict[Atom, Dim] = {}

    def name(atom: Atom, whole: bool) -> None:
        if atom in names or isinstance(atom, Axis):
            return
        if isinstance(atom, Symbol) or (whole and atom.dim.interval()[0] >= 0):
            names[atom] = Dim.of(f"n{len(names)}")
        elif isinstance(atom, Apply):
            for inner in (inner for arg in atom.args for inner in arg.atoms):
                name(inner, whole)

    for atom in (atom for dim in shapes for atom in dim.atoms):
        name(atom, whole=True)
    for dim in indices:
        for atom in dim.atoms:
            name(atom, whole=False)
    return names
