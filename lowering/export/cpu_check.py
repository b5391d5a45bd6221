"""Native code that asks an x86 processor whether it has what a model's code needs."""

from __future__ import annotations

from collections.abc import Collection

from llvmlite import ir

from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.types import I32
from anyshape.lowering.llvm.values import Int

_EAX, _EBX, _ECX, _EDX = range(4)
_BITS = {
    (1, 0, _ECX): "sse3:0 ssse3:9 fma:12 sse4.1:19 sse4.2:20 movbe:22 popcnt:23 avx:28 f16c:29",
    (7, 0, _EBX): "bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28"
    " avx512bw:30 avx512vl:31",
    (7, 0, _ECX): "avx512vbmi:1 avx512vbmi2:6 gfni:8 avx512vnni:11 avx512bitalg:12"
    " avx512vpopcntdq:14",
    (7, 0, _EDX): "avx512fp16:23",
    (7, 1, _EAX): "avxvnni:4 avx512bf16:5 avxifma:23",
    (7, 1, _EDX): "avxvnniint8:4 avxneconvert:5 avxvnniint16:10",
    (0x8000_0001, 0, _ECX): "lzcnt:5 sse4a:6 xop:11 fma4:16",
}
"""The features that arithmetic can use, by CPUID's leaf, subleaf and register, with their bits."""
_HAS_XGETBV = 1 << 27
_SAVED_REGISTERS = {"avx512f": 0xE6, "avx": 0x6}
"""What the operating system must save at a switch for these to work, as XGETBV reports it."""


def return_unless_supported(code: Code, features: Collection[str]) -> None:
    """Returns false if the processor lacks a feature. Other architectures' are taken on trust."""

    def require(register: Int, mask: int) -> None:
        code.return_if((register & mask) != mask, False)

    for (leaf, subleaf, register), listed in _BITS.items():
        pairs = (item.split(":") for item in listed.split())
        if mask := sum(1 << int(bit) for name, bit in pairs if name in features):
            require(_registers(code, "cpuid", leaf, subleaf)[register], mask)
    if saved := next((bits for name, bits in _SAVED_REGISTERS.items() if name in features), 0):
        require(_registers(code, "cpuid", 1, 0)[_ECX], _HAS_XGETBV)
        require(_registers(code, "xgetbv", 0, 0)[_EAX], saved)


def _registers(code: Code, instruction: str, eax: int, ecx: int) -> list[Int]:
    type = ir.FunctionType(ir.LiteralStructType([I32] * 4), [I32, I32])
    constraints = "={ax},={bx},={cx},={dx},{ax},{cx}"
    results = code.b.asm(type, instruction, constraints, [I32(eax), I32(ecx)], side_effect=True)
    return [Int(code.b, code.b.extract_value(results, position)) for position in range(4)]
