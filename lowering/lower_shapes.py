"""`lower-shapes`: sizes move out of the types and onto the shape heap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, ModuleOp, UnitAttr, i64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from anyshape.analysis.dim_facts import is_binding_point, measured_value
from anyshape.dialects import memory, relax, shape_heap, te
from anyshape.dialects.diagnostics import describe
from anyshape.dialects.dim import UNKNOWN, Dim, dims_in, maximum
from anyshape.dialects.function import functions, terminator
from anyshape.dialects.names import NameTable
from anyshape.dialects.relax.rules import bind_callee, in_callers_terms
from anyshape.dialects.types import Dims, Shaped, shaped_type, tensor_type
from anyshape.lowering.heap_builder import Heap, HeapScope, Observed
from anyshape.lowering.signature import input_ports, leaf_names
from anyshape.runtime.abi import MAX_RANK
from anyshape.transforms.base import Pass, Rewriter, apply_patterns, relax_functions
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.flatten_tuples import FlattenTuples
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.order_buffers import OrderBuffers, writers_by_buffer

_ARENA = "the arena"


class LowerShapes(Pass):
    """Each binding point stores its shapes and calls one shape function. Each use loads a shape."""

    name = "lower-shapes"
    # What the types claim must become checks while they still mean something.
    needs = (CheckBounds, InferShapes, FlattenTuples, OrderBuffers)

    def run(self, module: ModuleOp, names: NameTable) -> None:
        kernels = functions(module, te.FuncOp)
        for function in relax_functions(module):
            calls = _kernel_sizes(function, kernels), _shared_sizes(function)
            apply_patterns(function.walk(), InlineDataflow())
            ops = list(function.body.walk())
            state = _State(module, function, names)
            patterns = (LowerMatchShape, LowerAssert, LowerShape, LowerReshape, CheckResults)
            apply_patterns(ops, LowerCallDps(state, *calls), *(make(state) for make in patterns))
            state.alloc.size = IntegerAttr(len(state.heap.slots), i64)
            function.lowered = UnitAttr()


def _kernel_sizes(function: relax.FuncOp, kernels: dict[str, te.FuncOp]) -> dict[Operation, Dims]:
    """What each call passes to its kernel. It is read off the types before matches are erased."""
    sizes: dict[Operation, Dims] = {}
    for op in function.walk():
        if isinstance(op, relax.CallDpsOp) and op.kernel is not None:
            values = op.callee_sizes(kernels[op.kernel])
            sizes[op] = tuple(values[symbol] for symbol in kernels[op.kernel].symbols)
    return sizes


def _shared_sizes(function: relax.FuncOp) -> dict[tuple[Operation, int], Dim]:
    """The bytes of each shared buffer, by the call that first fills it and which result."""
    sizes: dict[tuple[Operation, int], Dim] = {}
    for first, writers in writers_by_buffer(function).items():
        tensors = [first, *(op.outputs[0] for op in writers[1:])]
        position = writers[0].results.index(first)
        sizes[writers[0], position] = maximum(*(tensor_type(value).nbytes for value in tensors))
    return sizes


def _promised_results(function: relax.FuncOp, callees: dict[str, relax.FuncOp]) -> set[SSAValue]:
    """The results of calls whose types follow from what the callee declares, and so has checked."""
    promised: set[SSAValue] = set()
    for op in function.walk():
        if isinstance(op, relax.CallOp):
            callee = callees[op.callee.string_value()]
            sizes = bind_callee(callee.function_type.inputs.data, op.operand_types, "argument")
            for result, declared in zip(op.results, callee.outputs, strict=True):
                type = in_callers_terms(declared, sizes)
                if result.type == type and UNKNOWN not in dims_in(type):
                    promised.add(result)
    return promised


class _State:
    """The heap of the function being lowered, and each block's view of it."""

    def __init__(self, module: ModuleOp, function: relax.FuncOp, names: NameTable) -> None:
        rewriter = _rewriter_at_start(function, function.block)
        self.alloc = rewriter.insert(shape_heap.AllocOp(0))
        self.heap = Heap(module, function, names, self.alloc.heap)
        self.promised = _promised_results(function, functions(module, relax.FuncOp))
        self.subjects = dict[SSAValue, str](
            zip(function.args, leaf_names(input_ports(function)), strict=True)
        )
        scope = HeapScope(self.heap, function.block, self.alloc)
        self.scopes = {function.block: scope}
        scope.bind(self.observe(function.args, rewriter), rewriter, "", function.constraints)
        for constraint in function.constraints:
            scope.check(constraint, f"the arguments of {function.symbol} break a constraint")

    def scope(self, op: Operation) -> HeapScope:
        assert op.parent is not None
        return self.scopes[op.parent]

    def observe(
        self, values: Sequence[SSAValue], rewriter: PatternRewriter, type: Shaped | None = None
    ) -> list[Observed]:
        """The shapes of those of `values` whose types, or else `type`, say something."""
        observed: list[Observed] = []
        for value in values:
            claim = type or value.type
            if isinstance(claim, Shaped) and claim.dims is not None:
                measured = measured_value(value)
                subject = self.subjects.get(measured, f"%{measured.name_hint}")
                observed.append(Observed(_shape_of(value, rewriter), claim.dims, subject))
        return observed


