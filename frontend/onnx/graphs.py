"""Walks a graph's nodes, its subgraphs and the functions that it calls."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import onnx
import onnx.helper
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.diagnostics import named_location
from anyshape.frontend.node_log import INPUT, WEIGHT, LoggedNode, NodeLog, active_log
from anyshape.frontend.onnx.forks import MOST_FORKS, Continuation, Finish, Forks, same_ranks
from anyshape.frontend.onnx.functions import (
    DEFAULT_DOMAINS,
    bound_nodes,
    opset_of,
    schema_function,
    schema_of,
)
from anyshape.frontend.onnx.halves import as_outputs_of, convert_in_f32, widened
from anyshape.frontend.onnx.node import CONVERTERS, TAKE_CONTAINERS, Node, Subgraph, as_tensor
from anyshape.frontend.onnx.ordering import in_order, name_of, subgraphs
from anyshape.frontend.onnx.schemas import attributes_of, check_inputs, check_node
from anyshape.frontend.onnx.sub_byte import convert_sub_bytes
from anyshape.frontend.onnx.support import (
    FunctionKey,
    call_key,
    converter_key,
    has_converter,
    why_unsupported,
)
from anyshape.frontend.onnx.tensors import (
    SubByte,
    UnsupportedError,
    in_onnx_terms,
    sparse_tensor,
    stored_weight,
)
from anyshape.frontend.onnx.value_names import hint_for, name_operands
from anyshape.library.builder import build
from anyshape.library.containers.control import choose
from anyshape.library.containers.optionals import Item
from anyshape.library.control import (
    MisfitError,
    OpenRankError,
    RanksDifferError,
    with_ranks,
)
from anyshape.library.value import Value
from anyshape.runtime.artifact import FileSlice
from anyshape.runtime.errors import CompileError

_KEEP_RANK = {"identity", "cast", *relax.ELEMENTWISE}


@dataclass
class Import:
    """What all the graphs of one model share."""

    path: Path | None
    ir_version: int
    functions: Mapping[FunctionKey, onnx.FunctionProto]
    forks: Forks = field(default_factory=Forks)
    log: NodeLog | None = field(default_factory=active_log)


@dataclass(frozen=True)
class Scope:
    """The names that a graph's nodes can read."""

    shared: Import
    opset: int
    values: ChainMap[str, Item | None] = field(default_factory=ChainMap[str, Item | None])
    """None is an optional input that a function's caller has left out."""
    ranks: Mapping[str, int] = field(default_factory=dict[str, int])
    """As the model declares them. They are asked for only where nothing else tells, and checked."""
    prefix: str = ""
    callers: tuple[FunctionKey, ...] = ()

    def graph(
        self,
        graph: onnx.GraphProto,
        inputs: Mapping[str, Item],
        stored: Mapping[str, FileSlice] | None = None,
        finish: Finish = list,
    ) -> list[Item]:
        """Builds `graph` inside this scope. `stored` says where the file has its initializers."""
        values: dict[str, Item | None] = dict(inputs)
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        for name in (name for name in (*tensors, *sparse) if name not in inputs):
            with _at(f"initializer {name}", CompileError):
                value = (
                    stored_weight(tensors[name], self.shared.path, (stored or {}).get(name))
                    if name in tensors
                    else sparse_tensor(sparse[name], self.shared.path)
                )
            values[name], value.hint = value, hint_for(name, value)
        if log := self.shared.log:
            for name, item in values.items():
                log.given(self.prefix + name, INPUT if name in inputs else WEIGHT, item)
        nodes = in_order(graph.node, values)
        ranks = _declared_ranks(nodes, [*graph.value_info, *graph.output], {})
        inner = replace(self, values=self.values.new_child(values), ranks=ranks)
        return inner._walk(nodes, [output.name for output in graph.output], finish)

    def _walk(self, nodes: list[onnx.NodeProto], outputs: list[str], finish: Finish) -> list[Item]:
        for position, node in enumerate(nodes):
            try:
                self._define(node, self._convert(node))
            except (RanksDifferError, OpenRankError) as error:
                go_on = partial(self._go_on, node, nodes[position + 1 :], outputs, finish)
                with _at(self._place(node)):
                    if isinstance(error, OpenRankError):
                        return self.shared.forks.by_rank(error, go_on)
                    return self._fork(node, go_on)
        results = [self._lookup(name, "the graph's outputs") for name in outputs]
        if None in results:
            raise CompileError(f"the output {outputs[results.index(None)]} is an absent input")
        for name, result in zip(outputs, results, strict=True):
            if isinstance(result, SubByte):
                raise UnsupportedError(f"the type {result.name} at output {name}")
        return finish([result for result in results if result])

    def _go_on(
        self,
        node: onnx.NodeProto,
        rest: list[onnx.NodeProto],
        outputs: list[str],
        finish: Finish,
        results: Sequence[Item | None],
    ) -> list[Item]:
        """Builds the `rest` of a graph for one of the `results` that `node` may have."""
        scope = replace(self, values=self.values.new_child())
        scope._define(node, results)
        return scope._walk(rest, outputs, finish)

    def _fork(self, node: onnx.NodeProto, go_on: Continuation) -> list[Item]:
        """An If whose branches differ in rank takes all that follows it into each of them.

        So does a function that ends in a fork.
        """
        place, graphs = self._place(node), {item.name: item.g for item in node.attribute}
        if not self.shared.forks.allows_another():
            raise CompileError(f"{place}: more than {MOST_FORKS} branches leave a rank open")
        given = self._given(node)
        if (function := self._function(node, given)) is not None:
            scope, nodes, outputs = self._enter(node, function, given)
            return scope._walk(nodes, outputs, lambda results: go_on(_as_outputs(node, results)))

        def branch(name: str) -> Callable[[], list[Item]]:
            return lambda: self.graph(graphs[name], {}, finish=go_on)

        branches = branch("then_branch"), branch("else_branch")
        return choose(as_tensor(given[0], "the condition"), *branches, any_ranks=True)

    def _convert(self, node: onnx.NodeProto) -> Sequence[Item | None]:
        place = self._place(node)
        is_local = call_key(node) in self.shared.functions
        if not is_local:
            with _at(place, CompileError):
                if reason := why_unsupported(node, self.opset):
                    raise UnsupportedError(f"{reason} is not supported")
                check_node(node, self.opset, self.shared.ir_version)
        given = self._given(node)
        name_operands(node.op_type, _tensors(given))
        build.location = named_location(self.prefix + name_of(node))
        if log := self.shared.log:
            log.start(self._logged(node, log), build.location)
        with _at(place):
            if is_local:
                return self._inline(node, given)
            if node.domain not in DEFAULT_DOMAINS or node.op_type not in TAKE_CONTAINERS:
                given = [
                    x and as_tensor(x, name) for x, name in zip(given, node.input, strict=True)
                ]
            check_inputs(node, self.opset, given)
            if has_converter(node, self.opset):
                convert = partial(convert_sub_bytes, CONVERTERS[converter_key(node)][1])
                return convert_in_f32(convert, self._as_seen(node, given))
            results = self._inline(node, widened(_tensors(given)))
            return as_outputs_of(schema_of(node, self.opset), _tensors(given), results)

    def _inline(self, node: onnx.NodeProto, given: Sequence[Item | None]) -> list[Item | None]:
        function = self._function(node, given)
        assert function is not None
        start = build.block.last_op
        scope, nodes, outputs = self._enter(node, function, given)
        results = scope._walk(nodes, outputs, list)
        with_ranks([x for x in results if isinstance(x, Value)], start)
        return _as_outputs(node, results)

    def _given(self, node: onnx.NodeProto) -> list[Item | None]:
        return [self._lookup(name, self._place(node)) if name else None for name in node.input]

    def _function(
        self, node: onnx.NodeProto, given: Sequence[Item | None]
    ) -> onnx.FunctionProto | None:
        """The model's or ONNX's own definition of `node`, unless it has a converter."""
        if (local := self.shared.functions.get(call_key(node))) is not None:
            return local
        if has_converter(node, self.opset):
            return None
        return schema_function(node, schema_of(node, self.opset), self.opset, _tensors(given))

    def _as_seen(self, node: onnx.NodeProto, given: Sequence[Item | None]) -> Node:
        return Node(
            schema=schema_of(node, self.opset),
            op_type=node.op_type,
            opset=self.opset,
            given=_tensors(given),
            attributes={
                item.name: self._attribute(item) for item in attributes_of(node, self.opset)
            },
            model=self.shared.path,
            wanted=tuple(map(bool, node.output)),
            declared_rank=self.ranks.get(node.output[0]) if node.output else None,
            containers={i: x for i, x in enumerate(given) if x and not isinstance(x, Value)},
        )

    def _enter(
        self, call: onnx.NodeProto, function: onnx.FunctionProto, given: Sequence[Item | None]
    ) -> tuple[Scope, list[onnx.NodeProto], list[str]]:
        """The scope of an inlined function, its nodes, and the outputs that the call names."""
        if call_key(call) in self.callers:
            raise CompileError(f"{self._place(call)}: the function calls itself")
        if len(given) > len(function.input) or len(call.output) > len(function.output):
            raise VerifyException("it has more inputs or outputs than its function")
        values: dict[str, Item | None] = dict(zip_longest(function.input, given))
        pairs = zip(function.output, call.output, strict=False)
        named = [(inner, outer) for inner, outer in pairs if outer]
        outputs = [inner for inner, _ in named]
        nodes = in_order(bound_nodes(function, call), values, outputs)
        outer_ranks = {inner: self.ranks[outer] for inner, outer in named if outer in self.ranks}
        scope = Scope(
            self.shared,
            opset_of(function.opset_import, self.opset),
            ChainMap(values),
            _declared_ranks(nodes, function.value_info, outer_ranks),
            f"{self.prefix}{name_of(call)}/",
            (*self.callers, call_key(call)),
        )
        return scope, nodes, outputs

    def _define(self, node: onnx.NodeProto, results: Sequence[Item | None]) -> None:
        for name, result in zip_longest(node.output, results):
            if not name:
                continue
            if result is None:
                raise CompileError(f"{self._place(node)}: the output {name} is not supported")
            self.values[name] = result
            if not isinstance(result, Value):
                continue
            for value in filter(None, (result, result.unrounded)):
                value.hint = value.hint or hint_for(name, value)
                if value.ssa is not None and value.ssa.name_hint is None:
                    value.ssa.name_hint = value.hint or None
        if log := self.shared.log:
            log.finish(self._logged(node, log), (self.values[name] for name in node.output if name))

    def _logged(self, node: onnx.NodeProto, log: NodeLog) -> LoggedNode:
        """Also adds what its subgraphs have, since a branch may never be built."""
        reads, tensors = (
            [self.prefix + name for name in names if name] for names in (node.input, node.output)
        )
        logged = log.node(self.prefix + name_of(node), node.op_type, reads, tensors)
        for graph in subgraphs(node):
            for name in (self.prefix + tensor.name for tensor in graph.initializer):
                log.node(name, WEIGHT, (), [name])
            for inner in graph.node:
                self._logged(inner, log)
        return logged

    def _lookup(self, name: str, place: str) -> Item | None:
        if name not in self.values:
            raise CompileError(f"{place}: nothing defines {name}")
        return self.values[name]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.type != attribute.GRAPH:
            return onnx.helper.get_attribute_value(attribute)

        def emit(names: Sequence[str], inputs: Sequence[Item]) -> list[Item]:
            finish = same_ranks() if attribute.name == "body" else list
            return self.graph(attribute.g, dict(zip(names, inputs, strict=True)), finish=finish)

        return Subgraph(attribute.g, emit)

    def _place(self, node: onnx.NodeProto) -> str:
        return f"{node.op_type} at {self.prefix}{name_of(node)}"


