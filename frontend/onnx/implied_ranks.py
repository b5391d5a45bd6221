"""The ranks that a graph's ops force on the inputs that declare none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import onnx

from anyshape.dialects import relax
from anyshape.frontend.onnx.functions import DEFAULT_DOMAINS

_OPERAND_RANKS: dict[str, dict[int, int]] = {
    **{op: {0: 3, 1: 3, 2: 3, 3: 2, 4: 1, 5: 3, 6: 3} for op in ("RNN", "GRU", "LSTM")},
    **{op: {0: 4} for op in ("DepthToSpace", "SpaceToDepth")},
    **{op: {1: 1} for op in ("Reshape", "Tile")},
    "Slice": {1: 1, 2: 1, 3: 1, 4: 1},
    "ConstantOfShape": {0: 1},
    "EyeLike": {0: 2},
    "Gemm": {1: 2},
    "NonMaxSuppression": {0: 3, 1: 3},
    "RoiAlign": {0: 4, 1: 2, 2: 1},
}
"""By op, the only rank that the input at each position may have."""
_SAME_RANK = {
    **dict.fromkeys(["Conv", "ConvTranspose", "ConvInteger", "GatherElements"], 2),
    **dict.fromkeys(["Identity", "Cast", "Clip", "Softmax", "LogSoftmax", "Dropout"], 1),
    **dict.fromkeys(["Pad", "Resize", "Slice", "Tile", "Transpose", "BatchNormalization"], 1),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"], 1),
}
"""How many of the op's first inputs have the rank of its first output."""


def implied_ranks(graph: onnx.GraphProto, declared: Mapping[str, int]) -> dict[str, int]:
    """Works back from each op that takes only one rank. `declared` has those of the inputs.

    A subgraph may never run, and what the file says of other values is often wrong.
    """
    inputs = {item.name for item in graph.input}
    ranks = {x.name: len(x.dims) for x in graph.initializer if x.name not in inputs}
    ranks.update(declared)
    nodes = [node for node in graph.node if node.domain in DEFAULT_DOMAINS and node.output]
    for node in (node for node in nodes if node.op_type == "Constant"):
        ranks.update((node.output[0], len(x.t.dims)) for x in node.attribute if x.name == "value")
    for node in reversed(nodes):
        for name, rank in list(_forced(node, ranks)):
            if name:
                ranks.setdefault(name, rank)
    return ranks


def _forced(node: onnx.NodeProto, ranks: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """Yields the inputs of `node` whose ranks follow from its attributes and the known `ranks`."""
    inputs, result = list(node.input), ranks.get(node.output[0])
    required = _OPERAND_RANKS.get(node.op_type, {})
    yield from ((name, required[i]) for i, name in enumerate(inputs) if i in required)
    for attribute in node.attribute:
        if attribute.name == "perm" and attribute.ints and inputs:
            yield inputs[0], len(attribute.ints)
        if attribute.name == "kernel_shape" and attribute.ints and inputs:
            yield inputs[0], len(attribute.ints) + 2  # The batch and the channels.
        if attribute.name == "equation":
            terms = attribute.s.replace(b" ", b"").partition(b"->")[0].split(b",")
            pairs = zip(inputs, terms, strict=False)
            yield from ((name, len(term)) for name, term in pairs if b"." not in term)

    alike = inputs if node.op_type == "Concat" else inputs[: _SAME_RANK.get(node.op_type, 0)]
    known = [ranks[name] for name in (*alike, node.output[0]) if name in ranks]
    if known:
        yield from ((name, known[0]) for name in alike)

    if node.op_type.lower() in relax.ELEMENTWISE and result is not None:
        # Some operand of a broadcast has the result's rank.
        highest = {name for name in inputs if ranks.get(name, result) >= result}
        if len(highest) == 1:
            yield highest.pop(), result
