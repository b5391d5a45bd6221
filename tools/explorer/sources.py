"""The source's nodes, inputs and weights, and what has become of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from anyshape.analysis.call_graph import initializing_functions
from anyshape.analysis.origins import Origins, SourceOp
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import place
from anyshape.dialects.dim import map_dims
from anyshape.dialects.function import functions, values_defined_by
from anyshape.frontend.node_log import INPUT, WEIGHT, LoggedNode, NodeLog
from anyshape.library.value import Value

_Name: TypeAlias = tuple[str, str]
"""A function's symbol, and the name of a value in it."""
_MOST_SHOWN = 8
_GIVEN = INPUT, WEIGHT, "constant"
_VIEWS = relax.ReshapeOp | relax.MatchShapeOp


@dataclass
class Result:
    tensor: str
    """What the source calls it."""
    type: str | None = None
    value: _Name | None = None
    elements: str | None = None
    """If they are few, and known without running the model."""


@dataclass
class Source:
    name: str
    type: str
    results: list[Result]
    fate: str
    """A key of `FATES` in choice.js, which says what each means."""
    calls: list[int] = field(default_factory=list[int])
    readers: list[int] = field(default_factory=list[int])
    """The sources that read an input, a weight or a constant."""


@dataclass(frozen=True)
class Call:
    function: str
    kernel: str
    """The name of a kernel, or of an extern."""
    results: list[str]
    sources: list[int]
    runs_once: bool


def named_values(module: ModuleOp) -> dict[SSAValue, _Name]:
    return {
        value: (symbol, value.name_hint or "")
        for symbol, function in functions(module, relax.FuncOp).items()
        for op in function.walk()
        for value in values_defined_by(op)
    }


class Sources:
    """Lists the logged nodes of a graph. In any other program, each op is a node."""

    def __init__(self, module: ModuleOp, log: NodeLog, origins: Origins) -> None:
        self._origins, self._names = origins, named_values(module)
        self.table: list[Source] = []
        self.calls: list[Call] = []
        self._numbers: dict[SourceOp, int] = {}
        self._outer: dict[int, list[int]] = defaultdict(list)
        """The branches, loops and function calls that each source lies in."""
        if log.nodes:
            self._add_nodes(log)
        else:
            self._add_ops(module)
        values = {name: value for value, name in self._names.items()}
        self._given = {
            _identity(values[result.value], result.value): number
            for number, source in reversed(list(enumerate(self.table)))
            for result in source.results
            if source.fate in _GIVEN and result.value
        }

    def of(self, node: Operation | SSAValue, symbol: str) -> list[int]:
        """Gives the sources that an op computes, or the one that a constant or an argument is."""
        if isinstance(node, Operation) and not isinstance(node, relax.ConstantOp):
            return self._numbered(self._origins.computed_by(node))
        value = node.results[0] if isinstance(node, Operation) else node
        number = self._given.get(_identity(value, (symbol, value.name_hint or "")))
        return [] if number is None else [number]

    def take_inferred_types(self, module: ModuleOp) -> None:
        types = {name: value.type for value, name in named_values(module).items()}
        for result in (result for source in self.table for result in source.results):
            if result.value is not None and result.value in types:
                result.type = str(types[result.value])

    def find_calls(self, module: ModuleOp) -> None:
        """Settles the fates, once the passes have made their last calls."""
        initializing = initializing_functions(module)
        for symbol, function in functions(module, relax.FuncOp).items():
            for op in function.body.walk():
                own = self._numbered(self._origins.computed_by(op))
                everything = {*own, *(outer for number in own for outer in self._outer[number])}
                if isinstance(op, relax.CallDpsOp):
                    for number in everything:
                        self.table[number].calls.append(len(self.calls))
                    self.calls.append(self._call(op, symbol, function in initializing))
                elif function not in initializing:
                    for source in (self.table[number] for number in everything):
                        is_view = isinstance(op, _VIEWS) and source.fate != "host"
                        source.fate = "view" if is_view else "host"
        for source in (source for source in self.table if source.calls):
            runs_once = all(self.calls[call].runs_once for call in source.calls)
            source.fate = "once" if runs_once else "computed"

    def _call(self, op: relax.CallDpsOp, symbol: str, runs_once: bool) -> Call:
        written = [*op.outputs, *([op.into] if op.into else [])]
        names = [value.name_hint or "" for value in written]
        sources = self._numbered(self._origins.served_by(op))
        return Call(symbol, op.kernel or str(op.callee), names, sources, runs_once)

    def _numbered(self, ops: Iterable[SourceOp]) -> list[int]:
        return sorted({self._numbers[op] for op in ops if op in self._numbers})

    def _add_nodes(self, log: NodeLog) -> None:
        numbers = {node: number for number, node in enumerate(log.nodes.values())}
        makers: dict[SSAValue, LoggedNode] = {}
        for op, source in self._origins.sources.items():
            if node := log.at(source.location):
                self._numbers[source] = numbers[node]
                makers |= dict.fromkeys(op.results, node)
        readers: dict[str, list[int]] = defaultdict(list)
        for node, number in numbers.items():
            for tensor in dict.fromkeys(node.reads):
                readers[tensor].append(number)
            for inner in node.inner:
                self._outer[numbers[inner]].append(number)
        finder = _Finder(self._names, log)
        for node in numbers:
            results = [finder.result(tensor, values) for tensor, values in node.results.items()]
            source = Source(node.name, node.type, results, finder.fate(node, makers))
            if source.fate in _GIVEN:
                source.readers = [reader for tensor in node.results for reader in readers[tensor]]
            self.table.append(source)

    def _add_ops(self, module: ModuleOp) -> None:
        numbers: dict[Operation, int] = {}
        given: list[tuple[Source, SSAValue]] = []

        def add(name: str, type: str, values: Iterable[SSAValue], fate: str) -> Source:
            results = [Result(f"%{x.name_hint}", str(x.type), self._names[x]) for x in values]
            self.table.append(Source(name, type, results, fate))
            return self.table[-1]

        for function in functions(module, relax.FuncOp).values():
            for name, value in zip(function.parameter_names, function.args, strict=False):
                given.append((add(name, INPUT, [value], INPUT), value))
            for op in function.body.walk():
                if isinstance(op, relax.ConstantOp):
                    given.append((add(place(op), WEIGHT, op.results, WEIGHT), op.result))
                elif source := self._origins.sources.get(op):
                    numbers[op] = self._numbers[source] = len(self.table)
                    add(source.place, source.type, op.results, "folded")
        for source, value in given:
            users = (use.operation for use in value.uses)
            source.readers = sorted({numbers[op] for op in users if op in numbers})
        for op, number in numbers.items():
            for inner in (inner for inner in op.walk() if inner is not op and inner in numbers):
                self._outer[numbers[inner]].append(number)


