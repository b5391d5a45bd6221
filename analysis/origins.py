"""Which ops of the source program each kernel call computes.

No pass has to keep a record: a value's name passes to its replacement. So a call stands for the ops
that led to its result's name, back to the names that the lowered function still has.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from anyshape.analysis.aliases import source_of
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import place
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable


@dataclass(frozen=True)
class Origin:
    name: str
    """An ONNX node's name, or a position in a file."""
    type: str


@dataclass(frozen=True)
class _Made:
    number: int
    origin: Origin | None
    operands: tuple[str, ...]


class Origins:
    """Make it before the module is lowered, and ask it afterwards."""

    def __init__(self, module: ModuleOp) -> None:
        NameTable(module)
        self._made: dict[tuple[str, str], _Made] = {}
        self._last_at: dict[tuple[str, str], str] = {}
        self._kept: dict[Operation, set[str]] = {}
        for symbol, function in functions(module, relax.FuncOp).items():
            for number, op in enumerate(function.walk()):
                for value in op.results:
                    if made := _made(number, op, value):
                        self._made[symbol, name := value.name_hint or ""] = made
                        self._last_at[symbol, place(op)] = name

    def of(self, call: Operation, results: Collection[SSAValue]) -> list[Origin]:
        """In the order of the source."""
        function = call
        while not isinstance(function, relax.FuncOp):
            function = function.parent_op()
            assert function is not None
        if function not in self._kept:
            self._kept[function] = set(_names(v for op in function.walk() for v in op.results))
        symbol, kept = function.symbol, self._kept[function]
        stack = [name for name in _names(results) if (symbol, name) in self._made]
        # A result that a pass has made up has only its location to go by.
        stack = stack or [self._last_at.get((symbol, place(call)), "")]
        found: dict[str, _Made] = {}
        while stack:
            if (name := stack.pop()) not in found and (made := self._made.get((symbol, name))):
                found[name] = made
                stack += (operand for operand in made.operands if operand not in kept)
        ordered = sorted(found.values(), key=lambda made: made.number)
        return list(dict.fromkeys(made.origin for made in ordered if made.origin))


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
