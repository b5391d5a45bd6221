"""The paths under which ONNX Runtime's clients import its exceptions."""
