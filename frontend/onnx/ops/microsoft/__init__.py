"""ONNX Runtime's own ops, one file for each family. `contrib` declares each with its schema."""
