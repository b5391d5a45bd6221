"""The schedule for `te.serial`: a launch for each parallel nest at the top, or else one thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce

from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dim import Axis
from anyshape.dialects.te.expr import Source
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.statements import (
    Parallel,
    Statement,
    Variable,
    as_fill,
    expressions,
    read_scalars,
    stored_scalars,
)
from anyshape.lowering.cuda.interchange import with_parallel_outside
from anyshape.lowering.cuda.launcher import Launcher, Signature, ThreadEvaluator, Variant
from anyshape.lowering.elements.indexing import Point, divided_up, unravel
from anyshape.lowering.elements.statements import StatementWriter
from anyshape.lowering.kernel_builder import Value

_THREADS = 64
"""Few, because there are often few turns, and each is long."""


def schedule_serial(
    launcher: Launcher,
    op: te.SerialOp,
    parameters: Sequence[SSAValue],
    schedule_stage: Callable[[Launcher, te.Tensor, te.Tensor], None],
) -> None:
    """`schedule_stage` computes a stage into one of the signature's tensors."""
    program = op.program.data
    stored = dict(zip(parameters, launcher.signature.tensors, strict=True))
    operands = (Operand(position, dtype) for position, dtype in enumerate(program.operands))
    sources = zip((*operands, *program.variables), (*op.inputs, *op.outputs), strict=True)
    tensors: dict[Source, te.Tensor] = {
        source: stored[value] for source, value in sources if value in stored
    }
    in_registers = [variable for variable in program.variables if variable not in tensors]
    for phase in _phases(_statements(program.statements, in_registers), in_registers):
        first = phase[0]
        is_parallel = len(phase) == 1 and isinstance(first, Parallel)
        fill = as_fill(first) if is_parallel else None
        if fill and _is_already_there(fill, tensors, launcher.signature):
            continue
        if fill and _sources(phase) <= tensors.keys() - {fill[0]}:
            variable, axes, value = fill
            body = value.rewrite(on_load=lambda load: tensors[load.source][load.indices])
            schedule_stage(launcher, te.Tensor(variable.type, "", axes, body), tensors[variable])
            continue
        loops, body = first.nest if is_parallel and isinstance(first, Parallel) else ((), phase)
        variant = launcher.variant("turns" if loops else "serial", _THREADS)
        _Thread(op, parameters, variant).run(loops, body, in_registers)
        blocks = divided_up(_turns(loops, launcher.point), _THREADS)
        launcher.launch(variant, blocks, _THREADS if loops else 1)


def _is_already_there(
    fill: tuple[Variable, tuple[Axis, ...], te.Expr],
    tensors: Mapping[Source, te.Tensor],
    signature: Signature,
) -> bool:
    """Whether it is the copy that an update in place does not need."""
    variable, axes, value = fill
    if not isinstance(value, te.Load) or value.source not in tensors:
        return False
    source, target = tensors[value.source], tensors[variable]
    if (value.indices, source.shape) != (tuple(axis.dim for axis in axes), target.shape):
        return False
    position = signature.tensors.index
    return signature.access.in_place.get(position(source)) == position(target)


def _statements(given: Sequence[Statement], in_registers: Sequence[Variable]) -> list[Statement]:
    """As parallel as they can be. Each launch starts its registers at zero without being told."""
    body = [statement for statement in given if not _clears(statement, in_registers, given)]
    users = Counter(x for s in body for x in {*stored_scalars([s]), *read_scalars([s])})
    own = [variable for variable in in_registers if users[variable] == 1]
    return [with_parallel_outside(statement, own) for statement in body]


def _phases(
    body: Sequence[Statement], in_registers: Sequence[Variable]
) -> Iterator[list[Statement]]:
    """A scalar in a register cannot outlive its launch, so statements that pass it on are one."""
    joined = [False] * len(body)
    for variable in in_registers:
        outside = [not isinstance(s, Parallel) and variable in stored_scalars([s]) for s in body]
        if any(outside):
            last = max(i for i, s in enumerate(body) if outside[i] or variable in _sources([s]))
            for position in range(outside.index(True) + 1, last + 1):
                joined[position] = True
    phase: list[Statement] = []
    for statement, is_joined in zip(body, joined, strict=True):
        follows_on = not any(isinstance(s, Parallel) for s in (*phase[-1:], statement))
        if phase and not (is_joined or follows_on):
            yield phase
            phase = []
        phase.append(statement)
    yield from [phase] if phase else []


def _clears(statement: Statement, scalars: Sequence[Variable], body: Sequence[Statement]) -> bool:
    """Whether it is the first store to one of `scalars`, and stores a zero."""
    fill = as_fill(statement)
    if fill is None or fill[0] not in scalars or fill[2] is not te.const(0, fill[0].dtype):
        return False
    return next(s for s in body if fill[0] in stored_scalars([s])) is statement


def _sources(body: Sequence[Statement]) -> set[Source]:
    nodes = (node for expr in expressions(body) for node in expr.walk())
    return {node.source for node in nodes if isinstance(node, te.Load)}


def _turns(loops: Sequence[Parallel], point: Point) -> Value:
    extents = (point.index(loop.extent).at_least(0) for loop in loops)
    return reduce(Value.__mul__, extents, point.builder.constant(1))


class _Thread(StatementWriter):
    """Writes a device function in which each thread takes one turn of some parallel loops."""

    def __init__(self, op: te.SerialOp, parameters: Sequence[SSAValue], variant: Variant) -> None:
        buffers = dict(zip(parameters, variant.builder.parameters, strict=False))
        super().__init__(op, buffers, variant.point, variant.target)
        self.variant, plain = variant, self.evaluator
        self.evaluator = ThreadEvaluator(
            self.builder, plain.target, plain.nest, self.buffers, plain.output, variant=variant
        )

    def run(
        self, loops: Sequence[Parallel], body: Sequence[Statement], scalars: Sequence[Variable]
    ) -> None:
        builder = self.variant.builder
        for variable in scalars:
            builder.store(builder.constant(0, variable.dtype), self._buffer(variable), 0)
        turn = builder.block * _THREADS + builder.thread
        with (
            builder.only_if(turn < _turns(loops, self.start)),
            self._own_scalars(self._zeros(body if loops else ())),
        ):
            self._block(body, unravel(turn, [(x.axis, x.extent) for x in loops], self.start))
