"""For other packages: a pass that is a list of patterns, and a pattern for `te` expressions."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.function import functions
from anyshape.dialects.names import NameTable
from anyshape.dialects.te.builder import reductions_avoiding
from anyshape.dialects.te.inline import with_distinct_axes
from anyshape.dialects.types import tensor_type
from anyshape.runtime.errors import CompileError
from anyshape.transforms.base import Pass, apply_patterns, erase_dead_ops, relax_functions
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.kernel_library import KernelLibrary


class PatternPass(Pass):
    """Tries `patterns` once on each op, in order, and erases the ops that they leave unused."""

    patterns: ClassVar[Sequence[RewritePattern]] = ()
    # Then every size is known, and no check of sizes is lost with the op that required it.
    needs = (InferShapes,)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        for pattern in self.patterns:
            if not isinstance(pattern, RewritePattern):  # pyright: ignore[reportUnnecessaryIsInstance]
                raise CompileError(
                    f"the patterns of {self.name} are instances of RewritePattern, not {pattern!r}"
                )
        kernels = KernelLibrary(module, names)
        for function in relax_functions(module):
            apply_patterns(function.walk(), *self.patterns, kernels=kernels)
            erase_dead_ops(function)
        kernels.drop_abandoned()
        for kernel in functions(module, te.FuncOp).values():
            apply_patterns(kernel.walk(), *self.patterns)
            erase_dead_ops(kernel)


class ExprPattern(RewritePattern):
    """Rewrites the nodes of each `te.compute`'s body, from the leaves up."""

    @abstractmethod
    def rewrite(self, expr: te.Expr) -> te.Expr | None:
        """What stands in place of `expr`, whose operands are already rewritten. None keeps it."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not (isinstance(op, te.ComputeOp) and isinstance(kernel := op.parent_op(), te.FuncOp)):
            return
        tensors = _tensors_up_to(op, kernel)
        stage = tensors[op.result]
        assert stage.body is not None
        body = self._rewritten(stage.body, {})
        if body is stage.body:
            return
        if not _guarded_loads(body) <= _guarded_loads(stage.body):
            kernel.in_bounds = None
        stage = with_distinct_axes(replace(stage, body=body))
        values = {tensor: value for value, tensor in tensors.items()}
        inputs = [values[source] for source in stage.sources]
        rewriter.replace(op, te.ComputeOp(inputs, te.Body.of(stage), op.result.type))

    def _rewritten(self, expr: te.Expr, done: dict[te.Expr, te.Expr]) -> te.Expr:
        if expr not in done:
            node = expr.rebuild(lambda child: self._rewritten(child, done), Dim.of)
            with reductions_avoiding(_axes_in(node)):
                new = self.rewrite(node) or node
            if not isinstance(new, te.Expr) or new.dtype is not node.dtype:  # pyright: ignore[reportUnnecessaryIsInstance]
                given = new.dtype if isinstance(new, te.Expr) else repr(new)  # pyright: ignore[reportUnnecessaryIsInstance]
                raise VerifyException(
                    f"{type(self).__name__} must give an expression of {node.dtype}, not {given}"
                )
            done[expr] = new
        return done[expr]


def _axes_in(expr: te.Expr) -> frozenset[Axis]:
    """With its own, since a rule may move the body of a reduction into a new one."""
    return expr.axes | {node.axis for node in expr.walk() if isinstance(node, te.Binder)}


def _tensors_up_to(last: te.ComputeOp, kernel: te.FuncOp) -> dict[SSAValue, te.Tensor]:
    """The kernel's arguments as placeholders, and its stages with their bodies."""
    tensors: dict[SSAValue, te.Tensor] = {x: te.placeholder(tensor_type(x)) for x in kernel.args}
    for op in kernel.block.ops:
        if isinstance(op, te.ComputeOp) and last.result not in tensors:
            tensors[op.result] = op.stage([tensors[value] for value in op.inputs], {})
    return tensors


def _guarded_loads(body: te.Expr) -> set[tuple[te.Expr, frozenset[object]]]:
    """Each load, with the loops and the conditions around it, which are what keeps it in range."""
    seen, stack = set[tuple[te.Expr, frozenset[object]]](), [(body, frozenset[object]())]
    while stack:
        if (item := stack.pop()) in seen:
            continue
        seen.add(item)
        node, guards = item
        if isinstance(node, te.When):
            stack.append((node.then, guards | {(node.condition, True)}))
            stack.append((node.otherwise, guards | {(node.condition, False)}))
        elif isinstance(node, te.Binder):
            stack += [(child, guards) for child in node.children[:-1]]
            stack.append((node.body, guards | {(node.axis, node.extent)}))
        else:
            stack += [(child, guards) for child in node.children]
    return {(node, guards) for node, guards in seen if isinstance(node, te.Load)}
