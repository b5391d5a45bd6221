"""Relocatable object code, apart from its file format, and the merging of several objects."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    CODE = auto()
    CONSTANTS = auto()
    DATA = auto()
    WEIGHTS = auto()
    """Constants that may pass 2 GiB, and so lie last and are reached only through a table."""


@dataclass(eq=False)
class Symbol:
    name: str
    section: Section | None = None
    """None for an import."""
    offset: int = 0
    is_global: bool = True
    size: int = 0


class Relocation(NamedTuple):
    offset: int
    type: int
    """In the numbers of the file format and the architecture."""
    symbol: Symbol
    addend: int = 0


@dataclass(eq=False)
class Section:
    kind: Kind
    alignment: int = 1
    size: int = 0
    chunks: list[bytes | memoryview] = field(default_factory=list[bytes | memoryview])
    relocations: list[Relocation] = field(default_factory=list[Relocation])

    def append(self, chunks: Iterable[bytes | memoryview], alignment: int) -> int:
        """Adds bytes without copying them, and gives their offset."""
        self.alignment = max(self.alignment, alignment)
        added = [bytes(-self.size % alignment), *chunks]
        start = self.size + len(added[0])
        self.chunks += added
        self.size += sum(map(len, added))
        return start

    @staticmethod
    def of(kind: Kind, content: bytes | memoryview, alignment: int) -> Section:
        return Section(kind, alignment, len(content), [content])


class ObjectFile(NamedTuple):
    sections: list[Section]
    symbols: list[Symbol]


def merged(objects: Iterable[ObjectFile], exports: Collection[str]) -> ObjectFile:
    """Gives one object, with one section of each kind, which defines no globals but `exports`.

    Its local symbols come first, then the exports, and then the imports.
    """
    sections = {kind: Section(kind) for kind in Kind}
    starts: dict[Section, int] = {}
    moved: dict[Symbol, Symbol] = {}
    by_name: dict[str, Symbol] = {}
    for each in objects:
        for part in each.sections:
            starts[part] = sections[part.kind].append(part.chunks, part.alignment)
        for symbol in each.symbols:
            if part := symbol.section:
                name, offset = symbol.name or f"part.{len(moved)}", starts[part] + symbol.offset
                is_export = symbol.is_global and name in exports
                moved[symbol] = Symbol(name, sections[part.kind], offset, is_export, symbol.size)
                if symbol.is_global:
                    by_name.setdefault(name, moved[symbol])
    for part, start in starts.items():
        for offset, type, symbol, addend in part.relocations:
            target = moved.get(symbol) or by_name.setdefault(symbol.name, Symbol(symbol.name))
            sections[part.kind].relocations.append(Relocation(start + offset, type, target, addend))
    defined = sorted(moved.values(), key=lambda symbol: symbol.is_global)
    imports = [symbol for symbol in by_name.values() if symbol.section is None]
    used = {symbol.section for symbol in defined}
    return ObjectFile([each for each in sections.values() if each in used], defined + imports)


def name_at(content: bytes, offset: int) -> str:
    """Reads a name in a table of C strings. Every byte stands for itself."""
    return content[offset : content.index(0, offset)].decode("latin-1")


class StringTable:
    """Writes such a table, after the bytes that its format starts one with."""

    def __init__(self, start: bytes) -> None:
        self.content, self._offsets = bytearray(start), dict[str, int]()

    def add(self, name: str) -> int:
        if name not in self._offsets:
            self._offsets[name] = len(self.content)
            self.content += name.encode("latin-1") + b"\0"
        return self._offsets[name]
