"""scf, `cf.assert` and `func.call`.

Control flow over tensors is relax's. Over scalars alone it stays inside a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, Region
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
    converts,
    integers,
    is_tensor,
    relax_type,
    setting,
)
from anyshape.library import bodies, control
from anyshape.library.bodies import Body
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import FALSE, TRUE, as_condition, negation, of_size
from anyshape.library.value import Value

_STEP = "the step must be positive"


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
    stride = reader.size(step, "the step")
    build.require(at_most(1, stride), _STEP)

    def on_tensors(number: Dim, state: list[Value]) -> tuple[list[Value], list[Value]]:
        build.require(at_most(first + number * stride + 1, end), "the loop has run too long")
        index = of_size(first + number * stride, dtype)
        return list(
            map(reader.value, reader.run(region, [index, *reader.items(state, carried)]))
        ), []

    trips = build.facts.simplify(ceil_div(maximum(end - first, 0), stride))
    initial = [reader.value(reader.item(x)) for x in carried]
    if not build.facts.proves(at_most(trips, 0)):
        initial, _ = control.loop(trips, initial, on_tensors, has_rows=False)
    return reader.items(initial, op.results)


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
