"""Serial kernels: statements on variables that run in order, traced into one `te.serial`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, ceil_div, format_dims
from anyshape.dialects.dtypes import DType, DTypeSpec
from anyshape.dialects.te import statements
from anyshape.dialects.te.lookups import checked_index
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.arguments import integer, kind_of
from anyshape.frontend.python.computed_indices import closed
from anyshape.frontend.python.creation import asarray
from anyshape.frontend.python.elements import is_one_index, looked_up, position_of
from anyshape.frontend.python.errors import at_users_line, error
from anyshape.frontend.python.keys import items_of
from anyshape.frontend.python.methods import ArrayLike
from anyshape.frontend.python.operands import Operand, as_expr, dtype_of, is_per_element
from anyshape.frontend.python.scalars import Scalar
from anyshape.frontend.python.sizes import Size, as_dim, is_size
from anyshape.frontend.python.specs import as_dtype
from anyshape.frontend.python.stages import PlainAxes, completed
from anyshape.frontend.python.structures import nesting_of
from anyshape.frontend.python.tensor import Source, Tensor
from anyshape.frontend.python.trace import active_trace, current, in_compute, new_axis
from anyshape.library.bodies import lazily
from anyshape.library.index_arithmetic import FALSE, TRUE

_P = ParamSpec("_P")


class SerialKernel:
    """The routine that is being written, and the user's expressions that read its variables.

    An expression is evaluated where it is used, so that a `te.select` can guard its reads. But it
    must have the value that it had where it was written. So before anything changes what it reads,
    it is put in a scalar of its own, which goes again if nothing reads that.
    """

    def __init__(self, name: str) -> None:
        self.trace, self.routine = current(), te.Routine(name)
        self.axes: dict[Axis, Dim] = {}
        """The routine's index for each of the user's whose loop is open."""
        self.parallel_loops = 0
        self.else_condition: te.Expr | None = None
        """Whether to run a `te.otherwise`, if one may come next."""
        self._blocks: list[list[weakref.ref[Scalar]]] = [[]]
        self._snapshots: set[statements.Variable] = set()
        self._placeholders: dict[object, te.Tensor] = {}

    def watch(self, scalar: Scalar) -> None:
        self._blocks[-1].append(weakref.ref(scalar))

    def operand(self, x: Tensor) -> te.Tensor:
        if x.source not in self._placeholders:
            self._placeholders[x.source] = self.trace.operand(x.use())
        x.use()
        return self._placeholders[x.source]

    def lowered(self, expr: te.Expr) -> te.Expr:
        """The user's expression, in the routine's indices and operands."""
        variables: dict[object, statements.Variable] = {}

        def over_placeholder(load: te.Load) -> te.Expr:
            if isinstance(source := load.source, Source):
                return te.Load(self.operand(source.tensor), load.indices)
            assert isinstance(source, statements.Variable)
            stand_in = self._placeholders.setdefault(source, te.placeholder(source.type))
            variables[stand_in] = source
            return te.Load(stand_in, load.indices)

        expr = completed(expr, self.axes).rewrite(self.trace.facts.resolve, over_placeholder)
        expr = PlainAxes(set()).expand(expr, self.axes, {})
        return expr.rewrite(on_load=lambda x: te.Load(variables.get(x.source, x.source), x.indices))

    def held(self, expr: te.Expr) -> te.Expr:
        """Evaluates the user's expression here, and gives the read of a scalar that keeps it."""
        scalar = self.routine.scalar("held", self.lowered(expr))
        self._snapshots.add(scalar.variable)
        return scalar.value

    def store(self, target: statements.Variable, at: list[te.Expr], value: te.Expr) -> None:
        statement = statements.Store(target, tuple(map(self.lowered, at)), self.lowered(value))
        self.before_change(target)
        self.routine.add(statement)

    def before_change(self, changed: statements.Variable | None = None) -> None:
        """Takes snapshots of the expressions that read one variable, or any."""
        self.else_condition = None
        for scalar in self._scalars():
            read = scalar.variables - self._snapshots
            is_stale = bool(read) if changed is None else changed in read
            if is_stale and closed(scalar.expr).axes <= self.axes.keys():
                scalar.expr = self.held(scalar.expr)

    @contextmanager
    def block(self) -> Generator[None]:
        """The inside of a loop or a branch. What is computed there stays there."""
        self._blocks.append([])
        yield
        for scalar in self._scalars():
            scalar.has_expired = bool(scalar.expr.axes or scalar.expr.loads)
        self._blocks.pop()
        self.else_condition = None

    def finish(self, results: list[Any]) -> list[Tensor]:
        """Emits the call, and gives a tensor for each variable or element."""
        arrays = list(map(self._as_array, results))
        if not arrays:
            raise error("a serial kernel returns one or more variables or elements")
        self.routine.drop_unread(self._snapshots)
        values = self.trace.run(self.routine, checked=True)
        return [Tensor.of(values[self.routine.arrays.index(array)]) for array in arrays]

    def _as_array(self, result: Any) -> statements.Variable:
        if isinstance(result, Tensor) and result.ndim:
            result = variable(result)
        if isinstance(result, Variable) and result.ndim:
            return result.stored
        expr = as_expr(result.value if isinstance(result, Variable) else result)
        array = self.routine.array("result", TensorType.of([], expr.dtype)).variable
        self.store(array, [], expr)
        return array

    def _scalars(self) -> Iterator[Scalar]:
        """Those of the innermost block. The others got their snapshots when it was entered."""
        return (x for reference in list(self._blocks[-1]) if (x := reference()) is not None)


