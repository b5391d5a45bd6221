"""Random ONNX programs, held against NumPy. `tests/fuzz.py` is the command."""
