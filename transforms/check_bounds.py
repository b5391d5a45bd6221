"""`check-bounds`: no `te` function reads outside a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.index_ranges import IndexScope
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import blame, place
from anyshape.dialects.dim import (
    Apply,
    Axis,
    Condition,
    Dim,
    Facts,
    at_most,
    dims_in,
    format_dims,
    minimum,
    not_zero,
)
from anyshape.dialects.dim.expr import Atom, Interval
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import functions
from anyshape.dialects.graphs import post_order
from anyshape.dialects.names import NameTable
from anyshape.dialects.primitives import identity
from anyshape.dialects.te.expr import unconditional_children
from anyshape.dialects.te.operands import position_of, type_of
from anyshape.dialects.te.ops import BodyAttr
from anyshape.dialects.te.serial import ProgramAttr
from anyshape.dialects.te.statements import For, If, Statement, Store, Variable
from anyshape.transforms.base import Pass, Passes, Rewriter, relax_functions
from anyshape.transforms.infer_shapes import InferShapes

_ADDRESSES, _LARGEST_INDEX = 2**48, 2**63 - 1


class CheckBounds(Pass):
    """Proves each index in range, or has it checked, and marks the function `in_bounds`.

    An index that is monotonic in each axis is checked once, at its extremes, ahead of each
    call. Any other is checked where it is read. One that is sure to be out of range is an error.

        %x[i + k]   ->   relax.assert min(n, k + n - m) <= 0       (an empty loop reads nothing)
        %x[i * i]   ->   guard(g0 = index(i * i) in m, %x[g0])
    """

    name = "check-bounds"
    # The checks are written in the callers' sizes, so those must have names.
    needs = (InferShapes,)

    def run(self, module: ModuleOp, names: NameTable) -> Passes:
        kernels = functions(module, te.FuncOp)
        checks = {name: _check(f) for name, f in kernels.items() if not f.in_bounds}
        for op in [op for function in relax_functions(module) for op in function.walk()]:
            if isinstance(op, relax.CallDpsOp) and op.kernel and checks.get(op.kernel):
                _assert_before(op, kernels[op.kernel], checks[op.kernel])
        # It is inference that refuses a check which is sure to fail.
        return (InferShapes,) if any(checks.values()) else ()


def _assert_before(op: relax.CallDpsOp, callee: te.FuncOp, checks: dict[Condition, str]) -> None:
    sizes = op.callee_sizes(callee)
    for condition, reason in checks.items():
        here = condition.map_dims(lambda dim: dim.substitute(sizes))
        if not Facts().proves(here):
            Rewriter(op).insert(relax.AssertOp([here], f"{place(op)}: {reason}"))


def _check(function: te.FuncOp) -> dict[Condition, str]:
    """Guards the function's reads, and returns the conditions that are left to its callers."""
    # The proofs assume that no size is negative. An allocation checks that, but may be fused away.
    given = dims_in(*function.block.arg_types)
    made = dims_in(*(type for op in function.block.ops for type in op.result_types))
    sizes = [dim for dim in (*function.passed_sizes, *made) if dim not in given]
    checks = {at_most(0, dim): f"the size {dim} of @{function.symbol} is negative" for dim in sizes}
    for op in function.block.ops:
        with blame(op):
            if isinstance(op, te.ComputeOp):
                body = op.body.data
                scope = IndexScope().inside(*zip(body.axes, op.result.type.shape, strict=True))
                expr = _Checker(op, checks, given).check(body.expr, scope)
                op.body = BodyAttr(replace(body, expr=expr))
            elif isinstance(op, te.SerialOp):
                program, scope = op.program.data, IndexScope(is_sure=False)
                statements = _Checker(op, checks, given).statements(program.body, scope)
                op.program = ProgramAttr(replace(program, body=tuple(statements)))
    function.in_bounds = UnitAttr()
    return checks


