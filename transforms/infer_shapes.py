"""`number-unknown-dims` and `infer-shapes`: one walk through a function in program order.

Both give each `?` at a binding point a number, and carry sizes forward through the shape rules.
`infer-shapes` also acts on what the rules require and the facts do not prove. An equality that
determines a numbered unknown is written back: the unknown is replaced everywhere, so the place that
bound it now checks it. Anything else becomes a `relax.assert` ahead of the op.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.call_graph import callees_first
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import blame, describe, place
from anyshape.dialects.dim import UNKNOWN, Condition, Dim, Facts, Symbol, map_dims, symbols_in
from anyshape.dialects.function import FunctionOp, functions, terminator, values_defined_by
from anyshape.dialects.names import NameTable
from anyshape.dialects.relax.binding import matched_dims, solve
from anyshape.dialects.relax.calls import require_allocatable
from anyshape.dialects.relax.context import established_by
from anyshape.dialects.relax.control import BOOLEAN, content_of
from anyshape.dialects.relax.rules import ContradictionError, Requirements, filled_in, zip_types
from anyshape.dialects.types import Shaped
from anyshape.transforms.base import Pass, Rewriter, relax_functions, retype
from anyshape.transforms.substitute_dims import substitute_dims


class InferShapes(Pass):
    """Fills in every size, merges the unknowns that must be equal, and asserts what is left.

    matmul([?, ?], [?, ?]) -> [?, ?]   becomes   matmul([?2, ?3], [?3, ?5]) -> [?2, ?5]
    """

    name = "infer-shapes"
    enforces = True
    """Whether what ops require is merged or asserted. Otherwise sizes are only carried forward."""

    def run(self, module: ModuleOp, names: NameTable) -> None:
        callees = functions(module, FunctionOp)
        for function in callees_first(relax_functions(module)):
            _Inference(function, callees, self.enforces).run()


class NumberUnknownDims(InferShapes):
    """Gives each unknown size its own id, which it keeps as it passes through ops.

    (%x: !relax.tensor<[?, ?], f32>)   ->   (%x: !relax.tensor<[?2, ?3], f32>)
    """

    name = "number-unknown-dims"
    enforces = False


@dataclass
class _Scope:
    """A function's body, a branch or a loop body. What is learned in one stays in it."""

    facts: Facts = field(default_factory=Facts)
    bound: dict[Symbol, int] = field(default_factory=dict[Symbol, int])
    """The symbols in scope, numbered in the order in which they get their values."""
    inherited: int = 0
    history: list[tuple[Condition, Operation]] = field(
        default_factory=list[tuple[Condition, Operation]]
    )


