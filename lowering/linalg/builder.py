"""Emits upstream ops into one function: constants, sizes, checks and structured control flow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

from xdsl.dialects import arith, builtin, cf, scf, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, FloatAttr, IndexType, IntegerAttr, IntegerType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.hints import isa

from anyshape.dialects import te
from anyshape.dialects.dim import Apply, Atom, Axis, Condition, Dim, Facts, at_most, equal, not_zero
from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import stem_of
from anyshape.dialects.types import TensorType

INDEX = IndexType()

_OpT = TypeVar("_OpT", bound=Operation)
_BinaryOp = Callable[[SSAValue, SSAValue], Operation]


def scalar_type(dtype: DType) -> Any:
    """Integers are signless, as `arith` wants them. The ops say which are unsigned."""
    return IntegerType(8 * dtype.size) if dtype.kind == "u" else dtype.attribute


def upstream_type(type: TensorType) -> builtin.TensorType[Any]:
    """`[n, 4]` becomes `?x4`."""
    return builtin.TensorType(scalar_type(type.dtype), static_sizes(type.shape))


def static_sizes(dims: Sequence[Dim]) -> list[int]:
    """Gives the sizes as upstream lists them, with a marker for each that is not fixed."""
    return [DYNAMIC_INDEX if dim.constant is None else dim.constant for dim in dims]


def type_of(value: SSAValue) -> builtin.TensorType[Attribute]:
    assert isa(value.type, builtin.TensorType[Attribute])
    return value.type


def common_type(
    first: builtin.TensorType[Attribute], second: builtin.TensorType[Attribute]
) -> builtin.TensorType[Attribute]:
    """The type that has only the fixed sizes on which both agree."""
    pairs = zip(first.get_shape(), second.get_shape(), strict=True)
    return builtin.TensorType(
        first.element_type, [a if a == b else DYNAMIC_INDEX for a, b in pairs]
    )


class Builder:
    def __init__(self, entry: Block) -> None:
        self.block = self._entry = entry
        self.facts = Facts()
        self.known: dict[Dim | te.Expr, SSAValue] = {}
        """The values that are in scope. A size is an `index`."""
        self.in_kernel: bool = False
        self._constants: dict[tuple[te.Expr | int, Attribute], SSAValue] = {}
        self._last_constant: Operation | None = None

    def insert(self, op: _OpT) -> _OpT:
        self.block.add_op(op)
        return op

    def emit(self, op: Operation, name: str | None = None) -> SSAValue:
        """Inserts an op that has one result, and returns that."""
        (result,) = self.insert(op).results
        result.name_hint = name
        return result

    @contextmanager
    def scope(self, block: Block | None = None) -> Generator[None]:
        """Forgets at its end what was computed or learned inside. Ops go into `block`, if given."""
        outer = self.block, self.known, self.facts, self.in_kernel
        self.block, self.known = block or self.block, dict(self.known)
        yield
        self.block, self.known, self.facts, self.in_kernel = outer

    def bind(self, axis: Axis, value: SSAValue) -> None:
        """Gives `axis` a value, which hides that of any outer axis of the same name."""
        if axis.dim in self.known:
            self.known = {key: old for key, old in self.known.items() if axis not in key.axes}
            self.facts = Facts()
        self.known[axis.dim] = value

    def constant(self, value: float, dtype: DType) -> SSAValue:
        number, type = te.const(value, dtype), scalar_type(dtype)
        if dtype.is_float:
            return self._pooled(number, FloatAttr(number.value, type), "cst")
        return self._pooled(number, IntegerAttr(int(number.value), type), "cst")

    def index(self, value: int) -> SSAValue:
        wrapped = (value + 2**63) % 2**64 - 2**63
        return self._pooled(
            value, IntegerAttr(wrapped, INDEX), f"c{value}" if value >= 0 else "cst"
        )

    def _pooled(self, key: te.Expr | int, value: FloatAttr | IntegerAttr, name: str) -> SSAValue:
        """Scalar constants stand at the top of the function, where MLIR's own folder puts them."""
        if (key, value.type) not in self._constants:
            op = arith.ConstantOp(value)
            if self._last_constant is not None:
                self._entry.insert_op_after(op, self._last_constant)
            elif self._entry.first_op is not None:
                self._entry.insert_op_before(op, self._entry.first_op)
            else:
                self._entry.add_op(op)
            op.result.name_hint, self._last_constant = name, op
            self._constants[key, value.type] = op.result
        return self._constants[key, value.type]

    def make_way_for(self, names: Collection[str | None]) -> None:
        """Renames a constant such as `%c0` if the program has a value of that name."""
        for constant in self._constants.values():
            if constant.name_hint in names:
                constant.name_hint = "cst"

    def size(self, dim: Dim) -> SSAValue:
        if dim.constant is not None:
            return self.index(dim.constant)
        if dim not in self.known:
            self.known[dim] = self._applied(dim.atom) if dim.atom else self._polynomial(dim)
        return self.known[dim]

    def fixed_or_size(self, dim: Dim) -> SSAValue | int:
        return self.size(dim) if dim.constant is None else dim.constant

    def dynamic_sizes(self, dims: Sequence[Dim]) -> list[SSAValue]:
        return [self.size(dim) for dim in dims if dim.constant is None]

    def _polynomial(self, dim: Dim) -> SSAValue:
        if len(dim.terms) == 1:
            ((monomial, coefficient),) = dim.terms.items()
            factors = [self.size(atom.dim) for atom in monomial]
            scale = [self.index(coefficient)] if coefficient != 1 else []
            return self._fold(arith.MuliOp, [*factors, *scale])
        first, *others = sorted(dim.terms.items(), key=lambda term: term[1] < 0)
        total = self.size(Dim(dict([first])))
        for monomial, coefficient in others:
            op = arith.AddiOp if coefficient > 0 else arith.SubiOp
            total = self.emit(op(total, self.size(Dim({monomial: abs(coefficient)}))))
        return total

    def _applied(self, atom: Atom) -> SSAValue:
        assert isinstance(atom, Apply), f"nothing has bound {atom}"
        args = [self.size(arg) for arg in atom.args]
        if atom.kind == "broadcast":
            return self._fold(lambda a, b: arith.SelectOp(self._equals(a, 1), b, a), args)
        if not atom.is_infix:
            return self._fold(arith.MinSIOp if atom.kind == "min" else arith.MaxSIOp, args)
        dividend, divisor = args
        # A kernel that has no elements may divide by zero, and its bounds are computed regardless.
        if not self.in_kernel and not self.facts.proves(not_zero(atom.args[1])):
            divisor = self.select(self._equals(divisor, 0), self.index(1), divisor)
        if atom.kind == "mod" and all(arg.interval()[0] >= 0 for arg in atom.args):
            return self.emit(arith.RemSIOp(dividend, divisor))
        quotient = self.emit(arith.FloorDivSIOp(dividend, divisor))
        if atom.kind == "floordiv":
            return quotient
        return self.emit(arith.SubiOp(dividend, self.emit(arith.MuliOp(quotient, divisor))))

    def _fold(self, op: _BinaryOp, values: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self.emit(op(a, b)), values)

    def _equals(self, value: SSAValue, number: int) -> SSAValue:
        return self.compare("eq", value, self.index(number))

    def compare(self, predicate: str, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
        return self.emit(arith.CmpiOp(lhs, rhs, predicate), predicate)

    def select(self, condition: SSAValue, then: SSAValue, otherwise: SSAValue) -> SSAValue:
        return self.emit(arith.SelectOp(condition, then, otherwise))

    def holds(self, condition: Condition) -> SSAValue:
        lhs, rhs = self.size(condition.lhs), self.size(condition.rhs)
        if condition.relation != "broadcasts":
            return self.compare("eq" if condition.relation == "==" else "sle", lhs, rhs)
        ways = [self.compare("eq", lhs, rhs), self._equals(lhs, 1), self._equals(rhs, 1)]
        return self._fold(arith.OrIOp, ways)

    def are_equal(self, first: Dim, second: Dim) -> bool:
        return self.facts.proves(equal(first, second))

    def check(self, holds: SSAValue, message: str) -> None:
        self.insert(cf.AssertOp(holds, message))

    def require(self, condition: Condition, message: str) -> None:
        """Checks a condition on sizes, unless it is known to hold."""
        if not self.facts.proves(condition):
            for divisor in (*condition.lhs.divisors, *condition.rhs.divisors):
                self.require(not_zero(divisor), message)
            self.check(self.holds(condition), message)
            self.facts.assume(condition)

    def require_sizes(self, dims: Sequence[Dim], place: str) -> None:
        for dim in dims:
            for condition in (*map(not_zero, dim.divisors), at_most(0, dim)):
                self.require(condition, f"{place}: the size {dim} is negative or undefined")

    def empty(self, type: TensorType) -> SSAValue:
        return self.emit(tensor.EmptyOp(self.dynamic_sizes(type.shape), upstream_type(type)))

    def retyped(self, value: SSAValue, type: builtin.TensorType[Attribute]) -> SSAValue:
        """The same tensor with other sizes fixed in its type. The caller vouches for those."""
        pairs = zip(type_of(value).get_shape(), type.get_shape(), strict=True)
        if any(a != b and DYNAMIC_INDEX not in (a, b) for a, b in pairs):
            # A check has failed by now, but the cast must still verify.
            value = self.emit(tensor.CastOp(value, common_type(type_of(value), type)))
        return value if value.type == type else self.emit(tensor.CastOp(value, type))

    def choose(
        self,
        condition: SSAValue,
        then: Callable[[], Sequence[SSAValue]],
        otherwise: Callable[[], Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        blocks, types = (Block(), Block()), ()
        for block, branch in zip(blocks, (then, otherwise), strict=True):
            with self.scope(block):
                types = self.insert(scf.YieldOp(*branch())).operand_types
        return self.insert(scf.IfOp(condition, types, Region(blocks[0]), Region(blocks[1]))).results

    def loop(
        self,
        axis: Axis,
        extent: Dim,
        initial: Sequence[SSAValue],
        body: Callable[[Sequence[SSAValue]], Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        block = Block(arg_types=[INDEX, *(value.type for value in initial)])
        block.args[0].name_hint = stem_of(axis.name) or "i"
        with self.scope(block):
            self.bind(axis, block.args[0])
            self.facts = self.facts.inside(axis, extent)
            self.insert(scf.YieldOp(*body(block.args[1:])))
        op = scf.ForOp(self.index(0), self.size(extent), self.index(1), initial, block)
        return self.insert(op).results

    def repeat(
        self,
        initial: Sequence[SSAValue],
        condition: Callable[[Sequence[SSAValue]], SSAValue],
        body: Callable[[Sequence[SSAValue]], Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        types = [value.type for value in initial]
        before, after = Block(arg_types=types), Block(arg_types=types)
        with self.scope(before):
            self.insert(scf.ConditionOp(condition(before.args), *before.args))
        with self.scope(after):
            self.insert(scf.YieldOp(*body(after.args)))
        return self.insert(scf.WhileOp(initial, types, Region(before), Region(after))).results
