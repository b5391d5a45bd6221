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

_LONGEST_SUM = 8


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
        for (operands, body, type), hint in zip(self.stages, stage_names, strict=True):
            block.add_op(op := ComputeOp([values[i] for i in operands], body, type))
            op.result.name_hint = stem_of(hint) or None
            values.append(op.result)
        return outlined_function(name, block, [values[i] for i in self.outputs], self.sizes)


def outlined_function(
    name: str, block: Block, results: Sequence[SSAValue], sizes: tuple[Dim, ...]
) -> FuncOp:
    """Completes a block of stages whose reads need no check."""
    for argument in block.args:
        argument.name_hint = f"in{argument.index}"
    block.add_op(returned := ReturnOp(results))
    properties: dict[str, Attribute] = {"sizes": DimsAttr(sizes)} if sizes else {}
    return FuncOp.of(name, block, returned.operand_types, in_bounds=UnitAttr(), **properties)


def outline(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], keep_names: bool = False
) -> tuple[Outline, list[Dim]]:
    """The function from `inputs` to `outputs`, and the sizes that a call of it must pass.

    With `keep_names`, its sizes are spelled as the caller's are.
    """
    stages = stages_of(outputs, inputs)
    names = (_OwnNames if keep_names else SizeNames)(
        (tensor.type for tensor in (*inputs, *outputs, *stages)),
        (dim for stage in stages for node in stage.nodes for dim in node.dims),
    )
    positions = {tensor: i for i, tensor in enumerate([*inputs, *stages])}
    passed = names.left_unbound_by(tensor.type for tensor in (*inputs, *outputs))
    result = Outline(
        tuple(names.type(tensor.type) for tensor in inputs),
        tuple(
            (
                tuple(positions[source] for source in stage.sources),
                Body.of(stage, names.dim),
                names.type(stage.type),
            )
            for stage in stages
        ),
        tuple(positions[tensor] for tensor in outputs),
        tuple(passed),
    )
    return result, list(passed.values())


class _Sum(Symbol):
    """Stands for a long sum of the caller's sizes."""

    order = -1


class SizeNames:
    """Hides what the caller's sizes are made of, but keeps short sums and products among them.

    The shape `[n * 2, min(n, 512)]` becomes `[n0 * 2, n1]`.
    """

    def __init__(self, types: Iterable[TensorType], indices: Iterable[Dim]) -> None:
        self._names: dict[Atom, Dim] = {}
        self._sums: dict[Atom, Dim] = {}
        self._in_sums: dict[Atom, Dim] = {}
        """One term of each long sum, as the sum less the others. That cancels them all."""
        for dim in (dim for type in types for dim in type.shape if dim.constant is None):
            self._hide_if_long(self._shortened(dim))
            self._name_atoms(self._shortened(dim), is_size=True)
        for dim in dict.fromkeys(indices):
            self._name_atoms(self._shortened(dim), is_size=False)

    def dim(self, dim: Dim) -> Dim:
        return self._shortened(dim).substitute(self._names)

    def _shortened(self, dim: Dim) -> Dim:
        return dim.substitute(self._in_sums) if self._in_sums else dim

    def type(self, type: TensorType) -> TensorType:
        return type.with_dims(map(self.dim, type.shape))

    def left_unbound_by(self, signature: Iterable[TensorType]) -> dict[Dim, Dim]:
        """The names whose values a call must pass, with those values."""
        bound = {self.dim(dim) for type in signature for dim in type.shape}
        unbound = {name: atom.dim for atom, name in self._names.items() if name not in bound}
        return {name: value.substitute(self._sums) for name, value in unbound.items()}

    def _hide_if_long(self, size: Dim) -> None:
        """A kernel would add up the terms again for each index that it computes."""
        if len(size.terms) <= _LONGEST_SUM or size.interval()[0] < 0:
            return
        term = size.atoms[0]
        line = size.linear_in(term)
        named = {part for atom in self._names for part in atom.dim.walk()}
        if line and line[0] == 1 and named.isdisjoint(size.walk()):
            self._sums[whole := _Sum(str(len(self._sums)))] = size
            self._in_sums[term] = whole.dim - line[1]

    def _name_atoms(self, dim: Dim, is_size: bool) -> None:
        for atom in dim.atoms:
            if atom in self._names or isinstance(atom, Axis):
                continue
            # A name is a symbol, and so cannot stand for what may be negative.
            if isinstance(atom, Symbol) or (is_size and atom.dim.interval()[0] >= 0):
                self._names[atom] = Dim.of(f"n{len(self._names)}")
            elif isinstance(atom, Apply):
                for arg in atom.args:
                    self._name_atoms(arg, is_size)


class _OwnNames(SizeNames):
    """Hides nothing: each symbol keeps its name."""

    def _hide_if_long(self, size: Dim) -> None:
        pass

    def _name_atoms(self, dim: Dim, is_size: bool) -> None:
        self._names |= {symbol: symbol.dim for symbol in dim.symbols if symbol not in dim.axes}
