"""Reads COFF, the format of object code for Windows."""

from __future__ import annotations

import struct

from anyshape.runtime.objects import Kind, ObjectFile, Relocation, Section, Symbol, name_at

HEADER = struct.Struct("<HHIIIHH")
"""The machine, the sections, a time, where the symbols are, their count, and two unused."""
SECTION = struct.Struct("<8sIIIIIIHHI")
"""A name, two unused, the size, where the bytes, relocations and lines are, two counts, flags."""
SYMBOL = struct.Struct("<8sIhHBB")
"""A name, the offset, the section's number, a type, the class, and the records that follow."""
RELOCATION = struct.Struct("<IIH")
"""The offset, the symbol's number and the type."""

EXTERNAL, STATIC = 2, 3
ADDR64, REL32 = 1, 4
REMOVED, MANY_RELOCATIONS, DISCARDABLE = 0x800, 0x0100_0000, 0x0200_0000
EXECUTABLE, READABLE, WRITABLE = 0x2000_0000, 0x4000_0000, 0x8000_0000
ALIGNMENT_SHIFT = 20


def read(content: bytes) -> ObjectFile:
    _, section_count, _, table, symbol_count, _, _ = HEADER.unpack_from(content)
    headers = list(SECTION.iter_unpack(content[HEADER.size :][: section_count * SECTION.size]))
    sections: dict[int, Section] = {}
    for number, (_, _, _, size, start, _, _, _, _, flags) in enumerate(headers, start=1):
        if not flags & (REMOVED | DISCARDABLE):
            data = content[start : start + size] if start else bytes(size)
            alignment = 1 << max((flags >> ALIGNMENT_SHIFT & 15) - 1, 0)
            sections[number] = Section.of(_kind(flags), data, alignment)

    symbols: dict[int, Symbol] = {}
    strings, position = table + symbol_count * SYMBOL.size, 0
    while position < symbol_count:
        record = SYMBOL.unpack_from(content, table + position * SYMBOL.size)
        short, offset, number, _, storage, extra = record
        if number == 0 or number in sections:
            name = name_at(short + b"\0", 0)
            name = name or name_at(content, strings + int.from_bytes(short[4:], "little"))
            # A symbol with further records stands for its section, whose name it has.
            symbol = Symbol("" if extra else name, sections.get(number), offset)
            symbols[position], symbol.is_global = symbol, storage == EXTERNAL
        position += 1 + extra

    for number, section in sections.items():
        *_, start, _, count, _, flags = headers[number - 1]
        if flags & MANY_RELOCATIONS:
            count, start = RELOCATION.unpack_from(content, start)[0] - 1, start + RELOCATION.size
        records = RELOCATION.iter_unpack(content[start : start + count * RELOCATION.size])
        section.relocations = [Relocation(at, type, symbols[to]) for at, to, type in records]
    return ObjectFile(list(sections.values()), list(symbols.values()))


def _kind(flags: int) -> Kind:
    return Kind.CODE if flags & EXECUTABLE else Kind.DATA if flags & WRITABLE else Kind.CONSTANTS