class _Inference:
    def __init__(
        self, function: relax.FuncOp, callees: Mapping[str, FunctionOp], enforces: bool
    ) -> None:
        self.function, self.callees, self.enforces = function, callees, enforces
        self.merged: dict[Symbol, Dim] = {}
        self.pinned: set[Symbol] = set()
        """The symbols that are never merged. One that a finished block has bound differs from a
        later one of that name. One that only some paths check could get a size that they refuse."""
        self.asserts: list[relax.AssertOp] = []
        types = {value.type for op in function.walk() for value in values_defined_by(op)}
        # A constraint can give a symbol its value although no type has it.
        named = symbols_in(*types, *function.properties.values())
        taken = [symbol.unknown_number or 0 for symbol in named]
        self.numbers = count(max([1, *taken]) + 1)

    def run(self) -> None:
        function, scope = self.function, _Scope()
        with blame(function):
            self._bind(function.args, scope, function.constraints)
            self._learn(function, scope)
        function.set_signature(function.outputs)
        self._block(function.block, scope)
        substitute_dims(function, {s: self._settle(s.dim) for s in scope.bound if s in self.merged})
        for op in self.asserts:
            if all(map(Facts().proves, op.conditions.data)):
                Rewriter(op).erase(op)

    def _settle(self, dim: Dim) -> Dim:
        """`dim` without merged unknowns. Each is merged into earlier symbols, so this ends."""
        start = dim.symbol
        while (new := dim.substitute(self.merged)) != dim:
            dim = new
        if start is not None and start in self.merged:
            self.merged[start] = dim
        return dim

    def _pin(self, *dims: Dim) -> None:
        self.pinned.update(symbol for dim in dims for symbol in self._settle(dim).symbols)

    def _nested(self, block: Block, outer: _Scope) -> list[Attribute]:
        """Infers a branch or a loop body. Returns its terminator's types, then its arguments'."""
        # Copying the tables for each block would take quadratic time, so they are cut back instead.
        scope = _Scope(outer.facts.copy(), outer.bound, len(outer.bound), outer.history)
        events = len(scope.history)
        self._bind(block.args, scope)
        self._block(block, scope)
        types = [*terminator(block).operand_types, *block.arg_types]
        for condition, _ in scope.history[events:]:
            self._pin(condition.lhs, condition.rhs)
        del scope.history[events:]
        local = [scope.bound.popitem()[0] for _ in range(len(scope.bound) - scope.inherited)]
        self.pinned.update(local)
        # Another block may bind the same numbers, and what holds here need not hold there.
        settled = {s: self._settle(s.dim) for s in reversed(local) if s in self.merged}
        substitute_dims(block, settled)
        for symbol in settled:
            del self.merged[symbol]
        return [_seen_from(outer, type) for type in types]

    def _block(self, block: Block, scope: _Scope) -> None:
        for op in list(block.ops):
            with blame(op):
                try:
                    self._op(op, scope)
                except ContradictionError as error:
                    raise VerifyException(f"{error}{_causes(error.condition, op, scope)}") from None

    def _op(self, op: Operation, scope: _Scope) -> None:
        rules = Requirements(scope.facts if self.enforces else Facts())
        known = self._known_results(op, scope, rules)
        checks_itself = op.has_trait(relax.ChecksResults, value_if_unregistered=False)
        for result, type in zip(op.results, known, strict=True):
            reason = f"the result is {type}, not {result.type}" if type != result.type else ""
            if checks_itself:
                retype(result, zip_types(result.type, type, filled_in, reason))
            else:
                retype(result, rules.refine(result.type, type, reason))
        if checks_itself:
            self._bind(op.results, scope)
        if isinstance(op, relax.IfOp):
            self._pin_results(op)
        if isinstance(op, relax.CallDpsOp):
            require_allocatable(op.result_types)
        self._learn(op, scope)
        for condition, reason in rules.unproved if self.enforces else ():
            scope.history.append((condition, op))
            if not self._write_back(condition, scope):
                self.asserts.append(relax.AssertOp([condition], f"{describe(op)}: {reason}"))
                Rewriter(op).insert(self.asserts[-1])

    def _known_results(
        self, op: Operation, scope: _Scope, rules: Requirements
    ) -> Sequence[Attribute]:
        """The result types that follow from the operands, whatever the op declares."""
        match op:
            case relax.TensorOp():
                return [op.infer(rules)]
            case relax.TupleOp() | relax.TupleGetOp():
                return [op.infer()]
            case relax.MatchShapeOp():
                return [op.value.type]
            case relax.CallPackedOp():
                return op.infer()
            case relax.CallDpsOp():
                kernel = self.callees.get(op.kernel or "")
                return op.infer(kernel if isinstance(kernel, te.FuncOp) else None, rules)
            case relax.CallOp():
                callee = self.callees[op.callee.string_value()]
                assert isinstance(callee, relax.FuncOp)
                return op.infer(callee, rules)
            case relax.RefReadOp():
                return [content_of(op.cell)]
            case relax.RefCreateOp() | relax.RefWriteOp():
                rules.refine(
                    content_of(op.cell), op.value.type, f"the cell cannot hold {op.value.type}"
                )
            case relax.DataflowOp():
                self._block(op.body.block, scope)
                return terminator(op.body.block).operand_types
            case relax.IfOp():
                return self._branches(op, scope)
            case relax.LoopOp():
                return self._loop(op, scope)
            case relax.ReturnOp():
                pairs = zip(self.function.outputs, op.operand_types, strict=True)
                results = [rules.refine(a, b, f"the result is {b}, not {a}") for a, b in pairs]
                self.function.set_signature(results)
            case _:
                pass
        return op.result_types

    def _branches(self, op: relax.IfOp, scope: _Scope) -> list[Attribute]:
        _require_scalar(op.condition)
        pairs = zip(*(self._nested(region.block, scope) for region in op.regions), strict=True)
        return [zip_types(a, b, _in_common, "", ranks_may_differ=True) for a, b in pairs]

    def _pin_results(self, op: relax.IfOp) -> None:
        """Pins the sizes that a branch yields, which must fit only if that branch is taken."""

        def pin(claim: Shaped, truth: Shaped) -> Shaped:
            for claimed, true in zip(claim.dims or (), truth.dims or (), strict=False):
                if claimed != true:
                    self._pin(claimed, true)
            return claim

        for region in op.regions:
            for result, value in zip(op.results, terminator(region.block).values, strict=True):
                zip_types(result.type, value.type, pin, "", ranks_may_differ=True)

    def _loop(self, op: relax.LoopOp, scope: _Scope) -> list[Attribute]:
        _require_scalar(op.condition)
        body = op.body.block
        types = self._nested(body, scope)
        _require_scalar(terminator(body).values[0])
        return types[len(terminator(body).values) :]

    def _bind(
        self, values: Sequence[SSAValue], scope: _Scope, where: Iterable[Condition] = ()
    ) -> None:
        def numbered(dim: Dim) -> Dim:
            return Symbol.unknown(next(self.numbers)).dim if dim == UNKNOWN else dim

        # What a cell holds changes over time, so its unknowns get their numbers at each read.
        plain = [value for value in values if not isinstance(value.type, relax.RefType)]
        types = [retype(value, map_dims(value.type, numbered)).type for value in plain]
        for solution in solve(matched_dims(types), scope.bound, where):
            scope.bound[solution.symbol] = len(scope.bound)

    def _learn(self, op: Operation, scope: _Scope) -> None:
        """Takes in the conditions that `op` itself checks at run time."""
        rules = Requirements(scope.facts)
        for condition in established_by(op) if self.enforces else ():
            reason = op.message.data if isinstance(op, relax.AssertOp) else "no sizes fit"
            # A message names its place for run time. An error here does that anyway.
            rules.require(condition, reason.removeprefix(f"{place(op)}: "))
            scope.history.append((condition, op))
            if isinstance(op, relax.MatchShapeOp):
                self._write_back(condition, scope)

    def _write_back(self, condition: Condition, scope: _Scope) -> bool:
        if condition.relation != "==":
            return False
        lhs, rhs = (self._settle(side) for side in (condition.lhs, condition.rhs))
        for unknown, value in ((lhs.symbol, rhs), (rhs.symbol, lhs), *_solutions(lhs - rhs)):
            if unknown is None or unknown.unknown_number is None or unknown in self.pinned:
                continue
            # It must be bound in this very scope, and after all that its value is made of.
            position = scope.bound[unknown]
            if position >= scope.inherited and all(
                scope.bound[s] < position for s in value.symbols
            ):
                self.merged[unknown] = value
                return True
        return False


