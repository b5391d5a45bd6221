"""The tensor dialect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from anyshape.dialects import te
from anyshape.dialects.dim import UNKNOWN, Dim, equal, format_dims, product, unflattened
from anyshape.dialects.te import Expr
from anyshape.dialects.types import Dims
from anyshape.frontend.upstream.literals import dtype_of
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
from anyshape.library import manipulation, subtensors
from anyshape.library.bodies import Body
from anyshape.library.builder import build
from anyshape.library.index_arithmetic import as_size, of_size
from anyshape.library.loop_nests import Indexed, loop_index, loop_nest
from anyshape.library.subtensors import Range
from anyshape.library.tiling import Tiling
from anyshape.library.value import Value, dims_array, fixed, vector
from anyshape.library.views import View


def _listed(op: Operation, name: str) -> list[int]:
    return integers(setting(op, name, Attribute))


def _result_shape(reader: Reader, op: Operation, operands: Sequence[SSAValue]) -> Dims:
    declared = relax_type(op.results[0].type).shape
    return reader.sizes(
        [builtin.DYNAMIC_INDEX if n == UNKNOWN else n.offset for n in declared], operands, "a size"
    )


def _zeros(op: Operation, shape: Dims) -> View:
    return View.filled(shape, te.const(0, dtype_of(op.results[0].type)))


@converts("tensor.empty")
def _empty(reader: Reader, op: Operation) -> Item:
    """Its elements are undefined. Zeros keep stale memory out of the results."""
    return _zeros(op, _result_shape(reader, op, op.operands))


@converts("tensor.splat")
def _splat(reader: Reader, op: Operation) -> Item:
    return View.filled(_result_shape(reader, op, op.operands[1:]), reader.scalar(op.operands[0]))


def _generated(reader: Reader, op: Operation, shape: Dims) -> View:
    def element(body: Body, _: Sequence[Expr]) -> Sequence[Expr]:
        return reader.code(op.regions[0])(body, list(map(of_size, body.indices)))

    output = Indexed(_zeros(op, shape), tuple(map(loop_index, range(len(shape)))))
    return loop_nest(len(shape), [], [output], element)[0]


@converts("tensor.generate")
def _generate(reader: Reader, op: Operation) -> Item:
    return _generated(reader, op, _result_shape(reader, op, op.operands))


@converts("tensor.pad")
def _pad(reader: Reader, op: Operation) -> Item:
    x, given = reader.tensor(op.operands[0]), iter(op.operands[1:])
    before = reader.sizes(_listed(op, "static_low"), given, "a pad", signed=True)
    after = reader.sizes(_listed(op, "static_high"), given, "a pad", signed=True)
    return subtensors.padded(x, before, after, lambda shape: _generated(reader, op, shape))


@converts("tensor.from_elements")
def _from_elements(reader: Reader, op: Operation) -> Item:
    shape, elements = relax_type(op.results[0].type).shape, list(map(reader.scalar, op.operands))
    sizes = [size for size in map(as_size, elements) if size is not None]
    if not elements:
        return _zeros(op, shape)
    if len(sizes) == len(elements):
        return View.of(Value.of_sizes(dims_array(sizes).reshape(fixed(shape) or ())))
    rows = [View.filled([Dim.of(1)], element).value() for element in elements]
    return View.of(manipulation.concat(rows)).reshaped(shape)


@converts("tensor.cast")
def _cast(reader: Reader, op: Operation) -> Item:
    """The sizes of every result are checked against its type."""
    return reader.tensor(op.operands[0])


@converts("tensor.rank")
def _rank(reader: Reader, op: Operation) -> Item:
    return of_size(Dim.of(len(reader.tensor(op.operands[0]).shape)))


@converts("tensor.dim")
def _dim(reader: Reader, op: Operation) -> Item:
    x, axis = op.operands
    return reader.body.read(View.of(vector(reader.tensor(x).shape)), [reader.scalar(axis)])


@converts("tensor.extract")
def _extract(reader: Reader, op: Operation) -> Item:
    x, *at = op.operands
    return reader.body.read(reader.tensor(x), list(map(reader.scalar, at)))


@converts("tensor.insert")
def _insert(reader: Reader, op: Operation) -> Item:
    element, destination, *at = op.operands
    x = reader.tensor(destination)
    positions = reader.body.positions(list(map(reader.scalar, at)), x.shape)
    return View.of(subtensors.insert_element(x, positions, reader.scalar(element)))


@converts("tensor.concat")
def _concat(reader: Reader, op: Operation) -> Item:
    parts = [reader.tensor(part).value() for part in op.operands]
    return View.of(manipulation.concat(parts, integer(op, "dim")))


def _groups(op: Operation, rank: int) -> list[list[int]]:
    """Which of `rank` axes go together."""
    listed = setting(op, "reassociation", Attribute)
    groups = list(map(integers, listed)) if isa(listed, builtin.ArrayAttr) else [[-1]]
    if groups and [axis for group in groups for axis in group] != list(range(rank)):
        raise VerifyException(f"{groups} does not group {rank} axes in order")
    return groups


@converts("tensor.collapse_shape")
def _collapse_shape(reader: Reader, op: Operation) -> Item:
    x = reader.tensor(op.operands[0])
    return x.reshaped([product(x.shape[i] for i in group) for group in _groups(op, len(x.shape))])


@converts("tensor.expand_shape")
def _expand_shape(reader: Reader, op: Operation) -> Item:
    x, shape = reader.tensor(op.operands[0]), list(relax_type(op.results[0].type).shape)
    if optional(op, "static_output_shape", Attribute) is not None:
        shape = list(reader.sizes(_listed(op, "static_output_shape"), op.operands[1:], "a size"))
    groups = _groups(op, len(shape))
    for group, size in zip(groups, x.shape, strict=True):
        # Older text leaves one size of a group to be worked out.
        known = product(shape[axis] for axis in group if shape[axis] != UNKNOWN)
        for axis in (axis for axis in group if shape[axis] == UNKNOWN):
            shape[axis] = size // known
        reason = f"cannot expand {format_dims(x.shape)} to {format_dims(shape)}"
        build.require(equal(size, product(shape[axis] for axis in group)), reason)
    return x.reshaped(shape)


@converts("tensor.reshape")
def _reshape(reader: Reader, op: Operation) -> Item:
    x, target = map(reader.tensor, op.operands)
    rank = relax_type(op.results[0].type).rank
    build.require(equal(product(target.shape), rank), f"the shape must have {rank} sizes")
    sizes = (target[unflattened(Dim.of(axis), target.shape)] for axis in range(rank))
    return x.reshaped([reader.size(size, "a size") for size in sizes])


def _box(reader: Reader, op: Operation, given: Iterator[SSAValue]) -> list[Range]:
    firsts = reader.sizes(_listed(op, "static_offsets"), given, "an offset")
    counts = reader.sizes(_listed(op, "static_sizes"), given, "a size")
    steps = reader.sizes(_listed(op, "static_strides"), given, "a stride", signed=True)
    return [Range(*numbers) for numbers in zip(firsts, counts, steps, strict=True)]


def _without_dropped(op: Operation, sizes: Sequence[Dim], type: Attribute) -> list[Dim]:
    """A slice may leave out axes of size 1."""
    declared, kept = relax_type(type).shape, list[Dim]()
    spare = len(sizes) - len(declared)
    for size, listed in zip(sizes, _listed(op, "static_sizes"), strict=True):
        if spare > 0 and listed == 1 and declared[len(kept) : len(kept) + 1] != (1,):
            spare -= 1
        else:
            kept.append(size)
    return kept


@converts("tensor.extract_slice")
def _extract_slice(reader: Reader, op: Operation) -> Item:
    box = _box(reader, op, iter(op.operands[1:]))
    part = subtensors.extract_box(reader.tensor(op.operands[0]), box)
    return part.reshaped(_without_dropped(op, part.shape, op.results[0].type))


@converts("tensor.insert_slice")
def _insert_slice(reader: Reader, op: Operation) -> Item:
    loop = op.operands[1].owner.parent_op()
    is_carried = loop is not None and loop.name in ("scf.for", "scf.while")
    return with_slice(reader, op, reader.tensor(op.operands[1]), in_place=is_carried)


def with_slice(reader: Reader, op: Operation, x: View, in_place: bool) -> View:
    """`x`, with the slice that `op` inserts."""
    new, box = reader.tensor(op.operands[0]), _box(reader, op, iter(op.operands[2:]))
    shape = [part.count for part in box]
    for size, wanted in zip(
        new.shape, _without_dropped(op, shape, op.operands[0].type), strict=True
    ):
        reason = f"{format_dims(new.shape)} does not fill a slice of {format_dims(shape)}"
        build.require(equal(size, wanted), reason)
    return subtensors.insert_box(x, box, new.reshaped(shape), in_place)


@converts("linalg.pack", "linalg.unpack", "tensor.pack", "tensor.unpack")
def _pack(reader: Reader, op: Operation) -> Item:
    """These two have moved from this dialect to linalg."""
    source, destination = map(reader.tensor, op.operands[:2])
    listed, axes = _listed(op, "static_inner_tiles"), _listed(op, "inner_dims_pos")
    first_tile = len(op.operands) - listed.count(builtin.DYNAMIC_INDEX)
    tiles = reader.sizes(listed, op.operands[first_tile:], "a tile's size")
    order = optional(op, "outer_dims_perm", Attribute)
    tiling = Tiling(dict(zip(axes, tiles, strict=True)), [] if order is None else integers(order))
    if op.name.endswith("unpack"):
        return View.of(tiling.untiled(source, destination.shape))
    padding = map(reader.scalar, op.operands[2:first_tile])
    return View.of(tiling.tiled(source, destination.shape, *padding))
