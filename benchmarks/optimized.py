"""Makes the files that ONNX Runtime's optimiser and GenAI's builder write, in models.py's cache.

    python benchmarks/optimized.py                    # all of them
    python benchmarks/optimized.py minilm-fused       # prints the file's path

They need `pip install onnxruntime torch sympy`, and SmolLM2 also
`pip install onnxruntime-genai onnx-ir transformers`.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from models import CACHE, Feeds, main, model_path

SMOLLM_LAYERS, SMOLLM_KEY_HEADS, SMOLLM_HEAD_SIZE = 30, 3, 64
SMOLLM_CACHE = [f"{layer}.{part}" for layer in range(SMOLLM_LAYERS) for part in ("key", "value")]


def genai_feeds(batch: int, length: int, past: int) -> Feeds:
    random, shape = np.random.default_rng(0), (batch, SMOLLM_KEY_HEADS, past, SMOLLM_HEAD_SIZE)
    pasts = {name: random.standard_normal(shape, np.float32) for name in SMOLLM_CACHE}
    return {
        "input_ids": random.integers(0, 49000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        **{f"past_key_values.{name}": rows for name, rows in pasts.items()},
    }


def save_by_session(source: Path, path: Path) -> None:
    """Leaves out the layout optimisations, whose ops suit only the machine that saves them."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options)


def _save_encoder(path: Path) -> None:
    save_by_session(model_path("minilm"), path)


def _fuse_encoder(path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(model_path("minilm")), "bert").save_model_to_file(str(path))


def _quantize_fused_encoder(path: Path) -> None:
    from onnx import TensorProto
    from onnxruntime.quantization import quantize_dynamic

    # With a full range, ONNX Runtime's own products saturate on a processor that lacks VNNI.
    types = {"DefaultTensorType": TensorProto.FLOAT}
    quantize_dynamic(optimized_path("minilm-fused"), path, reduce_range=True, extra_options=types)


def smollm_folder(size: str) -> Path:
    """Gives the checkpoint of SmolLM2 at a size such as "135M"."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.safetensors", "merges.txt"]
    return Path(snapshot_download(f"HuggingFaceTB/SmolLM2-{size}-Instruct", allow_patterns=files))


def _build_for_genai(path: Path, size: str, precision: str) -> None:
    import_module("onnxruntime_genai")  # Without it, this fails before the download.
    snapshot = smollm_folder(size)
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    with TemporaryDirectory() as scratch:
        options = ["-i", snapshot, "-o", path.parent, "-c", scratch, "-p", precision, "-e", "cpu"]
        subprocess.run([*builder, *options], check=True, stdout=sys.stderr)


OPTIMIZED: dict[str, Callable[[Path], None]] = {
    "minilm-fused": _fuse_encoder,
    "minilm-fused-int8": _quantize_fused_encoder,
    "minilm-session": _save_encoder,
    "smollm2-135M-fp32": partial(_build_for_genai, size="135M", precision="fp32"),
    "smollm2-135M-int4": partial(_build_for_genai, size="135M", precision="int4"),
    "smollm2-360M-int4": partial(_build_for_genai, size="360M", precision="int4"),
}


def optimized_path(name: str) -> Path:
    """Gives the model's file, which is made if it is not at hand. Its weights may lie beside it."""
    if not (folder := CACHE / name).exists():
        (unfinished := CACHE / f"{name}.partial").mkdir(parents=True, exist_ok=True)
        OPTIMIZED[name](unfinished / "model.onnx")
        unfinished.replace(folder)
    return folder / "model.onnx"


if __name__ == "__main__":
    main(__doc__, list(OPTIMIZED), optimized_path)
