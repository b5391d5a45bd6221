"""`kernel.dot`, as one instruction where the processor has one.

LLVM finds only some of these in plain arithmetic, so they are asked for by name.
"""

from __future__ import annotations

from llvmlite import ir

from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm import arithmetic
from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.features import has_feature
from anyshape.lowering.llvm.types import lanes_of, number_in

_BYTE_PAIRS = DType.i16, DType.ui8, DType.i8
_WORD_PAIRS = DType.i32, DType.i16, DType.i16
_BYTE_QUADS = DType.i32, DType.ui8, DType.i8
_SIGNED_QUADS = DType.i32, DType.i8, DType.i8
_INSTRUCTIONS: dict[tuple[tuple[DType, ...], int], tuple[str, str]] = {
    # The types and the bytes of a vector: the feature, and the intrinsic.
    (_BYTE_PAIRS, 16): ("ssse3", "x86.ssse3.pmadd.ub.sw.128"),
    (_BYTE_PAIRS, 32): ("avx2", "x86.avx2.pmadd.ub.sw"),
    (_BYTE_PAIRS, 64): ("avx512bw", "x86.avx512.pmaddubs.w.512"),
    (_WORD_PAIRS, 16): ("sse2", "x86.sse2.pmadd.wd"),
    (_WORD_PAIRS, 32): ("avx2", "x86.avx2.pmadd.wd"),
    (_WORD_PAIRS, 64): ("avx512bw", "x86.avx512.pmaddw.d.512"),
    (_BYTE_QUADS, 32): ("avxvnni", "x86.avx512.vpdpbusd.256"),
    (_BYTE_QUADS, 64): ("avx512vnni", "x86.avx512.vpdpbusd.512"),
    (_SIGNED_QUADS, 16): ("dotprod", "aarch64.neon.sdot.v4i32.v16i8"),
}


def dot(code: Code, dtypes: tuple[DType, ...], total: ir.Value, *factors: ir.Value) -> ir.Value:
    """`dtypes` are those of the total and of the two factors."""
    feature, name = _INSTRUCTIONS.get((dtypes, lanes_of(total) * dtypes[0].size), ("", ""))
    if not (feature and has_feature(code.module, feature)):
        return _lane_by_lane(code, dtypes, total, *factors)
    if dtypes in (_BYTE_QUADS, _SIGNED_QUADS):
        return _in_place(code, code.call_c(f"llvm.{name}", total.type, total, *factors))
    pairs = code.call_c(f"llvm.{name}", total.type, *factors)
    return _in_place(code, pairs if number_in(total) == 0 else code.b.add(total, pairs))


def _in_place(code: Code, value: ir.Value) -> ir.Value:
    """Has `value` computed here. LLVM would finish one sum of a tile first, and spill the rest."""
    register = "w" if has_feature(code.module, "dotprod") else "v"
    type = ir.FunctionType(value.type, [value.type])
    return code.b.asm(type, "", f"={register},0", [value], side_effect=True)


def _lane_by_lane(
    code: Code, dtypes: tuple[DType, ...], total: ir.Value, *factors: ir.Value
) -> ir.Value:
    wide, *narrow = dtypes
    pairs = zip(factors, narrow, strict=True)
    terms = code.b.mul(*(arithmetic.cast(code, x, dtype, wide) for x, dtype in pairs))
    group = lanes_of(terms) // lanes_of(total)
    for member in range(group):
        lanes = range(member, lanes_of(terms), group)
        total = code.b.add(total, arithmetic.shuffle(code, terms, lanes))
    return total
