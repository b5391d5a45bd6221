"""The name table: every value and private function gets a stem and a counter, as in `heap0`.

The table lives in the module itself. A name in use is on its owner, and the counters of names whose
owners are gone are in the module's `anyshape.names` attribute, so that none is given out twice. A
pass opens the table, sets plain hints on the values it makes, and commits.
"""

import re
from collections.abc import Iterator, Mapping

from xdsl.dialects.builtin import (
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.hints import isa

RETIRED = "anyshape.names"
_MODULE_SCOPE = "@"
_NUMBERED = re.compile(r"([A-Za-z_](?:[A-Za-z0-9_.]*[A-Za-z.])?)(?<!_)([0-9]{1,9})")
_SURVIVES_PARSING = re.compile(r"(?!.*_[0-9]+$)[A-Za-z_$.-][A-Za-z0-9_$.-]*")


def stem_of(hint: str | None) -> str:
    """The ASCII part of `hint` that a counter can follow. It may be empty."""
    return re.sub(r"[^A-Za-z0-9]+", "_", hint or "").strip("_0123456789")


def role_of(op: Operation) -> str:
    """The stem for a result that has no hint. An op may declare one as `ROLE`."""
    return getattr(op, "ROLE", None) or stem_of(op.name.rpartition(".")[2]) or "value"


class Scope:
    """The names of one function, or of the module's symbols."""

    def __init__(self, retired: Attribute | None) -> None:
        stored = _entries(retired)
        self.retired = {stem: n.value.data for stem, n in stored.items() if isa(n, IntegerAttr)}
        self.counters = dict(self.retired)
        self.given: set[str] = set()

    def fresh(self, stem: str) -> str:
        number = self.counters.get(stem, 0)
        while f"{stem}{number}" in self.given:
            number += 1
        self.counters[stem] = number + 1
        self.given.add(name := f"{stem}{number}")
        return name

    def retire_all_but(self, live: set[str]) -> DictionaryAttr:
        for name in self.given - live:
            if match := _NUMBERED.fullmatch(name):
                self.retired[match[1]] = max(self.retired.get(match[1], 0), int(match[2]) + 1)
        return DictionaryAttr({s: IntegerAttr(n, i64) for s, n in sorted(self.retired.items())})


class NameTable:
    """Opening the table names whatever in the module is not yet named properly."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._stored = _entries(module.attributes.get(RETIRED))
        self._scopes: dict[str, Scope] = {}
        self._name_symbols()
        self.commit()

    def symbol(self, hint: str) -> str:
        """A name for a new private function."""
        return self._scope(_MODULE_SCOPE).fresh(stem_of(hint) or "func")

    def commit(self) -> None:
        """Names the values made since the table was opened, and records the names now retired."""
        live = {_MODULE_SCOPE: {name for _, name in self._symbols()}}
        for key, values in self._values_by_scope().items():
            live[key] = self._name_values(self._scope(key), values)
        retired = {key: self._scope(key).retire_all_but(names) for key, names in live.items()}
        self._module.attributes.pop(RETIRED, None)
        if kept := {key: counters for key, counters in retired.items() if counters.data}:
            self._module.attributes[RETIRED] = DictionaryAttr(kept)

    def _scope(self, key: str) -> Scope:
        if key not in self._scopes:
            self._scopes[key] = Scope(self._stored.get(key))
        return self._scopes[key]

    def _symbols(self) -> Iterator[tuple[Operation, str]]:
        for op in self._module.ops:
            if isinstance(name := op.get_attr_or_prop("sym_name"), StringAttr):
                yield op, name.data

    def _name_symbols(self) -> None:
        self._scope(_MODULE_SCOPE).given.update(
            name for op, name in self._symbols() if _keeps_its_name(op, name)
        )
        renamed: dict[Attribute, Attribute] = {}
        for op, name in self._symbols():
            if not _keeps_its_name(op, name):
                op.properties["sym_name"] = StringAttr(new := self.symbol(name))
                renamed[SymbolRefAttr(name)] = SymbolRefAttr(new)
        for op in self._module.walk() if renamed else ():
            for table in (op.properties, op.attributes):
                table |= {k: renamed.get(v, v) for k, v in table.items() if isa(v, SymbolRefAttr)}

    def _values_by_scope(self) -> dict[str, list[tuple[SSAValue, bool]]]:
        """Each value in program order, and whether it is a parameter."""
        outside: list[tuple[SSAValue, bool]] = []
        scopes: dict[str, list[tuple[SSAValue, bool]]] = {}
        functions = dict(self._symbols())
        for top in self._module.ops:
            values = scopes.setdefault(f"@{functions[top]}", []) if top in functions else outside
            for op in top.walk():
                values += [(result, False) for result in op.results]
                for region in op.regions:
                    for block in region.blocks:
                        is_entry = op in functions and block is region.first_block
                        values += [(arg, is_entry) for arg in block.args]
        return scopes | ({"module": outside} if outside else {})

    @staticmethod
    def _name_values(scope: Scope, values: list[tuple[SSAValue, bool]]) -> set[str]:
        live: set[str] = set()
        unnamed: list[SSAValue] = []
        for value, is_parameter in values:
            name = value.name_hint or ""
            if name not in live and (_SURVIVES_PARSING if is_parameter else _NUMBERED).fullmatch(
                name
            ):
                live.add(name)
            else:
                unnamed.append(value)
        scope.given |= live
        for value in unnamed:
            role = "arg" if isinstance(value.owner, Block) else role_of(value.owner)
            live.add(name := scope.fresh(stem_of(value.name_hint) or role))
            value.name_hint = name
        return live


def _entries(attribute: Attribute | None) -> Mapping[str, Attribute]:
    return attribute.data if isinstance(attribute, DictionaryAttr) else {}


def _keeps_its_name(op: Operation, name: str) -> bool:
    private = op.get_attr_or_prop("sym_visibility") == StringAttr("private")
    is_public = not (private or getattr(op, "ALWAYS_PRIVATE", False))
    return is_public or name == "main" or _NUMBERED.fullmatch(name) is not None


def survives_parsing(name: str) -> bool:
    """Whether `%name` is still called `name` after a trip through text."""
    return _SURVIVES_PARSING.fullmatch(name) is not None
