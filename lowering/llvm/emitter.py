"""Walks ops, and hands each to the method that `emits` its kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import error_at
from anyshape.lowering.llvm.code import Code

_TERMINATORS = scf.YieldOp, relax.YieldOp, relax.ReturnOp
"""Whoever asks for a block takes the operands of these."""
_ValueT = TypeVar("_ValueT")
_MethodT = TypeVar("_MethodT", bound=Callable[..., Any])


def emits(kind: type[Operation]) -> Callable[[_MethodT], _MethodT]:
    """Marks a method that takes an op and its operands' values, and returns its results."""

    def mark(method: _MethodT) -> _MethodT:
        method.__dict__["emits"] = kind
        return method

    return mark


class Emitter(Generic[_ValueT]):
    _methods: ClassVar[dict[type[Operation], Callable[..., Any]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = {item.emits: item for item in vars(cls).values() if hasattr(item, "emits")}
        cls._methods = cls._methods | own

    def __init__(self, code: Code) -> None:
        self.code = code
        self.values: dict[SSAValue, _ValueT] = {}

    def define(self, value: SSAValue, result: _ValueT) -> None:
        self.values[value] = result

    def block(self, block: Block) -> None:
        methods = self._methods
        for op in block.ops:
            if (method := methods.get(type(op))) is None:
                if isinstance(op, _TERMINATORS):
                    return
                raise error_at(op, "there is no native code for this op here")
            made = method(self, op, *map(self.values.__getitem__, op.operands))
            results: list[Any] = made if isinstance(made, list) else [made]  # pyright: ignore
            for value, result in zip(op.results, results, strict=False):
                self.define(value, result)
