"""A tensor of the function that is being traced."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xdsl.ir import Attribute, SSAValue

from anyshape.dialects import relax, te
from anyshape.dialects.dim import Dim, Facts, format_dims, product
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType, tensor_type
from anyshape.frontend.python.arguments import fields_of
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.sizes import Size, size_of
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import Symbolic
from anyshape.frontend.python.trace import current
from anyshape.runtime.arrays import has_masked_elements

if TYPE_CHECKING:
    from anyshape.frontend.python.buffers import Buffer
    from anyshape.frontend.python.manipulation import Axes


class Tensor(Symbolic):
    """An SSA value with a symbolic shape. It has NumPy's operators, and is never changed."""

    def __init__(
        self,
        value: SSAValue,
        *,
        stage: te.Tensor | None = None,
        operands: Mapping[te.Tensor, Tensor] | None = None,
        array: NDArray[Any] | None = None,
    ) -> None:
        self.value = value
        self.stage = stage
        """The stage over placeholders that defines it, if `te.compute` made it."""
        self.operands = dict(operands or {})
        """The tensor that each of the stage's placeholders stands for."""
        self.array = array
        """Its elements, if it is a constant."""
        self.is_inlined = False
        self.trace = current()
        self.trace.tensors[value] = self
        self._scope = self.trace.scope
        self.facts = self.trace.facts.copy() if stage else Facts()
        """What was known of sizes where its stage was made."""

    @property
    def name(self) -> str:
        return self.value.name_hint or ""

    @property
    def buffer(self) -> Buffer | None:
        """The buffer that it is bound to, if any. `te.bind` and `te.unbind` change it."""
        return self.trace.buffers.get(self.value)

    @property
    def type(self) -> TensorType:
        return tensor_type(self.value)

    @property
    def dims(self) -> tuple[Dim, ...]:
        """`shape` in the compiler's terms."""
        if self.type.dims is None:
            raise error(f"the rank of {self.name} is not known; give it one with ops.match_shape")
        return self.type.dims

    @property
    def shape(self) -> tuple[Size | int, ...]:
        return tuple(size_of(dim, self.trace) for dim in self.dims)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype.numpy

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Size | int:
        return size_of(product(self.dims), self.trace)

    @property
    def T(self) -> Tensor:
        """All axes in reverse."""
        return apply(relax.TransposeOp, self, axes=range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """The last two axes exchanged."""
        if self.ndim < 2:
            raise error(f"{self} has no two axes to exchange")
        return apply(
            relax.TransposeOp, self, axes=[*range(self.ndim - 2), self.ndim - 1, self.ndim - 2]
        )

    # The functions behind these methods make tensors, so they are imported late.

    def astype(self, dtype: DTypeLike) -> Tensor:
        from anyshape.frontend.python.elementwise import astype

        return astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        from anyshape.frontend.python.manipulation import reshape

        return reshape(self, shape[0] if len(shape) == 1 else shape)

    def sum(
        self, axis: Axes | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
    ) -> Tensor:
        return _reductions().sum(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return _reductions().mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return _reductions().max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
        return _reductions().min(self, axis, keepdims=keepdims)

    def __getitem__(self, key: Any) -> Any:
        """NumPy's indexing. Inside `te.compute`, an index for every axis reads one element."""
        from anyshape.frontend.python.indexing import index

        return index(self, key)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise error("a tensor cannot be changed; make a new one with ops.where or te.compute")

    def __len__(self) -> int:
        if not self.dims:
            raise error(f"{self} has no axes, and so no length")
        if self.dims[0].constant is None:
            Size(self.dims[0])._refuse("`len` or `for`", "use .shape[0], and ops.fori_loop")
        return self.dims[0].offset

    def __iter__(self) -> Iterator[Any]:
        return iter([self[position] for position in range(len(self))])

    def __eq__(self, other: object) -> Any:
        """Elementwise while tracing. Afterwards it is identity, so that `in` works on lists."""
        return self is other if self.trace.is_finished else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self is not other if self.trace.is_finished else super().__ne__(other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        dims = self.type.dims
        return f"{self.name}: {self.type.dtype}{'[*]' if dims is None else format_dims(dims)}"

    def position(self, axis: int, index: Dim) -> Dim:
        """`index` from the start of the axis. A negative constant counts from its end."""
        size = self.dims[axis]
        at = index + size if (index.constant or 0) < 0 else index
        if None not in (at.constant, size.constant) and not 0 <= at.offset < size.offset:
            raise error(f"the index {index} is out of bounds for axis {axis} of {self}")
        return at

    def use(self) -> SSAValue:
        """Its value, as the operand of an op that is about to be emitted."""
        if self.trace is not current():
            owner = self.trace.function.symbol
            raise error(f"{self.name} belongs to the function {owner}; pass it as an argument")
        if not any(scope is self._scope for scope in self.trace.scopes):
            raise error(f"{self.name} was made in a branch or a loop; return it from there")
        return self.value

    @cached_property
    def source(self) -> Source:
        return Source(self, self.type.dtype)

    def _compares_with(self, other: object) -> bool:
        return fields_of(other) is not None or super()._compares_with(other)

    def _description(self) -> str:
        return f"the value of the tensor {self.name}"


def _reductions() -> Any:
    from anyshape.frontend.python import reductions

    return reductions


class Tensors(tuple[Tensor, ...]):
    """A tuple that compares by identity, since `==` on a tensor is an op while tracing."""

    def __contains__(self, item: object) -> bool:
        return self.count(item) > 0

    def count(self, value: object, /) -> int:
        return sum(x is value for x in self)

    def index(self, value: object, /, *bounds: Any) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        return [x is value for x in self].index(True, *bounds)

    def __eq__(self, other: object) -> bool:
        items = fields_of(other)
        return items is not None and list(map(id, self)) == list(map(id, items))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()


@dataclass(frozen=True, eq=False)
class Source:
    """What a load reads until `compute` gives it a placeholder."""

    tensor: Tensor
    dtype: DType

    def __str__(self) -> str:
        return self.tensor.name


def apply(
    kind: type[relax.TensorOp],
    *inputs: Tensor,
    declared: TensorType | None = None,
    **properties: Attribute | Sequence[int] | int | None,
) -> Tensor:
    """Emits a tensor op. `declared` says what its shape rule cannot know, as for a cast."""
    trace, values = current(), [x.use() for x in inputs]
    for x in inputs:
        _ = x.dims  # Refuses an unknown rank.
    draft = kind.of(values, declared or TensorType.of(None, DType.f32), **properties)
    try:
        with at_users_line():
            type = draft.infer(trace.rules())
    finally:
        draft.erase()
    return Tensor(trace.emit(kind.of(values, type, **properties)).result)


def constant_tensor(array: NDArray[Any], name: str | None = None) -> Tensor:
    if has_masked_elements(array):
        raise error("this array has masked elements; give them values with .filled()")
    own = np.array(array, as_dtype(array.dtype).numpy, order="C")
    own.flags.writeable = False
    with at_users_line():
        op = relax.ConstantOp.of(own)
    return Tensor(current().emit(op, name).result, array=own)
