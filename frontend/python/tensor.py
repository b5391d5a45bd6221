"""The user's handle on a tensor of the function that is being traced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, SSAValue

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, format_dims
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.relax.calls import SPACES
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.arguments import fields_of
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.methods import ArrayLike
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.symbolic import OPERATIONS
from anyshape.frontend.python.trace import Trace, current
from anyshape.library.value import Value
from anyshape.runtime.arrays import has_masked_elements
from anyshape.runtime.artifact import FileSlice

Axes: TypeAlias = int | Sequence[int]


class Tensor(ArrayLike):
    """A value with a symbolic shape. It has NumPy's operators, and is never changed."""

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value, self.ssa = trace, value, trace.ssa(value)
        self.is_inlined = False
        self.is_named = self.ssa.owner is trace.function.block
        """Whether its `name` comes from the user."""
        self.bound_to: Buffer | None = None

    @staticmethod
    def of(value: Value | SSAValue, trace: Trace | None = None) -> Tensor:
        """The one handle on `value`."""
        trace = trace or current()
        value = value if isinstance(value, Value) else trace.value(value)
        handle = trace.handles.get(trace.ssa(value))
        if not isinstance(handle, Tensor):
            handle = trace.handles[trace.ssa(value)] = Tensor(trace, value)
        return handle

    @property
    def name(self) -> str:
        return self.ssa.name_hint or ""

    @property
    def array(self) -> NDArray[Any] | None:
        """Its elements, if it is a constant."""
        return self.value.array if isinstance(self.ssa.owner, relax.ConstantOp) else None

    @property
    def buffer(self) -> Buffer | None:
        """The buffer that it is bound to, if any. `te.bind` and `te.unbind` change it."""
        return self.bound_to

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def dims(self) -> tuple[Dim, ...]:
        if self.type.dims is None:
            raise error(f"the rank of {self.name} is not known; give it one with ops.match_shape")
        return self.type.dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype.numpy

    @property
    def at(self) -> Any:
        """Makes changed copies, as in `x.at[index].set(value)`, `.add`, `.min` and `.max`."""
        return OPERATIONS["at"](self)

    def __repr__(self) -> str:
        dims = self.type.dims
        return f"{self.name}: {self.type.dtype}{'[*]' if dims is None else format_dims(dims)}"

    def use(self) -> Value:
        """Its value, as the operand of an op that is about to be emitted."""
        if self.trace is not current():
            maker = self.trace.function.symbol
            raise error(f"{self.name} belongs to the function {maker}; pass it as an argument")
        owner = self.ssa.owner
        block = owner if isinstance(owner, Block) else owner.parent
        if not any(scope.block is block for scope in self.trace.scopes):
            raise error(f"{self.name} was made in a branch or a loop; return it from there")
        return self.value

    @cached_property
    def source(self) -> Source:
        return Source(self, self.type.dtype)

    def sizes(self, rank: int) -> list[Dim] | None:
        is_known = self.value.sizes is not None and self.type.dtype.kind in "iu"
        return self.use().dims("the sizes") if is_known and self.ndim == rank else None

    def read_sizes(self, rank: int, what: str, signed: bool) -> list[Dim] | None:
        if self.type.dtype.kind not in "iu" or self.ndim != rank:
            return None
        with at_users_line():
            return self.sizes(rank) or self.use().dims(f"{what}, {self.name},", signed)

    def _compared(self, name: str, other: object) -> Any:
        """Compares elements while tracing, and afterwards identity, so that `in` works on lists."""
        if self.trace.is_finished:
            return (self is other) == (name == "equal")
        is_list = fields_of(other) is not None
        return OPERATIONS[name](self, other) if is_list else super()._compared(name, other)

    def _description(self) -> str:
        return f"the value of the tensor {self.name}"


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


class Buffer:
    """Memory that its tensors fill one after another. It is as large as the largest of them.

    `memory` is "global", "shared" or "local". On a CPU all three are main memory.
    """

    def __init__(self, memory: str = "global") -> None:
        if memory not in SPACES:
            raise error(f"there is no memory called {memory!r}; use one of {', '.join(SPACES)}")
        self.memory = memory
        self.tensors = Tensors()
        """In the order in which they were made."""

    def __repr__(self) -> str:
        return f"<{self.memory} buffer of {', '.join(x.name for x in self.tensors) or 'nothing'}>"


@dataclass(frozen=True, eq=False)
class Source:
    """What a load reads until `compute` gives it a placeholder."""

    tensor: Tensor
    dtype: DType

    def __str__(self) -> str:
        return self.tensor.name


def held_tensors(trace: Trace) -> list[Tensor]:
    """Those that the user has been given, in program order."""
    handles = (trace.handles.get(value) for value in trace.values())
    return [handle for handle in handles if isinstance(handle, Tensor)]


def constant_tensor(array: NDArray[Any], name: str = "") -> Tensor:
    if has_masked_elements(array):
        raise error("this array has masked elements; give them values with .filled()")
    with at_users_line():
        value = Value.of(np.array(array, as_dtype(array.dtype).numpy, order="C"))
    value.hint = name
    return Tensor.of(value)


def file_tensor(
    data: FileSlice, stamp: str, shape: Sequence[int], dtype: DTypeSpec, name: str
) -> Tensor:
    """A constant that stays in its file, which must keep its `stamp` until it is compiled."""
    current().files.add((data.path, stamp))
    with at_users_line():
        type = TensorType.of(shape, as_dtype(dtype))
        return Tensor.of(Value(type, constant=relax.FileAttr(data), hint=name))
