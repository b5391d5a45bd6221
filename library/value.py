"""A tensor of the function that is being built.

Small integer tensors are evaluated at once, with a `Dim` for each element. That is how a chain of
shape, gather and concat becomes the target of a reshape. Nothing is emitted for such a tensor, or
for a constant, until an op needs it at run time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Condition, Dim, DimSpec
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.relax import TensorType
from anyshape.runtime.errors import CompileError

Array: TypeAlias = NDArray[Any]

MOST_EVALUATED = 256
"""The most elements that a tensor of sizes may have."""
BEYOND_ANY_SIZE = 2**62


@dataclass(frozen=True)
class Exact:
    """A size that has been through a float or a narrow integer, which may have changed it."""

    numerator: Dim
    denominator: int = 1
    provided: tuple[Condition, ...] = ()
    """What it takes for nothing to have been rounded or wrapped."""
    is_natural: bool = False
    """Whether it is a float that no rounding can have made negative."""
    origin: int | None = None
    """Numbers the computation. Two of one expression may round differently."""


@dataclass(frozen=True)
class Unread:
    """An element that only the run gives, named by where it first appears."""

    source: Value
    position: int


Element: TypeAlias = Dim | Exact | Unread


Operand: TypeAlias = "Value | Dim | float"
"""A number or a size takes the element type of the tensors beside it."""


class _Emitter(Protocol):
    """What a value needs of the builder."""

    def elementwise(self, name: str, *operands: Operand) -> Value: ...

    def apply(self, kind: type[relax.TensorOp], *inputs: Value) -> Value: ...

    def read(self, x: Value, what: str, signed: bool) -> list[Dim]: ...


ACTIVE: ContextVar[_Emitter] = ContextVar("builder")


def active_builder() -> _Emitter:
    builder = ACTIVE.get(None)
    if builder is None:
        raise CompileError("no builder is active; do this inside the `with` block of one")
    return builder


def _binary(name: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: active_builder().elementwise(name, self, other)


def _reflected(name: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: active_builder().elementwise(name, other, self)


@dataclass(eq=False)
class Value:
    """Its operators are relax's elementwise ops, which promote no type. `==` is identity."""

    type: TensorType
    sizes: Array | None = None
    """The elements as `Dim`s, if it is a small integer or boolean tensor that is known."""
    constant: relax.BytesAttr | relax.FileAttr | None = None
    ssa: SSAValue | None = None
    hint: str = ""
    partly: Array | None = None
    """The `Element`s of a small tensor that is computed at run time, if something is known."""
    unrounded: Value | None = None
    """The f32 tensor of which this 16-bit one is only a cast. Ops read that one instead."""

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")

    # NumPy would otherwise apply `array * value` to each element.
    __array_ufunc__ = None

    def __matmul__(self, other: Value) -> Value:
        if not isinstance(other, Value):  # pyright: ignore[reportUnnecessaryIsInstance]
            return NotImplemented
        return active_builder().apply(relax.MatmulOp, self, other)

    def __invert__(self) -> Value:
        return active_builder().elementwise("not", self)

    def __repr__(self) -> str:
        return f"<Value of {self.type}>"

    def __neg__(self) -> Value:
        return active_builder().elementwise("neg", self)

    @staticmethod
    def of(array: Array) -> Value:
        data, type = relax.ConstantOp.value_and_type(array)
        value = Value(type, constant=data)
        if not value.dtype.is_float and array.size <= MOST_EVALUATED:
            value.sizes = dims_array(array.ravel().tolist()).reshape(array.shape)
        return value

    @staticmethod
    def of_sizes(sizes: Array | Dim, dtype: DType = DType.i64) -> Value:
        array = dims_array([sizes]).reshape(()) if isinstance(sizes, Dim) else sizes
        if (numbers := fixed(array.ravel().tolist())) is not None:
            try:
                return Value.of(np.array(numbers, dtype.numpy).reshape(array.shape))
            except OverflowError:
                raise VerifyException(f"{max(numbers, key=abs)} does not fit {dtype}") from None
        return Value(TensorType.of(array.shape, dtype), array)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def array(self) -> Array | None:
        """The elements of a constant that is not left in a file."""
        if not isinstance(self.constant, relax.BytesAttr):
            return None
        return np.frombuffer(self.constant.data, self.dtype.numpy).reshape(fixed(self.shape) or ())

    @property
    def is_fixed(self) -> bool:
        """Whether it holds integers that are the same at every call."""
        return not self.dtype.is_float and isinstance(self.constant, relax.BytesAttr)

    @property
    def is_opaque(self) -> bool:
        """Whether it has no evaluated elements."""
        return self.sizes is None and self.partly is None

    @property
    def is_known(self) -> bool:
        """Whether each element follows from sizes and constants."""
        if self.partly is None:
            return self.sizes is not None or self.is_fixed
        return not any(isinstance(element, Unread) for element in self.partly.flat)

    def dims(self, what: str, signed: bool = True) -> list[Dim]:
        """The elements in row-major order. Those that only the run gives get new symbols.

        Such an element is the difference of two symbols, and is clamped to `BEYOND_ANY_SIZE`. If
        it is not `signed` it is one symbol, and a negative one is an input error.
        """
        if self.dtype.is_float:
            raise VerifyException(f"{what} must be integers, not {self.dtype}")
        if self.sizes is not None:
            return self.sizes.ravel().tolist()
        if (array := self.array) is not None:
            return [Dim.of(n) for n in array.ravel().tolist()]
        if self.type.count.constant is None:
            raise VerifyException(f"{what} must have a fixed number of elements")
        return active_builder().read(self, what, signed)

    def integers(self, what: str) -> list[int]:
        if not self.is_fixed:
            raise VerifyException(f"{what} must be constant integers")
        return [dim.offset for dim in self.dims(what)]


def fixed(dims: Sequence[Dim]) -> list[int] | None:
    return None if any(dim.constant is None for dim in dims) else [dim.offset for dim in dims]


def dims_array(dims: Iterable[DimSpec]) -> Array:
    return np.fromiter(map(Dim.of, dims), object)


def vector(dims: Iterable[DimSpec]) -> Value:
    return Value.of_sizes(dims_array(dims))


def flag(is_set: object) -> Attribute | None:
    return UnitAttr() if is_set else None


def scalar(number: float, dtype: DTypeSpec) -> Value:
    return Value.of(np.array(number, DType.of(dtype).numpy))
