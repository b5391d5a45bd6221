"""Primitives and casts as LLVM instructions, on scalars and vectors alike. None can give poison."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from llvmlite import ir

from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm import halves
from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.types import I1, I32, constant, lanes_of, number_in
from anyshape.lowering.llvm.values import Value

_ON_FLOATS = {name: f"f{name}" for name in ("add", "sub", "mul", "div", "rem", "neg")}
_ON_INTEGERS = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "or": "or_", "xor": "xor"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_INTRINSICS = {
    "abs": "fabs",
    "floor": "floor",
    "ceil": "ceil",
    "round": "rint",
    "sqrt": "sqrt",
    "fma": "fmuladd",
}
_LARGEST_F32_IN_I32 = 2**31 - 128


@lru_cache(1024)
def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    scalar: ir.Type = I1 if dtype is DType.i1 else ir.IntType(8 * dtype.size)
    if dtype.is_float and not dtype.is_half:
        scalar = ir.FloatType() if dtype.size == 4 else ir.DoubleType()
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def suffix(type: ir.Type) -> str:
    """Spells `type` as an intrinsic's name does."""
    if isinstance(type, ir.VectorType):
        return f"v{type.count}{suffix(type.element)}"
    return type.intrinsic_name


def shuffle(code: Code, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    if len(lanes) == 1:
        return code.b.extract_element(vector, I32(lanes[0]))
    return shuffle_two(code, vector, vector, lanes)


def shuffle_two(code: Code, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
    # llvmlite tests the second with `!=`, which for a typed value would emit a comparison.
    second = second.raw if isinstance(second, Value) else second
    return code.b.shuffle_vector(first, second, _mask(tuple(lanes)))


@lru_cache(1024)
def _mask(lanes: tuple[int, ...]) -> ir.Value:
    return ir.VectorType(I32, len(lanes))(list(lanes))


def splat(code: Code, scalar: ir.Value, lanes: int) -> ir.Value:
    first = code.b.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, I32(0))
    return shuffle(code, first, [0] * lanes)


def apply(code: Code, primitive: str, dtype: DType, *args: ir.Value) -> ir.Value:
    """Emits a primitive whose operands are of `dtype`."""
    b = code.b
    if primitive == "select":
        return b.select(*args)
    if primitive == "bitcast":
        return b.bitcast(args[0], args[1].type)
    if dtype.is_half:
        result = apply(code, primitive, DType.f32, *(halves.widen(code, x, dtype) for x in args))
        return result if primitive in _RELATIONS else halves.narrow(code, result, dtype)
    if instruction := (_ON_FLOATS if dtype.is_float else _ON_INTEGERS).get(primitive):
        return getattr(b, instruction)(*args)
    if primitive in _RELATIONS:
        return _compare(code, _RELATIONS[primitive], dtype, *args)
    if primitive in ("maximum", "minimum"):
        return _extreme(code, ">" if primitive == "maximum" else "<", dtype, *args)
    if not dtype.is_float:
        return _integer(code, primitive, dtype, *args)
    if primitive in _INTRINSICS:
        return code.call_c(
            f"llvm.{_INTRINSICS[primitive]}.{suffix(args[0].type)}", args[0].type, *args
        )
    return _libm(code, primitive + ("f" if dtype is DType.f32 else ""), args)


def _compare(code: Code, relation: str, dtype: DType, left: ir.Value, right: ir.Value) -> ir.Value:
    if dtype.is_float:
        compare = code.b.fcmp_unordered if relation == "!=" else code.b.fcmp_ordered
    else:
        compare = code.b.icmp_signed if dtype.kind == "i" else code.b.icmp_unsigned
    return compare(relation, left, right)


def _extreme(code: Code, relation: str, dtype: DType, left: ir.Value, right: ir.Value) -> ir.Value:
    """Gives `left` if it is NaN or stands in `relation` to `right`, and otherwise `right`."""
    b, bound = code.b, number_in(right)
    if dtype.is_float and bound is not None and not math.isnan(bound):
        # Without a zero, whose sign would tell the two apart, this form is one x86 instruction.
        wins = b.fcmp_unordered(relation + ("=" if bound else ""), left, right)
        return b.select(wins, left, right)
    chosen = b.select(_compare(code, relation, dtype, left, right), left, right)
    return b.select(b.fcmp_unordered("uno", left, left), left, chosen) if dtype.is_float else chosen


def _integer(
    code: Code, primitive: str, dtype: DType, x: ir.Value, y: ir.Value | None = None
) -> ir.Value:
    b, is_signed = code.b, dtype.kind == "i"
    zero, one, minus_one = (constant(x.type, number) for number in (0, 1, -1))
    if y is None:
        if primitive == "not":
            return b.xor(x, minus_one)
        if primitive == "neg":
            return b.sub(zero, x)
        return b.select(_compare(code, "<", dtype, x, zero), b.sub(zero, x), x)
    if primitive in ("shl", "shr"):
        shift = b.shl if primitive == "shl" else b.ashr if is_signed else b.lshr
        return shift(x, b.and_(y, constant(x.type, 8 * dtype.size - 1)))
    # Dividing by 0 traps, and so does the lowest integer by -1. Divide by 1 there instead.
    if is_signed:
        traps = b.icmp_unsigned("<=", b.add(y, one), one)
    else:
        traps = b.icmp_unsigned("==", y, zero)
    divisor = b.select(traps, one, y)
    if primitive == "rem":
        return (b.srem if is_signed else b.urem)(x, divisor)
    return b.select(traps, b.sub(zero, x), b.sdiv(x, divisor)) if is_signed else b.udiv(x, divisor)


def _libm(code: Code, name: str, args: Sequence[ir.Value]) -> ir.Value:
    result = args[0]
    if lanes_of(result) == 1:
        return code.call_c(name, result.type, *args)
    for lane in range(lanes_of(result)):
        scalar = _libm(code, name, [shuffle(code, arg, [lane]) for arg in args])
        result = code.b.insert_element(result, scalar, I32(lane))
    return result


def cast(code: Code, value: ir.Value, source: DType, target: DType) -> ir.Value:
    b, type = code.b, llvm_type(target, lanes_of(value))
    if source is target:
        return value
    if source.is_half:
        return cast(code, halves.widen(code, value, source), DType.f32, target)
    if target.is_half:
        if source is DType.f32 or source.size < 4:
            return halves.narrow(code, cast(code, value, source, DType.f32), target)
        if source in (DType.i64, DType.ui64):
            value = _shortened(code, value, source)
        double = cast(code, value, source, DType.f64)
        return halves.narrow(code, halves.rounded_to_odd(code, double), target)
    if target is DType.i1:
        return _compare(code, "!=", source, value, constant(value.type, 0))
    if source.is_float and target.is_float:
        return (b.fpext if target.size > source.size else b.fptrunc)(value, type)
    if source.is_float:
        return _saturate(code, value, source, target)
    if target.is_float:
        return (b.sitofp if source.kind == "i" else b.uitofp)(value, type)
    if source is DType.i1 or target.size > source.size:
        return (b.sext if source.kind == "i" else b.zext)(value, type)
    return b.trunc(value, type)


def _shortened(code: Code, value: ir.Value, dtype: DType) -> ir.Value:
    """Gives an integer that an f64 holds, and that rounds to a 16-bit float as `value` does."""
    bits, spare_bits = code.typed(value), 2 ** (64 - 53) - 1
    # Any of the spare bits that is set carries into the one above them, which rounds to odd.
    rounded = (bits | ((bits & spare_bits) + spare_bits)) & ~spare_bits
    word = DType.i32 if dtype.kind == "i" else DType.ui32
    return (bits == cast(code, cast(code, value, dtype, word), word, dtype)).select(bits, rounded)


def _saturate(code: Code, value: ir.Value, source: DType, target: DType) -> ir.Value:
    b, type = code.b, llvm_type(target, lanes_of(value))
    low, high = map(int, target.limits)
    if high >= 2**31:
        name = "fptosi" if target.kind == "i" else "fptoui"
        return code.call_c(f"llvm.{name}.sat.{suffix(type)}.{suffix(value.type)}", type, value)
    # On x86 that intrinsic goes lane by lane, but clamping and converting to i32 do not.
    is_exact = source.rounded(high) == high
    # NaN takes the lower bound. Unlike 0, -0.5 makes that one instruction, and truncates to 0 too.
    bounds = {">": low or -0.5, "<": high if is_exact else _LARGEST_F32_IN_I32}
    clamped = value
    if low:
        clamped = b.select(b.fcmp_ordered("ord", value, value), value, constant(value.type, 0))
    for relation, number in bounds.items():
        bound = constant(value.type, number)
        clamped = b.select(b.fcmp_ordered(relation, clamped, bound), clamped, bound)
    whole = b.trunc(b.fptosi(clamped, llvm_type(DType.i32, lanes_of(value))), type)
    if is_exact:
        return whole
    return b.select(b.fcmp_ordered(">", value, clamped), constant(type, high), whole)
