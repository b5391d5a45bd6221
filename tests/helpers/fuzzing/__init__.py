"""Random ONNX programs, held against NumPy. `tests/long_runs/fuzz.py` is the command."""
