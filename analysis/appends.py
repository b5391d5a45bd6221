"""Which results of a function are an argument with rows added at its end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

from xdsl.ir import BlockArgument, OpResult, SSAValue

from anyshape.analysis.dim_facts import walk_with_facts
from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, Facts, at_most, equal
from anyshape.dialects.function import FunctionOp, terminator
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.types import TensorType, tensor_type


@dataclass(frozen=True)
class Append:
    """A kernel whose result starts with all the rows of one operand, as a concatenation does."""

    past: SSAValue
    axis: int
    added: te.Tensor
    """The rows that follow."""
    operands: Mapping[te.Tensor, SSAValue]
    start: te.Lookup | None
    """Reads where the new rows start, if data says so. It must be at the end of the past."""


@dataclass(frozen=True)
class History:
    """How a tensor comes from a parameter, by appends along one axis in the function's block."""

    parameter: int
    axis: int | None = None
    steps: tuple[tuple[OpResult, SSAValue], ...] = ()
    """Each result of a kernel or a call that adds rows, with the operand that it extends."""


class Appends:
    """Finds the appends of a module's functions, as each is when it is first asked about."""

    def __init__(self, callees: Mapping[str, FunctionOp]) -> None:
        self._callees = callees
        self._entered: set[relax.FuncOp] = set()
        self.in_function = cache(self._find_all)
        """Gives the appends that a function's kernels make."""
        self._may_append = cache(_chooses_by_index)

    def history(self, function: relax.FuncOp, result: int) -> History | None:
        """Follows a result back to a parameter. None if anything but rows is added on the way."""
        if function in self._entered:
            return None
        self._entered.add(function)
        history = self._follow(function, terminator(function.block).values[result])
        self._entered.remove(function)
        return history

    def _follow(self, function: relax.FuncOp, value: SSAValue) -> History | None:
        steps: list[tuple[OpResult, SSAValue]] = []
        axes: set[int] = set()
        while isinstance(value.type, TensorType) and value.type.dims is not None:
            if isinstance(value, BlockArgument):
                found = History(value.index, min(axes, default=None), tuple(reversed(steps)))
                return found if len(axes) <= 1 else None
            assert isinstance(value, OpResult)
            if isinstance(value.op, relax.MatchShapeOp):
                value = value.op.value
                continue
            if (step := self._step(function, value)) is None:
                return None
            past, axis = step
            axes.update(() if axis is None else [axis])
            steps.append((value, past))
            value = past
        return None

    def _step(self, function: relax.FuncOp, value: OpResult) -> tuple[SSAValue, int | None] | None:
        op = value.op
        if isinstance(op, relax.CallDpsOp) and (append := self.in_function(function).get(op)):
            return append.past, append.axis
        if not isinstance(op, relax.CallOp):
            return None
        callee = self._callees[op.callee.string_value()]
        assert isinstance(callee, relax.FuncOp)
        inner = self.history(callee, value.index)
        # Any other type is a claim that the call checks, or a size that only it finds.
        if inner is None or op.infer(callee, Requirements())[value.index] != value.type:
            return None
        return op.args[inner.parameter], inner.axis

    def _find_all(self, function: relax.FuncOp) -> dict[relax.CallDpsOp, Append]:
        found: dict[relax.CallDpsOp, Append] = {}
        for op, facts in walk_with_facts(function):
            if not isinstance(op, relax.CallDpsOp) or op.is_bound:
                continue
            callee = self._callees.get(op.kernel or "")
            if not (isinstance(callee, te.FuncOp) and self._may_append(callee)):
                continue
            if append := _find_append(op, callee, facts):
                found[op] = append
        return found


def _chooses_by_index(function: te.FuncOp) -> bool:
    stages = [op for op in function.block.ops if isinstance(op, te.ComputeOp)]
    if len(stages) != 1 or len(function.outputs) != 1 or not function.in_bounds:
        return False
    expr = stages[0].body.data.expr
    return isinstance(expr.body if isinstance(expr, te.Lookup) else expr, te.When)


def _find_append(op: relax.CallDpsOp, callee: te.FuncOp, facts: Facts) -> Append | None:
    tensors = {value: te.placeholder(tensor_type(value)) for value in op.args}
    _, (stage,) = callee.tensors([tensors[value] for value in op.args], op.callee_sizes(callee))
    operands = {tensor: value for value, tensor in tensors.items()}
    start = stage.body if isinstance(stage.body, te.Lookup) else None
    for value, past in tensors.items():
        for axis in range(past.type.rank if past.type.rank == stage.type.rank else 0):
            if (added := _rows_after(past, stage, axis, facts)) is not None:
                return Append(value, axis, added, operands, start)
    return None


def _rows_after(past: te.Tensor, stage: te.Tensor, axis: int, facts: Facts) -> te.Tensor | None:
    """Gives the rest of `stage`, if it is proved to start with `past` along `axis`."""
    body, row, length = stage.body, stage.axes[axis], past.shape[axis]
    assert body is not None
    if isinstance(body, te.Lookup):
        if row in body.position.axes or body.wraps:
            return None
        body = body.body.substitute({body.axis: length})
    kept = _chosen(body, facts.inside(row, length))
    if not (isinstance(kept, te.Load) and kept.source is past):
        return None
    conditions = [at_most(length, stage.shape[axis])]
    for position, (index, own) in enumerate(zip(kept.indices, stage.axes, strict=True)):
        if index != own.dim:
            return None
        if position != axis:
            conditions.append(equal(past.shape[position], stage.shape[position]))
    if not all(map(facts.proves, conditions)):
        return None
    count = stage.shape[axis] - length
    rest = _chosen(body.substitute({row: row.dim + length}), facts.inside(row, count))
    return replace(stage, type=with_size(stage.type, axis, count), name="rows", body=rest)


def _chosen(expr: te.Expr, facts: Facts) -> te.Expr:
    """Makes the choices by index that `facts` settle."""
    if not isinstance(expr, te.When):
        return expr
    if facts.proves(expr.condition):
        return _chosen(expr.then, facts)
    if facts.refutes(expr.condition):
        return _chosen(expr.otherwise, facts)
    return te.When(expr.condition, _chosen(expr.then, facts), _chosen(expr.otherwise, facts))


def with_size(type: TensorType, axis: int, size: Dim) -> TensorType:
    return type.with_dims([*type.shape[:axis], size, *type.shape[axis + 1 :]])
