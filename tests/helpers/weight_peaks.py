"""Prints the peak memory of each step from a file of weights to a model, as a share of the file.

python -m tests.helpers.weight_peaks FOLDER LAYERS WIDTH
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file
from tests.helpers.memory_use import peak_growth

import anyshape
import anyshape.onnxruntime as ort


def onnx_file(path, weights, external):
    names = [f"x{i}" for i in range(len(weights) + 1)]
    steps = zip(names, weights, names[1:], strict=False)
    nodes = [helper.make_node("MatMul", [x, w], [y]) for x, w, y in steps]
    shape = ["n", len(weights["w0"])]
    x, y = (helper.make_tensor_value_info(names[i], onnx.TensorProto.FLOAT, shape) for i in (0, -1))
    model = helper.make_model(helper.make_graph(nodes, "chain", [x], [y]))
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return path


def traced(path, weights):
    save_file({name: w.T.astype(ml_dtypes.bfloat16, "C") for name, w in weights.items()}, path)
    checkpoint, rows = anyshape.Checkpoint(path), f"f32[n, {len(weights['w0'])}]"
    layer = anyshape.function(rows, checkpoint.spec("w0"))(lambda x, w: x @ w.T)

    @anyshape.function(rows)
    def chain(x):
        for name in checkpoint:
            x = layer(x, checkpoint[name])
        return x

    return chain


def measure(folder, layers, width):
    # Each layer rotates its input by a step, exactly, even in 4 bits.
    weights = {f"w{i}": np.roll(np.eye(width, dtype="f"), i + 1, 1) for i in range(layers)}
    x, size = np.eye(1, width, dtype="f"), 4 * layers * width**2
    wanted = np.roll(x, layers * (layers + 1) // 2)
    peaks = {}

    def step(name, source_size, action):
        model, peak = peak_growth(action)
        peaks[name] = round(peak / source_size, 2)
        if isinstance(model, anyshape.Model):
            np.testing.assert_allclose(model(x), wanted, atol=0.2)
        return model

    os.environ["ANYSHAPE_CACHE"] = str(folder / "cache")
    # The compiler's own code takes its memory now.
    anyshape.compile(onnx_file(folder / "small.onnx", {"w0": np.eye(64, dtype="f")}, False))
    # After freeing so large an array, glibc takes the weights from its heap, where holes stay.
    np.ones(30 << 20, np.uint8)
    inline = partial(anyshape.compile, onnx_file(folder / "inline.onnx", weights, False))
    step("inline", size, inline)
    model = step("hit", size, inline)
    step("save", size, partial(model.save, folder / "saved.anyshape"))
    step("load", size, partial(anyshape.load, folder / "saved.anyshape"))
    external = onnx_file(folder / "external.onnx", weights, True)
    step("external", size, partial(anyshape.compile, external))
    chain = traced(folder / "model.safetensors", weights)
    step("bf16", size / 2, partial(anyshape.compile, chain))
    step("int4", size / 2, partial(anyshape.compile, chain, quantize="int4"))
    step("session", size, partial(ort.InferenceSession, folder / "inline.onnx"))
    step("bytes", size, partial(anyshape.compile, (folder / "inline.onnx").read_bytes()))
    return peaks


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
