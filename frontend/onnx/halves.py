"""16-bit floats stay in f32 from op to op, as they do in ONNX Runtime on a CPU.

Converted models rely on that: a norm that is written out squares values far above 65,504. So an op
computes on f32, and its result is a cast to 16 bits that remembers its `unrounded` operand. The
next op takes that operand, so only an output or a Cast to 16 bits rounds.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat, takewhile

import onnx.defs
from xdsl.ir import Block, Operation

from anyshape.dialects import relax
from anyshape.dialects.dtypes import DType
from anyshape.frontend.onnx.node import Converter, Node, Subgraph, outputs_of
from anyshape.library.builder import build
from anyshape.library.containers.optionals import Item
from anyshape.library.control import OpenRankError
from anyshape.library.value import Value

_OWN_TYPES = {
    *("Cast", "CastLike", "BitCast", "Shape", "Size", "EyeLike"),
    *("RandomUniformLike", "RandomNormalLike", "Bernoulli"),
    *("QuantizeLinear", "DequantizeLinear"),
    *("SequenceConstruct", "SequenceInsert", "SequenceMap", "SplitToSequence", "Optional"),
}
"""Their meaning depends on an operand's type, so their converters widen what they may."""
_MOVEMENTS = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("DepthToSpace", "SpaceToDepth", "Concat", "Split", "Slice", "CenterCropPad", "Pad", "Trilu"),
    *("Gather", "GatherElements", "GatherND", "Compress", "ReverseSequence", "TensorScatter"),
}
"""They round nothing, so weights and inputs can go through them in 16 bits."""
_PRODUCTS = {"MatMul", "Gemm", "FusedMatMul", "FusedGemm", "Attention"}
"""They multiply their first two inputs."""


def convert_in_f32(convert: Converter, node: Node) -> Sequence[Item | None]:
    halves = [x for x in node.inputs if x.dtype.is_half]
    if node.op_type in ("If", "Loop", "Scan"):
        return _control_flow(convert, node)
    stored = [x for x in halves if x.unrounded is None]
    only_moves = node.op_type in _MOVEMENTS and stored == halves
    if not halves or only_moves or node.op_type in _OWN_TYPES:
        return outputs_of(convert(node))
    start = build.block.last_op
    finish = partial(as_outputs_of, node.schema, node.given)
    try:
        results = outputs_of(convert(replace(node, given=widened(node.given))))
    except OpenRankError as error:
        at_rank = error.at_rank
        error.at_rank = lambda rank: finish(at_rank(rank))
        raise
    if node.op_type in _PRODUCTS and (weights := {*stored} & {*node.inputs[:2]}):
        _allow_rounding(build.block, start, weights.pop().dtype)
    return finish(results)


def _allow_rounding(block: Block, start: Operation | None, dtype: DType) -> None:
    """A GPU multiplies 16-bit weights fastest if the other operand is as narrow."""
    for op in takewhile(lambda op: op is not start, reversed(block.ops)):
        if isinstance(op, relax.MatmulOp):
            op.properties["may_round"] = dtype.attribute


def widened(values: Sequence[Value | None]) -> list[Value | None]:
    return [x and build.widened(x) for x in values]


def as_outputs_of(
    schema: onnx.defs.OpSchema | None,
    given: Sequence[Value | None],
    results: Sequence[Item | None],
) -> list[Item | None]:
    """Narrows each result that has the type of a 16-bit input: by the schema, or else the first."""
    first = next((x.dtype for x in given if x and x.dtype.is_float), None)
    if schema is None:
        return _narrowed(results, repeat(first))
    bound: dict[str, DType | None] = {}
    for formal, x in zip(schema.inputs, given, strict=False):
        if x is not None:
            bound.setdefault(formal.type_str, x.dtype)
    for formal in schema.inputs:
        bound.setdefault(formal.type_str, first)
    # The last formal stands for all of a variadic output.
    formals = chain(schema.outputs, repeat(schema.outputs[-1]))
    return _narrowed(results, (bound.get(formal.type_str) for formal in formals))


def _narrowed(items: Sequence[Item | None], dtypes: Iterable[DType | None]) -> list[Item | None]:
    return [x and _narrowed_item(x, dtype) for x, dtype in zip(items, dtypes, strict=False)]


def _narrowed_item(x: Item, dtype: DType | None) -> Item:
    return build.narrowed(x, dtype) if dtype and isinstance(x, Value) else x


def _control_flow(convert: Converter, node: Node) -> Sequence[Item | None]:
    """A body's last inputs are the node's, and so are its last outputs."""
    input_types, output_types = [x and x.dtype for x in node.given], list[DType | None]()

    def emit_in_f32(body: Subgraph, _: Sequence[str], inputs: Sequence[Item]) -> list[Item]:
        results = body(*map(_narrowed_item, inputs, _last(input_types, len(inputs))))
        output_types[:] = [x.dtype if isinstance(x, Value) else None for x in results]
        return [build.widened(x) if isinstance(x, Value) else x for x in results]

    bodies = {
        name: replace(body, emit=partial(emit_in_f32, body))
        for name, body in node.attributes.items()
        if isinstance(body, Subgraph)
    }
    wide = replace(node, given=widened(node.given), attributes=node.attributes | bodies)
    results = outputs_of(convert(wide))
    return _narrowed(results, _last(output_types, len(results)))


def _last(dtypes: Sequence[DType | None], count: int) -> list[DType | None]:
    padded = [*[None] * count, *dtypes]
    return padded[len(padded) - count :]
