"""The types of `relax` values. `te` and the host levels use them too."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

from xdsl.ir import Attribute, Data, Operation, OpResult, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dim import Dim, DimParser, DimSpec, HasDims, format_dims, map_dims, product
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.interning import cached_property
from anyshape.runtime.abi import MAX_RANK

Dims: TypeAlias = tuple[Dim, ...]

MAX_FIELDS = 10_000


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise VerifyException(f"the rank {rank} is above the limit of {MAX_RANK}")


def _parse_dims(parser: AttrParser) -> Dims | None:
    if parser.parse_optional_punctuation("*"):
        return None
    return DimParser(parser).dims(allow_unknown=True)


def _format(dims: Dims | None) -> str:
    return "*" if dims is None else format_dims(dims)


def as_shape(dims: Iterable[DimSpec]) -> Dims:
    if isinstance(dims, (str, int, Dim)):
        raise VerifyException(f'a shape is a list of sizes, such as ["n", 4], not {dims!r}')
    return tuple(map(Dim.of, dims))


def _as_dims(dims: Iterable[DimSpec] | None) -> Dims | None:
    return None if dims is None else as_shape(dims)


class Shaped(TypeAttribute, HasDims):
    """A tensor or a shape: a type with dimensions, unless even their number is unknown."""

    @property
    def dims(self) -> Dims | None:
        raise NotImplementedError

    def with_dims(self, dims: Iterable[DimSpec] | None) -> Shaped:
        raise NotImplementedError

    @cached_property
    def shape(self) -> Dims:
        """The dimensions, for code that cannot go on without a rank."""
        if self.dims is None:
            raise VerifyException(f"{self} has no known rank; give it one with relax.match_shape")
        return self.dims

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_fixed(self) -> bool:
        """Whether its rank is known, and every size is a number."""
        return self.dims is not None and all(dim.constant is not None for dim in self.dims)

    def map_dims(self, change: Callable[[Dim], Dim]) -> Shaped:
        dims = self.dims and tuple(map(change, self.dims))
        return self if dims == self.dims else self.with_dims(dims)

    def verify(self) -> None:
        check_rank(len(self.dims or ()))
        for dim in self.dims or ():
            if dim.constant is not None and dim.constant < 0:
                raise VerifyException(f"the size {dim} is negative")


@irdl_attr_definition
class TensorType(Data[tuple[Dims | None, DType]], Shaped):
    """`!relax.tensor<[n, m * 2], f32>`, or `!relax.tensor<*, f32>`. A scalar has rank 0."""

    name = "relax.tensor"

    @staticmethod
    def of(dims: Iterable[DimSpec] | None, dtype: DTypeSpec) -> TensorType:
        """As in `TensorType.of(["n * 2", 4], "f32")`. None is an unknown rank."""
        return _tensor_type(_as_dims(dims), DType.of(dtype))

    @cached_property
    def dims(self) -> Dims | None:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.data[0]

    @cached_property
    def dtype(self) -> DType:
        return self.data[1]

    @cached_property
    def count(self) -> Dim:
        return product(self.shape)

    @cached_property
    def nbytes(self) -> Dim:
        return self.count * self.dtype.size

    def with_dims(self, dims: Iterable[DimSpec] | None) -> TensorType:
        return _tensor_type(_as_dims(dims), self.dtype)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Dims | None, DType]:
        with parser.in_angle_brackets():
            dims = _parse_dims(parser)
            parser.parse_punctuation(",")
            return dims, DType.parse(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{_format(self.dims)}, {self.dtype}>")

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(self.data)

    def __reduce__(self) -> tuple[object, ...]:
        """A hash does not hold in another process."""
        return _tensor_type, self.data

    def __str__(self) -> str:
        """Without a `Printer`, because shape rules word their errors ahead of need."""
        return self._text

    @cached_property
    def _text(self) -> str:
        return f"!{self.name}<{_format(self.dims)}, {self.dtype}>"


@lru_cache(4096)
def _tensor_type(dims: Dims | None, dtype: DType) -> TensorType:
    """A model has few types, and each is slow to make."""
    return TensorType((dims, dtype))


@irdl_attr_definition
class ShapeType(Data[Dims | None], Shaped):
    """`!relax.shape<[n, m]>`: a list of sizes as a value."""

    name = "relax.shape"

    @staticmethod
    def of(dims: Iterable[DimSpec] | None) -> ShapeType:
        return ShapeType(_as_dims(dims))

    @property
    def dims(self) -> Dims | None:
        return self.data

    def with_dims(self, dims: Iterable[DimSpec] | None) -> ShapeType:
        return ShapeType.of(dims)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Dims | None:
        with parser.in_angle_brackets():
            return _parse_dims(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{_format(self.dims)}>")


class _Container(Data[tuple[Attribute, ...]], TypeAttribute, HasDims):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Attribute, ...]:
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parser.parse_type))

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_list(self.data, printer.print_attribute)

    def map_dims(self, change: Callable[[Dim], Dim]) -> _Container:
        return self.new(tuple(map_dims(item, change) for item in self.data))

    def verify(self) -> None:
        for item in self.data:
            if not isinstance(item, Shaped | TupleType):
                raise VerifyException(f"!{self.name} holds tensors, shapes and tuples, not {item}")
        if self.size > MAX_FIELDS:
            raise VerifyException(f"!{self.name} has more than {MAX_FIELDS:,} fields in all")

    @cached_property
    def size(self) -> int:
        """Its fields at every depth. An alias lets a short text double that on each line."""
        return sum(1 + (item.size if isinstance(item, _Container) else 0) for item in self.data)


@irdl_attr_definition
class TupleType(_Container):
    """`!relax.tuple<A, B>`."""

    name = "relax.tuple"


@irdl_attr_definition
class RefType(_Container):
    """`!relax.ref<A>`: a mutable cell."""

    name = "relax.ref"

    @property
    def content(self) -> Attribute:
        return self.data[0]

    def verify(self) -> None:
        if len(self.data) != 1:
            raise VerifyException("a reference holds one value")
        super().verify()


def leaves(types: Sequence[Attribute]) -> list[Attribute]:
    """`types` with each tuple replaced by its fields. A cell of one becomes a cell for each."""
    flat: list[Attribute] = []
    for item in types:
        if isinstance(item, RefType):
            flat += [RefType((leaf,)) for leaf in leaves(item.data)]
        else:
            flat += leaves(item.data) if isinstance(item, TupleType) else [item]
    return flat


def awaits_rank(op: Operation) -> bool:
    """Whether `op` reads another op's `*` result. `infer-shapes` fills that in, and checks `op`."""
    results = (value.type for value in op.operands if isinstance(value, OpResult))
    if not any(isinstance(type, Shaped) and type.dims is None for type in results):
        return False
    holder = op.parent_op()
    while holder is not None and "lowered" not in holder.attributes:
        holder = holder.parent_op()
    return holder is None


def tensor_type(value: SSAValue) -> TensorType:
    if not isinstance(value.type, TensorType):
        raise VerifyException(f"expected a tensor, not {value.type}")
    return value.type


def shaped_type(value: SSAValue) -> Shaped:
    if not isinstance(value.type, Shaped):
        raise VerifyException(f"expected a tensor or a shape, not {value.type}")
    return value.type
