"""Native code that asks a processor whether it has what a model's code needs."""

from __future__ import annotations

from collections.abc import Collection
from ctypes import c_int32

from anyshape.lowering.export.x86_routines import CPUID, XGETBV
from anyshape.lowering.llvm.code import Code, declare
from anyshape.lowering.llvm.types import I32, I64, PTR, VOID
from anyshape.lowering.llvm.values import Int, Pointer
from anyshape.runtime.posix import ARM_CAPABILITIES, AT_HWCAP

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
    """Returns false if the processor lacks a feature. Every Mac has all that we use."""

    def require(register: Int, mask: int) -> None:
        code.return_if((register & mask) != mask, False)

    if code.platform == ("linux", "aarch64"):
        mask = sum(bit for name, bit in ARM_CAPABILITIES.items() if name in features)
        require(code.call_c("getauxval", I64, AT_HWCAP), mask)
    for (leaf, subleaf, register), listed in _BITS.items():
        pairs = (item.split(":") for item in listed.split())
        if mask := sum(1 << int(bit) for name, bit in pairs if name in features):
            require(_cpuid(code, leaf, subleaf)[register], mask)
    if saved := next((bits for name, bits in _SAVED_REGISTERS.items() if name in features), 0):
        require(_cpuid(code, 1, 0)[_ECX], _HAS_XGETBV)
        require(code.call_c(XGETBV, I32), saved)


def _cpuid(code: Code, leaf: int, subleaf: int) -> Pointer[c_int32]:
    function = declare(code.module, CPUID, VOID, [I32, I32, PTR])
    function.calling_convention = "x86_64_sysvcc"
    code.call(function, I32(leaf), I32(subleaf), registers := code.local(c_int32, "registers", 4))
    return registers
