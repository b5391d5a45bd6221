"""The linalg dialect. Each op is decoded to indexing maps and a body, which make a loop nest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects.dim import Dim, ceil_div
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Expr
from anyshape.dialects.types import Dims
from anyshape.frontend.upstream.arithmetic import ON_FLOATS, converted, on_integers
from anyshape.frontend.upstream.literals import evaluated
from anyshape.frontend.upstream.named_ops import NAMED_OPS, SPATIAL, NamedOp
from anyshape.frontend.upstream.reader import (
    Item,
    Reader,
    converts,
    integer,
    integers,
    optional,
    relax_type,
    setting,
)
from anyshape.library import reductions
from anyshape.library.bodies import Body, Code
from anyshape.library.index_arithmetic import of_size, selected
from anyshape.library.loop_nests import Indexed, loop_index, loop_nest
from anyshape.library.views import View

_BINARY = {
    "add": ("arith.addf", "add", "or"),
    "sub": ("arith.subf", "sub", "xor"),
    "mul": ("arith.mulf", "mul", "and"),
    "div": ("arith.divf", "div", "div"),
    "max": ("arith.maximumf", "maximum", "maximum"),
    "min": ("arith.minimumf", "minimum", "minimum"),
}
"""What each function of two numbers does to floats, to integers and to booleans."""
_ON_INDICES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "add": Dim.__add__,
    "mul": Dim.__mul__,
    "floordiv": Dim.__floordiv__,
    "ceildiv": ceil_div,
    "mod": Dim.__mod__,
}
_RENAMED = {"abs": "math.absf", "negf": "arith.negf"}


def _nest(
    reader: Reader, op: Operation, maps: Sequence[Dims], body: Code, name: str = ""
) -> list[View]:
    if not op.results:
        raise VerifyException("it has no results, and only linalg on tensors is supported")
    if len(maps) != len(op.operands):
        raise VerifyException(f"it has {len(op.operands)} operands for {len(maps)} indexing maps")
    items = map(reader.item, op.operands)
    views = (x if isinstance(x, View) else View.filled([], x) for x in items)
    operands, first = list(map(Indexed, views, maps)), len(maps) - len(op.results)
    used = [axis for at in maps for index in at for axis in index.axes]
    wanted = [result.index for result in op.results if result.uses]

    def checked(place: Body, elements: Sequence[Expr]) -> Sequence[Expr]:
        results = body(place, elements)
        if [x.dtype for x in results] != [x.dtype for x in elements[first:]]:
            raise VerifyException("its body does not yield an element of each output")
        return results

    return loop_nest(len(set(used)), operands[:first], operands[first:], checked, wanted, name)


def _index_arithmetic(name: str, a: Dim, b: Dim) -> Dim:
    if name not in ("add", "mul") and (b.constant or 0) < 1:
        raise VerifyException(f"an indexing map cannot divide by {b}")
    return _ON_INDICES[name](a, b)


def _stated_maps(op: Operation) -> list[Dims] | None:
    if (maps := optional(op, "indexing_maps", Attribute)) is None:
        return None
    if not isa(maps, builtin.ArrayAttr[builtin.AffineMapAttr]):
        raise VerifyException("indexing_maps is not a list of affine maps")
    loops = [loop_index(loop) for map in maps.data[:1] for loop in range(map.data.num_dims)]
    return [tuple(evaluated(map.data, loops, Dim.of, _index_arithmetic)) for map in maps]


def _identity(op: Operation, operand: int = -1) -> Dims:
    return tuple(map(loop_index, range(relax_type(op.operands[operand].type).rank)))


def _axes(op: Operation, name: str, rank: int) -> list[int]:
    axes = integers(setting(op, name, Attribute))
    if len(set(axes)) < len(axes) or not set(axes) <= set(range(rank)):
        raise VerifyException(f"{name} {axes} does not fit a rank of {rank}")
    return axes


def _first(body: Body, elements: Sequence[Expr]) -> Sequence[Expr]:
    return elements[:1]


@converts("linalg.generic")
def _generic(reader: Reader, op: Operation) -> Sequence[Item]:
    """The maps tell which loops reduce, so the iterator types add nothing."""
    return _nest(reader, op, _stated_maps(op) or [], reader.code(op.regions[0]))


@converts("linalg.index")
def _index(reader: Reader, op: Operation) -> Item:
    if not 0 <= (loop := integer(op, "dim")) < len(reader.body.indices):
        raise VerifyException(f"there is no loop {loop} around it")
    return of_size(reader.body.indices[loop])


@converts("linalg.map")
def _map(reader: Reader, op: Operation) -> Sequence[Item]:
    def body(place: Body, elements: Sequence[Expr]) -> Sequence[Expr]:
        # Only newer versions of MLIR also pass the output's element.
        region = op.regions[0]
        return reader.code(region)(place, elements[: len(region.block.args)])

    return _nest(reader, op, [_identity(op)] * len(op.operands), body)


@converts("linalg.reduce")
def _reduce(reader: Reader, op: Operation) -> Sequence[Item]:
    every, count = _identity(op, 0), len(op.results)
    axes = _axes(op, "dimensions", len(every))
    kept = tuple(index for axis, index in enumerate(every) if axis not in axes)
    return _nest(reader, op, [every] * count + [kept] * count, reader.code(op.regions[0]))


@converts("linalg.broadcast")
def _broadcast(reader: Reader, op: Operation) -> Sequence[Item]:
    every = _identity(op)
    added = _axes(op, "dimensions", len(every))
    own = tuple(index for axis, index in enumerate(every) if axis not in added)
    return _nest(reader, op, [own, every], _first, "broadcast")


@converts("linalg.transpose")
def _transpose(reader: Reader, op: Operation) -> Sequence[Item]:
    every = _identity(op)
    order = tuple(every[axis] for axis in _axes(op, "permutation", len(every)))
    return _nest(reader, op, [every, order], _first, "transpose")


@converts("linalg.softmax")
def _softmax(reader: Reader, op: Operation) -> Sequence[Item]:
    x, output = map(reader.tensor, op.operands)
    y, every = View.of(reductions.softmax(x.value(), integer(op, "dimension"))), _identity(op)
    return loop_nest(len(every), [Indexed(y, every)], [Indexed(output, every)], _first)


@converts(*(f"linalg.{name}" for name in NAMED_OPS))
def _named(reader: Reader, op: Operation) -> Sequence[Item]:
    stem = op.name.removeprefix("linalg.")
    kind = NAMED_OPS[stem]
    maps = _stated_maps(op) or _usual_maps(op, kind)
    is_unsigned = _keyword(op, "cast") == "cast_unsigned" or kind.body.endswith("_unsigned")
    if kind.body == "contract":
        body, name = _contract, "conv" if kind.slides else "matmul"
    elif kind.slides:
        body, name = partial(_pool, kind.body), f"{kind.body.partition('_')[0]}_pool"
    else:
        name = _keyword(op, "kind") or _keyword(op, "fun") or stem
        name = {"elemwise_unary": "exp", "elemwise_binary": "add"}.get(name, name)
        body = partial(_elementwise, name)

    def with_casts(place: Body, elements: Sequence[Expr]) -> Sequence[Expr]:
        *inputs, so_far = elements
        kept = 1 if name == "select" else 0  # A condition keeps its type.
        cast = [converted(place, x, so_far.dtype, is_unsigned) for x in inputs[kept:]]
        return [body(place, [*inputs[:kept], *cast], so_far)]

    return _nest(reader, op, maps, with_casts, name)


def _keyword(op: Operation, name: str) -> str | None:
    """The word in an attribute such as `#linalg.type_fn<cast_signed>`."""
    found = optional(op, name, Attribute)
    return None if found is None else str(getattr(found, "data", found))


def _usual_maps(op: Operation, kind: NamedOp) -> list[Dims]:
    if kind.maps is None:
        is_scalar = (relax_type(operand.type).rank == 0 for operand in op.operands)
        return [() if scalar else _identity(op) for scalar in is_scalar]
    *inputs, output = kind.maps.replace("->", ",").split(",")
    spatial = [letter for letter in SPATIAL if kind.slides and letter in output]
    inputs[1] = "".join(letter.upper() if letter in spatial else letter for letter in inputs[1])
    letters = dict.fromkeys(output + inputs[1] + inputs[0])
    loops = {letter: loop_index(number) for number, letter in enumerate(letters)}
    image = dict(loops)
    steps = (_steps(op, name, len(spatial)) for name in ("strides", "dilations"))
    for letter, stride, dilation in zip(spatial, *steps, strict=True):
        image[letter] = loops[letter] * stride + loops[letter.upper()] * dilation
    others = [tuple(loops[letter] for letter in layout) for layout in (*inputs[1:], output)]
    return [tuple(image[letter] for letter in inputs[0]), *others]


def _steps(op: Operation, name: str, count: int) -> list[int]:
    given = optional(op, name, Attribute)
    steps = [1] * count if given is None else integers(given)
    if len(steps) != count or min(steps, default=1) < 1:
        raise VerifyException(f"{name} must be {count} positive numbers, not {steps}")
    return steps


def _binary(body: Body, name: str, a: Expr, b: Expr) -> Expr:
    on_floats, on_numbers, on_booleans = _BINARY[name.partition("_")[0]]
    if a.dtype.is_float:
        return ON_FLOATS[on_floats](a, b)
    function = on_booleans if a.dtype is DType.i1 else on_numbers
    return on_integers(body, function, a, b, is_unsigned=name.endswith("_unsigned"))


def _contract(body: Body, inputs: Sequence[Expr], so_far: Expr) -> Expr:
    a, b, *zero_points = inputs
    if zero_points:
        a, b = (_binary(body, "sub", *pair) for pair in zip((a, b), zero_points, strict=True))
    return _binary(body, "add", so_far, _binary(body, "mul", a, b))


def _pool(reducer: str, body: Body, inputs: Sequence[Expr], so_far: Expr) -> Expr:
    """The second input only gives the window its shape."""
    return _binary(body, "add" if reducer == "sum" else reducer, so_far, inputs[0])


def _elementwise(name: str, body: Body, inputs: Sequence[Expr], so_far: Expr) -> Expr:
    if name.partition("_")[0] in _BINARY:
        a, b = inputs
        return _binary(body, name, a, b)
    if name == "select":
        truth, then, otherwise = inputs
        return selected(body.facts, truth, then, otherwise)
    if name in ("fill", "copy", "square", "reciprocal"):
        (x,) = inputs
        return x * x if name == "square" else 1 / x if name == "reciprocal" else x
    if (function := ON_FLOATS.get(_RENAMED.get(name, f"math.{name}"))) is None:
        raise VerifyException(f"there is no elementwise function {name}")
    return function(*inputs)
