"""A nest of loops over an element, as one `linalg` op: a named one if it fits, or a generic."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from xdsl.dialects import builtin
from xdsl.dialects.builtin import AffineMapAttr, DenseArrayBase, DenseIntOrFPElementsAttr, i64
from xdsl.dialects.linalg import ops as linalg
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap

from anyshape.analysis.contraction import Loops
from anyshape.dialects import te
from anyshape.dialects.dim import Dim, maximum
from anyshape.dialects.primitives import REDUCERS
from anyshape.dialects.te.expr import Source
from anyshape.dialects.types import Dims, TensorType
from anyshape.lowering.linalg import arithmetic
from anyshape.lowering.linalg.builder import Builder, type_of
from anyshape.lowering.linalg.elements import Elements
from anyshape.lowering.linalg.movement import is_window
from anyshape.lowering.linalg.ops import BatchMatmulOp


@dataclass(frozen=True)
class Nest:
    parallel: Loops
    element: te.Expr
    reduced: Loops = ()
    reducer: str | None = None

    @property
    def loops(self) -> Loops:
        return self.parallel + self.reduced

    def affine_map(self, indices: Dims) -> AffineMapAttr:
        dimensions = {axis.dim: AffineExpr.dimension(i) for i, (axis, _) in enumerate(self.loops)}

        def affine(index: Dim) -> AffineExpr:
            terms = [
                dimensions[axis.dim] if factor == 1 else dimensions[axis.dim] * factor
                for (axis,), factor in index.terms.items()
            ]
            return reduce(add, terms) if terms else AffineExpr.constant(0)

        return AffineMapAttr(AffineMap(len(self.loops), 0, tuple(map(affine, indices))))


def always_evaluated(expr: te.Expr) -> Iterator[te.Expr]:
    """Each part of `expr` that is under no condition, and in the scope of no further axis."""
    seen: set[te.Expr] = set()
    stack = [expr]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            if not isinstance(node, te.When):
                stack += reversed(
                    node.children[:-1] if isinstance(node, te.Binder) else node.children
                )


def filled(b: Builder, type: TensorType, value: float) -> SSAValue:
    scalar, empty = b.constant(value, type.dtype), b.empty(type)
    return b.emit(linalg.FillOp([scalar], [empty], [empty.type]))


def operands_of(b: Builder, nest: Nest) -> list[te.Load]:
    """The loads that an indexing map can say. Any other becomes a `tensor.extract`."""
    extents = {axis.dim: size for axis, size in nest.loops}
    certain = set(always_evaluated(nest.element))

    def fits(load: te.Load, index: Dim, size: Dim) -> bool:
        # An axis on its own states the length of its loop.
        if index in extents:
            return b.are_equal(extents[index], size)
        if index == 0:
            return size == 1
        return bool(nest.reduced) and load in certain and is_window(index)

    return [
        load
        for load in nest.element.loads
        if all(
            fits(load, *pair) for pair in zip(load.indices, te.source_of(load).shape, strict=True)
        )
    ]


def structured(
    b: Builder, nest: Nest, source: Callable[[Source], SSAValue], init: SSAValue
) -> SSAValue:
    loads = operands_of(b, nest)
    inputs, indices = [source(load.source) for load in loads], [load.indices for load in loads]
    # A loop takes its length from an operand, so one that no operand spans gets an empty one.
    stated = {index for each in indices for index in each}
    if unstated := [(axis, size) for axis, size in nest.reduced if axis.dim not in stated]:
        sizes = (b.facts.simplify(maximum(size, 0)) for _, size in unstated)
        inputs.append(b.empty(TensorType.of(sizes, nest.element.dtype)))
        indices.append(tuple(axis.dim for axis, _ in unstated))
    if named := _named(nest, loads, inputs, init):
        return b.emit(named)

    block = Block(arg_types=[type_of(value).element_type for value in (*inputs, init)])
    for argument in block.args:
        argument.name_hint = "out" if argument is block.args[-1] else "in"
    with b.scope(block):
        b.in_kernel = True
        for position, (axis, _) in enumerate(nest.loops):
            b.bind(axis, b.emit(linalg.IndexOp(position), "i"))
        b.known.update(zip(loads, block.args, strict=False))
        value = Elements(b, source).value(nest.element)
        if nest.reducer is not None:
            combine = REDUCERS[nest.reducer]
            value = arithmetic.apply(b, combine, nest.element.dtype, block.args[-1], value)
        b.insert(linalg.YieldOp(value))
    indices.append(tuple(axis.dim for axis, _ in nest.parallel))
    iterators = [IteratorTypeAttr.parallel()] * len(nest.parallel)
    iterators += [IteratorTypeAttr.reduction()] * len(nest.reduced)
    maps = [nest.affine_map(each) for each in indices]
    return b.emit(linalg.GenericOp(inputs, [init], Region(block), maps, iterators, [init.type]))


def _named(
    nest: Nest, loads: Sequence[te.Load], inputs: Sequence[SSAValue], init: SSAValue
) -> Operation | None:
    axes, indices = [axis.dim for axis, _ in nest.loops], [load.indices for load in loads]
    is_copy = [nest.element] == loads
    is_product = len(loads) == 2 and nest.reducer == "sum" and _is_product(nest.element, loads)
    is_float_max = nest.reducer == "max" and nest.element.dtype.is_float
    match len(nest.parallel), axes:
        case _ if is_copy and nest.reducer is None:
            return _rearranged(axes, indices[0], inputs[0], init)
        case 2, (m, n, k) if is_product and indices == [(m, k), (k, n)]:
            return linalg.MatmulOp(inputs, [init], [init.type])
        case 3, (batch, m, n, k) if is_product and indices == [(batch, m, k), (batch, k, n)]:
            return BatchMatmulOp(operands=[*inputs, init], result_types=[init.type])
        case 4, (n, f, h, w, c, kh, kw) if is_product and indices[1] == (f, c, kh, kw):
            steps = _steps(indices[0], (n, c), (h, w), (kh, kw))
            return _windowed(linalg.Conv2DNchwFchwOp, steps, inputs, init)
        # On integers, the named op would be signed.
        case 4, (n, c, h, w, kh, kw) if is_copy and is_float_max:
            steps = _steps(indices[0], (n, c), (h, w), (kh, kw))
            return _windowed(linalg.PoolingNchwMaxOp, steps, inputs, init)
        case _:
            return None


def _is_product(element: te.Expr, loads: Sequence[te.Load]) -> bool:
    return isinstance(element, te.Call) and (element.primitive, *element.args) == ("mul", *loads)


def _rearranged(
    axes: list[Dim], indices: Dims, value: SSAValue, init: SSAValue
) -> Operation | None:
    """A transpose or a broadcast. Their verifiers want the very same fixed sizes on both sides."""
    if len(set(indices)) < len(indices) or not set(indices) <= set(axes):
        return None
    positions, shape = [axes.index(index) for index in indices], type_of(init).get_shape()
    if type_of(value).get_shape() != tuple(shape[position] for position in positions):
        return None
    if len(indices) == len(axes):
        order = DenseArrayBase.from_list(i64, [indices.index(axis) for axis in axes])
        return linalg.TransposeOp(value, init, order, init.type)
    if positions != sorted(positions):
        return None
    added = [position for position in range(len(axes)) if position not in positions]
    return linalg.BroadcastOp(value, init, DenseArrayBase.from_list(i64, added), init.type)


def _steps(indices: Dims, leading: Dims, outputs: Dims, taps: Dims) -> list[tuple[int, int]] | None:
    """Each stride and dilation, if `indices` are `leading` and then a window for each output."""
    if indices[:2] != leading or len(indices) != 2 + len(outputs):
        return None
    steps: list[tuple[int, int]] = []
    for index, output, tap in zip(indices[2:], outputs, taps, strict=True):
        if set(index.atoms) != {output.atom, tap.atom}:
            return None
        steps.append((index.long_division(output)[0].offset, index.long_division(tap)[0].offset))
    return steps


def _windowed(
    op: Callable[..., Operation],
    steps: Sequence[tuple[int, int]] | None,
    inputs: Sequence[SSAValue],
    init: SSAValue,
) -> Operation | None:
    if steps is None:
        return None
    type, columns = builtin.TensorType(i64, [len(steps)]), zip(*steps, strict=True)
    strides, dilations = (DenseIntOrFPElementsAttr.from_list(type, each) for each in columns)
    return op(inputs, [init], [init.type], strides=strides, dilations=dilations)
