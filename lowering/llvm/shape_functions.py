"""Shape functions as LLVM IR: 64-bit arithmetic that notices when it goes wrong."""

from __future__ import annotations

from ctypes import c_int64
from functools import reduce

from llvmlite import ir

from anyshape.dialects import shape_heap
from anyshape.dialects.checks import template_fields
from anyshape.dialects.dim import Apply, Atom, Condition, Dim, Slot
from anyshape.dialects.dim.expr import Monomial
from anyshape.lowering.llvm.code import Code, declare, printf_format
from anyshape.lowering.llvm.types import I1, I32, I64, PTR
from anyshape.lowering.llvm.values import Int, Ints
from anyshape.runtime.abi import Status


def shape_function(module: ir.Module, name: str) -> ir.Function:
    return declare(module, f"shape_heap.{name}", I32, [PTR, PTR])


def emit_shape_function(
    module: ir.Module, op: shape_heap.FuncOp, messages: shape_heap.Messages
) -> None:
    function = shape_function(module, op.symbol)
    function.attributes.add("alwaysinline")
    code = Code(function, "context", op.args[0].name_hint or "heap")
    sizes = SizeArithmetic(code, code.typed(function.args[1], c_int64))
    for step in op.block.ops:
        if isinstance(step, shape_heap.SetOp):
            value = sizes.dim(step.value.data[0])
            if step.message or step.value.data[0].constant is None:
                sizes.require(value >= 0)
                sizes.report(messages[step.message])
            sizes.set(step.slot.value.data, value)
        elif isinstance(step, shape_heap.CheckOp):
            for condition in step.conditions.data:
                sizes.require(sizes.holds(condition))
            sizes.report(messages[step.message])
    code.ret(Status.OK)


class SizeArithmetic:
    def __init__(self, code: Code, heap: Ints) -> None:
        self.code, self.b, self.heap = code, code.b, heap
        self._is_valid: Int | None = None
        self._known: dict[Monomial, Int] = {}
        """Products of atoms that are computed already. The steps of a function share most."""

    def set(self, slot: int, value: Int) -> None:
        self.heap[slot] = value
        if (Slot(slot),) in self._known:
            self._known.clear()

    def require(self, condition: Int) -> None:
        self._is_valid = condition if self._is_valid is None else self._is_valid & condition

    def report(self, template: str) -> None:
        """Fails unless all that was required since the last report holds."""
        if self._is_valid is not None:
            shown = [self.heap[slot] for slot in template_fields(template)]
            self.code.fail_if(~self._is_valid, printf_format(template), *shown)
            self._is_valid = None

    def holds(self, condition: Condition) -> Int:
        lhs, rhs = self.dim(condition.lhs), self.dim(condition.rhs)
        if condition.relation == "broadcasts":
            return _broadcasts(lhs, rhs)
        return lhs == rhs if condition.relation == "==" else lhs <= rhs

    def dim(self, dim: Dim) -> Int:
        terms: list[Int] = []
        for monomial, coefficient in dim.terms.items():
            if not -(2**63) <= coefficient < 2**63:
                self.require(self.code.typed(I1(0)))
                continue
            factors = [self._product(monomial)] if monomial else []
            factors += [self.code.typed(coefficient)] if coefficient != 1 or not factors else []
            terms.append(reduce(lambda a, b: self._checked("smul", a, b), factors))
        return (
            reduce(lambda a, b: self._checked("sadd", a, b), terms) if terms else self.code.typed(0)
        )

    def _product(self, monomial: Monomial) -> Int:
        if monomial not in self._known:
            factors = (self._product((atom,)) for atom in monomial)
            self._known[monomial] = (
                self._atom(monomial[0])
                if len(monomial) == 1
                else reduce(lambda a, b: self._checked("smul", a, b), factors)
            )
        return self._known[monomial]

    def _checked(self, operation: str, left: Int, right: Int) -> Int:
        pair = getattr(self.b, f"{operation}_with_overflow")(left, right)
        self.require(~Int(self.b, self.b.extract_value(pair, 1)))
        return Int(self.b, self.b.extract_value(pair, 0))

    def _atom(self, atom: Atom) -> Int:
        if isinstance(atom, Slot):
            return self.heap[atom.index]
        assert isinstance(atom, Apply)
        return reduce(lambda a, b: self._apply(atom.kind, a, b), map(self.dim, atom.args))

    def _apply(self, kind: str, left: Int, right: Int) -> Int:
        if kind in ("min", "max"):
            return self.code.call_c(f"llvm.s{kind}.i64", I64, left, right)
        if kind == "broadcast":
            self.require(_broadcasts(left, right))
            return (left == 1).select(right, left)
        is_defined = (right != 0) & (left != -(2**63))
        self.require(is_defined)
        right = is_defined.select(right, 1)
        remainder = Int(self.b, self.b.srem(left, right))
        rounded_up = (remainder != 0) & ((remainder ^ right) < 0)
        if kind == "mod":
            return rounded_up.select(remainder + right, remainder)
        return Int(self.b, self.b.sdiv(left, right)) - rounded_up.to(I64)


def _broadcasts(left: Int, right: Int) -> Int:
    return (left == right) | (left == 1) | (right == 1)