class Variable(ArrayLike):
    """A tensor that a serial kernel changes: `y[i] = ...`, or for a scalar `total.value = ...`."""

    def __init__(self, kernel: SerialKernel, stored: statements.Variable) -> None:
        self.trace, self._kernel, self._stored = kernel.trace, kernel, stored
        self._parallel_loops = kernel.parallel_loops

    @property
    def stored(self) -> statements.Variable:
        if self._kernel is not current().serial:
            raise error("a te.variable stays in its kernel; return it from there to get a tensor")
        return self._stored

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self._stored.type.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._stored.dtype.numpy

    @property
    def value(self) -> Scalar:
        """What a scalar holds here. Assign to it to change that."""
        return self[()]

    @value.setter
    def value(self, value: Operand) -> None:
        self[()] = value

    @at_users_line()
    def __getitem__(self, key: Any) -> Scalar:
        stored = self.stored
        return Scalar(looked_up(self, self._indices(key), lambda at, _: stored[tuple(at)]))

    @at_users_line()
    def __setitem__(self, key: Any, value: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        stored, kernel = self.stored, self._kernel
        if not self.ndim and kernel.parallel_loops > self._parallel_loops:
            raise error("a parallel loop can change only the scalars that are made inside it")
        if dtype_of(value).is_float and not stored.dtype.is_float:
            raise error(
                f"{self!r} cannot hold a float; start it as one, such as 0.0, or use astype"
            )
        positions = (position_of(self, axis, i) for axis, i in enumerate(self._indices(key)))
        at = [
            te.Index(position) if isinstance(position, Dim) else checked_index(position, size)
            for position, size in zip(positions, self.dims, strict=True)
        ]
        kernel.store(stored, at, as_expr(value, stored.dtype))

    def __repr__(self) -> str:
        how = "y[i]" if self.ndim else ".value"
        return f"a te.variable of {self._stored.dtype}{format_dims(self.dims)}, read as {how},"

    def _description(self) -> str:
        return repr(self)

    def _indices(self, key: Any) -> list[Any]:
        items = items_of(key)
        if len(items) != self.ndim or not all(map(is_one_index, items)):
            raise error(f"{self!r} takes one integer for each axis, not {items}")
        return items


def serial(fn: Callable[_P, Any], /) -> Callable[_P, Any]:
    """Makes a kernel of a function that changes `te.variable`s in `te.loop`s and returns them.

    Calling it while tracing gives a tensor for each variable or element that it returns. Inside
    it, tensors are read as in `te.compute`, and ops on whole tensors run once, ahead of it. Every
    read and store is checked. One such function may call another, as part of the same kernel.
    """
    if not callable(fn):
        raise error(f"te.serial decorates a function, not {kind_of(fn)}")
    name: str = getattr(fn, "__name__", "")

    @wraps(fn)
    @at_users_line()
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        trace = current()
        if trace.serial is not None:
            return fn(*args, **kwargs)
        if in_compute():
            raise error("a serial kernel works on whole tensors, so te.compute cannot call one")
        trace.serial = kernel = SerialKernel(
            name if name.isascii() and name.isalpha() else "serial"
        )
        trace.open_computes += 1
        try:
            nesting = nesting_of(result := fn(*args, **kwargs))
            return nesting.filled(iter(kernel.finish(nesting.leaves(result))))
        finally:
            trace.serial = None
            trace.open_computes -= 1

    return call


def _open_kernel(name: str) -> SerialKernel:
    trace = active_trace()
    if trace is None or trace.serial is None:
        raise error(f"te.{name} belongs in a function that is decorated with @te.serial")
    return trace.serial


@at_users_line()
def variable(init: Any, /, dtype: DTypeSpec | None = None) -> Variable:
    """Storage that starts as a number, an element or a copy of a tensor, such as `ops.zeros(n)`."""
    kernel, target = _open_kernel("variable"), None if dtype is None else as_dtype(dtype)
    if not is_per_element(init) and not isinstance(init, Scalar | Size | int | float):
        init = asarray(init, dtype)
    kernel.else_condition = None
    if not (isinstance(init, Tensor) and init.ndim):
        start = kernel.lowered(as_expr(init, target))
        return Variable(kernel, kernel.routine.scalar("var", start).variable)
    if kernel.parallel_loops:
        raise error("an array is made outside a parallel loop, with a row for each iteration")
    return Variable(kernel, kernel.routine.copy("var", kernel.operand(init)).variable)


@contextmanager
def loop(
    start: Operand, stop: Operand | None = None, step: int = 1, /, *, parallel: bool = False
) -> Generator[Any]:
    """`with te.loop(n) as i:` runs its block for each `i` of that `range`.

    The bounds may be computed, and are read once. `parallel` promises that no iteration touches an
    element that another stores, so that threads may share them.
    """
    kernel = _open_kernel("loop")
    bounds = [0, start] if stop is None else [start, stop]
    for bound in bounds:
        if not is_one_index(bound) or dtype_of(bound).kind not in "iu":
            raise error(f"a loop's bounds are single integers, not {bound!r}")
    if (step := integer(step, "the step")) == 0:
        raise error("the step cannot be 0")
    kernel.before_change()
    is_plain = all(is_size(x) and as_expr(x) is closed(as_expr(x)) for x in bounds)
    if is_plain or (parallel and not any(map(is_per_element, bounds))):
        yield from _over_sizes(kernel, as_dim(bounds[0]), as_dim(bounds[1]), step, parallel)
    elif parallel:
        raise error("the bounds of a parallel loop cannot be computed inside the kernel")
    else:
        first, last = (kernel.held(as_expr(bound, DType.i64)) for bound in bounds)
        counter = kernel.routine.scalar("counter", first)
        ordered = (counter.value, last) if step > 0 else (last, counter.value)
        with kernel.routine.as_long_as(te.call("lt", *ordered)), kernel.block():
            yield Scalar(counter.value)
            counter.value += step


def _over_sizes(
    kernel: SerialKernel, first: Dim, last: Dim, step: int, parallel: bool
) -> Iterator[Size]:
    axis, count = new_axis("i"), ceil_div(last - first if step > 0 else first - last, abs(step))
    kernel.trace.extents[axis] = count
    extent = kernel.lowered(te.Index(count))
    assert isinstance(extent, te.Index)
    opened = kernel.routine.parallel if parallel else kernel.routine.loop
    with opened(extent.value) as (index,), kernel.block():
        kernel.axes[axis] = index
        kernel.parallel_loops += parallel
        yield Size(first + axis.dim * step)
        kernel.parallel_loops -= parallel
        del kernel.axes[axis]


@contextmanager
def loop_while(condition: Callable[[], Operand], /) -> Generator[None]:
    """`with te.loop_while(lambda: i.value < n):` repeats its block for as long as that holds.

    In the condition, `&` and `|` evaluate their right side only if it matters.
    """
    kernel = _open_kernel("loop_while")
    if not callable(condition):
        raise error("te.loop_while takes a function, such as `lambda: i.value < n`")
    kernel.before_change()
    with kernel.block(), kernel.routine.as_long_as(kernel.lowered(_truth(condition()))):
        yield


@contextmanager
def when(condition: Operand, /) -> Generator[None]:
    """`with te.when(x[i] > 0):` runs its block if that holds. `&` and `|` short-circuit."""
    kernel = _open_kernel("when")
    holds = kernel.held(_truth(condition))
    yield from _branch(kernel, holds)
    kernel.else_condition = te.call("not", holds)


@contextmanager
def otherwise() -> Generator[None]:
    """`with te.otherwise():` runs its block if the `te.when` just before it did not."""
    kernel = _open_kernel("otherwise")
    if kernel.else_condition is None:
        raise error("te.otherwise comes directly after the block of a te.when")
    yield from _branch(kernel, kernel.else_condition)


def _branch(kernel: SerialKernel, condition: te.Expr) -> Iterator[None]:
    kernel.before_change()
    with kernel.routine.only_if(condition), kernel.block():
        yield


def _truth(condition: Any) -> te.Expr:
    def short_circuited(truth: te.Expr) -> te.Expr:
        match truth:
            case te.Call("and" | "or" as joint, (left, right)):
                first, second = short_circuited(left), short_circuited(right)
                return (
                    lazily(first, second, FALSE) if joint == "and" else lazily(first, TRUE, second)
                )
            case _:
                return truth

    if dtype_of(condition) is not DType.i1:
        raise error(f"a condition is one boolean, not {condition!r}; compare it with something")
    return short_circuited(as_expr(condition))
