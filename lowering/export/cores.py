"""How many threads a C library starts by default. `runtime/cores.py` does this for Python."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from llvmlite import ir

from anyshape.lowering.llvm.code import I32, I64, NULL, PTR, Code
from anyshape.runtime import cores

_CPU_SET_WORDS = 16
_FILE_BYTES = 48
"""Room for two numbers."""


def usable_cores(code: Code) -> ir.Value:
    """Of the quotas it knows only those of the root groups, which in a container are its own."""
    b = code.b
    mask, count = code.array([0] * _CPU_SET_WORDS, "mask"), code.array([0], "cores")
    code.call_c("sched_getaffinity", I32, I32(0), 8 * _CPU_SET_WORDS, mask)
    with code.count(I64(_CPU_SET_WORDS)) as word:
        ones = code.call_c("llvm.ctpop.i64", I64, code.item(mask, word))
        code.set_item(count, 0, b.add(code.item(count, 0), ones))
    for hierarchy, names in cores.QUOTA_FILES.items():
        quota, period = _two_numbers(code, [cores.CGROUPS / hierarchy / name for name in names])
        with code.only_if(b.and_(code.compare(quota, ">", 0), code.compare(period, ">", 0))):
            most = b.add(b.udiv(b.sub(quota, I64(1)), period), I64(1))
            code.set_item(count, 0, code.call_c("llvm.umin.i64", I64, code.item(count, 0), most))
    return code.item(count, 0)


def _two_numbers(code: Code, paths: Sequence[Path]) -> tuple[ir.Value, ir.Value]:
    """From the files, one after the other. What is missing or not a number is 0."""
    size = _FILE_BYTES * len(paths)
    text, rest = code.array([0] * (size // 8 + 1), "text"), code.stack(8, "rest")
    code.call_c("memset", PTR, text, I32(ord(" ")), size)
    for position, path in enumerate(paths):
        file = code.call_c("fopen", PTR, code.text(str(path)), code.text("re"))
        with code.only_if(code.compare(file, "!=", NULL)):
            part = code.offset(text, position * _FILE_BYTES)
            code.call_c("fread", I64, part, 1, _FILE_BYTES, file)
            code.call_c("fclose", I32, file)
    first = code.call_c("strtoll", I64, text, rest, I32(10))
    return first, code.call_c("strtoll", I64, code.item(rest, 0, PTR), rest, I32(10))
