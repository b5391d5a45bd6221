"""The name table: every value and private function gets a stem and a counter, as in `heap0`.

The table lives in the module itself. A name in use is on its owner, and the counters of names whose
owners are gone are in the module's `anyshape.names` attribute, so that none is given out twice. A
pass opens the table, sets plain hints on the values it makes, and commits.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import lru_cache

from xdsl.dialects.builtin import (
    DictionaryAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue
from xdsl.utils.hints import isa

from anyshape.dialects.attributes import integer
from anyshape.dialects.function import values_defined_by

RETIRED = "anyshape.names"
_REMEMBERED = 4096
_MODULE_SCOPE = "@"
_NUMBERED = re.compile(r"([A-Za-z_](?:[A-Za-z0-9_.]*[A-Za-z.])?)(?<!_)([0-9]{1,9})")
_SURVIVES_PARSING = re.compile(r"(?!.*_[0-9]+$)[A-Za-z_$.-][A-Za-z0-9_$.-]*")


class Derived(Enum):
    """What a lowering makes of a reduction, and the suffix that it adds to the name."""

    REDUCE_INIT = "__reduce_init"
    SPLIT = "_split_transform"


def derived_name(original: str, kind: Derived) -> str:
    return original + kind.value


@lru_cache(_REMEMBERED)
def derivation_of(name: str) -> Derived | None:
    """The last derivation that `name` has been through, if any."""
    return next((kind for kind in Derived if name[1:].endswith(kind.value)), None)


def original_name(name: str) -> str:
    """`name` without any derivation: `c0` for `c0_split_transform__reduce_init`."""
    while kind := derivation_of(name):
        name = name.removesuffix(kind.value)
    return name


@lru_cache(_REMEMBERED)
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
        self.owners: dict[str, SSAValue] = {}
        self._stored: DictionaryAttr | None = None

    def fresh(self, stem: str) -> str:
        number = self.counters.get(stem, 0)
        while f"{stem}{number}" in self.given:
            number += 1
        self.counters[stem] = number + 1
        self.given.add(name := f"{stem}{number}")
        return name

    def claim(self, name: str) -> bool:
        """Takes `name` as it is, unless it has or may have had an owner."""
        match = _NUMBERED.fullmatch(name)
        if name in self.given or (match and int(match[2]) < self.retired.get(match[1], 0)):
            return False
        self.given.add(name)
        return True

    def fresh_for(self, value: SSAValue, hint: str) -> str:
        """A new name from `hint`. One that was derived stays so."""
        original = original_name(hint)
        stem = stem_of(original) or (
            "arg" if isinstance(value.owner, Block) else role_of(value.owner)
        )
        name, suffix = self.fresh(stem), hint[len(original) :]
        while suffix and not self.claim(name + suffix):
            name = self.fresh(stem)
        return name + suffix

    def name_all(self, values: list[SSAValue]) -> set[str]:
        """Names those of the scope's values that need it, and returns all their names."""
        # A name stays with its owner, even if a copy of that has been put before it.
        self.owners = {
            name: value
            for value in values
            if (name := value.name_hint) and self.owners.get(name) is value
        }
        if len(self.owners) < len(values):
            unnamed: list[SSAValue] = []
            for value in values:
                name = value.name_hint or ""
                if name not in self.owners and _is_proper(value, name):
                    self.owners[name] = value
                elif self.owners.get(name) is not value:
                    unnamed.append(value)
            self.given.update(self.owners)
            self._name_anew(unnamed)
        return set(self.owners)

    def _name_anew(self, values: list[SSAValue]) -> None:
        """The nth copy of a derived value is named after the nth copy of its original."""
        copies: dict[str, list[str]] = defaultdict(list)
        seen: Counter[str] = Counter()
        originals_first = sorted(values, key=lambda v: derivation_of(v.name_hint or "") is not None)
        for value in originals_first:
            hint = value.name_hint or ""
            original, nth = original_name(hint), seen[hint]
            seen[hint] += 1
            has_original = nth < len(copies[original])
            name = copies[original][nth] + hint[len(original) :] if has_original else None
            if name is None or not self.claim(name):
                name = self.fresh_for(value, hint)
            if hint == original:
                copies[original].append(name)
            self.owners[name], value.name_hint = value, name

    def retire_all_but(self, live: set[str]) -> DictionaryAttr:
        for name in self.given - live:
            if match := _NUMBERED.fullmatch(name):
                self._stored = None
                self.retired[match[1]] = max(self.retired.get(match[1], 0), int(match[2]) + 1)
        if self._stored is None:
            entries = sorted(self.retired.items())
            self._stored = DictionaryAttr({stem: integer(n) for stem, n in entries})
        return self._stored


