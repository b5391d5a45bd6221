"""A function without types: what the arguments of a call say of them, and its trace for those."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import StringAttr
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax
from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.dtypes import DType
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.arguments import kind_of, positional_names
from anyshape.frontend.python.operands import as_expr
from anyshape.frontend.python.program import (
    Program,
    add_parameter,
    bind_parameters,
    give_result,
    tracing,
)
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import Size
from anyshape.frontend.python.structures import nesting_of
from anyshape.frontend.python.symbolic import Symbolic
from anyshape.frontend.python.tensor import Tensor
from anyshape.frontend.python.trace import current
from anyshape.runtime.dlpack import REFUSALS, from_dlpack
from anyshape.runtime.errors import InputError

_LARGEST_SIZE = 2**63 - 1
_FLOAT, _NATURAL, _NEGATIVE = "float", "natural", "negative"


class Kind(NamedTuple):
    """What a trace knows of an array."""

    dtype: np.dtype[Any]
    rank: int


def plain_kind(x: Any) -> Hashable:
    """What a trace knows of an array or of a Python number that it leaves open. Otherwise None."""
    kind: type = type(x)  # pyright: ignore[reportUnknownVariableType]
    if kind is np.ndarray:
        return x.dtype, x.ndim
    if kind is int and abs(x) <= _LARGEST_SIZE:
        return _NATURAL if x >= 0 else _NEGATIVE
    return _FLOAT if kind is float else None


def _is_value(x: object) -> bool:
    """An object that equals only itself is none: it may change unseen, and leave a stale trace."""
    try:
        hash(x)
    except TypeError:
        return False
    if inspect.ismethod(x):
        return _is_value(x.__self__)
    if x is Ellipsis or type(x).__hash__ is not object.__hash__:
        return True
    return inspect.isroutine(x) or isinstance(x, type | np.ufunc | partial | Program)


class _Open(Symbolic):
    """A Python number that a trace leaves open."""

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        """`isinstance` asks for this when the type itself does not fit."""
        self._note_inspection()
        return type(self)


class _OpenFloat(_Open, Scalar): ...


class _OpenInt(_Open, Size): ...


class Call:
    """The arguments of one call, taken apart."""

    def __init__(self, signature: inspect.Signature, args: Any, kwargs: Mapping[str, Any]) -> None:
        self._signature, self._given = signature, (args, kwargs)
        if kwargs:
            # However an argument is passed, it is then in the same place.
            bound = self._bound()
            self._given = bound.args, dict(sorted(bound.kwargs.items()))
        self.nesting = nesting_of(self._given, keeps_lists=True)
        self.leaves = self.nesting.leaves(self._given)
        self.kinds = tuple(map(self._kind, range(len(self.leaves))))

    @property
    def numbers(self) -> list[int]:
        """The positions of the Python numbers, which a trace may leave open or take as they are."""
        return [i for i, kind in enumerate(self.kinds) if kind in (_FLOAT, _NATURAL, _NEGATIVE)]

    def values_of(self, positions: Collection[int]) -> Hashable:
        return tuple([(i, repr(self.leaves[i])) for i in positions])

    def inputs(self, constants: Collection[int]) -> list[int]:
        """The positions of the leaves that the compiled function takes."""
        arrays = (i for i, kind in enumerate(self.kinds) if isinstance(kind, Kind))
        return sorted({*arrays, *self.numbers}.difference(constants))

    def names(self) -> list[str]:
        """What the user calls each leaf, such as `x` or `params.w`. They differ."""
        self._bound()
        args, kwargs = self.nesting.fields
        positional = positional_names(self._signature, len(args.fields))
        pairs = zip((*positional, *kwargs.keys), (*args.fields, *kwargs.fields), strict=True)
        names: list[str] = []
        for path in (path for name, nesting in pairs for path in nesting.paths(name)):
            names.append(_unlike(path, names))
        return names

    def _bound(self) -> inspect.BoundArguments:
        try:
            return self._signature.bind(*self._given[0], **self._given[1])
        except TypeError as problem:
            raise InputError(f"{problem}; the function takes {self._signature}") from None

    def _kind(self, position: int) -> Hashable:
        """What a trace depends on. Whatever stands for an array is replaced by that array."""
        leaf = self.leaves[position]
        kind: type = type(leaf)  # pyright: ignore[reportUnknownVariableType]
        if isinstance(leaf, np.ndarray | np.number | np.bool_):
            return Kind(leaf.dtype, leaf.ndim)  # pyright: ignore
        if (number := plain_kind(leaf)) is not None:
            return number
        if hasattr(kind, "__dlpack__") or hasattr(kind, "__array__") or kind is list:
            try:
                array = from_dlpack(leaf) if hasattr(kind, "__dlpack__") else np.asarray(leaf)
            except (ValueError, *REFUSALS) as problem:
                raise InputError(f"{self.names()[position]} is no array: {problem}") from None
            self.leaves[position] = array
            return Kind(array.dtype, array.ndim)
        if not _is_value(leaf):
            raise InputError(
                f"{self.names()[position]} is {kind_of(leaf)}; pass arrays, numbers, values that"
                " never change, such as strings, and tuples, lists or dicts of those"
            )
        return kind, leaf


def _unlike(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def trace_call(
    new_program: Callable[[], Program],
    fn: Callable[..., Any],
    call: Call,
    constants: Collection[int],
) -> tuple[Program, list[int]]:
    """Traces `fn` with its Python numbers left open, but for those that it needs as constants.

    It starts with `constants`, and gives the positions of all of them.
    """
    while True:
        program, made_of = new_program(), dict[object, int]()
        try:
            with tracing(program):
                args, kwargs = call.nesting.filled(iter(_parameters(call, constants, made_of)))
                give_result(program, fn(*args, **kwargs), flattens=True)
            # Some uses go wrong without an error, as `k in {1, 2}` does.
            if made_of.keys().isdisjoint(program.trace.wanted_as_constants):
                return program, sorted(constants)
        except Exception:
            # Python fails in many ways on a number that it cannot see.
            if not made_of:
                raise
        wanted = [made_of[x] for x in program.trace.wanted_as_constants if x in made_of]
        constants = {*constants, *(wanted or made_of.values())}


def _parameters(call: Call, constants: Collection[int], made_of: dict[object, int]) -> list[Any]:
    """Gives what the function sees for each leaf. `made_of` gets each number's symbol or source."""
    leaves, names, symbols = list(call.leaves), call.names(), list[str]()

    def symbol(name: str) -> Dim:
        symbols.append(_unlike(name, symbols))
        return Symbol(symbols[-1]).dim

    for i in (inputs := call.inputs(constants)):
        kind, name = call.kinds[i], names[i]
        if not isinstance(kind, Kind):
            kind = Kind(np.dtype(np.float64 if kind == _FLOAT else np.int64), 0)
        try:
            sizes = [symbol(f"{name}_dim{axis}") for axis in range(kind.rank)]
            type = TensorType.of(sizes, DType.of(kind.dtype))
        except VerifyException as problem:
            raise InputError(f"{name}: {problem}") from None
        leaves[i] = Tensor.of(add_parameter(name, type))
        if isinstance(call.leaves[i], np.generic):
            made_of[leaves[i].source] = i
    bind_parameters(current())
    for i in (i for i in inputs if not isinstance(call.kinds[i], Kind)):
        if call.kinds[i] == _FLOAT:
            made_of[leaves[i].source] = i
            leaves[i] = _OpenFloat(as_expr(leaves[i]), is_weak=True)
            continue
        sign = 1 if call.kinds[i] == _NATURAL else -1
        size = _as_size(leaves[i], sign, symbol(names[i] if sign > 0 else f"minus_{names[i]}"))
        made_of[size.symbol] = i
        leaves[i] = _OpenInt(size * sign)
    return leaves


def _as_size(x: Tensor, sign: int, size: Dim) -> Dim:
    """Binds `size` to an integer of that sign, so that it serves wherever a shape's sizes do."""
    trace = current()
    vector = trace.reshape(x.use() if sign > 0 else -x.use(), [1])
    types: Sequence[relax.ShapeType] = [relax.ShapeType.of([trace.fresh()])]
    shape = trace.append(relax.CallPackedOp(relax.TENSOR_TO_SHAPE, [trace.ssa(vector)], types))
    shape.subject = StringAttr("the integer that was passed")
    trace.append(relax.MatchShapeOp(shape.outputs[0], relax.ShapeType.of([size])))
    return size
