"""What an object for x86 needs beside LLVM's code.

It is in machine code, since llvmlite can assemble only for the architecture that it runs on.
"""

from __future__ import annotations

from anyshape.runtime.objects import Kind, ObjectFile, Section, Symbol

CPUID = "anyshape_cpuid"
"""`void (int32 leaf, int32 subleaf, int32 registers[4])`, called as on Linux everywhere."""
XGETBV = "anyshape_xgetbv"
"""`int32 ()`: which registers the operating system saves."""

_ROUTINES = {
    # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; store eax to edx at r8; pop rbx; ret
    CPUID: "53 4989d0 89f8 89f1 0fa2 418900 41895804 41894808 4189500c 5b c3",
    # xor ecx, ecx; xgetbv; ret
    XGETBV: "31c9 0f01d0 c3",
    # Windows grows a stack page by page, so a frame of rax bytes is touched from the top down.
    # Only Microsoft's tools supply this routine.
    "__chkstk": (
        "4c8d542408 4d89d3 4929c3"  # lea r10, [rsp + 8]; mov r11, r10; sub r11, rax
        "4981ea00100000 4d39da 7205"  # next: sub r10, 4096; cmp r10, r11; jb last
        "418402 ebef"  # test [r10], al; jmp next
        "418403 c3"  # last: test [r11], al; ret
    ),
}


def x86_routines() -> ObjectFile:
    code = Section(Kind.CODE)
    starts = {name: code.append([bytes.fromhex(text)], 16) for name, text in _ROUTINES.items()}
    return ObjectFile([code], [Symbol(name, code, start) for name, start in starts.items()])
