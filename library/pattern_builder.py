"""Builds the replacement of an op, inside a rewrite pattern."""

from __future__ import annotations

from functools import cached_property
from types import TracebackType
from typing import TypeVar

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.function import module_of
from anyshape.dialects.names import NameTable
from anyshape.dialects.relax.rules import verify_fit
from anyshape.library.op_builder import OpBuilder
from anyshape.library.value import Value
from anyshape.transforms.base import Rewriter
from anyshape.transforms.kernel_library import KernelLibrary

_OpT = TypeVar("_OpT", bound=Operation)


class PatternBuilder(OpBuilder):
    """Builds just ahead of `op`, at its location, and tells `rewriter` what it has built.

    with PatternBuilder(op, rewriter) as b:
        x, y = b.operands
        b.replace(x + y)
    """

    def __init__(self, op: Operation, rewriter: PatternRewriter) -> None:
        shared = rewriter.kernels if isinstance(rewriter, Rewriter) else None
        module = module_of(op)
        super().__init__(InsertPoint.before(op), shared or KernelLibrary(module, NameTable(module)))
        self.location = op.location
        self._matched, self._rewriter, self._built = op, rewriter, list[Operation]()

    @cached_property
    def operands(self) -> list[Value]:
        """Those of the matched op."""
        return [self.value(operand) for operand in self._matched.operands]

    def replace(self, *results: Value) -> None:
        """Gives the matched op's uses to `results`, and erases it. Nothing is built after this."""
        old, new = self._matched.results, [self.ssa(self.value(x)) for x in results]
        verify_fit(old.types, [x.type for x in new], "replacement")
        fitted = [self._fitted(value, like) for value, like in zip(new, old, strict=True)]
        self._rewriter.replace(self._matched, [], fitted)
        self.drop_unused_ops()

    def append(self, op: _OpT, hint: str = "") -> _OpT:
        if self._matched.parent is None:
            raise VerifyException(f"{self._matched.name} is gone, so nothing can go ahead of it")
        self._built.append(op)
        return super().append(op, hint)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        super().__exit__(kind, error, traceback)
        for op in (op for op in self._built if op.parent is not None):
            self._rewriter.has_done_action = True
            self._rewriter.handle_operation_insertion(op)

    def _fitted(self, value: SSAValue, like: SSAValue) -> SSAValue:
        """`value` with the type that the uses of `like` rely on. A match binds and checks it."""
        if value.type == like.type:
            return value
        return self.append(relax.MatchShapeOp(value, like.type)).result
