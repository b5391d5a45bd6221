"""Primitives and casts in `arith` and `math`. Where those leave a case undefined, this does not."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from anyshape.dialects.dtypes import DType
from anyshape.dialects.primitives import PRIMITIVES
from anyshape.lowering.linalg.builder import Builder, scalar_type
from anyshape.lowering.linalg.ops import RemfOp

_Op = Callable[..., Operation]

_ON_FLOATS: dict[str, _Op] = {
    **{op.name.removeprefix("math."): op for op in math.Math.operations},
    "add": arith.AddfOp,
    "sub": arith.SubfOp,
    "mul": arith.MulfOp,
    "div": arith.DivfOp,
    "rem": RemfOp,
    "neg": arith.NegfOp,
    "maximum": arith.MaximumfOp,
    "minimum": arith.MinimumfOp,
    "abs": math.AbsFOp,
    "round": math.RoundEvenOp,
    "pow": math.PowFOp,
}
_ON_INTEGERS: dict[str, tuple[_Op, _Op]] = {
    "add": (arith.AddiOp, arith.AddiOp),
    "sub": (arith.SubiOp, arith.SubiOp),
    "mul": (arith.MuliOp, arith.MuliOp),
    "div": (arith.DivSIOp, arith.DivUIOp),
    "rem": (arith.RemSIOp, arith.RemUIOp),
    "maximum": (arith.MaxSIOp, arith.MaxUIOp),
    "minimum": (arith.MinSIOp, arith.MinUIOp),
    "and": (arith.AndIOp, arith.AndIOp),
    "or": (arith.OrIOp, arith.OrIOp),
    "xor": (arith.XOrIOp, arith.XOrIOp),
    "shl": (arith.ShLIOp, arith.ShLIOp),
    "shr": (arith.ShRSIOp, arith.ShRUIOp),
}
"""The signed op and the unsigned one."""
_PREDICATES = {
    "eq": {"f": "oeq", "i": "eq", "u": "eq", "b": "eq"},
    "ne": {"f": "une", "i": "ne", "u": "ne", "b": "ne"},
    "lt": {"f": "olt", "i": "slt", "u": "ult", "b": "ult"},
    "le": {"f": "ole", "i": "sle", "u": "ule", "b": "ule"},
}


def apply(b: Builder, primitive: str, dtype: DType, *args: SSAValue) -> SSAValue:
    """Emits a primitive whose last operand is of `dtype`."""
    if primitive == "select":
        return b.select(*args)
    if primitive == "bitcast":
        value, type = args[0], args[1].type
        return value if value.type == type else b.emit(arith.BitcastOp(value, type))
    if primitive in _PREDICATES:
        compare = arith.CmpfOp if dtype.is_float else arith.CmpiOp
        return b.emit(compare(args[0], args[1], _PREDICATES[primitive][dtype.kind]), primitive)
    # For the others, rounding once is the same as rounding by way of f32.
    if dtype.is_half and (PRIMITIVES[primitive].expensive or primitive in ("fma", "rem")):
        wide = [cast(b, arg, dtype, DType.f32) for arg in args]
        return cast(b, apply(b, primitive, DType.f32, *wide), DType.f32, dtype)
    if dtype.is_float:
        return b.emit(_ON_FLOATS[primitive](*args))
    return (_unary if len(args) == 1 else _binary)(b, primitive, dtype, *args)


def _unary(b: Builder, primitive: str, dtype: DType, x: SSAValue) -> SSAValue:
    if primitive == "not":
        ones = -1 if dtype.kind == "i" else dtype.limits[1]
        return b.emit(arith.XOrIOp(x, b.constant(ones, dtype)))
    if primitive == "neg":
        return b.emit(arith.SubiOp(b.constant(0, dtype), x))
    return b.emit(math.AbsIOp(x)) if dtype.kind == "i" else x


def _binary(b: Builder, primitive: str, dtype: DType, x: SSAValue, y: SSAValue) -> SSAValue:
    signed, unsigned = _ON_INTEGERS[primitive]
    op = signed if dtype.kind == "i" else unsigned
    if primitive in ("shl", "shr"):
        y = b.emit(arith.AndIOp(y, b.constant(8 * dtype.size - 1, dtype)))
    if primitive not in ("div", "rem") or _is_safe_divisor(y):
        return b.emit(op(x, y))
    # Dividing by 0 is undefined, and so is the lowest integer by -1. Divide by 1 there instead.
    zero, one = b.constant(0, dtype), b.constant(1, dtype)
    is_undefined = b.compare("eq", y, zero)
    if dtype.kind == "u":
        return b.emit(op(x, b.select(is_undefined, one, y)))
    is_minus_one = b.compare("eq", y, b.constant(-1, dtype))
    result = b.emit(op(x, b.select(b.emit(arith.OrIOp(is_undefined, is_minus_one)), one, y)))
    if primitive == "rem":
        return result
    return b.select(is_minus_one, b.emit(arith.SubiOp(zero, x)), result)


def _is_safe_divisor(value: SSAValue) -> bool:
    match value.owner:
        case arith.ConstantOp(value=IntegerAttr(value=number)):
            return number.data not in (0, -1)
        case _:
            return False


def cast(b: Builder, value: SSAValue, source: DType, target: DType) -> SSAValue:
    type = scalar_type(target)
    if value.type == type:
        return value
    if target is DType.i1:
        return apply(b, "ne", source, value, b.constant(0, source))
    if source.is_half and target is not DType.f32:
        return cast(b, cast(b, value, source, DType.f32), DType.f32, target)
    is_wider = source is DType.i1 or target.size > source.size
    op: _Op
    if source.is_float and target.is_float:
        op = arith.ExtFOp if is_wider else arith.TruncFOp
    elif source.is_float:
        return _saturated(b, value, source, target)
    elif target.is_float:
        op = arith.SIToFPOp if source.kind == "i" else arith.UIToFPOp
    elif is_wider:
        op = arith.ExtSIOp if source.kind == "i" else arith.ExtUIOp
    else:
        op = arith.TruncIOp
    return b.emit(op(value, type))


def _saturated(b: Builder, value: SSAValue, source: DType, target: DType) -> SSAValue:
    """`fptosi` gives poison for what does not fit, and a select drops that."""
    low, high = map(int, target.limits)
    convert: _Op = arith.FPToSIOp if target.kind == "i" else arith.FPToUIOp
    result = b.emit(convert(value, scalar_type(target)))
    # Both bounds are exact as floats, which `high` itself may not be.
    is_low = apply(b, "le", source, value, b.constant(low, source))
    result = b.select(is_low, b.constant(low, target), result)
    is_high = apply(b, "le", source, b.constant(float(high + 1), source), value)
    result = b.select(is_high, b.constant(high, target), result)
    return b.select(apply(b, "ne", source, value, value), b.constant(0, target), result)
