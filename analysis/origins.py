"""Which ops of the source program each op computes, through every pass.

A compile keeps no such record. The profiler and the explorer compare the module after each pass
with what it was before, and have three things to go by:

- A value *holds* the old one whose name it has taken, and those that the shared rewriter reports.
- An op computes all that lay between the old values that it holds and those that its operands hold.
  That covers fusion of any kind, and no pass has to list what it has fused.
- An op that holds nothing, such as a packed weight or a step of Winograd's, works for its *model*,
  the op whose location it was given. To tell which that is, each op gets a location object of its
  own, equal to the one that it had.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from anyshape.analysis.contraction import find_contraction
from anyshape.analysis.fusibility import Stage
from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import place
from anyshape.dialects.function import functions, values_defined_by
from anyshape.dialects.graphs import post_order
from anyshape.dialects.names import NameTable
from anyshape.runtime.context_variables import set_meanwhile

_Name: TypeAlias = tuple[str, str]
"""A function's symbol, and the name of a value in it."""
_Reports: TypeAlias = defaultdict[SSAValue, set[_Name]]
_REPORTS: ContextVar[_Reports | None] = ContextVar("origin_reports", default=None)


def report_holder(new: SSAValue, old: SSAValue) -> None:
    """Tells whoever follows the passes that `new` holds `old`, perhaps in part or rearranged."""
    if (reports := _REPORTS.get()) is not None:
        function = old.owner.parent_op()
        while function is not None and not isinstance(function, relax.FuncOp):
            function = function.parent_op()
        name = function.symbol if function else "", old.name_hint or ""
        reports[new] |= {name, *reports.get(old, ())}


@dataclass(frozen=True, order=True)
class SourceOp:
    number: int
    """Its place in program order."""
    location: Attribute = field(compare=False)
    """The very object that the front end gave it."""
    place: str = field(compare=False)
    type: str = field(compare=False)
    is_product: bool = field(compare=False)


@dataclass(frozen=True, eq=False)
class _Step:
    """An op as some pass left it."""

    op: Operation
    operands: tuple[_Name, ...]
    results: tuple[_Name, ...]
    computes: frozenset[SourceOp] = frozenset()
    prepares: frozenset[SourceOp] = frozenset()
    """The products that it does side work for. Another op that inlines it has no part in those."""
    rearranges: frozenset[SourceOp] = frozenset()
    """What it works for, if it only moves a result that another op computes."""

    @property
    def sources(self) -> frozenset[SourceOp]:
        return self.computes | self.prepares


class Origins:
    """Made before a module is lowered. `update` must follow each pass, while `following`."""

    def __init__(self, module: ModuleOp) -> None:
        NameTable(module)
        self._module, self._reports = module, _Reports(set)
        self._by_location: dict[int, tuple[Attribute, _Step]] = {}
        self._steps: dict[Operation, _Step] = {}
        self.sources: dict[Operation, SourceOp] = {}
        is_product, steps = _product_test(module), list[_Step]()
        for function in functions(module, relax.FuncOp).values():
            for op in function.body.walk():
                step = _step_of(op, function.symbol)
                if op.results and not isinstance(op, relax.ConstantOp):
                    type = isinstance(op, relax.CallDpsOp) and op.kernel
                    about = op.location, place(op), type or op.name, is_product(op)
                    self.sources[op] = SourceOp(len(self.sources), *about)
                    step = replace(step, computes=frozenset([self.sources[op]]))
                steps.append(step)
        self._record(steps)

    def following(self) -> AbstractContextManager[None]:
        return set_meanwhile(_REPORTS, self._reports)

    def update(self) -> None:
        """Below the shape heap no pass regroups work, so there an op's model says everything."""
        hosts = [op for op in functions(self._module, relax.FuncOp).values() if not op.lowered]
        change = _Change(self._steps, self._reports, self._model, _product_test(self._module))
        self._record(change.steps(hosts))
        self._reports.clear()

    def computed_by(self, op: Operation) -> list[SourceOp]:
        """Lists the source ops that `op` computes, wholly or in part, in program order."""
        step = self._model(op)
        return sorted(step.sources) if step else []

    def served_by(self, op: Operation) -> list[SourceOp]:
        """Is `computed_by`, or for an op that computes none, those whose result it rearranges."""
        step = self._model(op)
        return sorted(step.sources or step.rearranges) if step else []

    def lowered_from(self, op: Operation) -> Operation | None:
        """Finds the op for which `lower-shapes` or a later pass has made `op`."""
        step = self._model(op)
        return step and step.op

    def _model(self, op: Operation) -> _Step | None:
        _, step = self._by_location.get(id(op.location), (None, None))
        return step

    def _record(self, steps: Iterable[_Step]) -> None:
        before, self._steps = self._steps, {step.op: step for step in steps}
        for op, step in self._steps.items():
            if step is not before.get(op):
                op.location = location = copy(op.location)
                self._by_location[id(location)] = location, step


