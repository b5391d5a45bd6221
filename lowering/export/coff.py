"""Writes COFF, the format of object code for Windows, which `runtime/coff.py` reads."""

from __future__ import annotations

from collections.abc import Sequence

from anyshape.runtime import coff
from anyshape.runtime.objects import Kind, ObjectFile, Section, StringTable

_AMD64 = 0x8664
_HAS_CODE, _HAS_DATA, _FOR_THE_LINKER = 0x20, 0x40, 0x200
_FUNCTION = 0x20
_MOST_RELOCATIONS = 0xFFFF
_OUTPUTS = {
    Kind.CODE: (b".text", _HAS_CODE | coff.READABLE | coff.EXECUTABLE),
    Kind.CONSTANTS: (b".rdata", _HAS_DATA | coff.READABLE),
    Kind.DATA: (b".data", _HAS_DATA | coff.READABLE | coff.WRITABLE),
    Kind.WEIGHTS: (b".weights", _HAS_DATA | coff.READABLE),
}


def write(image: ObjectFile, dll_exports: Sequence[str] = ()) -> list[bytes | memoryview]:
    """Gives the file of a merged object, which tells the linker what a DLL of it exports."""
    parts = [(*_OUTPUTS[section.kind], section) for section in image.sections]
    if dll_exports:
        options = "".join(f" -export:{name}" for name in dll_exports).encode()
        parts.append(
            (b".drectve", _FOR_THE_LINKER | coff.REMOVED, Section.of(Kind.DATA, options, 1))
        )
    file = Section.of(Kind.DATA, bytes(coff.HEADER.size + len(parts) * coff.SECTION.size), 1)
    numbers = {symbol: number for number, symbol in enumerate(image.symbols)}
    headers: list[bytes] = []
    for name, flags, section in parts:
        flags |= section.alignment.bit_length() << coff.ALIGNMENT_SHIFT
        records = [
            coff.RELOCATION.pack(at, numbers[to], how) for at, how, to, _ in section.relocations
        ]
        if len(records) >= _MOST_RELOCATIONS:
            flags |= coff.MANY_RELOCATIONS
            records.insert(0, coff.RELOCATION.pack(len(records) + 1, 0, 0))
        places = file.append(section.chunks, 4), file.append(records, 1) if records else 0, 0
        counts = min(len(records), _MOST_RELOCATIONS), 0
        headers.append(coff.SECTION.pack(name, 0, 0, section.size, *places, *counts, flags))

    strings, records = StringTable(bytes(4)), list[bytes]()
    for symbol in image.symbols:
        name = bytes(4) + strings.add(symbol.name).to_bytes(4, "little")
        number = 1 + image.sections.index(symbol.section) if symbol.section else 0
        is_code = symbol.section is None or symbol.section.kind is Kind.CODE
        storage = coff.EXTERNAL if symbol.is_global else coff.STATIC
        type = _FUNCTION if is_code and symbol.is_global else 0
        records.append(coff.SYMBOL.pack(name, symbol.offset, number, type, storage, 0))
    strings.content[:4] = len(strings.content).to_bytes(4, "little")
    table = file.append([*records, bytes(strings.content)], 1)
    header = coff.HEADER.pack(_AMD64, len(parts), 0, table, len(records), 0, 0)
    return [header, *headers, *file.chunks[1:]]
