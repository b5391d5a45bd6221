"""Writes SmolLM2 as llama.cpp reads it, into the cache of models.py.

It needs `pip install gguf llama-cpp-python safetensors`.
"""

import json
from pathlib import Path

from models import CACHE
from optimized import smollm_folder


def gguf_path(size: str, kind: str) -> Path:
    """Gives the file of a kind such as "F16" or "Q4_0", which is made if it is not at hand."""
    if not (path := CACHE / f"smollm2-{size}-{kind}.gguf").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".partial")
        if kind == "F16":
            _write(smollm_folder(size), unfinished)
        else:
            _quantize(gguf_path(size, "F16"), unfinished, kind)
        unfinished.replace(path)
    return path


def _quantize(source: Path, path: Path, kind: str) -> None:
    import llama_cpp

    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options):
        raise RuntimeError(f"llama.cpp could not quantise {source}")


def _write(folder: Path, path: Path) -> None:
    import gguf
    import ml_dtypes  # noqa: F401  It teaches NumPy the checkpoint's bfloat16.
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_bytes())
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    # The benchmark feeds tokens, so the file needs no vocabulary.
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in load_file(folder / "model.safetensors").items():
        # llama.cpp rotates neighbouring pairs, where the checkpoint rotates the halves of a head.
        if count := {"q_proj": heads, "k_proj": key_heads}.get(name.split(".")[-2]):
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        stored = array.astype("f4").astype("f2" if array.ndim == 2 else "f4")
        writer.add_tensor(names.get_name(name, (".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
