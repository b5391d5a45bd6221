"""Serial routines that ops are built from."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block

from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te.expr import Expr, Index, Load, Lookup, call
from anyshape.dialects.te.operands import Operand
from anyshape.dialects.te.ops import FuncOp, ReturnOp
from anyshape.dialects.te.serial import Program, SerialOp
from anyshape.dialects.te.statements import For, If, Statement, Variable, While
from anyshape.dialects.types import TensorType

_N, _I = Dim.of("n"), Axis("i")


@dataclass(frozen=True)
class Routine:
    """A serial function of one vector of length `n`. It returns all its variables but scalars."""

    name: str
    dtype: DType
    variables: tuple[Variable, ...]
    body: tuple[Statement, ...]

    def function(self, name: str) -> FuncOp:
        block = Block(arg_types=[TensorType.of([_N], self.dtype)])
        block.args[0].name_hint = "x"
        op = SerialOp(block.args, Program((self.dtype,), self.variables, self.body))
        for result, variable in zip(op.outputs, self.variables, strict=True):
            result.name_hint = variable.name
        returned = ReturnOp([result for result in op.outputs if result.type.rank])
        block.add_ops([op, returned])
        return FuncOp.of(name, block, returned.operand_types, in_bounds=UnitAttr())


def _counters(*names: str) -> list[Variable]:
    return [Variable(name, TensorType.of([], DType.i64)) for name in names]


def positions_of_true() -> Routine:
    """The caller has counted them, and gives the result that length."""
    found, (cursor,) = Variable("found", TensorType.of(["count"], DType.i64)), _counters("cursor")
    keep = (found.store(Index(_I.dim), cursor[()]), cursor.store(cursor[()] + 1))
    body = For(_I, _N, (If(Load(Operand(0, DType.i1), (_I.dim,)), keep),))
    return Routine("positions", DType.i1, (found, cursor), (body,))


def sorts_before(a: Expr, b: Expr) -> Expr:
    """`a < b`, with NaN above all numbers."""
    is_less = call("lt", a, b)
    return (
        call("or", is_less, call("and", call("eq", a, a), call("ne", b, b)))
        if a.dtype.is_float
        else is_less
    )


def merge_sort(dtype: DType) -> Routine:
    """Merges runs of 1, 2, 4, ... elements. The second result is its working space."""
    runs, merged = (Variable(name, TensorType.of([_N], dtype)) for name in ("sorted", "merged"))
    counters = width, left, middle, right, end, out, takes = _counters(
        "width", "left", "middle", "right", "end", "out", "takes"
    )
    length, here = Index(_N), Index(_I.dim)

    def element(position: Expr) -> Expr:
        k = Axis("k")
        return Lookup(k, _N, False, call("minimum", position, length - 1), runs[k.dim])

    def below(counter: Variable, limit: Expr) -> Expr:
        return call("lt", counter[()], limit)

    right_is_less = call(
        "and", below(right, end[()]), sorts_before(element(right[()]), element(left[()]))
    )
    takes_left = call("and", below(left, middle[()]), call("not", right_is_less))
    merge_one = (
        takes.store(call("select", takes_left, left[()], right[()])),
        merged.store(element(takes[()]), out[()]),
        right.store(call("select", call("lt", takes[()], middle[()]), right[()], right[()] + 1)),
        left.store(call("select", call("lt", takes[()], middle[()]), left[()] + 1, left[()])),
        out.store(out[()] + 1),
    )
    merge_two_runs = (
        left.store(out[()]),
        middle.store(call("minimum", left[()] + width[()], length)),
        right.store(middle[()]),
        end.store(call("minimum", middle[()] + width[()], length)),
        While(below(out, end[()]), merge_one),
    )
    double_the_runs = (
        out.store(0),
        While(below(out, length), merge_two_runs),
        For(_I, _N, (runs.store(merged[_I.dim], here),)),
        width.store(width[()] * 2),
    )
    body = (
        For(_I, _N, (runs.store(Load(Operand(0, dtype), (_I.dim,)), here),)),
        width.store(1),
        While(below(width, length), double_the_runs),
    )
    return Routine("sort", dtype, (runs, merged, *counters), body)
