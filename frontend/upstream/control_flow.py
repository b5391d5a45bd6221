"""scf, `cf.assert` and `func.call`.

Control flow over tensors is relax's. Over scalars alone it stays inside a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, at_most, ceil_div, maximum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr
from anyshape.frontend.upstream.arithmetic import converted, on_integers
from anyshape.frontend.upstream.literals import dtype_of
from anyshape.frontend.upstream.reader import (
    Item,
    Reader,
    blamed,
    converts,
    integers,
    is_tensor,
    relax_type,
    setting,
)
from anyshape.frontend.upstream.tensors import with_slice
from anyshape.library import bodies, control
from anyshape.library.bodies import Body
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import FALSE, TRUE, as_condition, negation, of_size
from anyshape.library.value import Value
from anyshape.library.views import View

_STEP = "the step must be positive"
_FORALL_BOUNDS = ("LowerBound", "UpperBound", "Step")


def _callee(reader: Reader, op: Operation) -> Operation:
    name = setting(op, "callee", builtin.SymbolRefAttr).string_value()
    if name not in reader.functions:
        raise VerifyException(f"there is no function @{name}")
    return reader.functions[name]


def _is_scalar(reader: Reader, op: Operation, around: Collection[Operation] = ()) -> bool:
    """Whether all that `op` runs can stand in a kernel."""
    for inner in op.walk():
        if any(map(is_tensor, inner.results)) and inner.name != "arith.constant":
            return False
        if inner.name == "scf.while" and any(map(is_tensor, inner.operands)):
            return False
        if inner.name == "func.call":
            callee = _callee(reader, inner)
            if callee in around or not callee.regions[0].blocks:
                return False
            if not _is_scalar(reader, callee, [*around, callee]):
                return False
    return True


def _in_kernel(reader: Reader, code: Callable[[Body], Sequence[Expr]]) -> Sequence[Expr]:
    return code(reader.body) if reader.in_kernel else bodies.scalars(code)


@converts("cf.assert")
def _assert(reader: Reader, op: Operation) -> Sequence[Item]:
    last = build.block.last_op
    reader.body.require(reader.scalar(op.operands[0]), setting(op, "msg", builtin.StringAttr).data)
    if (check := build.block.last_op) is not None and check is not last:
        reader.stated.add(check)
    return []


@converts("scf.execute_region")
def _execute_region(reader: Reader, op: Operation) -> Sequence[Item]:
    return reader.run(op.regions[0], [])


@converts("scf.if")
def _if(reader: Reader, op: Operation) -> Sequence[Item]:
    then, otherwise = op.regions
    return _first_that_holds(reader, op, [(reader.scalar(op.operands[0]), then)], otherwise)


@converts("scf.index_switch")
def _index_switch(reader: Reader, op: Operation) -> Sequence[Item]:
    index, (default, *regions) = reader.scalar(op.operands[0]), op.regions
    numbers = (te.const(number, DType.i64) for number in integers(setting(op, "cases", Attribute)))
    tests = [on_integers(reader.body, "eq", index, number) for number in numbers]
    return _first_that_holds(reader, op, list(zip(tests, regions, strict=True)), default)


def _first_that_holds(
    reader: Reader, op: Operation, cases: Sequence[tuple[Expr, Region]], default: Region
) -> Sequence[Item]:
    def in_kernel(first: int, body: Body, _: Sequence[Expr] = ()) -> Sequence[Expr]:
        if first == len(cases):
            return reader.code(default)(body, [])
        (truth, region), dtypes = cases[first], [dtype_of(type) for type in op.result_types]
        return body.choose(truth, reader.code(region), partial(in_kernel, first + 1), dtypes)

    def on_tensors(first: int) -> Sequence[Item]:
        if first == len(cases):
            return reader.run(default, [])
        truth, region = cases[first]
        then, otherwise = partial(reader.run, region, []), partial(on_tensors, first + 1)
        if truth in (TRUE, FALSE):
            return then() if truth is TRUE else otherwise()
        branches = partial(taken, truth, then), partial(taken, negation(truth), otherwise)
        return reader.items(control.choose(reader.value(truth), *branches), op.results)

    def taken(truth: Expr, branch: Callable[[], Sequence[Item]]) -> list[Value]:
        if (condition := as_condition(truth)) is not None:
            build.require(condition, "this branch is not taken")
        return list(map(reader.value, branch()))

    if reader.in_kernel or _is_scalar(reader, op):
        return _in_kernel(reader, partial(in_kernel, 0))
    return on_tensors(0)


@converts("scf.for")
def _for(reader: Reader, op: Operation) -> Sequence[Item]:
    bounds, carried = list(map(reader.scalar, op.operands[:3])), op.operands[3:]
    dtype, region = bounds[0].dtype, op.regions[0]
    is_unsigned = "unsignedCmp" in op.properties | op.attributes
    start, stop, step = (converted(reader.body, x, DType.i64, is_unsigned) for x in bounds)

    def in_kernel(body: Body) -> Sequence[Expr]:
        def iteration(inner: Body, state: Sequence[Expr]) -> Sequence[Expr]:
            index = on_integers(inner, "add", start, on_integers(inner, "mul", state[0], step))
            return reader.code(region)(inner, [te.cast(index, dtype), *state[1:]])

        apply, zero, one = partial(on_integers, body), of_size(Dim.of(0)), of_size(Dim.of(1))
        body.require(apply("lt", zero, step), _STEP)
        span = apply("sub", apply("maximum", stop, start), start)
        trips = apply("ceildiv", span, apply("maximum", step, one))
        return body.count(trips, list(map(reader.scalar, carried)), iteration)

    if reader.in_kernel or _is_scalar(reader, op):
        return _in_kernel(reader, in_kernel)
    first, end = (reader.size(x, "a bound", signed=True) for x in (start, stop))

    def on_tensors(index: Dim, state: list[Value]) -> list[Value]:
        results = reader.run(region, [of_size(index, dtype), *reader.items(state, carried)])
        return list(map(reader.value, results))

    initial = [reader.value(reader.item(x)) for x in carried]
    state = _counted(first, end, reader.size(step, "the step"), initial, on_tensors)
    return reader.items(state, op.results)


def _counted(
    start: Dim,
    stop: Dim,
    step: Dim,
    initial: list[Value],
    body: Callable[[Dim, list[Value]], list[Value]],
) -> list[Value]:
    def iteration(number: Dim, state: list[Value]) -> tuple[list[Value], list[Value]]:
        # It always holds. Saying so proves the body's indices to be in range.
        build.require(at_most(start + number * step + 1, stop), "the loop has run too long")
        return body(start + number * step, state), []

    build.require(at_most(1, step), _STEP)
    trips = build.facts.simplify(ceil_div(maximum(stop - start, 0), step))
    if build.facts.proves(at_most(trips, 0)):
        return initial
    return control.loop(trips, initial, iteration, has_rows=False)[0]


@converts("scf.forall")
def _forall(reader: Reader, op: Operation) -> Sequence[Item]:
    """The iterations run in order. None may read another's slices, so all read the first values."""
    given, region = iter(op.operands), op.regions[0]
    listed = (integers(setting(op, f"static{name}", Attribute)) for name in _FORALL_BOUNDS)
    bounds = [reader.sizes(numbers, given, "a bound", signed=True) for numbers in listed]
    loops, shared = list(zip(*bounds, strict=True)), list(map(reader.tensor, given))
    ending = region.block.last_op
    if reader.in_kernel or ending is None:
        raise VerifyException("it must stand outside any linalg op, and end in in_parallel")

    def from_loop(indices: list[Dim], state: list[Value]) -> list[Value]:
        if len(indices) < len(loops):
            start, stop, step = loops[len(indices)]
            return _counted(start, stop, step, state, lambda i, x: from_loop([*indices, i], x))
        reader.run(region, [*map(of_size, indices), *shared])
        outputs = dict[SSAValue, Value](zip(region.block.args[len(loops) :], state, strict=True))
        for insert in ending.regions[0].ops:
            with blamed(insert):
                if (target := insert.operands[1]) not in outputs:
                    raise VerifyException("it must insert into one of shared_outs")
                updated = with_slice(reader, insert, View.of(outputs[target]), in_place=True)
                outputs[target] = updated.value()
        return list(outputs.values())

    return reader.items(from_loop([], [x.value() for x in shared]), op.results)


