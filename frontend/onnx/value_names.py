"""The stems for a graph's values, from their ONNX names."""

from __future__ import annotations

import re
from collections.abc import Sequence

import onnx.defs

from anyshape.dialects.names import stem_of
from anyshape.library.value import Value

_SEPARATOR = re.compile(r"[/.:]")
_OUTPUT_SUFFIX = re.compile(r"_output_\d+$")
_NUMBERED_PREFIX = re.compile(r"([A-Za-z]+)(?:_\d+)*(?:_|$)")
_OPERAND_ROLES = {
    **dict.fromkeys(("MatMul", "MatMulInteger", "ConvInteger"), ("", "weight")),
    **dict.fromkeys(("Gemm", "Conv", "ConvTranspose"), ("", "weight", "bias")),
}


def hint_for(name: str, value: Value) -> str:
    """`add` for `/encoder/layer.0/Add_output_0`, and `bias` for `encoder.dense.bias`."""
    pieces = _SEPARATOR.split(_OUTPUT_SUFFIX.sub("", str(name)))
    last = next(filter(stem_of, reversed(pieces)), "")
    if value.constant is not None:
        last = _without_made_up_part(last)
    return stem_of(last).lower()


def _without_made_up_part(name: str) -> str:
    """Exporters call a constant after an op, as in `MatMul_812`, or by number, as in `val_9`."""
    match = _NUMBERED_PREFIX.match(name)
    if match and (onnx.defs.has(match[1]) or re.match(r"val_\d", name)):
        return name[match.end() :]
    return name


def name_operands(op_type: str, operands: Sequence[Value | None]) -> None:
    """Calls each constant that has no name of its own after the part that it plays."""
    for role, value in zip(_OPERAND_ROLES.get(op_type, ()), operands, strict=False):
        if value is not None and value.constant is not None:
            value.hint = value.hint or role
