"""The builder as other packages use it: it checks its arguments, and its errors have a place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.ir import OpResult, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import relax, te
from anyshape.dialects.diagnostics import place_of
from anyshape.dialects.dim import UNKNOWN, Dim, DimSpec, at_most
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.names import stem_of
from anyshape.dialects.relax.context import established_by
from anyshape.dialects.types import as_shape
from anyshape.library import blocks, control
from anyshape.library.arguments import checked
from anyshape.library.builder import Builder, build
from anyshape.library.checks import must_hold
from anyshape.library.emitter import Scope
from anyshape.library.properties import properties_for, tensor_op
from anyshape.library.value import ACTIVE, Operand, Value
from anyshape.runtime.errors import CompileError
from anyshape.transforms.kernel_library import KernelLibrary

Values: TypeAlias = "Value | Sequence[Value]"


class OpBuilder(Builder):
    """Is active inside `with`, where a `Value`'s operators and the tensor functions use it.

    A rule that is broken there leaves the block as a `CompileError` at the current location.
    """

    def __init__(self, at: InsertPoint, kernels: KernelLibrary) -> None:
        super().__init__(at, kernels)
        self._activation = ExitStack()

    def __enter__(self) -> Self:
        outer = ACTIVE.get(None)
        # A constant gets an op of its own under each builder that uses it.
        for scope in outer.scopes if isinstance(outer, Builder) else ():
            for value in scope.emitted:
                self._activation.callback(setattr, value, "ssa", value.ssa)
                value.ssa = None
        self._activation.enter_context(self.active())
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        for value in self.scope.emitted:
            value.ssa = None
        self._activation.close()
        if isinstance(error, VerifyException):
            where = place_of(self.location, with_folder=True)
            message = f"{where}: {error}" if where else str(error)
            raise CompileError(message).with_traceback(traceback) from None

    cast, reshape = checked(Builder.cast), checked(Builder.reshape)
    slice, require = checked(Builder.slice), checked(Builder.require)

    def locate(self, file: str, line: int, column: int = 1) -> None:
        """Sets the location of the ops that follow, which errors name, at run time too."""
        self.location = FileLineColLoc(StringAttr(str(file)), IntAttr(line), IntAttr(column))

    def create(
        self, kind: type[relax.TensorOp] | str, /, *operands: Value | SSAValue, **properties: Any
    ) -> Value:
        """Builds a tensor op from its class or its name, and infers the type of its result.

        A property is an attribute or a plain value, as in `axes=[0], keepdims=True`.
        """
        op = tensor_op(kind)
        return self.apply(op, *operands, **properties_for(op, properties))

    def apply(self, kind: type[relax.TensorOp], *inputs: Value | SSAValue, **given: Any) -> Value:
        return super().apply(kind, *map(self.value, inputs), **given)

    def tensor(self, value: Value | SSAValue) -> te.Tensor:
        """`value` for a `te` expression to read."""
        return super().tensor(self.value(value))

    def elementwise(self, name: str, *operands: Operand | SSAValue | str) -> Value:
        """Builds `relax.name`. A number or a size takes the element type of the tensors.

        Without a tensor, they are f32 if one is a float, and otherwise i64.
        """
        if name not in relax.ELEMENTWISE:
            known = ", ".join(sorted(relax.ELEMENTWISE))
            raise VerifyException(f"there is no elementwise op {name!r}; there are {known}")
        given = [self._operand(x) for x in operands]
        tensors = [x for x in given[name == "select" :] if isinstance(x, Value)]
        if not tensors and any(isinstance(x, float) for x in given):
            return self.elementwise(name, *(constant(x) if type(x) is float else x for x in given))
        dtype = tensors[-1].dtype if tensors else DType.i64
        for number in (x for x in given if isinstance(x, int | float)):
            must_hold(dtype, number)
        return super().elementwise(name, *given)

    def value(self, ssa: SSAValue | Value) -> Value:
        """Wraps a tensor that is already in the IR."""
        if isinstance(ssa, Value):
            return ssa
        if not isinstance(ssa, SSAValue):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise VerifyException(f"expected a tensor, not {ssa!r}; make one with ir.constant")
        value = super().value(ssa)
        # Two `?` are unrelated, so they get numbers before any shape rule sees them.
        return self.match(value, value.shape) if UNKNOWN in (value.type.dims or ()) else value

    @checked
    def match(self, x: Value, dims: Iterable[DimSpec]) -> Value:
        """`x` with the shape `dims`. New symbols are bound, and the rest is checked."""
        type = self.numbered(x.type.with_dims(dims))
        op = relax.MatchShapeOp(self.ssa(x), type)
        op.verify_()
        for condition in established_by(self.append(op)):
            self.rules.require(condition, f"{x.type} does not match {type}")
        return self.value(op.result)

    @checked
    def hint(self, value: Value, name: str) -> Value:
        """Suggests a name for `value` in the printed IR, unless it has one. Gives `value`."""
        if value.ssa is None:
            value.hint = value.hint or stem_of(name)
        elif isinstance(value.ssa, OpResult) and not value.ssa.name_hint:
            self.name(value.ssa, stem_of(name))
        return value

    @checked
    def call(self, callee: relax.FuncOp, *arguments: Value) -> list[Value]:
        """Calls a finished function of the same module."""
        if not isinstance(callee.block.last_op, relax.ReturnOp):
            raise VerifyException(f"@{callee.symbol} has no results yet, so it cannot be called")
        operands = [self.ssa(x) for x in arguments]
        return self._listed(self.append(self.new_call(callee, operands)).outputs)

    @checked
    def if_else(
        self, condition: Value, then: Callable[[], Values], otherwise: Callable[[], Values]
    ) -> list[Value]:
        """Builds both branches, of which a call runs one. They give the same element types."""
        truth, branches = self.ssa(control.truth_of(condition)), list[Scope]()
        dtypes = set[tuple[DType, ...]]()
        for branch in (then, otherwise):
            with self.nested():
                results = self._listed(branch())
                self.append(relax.YieldOp([self.ssa(x) for x in results]))
                branches.append(self.scope)
            dtypes.add(tuple(x.dtype for x in results))
        if len(dtypes) > 1:
            raise VerifyException("the branches give different numbers or types of results")
        return [self.value(result) for result in blocks.if_else(truth, *branches)]

    @checked
    def for_loop(self, count: DimSpec, body: Callable[..., Values], *state: Value) -> list[Value]:
        """Replaces `state` by `body(index, *state)`, `count` times. The index is a `Dim`."""

        def iterate(index: Dim, before: list[Value]) -> tuple[list[Value], list[Value]]:
            return self._next_state(before, body(index, *before)), []

        return control.loop(Dim.of(count), self._listed(state), iterate, has_rows=False)[0]

    @checked
    def while_loop(
        self, condition: Callable[..., Value], body: Callable[..., Values], *state: Value
    ) -> list[Value]:
        """Replaces `state` by `body(*state)` as long as `condition(*state)` is true."""

        def tested(state: Sequence[Value]) -> list[SSAValue]:
            truth = control.truth_of(self.value(condition(*state)))
            return [self.ssa(x) for x in (truth, *state)]

        def iterate(arguments: Sequence[SSAValue]) -> list[SSAValue]:
            before = self._listed(arguments)
            return tested(self._next_state(before, body(*before)))

        first = self._listed(state)
        last = blocks.while_loop([x.type for x in first], iterate, lambda: tested(first))
        return self._listed(last)

    def _next_state(self, before: Sequence[Value], results: Values) -> list[Value]:
        after = self._listed(results)
        if [(x.dtype, len(x.shape)) for x in before] != [(x.dtype, len(x.shape)) for x in after]:
            old, new = (", ".join(str(x.type) for x in state) for state in (before, after))
            raise VerifyException(f"the loop is given {old}, but its body gives {new}")
        return after

    def _listed(self, values: Any) -> list[Value]:
        many: Sequence[Any] = values if isinstance(values, Sequence) else [values]  # pyright: ignore[reportUnknownVariableType]
        return [self.value(x) for x in many]

    def _operand(self, x: Any) -> Operand:
        if isinstance(x, np.generic):
            return x.item()  # pyright: ignore[reportUnknownVariableType]
        if isinstance(x, str | Dim):
            return Dim.of(x)
        return x if isinstance(x, int | float) else self.value(x)


def constant(elements: ArrayLike, dtype: DTypeSpec | None = None) -> Value:
    """A copy of `elements` as a tensor. Python's floats become f32 unless `dtype` is given."""
    try:
        array = np.asarray(elements)
    except ValueError:
        raise VerifyException("the rows of a constant must have one length") from None
    is_default = array.dtype == np.float64 and not isinstance(elements, np.ndarray | np.generic)
    if dtype is None:
        dtype = DType.f32 if is_default else array.dtype
    dtype = DType.of(dtype)
    with np.errstate(all="ignore"):
        converted = np.array(array, dtype.numpy, order="C")
    if not (dtype.is_float or np.array_equal(converted, array)):
        raise VerifyException(f"{array[converted != array][0]} is not a value of {dtype}")
    return Value.of(converted)


def compute(shape: Iterable[DimSpec], element: Callable[..., te.Expr], name: str = "") -> Value:
    """The tensor whose element at `[i, j, ...]` is `element(i, j, ...)`.

    It reads tensors through the builder's `tensor`. Each read is proved in range, or checked.
    """
    dims = as_shape(shape)
    for size in dims:
        build.require(at_most(0, size), f"the size {size} is negative")

    def expression(*at: Dim) -> te.Expr:
        if not isinstance(x := element(*at), te.Expr):  # pyright: ignore[reportUnnecessaryIsInstance]
            raise VerifyException(
                f"an element is a te expression, not {x!r}; make one with te.const or te.Index"
            )
        return x

    return build.compute(name or "compute", te.compute(dims, expression), checked=True)
