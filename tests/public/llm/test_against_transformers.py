"""Each architecture against transformers. `make test-torch` installs what these need."""

import json

import numpy as np
import pytest

from anyshape import CompileError, llm
from anyshape.llm.config import read_config
from anyshape.llm.folder import find_folder
from anyshape.llm.settings import Settings

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {
    "vocab_size": 101,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 400,
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR = {"rope_type": "linear", "rope_theta": 1000.0, "factor": 3.0}
SOME_WINDOWS = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
CASES = {
    "llama3": ("llama", "bfloat16", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama_with_biases": (
        "llama",
        "float32",
        {"rope_parameters": LINEAR, "attention_bias": True, "mlp_bias": True, "head_dim": 6},
    ),
    "mistral": ("mistral", "float16", {"sliding_window": 7, "num_key_value_heads": 1}),
    "qwen2": ("qwen2", "bfloat16", SOME_WINDOWS),
    "qwen3": ("qwen3", "bfloat16", {"head_dim": 32, "num_key_value_heads": 4}),
}


def in_the_older_form(path):
    """Rewrites a config as version 4 of transformers wrote it."""
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    config.pop("layer_types", None)
    path.write_text(
        json.dumps(config | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope})
    )


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_architecture(name, tmp_path):
    kind, dtype, settings = CASES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    oracle = transformers.AutoModelForCausalLM.from_config(config)
    # Biases would start as 0, and the scales of norms as 1.
    for parameter in oracle.parameters():
        parameter.normal_(std=0.2 if parameter.ndim == 2 else 0.7)
    oracle.to(getattr(torch, dtype)).save_pretrained(tmp_path, max_shard_size="100KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    oracle = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    path = tmp_path / "config.json"
    newer = read_config(Settings.read(path))
    in_the_older_form(path)
    assert read_config(Settings.read(path)) == newer

    tokens = torch.randint(101, (300,))
    expected = oracle(tokens[None]).logits[0].numpy()
    session = llm.load(tmp_path).session()
    for start, stop in [(0, 1), (1, 5), (5, 6), (6, 20), (20, 21), (21, 299), (299, 300)]:
        logits = session.feed(tokens[start:stop].tolist())
        np.testing.assert_allclose(logits, expected[stop - 1], atol=5e-4)


@pytest.fixture(scope="module")
def smollm():
    try:
        return find_folder(SMOLLM)
    except CompileError as error:
        pytest.skip(str(error))


@torch.no_grad()
def test_smollm_chats_as_in_transformers(smollm):
    messages = [
        {"role": "user", "content": "Explain at length, in français 😀, what a compiler does."}
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(smollm)
    oracle = transformers.AutoModelForCausalLM.from_pretrained(smollm, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    expected = oracle.generate(**prompt, max_new_tokens=65, do_sample=False)[0].tolist()
    reply = expected[prompt["input_ids"].shape[1] :]
    assert len(reply) == 65

    model = llm.load(SMOLLM)
    session = model.session()
    assert "".join(model.chat(messages, 65, session=session)) == tokenizer.decode(reply)
    assert list(session.tokens) == expected[:-1]
