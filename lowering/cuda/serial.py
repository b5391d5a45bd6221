"""The schedule for `te.serial`: a launch for each parallel nest at the top, or else one thread."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from anyshape.dialects import te
from anyshape.dialects.te.expr import Source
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
from anyshape.lowering.cuda.launcher import Launcher, ThreadEvaluator, Variant
from anyshape.lowering.elements.indexing import divided_up, unravel
from anyshape.lowering.elements.statements import StatementWriter, iteration_count, sources_of

_THREADS = 64
"""A block is small, because there are often few iterations, and each is long."""
_ScheduleStage: TypeAlias = Callable[[Launcher, te.Tensor, te.Tensor], None]
"""Computes a stage into one of the signature's tensors."""


def schedule_serial(launcher: Launcher, op: te.SerialOp, schedule_stage: _ScheduleStage) -> None:
    program, signature = op.program.data, launcher.signature
    stored = dict(zip(signature.values, signature.tensors, strict=True))
    tensors = {source: stored[value] for source, value in sources_of(op).items() if value in stored}
    in_registers = [variable for variable in program.variables if variable not in tensors]
    for phase in _phases(_statements(signature.statements(op), in_registers), in_registers):
        first = phase[0]
        is_parallel = len(phase) == 1 and isinstance(first, Parallel)
        fill = as_fill(first) if is_parallel else None
        if fill and _sources(phase) <= tensors.keys() - {fill[0]}:
            variable, axes, value = fill
            body = value.rewrite(on_load=lambda load: tensors[load.source][load.indices])
            schedule_stage(launcher, te.Tensor(variable.type, "", axes, body), tensors[variable])
            continue
        loops, body = first.nest if is_parallel and isinstance(first, Parallel) else ((), phase)
        variant = launcher.variant("parallel" if loops else "serial", _THREADS)
        _Thread(op, variant).run(loops, body, in_registers)
        blocks = divided_up(iteration_count(loops, launcher.point), _THREADS)
        launcher.launch(variant, blocks, _THREADS if loops else 1)


def _statements(given: Sequence[Statement], in_registers: Sequence[Variable]) -> list[Statement]:
    """As parallel as they can be. Each launch starts its registers at zero without being told."""
    body = [statement for statement in given if not _clears(statement, in_registers, given)]
    users = Counter(x for s in body for x in {*stored_scalars([s]), *read_scalars([s])})
    own = [variable for variable in in_registers if users[variable] == 1]
    return [with_parallel_outside(statement, own) for statement in body]


def _phases(
    body: Sequence[Statement], in_registers: Sequence[Variable]
) -> Iterator[list[Statement]]:
    """Groups statements into launches. Those that pass on a scalar in a register share one."""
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
    return {load.source for expr in expressions(body) for load in expr.loads}


class _Thread(StatementWriter):
    """Writes a device function in which each thread takes one iteration of some parallel loops."""

    def __init__(self, op: te.SerialOp, variant: Variant) -> None:
        buffers = dict(zip(variant.signature.values, variant.builder.parameters, strict=False))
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
        axes = [(loop.axis, loop.extent) for loop in loops]
        iteration = builder.block * _THREADS + builder.thread
        with (
            builder.only_if(iteration < iteration_count(loops, self.start)),
            self._own_scalars(self._zeros(body if loops else ())),
        ):
            self._block(body, unravel(iteration, axes, self.start))
