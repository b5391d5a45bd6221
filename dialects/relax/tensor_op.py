"""The base of all tensor ops. A subclass gives its shape rule and its definition in `te`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, IntegerAttr
from xdsl.interfaces import HasFolderInterface
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, prop_def, result_def, var_operand_def
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.attributes import integer
from anyshape.dialects.dim import Dim, IntsAttr, dims_in, maximum, minimum, not_zero
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.constants import ConstantOp
from anyshape.dialects.relax.effects import FunctionalOp
from anyshape.dialects.relax.rules import Requirements, normalized_axis, with_distinct_unknowns
from anyshape.dialects.types import Dims, TensorType, awaits_rank, tensor_type

_VERIFIED: set[Hashable] = set()
"""The signatures of ops whose sizes have been found to fit. A model's layers repeat them."""
_MOST_VERIFIED = 4096


def syntax(properties: str = "") -> str:
    """`%a, %b properties : (A, B) -> R`"""
    return f"$inputs {properties} attr-dict `:` functional-type($inputs, $result)"


class TensorOp(FunctionalOp, HasFolderInterface):
    ARITY: ClassVar[int | None] = 1
    """How many operands it takes, or None for any number from one."""

    inputs = var_operand_def(TensorType)
    result = result_def(TensorType)

    def shape_rule(self, rules: Requirements, *inputs: TensorType) -> TensorType:
        """The result's type. What the operands must satisfy is told to `rules`."""
        raise NotImplementedError

    def define(self, result: TensorType, *inputs: te.Tensor) -> te.Tensor:
        """What the op computes. It may rely on all that its shape rule requires."""
        raise NotImplementedError

    def keeps_elements(self) -> bool:
        """Whether its result is its first operand, if the two have the same type."""
        return False

    @classmethod
    def variant(cls, name: str, **constants: object) -> type[Self]:
        """Defines the op `relax.name`, for families whose members differ only in constants."""
        annotations = dict.fromkeys(constants, ClassVar[object])
        members = {"name": f"relax.{name}", "__annotations__": annotations, **constants}
        return irdl_op_definition(type(f"{name.title()}Op", (cls,), members))  # pyright: ignore

    @classmethod
    def of(
        cls,
        inputs: Sequence[SSAValue],
        result: TensorType,
        **properties: Attribute | Sequence[int] | int | None,
    ) -> Self:
        """A property may be given as an integer or a list of them. None leaves it out."""
        attributes = {key: _attribute(item) for key, item in properties.items() if item is not None}
        return cls.create(operands=inputs, properties=attributes, result_types=[result])

    def signature(self) -> Hashable | None:
        """All that its shape rule and definition read. Another package's op may read anything."""
        if not self.name.startswith("relax."):
            return None
        operands = [value.type for value in self.operands]
        return type(self), self.results[0].type, *operands, *self.properties.items()

    def infer(self, rules: Requirements) -> TensorType:
        signature, known = self.signature(), rules.facts.consequences
        if (type := known.get(signature)) is None:
            required = len(rules.unproved)
            type = self._infer(rules)
            if signature is not None and len(rules.unproved) == required:
                known[signature] = type
        return type

    def _infer(self, rules: Requirements) -> TensorType:
        if self.ARITY is None and not self.inputs:
            raise VerifyException("takes one or more operands, not 0")
        if self.ARITY not in (None, len(self.inputs)):
            raise VerifyException(f"takes {self.ARITY} operands, not {len(self.inputs)}")
        # A kernel divides its indices without a check.
        for dim in dims_in(*self.properties.values()):
            for divisor in dim.divisors:
                rules.require(not_zero(divisor), f"{dim} divides by zero")
        return self.shape_rule(rules, *with_distinct_unknowns(map(tensor_type, self.inputs)))

    def require_sizes(self, rules: Requirements) -> None:
        inferred = self.infer(rules)
        rules.refine(
            self.result.type, inferred, f"the result is {inferred}, not {self.result.type}"
        )

    def stages(self) -> list[te.Tensor] | None:
        """The stages of its definition, for a look at their structure. None without a `define`."""
        if type(self).define is TensorOp.define:
            return None
        rules = Requirements()
        types = self.infer(rules), *with_distinct_unknowns(map(tensor_type, self.inputs))
        result, *given = (item.with_dims(map(rules.facts.resolve, item.shape)) for item in types)
        return te.stages_of([self.define(result, *map(te_operand, self.inputs, given))])

    def checks_values(self) -> bool:
        stages = self.stages()
        return stages is None or any(node.can_fail for stage in stages for node in stage.nodes)

    def fold(self) -> Sequence[SSAValue | Attribute] | None:
        if not (self.keeps_elements() and self.inputs[0].type == self.result.type):
            return None
        (operand,) = with_distinct_unknowns([self.result.type])
        # Two plain `?`s need not be the same size.
        if operand != self.result.type and operand != self.infer(Requirements()):
            return None
        return self.inputs[:1] if self.may_be_bypassed() else None

    def may_be_bypassed(self) -> bool:
        """Whether its readers may read its first operand instead, and it may then go."""
        # Here, because the context of an op is made of the dialect's other ops.
        from anyshape.dialects.relax.context import may_be_overwritten

        return self.is_pure() and not may_be_overwritten(self.inputs[0])

    def verify_(self) -> None:
        signature = self.signature()
        if signature not in _VERIFIED and not awaits_rank(self):
            self.require_sizes(Requirements())
            if len(_VERIFIED) >= _MOST_VERIFIED:
                _VERIFIED.clear()
            if signature is not None:
                _VERIFIED.add(signature)


class AxisOp(TensorOp):
    """An op that works along one axis. A negative one counts from the end."""

    axis = prop_def(IntegerAttr[I64])

    def axis_of(self, type: TensorType) -> int:
        return normalized_axis(self.axis.value.data, type.rank)


def te_operand(value: SSAValue, type: TensorType) -> te.Tensor:
    """A placeholder for `value`, or a literal if it is a constant of one element."""
    elements = value.owner.elements if isinstance(value.owner, ConstantOp) else None
    if elements is not None and elements.size == 1:
        return te.full(type, elements.item())
    return te.placeholder(type)


def _attribute(item: Attribute | Sequence[int] | int) -> Attribute:
    if isinstance(item, Attribute):
        return item
    return integer(item) if isinstance(item, int) else IntsAttr(tuple(item))


def same_dtype(*types: TensorType) -> DType:
    if any(type.dtype is not types[0].dtype for type in types):
        raise VerifyException(f"cannot mix {' and '.join(str(type.dtype) for type in types)}")
    return types[0].dtype


def broadcast_indices(shape: Dims, result: Dims, indices: Sequence[Dim]) -> list[Dim]:
    """Where an operand of `shape` is read for the element of `result` at `indices`.

    A size that may turn out to be 1 gives its index a stride of 0 or 1, decided at run time.
    """
    skipped = len(result) - len(shape)
    return [
        index if own == full else index * minimum(maximum(own - 1, 0), 1)
        for own, full, index in zip(shape, result[skipped:], indices[skipped:], strict=True)
    ]