def _tensors(given: Sequence[Item | None]) -> list[Value | None]:
    return [x if isinstance(x, Value) else None for x in given]


def _as_outputs(call: onnx.NodeProto, results: Sequence[Item]) -> list[Item | None]:
    """With None for each output that the call leaves out."""
    remaining = iter(results)
    return [next(remaining) if name else None for name in call.output]


def _declared_ranks(
    nodes: Sequence[onnx.NodeProto], infos: Sequence[onnx.ValueInfoProto], known: Mapping[str, int]
) -> dict[str, int]:
    types = ((info.name, info.type.tensor_type) for info in infos)
    ranks = {name: len(type.shape.dim) for name, type in types if type.HasField("shape")}
    ranks.update(known)
    for node in reversed(nodes):
        is_unary = len(node.input) == len(node.output) == 1 and node.op_type.lower() in _KEEP_RANK
        if is_unary and node.output[0] in ranks:
            ranks.setdefault(node.input[0], ranks[node.output[0]])
    return ranks


@contextmanager
def _at(place: str, kind: type[CompileError] = MisfitError) -> Generator[None]:
    """Names `place` in errors. Only a `MisfitError` is forgiven in a branch, until it is taken."""
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"{place}: {error}") from None
    except VerifyException as error:
        raise kind(f"{place}: {in_onnx_terms(str(error))}") from None
