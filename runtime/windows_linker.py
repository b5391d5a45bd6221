"""Links COFF objects into this process.

On Windows llvmlite has only LLVM's older linker. That maps each section apart, and aborts if two
land more than 2 GiB apart. It also takes an import from whichever C runtime it meets first.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import weakref
from collections.abc import Collection, Iterable
from ctypes import byref, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from anyshape.runtime import coff
from anyshape.runtime.objects import Kind, ObjectFile, Relocation, Section, Symbol, merged

_ADDRESS_OF = "__imp_"
"""Starts the name of a variable that holds the address of an import."""
_JUMP_THROUGH_NEXT = b"\xff\x25\x02\0\0\0\xcc\xcc"
"""`jmp [rip + 2]`, padded so that the address follows at a multiple of eight."""
_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_READ_ONLY, _READ_WRITE, _EXECUTE_READ = 0x02, 0x04, 0x20
_PROTECTIONS = {Kind.CODE: _EXECUTE_READ, Kind.CONSTANTS: _READ_ONLY, Kind.DATA: _READ_WRITE}
_REL32_TYPES = range(coff.REL32, coff.REL32 + 6)
"""With each, the instruction ends one byte further past the field."""


class Library:
    """Owns the code. `library[name]` is the address of an export."""

    def __init__(self, parts: Iterable[bytes], exports: Collection[str]) -> None:
        image = merged(map(coff.read, parts), exports)
        _add_stubs(image)
        starts, size = dict[Section | None, int](), 0
        for section in image.sections:
            starts[section] = size
            size += -(-section.size // mmap.PAGESIZE) * mmap.PAGESIZE
        kernel = _kernel()
        base = kernel.VirtualAlloc(None, c_size_t(size), _COMMIT_AND_RESERVE, _READ_WRITE)
        if not base:
            raise MemoryError
        self._free = weakref.finalize(self, kernel.VirtualFree, c_void_p(base), None, _RELEASE)
        self._free.atexit = False
        addresses = {each: base + starts[each.section] + each.offset for each in image.symbols}
        for section in image.sections:
            _place(section, base + starts[section], addresses)
        self._exports = {symbol.name: addresses[symbol] for symbol in addresses if symbol.is_global}
        if missing := sorted(set(exports) - self._exports.keys()):
            raise RuntimeError(f"it does not define {missing[0]}")

    def __getitem__(self, name: str) -> int:
        return self._exports[name]

    def detach(self) -> None:
        """Keeps the code for good."""
        self._free.detach()


def _add_stubs(image: ObjectFile) -> None:
    """Defines each import as a jump to it or as its address, since it is too far to reach."""
    code = next(section for section in image.sections if section.kind is Kind.CODE)
    for symbol in image.symbols:
        if symbol.section is None:
            address = _imported(symbol.name.removeprefix(_ADDRESS_OF))
            start = code.append([_JUMP_THROUGH_NEXT, struct.pack("<Q", address)], 16)
            skipped = len(_JUMP_THROUGH_NEXT) if symbol.name.startswith(_ADDRESS_OF) else 0
            symbol.section, symbol.offset, symbol.is_global = code, start + skipped, False


def _place(section: Section, start: int, addresses: dict[Symbol, int]) -> None:
    content = bytearray().join(section.chunks)
    for relocation in section.relocations:
        _relocate(content, start, relocation, addresses[relocation.symbol])
    ctypes.memmove(start, bytes(content), len(content))
    kernel, pages = _kernel(), (c_void_p(start), c_size_t(len(content)))
    if content and not kernel.VirtualProtect(*pages, _PROTECTIONS[section.kind], byref(c_uint32())):
        raise RuntimeError("the system does not let this process make code")
    kernel.FlushInstructionCache(c_void_p(kernel.GetCurrentProcess()), *pages)


def _relocate(content: bytearray, start: int, relocation: Relocation, address: int) -> None:
    offset, type = relocation.offset, relocation.type
    if type == coff.ADDR64:
        field, value = "<q", address
    elif type in _REL32_TYPES:
        field, value = "<i", address - (start + offset + 4 + type - coff.REL32)
    else:
        raise RuntimeError(f"it has a relocation of the unknown type {type}")
    struct.pack_into(field, content, offset, struct.unpack_from(field, content, offset)[0] + value)


@cache
def _imported(name: str) -> int:
    """Looks in the C runtime that Python uses, in the system, and in Python."""
    for library in (ctypes.CDLL("ucrtbase"), _kernel(), ctypes.CDLL("ntdll"), ctypes.pythonapi):
        try:
            return ctypes.cast(library[name], c_void_p).value or 0
        except AttributeError:
            continue
    raise RuntimeError(f"there is no function called {name}")


@cache
def _kernel() -> Any:
    kernel = ctypes.CDLL("kernel32")
    kernel.VirtualAlloc.restype = kernel.GetCurrentProcess.restype = c_void_p
    return kernel
