"""What ops do with integers that are narrower than a byte.

The compiler has no such types. The quantised ops read them as they are packed, and a few others
take them unpacked. Any other use is refused, since it would make them 8-bit integers in silence.
"""

from __future__ import annotations

from dataclasses import replace

from anyshape.frontend.onnx.node import Converter, Node, Results, outputs_of
from anyshape.frontend.onnx.tensors import SubByte, UnsupportedError
from anyshape.library.packed import Packed, unpack
from anyshape.library.value import Value

_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized"}
_MOVEMENTS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_CONSUMERS = {"Cast", "Shape", "Size"}


def elements(x: Value) -> Value | Packed:
    """Gives an input of a quantised op as the library takes it."""
    if not isinstance(x, SubByte):
        return x
    storage = x.elements.data if isinstance(x.elements, Packed) else x.elements
    storage.hint = storage.hint or x.hint
    return x.elements


def convert_sub_bytes(convert: Converter, node: Node) -> Results:
    narrow = [x for x in node.inputs if isinstance(x, SubByte)]
    if not narrow:
        return convert(node)
    (x, *_), op_type = narrow, node.op_type
    if op_type in _QUANTIZED:
        return convert(node)
    if op_type not in _MOVEMENTS | _CONSUMERS or narrow != node.given[:1]:
        raise UnsupportedError(f"an input of the type {x.name} is not supported")
    if op_type == "Identity":
        return x
    results = convert(replace(node, given=[unpack(elements(x)), *node.given[1:]]))
    if op_type in _CONSUMERS:
        return results
    return [SubByte.holding(y, x.bits) for y in outputs_of(results) if isinstance(y, Value)]
