"""The other files that an ONNX model's tensors lie in."""

from pathlib import Path
from typing import Any

import onnx
import onnx.parser

from anyshape.frontend.text import decode


def external_files(path: Path) -> set[str]:
    """The importer's module does not show them all: it reads the small tensors at once."""
    data = path.read_bytes()
    if b"location" not in data:
        return set()
    is_text = path.suffix.lower() == ".onnxtxt"
    pending: list[Any] = [
        onnx.parser.parse_model(decode(data, path)) if is_text else onnx.ModelProto.FromString(data)
    ]
    locations: set[str] = set()
    while pending:
        message = pending.pop()
        if not isinstance(message, onnx.TensorProto):
            for field, value in message.ListFields():
                if field.message_type is not None:
                    pending += [value] if hasattr(value, "ListFields") else value
        elif message.data_location == onnx.TensorProto.EXTERNAL:
            locations |= {item.value for item in message.external_data if item.key == "location"}
    return {str(path.absolute().parent / location) for location in locations}