@dataclass
class _Checker:
    """Gives an expression back with its guards, and adds what it leaves to callers to `checks`."""

    op: te.ComputeOp | te.SerialOp
    checks: dict[Condition, str]
    given: Sequence[Dim]
    """The sizes of the function's inputs."""

    def statements(self, body: Sequence[Statement], scope: IndexScope) -> Iterator[Statement]:
        for statement in body:
            match statement:
                case Store():
                    at = tuple(self.check(index, scope) for index in statement.at)
                    yield Store(statement.target, at, self.check(statement.value, scope))
                case If():
                    condition = self.check(statement.condition, scope)
                    inner = tuple(self.statements(statement.body, scope))
                    yield replace(statement, condition=condition, body=inner)
                case For():
                    self._rule_out_overflow([statement.extent], scope)
                    extent = te.Index(statement.extent)
                    # Only an expression can hold a guard, so an empty `if` evaluates the extent.
                    if (guarded := self.check(extent, scope)) is not extent:
                        yield If(te.call("lt", guarded, 0), ())
                    inside = scope.inside((statement.axis, statement.extent))
                    yield replace(statement, body=tuple(self.statements(statement.body, inside)))

    def check(
        self, node: te.Expr, scope: IndexScope, done: dict[te.Expr, te.Expr] | None = None
    ) -> te.Expr:
        done = {} if done is None else done
        if node not in done:
            self._rule_out_overflow(_compared_dims(node), scope)
            divisors = _doubtful_divisors(node, scope.facts)
            done[node] = (
                self._dividing(node, scope, divisors)
                if divisors
                else self._checked(node, scope, done)
            )
        return done[node]

    def _rule_out_overflow(self, compared: Sequence[Dim], scope: IndexScope) -> None:
        """Has the callers check that compared or divided indices do not wrap around. Wrapping is
        harmless in a sum whose total is in range."""
        in_memory: dict[Atom, Interval] = {d.atom: (0, _ADDRESSES) for d in self.given if d.atom}
        for dim in compared:
            if (most := scope.magnitude(dim)).interval(in_memory)[1] > _LARGEST_INDEX:
                self.checks.setdefault(
                    at_most(most, _LARGEST_INDEX), f"the index {dim} is too large"
                )

    def _dividing(self, node: te.Expr, scope: IndexScope, divisors: list[Dim]) -> te.Expr:
        """Checks `node` and its divisors: dividing an index by zero is an error."""
        if not divisors:
            return self._checked(node, scope, {})
        divisor, *others = divisors
        is_defined = not_zero(divisor)
        inside = replace(scope, facts=scope.facts.assuming(is_defined))
        if scope.is_sure and not divisor.axes:
            self._defer(is_defined.lhs - is_defined.rhs, scope, f"division by zero: {divisor} is 0")
            return self._dividing(node, inside, others)
        axis, zero = next(scope.fresh_axes()), te.const(0, DType.i64) / te.Index(divisor)
        body = self._dividing(node, inside.at_some(axis, Dim.of(1)), others)
        return te.Lookup(axis, Dim.of(1), False, zero, body)

    def _defer(self, miss: Dim, scope: IndexScope, reason: str) -> None:
        """Has the callers check that `miss` is not positive, unless nothing here runs."""
        self.checks.setdefault(at_most(minimum(miss, *scope.counts), 0), reason)

    def _checked(self, node: te.Expr, scope: IndexScope, done: dict[te.Expr, te.Expr]) -> te.Expr:
        match node:
            case te.Load():
                return self._load(node, scope)
            case te.When() if scope.facts.refutes(node.condition):
                # A side that is never taken may read anywhere.
                return self.check(node.otherwise, scope, done)
            case te.When() if scope.facts.proves(node.condition):
                return self.check(node.then, scope, done)
            case te.When():
                then = self.check(node.then, scope.given(node.condition))
                otherwise = self.check(node.otherwise, scope.given(node.condition.negated()))
                return te.When(node.condition, then, otherwise)
            case te.Reduce():
                return self._reduction(node, scope)
            case te.Lookup():
                element = self.check(node.element, scope.at_some(node.axis, node.extent))
                position = self.check(node.position, scope, done)
                return te.Lookup(node.axis, node.extent, node.wraps, position, element)
            case _:
                return node.rebuild(lambda child: self.check(child, scope, done), lambda dim: dim)

    def _reduction(self, node: te.Reduce, scope: IndexScope) -> te.Expr:
        """Checks the ends of each run that starts at a computed place, so that it stays a run."""
        axis, sizes = node.axis, dict[Dim, list[Dim]]()
        computed, facts = scope.extents.keys() - scope.swept, scope.facts.inside(axis, node.extent)
        for load in _certain_loads(node.element):
            shape = type_of(load.source, self.op.inputs).shape
            for index, size in zip(load.indices, shape, strict=True):
                first = index - axis.dim
                is_run = axis in index.axes and set(first.axes) <= scope.extents.keys()
                is_inside = all(map(facts.proves, (at_most(0, index), at_most(index + 1, size))))
                if is_run and not is_inside and computed & {*first.axes, *node.extent.axes}:
                    sizes.setdefault(first, []).append(size)
        is_entered, guards = at_most(1, node.extent), list[tuple[Axis, Dim, Dim]]()
        taken = {inner.axis for inner in node.walk() if isinstance(inner, te.Binder)}
        for first, limits in sizes.items():
            for end in (first, first + node.extent - 1):
                guard = next(fresh for fresh in scope.fresh_axes() if fresh not in taken)
                guards.append((guard, minimum(*limits), end))
                scope = scope.at_some(guard, minimum(*limits))
                for known in (is_entered, at_most(0, end), *(at_most(end + 1, n) for n in limits)):
                    scope = scope.given(known)
        element = self.check(node.element, scope.inside((axis, node.extent)))
        result: te.Expr = te.Reduce(axis, node.extent, node.reducer, element)
        if not guards:
            return result
        for guard, size, end in reversed(guards):
            result = te.Lookup(guard, size, False, te.Index(end), result)
        return te.When(is_entered, result, te.const(identity(node.reducer, node.dtype), node.dtype))

    def _load(self, load: te.Load, scope: IndexScope) -> te.Expr:
        shape = type_of(load.source, self.op.inputs).shape
        name = (
            load.source.name
            if isinstance(load.source, Variable)
            else self.op.inputs[position_of(load.source)].name_hint
        )
        reason = f"{name}{format_dims(load.indices)} is outside its shape {format_dims(shape)}"
        fresh = scope.fresh_axes()
        guarded = {
            position: next(fresh)
            for position, (index, size) in enumerate(zip(load.indices, shape, strict=True))
            if not self._settled_ahead(index, size, scope, reason)
        }
        indices = (
            guarded[i].dim if i in guarded else index for i, index in enumerate(load.indices)
        )
        result: te.Expr = te.Load(load.source, tuple(indices))
        for position, axis in reversed(guarded.items()):
            result = te.Lookup(
                axis, shape[position], False, te.Index(load.indices[position]), result
            )
        return result

    def _settled_ahead(self, index: Dim, size: Dim, scope: IndexScope, reason: str) -> bool:
        """Whether the index needs no check of its own, being proved or left to the callers."""
        if scope.is_never_reached:
            return True
        extremes = scope.extremes(index)
        least, greatest = extremes or (index, index)
        # By how much it misses, at either end.
        misses = [
            worst
            for anywhere, worst in ((-index, -least), (index + 1 - size, greatest + 1 - size))
            if not (
                scope.facts.proves(at_most(anywhere, 0)) or scope.facts.proves(at_most(worst, 0))
            )
        ]
        if any(scope.facts.refutes(at_most(miss, 0)) for miss in misses):
            raise VerifyException(reason)
        for miss in misses if extremes else ():
            self._defer(miss, scope, reason)
        return extremes is not None or not misses


def _certain_loads(expr: te.Expr) -> list[te.Load]:
    """Lists the loads that are made whenever `expr` is evaluated, and whose indices are defined."""
    loads = (x for x in post_order([expr], unconditional_children) if isinstance(x, te.Load))
    return [load for load in loads if not any(list(index.divisors) for index in load.indices)]


def _compared_dims(node: te.Expr) -> list[Dim]:
    """Lists a node's extent or condition, and what its indices divide or choose between."""
    atoms = (atom for dim in node.dims for atom in dim.walk() if isinstance(atom, Apply))
    own = node.dims if isinstance(node, te.When | te.Binder) else ()
    return [*(arg for atom in atoms for arg in atom.args), *own]


def _doubtful_divisors(node: te.Expr, facts: Facts) -> list[Dim]:
    """Lists the divisors in the node's own indices that may be 0, innermost first."""
    divisors = (divisor for dim in node.dims for divisor in dim.divisors)
    return [divisor for divisor in divisors if not facts.proves(not_zero(divisor))]
