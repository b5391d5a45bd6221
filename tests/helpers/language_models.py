"""Writes tiny language models with seeded weights, and computes their logits with NumPy."""

import json

import numpy as np

SPECIAL = ["<s>", "</s>"]
PIECES = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "▁a", "▁b", "ab"]
TEMPLATE = """{{ bos_token }}{% for message in messages %}
  {% if message.role not in ["system", "user", "assistant"] %}
    {{ raise_exception("there is no role " + message.role) }}
  {% endif %}
{{ message.role[0] }}:{{ message.content }}{{ eos_token }}{% endfor %}
{% if add_generation_prompt %}a:{% endif %}"""
CONFIG = {
    "model_type": "llama",
    "vocab_size": len(PIECES) + 8,
    "max_position_embeddings": 300,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "rope_scaling": None,
    "tie_word_embeddings": False,
}


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def write_tokenizer(folder):
    """Writes one in SentencePiece's manner, which drops a first space and falls back on bytes."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    tokenizer = {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [
            {"id": id, "content": text, "special": True, **flags} for id, text in enumerate(SPECIAL)
        ],
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": "first",
            "split": False,
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, first],
            "pair": [start, first, second],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {piece: id for id, piece in enumerate(PIECES)},
            "merges": [["▁", "a"], ["▁", "b"], ["a", "b"]],
        },
    }
    write_json(folder / "tokenizer.json", tokenizer)
    settings = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": TEMPLATE}
    write_json(folder / "tokenizer_config.json", settings)


def llama_weights():
    """Makes weights for `CONFIG`, with which only printable ASCII is likely."""
    random, vocabulary = np.random.default_rng(0), CONFIG["vocab_size"]
    layer = {
        "input_layernorm": [16],
        "self_attn.q_proj": [16, 16],
        "self_attn.k_proj": [8, 16],
        "self_attn.v_proj": [8, 16],
        "self_attn.o_proj": [16, 16],
        "post_attention_layernorm": [16],
        "mlp.gate_proj": [24, 16],
        "mlp.up_proj": [24, 16],
        "mlp.down_proj": [16, 24],
    }
    shapes = {f"model.layers.{i}.{name}": shape for i in (0, 1) for name, shape in layer.items()}
    shapes |= {"model.embed_tokens": [vocabulary, 16], "model.norm": [16]}
    weights = {name: 0.5 * random.standard_normal(shape, "f") for name, shape in shapes.items()}
    weights["lm_head"] = np.zeros((vocabulary, 16), "f")
    weights["lm_head"][2 + 33 : 2 + 127] = 2 * random.standard_normal((94, 16), "f")
    return {f"{name}.weight": array for name, array in weights.items()}


def write_llama(folder, weights=None, **changes):
    from safetensors.numpy import save_file

    save_file(weights or llama_weights(), folder / "model.safetensors")
    write_json(folder / "config.json", CONFIG | changes)
    write_tokenizer(folder)
    return folder


def llama_logits(tokens):
    """Computes the logits after each token, in f64 and with no cache."""
    weights, count = llama_weights(), len(tokens)
    turns = np.exp(1j * np.arange(count)[:, None] * 100.0 ** -np.array([0, 0.5]))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def rotated(heads):
        pairs = (heads[..., :2] + 1j * heads[..., 2:]) * turns
        return np.concatenate([pairs.real, pairs.imag], -1)

    x = weights["model.embed_tokens.weight"][list(tokens)].astype("d")
    for layer in ("model.layers.0", "model.layers.1"):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(h, f"{layer}.self_attn.{name}_proj").reshape(count, -1, 4).swapaxes(0, 1)
            for name in "qkv"
        )
        scores = np.tril(np.exp(rotated(q) @ rotated(k).repeat(2, 0).mT / 2))
        mixed = scores / scores.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + linear(mixed.swapaxes(0, 1).reshape(count, 16), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return linear(norm(x, "model.norm"), "lm_head")
