"""Reads and writes ELF, the format of object code for Linux."""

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

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
"""A name, the type, flags, an address, the offset, the size, two links, alignment, entry size."""
_SYMBOL = struct.Struct("<IBBHQQ")
"""A name, the binding and the type, the visibility, the section's number, the offset, the size."""
_RELOCATION = struct.Struct("<QIIq")
"""The offset, the type, the symbol's number and the addend."""

_IDENTITY, _RELOCATABLE = b"\x7fELF\2\1\1", 1
_MACHINES = {"x86_64": 62, "aarch64": 183}
POINTER_RELOCATIONS = {"x86_64": 1, "aarch64": 257}
_BYTES, _SYMBOLS, _STRINGS, _RELOCATIONS, _ZEROS = 1, 2, 3, 4, 8
_WRITABLE, _LOADED, _EXECUTABLE, _LINKS_TO_SECTION = 1, 2, 4, 0x40
_X86_LARGE = 0x1000_0000
_GLOBAL, _VARIABLE, _FUNCTION = 0x10, 1, 2
_OUTPUTS = {
    Kind.CODE: (".text", _LOADED | _EXECUTABLE),
    Kind.CONSTANTS: (".rodata", _LOADED),
    Kind.DATA: (".data", _LOADED | _WRITABLE),
    Kind.WEIGHTS: (".lrodata", _LOADED),
}


def read(content: bytes) -> ObjectFile:
    *_, table, _, _, _, _, _, count, _ = _HEADER.unpack_from(content)
    headers = list(_SECTION.iter_unpack(content[table : table + count * _SECTION.size]))
    sections: dict[int, Section] = {}
    for number, (_, type, flags, _, start, size, _, _, alignment, _) in enumerate(headers):
        if flags & _LOADED:
            data = bytes(size) if type == _ZEROS else content[start : start + size]
            sections[number] = Section.of(_kind(flags), data, alignment or 1)

    symbols: dict[int, Symbol] = {}
    _, _, _, _, start, size, names, _, _, _ = next(each for each in headers if each[1] == _SYMBOLS)
    for position, record in enumerate(_SYMBOL.iter_unpack(content[start : start + size])):
        name, info, _, number, offset, size = record
        if number == 0 or number in sections:
            text = name_at(content, headers[int(names)][4] + name)
            symbols[position] = Symbol(text, sections.get(number), offset, info >= _GLOBAL, size)

    for _, type, _, _, start, size, _, number, _, _ in headers:
        if type == _RELOCATIONS and number in sections:
            records = _RELOCATION.iter_unpack(content[start : start + size])
            found = [Relocation(at, how, symbols[to], addend) for at, how, to, addend in records]
            sections[number].relocations = found
    return ObjectFile(list(sections.values()), list(symbols.values()))


def _kind(flags: int) -> Kind:
    return Kind.CODE if flags & _EXECUTABLE else Kind.DATA if flags & _WRITABLE else Kind.CONSTANTS


def write(image: ObjectFile, architecture: str) -> list[bytes | memoryview]:
    """Gives the file of a merged object."""
    file, strings = Section.of(Kind.DATA, bytes(_HEADER.size), 1), StringTable(b"\0")
    headers = [bytes(_SECTION.size)]

    def add(name: str, type: int, flags: int, part: Section, *links: int, entry: int = 0) -> None:
        name_offset, start = strings.add(name), file.append(part.chunks, part.alignment)
        place = start, part.size, *(links or (0, 0)), part.alignment, entry
        headers.append(_SECTION.pack(name_offset, type, flags, 0, *place))

    def table(records: list[bytes]) -> Section:
        return Section.of(Kind.DATA, b"".join(records), 8)

    for section in image.sections:
        name, flags = _OUTPUTS[section.kind]
        is_large = section.kind is Kind.WEIGHTS and architecture == "x86_64"
        add(name, _BYTES, flags | (_X86_LARGE if is_large else 0), section)
    symbol_table = len(headers)
    records = [bytes(_SYMBOL.size), *(_record(image, each, strings) for each in image.symbols)]
    first_global = 1 + sum(not symbol.is_global for symbol in image.symbols)
    names = symbol_table + len(image.sections) + 2
    add(".symtab", _SYMBOLS, 0, table(records), names, first_global, entry=_SYMBOL.size)
    numbers = {symbol: number for number, symbol in enumerate(image.symbols, start=1)}
    for number, section in enumerate(image.sections, start=1):
        found = section.relocations
        records = [_RELOCATION.pack(at, how, numbers[to], addend) for at, how, to, addend in found]
        name, links = f".rela{_OUTPUTS[section.kind][0]}", (symbol_table, number)
        add(name, _RELOCATIONS, _LINKS_TO_SECTION, table(records), *links, entry=_RELOCATION.size)
    # Without this, a program's stack would be executable.
    add(".note.GNU-stack", _BYTES, 0, Section(Kind.DATA))
    strings.add(".strtab")
    add(".strtab", _STRINGS, 0, Section.of(Kind.DATA, bytes(strings.content), 1))
    start, machine = file.append(headers, 8), _MACHINES[architecture]
    sizes = _HEADER.size, 0, 0, _SECTION.size, len(headers), names
    header = _HEADER.pack(_IDENTITY, _RELOCATABLE, machine, 1, 0, 0, start, 0, *sizes)
    return [header, *file.chunks[1:]]


def _record(image: ObjectFile, symbol: Symbol, strings: StringTable) -> bytes:
    number, info = 0, _GLOBAL if symbol.is_global else 0
    if section := symbol.section:
        number = 1 + image.sections.index(section)
        if symbol.size:
            info |= _FUNCTION if section.kind is Kind.CODE else _VARIABLE
    return _SYMBOL.pack(strings.add(symbol.name), info, 0, number, symbol.offset, symbol.size)
