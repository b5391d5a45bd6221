"""The arith, math and affine ops, as tables of functions on `te` expressions.

Upstream's integers have no sign. They are held as signed, and an unsigned op casts its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects import relax, te
from anyshape.dialects.dim import at_most
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr, call
from anyshape.frontend.upstream.literals import dtype_of, elements_of, evaluated
from anyshape.frontend.upstream.reader import (
    Item,
    Reader,
    converts,
    integer,
    is_tensor,
    optional,
    relax_type,
    setting,
)
from anyshape.frontend.upstream.syntax import PREDICATES
from anyshape.library import elementwise, scalar_math
from anyshape.library import index_arithmetic as indices
from anyshape.library.bodies import Body
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import FALSE, TRUE, as_condition, as_size, negation
from anyshape.library.loop_nests import Indexed, loop_index, loop_nest
from anyshape.library.scalar_math import as_unsigned, reinterpreted, unsigned
from anyshape.library.scalars import clamp
from anyshape.library.value import MOST_EVALUATED, Value
from anyshape.library.views import View

Function: TypeAlias = Callable[..., Expr]


def _primitive(name: str) -> Function:
    return partial(call, name)


def _ceil_divide(a: Expr, b: Expr) -> Expr:
    return elementwise.floor_divide(a, b) + te.cast(call("ne", call("rem", a, b), 0), a.dtype)


def _is_nan(x: Expr) -> Expr:
    return call("ne", x, x)


def _is_normal(x: Expr) -> Expr:
    least = {DType.f16: 2.0**-14, DType.f64: 2.0**-1022}.get(x.dtype, 2.0**-126)
    return call("and", elementwise.isfinite(x), call("le", least, call("abs", x)))


_SAME_NAME = (
    *("exp", "expm1", "log", "log1p", "erf", "sqrt", "floor", "ceil", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "fma"),
)
ON_FLOATS: dict[str, Function] = {
    **{f"arith.{name}f": _primitive(name) for name in ("add", "sub", "mul", "div", "rem", "neg")},
    **{f"arith.{name}f": _primitive(name) for name in ("maximum", "minimum")},
    "arith.maxnumf": partial(scalar_math.ignoring_nan, "maximum"),
    "arith.minnumf": partial(scalar_math.ignoring_nan, "minimum"),
    **{f"math.{name}": _primitive(name) for name in _SAME_NAME},
    "math.absf": _primitive("abs"),
    "math.powf": _primitive("pow"),
    "math.roundeven": _primitive("round"),
    "math.round": scalar_math.round_away,
    "math.trunc": elementwise.trunc,
    "math.rsqrt": elementwise.unary(lambda x: 1 / call("sqrt", x)),
    "math.exp2": partial(call, "pow", 2),
    "math.log2": partial(elementwise.logarithm, base=2),
    "math.log10": partial(elementwise.logarithm, base=10),
    "math.cbrt": scalar_math.cbrt,
    "math.erfc": scalar_math.erfc,
    "math.atan2": scalar_math.atan2,
    "math.copysign": scalar_math.copysign,
    "math.fpowi": scalar_math.whole_power,
    "math.clampf": clamp,
    "math.isnan": _is_nan,
    "math.isinf": elementwise.isinf,
    "math.isfinite": elementwise.isfinite,
    "math.isnormal": _is_normal,
}

_SIGNED: dict[str, Function] = {
    **{name: _primitive(name) for name in ("add", "sub", "mul", "div", "rem", "shl", "shr")},
    **{name: _primitive(name) for name in ("maximum", "minimum", "and", "or", "xor", "abs")},
    **{name: _primitive(name) for name in ("eq", "ne", "lt", "le")},
    "floordiv": elementwise.floor_divide,
    "ceildiv": _ceil_divide,
    "mod": elementwise.remainder,
    "pow": scalar_math.whole_power,
    "ctpop": scalar_math.count_ones,
    "ctlz": scalar_math.leading_zeros,
    "cttz": scalar_math.trailing_zeros,
    "high": scalar_math.high_product,
}
_WITH_SIGN = {"div": "div", "rem": "rem", "shr": "shr", "max": "maximum", "min": "minimum"}
ON_INTEGERS: dict[str, tuple[str, bool]] = {
    **{
        f"arith.{name}i": (name, False) for name in ("add", "sub", "mul", "and", "or", "xor", "shl")
    },
    **{f"arith.{stem}{s}i": (name, s == "u") for stem, name in _WITH_SIGN.items() for s in "su"},
    "arith.floordivsi": ("floordiv", False),
    "arith.ceildivsi": ("ceildiv", False),
    "arith.ceildivui": ("ceildiv", True),
    "math.absi": ("abs", False),
    "math.ipowi": ("pow", False),
    **{f"math.{name}": (name, False) for name in ("ctpop", "ctlz", "cttz")},
}
"""The function of each op, and whether it takes its operands as unsigned."""
_COMPARISONS = ("eq", "ne", "lt", "le")
_DIVISIONS = ("div", "rem", "floordiv", "ceildiv", "mod")
_CASTS = {
    **dict.fromkeys(("index_cast", "extsi", "trunci", "sitofp", "fptosi", "extf", "truncf"), False),
    **dict.fromkeys(("index_castui", "extui", "uitofp", "fptoui"), True),
}


def on_integers(body: Body, name: str, *operands: Expr, is_unsigned: bool = False) -> Expr:
    """Applies a function of `_SIGNED`. Sizes stay sizes where they can."""
    if any(x.dtype.is_float for x in operands):
        raise VerifyException("it takes integers")
    if operands[0].dtype is DType.i1:
        return _on_booleans(body, name, operands, is_unsigned)
    sizes = [size for size in map(as_size, operands) if size is not None]
    if len(sizes) == len(operands) == 2:
        is_unsigned = is_unsigned and not all(body.facts.proves(at_most(0, n)) for n in sizes)
        if name in _COMPARISONS and not is_unsigned:
            return indices.decided(body.facts, call(name, *operands))
        is_outermost = not body.path and body.statements is None
        divides_by_size = name in _DIVISIONS and is_outermost and sizes[1].symbols
        if divides_by_size and body.facts.proves(at_most(0, sizes[1])):
            build.require(at_most(1, sizes[1]), "integer division by zero")
        if not is_unsigned and (size := indices.on_indices(body.facts, name, *sizes)):
            return size
    return unsigned(_SIGNED[name], *operands) if is_unsigned else _SIGNED[name](*operands)


def _on_booleans(body: Body, name: str, operands: Sequence[Expr], is_unsigned: bool) -> Expr:
    """An `i1` is an integer of one bit, which as a signed number is 0 or -1."""
    if name in ("and", "or", "xor"):
        a, b = sorted(operands, key=lambda x: isinstance(x, te.Const))
        if isinstance(b, te.Const):
            outcomes = {"and": (FALSE, a), "or": (a, TRUE), "xor": (a, negation(a))}
            return outcomes[name][bool(b.value)]
        return call(name, a, b)
    if name in ("ctpop", "ctlz", "cttz"):
        return operands[0] if name == "ctpop" else negation(operands[0])
    wide = (converted(body, x, DType.i8, is_unsigned) for x in operands)
    return converted(body, on_integers(body, name, *wide), DType.i1)


def converted(body: Body, x: Expr, dtype: DType, is_unsigned: bool = False) -> Expr:
    """Converts as upstream does: an integer keeps its low bits, even in an `i1`."""
    if x.dtype is dtype:
        return x
    if dtype is DType.i1:
        return te.cast(call("and", te.cast(x, DType.i64), 1), dtype)
    if x.dtype is DType.i1:
        condition = as_condition(x)
        bit = indices.of_size(indices.indicator(body.facts, condition)) if condition else x
        bit = bit if condition else te.cast(bit, DType.i8)
        x = bit if is_unsigned else on_integers(body, "sub", te.const(0, bit.dtype), bit)
    elif is_unsigned and x.dtype.is_float and not dtype.is_float:
        x = te.cast(x, as_unsigned(te.const(0, dtype)).dtype)
    elif is_unsigned and not x.dtype.is_float:
        x = as_unsigned(x)
    if isinstance(x, te.Const) and (dtype.is_float or not x.dtype.is_float):
        with np.errstate(over="ignore"):
            return te.const(np.array(x.value, x.dtype.numpy).astype(dtype.numpy).item(), dtype)
    return te.cast(x, dtype)


def _compared_floats(predicate: str, a: Expr, b: Expr) -> Expr:
    """An unordered comparison is the negation of the opposite ordered one."""
    ordered = {
        "eq": call("eq", a, b),
        "ne": call("or", call("lt", a, b), call("lt", b, a)),
        "lt": call("lt", a, b),
        "le": call("le", a, b),
        "gt": call("lt", b, a),
        "ge": call("le", b, a),
        "rd": call("and", call("eq", a, a), call("eq", b, b)),
    }
    opposites = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "no": "rd"}
    if predicate in ("true", "false"):
        return TRUE if predicate == "true" else FALSE
    is_ordered, relation = predicate[0] == "o", predicate[1:]
    return ordered[relation] if is_ordered else negation(ordered[opposites[relation]])


def _compared(body: Body, op: Operation, a: Expr, b: Expr) -> Expr:
    predicate = PREDICATES[op.name][integer(op, "predicate")]
    if op.name == "arith.cmpf":
        return _compared_floats(predicate, a, b)
    name = predicate[-2:]
    if name[0] == "g":
        name, a, b = f"l{name[1]}", b, a
    return on_integers(body, name, a, b, is_unsigned=predicate[0] == "u")


def _scalar_results(op: Operation, body: Body, operands: Sequence[Expr]) -> list[Expr]:
    stem, dtype = op.name.partition(".")[2], dtype_of(op.results[0].type)
    if optional(op, "roundingmode", Attribute) and integer(op, "roundingmode"):
        raise VerifyException("it can round only to the nearest even number")
    if op.name in ON_FLOATS:
        if not operands[0].dtype.is_float:
            raise VerifyException("it takes floats")
        return [ON_FLOATS[op.name](*operands)]
    if op.name in ON_INTEGERS:
        name, is_unsigned = ON_INTEGERS[op.name]
        return [on_integers(body, name, *operands, is_unsigned=is_unsigned)]
    if op.name in PREDICATES:
        a, b = operands
        return [_compared(body, op, a, b)]
    if stem == "select":
        truth, then, otherwise = operands
        return [indices.selected(body.facts, truth, then, otherwise)]
    if stem == "addui_extended":
        total = on_integers(body, "add", *operands)
        return [total, on_integers(body, "lt", total, operands[0], is_unsigned=True)]
    if stem.endswith("_extended"):
        high = on_integers(body, "high", *operands, is_unsigned=stem == "mului_extended")
        return [on_integers(body, "mul", *operands), high]
    (x,) = operands
    return [converted(body, x, dtype, _CASTS[stem]) if stem in _CASTS else reinterpreted(x, dtype)]


@converts(
    *ON_FLOATS,
    *ON_INTEGERS,
    *PREDICATES,
    *(f"arith.{name}" for name in (*_CASTS, "select", "bitcast")),
    *(f"arith.{name}_extended" for name in ("addui", "mului", "mulsi")),
    "tensor.bitcast",
)
def _elementwise(reader: Reader, op: Operation) -> Sequence[Item]:
    """Each of these also works on whole tensors."""
    items = list(map(reader.item, op.operands))
    if not any(map(is_tensor, op.results)):
        return _scalar_results(op, reader.body, list(map(reader.scalar, op.operands)))
    shape = reader.tensor(op.operands[-1]).shape
    at = tuple(map(loop_index, range(len(shape))))
    inputs = [
        Indexed(x, at) if isinstance(x, View) else Indexed(View.filled([], x), ()) for x in items
    ]
    zeros = (te.const(0, dtype_of(result.type)) for result in op.results)
    outputs = [Indexed(View.filled(shape, zero), at) for zero in zeros]
    return loop_nest(
        len(shape), inputs, outputs, lambda body, xs: _scalar_results(op, body, xs[: len(inputs)])
    )


@converts("builtin.unrealized_conversion_cast")
def _change_of_sign(reader: Reader, op: Operation) -> Sequence[Item]:
    """torch-mlir goes from signed and unsigned integers to signless ones this way."""
    if any(dtype_of(value.type).is_float for value in (*op.operands, *op.results)):
        return list(map(reader.item, op.operands))
    return _elementwise(reader, op)


@converts("arith.constant")
def _constant(reader: Reader, op: Operation) -> Item:
    value, type = setting(op, "value", Attribute), relax_type(op.results[0].type)
    if isa(value, builtin.FloatAttr):
        return te.const(value.value.data, type.dtype)
    if isa(value, builtin.IntegerAttr):
        bits = np.array(value.value.data % 2**64, np.uint64)
        return te.const(bits.astype(type.dtype.numpy).item(), type.dtype)
    if not isa(value, builtin.DenseIntOrFPElementsAttr):
        raise VerifyException("the module does not hold its elements; compile its text instead")
    elements, shape = elements_of(value), value.get_shape()
    if elements.size == 1 and math.prod(shape) > 1:
        return View.filled(type.shape, te.const(elements.item(), type.dtype))
    if elements.size <= MOST_EVALUATED or type.dtype is DType.i1:
        return View.of(Value.of(elements.reshape(shape)))
    # The weights are not copied again.
    return View.of(Value(type, constant=relax.BytesAttr(value.data.data)))


@converts("affine.apply", "affine.min", "affine.max")
def _affine(reader: Reader, op: Operation) -> Item:
    apply = partial(on_integers, reader.body)
    operands = list(map(reader.scalar, op.operands))
    number = partial(te.const, dtype=DType.i64)
    results = evaluated(setting(op, "map", builtin.AffineMapAttr).data, operands, number, apply)
    if not results or (op.name == "affine.apply" and len(results) > 1):
        raise VerifyException(f"its map has {len(results)} results")
    return reduce(partial(apply, "minimum" if op.name == "affine.min" else "maximum"), results)
