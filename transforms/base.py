"""What every pass shares: its base class, its manager, and a rewriter that keeps origins."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from xdsl.builder import InsertOpInvT
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint
from xdsl.rewriter import Rewriter as PlainRewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from anyshape.analysis.origins import report_holder
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import blame, verify
from anyshape.dialects.names import NameTable
from anyshape.runtime.collector import collector_paused
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary

Passes: TypeAlias = tuple[type["Pass"], ...]


@dataclass(frozen=True)
class Pass(ModulePass):
    """A pass leaves every value named. Run again, even after later passes, it changes nothing."""

    needs: ClassVar[Passes] = ()
    """The passes whose work this one relies on, in the order in which they must run."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PassManager(op).run(self)

    @abstractmethod
    def run(self, module: ModuleOp, names: NameTable) -> Passes | None:
        """Changes the module. Returns the passes that it has left new work for, if any."""


class KernelPass(Pass):
    """A pass that replaces calls of `te` functions, in one host function at a time."""

    def run(self, module: ModuleOp, names: NameTable) -> None:
        library = KernelLibrary(module, names)
        for function in relax_functions(module):
            self.rewrite(function, library)
            erase_dead_ops(function)
        library.drop_abandoned()

    @abstractmethod
    def rewrite(self, function: relax.FuncOp, library: KernelLibrary) -> None: ...


class PassManager:
    """Runs passes on one module, each after those of its `needs` that do not hold yet."""

    def __init__(self, module: ModuleOp) -> None:
        self._module, self._holding = module, set[type[Pass]]()
        self._names: NameTable | None = None

    def run(self, item: Pass) -> None:
        with collector_paused():
            names, self._names = self._names or NameTable(self._module), None
            self._run(item, names)
            names.reopen()
            self._names = names

    def run_last(self, item: Pass) -> None:
        """Runs a pass after which nothing reads the module's names, and so gives out none."""
        with collector_paused():
            names, self._names = self._names or NameTable(self._module), None
            self._run_needs(item, names)
            item.run(self._module, names)

    def forget_names(self) -> None:
        """Says that something other than a pass may have changed the module."""
        self._names = None

    def run_untrusted(self, item: ModulePass) -> None:
        """Runs an extension's pass and verifies the result, of which nothing else is assumed."""
        item.apply(Context(), self._module)
        self._holding.clear()
        self.forget_names()
        try:
            verify(self._module)
        except CompileError as error:
            raise CompileError(f"the pass {item.name} left an invalid module: {error}") from None

    def _run_needs(self, item: Pass, names: NameTable) -> None:
        for need in item.needs:
            if need not in self._holding:
                self._run(need(), names)

    def _run(self, item: Pass, names: NameTable) -> None:
        self._run_needs(item, names)
        invalidated = item.run(self._module, names)
        names.commit()
        self._holding.add(type(item))
        if isinstance(invalidated, tuple):
            self._holding.difference_update(invalidated)


def relax_functions(module: ModuleOp, lowered: bool = False) -> list[relax.FuncOp]:
    """The functions that have not been through `lower-shapes`, or those that have."""
    return [op for op in module.ops if isinstance(op, relax.FuncOp) and bool(op.lowered) == lowered]


class Rewriter(PatternRewriter):
    """New ops take the location of the matched one. Its names go only to its new results."""

    def __init__(self, matched: Operation, kernels: KernelLibrary | None = None) -> None:
        super().__init__(matched)
        self.kernels = kernels
        """The module's, if the pass has them open, for a pattern's builder to share."""
        self.location = matched.location

    def move_to(self, matched: Operation) -> None:
        """Makes one that has done nothing serve for another op, which is quicker than a new one."""
        self._current_operation, self.location = matched, matched.location
        self.insertion_point, self.name_hint = InsertPoint.before(matched), None

    def insert(self, op: InsertOpInvT, insertion_point: InsertPoint | None = None) -> InsertOpInvT:
        new_ops: Sequence[Operation] = (op,) if isinstance(op, Operation) else op
        for new in new_ops:
            if type(new.location) is UnknownLoc:
                new.location = self.location
        return super().insert(op, insertion_point)

    def replace_all_uses_with(
        self, from_value: SSAValue, to_value: SSAValue | None, safe_erase: bool = True
    ) -> None:
        if to_value is not None:
            report_holder(to_value, from_value)
        super().replace_all_uses_with(from_value, to_value, safe_erase)

    def insert_for(self, op: Operation, *old: SSAValue) -> SSAValue:
        """Inserts an op whose result holds the `old` values in another shape, or a part of them.

        It cannot replace those, so only this tells that it computes what they stood for.
        """
        (new,) = self.insert(op).results
        for value in old:
            report_holder(new, value)
        return new

    def replace(
        self,
        op: Operation,
        new_ops: Operation | Sequence[Operation],
        new_results: Sequence[SSAValue | None] | None = None,
        safe_erase: bool = True,
    ) -> None:
        inserted = (new_ops,) if isinstance(new_ops, Operation) else new_ops
        self.insert(inserted, InsertPoint.before(op))
        if new_results is None:
            new_results = inserted[-1].results if inserted else ()
        for old, new in zip(op.results, new_results, strict=True):
            # This passes the name on unless the new value has one, which older values do.
            self.replace_all_uses_with(old, new)
        self.erase(op, safe_erase)


def apply_patterns(
    ops: Iterable[Operation], *patterns: RewritePattern, kernels: KernelLibrary | None = None
) -> bool:
    """Applies the first pattern that fits to each op, in order. Returns whether any did."""
    changed, rewriter = False, None
    for op in list(ops):
        if op.parent is None:
            continue
        if rewriter is None or rewriter.has_done_action:
            rewriter = Rewriter(op, kernels)
        else:
            rewriter.move_to(op)
        with blame(op):
            for pattern in patterns:
                pattern.match_and_rewrite(op, rewriter)
                if rewriter.has_done_action:
                    changed = True
                    break
    return changed


def erase_dead_ops(function: Operation) -> None:
    """Erases the ops whose results are unused and that have no effect, in one walk."""
    for op in list(function.walk(reverse=True)):
        if op.parent is not None and op.results and not any(x.first_use for x in op.results):
            with blame(op):
                if is_trivially_dead(op):
                    op.parent.erase_op(op)


def retype(value: SSAValue, type: Attribute) -> SSAValue:
    if value.type == type:
        return value
    new = PlainRewriter.replace_value_with_new_type(value, type)
    if isinstance(new, BlockArgument) and isinstance(value, BlockArgument):
        new.location = value.location
    return new