def _shape_of(value: SSAValue, rewriter: PatternRewriter) -> SSAValue:
    if isinstance(value.type, relax.ShapeType):
        return value
    op = relax.CallPackedOp(relax.SHAPE_OF, [value], [relax.ShapeType(None)])
    (shape,) = rewriter.insert(op).outputs
    shape.name_hint = "sh"
    return shape


def _rewriter_at_start(holder: Operation, block: Block) -> Rewriter:
    rewriter = Rewriter(holder)
    rewriter.insertion_point = InsertPoint.at_start(block)
    return rewriter


class InlineDataflow(RewritePattern):
    """Inlines a dataflow block, which has done its job once nothing more is reordered."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.DataflowOp, rewriter: PatternRewriter) -> None:
        output = terminator(op.body.block)
        values = list(output.values)
        rewriter.erase(output)
        rewriter.inline_block(op.body.block, InsertPoint.before(op))
        rewriter.replace(op, [], values)


@dataclass
class _Lowering(RewritePattern):
    state: _State


class LowerMatchShape(_Lowering):
    """%m = relax.match_shape %sh : ... -> [n, m]   ->   shape_heap.store_shape %sh, %heap [0, 1]"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.MatchShapeOp, rewriter: PatternRewriter) -> None:
        if op.result.type != op.value.type:
            observed = self.state.observe([op.value], rewriter, shaped_type(op.result))
            self.state.scope(op).bind(observed, rewriter, f"{describe(op)}: ")
        rewriter.replace(op, [], [op.value])


class LowerAssert(_Lowering):
    """relax.assert n <= 512   ->   shape_heap.check H[0] <= 512, in the shape function"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.AssertOp, rewriter: PatternRewriter) -> None:
        for condition in op.conditions.data:
            self.state.scope(op).check(condition, op.message.data)
        rewriter.erase(op)


class LowerShape(_Lowering):
    """%s = relax.shape : [n, m * 2]   ->   %s = shape_heap.load_shape %heap [0, 2]"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.ShapeOp, rewriter: PatternRewriter) -> None:
        shape = self.state.scope(op).load(op.result.type.shape, describe(op), rewriter)
        rewriter.replace(op, [], [shape])


class LowerReshape(_Lowering):
    """%y = relax.reshape %x to [n * m]   ->   %y = memory.view %x, %sh"""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.TensorOp, rewriter: PatternRewriter) -> None:
        if not isinstance(op, relax.ReshapeOp):
            raise VerifyException(
                "lower-shapes takes calls, not tensor ops; run legalize-ops first"
            )
        shape = self.state.scope(op).load(op.result.type.shape, describe(op), rewriter)
        rewriter.replace(op, memory.ViewOp(op.inputs[0], shape, op.result.type))


@dataclass
class LowerCallDps(_Lowering):
    """%y = relax.call_dps "f"(%x)   ->   %y = relax.call_dps "f"(%x) with(%bytes, %shape)"""

    kernel_sizes: dict[Operation, Dims]
    shared_sizes: dict[tuple[Operation, int], Dim]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: relax.CallDpsOp, rewriter: PatternRewriter) -> None:
        scope, place = self.state.scope(op), describe(op)
        shapes: list[SSAValue] = []
        for position, type in enumerate(op.outputs.types):
            size = self.shared_sizes.get((op, position), type.nbytes)
            if late := [symbol for symbol in size.symbols if symbol not in scope.origins]:
                raise VerifyException(
                    f"its buffer must also fit a size of {late[0]}, which is not known yet"
                )
            scope.compute(type.shape, place)
            scope.compute((size,), place)
            start = op.offsets.data[position : position + 1] if op.offsets else ()
            scope.compute(start, _ARENA, late=True)
            shapes.append(scope.load((*start, size), place, rewriter))
            shapes.append(scope.load(type.shape, place, rewriter))
        if op.arena is not None:
            scope.compute(op.arena.data, _ARENA, late=True)
            shapes.append(scope.load(op.arena.data, _ARENA, rewriter))
        if op.kernel is not None:
            sizes = self.kernel_sizes[op]
            for first in range(0, max(len(sizes), 1), MAX_RANK):
                shapes.append(scope.load(sizes[first : first + MAX_RANK], place, rewriter))
        lowered = relax.CallDpsOp(op.callee, op.args, op.result_types, (), shapes)
        lowered.bind(op.space, op.into)
        lowered.arena, lowered.offsets, lowered.appends = op.arena, op.offsets, op.appends
        rewriter.replace(op, lowered)


class CheckResults(_Lowering):
    """Matches the results of calls, branches, loops and cell reads against their types.

    A call's result is left out if its callee has already checked that type.
    """

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not is_binding_point(op):
            return
        state, prefix = self.state, f"{describe(op)}: "
        if isinstance(op, relax.CallPackedOp) and op.subject is not None:
            state.subjects.update(dict.fromkeys(op.results, op.subject.data))
            prefix = ""
        for block in (region.block for region in op.regions):
            state.scopes[block] = state.scope(op).nested(block)
            inner = _rewriter_at_start(op, block)
            state.scopes[block].bind(state.observe(block.args, inner), inner, prefix)
        rewriter.insertion_point = InsertPoint.after(op)
        unsure = [result for result in op.results if result not in state.promised]
        if len(unsure) < len(op.results):
            # The callee's own checks still come before those of what follows.
            state.scope(op).restart_after(op)
        state.scope(op).bind(state.observe(unsure, rewriter), rewriter, prefix)