def _solutions(zero: Dim) -> Iterator[tuple[Symbol, Dim]]:
    """The symbols that `zero == 0` gives as sizes: `a` is `2 * b`, from `4 * a - 8 * b`."""
    for symbol in zero.symbols:
        if (line := zero.linear_in(symbol)) and line[0].constant:
            value = (-line[1]).divided_exactly(line[0])
            if value is not None and value.interval()[0] >= 0:
                yield symbol, value


def _require_scalar(condition: SSAValue) -> None:
    Requirements().refine(BOOLEAN, condition.type, "a condition is a scalar")


def _in_common(a: Shaped, b: Shaped) -> Shaped:
    if a.dims is None or b.dims is None or a.rank != b.rank:
        return a.with_dims(None)
    return a.with_dims(x if x == y else UNKNOWN for x, y in zip(a.dims, b.dims, strict=True))


def _seen_from(scope: _Scope, type: Attribute) -> Attribute:
    return map_dims(
        type, lambda dim: dim if all(s in scope.bound for s in dim.symbols) else UNKNOWN
    )


def _causes(condition: Condition, op: Operation, scope: _Scope) -> str:
    """The other ops in a contradiction: those whose conditions rule `condition` out."""
    facts = Facts()
    for earlier, source in () if facts.refutes(condition) else scope.history:
        facts.assume(earlier)
        if facts.refutes(condition):
            return f"\n  {describe(source, with_folder=True)} requires {earlier}"
    return "".join(
        f"\n  {describe(value.owner, with_folder=True)} gives {value.type}"
        for value in op.operands
        if isinstance(value.owner, Operation)
    )
