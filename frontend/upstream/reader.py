"""Walks upstream ops, and keeps what each value has become.

A tensor becomes a `View`. A scalar becomes a `te` expression, inside a linalg body or outside one,
so that an `index` which is computed from sizes stays a size.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects import te
from anyshape.dialects.diagnostics import OpError, error_at
from anyshape.dialects.dim import UNKNOWN, Dim, at_most, equal, format_dims
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import ContradictionError
from anyshape.dialects.te import Expr
from anyshape.dialects.types import TensorType
from anyshape.frontend.upstream.literals import dtype_of, elements_of
from anyshape.library.accumulation import name_of
from anyshape.library.bodies import DEEPEST, Body, Code
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import as_condition, as_size, indicator
from anyshape.library.value import Value, scalar
from anyshape.library.views import ScopedCache, View

Item: TypeAlias = View | Expr
Converter: TypeAlias = Callable[["Reader", Operation], Item | Sequence[Item]]
_ConverterT = TypeVar("_ConverterT", bound=Converter)
_AttributeT = TypeVar("_AttributeT", bound=Attribute)

CONVERTERS: dict[str, Converter] = {}
_DEEPEST_INLINED = 8
"""A deeper scalar of a function is computed once, and not in each kernel that uses it."""


def converts(*names: str) -> Callable[[_ConverterT], _ConverterT]:
    def register(converter: _ConverterT) -> _ConverterT:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, builtin.TensorType)


def relax_type(type: Attribute) -> TensorType:
    """A scalar is a tensor of rank 0."""
    if isinstance(type, builtin.UnrankedTensorType | builtin.MemRefType | builtin.VectorType):
        raise VerifyException(f"{type} is not supported; use tensors of known rank and scalars")
    shape = type.get_shape() if isa(type, builtin.TensorType) else ()
    return TensorType.of([UNKNOWN if size < 0 else size for size in shape], dtype_of(type))


def optional(op: Operation, name: str, kind: type[_AttributeT]) -> _AttributeT | None:
    found = op.properties.get(name, op.attributes.get(name))
    if found is not None and not isinstance(found, kind):
        raise VerifyException(f"{name} cannot be {found}")
    return found


def setting(op: Operation, name: str, kind: type[_AttributeT]) -> _AttributeT:
    if (found := optional(op, name, kind)) is None:
        raise VerifyException(f"{name} is missing")
    return found


def integers(attribute: Attribute) -> list[int]:
    """One integer or a list of them, in any of the forms that upstream uses."""
    if isa(attribute, builtin.IntegerAttr):
        return [attribute.value.data]
    if isa(attribute, builtin.ArrayAttr):
        return [number for item in attribute for number in integers(item)]
    if isa(attribute, builtin.DenseArrayBase[builtin.IntegerType]):
        return list(attribute.get_values())
    if isa(attribute, builtin.DenseIntOrFPElementsAttr[builtin.IntegerType | builtin.IndexType]):
        return elements_of(attribute).tolist()
    raise VerifyException(f"expected integers, not {attribute}")


def integer(op: Operation, name: str) -> int:
    (number,) = integers(setting(op, name, Attribute))
    return number


@dataclass
class Reader:
    functions: Mapping[str, Operation]
    call: Callable[[Operation], str]
    """Has a function converted on its own, and gives its name."""
    inlined: list[Operation]
    """The functions that are being read, from the outermost."""
    stated: set[Operation] = field(default_factory=set[Operation])
    """The checks that are the program's own, and so keep their messages."""
    _body: Body | None = None
    _items: dict[SSAValue, Item] = field(default_factory=dict[SSAValue, Item])
    _values: ScopedCache[Value] = field(default_factory=ScopedCache[Value])

    @property
    def in_kernel(self) -> bool:
        return self._body is not None

    @property
    def body(self) -> Body:
        return self._body or Body()

    def item(self, value: SSAValue) -> Item:
        if value not in self._items:
            raise VerifyException(f"%{value.name_hint or '?'} is used before it is defined")
        return self._items[value]

    def tensor(self, value: SSAValue) -> View:
        if not isinstance(item := self.item(value), View):
            raise VerifyException(f"expected a tensor, not {value.type}")
        return item

    def scalar(self, value: SSAValue) -> Expr:
        if not isinstance(item := self.item(value), Expr):
            raise VerifyException(f"expected a scalar, not {value.type}")
        return item

    def value(self, item: Item) -> Value:
        """A tensor or a scalar as an operand of relax."""
        if isinstance(item, View):
            return item.value()
        if isinstance(item, te.Const):
            return scalar(item.value, item.dtype)
        if isinstance(item, te.Load) and not item.indices:
            return build.stand_ins[te.source_of(item)]
        if (size := as_size(item)) is not None:
            return Value.of_sizes(size)
        if (condition := as_condition(item)) is not None:
            return Value.of_sizes(indicator(build.facts, condition), DType.i1)
        stage = te.compute([], lambda: item)
        return self._values.get(item, lambda: build.compute(name_of(item), stage))

    def items(self, values: Iterable[Value], like: Sequence[SSAValue]) -> list[Item]:
        """The inverse of `value`, for the upstream values that they are `like`."""
        pairs = zip(map(View.of, values), like, strict=True)
        return [view if is_tensor(model) else view[()] for view, model in pairs]

    def size(self, x: Expr, what: str, signed: bool = False) -> Dim:
        """An integer as a size. One that depends on values gets a symbol at run time."""
        if (size := as_size(x)) is None:
            (size,) = self.value(x).dims(what, signed)
        if not signed:
            build.require(at_most(0, size), f"{what} is negative")
        return size

    def sizes(
        self, listed: Iterable[int], operands: Iterable[SSAValue], what: str, signed: bool = False
    ) -> tuple[Dim, ...]:
        """Fills in the dynamic entries of a list from the next `operands`."""
        given, sizes = iter(operands), list[Dim]()
        for number in listed:
            if number != builtin.DYNAMIC_INDEX:
                sizes.append(self.size(te.const(number, DType.i64), what, signed))
            elif (operand := next(given, None)) is None:
                raise VerifyException(f"no operand gives {what}")
            else:
                sizes.append(self.size(self.scalar(operand), what, signed))
        return tuple(sizes)

    def code(self, region: Region) -> Code:
        """A region of scalar ops, for the library to build wherever it needs them."""

        def run(body: Body, arguments: Sequence[Expr]) -> list[Expr]:
            with self.at(body):
                return list(map(self.scalar, self.block(region, arguments)))

        return run

    @contextmanager
    def at(self, body: Body) -> Generator[None]:
        outer, self._body = self._body, body
        try:
            yield
        finally:
            self._body = outer

    def run(self, region: Region, arguments: Sequence[Item]) -> list[Item]:
        return list(map(self.item, self.block(region, arguments)))

    def block(self, region: Region, arguments: Sequence[Item]) -> Sequence[SSAValue]:
        """Converts a region, and gives the operands of its terminator."""
        if not region.blocks:
            return []
        block, location = region.block, build.location
        self._bind(block, arguments)
        try:
            for op in block.ops:
                if op.has_trait(IsTerminator):
                    return op.operands
                self._convert(op)
        finally:
            build.location = location
        return []

    def _bind(self, block: Block, arguments: Sequence[Item]) -> None:
        if len(arguments) != len(block.args):
            raise VerifyException(
                f"its region takes {len(arguments)} values, not {len(block.args)}"
            )
        for argument, item in zip(block.args, arguments, strict=True):
            self._items[argument] = fitted(item, argument.type)

    def _convert(self, op: Operation) -> None:
        build.location = op.location
        with blamed(op):
            makes_tensors = any(map(is_tensor, op.results)) and op.name != "arith.constant"
            if self.in_kernel and makes_tensors:
                raise VerifyException("it cannot make a tensor inside the body of another op")
            if op.name not in CONVERTERS:
                raise VerifyException("it cannot stand here")
            converted = CONVERTERS[op.name](self, op)
            results = [converted] if isinstance(converted, View | Expr) else converted
            for result, item in zip(op.results, results, strict=True):
                self._items[result] = self._settled(fitted(item, result.type))
                if isinstance(item, View) and result.name_hint:
                    item.name(result.name_hint)

    def _settled(self, item: Item) -> Item:
        """Stores a scalar that is too deep or too costly to be inlined into its readers."""
        if isinstance(item, View):
            return item
        if item.depth > DEEPEST:
            return self.body.stored(item)
        if self.in_kernel:
            return item
        is_costly = any(node.can_fail or isinstance(node, te.Binder) for node in item.walk())
        is_deep = item.depth > _DEEPEST_INLINED and as_condition(item) is None
        return self.body.stored(item) if is_costly or is_deep else item


def fitted(item: Item, type: Attribute) -> Item:
    """`item`, once it is sure to have an upstream type."""
    wanted = relax_type(type)
    is_view = isinstance(item, View)
    shape = item.shape if is_view else ()
    found = f"{item.dtype}{format_dims(shape)}" if is_view else item.dtype
    reason = f"{found} does not have the type {type}"
    is_alike = is_view == isinstance(type, builtin.TensorType) and len(shape) == wanted.rank
    if not is_alike or item.dtype is not wanted.dtype:
        raise VerifyException(reason)
    for size, declared in zip(shape, wanted.shape, strict=True):
        if declared not in (UNKNOWN, size):
            build.require(equal(size, declared), reason)
    return item


@contextmanager
def blamed(op: Operation) -> Generator[None]:
    """Places an error at `op`. A contradiction may be left to the calls that take its branch."""
    try:
        yield
    except OpError:
        raise
    except ContradictionError as error:
        raise OpError(op, str(error)) from None
    except VerifyException as error:
        raise error_at(op, str(error)) from None
    except (ValueError, IndexError):
        # Converters unpack operands, results and regions, which no definition has counted.
        raise error_at(op, "its operands, attributes and results do not fit together") from None
