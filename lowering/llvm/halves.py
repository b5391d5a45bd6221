"""Conversions between f32 and the 16-bit floats, which LLVM sees only as their bits.

LLVM's own conversions call routines that the JIT cannot link, unless the processor has them.
"""

from __future__ import annotations

import struct

from llvmlite import ir

from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.features import has_feature
from anyshape.lowering.llvm.types import I32, constant, like
from anyshape.lowering.llvm.values import Int

_I16, _F32 = ir.IntType(16), ir.FloatType()
_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
_F16_INFINITY, _F16_NAN, _F16_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
_F16_DROPS = 13
"""How many more bits an f32's fraction has."""
_F16_REBIAS = (127 - 15) << 23
_BF16_QUIET = 0x0040


def _bits_of(number: float) -> int:
    return int.from_bytes(struct.pack(">f", number))


def _as_bits(code: Code, single: ir.Value) -> Int:
    return code.typed(code.b.bitcast(single, like(single, I32)))


def _as_float(code: Code, bits: Int) -> ir.Value:
    return code.b.bitcast(bits, like(bits, _F32))


def _plus_float(code: Code, bits: Int, number: float) -> Int:
    return _as_bits(code, code.b.fadd(_as_float(code, bits), constant(like(bits, _F32), number)))


def _rounded_off(bits: Int, count: int) -> Int:
    """Drops the lowest `count` bits, rounding to nearest even."""
    is_odd = (bits >> count) & 1
    return (bits + (2 ** (count - 1) - 1) + is_odd) >> count


def widen(code: Code, half: ir.Value, dtype: DType) -> ir.Value:
    b = code.b
    if dtype is DType.f16 and _has_f16_instructions(code):
        return b.fpext(b.bitcast(half, like(half, ir.HalfType())), like(half, _F32))
    word = Int(b, b.zext(half, like(half, I32)))
    if dtype is DType.bf16:
        return _as_float(code, word << 16)
    magnitude = word & 0x7FFF
    normal = (magnitude << _F16_DROPS) + _F16_REBIAS
    # A subnormal is a count of 2^-24, which is the unit in the last place of 0.5.
    small = _plus_float(code, magnitude | _bits_of(0.5), -0.5)
    bits = (magnitude < _F16_SMALLEST_NORMAL).select(small, normal)
    bits = (magnitude < _F16_INFINITY).select(bits, normal | _INFINITY)
    return _as_float(code, bits | ((word ^ magnitude) << 16))


def narrow(code: Code, value: ir.Value, dtype: DType) -> ir.Value:
    """Rounds an f32 to nearest even."""
    b, halves = code.b, like(value, _I16)
    if dtype is DType.f16 and _has_f16_instructions(code):
        return b.bitcast(b.fptrunc(value, like(value, ir.HalfType())), halves)
    bits, is_nan = _as_bits(code, value), Int(b, b.fcmp_unordered("uno", value, value))
    if dtype is DType.bf16:
        return b.trunc(is_nan.select((bits >> 16) | _BF16_QUIET, _rounded_off(bits, 16)), halves)
    magnitude = bits & _MAGNITUDE
    normal = _rounded_off(magnitude - _F16_REBIAS, _F16_DROPS)
    small = _plus_float(code, magnitude, 0.5) - _bits_of(0.5)
    result = (magnitude < _bits_of(2.0**-14)).select(small, normal)
    fits = magnitude < _bits_of(2.0**16)
    result = fits.select(result, is_nan.select(constant(bits.type, _F16_NAN), _F16_INFINITY))
    return b.trunc(result | ((bits ^ magnitude) >> 16), halves)


def rounded_to_odd(code: Code, double: ir.Value) -> ir.Value:
    """Gives an f32 that rounds to a narrower type as the f64 would, so that it is rounded once."""
    b, words = code.b, like(double, I32)
    single = b.fptrunc(double, like(double, _F32))
    back = b.fpext(single, double.type)
    is_inexact = b.fcmp_ordered("!=", back, double)
    is_negative = b.fcmp_ordered("<", double, constant(double.type, 0))
    went_outward = b.and_(is_inexact, b.xor(b.fcmp_ordered(">", back, double), is_negative))
    truncated = _as_bits(code, single) - b.zext(went_outward, words)
    return _as_float(code, truncated | b.zext(is_inexact, words))


def _has_f16_instructions(code: Code) -> bool:
    """Tells whether the target converts f16. x86 needs F16C."""
    return has_feature(code.module, "f16c") or code.platform.architecture in ("aarch64", "nvptx64")
