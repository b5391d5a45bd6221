"""Small random changes to a language model's folder: its JSON, its template and its weights."""

import json
import math
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.helpers.language_models import TEMPLATE, write_llama
from tests.helpers.mutations import integer, mutated_bytes, mutated_text

_WEIGHTS, _SHARD = "model.safetensors", "model-00001-of-00001.safetensors"
_ROPE = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
_CONFIGS = [
    {},
    {"model_type": "mistral", "sliding_window": 3, "head_dim": 4, "hidden_act": "silu"},
    {"tie_word_embeddings": True, "rope_scaling": {"type": "linear", "factor": 2}},
    {"rope_scaling": {"rope_type": "llama3", "original_max_position_embeddings": 64, **_ROPE}},
    {"model_type": "qwen2", "use_sliding_window": True, "layer_types": ["full_attention"] * 2},
]
_GENERATION = {"do_sample": True, "temperature": 0.7, "top_k": 5, "top_p": 0.9}
_GENERATION |= {"repetition_penalty": 1.1, "eos_token_id": [1, 2]}
_ODD_VALUES = [None, True, False, 0.5, 1e-320, 1e300, math.nan, math.inf, 10**400, [], {}, [[]]]
_ODD_VALUES += ["", "a\0b", "\ud800", "x" * 5000, "F16", "BF16", "I32", "BOOL", "F8_E4M3", "qwen3"]


@cache
def _written():
    with TemporaryDirectory() as folder:
        return {path.name: path.read_bytes() for path in write_llama(Path(folder)).iterdir()}


def _split(weights):
    end = 8 + int.from_bytes(weights[:8], "little")
    return weights[8:end], weights[end:]


def _valid_files(rng):
    files = dict(_written())
    documents = {
        "config.json": json.loads(files["config.json"]) | rng.choice(_CONFIGS),
        "generation_config.json": _GENERATION,
    }
    if rng.random() < 0.4:
        files[_SHARD] = files.pop(_WEIGHTS)
        names = json.loads(_split(files[_SHARD])[0])
        documents[f"{_WEIGHTS}.index.json"] = {"weight_map": dict.fromkeys(names, _SHARD)}
    if rng.random() < 0.3:
        files["chat_template.jinja"] = TEMPLATE.encode()
    return files | {name: json.dumps(value).encode() for name, value in documents.items()}


def _changed(rng, value):
    """Goes down to some part of a JSON value, and drops or replaces it."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        value = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.12:
            del value[key]
        else:
            value[key] = _changed(rng, value[key])
        return value
    if isinstance(value, int | float) and rng.random() < 0.6:
        return rng.choice([integer(rng), value + 1, value * 2])
    if isinstance(value, str) and rng.random() < 0.5:
        return mutated_text(rng, value, value)
    return rng.choice(_ODD_VALUES)


def _mutated_json(rng, data):
    if rng.random() < 0.8:
        return json.dumps(_changed(rng, json.loads(data))).encode()
    return mutated_bytes(rng, data)


def mutated_folder(rng):
    """Gives the contents of each file, and the name of the one that was changed or dropped."""
    files = _valid_files(rng)
    name = rng.choice([*sorted(files), "config.json"])
    data = files.pop(name)
    if rng.random() < 0.03:
        return files, name
    if name.endswith(".jinja"):
        data = mutated_text(rng, TEMPLATE, TEMPLATE).encode()
    elif name.endswith(".json"):
        data = _mutated_json(rng, data)
    elif rng.random() < 0.3:
        data = mutated_bytes(rng, data, rng.choice([8, None]))
    else:
        header, tensors = _split(data)
        header = _mutated_json(rng, header)
        data = len(header).to_bytes(8, "little") + header + tensors
    return files | {name: data}, name
