"""Calls: of relax functions, of `te` functions, and of packed functions outside the module."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from xdsl.dialects.builtin import (
    I64,
    FunctionType,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_attr_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.attributes import segment_sizes
from anyshape.dialects.dim import UNKNOWN, Dim, DimsAttr, Symbol, dims_in, equal
from anyshape.dialects.dtypes import DType
from anyshape.dialects.function import module_of
from anyshape.dialects.relax.binding import ChecksResults
from anyshape.dialects.relax.effects import FunctionalOp
from anyshape.dialects.relax.rules import (
    Requirements,
    bind_callee,
    in_callers_terms,
    paired_dims,
    verify_fit,
)
from anyshape.dialects.relax.structure import FuncOp
from anyshape.dialects.types import ShapeType, TensorType, shaped_type, tensor_type
from anyshape.runtime.abi import MAX_RANK

SHAPE_OF = "vm.builtin.shape_of"
"""From a tensor to its shape."""
TENSOR_TO_SHAPE = "vm.builtin.tensor_to_shape"
"""From the elements of a 1-D i64 tensor to a shape."""
RANDOM_STATE = "vm.builtin.random_state"
"""Fills its destination with the model's seed, and a count that it never gives twice."""
RANDOM_STATE_TYPE = TensorType.of([2], DType.ui64)
REQUIRE_ROOM = "vm.builtin.require_room"
"""Takes a shape of a state's number, its next length and its capacity, and asks for more room."""
SPACES = ("global", "shared", "local")
"""Where a buffer may be. On a CPU all three are main memory."""


@irdl_op_definition
class CallOp(IRDLOperation):
    """Calls a `relax.func`, whose symbols stand for the sizes of the arguments.

    %y = relax.call @f(%x) : (!relax.tensor<[k + 1], f32>) -> !relax.tensor<[?], f32>
    """

    name = "relax.call"
    ROLE: ClassVar[str] = "result"

    callee = prop_def(SymbolRefAttr)
    args = var_operand_def()
    outputs = var_result_def()

    traits = traits_def(ChecksResults())
    assembly_format = "$callee `(` $args `)` attr-dict `:` functional-type($args, $outputs)"

    def infer(self, callee: FuncOp, rules: Requirements) -> list[Attribute]:
        """The callee's result types in the caller's terms. The callee makes its own checks."""
        parameters = callee.function_type.inputs.data
        sizes = bind_callee(parameters, self.operand_types, "argument")
        reason = f"the arguments do not fit @{callee.symbol}"
        for claimed, true in paired_dims(parameters, self.operand_types, "argument"):
            if sizes.keys() >= {*claimed.symbols}:
                rules.require(equal(true, claimed.substitute(sizes)), reason)
        for constraint in callee.constraints:
            if sizes.keys() >= {*constraint.symbols}:
                rules.require(constraint.map_dims(lambda dim: dim.substitute(sizes)), reason)
        results = [in_callers_terms(type, sizes) for type in callee.outputs]
        verify_fit(self.result_types, results, "result")
        return results


@irdl_op_definition
class CallPackedOp(FunctionalOp):
    """Calls a built-in, or a function that `externs` supplies. Its results are checked.

    %s = relax.call_packed "vm.builtin.shape_of"(%x) : (!relax.tensor<*, f32>) -> !relax.shape<*>
    """

    name = "relax.call_packed"
    ROLE: ClassVar[str] = "result"

    callee = prop_def(StringAttr)
    args = var_operand_def()
    outputs = var_result_def()
    destinations = opt_attr_def(IntegerAttr[I64])
    """How many of the last arguments the callee fills. Only `lower-allocs` may set it."""
    subject = opt_attr_def(StringAttr)
    """What errors call the result, where the call is not the program's own."""

    traits = traits_def(ChecksResults())
    assembly_format = "$callee `(` $args `)` attr-dict `:` functional-type($args, $outputs)"

    def __init__(self, callee: str, args: Sequence[SSAValue], results: Sequence[Attribute]) -> None:
        properties = {"callee": StringAttr(callee)}
        super().__init__(operands=[args], properties=properties, result_types=[results])

    @property
    def is_plain_shape_of(self) -> bool:
        """Whether it gives a tensor's shape, and claims nothing new of it."""
        if self.callee.data != SHAPE_OF:
            return False
        return shaped_type(self.outputs[0]).dims == shaped_type(self.args[0]).dims

    def is_repeatable(self) -> bool:
        return self.is_plain_shape_of

    def infer(self) -> list[Attribute]:
        """What is known of the results before the call."""
        if self.callee.data not in (SHAPE_OF, TENSOR_TO_SHAPE):
            return list(self.result_types)
        if len(self.args) != 1:
            raise VerifyException(f"{self.callee.data} takes one tensor")
        operand = tensor_type(self.args[0])
        if self.callee.data == SHAPE_OF:
            return [ShapeType(operand.dims)]
        if operand.dtype is not DType.i64 or (operand.dims is not None and operand.rank != 1):
            raise VerifyException(f"{TENSOR_TO_SHAPE} takes a 1-D i64 tensor, not {operand}")
        rank = operand.dims[0].constant if operand.dims else None
        return [ShapeType(None if rank is None else (UNKNOWN,) * min(rank, MAX_RANK + 1))]

    def verify_(self) -> None:
        for value in (*self.args, *self.outputs):
            shaped_type(value)
        verify_fit(self.result_types, self.infer(), "result")


