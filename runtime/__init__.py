"""Loads and calls native code. Needs neither xDSL nor onnx."""
