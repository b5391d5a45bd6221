"""The invariants of a function that no single op can check.

1. A value is defined before it is used, and only outputs leave a dataflow block.
2. A symbol is bound before it is used: by a parameter, a `match_shape` or a carried value. A
   numbered unknown is also bound by the result of any op that checks its results.
3. Symbols outlive a dataflow block, but not a branch or a loop body.
4. A dataflow block holds no control flow and no reference.
5. Calls and returns fit, and so do the constants that the initializer computes.
6. The heap and memory appear only in a lowered function, and tuples only in any other.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from xdsl.dialects.builtin import IntAttr, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import kernel, te
from anyshape.dialects.diagnostics import OpError
from anyshape.dialects.dim import Condition, Symbol, symbols_in
from anyshape.dialects.function import FunctionOp, blocks_of, functions, module_of, terminator
from anyshape.dialects.relax.binding import ChecksResults, matched_dims, solve
from anyshape.dialects.relax.calls import CallDpsOp, CallOp, CallPackedOp
from anyshape.dialects.relax.constants import ConstantOp
from anyshape.dialects.relax.control import NotInDataflow
from anyshape.dialects.relax.rules import Requirements
from anyshape.dialects.relax.structure import DataflowOp, FuncOp, MatchShapeOp, verify_terminator
from anyshape.dialects.types import (
    RefType,
    Shaped,
    TupleType,
    awaits_rank,
    shaped_type,
    tensor_type,
)


def verify_function(function: FuncOp) -> None:
    _Verifier(function).run()


class _Verifier:
    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.visible: set[SSAValue] = set()

    @cached_property
    def callees(self) -> dict[str, FunctionOp]:
        return functions(module_of(self.function), FunctionOp) if self.function.parent else {}

    @cached_property
    def initializers(self) -> list[FuncOp]:
        return [op for op in self.callees.values() if isinstance(op, FuncOp) and op.initializer]

    def run(self) -> None:
        function, bound = self.function, set[Symbol]()
        if function.initializer and len(self.initializers) > 1:
            raise VerifyException("a module has only one initializer")
        self._level(function.block.arg_types)
        self._bind(function.block.arg_types, bound, function.constraints)
        self._use([function.where] if function.where else [], bound)
        self._block(function.block, bound)
        self._use(function.outputs, bound)
        verify_terminator(terminator(function.block), function.outputs, "result")

    def _block(self, block: Block, bound: set[Symbol]) -> None:
        defined: list[SSAValue] = list(block.args)
        self.visible.update(block.args)
        for op in block.ops:
            try:
                self._op(op, bound)
            except OpError:
                raise
            except VerifyException as error:
                raise OpError(op, str(error)) from None
            defined += op.results
            self.visible.update(op.results)
        self.visible.difference_update(defined)

    def _op(self, op: Operation, bound: set[Symbol]) -> None:
        for value in op.operands:
            if value not in self.visible:
                raise VerifyException(_why_hidden(value, op))
        uses_cell = any(isinstance(type, RefType) for type in op.operand_types)
        if isinstance(op.parent_op(), DataflowOp) and (op.has_trait(NotInDataflow) or uses_cell):
            raise VerifyException("a dataflow block holds no control flow and no reference")
        self._level(op.result_types)
        self._use(op.properties.values(), bound)
        for block in blocks_of(op):
            inner = bound if isinstance(op, DataflowOp) else set(bound)
            self._bind(block.arg_types, inner)
            self._block(block, inner)
        if isinstance(op, MatchShapeOp):
            self._bind(op.result_types, bound)
        elif op.has_trait(ChecksResults, value_if_unregistered=False):
            self._use(op.result_types, bound, but_unknowns=True)
            self._bind(op.result_types, bound)
        self._use(op.result_types, bound)
        self._call(op)
        if isinstance(op, ConstantOp) and isinstance(op.value, IntAttr):
            self._initialized(op.value.data, op.result.type)

    def _level(self, types: Sequence[Attribute]) -> None:
        for type in types:
            if self.function.lowered and isinstance(type, TupleType):
                raise VerifyException("a lowered function has no tuples")
            if not self.function.lowered and not isinstance(type, Shaped | TupleType | RefType):
                raise VerifyException(f"{type} is not a relax type")

    def _initialized(self, position: int, type: Attribute) -> None:
        if self.function.initializer:
            raise VerifyException("an initializer cannot read its own results")
        results = self.initializers[0].outputs if self.initializers else ()
        if not 0 <= position < len(results):
            raise VerifyException(f"the module's initializer has no result {position}")
        if results[position] != type:
            raise VerifyException(
                f"result {position} of the initializer is {results[position]}, not {type}"
            )

    def _bind(
        self, types: Sequence[Attribute], bound: set[Symbol], constraints: Iterable[Condition] = ()
    ) -> None:
        if not self.function.lowered:
            bound.update(found.symbol for found in solve(matched_dims(types), bound, constraints))
            self._use(types, bound)

    def _use(
        self, items: Iterable[Attribute], bound: set[Symbol], but_unknowns: bool = False
    ) -> None:
        for symbol in () if self.function.lowered else symbols_in(*items):
            if symbol not in bound and not (but_unknowns and symbol.unknown_number):
                raise VerifyException(
                    f"the symbol {symbol} is not bound here; bind it in a parameter's type or with"
                    " relax.match_shape"
                )

    def _call(self, op: Operation) -> None:
        if isinstance(op, CallOp):
            callee = self.callees.get(op.callee.string_value())
            if not isinstance(callee, FuncOp):
                raise VerifyException(f"{op.callee} is not a relax.func")
            op.infer(callee, Requirements())
        elif isinstance(op, CallPackedOp) and op.destinations:
            if not self.function.lowered:
                raise VerifyException("a call cannot write its arguments; use relax.call_dps")
            if not 0 <= (count := op.destinations.value.data) <= len(op.args):
                raise VerifyException(f"it cannot fill {count} of {len(op.args)} arguments")
        elif isinstance(op, kernel.CallOp):
            self._launch(op)
        elif isinstance(op, CallDpsOp) and op.shapes and not self.function.lowered:
            raise VerifyException("with(...) is for lower-shapes to add")
        elif isinstance(op, CallDpsOp) and op.kernel is not None and not self.function.lowered:
            callee = self.callees.get(op.kernel)
            if not isinstance(callee, te.FuncOp):
                raise VerifyException(f"{op.callee} is not a te.func")
            if not awaits_rank(op):
                op.infer(callee, Requirements())

    def _launch(self, op: kernel.CallOp) -> None:
        if not self.function.lowered:
            raise VerifyException("only a lowered function runs kernels; use relax.call_dps")
        callee = self.callees.get(op.callee.string_value())
        sizes = sum(shaped_type(shape).rank for shape in op.sizes)
        given = [*(tensor_type(t).dtype for t in op.tensors), *[i64] * sizes]
        if isinstance(callee, kernel.FuncOp):
            types = callee.function_type.inputs
            if given != [t.dtype if isinstance(t, kernel.BufferType) else t for t in types]:
                raise VerifyException(f"{op.callee} takes {callee.function_type.inputs}")
        elif not isinstance(callee, te.FuncOp):
            raise VerifyException(f"{op.callee} is not a kernel")


def _why_hidden(value: SSAValue, user: Operation) -> str:
    name = f"%{value.name_hint}" if value.name_hint else "a value"
    holder = value.owner.parent_op()
    if isinstance(holder, DataflowOp) and not holder.is_ancestor(user):
        return f"{name} is used outside its dataflow block, which only outputs leave"
    return f"{name} is used before it is defined"
