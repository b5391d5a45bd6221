"""ONNX models, read as relax."""

from anyshape.frontend.onnx.files import import_binary, import_text
from anyshape.frontend.onnx.importer import import_model

__all__ = ["import_binary", "import_model", "import_text"]
