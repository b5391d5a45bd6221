"""Which ops of the source program each kernel call computes.

No pass has to keep a record: a value's name passes to its replacement. So a call stands for the ops
that led to its result's name, back to the names that the lowered function still has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import source_of
from anyshape.dialects import kernel, relax
from anyshape.dialects.diagnostics import place
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable


@dataclass(frozen=True)
class Origin:
    name: str
    """An ONNX node's name, or a position in a file."""
    type: str


@dataclass(frozen=True, order=True)
class _Made:
    number: int
    origin: Origin | None = field(compare=False)
    operands: tuple[str, ...]


class Origins:
    """Records a module's ops before it is lowered, to say afterwards which each call computes."""

    def __init__(self, module: ModuleOp) -> None:
        NameTable(module)
        self._made: dict[tuple[str, str], _Made] = {}
        self._last_at: dict[tuple[str, str], str] = {}
        for symbol, function in functions(module, relax.FuncOp).items():
            for number, op in enumerate(function.walk()):
                for value in op.results:
                    if made := _made(number, op, value):
                        self._made[symbol, name := value.name_hint or ""] = made
                        self._last_at[symbol, place(op)] = name

    def of(self, calls: Mapping[kernel.CallOp, int]) -> dict[kernel.CallOp, list[Origin]]:
        """`calls` are in program order, each with the number of its results."""
        by_function: dict[relax.FuncOp, dict[kernel.CallOp, int]] = defaultdict(dict)
        for call, results in calls.items():
            function = call.parent_op()
            while not isinstance(function, relax.FuncOp):
                assert function is not None
                function = function.parent_op()
            by_function[function][call] = results
        return {
            call: list(dict.fromkeys(made.origin for made in sorted(ops) if made.origin))
            for function, its_calls in by_function.items()
            for call, ops in self._attribute(function, its_calls).items()
        }

    def _attribute(
        self, function: relax.FuncOp, calls: Mapping[kernel.CallOp, int]
    ) -> dict[kernel.CallOp, set[_Made]]:
        symbol = function.symbol
        kept = {*_names(value for op in function.walk() for value in op.results)}
        kept |= {*_names(function.args)}
        found: dict[kernel.CallOp, set[_Made]] = {}
        # Calls whose result a pass has made up, such as merged siblings, by what they read.
        made_up: dict[str, kernel.CallOp] = {}
        for call, results in calls.items():
            found[call], reads = set(), set(_names(call.tensors[:-results]))
            stack = [
                name for name in _names(call.tensors[-results:]) if (symbol, name) in self._made
            ]
            if not stack:
                stack = [self._last_at.get((symbol, place(call)), "")]
                made_up |= dict.fromkeys(reads, call)
            seen: set[str] = set()
            while stack:
                if (name := stack.pop()) not in seen and (made := self._made.get((symbol, name))):
                    seen.add(name)
                    unread = (operand for operand in made.operands if operand not in reads)
                    found[next((made_up[n] for n in unread if n in made_up), call)].add(made)
                    stack += (operand for operand in made.operands if operand not in kept)
        return found


def _made(number: int, op: Operation, value: SSAValue) -> _Made | None:
    if isinstance(op, relax.DataflowOp | relax.MatchShapeOp):
        return _Made(number, None, _names([source_of(value) or value]))
    if isinstance(op, relax.CallDpsOp):
        return _Made(number, Origin(place(op), op.kernel or op.name), _names(op.args))
    if isinstance(op, relax.TensorOp):
        return _Made(number, Origin(place(op), op.name), _names(op.operands))
    return None


def _names(values: Iterable[SSAValue]) -> tuple[str, ...]:
    return tuple(value.name_hint or "" for value in values)
