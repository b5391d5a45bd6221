"""Conversions between f32 and the 16-bit floats, which LLVM sees only as their bits.

LLVM's own conversions call routines that the JIT cannot link, unless the processor has them.
"""

from __future__ import annotations

import struct

from llvmlite import ir

from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm.code import I32, Code
from anyshape.lowering.llvm.vectors import constant, like

_I16, _F32, _F64 = ir.IntType(16), ir.FloatType(), ir.DoubleType()
_MAGNITUDE, _INFINITY = 0x7FFF_FFFF, 0x7F80_0000
_F16_INFINITY, _F16_NAN, _F16_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
_F16_DROPS = 13
"""How many more bits an f32's fraction has."""
_F16_REBIAS = (127 - 15) << 23
_BF16_QUIET = 0x0040


def _bits_of(number: float) -> int:
    return int.from_bytes(struct.pack(">f", number))


class _Words:
    """Arithmetic on as many 32-bit lanes as `sample` has, where integers stand for constants."""

    def __init__(self, code: Code, sample: ir.Value) -> None:
        self.b, self.type, self.floats = code.b, like(sample, I32), like(sample, _F32)

    def __call__(self, instruction: str, *args: ir.Value | int | str) -> ir.Value:
        operands = (constant(self.type, arg) if isinstance(arg, int) else arg for arg in args)
        return getattr(self.b, instruction)(*operands)

    def plus_float(self, bits: ir.Value, number: float) -> ir.Value:
        total = self.b.fadd(self.b.bitcast(bits, self.floats), constant(self.floats, number))
        return self.b.bitcast(total, self.type)

    def rounded_off(self, bits: ir.Value, count: int) -> ir.Value:
        """Without the lowest `count` bits, to nearest even."""
        is_odd = self("and_", self("lshr", bits, count), 1)
        return self("lshr", self("add", self("add", bits, (1 << count - 1) - 1), is_odd), count)


def widen(code: Code, half: ir.Value, dtype: DType) -> ir.Value:
    b, do = code.b, _Words(code, half)
    if dtype is DType.f16 and _has_f16_instructions(code):
        return b.fpext(b.bitcast(half, like(half, ir.HalfType())), do.floats)
    word = b.zext(half, do.type)
    if dtype is DType.bf16:
        return b.bitcast(do("shl", word, 16), do.floats)
    magnitude = do("and_", word, 0x7FFF)
    normal = do("add", do("shl", magnitude, _F16_DROPS), _F16_REBIAS)
    # A subnormal is a count of 2^-24, which is the unit in the last place of 0.5.
    small = do.plus_float(do("or_", magnitude, _bits_of(0.5)), -0.5)
    bits = do("select", do("icmp_signed", "<", magnitude, _F16_SMALLEST_NORMAL), small, normal)
    is_finite = do("icmp_signed", "<", magnitude, _F16_INFINITY)
    bits = do("select", is_finite, bits, do("or_", normal, _INFINITY))
    return b.bitcast(do("or_", bits, do("shl", do("xor", word, magnitude), 16)), do.floats)


def narrow(code: Code, value: ir.Value, dtype: DType) -> ir.Value:
    """An f32, rounded to nearest even."""
    b, do, halves = code.b, _Words(code, value), like(value, _I16)
    if dtype is DType.f16 and _has_f16_instructions(code):
        return b.bitcast(b.fptrunc(value, like(value, ir.HalfType())), halves)
    bits, is_nan = b.bitcast(value, do.type), b.fcmp_unordered("uno", value, value)
    if dtype is DType.bf16:
        nan = do("or_", do("lshr", bits, 16), _BF16_QUIET)
        return b.trunc(do("select", is_nan, nan, do.rounded_off(bits, 16)), halves)
    magnitude = do("and_", bits, _MAGNITUDE)
    normal = do.rounded_off(do("sub", magnitude, _F16_REBIAS), _F16_DROPS)
    small = do("sub", do.plus_float(magnitude, 0.5), _bits_of(0.5))
    result = do("select", do("icmp_signed", "<", magnitude, _bits_of(2.0**-14)), small, normal)
    fits = do("icmp_signed", "<", magnitude, _bits_of(2.0**16))
    result = do("select", fits, result, do("select", is_nan, _F16_NAN, _F16_INFINITY))
    return b.trunc(do("or_", result, do("lshr", do("xor", bits, magnitude), 16)), halves)


def rounded_to_odd(code: Code, double: ir.Value) -> ir.Value:
    """An f32 that rounds to a narrower type as the f64 would, so that it is rounded only once."""
    b, do = code.b, _Words(code, double)
    single = b.fptrunc(double, do.floats)
    back = b.fpext(single, like(double, _F64))
    is_inexact = b.fcmp_ordered("!=", back, double)
    is_negative = b.fcmp_ordered("<", double, constant(double.type, 0))
    went_outward = b.and_(is_inexact, b.xor(b.fcmp_ordered(">", back, double), is_negative))
    truncated = do("sub", b.bitcast(single, do.type), b.zext(went_outward, do.type))
    return b.bitcast(do("or_", truncated, b.zext(is_inexact, do.type)), do.floats)


def _has_f16_instructions(code: Code) -> bool:
    """x86 has them only with F16C, which whoever makes the module says."""
    return "f16c" in code.module.namedmetadata or code.module.triple.startswith(
        ("aarch64", "arm64", "nvptx")
    )


def declare_f16c(module: ir.Module) -> None:
    module.add_named_metadata("f16c")