class _Finder:
    """Looks in the finished module for the values that the importer held on the way."""

    def __init__(self, names: Mapping[SSAValue, _Name], log: NodeLog) -> None:
        self._names, self._sizes = names, log.sizes
        self._constants = {
            _constant_key(value.owner.value, value.type): value
            for value in names
            if isinstance(value.owner, relax.ConstantOp)
        }

    def result(self, tensor: str, values: list[Value]) -> Result:
        if not values:
            return Result(tensor)
        value = next(filter(self._ssa, values), values[-1])
        ssa = self._ssa(value)
        type = map_dims(value.type, lambda dim: dim.substitute(self._sizes))
        return Result(tensor, str(type), ssa and self._names[ssa], self._elements(value))

    def fate(self, node: LoggedNode, makers: Mapping[SSAValue, LoggedNode]) -> str:
        """Says why a node is gone, in case it is."""
        if not node.is_built:
            return "skipped"
        if node.type in (INPUT, WEIGHT):
            return node.type
        values = [value for values in node.results.values() for value in values]
        if values and all(value.constant is not None for value in values):
            return "constant"
        if values and all(value.sizes is not None for value in values):
            return "sizes"
        # A result that nothing reads, such as Dropout's mask, is no longer in the module.
        found = [ssa for ssa in map(self._ssa, values) if ssa is not None]
        is_same = found and all(makers.get(ssa) not in (node, *node.inner) for ssa in found)
        return "same" if is_same else "folded"

    def _ssa(self, value: Value) -> SSAValue | None:
        if value.constant is not None:
            return self._constants.get(_constant_key(value.constant, value.type))
        # A value that has been given another type since is a new object in the same place.
        match ssa := value.ssa:
            case OpResult():
                ssa = ssa.op.results[ssa.index]
            case BlockArgument():
                ssa = ssa.block.args[ssa.index]
            case _:
                pass
        return ssa if ssa in self._names else None

    def _elements(self, value: Value) -> str | None:
        if not 0 < (value.type.count.constant or 0) <= _MOST_SHOWN:
            return None
        if value.sizes is not None:
            return ", ".join(str(dim.substitute(self._sizes)) for dim in value.sizes.flat)
        return None if (array := value.array) is None else ", ".join(map(str, array.flat))


def _identity(value: SSAValue, name: _Name) -> Hashable:
    """A pass may copy a constant, which then has a new name."""
    return value.owner.value if isinstance(value.owner, relax.ConstantOp) else name


def _constant_key(data: Attribute, type: Attribute) -> tuple[int, Attribute]:
    """Equal weights are still different ones."""
    return id(data), type
