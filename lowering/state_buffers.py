"""Rewrites functions to take some parameters as the first rows of buffers, for `append-in-place`.

An append writes only past the old length, so it changes no row that anything has read or may still
read. It therefore needs no place in the order of the readers, and a call that fails changes nothing
that counts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

from xdsl.dialects.builtin import (
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Operation, SSAValue

from anyshape.analysis.appends import Append, Appends, with_size
from anyshape.analysis.dim_facts import is_plain_shape_of
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import Dim, Symbol, equal, symbols_in
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import (
    FunctionOp,
    functions,
    terminator,
    values_defined_by,
)
from anyshape.dialects.names import NameTable, stem_of
from anyshape.dialects.types import tensor_type
from anyshape.lowering.state_signature import STATE
from anyshape.transforms.base import Rewriter, retype
from anyshape.transforms.kernel_library import KernelLibrary

Axes: TypeAlias = tuple[tuple[int, int], ...]
"""The parameters that are buffers, each with the axis along which it has room."""


class Versions:
    """The functions of a module, and the versions of them that take buffers."""

    def __init__(self, module: ModuleOp, names: NameTable) -> None:
        self.module, self.names, self.kernels = module, names, KernelLibrary(module, names)
        self.callees = functions(module, FunctionOp)
        self.appends = Appends(self.callees)
        self._made: dict[tuple[str, Axes, tuple[int, ...]], str] = {}

    def taking_buffers(self, name: str, axes: Axes, results: tuple[int, ...]) -> str:
        """Gives a function like `name` that takes buffers, and returns them as `results`."""
        if (key := (name, axes, results)) not in self._made:
            function = self.callees[name].clone()
            assert isinstance(function, relax.FuncOp)
            self._made[key] = self.names.symbol(f"{stem_of(name)}_in_place")
            function.sym_name = StringAttr(self._made[key])
            function.sym_visibility = relax.PRIVATE
            for attribute in ("inputs", "outputs", "signature", "declared", STATE):
                function.attributes.pop(attribute, None)
            self.module.body.block.insert_op_after(function, self.callees[name])
            BufferRewriter(self, function, axes, results).rewrite()
        return self._made[key]


@dataclass(frozen=True)
class _Held:
    """Says that a tensor is the first rows of a buffer."""

    buffer: SSAValue
    axis: int

    @property
    def capacity(self) -> Dim:
        return tensor_type(self.buffer).shape[self.axis]


class BufferRewriter:
    """Rewrites one function. The old values keep their types until nothing reads them."""

    def __init__(
        self, versions: Versions, function: relax.FuncOp, axes: Axes, results: Sequence[int]
    ) -> None:
        self._versions, self._kernels, self._function = versions, versions.kernels, function
        self._results, self._axes = results, axes
        histories = (versions.appends.history(function, result) for result in results)
        self._steps = {new: old for found in histories if found for new, old in found.steps}
        self._appends = versions.appends.in_function(function)
        self._checked: set[object] = set()
        self.held: dict[SSAValue, _Held] = {}
        symbols = _symbols(function)
        self._unknowns = count(max([1, *(symbol.unknown_number or 0 for symbol in symbols)]) + 1)
        capacities = _fresh_capacities(symbols)
        for position, axis in axes:
            old, block = function.args[position], function.block
            type = with_size(tensor_type(old), axis, next(capacities))
            self.held[old] = _Held(block.insert_arg(type, len(block.args)), axis)

    def rewrite(self) -> None:
        function, replaced = self._function, list[Operation]()
        for op in list(function.body.walk()):
            if not self.held.keys().isdisjoint(op.operands) and self._replace(op, Rewriter(op)):
                replaced.append(op)
        for op in reversed(replaced):
            Rewriter(op).erase(op)
        returned = terminator(function.block).operand_types
        results = [returned[i] if i in self._results else t for i, t in enumerate(function.outputs)]
        # Each parameter becomes its buffer, and the stand-in at the end becomes its length.
        for position, axis in self._axes:
            old = function.args[position]
            stand_in, length = self.held[old].buffer, tensor_type(old).shape[axis]
            stand_in.replace_all_uses_with(retype(old, stand_in.type))
            retype(stand_in, relax.ShapeType.of([length])).name_hint = "length"
        function.set_signature(results)

    def _replace(self, op: Operation, rewriter: Rewriter) -> bool:
        """Makes `op` read buffers. Returns whether another op has taken its place."""
        if isinstance(op, relax.CallDpsOp) and op.outputs[0] in self._steps:
            self._append(op, self._appends[op], rewriter)
        elif isinstance(op, relax.CallOp):
            self._call(op, rewriter)
        elif isinstance(op, relax.MatchShapeOp) and _has_rank(op.result):
            self._match(op, rewriter)
        elif is_plain_shape_of(op):
            shape = insert_shape(tensor_type(op.operands[0]).shape, rewriter)
            op.results[0].replace_all_uses_with(shape)
        else:
            kept = self._results if isinstance(op, relax.ReturnOp) else ()
            op.operands = [
                self.held[value].buffer if position in kept else self._tensor(value, rewriter)
                for position, value in enumerate(op.operands)
            ]
            return False
        return True

    def _tensor(self, value: SSAValue, rewriter: Rewriter) -> SSAValue:
        """Gives `value` as a tensor: if it lies in a buffer, a new slice for one reader."""
        if value not in self.held:
            return value
        buffer = self.held[value].buffer
        source = te.placeholder(tensor_type(buffer))
        filled = te.compute(tensor_type(value).shape, lambda *at: source[at], "filled")
        return self._compute({source: buffer}, filled, rewriter)

    def _compute(
        self, operands: Mapping[te.Tensor, SSAValue], output: te.Tensor, rewriter: Rewriter
    ) -> SSAValue:
        values = {source: self._tensor(operands[source], rewriter) for source in output.sources}
        (result,) = rewriter.insert(self._kernels.call(values, output)).outputs
        result.name_hint = output.name
        return result

    def _append(self, op: relax.CallDpsOp, append: Append, rewriter: Rewriter) -> None:
        buffer, axis = self.held[append.past].buffer, append.axis
        length = tensor_type(append.past).shape[axis]
        if append.start is not None:
            self._require_start(op, append, append.start, rewriter)
        rows = self._compute(append.operands, append.added, rewriter)
        old, new = te.placeholder(tensor_type(buffer)), te.placeholder(tensor_type(rows))
        routine = te.Routine("append")
        target = routine.copy("buffer", old)
        with routine.parallel(*new.shape) as at:
            target[*at[:axis], length + at[axis], *at[axis + 1 :]] = new[at]
        call = rewriter.insert(self._kernels.run(routine, {old: buffer, new: rows}.__getitem__))
        call.bind(None, buffer)
        call.appends = UnitAttr()
        self._hold(op.outputs[0], _Held(call.outputs[0], axis))

    def _require_start(
        self, op: relax.CallDpsOp, append: Append, start: te.Lookup, rewriter: Rewriter
    ) -> None:
        """Checks that the data puts the new rows at the end, where they overwrite none."""
        length, stage = tensor_type(append.past).shape[append.axis], append.added
        extents = zip(stage.axes, stage.shape, strict=True)
        domain = {axis: extent for axis, extent in extents if axis in start.position.axes}

        def is_elsewhere(*at: Dim) -> te.Expr:
            given = start.position.substitute(dict(zip(domain, at, strict=True)))
            differs = te.call("ne", te.cast(given, DType.i64), te.Index(length))
            is_outside = te.call("le", te.Index(start.extent), te.Index(length))
            return te.cast(te.call("or", differs, is_outside), DType.i64)

        total = te.reduce("sum", list(domain.values()), is_elsewhere)
        strays = te.compute([1], lambda *_: total, "strays")
        # Keys and values have the same start.
        read = tuple(append.operands[source] for source in strays.sources)
        outline, sizes = te.outline(strays.sources, [strays])
        if (key := (outline, tuple(sizes), read, length)) in self._checked:
            return
        self._checked.add(key)
        number = Symbol.unknown(next(self._unknowns)).dim
        counted = self._compute(append.operands, strays, rewriter)
        types = [relax.ShapeType.of([number])]
        rewriter.insert(relax.CallPackedOp(relax.TENSOR_TO_SHAPE, [counted], types))
        reason = "state only grows at its end, so each item's past must be as long as the state"
        rewriter.insert(relax.AssertOp([equal(number, 0)], f"{place(op)}: {reason}"))

    def _match(self, op: relax.MatchShapeOp, rewriter: Rewriter) -> None:
        held, claim = self.held[op.value], tensor_type(op.result)
        shape = insert_shape(tensor_type(op.value).shape, rewriter)
        rewriter.insert(relax.MatchShapeOp(shape, relax.ShapeType(claim.dims)))
        matched = relax.MatchShapeOp(held.buffer, with_size(claim, held.axis, held.capacity))
        self._hold(op.result, _Held(rewriter.insert(matched).result, held.axis))

    def _call(self, op: relax.CallOp, rewriter: Rewriter) -> None:
        name = op.callee.string_value()
        parameters = self._versions.callees[name].args
        held = {
            position: self.held[value]
            for position, value in enumerate(op.args)
            if value in self.held and _has_rank(parameters[position])
        }
        args = [
            held[position].buffer if position in held else self._tensor(value, rewriter)
            for position, value in enumerate(op.args)
        ]
        args += [
            insert_shape([tensor_type(op.args[i]).shape[held[i].axis]], rewriter) for i in held
        ]
        grown = {new.index: self.held[self._steps[new]] for new in op.outputs if new in self._steps}
        types = [grown[i].buffer.type if i in grown else t for i, t in enumerate(op.result_types)]
        axes = tuple((position, each.axis) for position, each in held.items())
        callee = SymbolRefAttr(self._versions.taking_buffers(name, axes, tuple(grown)))
        call = relax.CallOp.create(operands=args, result_types=types, properties={"callee": callee})
        for old, new in zip(op.outputs, rewriter.insert(call).outputs, strict=True):
            if old.index in grown:
                self._hold(old, _Held(new, grown[old.index].axis))
            else:
                new.name_hint = old.name_hint
                old.replace_all_uses_with(new)

    def _hold(self, value: SSAValue, held: _Held) -> None:
        held.buffer.name_hint = value.name_hint
        self.held[value] = held


def insert_shape(dims: Sequence[Dim], rewriter: Rewriter) -> SSAValue:
    return rewriter.insert(relax.ShapeOp.create(result_types=[relax.ShapeType.of(dims)])).result


def _has_rank(value: SSAValue) -> bool:
    return tensor_type(value).dims is not None


def _symbols(function: relax.FuncOp) -> list[Symbol]:
    types = {value.type for op in function.walk() for value in values_defined_by(op)}
    return symbols_in(*types, *function.properties.values())


def _fresh_capacities(symbols: Sequence[Symbol]) -> Iterator[Dim]:
    taken = {symbol.name for symbol in symbols}
    return (Dim.of(name) for number in count() if (name := f"capacity{number}") not in taken)
