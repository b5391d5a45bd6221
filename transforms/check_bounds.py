"""`check-bounds`: no `te` function reads outside a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, Facts, at_most
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.dialects.te.ops import BodyAttr, position_of
from anyshape.dialects.types import tensor_type
from anyshape.transforms.base import Pass


@dataclass(frozen=True)
class CheckBounds(Pass):
    """Guards each index that cannot be proved in range, and marks the function `in_bounds`.

    %x[i + 1]   ->   guard(g0 = index(i + 1) in n, %x[g0])
    """

    name = "check-bounds"

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for function in functions(module, te.FuncOp).values():
            for op in () if function.in_bounds else function.block.ops:
                if isinstance(op, te.ComputeOp):
                    op.body = BodyAttr(replace(op.body.data, expr=_guarded_body(op)))
            function.in_bounds = UnitAttr()


def _guarded_body(op: te.ComputeOp) -> te.Expr:
    body, facts = op.body.data, Facts()
    shapes = [tensor_type(value).shape for value in op.inputs]
    taken = {s.name for node in body.expr.walk() for dim in node.dims for s in dim.symbols}
    taken |= {node.axis.name for node in body.expr.walk() if isinstance(node, te.Binder)}
    taken |= {axis.name for axis in body.axes}
    spare = [Axis(f"g{i}") for i in range(len(taken) + 32) if f"g{i}" not in taken]

    def guarded(node: te.Expr, facts: Facts) -> te.Expr:
        match node:
            case te.Load():
                return _guarded_load(node, shapes[position_of(node.source)], facts, spare)
            case te.When():
                then = guarded(node.then, facts.assuming(node.condition))
                otherwise = guarded(node.otherwise, facts.assuming(node.condition.negated()))
                return te.When(node.condition, then, otherwise)
            case te.Reduce():
                element = guarded(node.element, facts.inside(node.axis, node.extent))
                return te.Reduce(node.axis, node.extent, node.reducer, element)
            case te.Lookup():
                element = guarded(node.element, facts.inside(node.axis, node.extent))
                position = guarded(node.position, facts)
                return te.Lookup(node.axis, node.extent, node.wraps, position, element)
            case _:
                return node.rebuild(lambda child: guarded(child, facts), lambda dim: dim)

    for axis, extent in zip(body.axes, op.result.type.shape, strict=True):
        facts = facts.inside(axis, extent)
    return guarded(body.expr, facts)


def _guarded_load(load: te.Load, shape: Sequence[Dim], facts: Facts, spare: list[Axis]) -> te.Expr:
    unproved = {
        position: spare[position]
        for position, (index, size) in enumerate(zip(load.indices, shape, strict=True))
        if not (facts.proves(at_most(0, index)) and facts.proves(at_most(index + 1, size)))
    }
    indices = [unproved[i].dim if i in unproved else index for i, index in enumerate(load.indices)]
    result: te.Expr = te.Load(load.source, tuple(indices))
    for position, axis in reversed(unproved.items()):
        result = te.Lookup(axis, shape[position], False, te.Index(load.indices[position]), result)
    return result
