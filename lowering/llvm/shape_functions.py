"""Shape functions as LLVM IR: 64-bit arithmetic that notices when it goes wrong."""

from __future__ import annotations

from functools import reduce

from llvmlite import ir

from anyshape.dialects import shape_heap
from anyshape.dialects.checks import template_fields
from anyshape.dialects.dim import Apply, Atom, Condition, Dim, Slot
from anyshape.dialects.dim.expr import Monomial
from anyshape.lowering.llvm.code import I1, I32, I64, PTR, Code, declare, printf_format


def shape_function(module: ir.Module, name: str) -> ir.Function:
    return declare(module, f"shape_heap.{name}", I32, [PTR, PTR])


def emit_shape_function(module: ir.Module, op: shape_heap.FuncOp) -> None:
    function = shape_function(module, op.symbol)
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    function.args[0].name, function.args[1].name = "context", op.args[0].name_hint or "heap"
    code, heap = Code(function), function.args[1]
    sizes = SizeArithmetic(code, heap)
    for step in op.block.ops:
        if isinstance(step, shape_heap.SetOp):
            value = sizes.dim(step.value.data[0])
            if step.message.data or step.value.data[0].constant is None:
                sizes.require(code.compare(value, ">=", 0))
                sizes.report(step.message.data)
            sizes.set(step.slot.value.data, value)
        elif isinstance(step, shape_heap.CheckOp):
            for condition in step.conditions.data:
                sizes.require(sizes.holds(condition))
            sizes.report(step.message.data)
    code.succeed()


class SizeArithmetic:
    def __init__(self, code: Code, heap: ir.Value) -> None:
        self.code, self.b, self.heap = code, code.b, heap
        self.is_valid: ir.Value = I1(1)
        self._known: dict[Monomial, ir.Value] = {}
        """Products of atoms that are computed already. The steps of a function share most."""

    def set(self, slot: int, value: ir.Value) -> None:
        self.code.set_item(self.heap, slot, value)
        if (Slot(slot),) in self._known:
            self._known.clear()

    def require(self, condition: ir.Value) -> None:
        is_first = self.is_valid == I1(1)
        self.is_valid = condition if is_first else self.b.and_(self.is_valid, condition)

    def report(self, template: str) -> None:
        shown = [self.code.item(self.heap, slot) for slot in template_fields(template)]
        self.code.fail_if(self.b.not_(self.is_valid), printf_format(template), *shown)
        self.is_valid = I1(1)

    def holds(self, condition: Condition) -> ir.Value:
        lhs, rhs = self.dim(condition.lhs), self.dim(condition.rhs)
        if condition.relation == "broadcasts":
            return self._broadcasts(lhs, rhs)
        return self.code.compare(lhs, condition.relation, rhs)

    def dim(self, dim: Dim) -> ir.Value:
        terms: list[ir.Value] = []
        for monomial, coefficient in dim.terms.items():
            if not -(2**63) <= coefficient < 2**63:
                self.require(I1(0))
                continue
            factors = [self._product(monomial)] if monomial else []
            factors += [I64(coefficient)] if coefficient != 1 or not factors else []
            terms.append(reduce(lambda a, b: self._checked("smul", a, b), factors))
        return reduce(lambda a, b: self._checked("sadd", a, b), terms) if terms else I64(0)

    def _product(self, monomial: Monomial) -> ir.Value:
        if monomial not in self._known:
            factors = (self._product((atom,)) for atom in monomial)
            self._known[monomial] = (
                self._atom(monomial[0])
                if len(monomial) == 1
                else reduce(lambda a, b: self._checked("smul", a, b), factors)
            )
        return self._known[monomial]

    def _checked(self, operation: str, left: ir.Value, right: ir.Value) -> ir.Value:
        pair = getattr(self.b, f"{operation}_with_overflow")(left, right)
        self.require(self.b.not_(self.b.extract_value(pair, 1)))
        return self.b.extract_value(pair, 0)

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Slot):
            return self.code.item(self.heap, atom.index)
        assert isinstance(atom, Apply)
        return reduce(lambda a, b: self._apply(atom.kind, a, b), map(self.dim, atom.args))

    def _apply(self, kind: str, left: ir.Value, right: ir.Value) -> ir.Value:
        code, b = self.code, self.b
        if kind in ("min", "max"):
            return code.call_c(f"llvm.s{kind}.i64", I64, left, right)
        if kind == "broadcast":
            self.require(self._broadcasts(left, right))
            return b.select(code.compare(left, "==", 1), right, left)
        is_defined = b.and_(code.compare(right, "!=", 0), code.compare(left, "!=", -(2**63)))
        self.require(is_defined)
        right = b.select(is_defined, right, I64(1))
        remainder = b.srem(left, right)
        rounded_up = b.and_(
            code.compare(remainder, "!=", 0), code.compare(b.xor(remainder, right), "<", 0)
        )
        if kind == "mod":
            return b.select(rounded_up, b.add(remainder, right), remainder)
        return b.sub(b.sdiv(left, right), b.zext(rounded_up, I64))

    def _broadcasts(self, left: ir.Value, right: ir.Value) -> ir.Value:
        pairs = ((left, right), (left, 1), (right, 1))
        return reduce(self.b.or_, (self.code.compare(a, "==", b) for a, b in pairs))