class _Change:
    """What one pass has done."""

    def __init__(
        self,
        before: Mapping[Operation, _Step],
        reports: Mapping[SSAValue, set[_Name]],
        model: Callable[[Operation], _Step | None],
        is_product: Callable[[Operation], bool],
    ) -> None:
        self._before, self._reports = before, reports
        self._model, self._is_product = model, is_product
        self._makers = {name: step for step in before.values() for name in step.results}
        self._held: dict[SSAValue, set[_Name]] = defaultdict(set)
        self._alive: set[_Name] = set()

    def steps(self, hosts: list[relax.FuncOp]) -> list[_Step]:
        known = {name for step in self._before.values() for name in (*step.operands, *step.results)}
        for function in hosts:
            for value in (value for op in function.walk() for value in values_defined_by(op)):
                name = function.symbol, value.name_hint or ""
                self._held[value] = known & {name, *self._reports.get(value, ())}
                self._alive |= self._held[value]
        return [self._step(op, host.symbol) for host in hosts for op in host.body.walk()]

    def _step(self, op: Operation, symbol: str) -> _Step:
        step = _step_of(op, symbol)
        if isinstance(op, relax.ConstantOp):
            return step
        held = self._held_by(op)
        if (old := self._before.get(op)) is not None:
            if (step.operands, held) == (old.operands, set(old.results)):
                return old
            computes = old.computes | self._between(old.operands, self._inputs(op)[0])
            prepares = old.prepares
            for name in held - set(old.results):
                # It has taken the place of an equal op, or of one that gave its result back.
                if held.isdisjoint(self._reached(self._makers[name].operands, self._alive)[1]):
                    computes |= self._makers[name].computes
                    prepares |= self._makers[name].prepares
            return replace(step, computes=computes, prepares=prepares, rearranges=old.rearranges)
        if model := self._model(op):
            step = replace(step, rearranges=model.sources or model.rearranges)
        if not held:
            return self._as_helper(step, model) if model else step
        prepares = frozenset(x for name in held for x in self._makers[name].prepares)
        return replace(step, computes=self._as_holder(op, held), prepares=prepares)

    def _held_by(self, op: Operation) -> set[_Name]:
        return {name for value in op.results for name in self._held[value] if name in self._makers}

    def _as_holder(self, op: Operation, held: set[_Name]) -> frozenset[SourceOp]:
        inputs, helpers = self._inputs(op)
        roots = [self._makers[name] for name in held - inputs]
        operands = [name for step in roots for name in step.operands]
        computes = _computed_by(roots) | self._between(operands, inputs)
        if any(map(self._is_product, helpers)) and not self._is_product(op):
            return frozenset(x for x in computes if not x.is_product) or computes
        return computes

    def _as_helper(self, step: _Step, model: _Step) -> _Step:
        if _is_copy(op := step.op, model.op):
            return replace(step, computes=model.computes, prepares=model.prepares)
        if isinstance(op, relax.ReshapeOp):
            return step
        sources = model.sources
        for reader in (use.operation for value in op.results for use in value.uses):
            # A reader that is several ops in one has no single model, and nor has its operand.
            if reader not in self._before and len(held := self._held_by(reader)) > 1:
                sources = self._as_holder(reader, held)
        # Work that is moved out of a product's kernel is for the product, and not its epilogue.
        products = frozenset(source for source in sources if source.is_product)
        if products and not self._is_product(op):
            return replace(step, prepares=products)
        return replace(step, computes=products or sources)

    def _inputs(self, op: Operation) -> tuple[set[_Name], list[Operation]]:
        """Finds the old values that `op` reads, and the helpers through which it reads some."""
        names: set[_Name] = set()

        def helpers_of(reader: Operation) -> Iterable[Operation]:
            for value in reader.operands:
                names.update(self._held[value])
                if not self._held[value] and isinstance(owner := value.owner, Operation):
                    if (model := self._model(owner)) and _is_copy(owner, model.op):
                        names.update(model.results)
                    yield owner

        *helpers, _ = post_order([op], helpers_of)
        return names, helpers

    def _between(self, operands: Iterable[_Name], inputs: set[_Name]) -> frozenset[SourceOp]:
        """Finds what an op has absorbed, which used to read `operands` and now reads `inputs`."""
        steps, ends = self._reached(operands, self._alive | inputs)
        # A value that is still there is computed a second time, unless it is just no longer read.
        for name in ends - inputs:
            repeated, its_ends = self._reached([name], inputs)
            if its_ends <= inputs:
                steps += repeated
        return _computed_by(steps)

    def _reached(self, names: Iterable[_Name], stops: set[_Name]) -> tuple[list[_Step], set[_Name]]:
        """Walks back through ops that could be inlined. Gives those, and the values at the end."""
        steps, ends = list[_Step](), set[_Name]()

        def operands(name: _Name) -> Iterable[_Name]:
            step = None if name in stops else self._makers.get(name)
            if step and isinstance(step.op, relax.TensorOp | relax.CallDpsOp | relax.ConstantOp):
                steps.append(step)
                return step.operands
            ends.add(name)
            return ()

        post_order(names, operands)
        return steps, ends


