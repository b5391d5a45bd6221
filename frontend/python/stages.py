"""From a scalar expression to a call of a `te.func` of one stage."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, count

from xdsl.ir import SSAValue

from anyshape.dialects import te
from anyshape.dialects.dim import Axis, Dim, DimsAttr, symbols_in
from anyshape.dialects.names import survives_parsing
from anyshape.dialects.te.inline import Inliner
from anyshape.dialects.te.syntax import MAX_DEPTH
from anyshape.dialects.types import TensorType
from anyshape.frontend.python.computed_indices import closed
from anyshape.frontend.python.errors import error, users_variable
from anyshape.frontend.python.sizes import readable, require_bound
from anyshape.frontend.python.tensor import Source, Tensor
from anyshape.frontend.python.trace import current


def emit_stage(dims: Sequence[Dim], axes: Sequence[Axis], body: te.Expr, name: str) -> Tensor:
    """The tensor whose element at `axes` is `body`. `check-bounds` sees to its reads."""
    trace, body = current(), completed(body, axes)
    if not all(isinstance(load.source, Source) for load in body.loads):
        raise error("te.compute cannot read a te.variable; fill another variable in a te.loop")
    stage, arguments = _stage(dims, axes, body, name)
    call = trace.append(trace.kernels.call_as_written(arguments, stage), name)
    for op in trace.kernels.functions[call.kernel or ""].walk():
        op.location = call.location
    return Tensor.of(call.outputs[0])


def completed(expr: te.Expr, axes: Iterable[Axis]) -> te.Expr:
    """Binds the computed indices of `expr`, and makes sure that only `axes` are left free."""
    expr = closed(expr)
    if stray := sorted(map(readable, expr.axes - set(axes))):
        raise error(
            f"the index {stray[0]} has no value here; a reduce axis needs a reduction around it,"
            f" as in te.sum(..., axis={stray[0]}), and any other stays in its own te.compute or"
            " te.loop"
        )
    if expr.depth > MAX_DEPTH:
        raise error(f"the expression nests deeper than {MAX_DEPTH}; split it into several computes")
    require_bound(dim for node in expr.walk() for dim in node.dims)
    return expr


def _stage(
    dims: Sequence[Dim], axes: Sequence[Axis], body: te.Expr, name: str
) -> tuple[te.Tensor, dict[te.Tensor, SSAValue]]:
    """The stage over placeholders and plainly named axes, and what each placeholder stands for."""
    # Sizes that are known to be equal get one spelling, since a te.func knows no facts.
    resolve = current().facts.resolve
    placeholders: dict[Tensor, te.Tensor] = {}

    def over_placeholder(load: te.Load) -> te.Expr:
        assert isinstance(load.source, Source)
        tensor = load.source.tensor
        if tensor not in placeholders:
            type = tensor.type.with_dims(map(resolve, tensor.dims))
            placeholders[tensor] = te.placeholder(type, _parameter_name(tensor))
        return te.Load(placeholders[tensor], load.indices)

    body = body.rewrite(resolve, over_placeholder)
    type = TensorType.of(map(resolve, dims), body.dtype)
    inside = DimsAttr.of(dim for node in body.walk() for dim in node.dims)
    symbols = symbols_in(type, inside, *(item.type for item in placeholders.values()))
    taken = {symbol.name for symbol in symbols if not isinstance(symbol, Axis)}
    plain: list[Axis] = []
    for axis in axes:
        plain.append(_plain(axis, taken))
        taken.add(plain[-1].name)
    numbered = te.Tensor(type, name, tuple(axes), body)
    body = PlainAxes(taken).element(numbered, tuple(axis.dim for axis in plain))
    stage = te.Tensor(type, name, tuple(plain), body)
    return stage, {item: current().ssa(x.use()) for x, item in placeholders.items()}


def _parameter_name(x: Tensor) -> str:
    """What the kernel calls `x`, and so what a failed check of its bounds does."""
    name = x.name if x.is_named else users_variable(x)
    return name if name and survives_parsing(name) else "tensor"


def _plain(axis: Axis, taken: Collection[str]) -> Axis:
    """The name that the user gave `axis`, or one like it that hides no other."""
    hint = axis.name.partition("#")[0]
    names = chain([hint], (f"{hint.rstrip('0123456789')}{number}" for number in count()))
    return Axis(next(name for name in names if name not in taken))


class PlainAxes(Inliner):
    """Gives the axis of each reduction and lookup its plain name."""

    def __init__(self, taken: set[str]) -> None:
        super().__init__()
        self.taken = taken

    def axis_for(self, node: te.Binder, extent: Dim, values: Mapping[Axis, Dim]) -> Axis:
        around = {axis.name for dim in values.values() for axis in dim.axes}
        return _plain(node.axis, self.taken | around)
