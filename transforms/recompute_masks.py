"""`recompute-masks`: a mask that follows from positions is computed where it is read."""

from __future__ import annotations

from functools import cache

from xdsl.ir import SSAValue

from anyshape.analysis.aliases import overwritten_values
from anyshape.analysis.attention import KEY, find_attention
from anyshape.analysis.constants import constant_values
from anyshape.analysis.fusibility import analysed_stages, plan_kernel
from anyshape.dialects import relax, te
from anyshape.dialects.te.inline import Inliner
from anyshape.transforms.base import KernelPass, Rewriter
from anyshape.transforms.kernel_library import KernelLibrary, arguments_of

_MOST_NODES = 64
"""A longer formula costs more in every head of every layer than storing it once."""


class RecomputeMasks(KernelPass):
    """Moves the formula of attention's mask into every kernel that reads it.

        %m = call_dps @causal(%padding) : [n, n]
        %a = call_dps @attention(%q, %k, %m, %v)   ->   %a = call_dps @masked(%q, %k, %padding, %v)
        %b = call_dps @attention(%r, %l, %m, %w)        %b = call_dps @masked(%r, %l, %padding, %w)

    The formula must be cheap, and of a matrix it may read only a constant or another such mask.
    """

    name = "recompute-masks"

    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        masks = _Masks(function, library)
        while any(map(masks.recompute, masks.stored())):
            pass


class _Masks:
    def __init__(self, function: relax.FuncOp, library: KernelLibrary) -> None:
        self.function, self.library = function, library
        self.constants = constant_values(function, library.functions)
        self.pinned = overwritten_values(function)
        self._mask_positions = cache(_mask_positions)
        self._is_formula = cache(self._find_whether_formula)

    def stored(self) -> list[SSAValue]:
        """Lists the matrices that the scores of some attention read."""
        calls = [op for op in self.function.walk() if isinstance(op, relax.CallDpsOp)]
        found = [
            call.args[position]
            for call in calls
            if (callee := self.library.callee(call)) and callee.reduces
            for position in self._mask_positions(callee)
        ]
        return list(dict.fromkeys(found))

    def recompute(self, mask: SSAValue) -> bool:
        """Moves the formula of `mask` into all its readers or none. Returns whether it did."""
        producer, users = mask.owner, list(dict.fromkeys(use.operation for use in mask.uses))
        readers = [op for op in users if isinstance(op, relax.CallDpsOp) and self._is_free(op)]
        if not isinstance(producer, relax.CallDpsOp) or readers != users:
            return False
        if not self._is_formula(mask):
            return False
        tensors: dict[SSAValue, te.Tensor] = {}
        (tensors[mask],) = self.library.inline(producer, tensors)
        outputs = [_inlined(tensors[mask], *self.library.inline(op, tensors)) for op in readers]
        if not all(find_attention(x) or plan_kernel(analysed_stages(x)) for x in outputs):
            return False
        # One reader may read another, so all calls are made before any is replaced.
        calls = {
            reader: self.library.call(arguments_of(tensors), output, reader.outputs[0].type)
            for reader, output in zip(readers, outputs, strict=True)
        }
        for reader, call in calls.items():
            call.location = reader.location
            Rewriter(reader).replace(reader, call)
        Rewriter(producer).erase(producer)
        return True

    def _is_free(self, op: relax.CallDpsOp) -> bool:
        return self.library.can_replace(op, self.pinned) and op.outputs[0] not in self.constants

    def _find_whether_formula(self, value: SSAValue) -> bool:
        if not isinstance(op := value.owner, relax.CallDpsOp) or not self._is_free(op):
            return False
        tensors: dict[SSAValue, te.Tensor] = {}
        (output,) = self.library.inline(op, tensors)
        if any(stage.is_expensive or stage.can_fail for stage in analysed_stages(output)):
            return False
        element = Inliner().element(output, tuple(axis.dim for axis in output.axes))
        arguments, matrix = arguments_of(tensors), set(output.axes[-2:])
        read = [arguments[te.source_of(load)] for load in element.loads if load.axes >= matrix]
        is_short = len(list(element.walk())) <= _MOST_NODES
        return is_short and all(x in self.constants or self._is_formula(x) for x in read)


def _mask_positions(function: te.FuncOp) -> list[int]:
    inputs, outputs = function.tensors()
    if (found := find_attention(outputs[0])) is None:
        return []
    masks = {load.source for load in found.scores.loads if load.axes >= {found.queries, KEY}}
    return [position for position, tensor in enumerate(inputs) if tensor in masks]


def _inlined(mask: te.Tensor, output: te.Tensor) -> te.Tensor:
    """Gives `output` with the formula of `mask` in place of each load of it."""
    rebuilt: dict[te.Tensor, te.Tensor] = {}

    def read(load: te.Load) -> te.Expr:
        source = te.source_of(load)
        if source is mask:
            return Inliner().element(mask, load.indices)
        return te.Load(rebuilt.get(source, source), load.indices)

    for stage in te.stages_of([output], [mask]):
        assert stage.body is not None
        body = stage.body.rewrite(on_load=read)
        rebuilt[stage] = te.Tensor(stage.type, stage.name, stage.axes, body)
    return rebuilt[output]