class NameTable:
    """Opening the table names whatever in the module is not yet named properly."""

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        self._stored = _entries(module.attributes.get(RETIRED))
        self._scopes: dict[str, Scope] = {}
        self._live: dict[str, set[str]] = {}
        self._name_symbols()
        self.commit()

    def reopen(self) -> None:
        """Makes a table that has just been committed as good as a new one, without a walk."""
        self._stored = _entries(self._module.attributes.get(RETIRED))
        self._scopes = {key: self._scopes[key] for key in self._live}
        for key, scope in self._scopes.items():
            scope.counters, scope.given = dict(scope.retired), set(self._live[key])
        if self._name_symbols():
            self.commit()

    def symbol(self, hint: str) -> str:
        """A name for a new private function."""
        return self._scope(_MODULE_SCOPE).fresh(stem_of(hint) or "func")

    def name(self, value: SSAValue, hint: str | None, function: Operation | None = None) -> str:
        """Names a value now. Its function must be in the module, but need not be complete.

        `function` is needed if the value is in a block that no op has taken yet.
        """
        owner = value.owner
        top = function or (owner if isinstance(owner, Operation) else owner.parent_op())
        while top is not None and (parent := top.parent_op()) is not self._module:
            top = parent
        if top is None:
            raise ValueError("only a value that is in the module can be named")
        key = _scope_key(top)
        if key not in self._scopes:
            self._scope(key).given.update(
                other.name_hint
                for other in _values_of(top)
                if other is not value and other.name_hint and _is_proper(other, other.name_hint)
            )
        scope, hint = self._scope(key), hint or ""
        kept = _is_proper(value, hint) and (scope.owners.get(hint) is value or scope.claim(hint))
        value.name_hint = name = hint if kept else scope.fresh_for(value, hint)
        scope.owners[name] = value
        return name

    def commit(self) -> None:
        """Names the values made since the table was opened, and records the names now retired."""
        self._live = live = {_MODULE_SCOPE: {name for _, name in symbols_of(self._module)}}
        for key, values in self._values_by_scope().items():
            live[key] = self._scope(key).name_all(values)
        retired = {key: self._scope(key).retire_all_but(names) for key, names in live.items()}
        self._module.attributes.pop(RETIRED, None)
        if kept := {key: counters for key, counters in retired.items() if counters.data}:
            self._module.attributes[RETIRED] = DictionaryAttr(kept)

    def _scope(self, key: str) -> Scope:
        if key not in self._scopes:
            self._scopes[key] = Scope(self._stored.get(key))
        return self._scopes[key]

    def _name_symbols(self) -> bool:
        """Gives whether any had to be renamed."""
        self._scope(_MODULE_SCOPE).given.update(
            name for op, name in symbols_of(self._module) if _keeps_its_name(op, name)
        )
        renamed: dict[Attribute, Attribute] = {}
        for op, name in symbols_of(self._module):
            if not _keeps_its_name(op, name):
                op.properties["sym_name"] = StringAttr(new := self.symbol(name))
                renamed[SymbolRefAttr(name)] = SymbolRefAttr(new)
        for op in self._module.walk() if renamed else ():
            for table in (op.properties, op.attributes):
                table |= {k: renamed.get(v, v) for k, v in table.items() if isa(v, SymbolRefAttr)}
        return bool(renamed)

    def _values_by_scope(self) -> dict[str, list[SSAValue]]:
        scopes: dict[str, list[SSAValue]] = {}
        for top in self._module.ops:
            scopes.setdefault(_scope_key(top), []).extend(_values_of(top))
        return scopes


def symbols_of(module: ModuleOp) -> Iterator[tuple[Operation, str]]:
    for op in module.ops:
        if isinstance(name := op.get_attr_or_prop("sym_name"), StringAttr):
            yield op, name.data


def _scope_key(top: Operation) -> str:
    name = top.get_attr_or_prop("sym_name")
    return f"@{name.data}" if isinstance(name, StringAttr) else "module"


def _values_of(top: Operation) -> list[SSAValue]:
    values: list[SSAValue] = []
    for op in top.walk():
        values += values_defined_by(op) if op.regions else op.results
    return values


def _is_parameter(value: SSAValue) -> bool:
    if not isinstance(value, BlockArgument) or value.block.prev_block is not None:
        return False
    function = value.block.parent_op()
    return function is not None and function.get_attr_or_prop("sym_name") is not None


def _is_proper(value: SSAValue, name: str) -> bool:
    """Whether `value` may be called `name`. Anything else is only a hint."""
    if _NUMBERED.fullmatch(name):
        return True
    return (derivation_of(name) is not None or _is_parameter(value)) and survives_parsing(name)


def _entries(attribute: Attribute | None) -> Mapping[str, Attribute]:
    return attribute.data if isinstance(attribute, DictionaryAttr) else {}


def _keeps_its_name(op: Operation, name: str) -> bool:
    private = op.get_attr_or_prop("sym_visibility") == StringAttr("private")
    is_public = not (private or getattr(op, "ALWAYS_PRIVATE", False))
    return is_public or name == "main" or _NUMBERED.fullmatch(name) is not None


def survives_parsing(name: str) -> bool:
    """Whether `%name` is still called `name` after a trip through text."""
    return _SURVIVES_PARSING.fullmatch(name) is not None