def _step_of(op: Operation, symbol: str) -> _Step:
    def names(values: Iterable[SSAValue]) -> tuple[_Name, ...]:
        return tuple((symbol, value.name_hint or "") for value in values)

    return _Step(op, names(op.operands), names(op.results))


def _computed_by(steps: Iterable[_Step]) -> frozenset[SourceOp]:
    return frozenset(source for step in steps for source in step.computes)


def _is_copy(op: Operation, model: Operation) -> bool:
    return type(op) is type(model) and op.properties == model.properties


def _contracts(tensor: te.Tensor) -> bool:
    """Also counts a product that a stage falls back on, as the last step of Winograd's does."""
    stage = Stage(tensor)
    fallbacks = (node.otherwise for node in stage.body.walk() if isinstance(node, te.When))
    return stage.contracts or any(find_contraction(body, stage.domain) for body in fallbacks)


def _product_test(module: ModuleOp) -> Callable[[Operation], bool]:
    """Gives a test for matrix products and convolutions, which holds until the module changes."""
    kernels = functions(module, te.FuncOp)

    @cache
    def contracts(name: str | None) -> bool:
        callee = kernels.get(name or "")
        if callee is None or callee.serial or not callee.reduces:
            return False
        return any(map(_contracts, te.stages_of(callee.tensors()[1])))

    def is_product(op: Operation) -> bool:
        if isinstance(op, relax.CallDpsOp):
            return contracts(op.kernel)
        return isinstance(op, relax.MatmulOp | relax.ConvOp)

    return is_product
