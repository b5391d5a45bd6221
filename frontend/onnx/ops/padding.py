"""Ops that put a filler around or among elements. Each is an index expression, so it fuses."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.utils.exceptions import VerifyException

from anyshape.dialects import te
from anyshape.dialects.dim import Dim, at_most, equal, format_dims, maximum, minimum
from anyshape.dialects.dtypes import DType
from anyshape.dialects.relax.rules import normalized_axis
from anyshape.dialects.te import call
from anyshape.frontend.onnx.arguments import choice
from anyshape.frontend.onnx.node import Node, converts
from anyshape.library.axes import per_axis
from anyshape.library.builder import build
from anyshape.library.checks import one_number, require_shape
from anyshape.library.value import Value, fixed, vector


def _reflected(index: Dim, size: Dim) -> Dim:
    distance = maximum(index, -index)
    return minimum(distance, 2 * size - 2 - distance)


_MODES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "edge": lambda index, size: minimum(maximum(index, 0), size - 1),
    "reflect": _reflected,
    "wrap": lambda index, size: index % maximum(size, 1),
}
"""Which element of a long enough axis stands at an index, inside it or outside."""


@converts("Pad", since=2)
def _pad(node: Node) -> Value:
    given = node.inputs[0]
    mode = choice(node, "mode", ("constant", *_MODES), "constant")
    befores, afters = _pads(node, len(given.shape))
    if all(pad == 0 for pad in (*befores, *afters)):
        return given
    x = build.tensor(given)
    shape = [sum(parts, Dim.of(0)) for parts in zip(befores, x.shape, afters, strict=True)]
    for size in shape:
        build.require(at_most(0, size), f"the pads crop more than {format_dims(x.shape)} has")
    if not all(value.is_known for value in (node.optional(1), node.optional(3)) if value):
        # Nothing can be proved of these sums, and their product would have hundreds of terms.
        shape = build.named(shape)
    if mode == "constant":
        element = _with_constant(node, x, befores, afters)
    else:
        element = _with_own_elements(node, mode, x, befores, afters)
    return build.compute("pad", te.compute(shape, element))


def _pads(node: Node, rank: int) -> list[list[Dim]]:
    """What goes before each axis, and what goes after it. A negative pad crops."""
    pads = node.list_input("pads", 1) or vector([])
    axes = node.optional(3) or vector(range(rank))
    count, reason = axes.type.count, f"each axis needs two pads, but there are {pads.type.count}"
    build.require(equal(pads.type.count, 2 * count), reason)
    pads = build.reshape(pads, [2 * count])
    halves = (build.window(pads, 0, start, count) for start in (Dim.of(0), count))
    return [per_axis(rank, axes, half) for half in halves]


def _with_constant(
    node: Node, x: te.Tensor, befores: list[Dim], afters: list[Dim]
) -> Callable[..., te.Expr]:
    number = node.attributes.get("value", 0)
    if x.dtype.is_float or number == 0:
        filler = te.const(number, x.dtype)
    else:
        filler = te.cast(te.const(number, DType.f32), x.dtype)
    if (given := node.optional(2)) is not None and given.type.count != 0:
        filler = te.cast(build.element(given, "the constant value"), x.dtype)

    def element(*at: Dim) -> te.Expr:
        inside = [index - before for index, before in zip(at, befores, strict=True)]
        value = x[inside]
        for axis, index in reversed(list(enumerate(inside))):
            if afters[axis].interval()[1] > 0:
                value = te.When(at_most(index + 1, x.shape[axis]), value, filler)
            if befores[axis].interval()[1] > 0:
                value = te.When(at_most(0, index), value, filler)
        return value

    return element


def _with_own_elements(
    node: Node, mode: str, x: te.Tensor, befores: list[Dim], afters: list[Dim]
) -> Callable[..., te.Expr]:
    """Crops first, and then repeats what is left."""
    stands_at = _MODES[mode]
    is_plain = [maximum(*pads).interval()[1] <= 0 for pads in zip(befores, afters, strict=True)]
    parts: list[Dim] = []
    for before, size, after in zip(befores, x.shape, afters, strict=True):
        left = maximum(minimum(before, 0) + size + minimum(after, 0), 0)
        needed = maximum(before, after, 0) + 1 if mode == "reflect" else 1
        shortfall = maximum(minimum(before + size + after, needed - left), 0)
        parts += maximum(before, 0), maximum(-before, 0), left, shortfall
    if fixed([*befores, *afters]) is None:
        parts = build.named(parts)
    added, cropped, kept, shortfalls = (parts[start::4] for start in range(4))
    reason = f"there is too little in {format_dims(x.shape)} to pad with"
    for shortfall in shortfalls:
        build.require(at_most(shortfall, 0), reason)

    def element(*at: Dim) -> te.Expr:
        offsets = [index - start for index, start in zip(at, added, strict=True)]
        *row, column = (
            cropped[axis] + (offset if is_plain[axis] else stands_at(offset, kept[axis]))
            for axis, offset in enumerate(offsets)
        )
        anywhere, inside = x[*row, column], x[*row, cropped[-1] + offsets[-1]]
        if is_plain[-1]:
            return inside
        # The inside of a row is read as a run.
        value = te.When(at_most(offsets[-1] + 1, kept[-1]), inside, anywhere)
        return te.When(at_most(0, offsets[-1]), value, anywhere)

    return element


@converts("Trilu", since=14)
def _trilu(node: Node) -> Value:
    x, given = build.tensor(node.inputs[0]), node.optional(1)
    if len(x.shape) < 2:
        raise VerifyException(f"{x.type} is not a matrix, or a batch of them")
    limit = te.cast(build.element(given, "k"), DType.i64) if given else 0

    def element(*at: Dim) -> te.Expr:
        diagonal = te.Index(at[-1] - at[-2])
        sides = (limit, diagonal) if node.attributes.get("upper", 1) else (diagonal, limit)
        return call("select", call("le", *sides), x[at], 0)

    return build.compute("triangle", te.compute(x.shape, element))


@converts("OneHot", since=9)
def _one_hot(node: Node) -> Value:
    (listed, count, pair) = node.inputs
    axis = normalized_axis(node.attributes.get("axis", -1), len(listed.shape) + 1)
    require_shape("values", pair, [2])
    depth = _depth(node, count)
    indices, values = build.tensor(listed), build.tensor(pair)

    def element(*at: Dim) -> te.Expr:
        index = te.cast(indices[*at[:axis], *at[axis + 1 :]], DType.i64)
        is_hot = call("eq", index, te.Index(at[axis]))
        if node.opset >= 11 and indices.dtype.kind != "u":
            is_hot = call("or", is_hot, call("eq", index, te.Index(at[axis] - depth)))
        return call("select", is_hot, values[1], values[0])

    shape = (*indices.shape[:axis], depth, *indices.shape[axis:])
    return build.compute("one_hot", te.compute(shape, element))


def _depth(node: Node, count: Value) -> Dim:
    """It may be given as a float."""
    if count.dtype.is_float and (array := count.array) is not None and array.size == 1:
        if not 0 <= (number := float(array.item())) < 2**63:
            raise VerifyException(f"the depth is {number}")
        return Dim.of(int(number))
    return one_number("the depth", build.cast(count, DType.i64))
