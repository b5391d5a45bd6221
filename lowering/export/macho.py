"""Reads and writes Mach-O for AArch64, the format of object code for macOS."""

from __future__ import annotations

import struct

from anyshape.runtime.objects import (
    Kind,
    ObjectFile,
    Relocation,
    Section,
    StringTable,
    Symbol,
    name_at,
)

_HEADER = struct.Struct("<8I")
"""The magic, the processor and its subtype, the file's type, the commands, their size, flags."""
_SEGMENT = struct.Struct("<II16sQQQQIIII")
_SECTION = struct.Struct("<16s16sQQ8I")
"""Two names, the address, the size, the offset, the alignment, relocations, their count, flags."""
_SYMBOL = struct.Struct("<IBBHQ")
"""A name, the type, the section's number, a description and the address."""
_RELOCATION = struct.Struct("<II")
"""The offset, and then the symbol's number under a byte that we call the type."""

_MAGIC, _ARM64, _OBJECT = 0xFEED_FACF, 0x0100_000C, 1
_SYMBOLS, _SYMBOL_RANGES, _SEGMENTS, _BUILD_VERSION = 0x2, 0xB, 0x19, 0x32
_MACOS, _VERSION_11 = 1, 11 << 16
_ZEROS, _INSTRUCTIONS = 1, 0x8000_0400
_ANY_ACCESS = 7
_GLOBAL, _IN_SECTION = 0x1, 0xE
POINTER_RELOCATION, _ADDEND, _NAMES_A_SYMBOL = 0x0E, 0xA4, 0x08
_LOW_BITS = 2**24 - 1
_OUTPUTS = {
    Kind.CODE: (b"__text", b"__TEXT", _INSTRUCTIONS),
    Kind.CONSTANTS: (b"__const", b"__TEXT", 0),
    Kind.DATA: (b"__data", b"__DATA", 0),
    Kind.WEIGHTS: (b"__weights", b"__TEXT", 0),
}


def read(content: bytes) -> ObjectFile:
    commands, start = dict[int, int](), _HEADER.size
    for _ in range(_HEADER.unpack_from(content)[4]):
        command, size = struct.unpack_from("<II", content, start)
        commands[command], start = start, start + size
    count, start = _SEGMENT.unpack_from(content, commands[_SEGMENTS])[-2], commands[_SEGMENTS]
    headers = list(_SECTION.iter_unpack(content[start + _SEGMENT.size :][: count * _SECTION.size]))
    sections: dict[int, Section] = {}
    for number, (_, segment, _, size, start, power, _, _, flags, *_) in enumerate(headers, start=1):
        # The linker's own segment has tables for unwinding, which nothing does through our code.
        if not segment.startswith(b"__LD"):
            data = bytes(size) if flags & 0xFF == _ZEROS else content[start : start + size]
            kind = Kind.DATA if segment.startswith(b"__DATA") else Kind.CONSTANTS
            sections[number] = Section.of(
                Kind.CODE if flags & _INSTRUCTIONS else kind, data, 2**power
            )

    symbols: dict[int, Symbol] = {}
    start, count, names = struct.unpack_from("<8x3I", content, commands[_SYMBOLS])
    records = _SYMBOL.iter_unpack(content[start : start + count * _SYMBOL.size])
    for position, (name, type, number, _, address) in enumerate(records):
        if number == 0 or number in sections:
            offset = address - headers[int(number) - 1][2] if number else 0
            name = name_at(content, names + name)
            symbols[position] = Symbol(name, sections.get(number), offset, bool(type & _GLOBAL))

    for number, section in sections.items():
        (start, count), addend = headers[number - 1][6:8], 0
        for at, word in _RELOCATION.iter_unpack(content[start : start + count * _RELOCATION.size]):
            type, low = word >> 24, word & _LOW_BITS
            if type == _ADDEND:
                addend = low
                continue
            assert type & _NAMES_A_SYMBOL, "LLVM refers to code and data for AArch64 by symbols"
            section.relocations.append(Relocation(at, type, symbols[low], addend))
            addend = 0
    return ObjectFile(list(sections.values()), list(symbols.values()))


def write(image: ObjectFile) -> list[bytes | memoryview]:
    """Gives the file of a merged object."""
    version = struct.pack("<6I", _BUILD_VERSION, 24, _MACOS, _VERSION_11, 0, 0)
    segment_size = _SEGMENT.size + len(image.sections) * _SECTION.size
    command_size = segment_size + len(version) + 24 + 80
    # Offsets in the body are addresses too. In the file, it follows the commands.
    body, base = Section(Kind.DATA), _HEADER.size + command_size
    addresses = {each: body.append(each.chunks, each.alignment) for each in image.sections}
    extent = 0, body.size, base, body.size, _ANY_ACCESS, _ANY_ACCESS, len(image.sections), 0
    commands = [_SEGMENT.pack(_SEGMENTS, segment_size, b"", *extent)]
    numbers = {symbol: number for number, symbol in enumerate(image.symbols)}
    for section, address in addresses.items():
        records: list[bytes] = []
        for at, type, symbol, addend in section.relocations:
            records += [_RELOCATION.pack(at, _ADDEND << 24 | addend)] if addend else []
            records.append(_RELOCATION.pack(at, type << 24 | numbers[symbol]))
        *names, flags = _OUTPUTS[section.kind]
        place = address, section.size, base + address, section.alignment.bit_length() - 1
        relocations = base + body.append(records, 8) if records else 0, len(records)
        commands.append(_SECTION.pack(*names, *place, *relocations, flags, 0, 0, 0))

    strings, records = StringTable(b"\0"), list[bytes]()
    for symbol in image.symbols:
        type, number, address = _GLOBAL if symbol.is_global else 0, 0, 0
        if section := symbol.section:
            type, number = type | _IN_SECTION, 1 + image.sections.index(section)
            address = addresses[section] + symbol.offset
        records.append(_SYMBOL.pack(strings.add(symbol.name), type, number, 0, address))
    table, names = body.append(records, 8), body.append([bytes(strings.content)], 8)
    places = base + table, len(records), base + names, len(strings.content)
    local = sum(not symbol.is_global for symbol in image.symbols)
    defined = sum(symbol.section is not None for symbol in image.symbols)
    ranges = 0, local, local, defined - local, defined, len(records) - defined
    commands += version, struct.pack("<6I", _SYMBOLS, 24, *places)
    commands.append(struct.pack("<8I48x", _SYMBOL_RANGES, 80, *ranges))
    return [
        _HEADER.pack(_MAGIC, _ARM64, 0, _OBJECT, 4, command_size, 0, 0),
        *commands,
        *body.chunks,
    ]