@irdl_op_definition
class CallDpsOp(FunctionalOp):
    """Allocates its results, and passes them after the arguments for the callee to fill.

    The callee is a `te.func` or a packed function. `sizes` are those that a `te.func` lists.

        %y = relax.call_dps @tile(%x) : (!relax.tensor<[n], f32>) -> !relax.tensor<[n * 2], f32>

    `in "global"`, `"shared"` or `"local"` gives a result a buffer of its own, so that it is never
    fused away. `into(%t : T)` puts it in the buffer of an earlier result, which it overwrites.
    If it also `appends`, it fills only rows of a state's buffer that nothing has read.

    `plan-memory` adds `at [...]`, each result's offset in the arena, and where the arena is asked
    for anew, `arena [bytes]`.

    `lower-shapes` adds `with(...)`: each result's byte count (after its offset, if it has one) and
    shape, then the arena's size, then a kernel's sizes, in as many shapes as they need.
    """

    name = "relax.call_dps"
    ROLE: ClassVar[str] = "result"

    callee = prop_def(SymbolRefAttr | StringAttr)
    sizes = opt_prop_def(DimsAttr)
    space = opt_prop_def(StringAttr)
    appends = opt_prop_def(UnitAttr)
    arena = opt_prop_def(DimsAttr)
    offsets = opt_prop_def(DimsAttr)
    args = var_operand_def()
    into = opt_operand_def(TensorType)
    shapes = var_operand_def(ShapeType)
    outputs = var_result_def(TensorType)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    assembly_format = (
        "$callee `(` $args `)` (`sizes` $sizes^)? (`in` $space^)?"
        " (`arena` $arena^)? (`at` $offsets^)?"
        " (`into` `(` $into^ `:` type($into) `)`)? (`appends` $appends^)?"
        " (`with` `(` $shapes^ `:` type($shapes) `)`)?"
        " attr-dict `:` functional-type($args, $outputs)"
    )

    def __init__(
        self,
        callee: SymbolRefAttr | StringAttr,
        args: Sequence[SSAValue],
        results: Sequence[Attribute],
        sizes: Sequence[Dim] = (),
        shapes: Sequence[SSAValue] = (),
    ) -> None:
        properties = {"callee": callee, **segment_sizes(len(args), 0, len(shapes))}
        if sizes:
            properties["sizes"] = DimsAttr.of(sizes)
        # This is the most common op of all, and the generic constructor takes twice as long.
        Operation.__init__(
            self, operands=[*args, *shapes], properties=properties, result_types=results
        )

    @property
    def kernel(self) -> str | None:
        """The name of the `te.func` that it calls, if it is not a packed function."""
        return callee.string_value() if type(callee := self.callee) is SymbolRefAttr else None

    @property
    def is_bound(self) -> bool:
        """Whether the program says which buffer the result is in."""
        return self.space is not None or self.into is not None

    def bind(self, space: StringAttr | None, into: SSAValue | None) -> None:
        groups = (self.args, [into] if into else [], self.shapes)
        self.operands = [value for group in groups for value in group]
        self.properties |= segment_sizes(*map(len, groups))
        self.space = space

    def callee_sizes(self, callee: te.FuncOp) -> dict[Symbol, Dim]:
        """The value at this call of each of the callee's symbols that the call determines."""
        passed = self.sizes.data if self.sizes else ()
        if len(passed) != len(callee.passed_sizes):
            raise VerifyException(f"@{callee.symbol} takes {len(callee.passed_sizes)} sizes")
        sizes = _bound_sizes(callee.function_type, self.args.types, tuple(self.result_types))
        pairs = zip(callee.passed_sizes, passed, strict=True)
        return sizes | {name.symbol: size for name, size in pairs if name.symbol}

    def infer(self, callee: te.FuncOp | None, rules: Requirements) -> list[Attribute]:
        """Its result types. A kernel checks nothing, so every fit is required here."""
        results = list(self.result_types)
        if callee is not None:
            sizes = self.callee_sizes(callee)
            for arg, declared in zip(self.args, callee.function_type.inputs, strict=True):
                expected = in_callers_terms(declared, sizes)
                reason = f"@{callee.symbol} is given {arg.type} where it expects {expected}"
                rules.refine(expected, arg.type, reason)
            for i, declared in enumerate(callee.outputs):
                computed = in_callers_terms(declared, sizes)
                reason = f"@{callee.symbol} gives {computed}, not {results[i]}"
                results[i] = rules.refine(results[i], computed, reason)
        return results

    def is_repeatable(self) -> bool:
        """An extern may do anything, and a result that has been given its memory is to be there."""
        is_placed = self.is_bound or self.offsets is not None or bool(self.shapes)
        return self.kernel is not None and not is_placed and super().is_repeatable()

    def require_sizes(self, rules: Requirements) -> None:
        if any(UNKNOWN in dims_in(type) for type in self.args.types):
            raise VerifyException("the arguments' sizes are not inferred yet")
        self.infer(self._te_function(), rules)

    def checks_values(self) -> bool:
        callee = self._te_function()
        return callee.can_fail or not callee.in_bounds

    def _te_function(self) -> te.FuncOp:
        name, ops = self.kernel, module_of(self).ops
        callee = next((op for op in ops if isinstance(op, te.FuncOp) and op.symbol == name), None)
        if callee is None:
            raise VerifyException(f"{self.callee} is not a te.func")
        return callee

    def verify_(self) -> None:
        if not self.outputs:
            raise VerifyException("there is no result to fill; use relax.call_packed")
        for value in self.args:
            shaped_type(value)
        if self.is_bound and len(self.outputs) != 1:
            raise VerifyException("only a call with one result can be given a buffer")
        if self.space is not None and (self.space.data not in SPACES or self.into):
            raise VerifyException(
                f"a new buffer is in one of {', '.join(SPACES)}, and not into another"
            )
        if self.appends and (self.kernel is None or self.into not in self.args):
            raise VerifyException("only a te.func appends, and into one of its arguments")
        if self.offsets and (self.is_bound or self.kernel is None):
            raise VerifyException("only a te.func's results with no buffer named lie in the arena")
        if self.offsets and len(self.offsets.data) != len(self.outputs):
            raise VerifyException("there is one offset for each result")
        if self.arena and (len(self.arena.data) != 1 or not self.offsets):
            raise VerifyException("an arena has one size, and holds the results of its call")
        if self.callee in (StringAttr(SHAPE_OF), StringAttr(TENSOR_TO_SHAPE)):
            raise VerifyException(f"{self.callee} fills no tensor; use relax.call_packed")
        if self.kernel is None:
            if self.sizes:
                raise VerifyException("only a te.func takes sizes; pass a relax.shape instead")
            require_allocatable(self.result_types)


@lru_cache(4096)
def _bound_sizes(
    callee: FunctionType, arguments: tuple[Attribute, ...], results: tuple[Attribute, ...]
) -> dict[Symbol, Dim]:
    sizes = bind_callee(callee.outputs.data, results, "result")
    return sizes | bind_callee(callee.inputs.data, arguments, "argument")


def require_allocatable(types: Sequence[Attribute]) -> None:
    for type in types:
        if isinstance(type, TensorType) and (type.dims is None or UNKNOWN in dims_in(type)):
            raise VerifyException(f"cannot allocate {type}: every size must be known")
