"""All that generated code asks of the operating system: memory, files, clocks, threads and locks.

Other modules call only standard C and what is here. To add a system, write a class with the methods
of `Linux`, and choose it in `platform_of`.
"""

from __future__ import annotations

from ctypes import c_int64

from anyshape.lowering.llvm.code import Code
from anyshape.lowering.llvm.posix import Linux, MacOS
from anyshape.lowering.llvm.windows import Windows

Lock = Condition = c_int64 * 16
"""Room for one, on any system."""


def platform_of(code: Code) -> Linux | MacOS | Windows:
    """Chooses by the module's triple, and never by the machine that compiles."""
    return {"macos": MacOS, "windows": Windows}.get(code.platform.system, Linux)(code)