@converts("scf.while")
def _while(reader: Reader, op: Operation) -> Sequence[Item]:
    """The test is built twice: ahead of the loop, and at the end of each iteration."""
    test, rest = op.regions

    def in_kernel(body: Body) -> Sequence[Expr]:
        def iteration(inner: Body, state: Sequence[Expr]) -> Sequence[Expr]:
            return reader.code(test)(inner, reader.code(rest)(inner, state[1:]))

        initial = reader.code(test)(body, list(map(reader.scalar, op.operands)))
        return body.repeat(initial, iteration)[1:]

    def tested(state: Sequence[Item]) -> list[Value]:
        return list(map(reader.value, reader.run(test, state)))

    def on_tensors(_: Dim, state: list[Value]) -> tuple[list[Value], list[Value]]:
        return tested(reader.run(rest, reader.items(state[1:], op.results))), []

    if reader.in_kernel or _is_scalar(reader, op):
        return _in_kernel(reader, in_kernel)
    initial = tested(list(map(reader.item, op.operands)))
    state, _ = control.loop(None, initial, on_tensors, conditional=True, has_rows=False)
    return reader.items(state[1:], op.results)


@converts("func.call")
def _call(reader: Reader, op: Operation) -> Sequence[Item]:
    """Inlines the callee, unless it recurses. A function without a body is an extern."""
    callee, arguments = _callee(reader, op), list(map(reader.item, op.operands))
    has_body = bool(callee.regions[0].blocks)
    if has_body and callee not in reader.inlined:
        reader.inlined.append(callee)
        try:
            return reader.run(callee.regions[0], arguments)
        finally:
            reader.inlined.pop()
    if reader.in_kernel:
        raise VerifyException("the body of a linalg op cannot recurse or call an extern")
    operands = [build.ssa(reader.value(x)) for x in arguments]
    types = [build.numbered(relax_type(type)) for type in op.result_types]
    if has_body:
        properties = {"callee": builtin.SymbolRefAttr(reader.call(callee))}
        call = relax.CallOp.create(operands=operands, result_types=types, properties=properties)
    else:
        name = setting(callee, "sym_name", builtin.StringAttr).data
        call = relax.CallPackedOp(name, operands, types)
    return reader.items(map(build.value, build.append(call).results), op.results)
