"""ONNX models, read as relax.

`graphs` walks the nodes, and hands each to its converter in `ops/` as a `node.Node`. A converter
reads the node's attributes, and calls a function of `anyshape.library`.
"""

from anyshape.frontend.onnx import quick_import as quick_import  # It must come first.
from anyshape.frontend.onnx.files import external_files, import_bytes, import_file, read_model
from anyshape.frontend.onnx.importer import import_model

__all__ = ["external_files", "import_bytes", "import_file", "import_model", "read_model"]
