"""Emits the scalar ops for one element of a `te` expression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, tensor
from xdsl.dialects.builtin import TensorType, i64
from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dim import Apply, Dim, at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import REDUCERS, identity
from anyshape.dialects.te.expr import Source
from anyshape.lowering.linalg import arithmetic
from anyshape.lowering.linalg.builder import INDEX, Builder, scalar_type
from anyshape.lowering.linalg.faults import BY_ZERO, OUT_OF_RANGE, index_of, is_inside


@dataclass
class Elements:
    builder: Builder
    source: Callable[[Source], SSAValue]
    """The tensor that a load reads. A serial program holds its scalars as such."""
    place: str | None = None
    """If given, what can fail is checked where it is evaluated, and the message starts so."""

    def value(self, expr: te.Expr) -> SSAValue:
        if expr not in self.builder.known:
            value = self._compute(expr)
            self.builder.known[expr] = value
        return self.builder.known[expr]

    def _compute(self, expr: te.Expr) -> SSAValue:
        b = self.builder
        match expr:
            case te.Const():
                return b.constant(expr.value, expr.dtype)
            case te.Index(Dim(constant=int(number))) if abs(number) < 2**63:
                return b.constant(number, DType.i64)
            case te.Cast(te.Index(Dim(constant=int(number)))) if (
                expr.dtype.is_float and abs(number) < 2**53
            ):
                return b.constant(number, expr.dtype)
            case te.Index():
                return b.emit(arith.IndexCastOp(b.size(expr.value), i64))
            case te.Load():
                return self._load(expr)
            case te.Packed():
                return self.value(expr.load)
            case te.Cast():
                return arithmetic.cast(b, self.value(expr.value), expr.value.dtype, expr.dtype)
            case te.Call():
                return self._call(expr)
            case te.When():
                return self._when(expr)
            case te.Lookup():
                return self._lookup(expr)
            case _:
                assert isinstance(expr, te.Reduce)
                return self._reduce(expr)

    def _load(self, load: te.Load) -> SSAValue:
        b, source = self.builder, self.source(load.source)
        if not isinstance(source.type, TensorType):
            return source
        indices = [b.size(index) for index in load.indices]
        return b.emit(tensor.ExtractOp(source, indices, scalar_type(load.dtype)))

    def _call(self, call: te.Call) -> SSAValue:
        b, args, dtype = self.builder, [self.value(arg) for arg in call.args], call.args[-1].dtype
        if call.can_fail and self.place is not None:
            b.check(b.compare("ne", args[1], b.constant(0, dtype)), f"{self.place}: {BY_ZERO}")
        return arithmetic.apply(b, call.primitive, dtype, *args)

    def _when(self, when: te.When) -> SSAValue:
        b = self.builder
        holds = b.holds(when.condition)
        if self._is_harmless(when.then) and self._is_harmless(when.otherwise):
            return b.select(holds, self.value(when.then), self.value(when.otherwise))
        (chosen,) = b.choose(
            holds, lambda: [self.value(when.then)], lambda: [self.value(when.otherwise)]
        )
        return chosen

    def _is_harmless(self, expr: te.Expr) -> bool:
        """Whether it may be evaluated where it is not wanted."""
        for node in expr.walk():
            touches_memory = isinstance(node, te.Load) and node not in self.builder.known
            atoms = (atom for dim in node.dims for atom in dim.walk())
            divides = any(isinstance(atom, Apply) and atom.is_infix for atom in atoms)
            if touches_memory or divides or node.can_fail or isinstance(node, te.Reduce):
                return False
        return True

    def _lookup(self, lookup: te.Lookup) -> SSAValue:
        index = self.checked(index_of(lookup), lookup.extent)
        with self.builder.scope():
            self.builder.bind(lookup.axis, index)
            return self.value(lookup.body)

    def checked(self, position: te.Expr, extent: Dim) -> SSAValue:
        """An i64 as an index below `extent`."""
        b = self.builder
        if isinstance(position, te.Index) and self._is_below(position.value, extent):
            return b.size(position.value)
        value, is_valid = self.value(position), self.value(is_inside(position, extent))
        if self.place is not None:
            b.check(is_valid, f"{self.place}: {OUT_OF_RANGE}")
        else:
            # The check is made ahead, but nothing stops a compiler from moving a pure op above it.
            value = b.select(is_valid, value, b.constant(0, DType.i64))
        return b.emit(arith.IndexCastOp(value, INDEX), "at")

    def _is_below(self, index: Dim, extent: Dim) -> bool:
        return all(map(self.builder.facts.proves, (at_most(0, index), at_most(index + 1, extent))))

    def _reduce(self, expr: te.Reduce) -> SSAValue:
        b = self.builder

        def step(so_far: Sequence[SSAValue]) -> list[SSAValue]:
            element = self.value(expr.element)
            return [arithmetic.apply(b, REDUCERS[expr.reducer], expr.dtype, so_far[0], element)]

        start = b.constant(identity(expr.reducer, expr.dtype), expr.dtype)
        (total,) = b.loop(expr.axis, expr.extent, [start], step)
        return total
