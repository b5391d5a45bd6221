"""Questions about a tensor. They change nothing, and may be asked after the trace has ended."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from xdsl.ir import Operation, SSAValue

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Axis, Dim, equal, format_dims
from anyshape.dialects.te import isl
from anyshape.dialects.te.reductions import Reduction, swept_axes
from anyshape.frontend.python.arguments import kind_of
from anyshape.frontend.python.bodies import definition, has_body, inlined_body
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import Size, SizeLike, as_dim, readable, size_of
from anyshape.frontend.python.tensor import Tensor, Tensors


class Kind(StrEnum):
    PLACEHOLDER = auto()
    """A parameter, or a value that a loop carries."""
    CONSTANT = auto()
    COMPUTE = auto()
    """Made by `te.compute` or a built-in op."""
    CALL = auto()
    """A result of another function, a branch or a loop."""
    EXTERN = auto()
    VIEW = auto()
    """The elements of a preceding tensor, where they are."""
    SHARER = auto()
    """Computed into a buffer that another tensor had before it."""


@dataclass(frozen=True, eq=False)
class Store:
    """`target[indices] = value`"""

    target: Tensor
    indices: tuple[Size, ...]
    value: Scalar

    def __str__(self) -> str:
        return f"{self.target.name}{format_dims(self.indices)} = {self.value}"


def traced(x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise error(f"expected a traced tensor, not {kind_of(x)}")
    return x


def kind(x: Tensor) -> Kind:
    value = traced(x).ssa
    while isinstance(value.owner, relax.TupleGetOp):
        value = value.owner.value
    match op := value.owner:
        case relax.ConstantOp():
            return Kind.CONSTANT
        case relax.ReshapeOp() | relax.MatchShapeOp():
            return Kind.VIEW
        case relax.CallDpsOp() if op.into is not None:
            return Kind.SHARER
        case relax.CallDpsOp():
            return Kind.COMPUTE if op.kernel else Kind.EXTERN
        case relax.CallPackedOp():
            return Kind.EXTERN
        case relax.TensorOp():
            return Kind.COMPUTE
        case _:
            return Kind.CALL if isinstance(op, Operation) else Kind.PLACEHOLDER


def dependencies(x: Tensor, transitive: bool = False) -> Tensors:
    """The tensors that `x` reads, or all that it follows from, in program order."""
    trace, found = traced(x).trace, set[SSAValue]()
    stack = _read_by(x.ssa)
    while stack:
        if (value := stack.pop()) not in found:
            found.add(value)
            # A tuple is not a tensor, so look through it.
            stack += _read_by(value) if transitive or not _is_tensor(value) else []
    ordered = (value for value in trace.values() if value in found and _is_tensor(value))
    return Tensors(Tensor.of(value, trace) for value in ordered)


def _is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, relax.TensorType)


def _read_by(value: SSAValue) -> list[SSAValue]:
    op = value.owner
    if isinstance(op, relax.CallDpsOp):
        return list(op.args)
    inside = op.walk() if isinstance(op, Operation) else ()
    operands = (operand for inner in inside for operand in inner.operands)
    return [item for item in operands if not op.is_ancestor(item.owner)]


def uses(x: Tensor, other: Tensor) -> bool:
    """Whether `x` reads `other` directly."""
    return traced(other) in dependencies(x)


def same_shape(a: Tensor, b: Tensor) -> bool:
    """Whether the shapes are provably equal at all sizes."""
    if traced(a).trace is not traced(b).trace:
        raise error(f"{a.name} and {b.name} belong to different functions")
    pairs = zip(a.dims, b.dims, strict=False)
    return a.ndim == b.ndim and all(a.trace.facts.proves(equal(x, y)) for x, y in pairs)


def reduction_of(x: Tensor) -> Reduction | None:
    return Reduction.of(definition(x)) if has_body(traced(x)) else None


def reduction_kind(x: Tensor) -> str | None:
    """One of "sum", "prod", "max", "min", "all" or "any", if the whole body is such a reduction."""
    reduction = reduction_of(x)
    return reduction.reducer if reduction else None


def required_reduction(x: Tensor) -> Reduction:
    reduction = reduction_of(x)
    if reduction is None:
        raise error(f"{x.name} is not a reduction")
    return reduction


def initial_value(x: Tensor) -> Scalar:
    """What a reduction gives over an empty axis."""
    return Scalar(required_reduction(x).start)


def _axes(x: Tensor, reduce_axes: bool) -> list[tuple[Axis, Dim]]:
    own = definition(x).axes if has_body(traced(x)) else [Axis(f"i{i}") for i in range(x.ndim)]
    swept = swept_axes(definition(x)) if reduce_axes and has_body(x) else []
    return [*zip(own, x.dims, strict=True), *swept]


def domain(x: Tensor, reduce_axes: bool = True) -> dict[str, Size | int]:
    """The extent of each index of `x`, and then, unless left out, of each that it reduces over."""
    return {readable(axis): size_of(extent) for axis, extent in _axes(x, reduce_axes)}


def isl_domain(x: Tensor, reduce_axes: bool = True) -> str:
    """`domain` as an ISL set. An extent that is not affine is a parameter, as `m_n_extent`."""
    with at_users_line():
        return isl.isl_domain(traced(x).name, _axes(x, reduce_axes))


def body_at(x: Tensor, *indices: SizeLike) -> Scalar:
    """The expression for one element. Inside `te.compute`, it recomputes that element in place."""
    if len(indices) != traced(x).ndim:
        raise error(f"{x} takes {x.ndim} indices, not {len(indices)}")
    at = [x.position(axis, as_dim(index, "an index")) for axis, index in enumerate(indices)]
    return Scalar(inlined_body(x, at))


def as_store(x: Tensor) -> Store:
    """The statement that its loop nest runs for each element."""
    stage = definition(traced(x))
    assert stage.body is not None
    return store_to(x, stage, stage.body)


def store_to(x: Tensor, stage: te.Tensor, value: te.Expr) -> Store:
    return Store(x, tuple(Size(axis.dim) for axis in stage.axes), Scalar(value))
