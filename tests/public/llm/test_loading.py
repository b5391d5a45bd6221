"""Folders, the hub, and what is wrong with them."""

import fnmatch
import shutil
import sys

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from tests.helpers.language_models import llama_weights, write_json, write_llama, write_tokenizer

import anyshape
from anyshape import CompileError, llm
from anyshape.llm.config import read_config
from anyshape.llm.folder import find_folder, onnx_file
from anyshape.llm.last_logits import with_last_logits
from anyshape.llm.llama import trace_llama
from anyshape.llm.settings import Settings

DECODER = """<ir_version: 9, opset_import: ["" : 18]>
decoder (
  int64[batch_size, n] input_ids,
  int64[batch_size, total] attention_mask,
  int64[batch_size, n] position_ids,
  float[batch_size, 1, past, 8] "past_key_values.0.key"
) => (float[batch_size, n, 272] logits, float[batch_size, 1, total, 8] "present.0.key")
<int64[1] one = {1}, int64[1] two = {2}, int64[2] outer = {1, 3}> {
  words = Gather(table, input_ids)
  places = Gather(table, position_ids)
  x = Add(words, places)
  rows = Unsqueeze(x, one)
  "present.0.key" = Concat<axis = 2>("past_key_values.0.key", rows)
  mask = Cast<to = 1>(attention_mask)
  column = Unsqueeze(mask, outer)
  seen = Mul("present.0.key", column)
  mean = ReduceMean<keepdims = 0>(seen, two)
  hidden = Add(x, mean)
  logits = MatMul(hidden, head)
}"""


def write_decoder(folder, text=DECODER):
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in {"table": (272, 8), "head": (8, 272)}.items():
        weight = onnx.numpy_helper.from_array(random.standard_normal(shape, "f"), name)
        model.graph.initializer.append(weight)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    write_json(folder / "config.json", {"vocab_size": 272, "n_positions": 20})
    write_tokenizer(folder)
    return folder


def test_an_onnx_decoder_gives_onnx_runtimes_last_logits(tmp_path):
    model = llm.load(write_decoder(tmp_path), threads=1)
    oracle, session = onnxruntime.InferenceSession(tmp_path / "model.onnx"), model.session()
    for tokens in [5, 6, 7], [5, 6, 7, 8], [5, 9, 271, 0], [4]:
        feeds = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens))[None],
            "past_key_values.0.key": np.empty((1, 1, 0, 8), "f"),
        }
        expected = oracle.run(None, feeds)[0][0, -1]
        np.testing.assert_allclose(session.replace(tokens), expected, atol=1e-4)
    assert (model.context_length, model.vocabulary_size) == (20, 272)
    module = with_last_logits(tmp_path / "model.onnx", {"batch_size": 1})
    assert "n, 272]" not in str(anyshape.lower(module, stop_at="fused"))


def test_a_merged_decoder_takes_one_token_at_a_time_after_a_past(tmp_path):
    # Each new row sees all the others of its call, as where there is no causal mask.
    text = DECODER.replace("position_ids,\n", "position_ids, bool[1] use_cache_branch,\n", 1)
    mixing = "own = Unsqueeze(x, one) top = ReduceMax(own, two) rows = Add(own, top)"
    text = text.replace("rows = Unsqueeze(x, one)", mixing)
    write_json(write_decoder(tmp_path, text) / "config.json", {"vocab_size": 272})
    model = llm.load(tmp_path, threads=1)
    session = model.session()
    *_, expected = (session.feed([token]) for token in (5, 6, 7, 8))
    session.truncate(1)
    np.testing.assert_allclose(session.feed([6, 7, 8]), expected, atol=1e-4)
    assert model.context_length == 2048


def test_an_export_with_no_cache(tmp_path):
    text = DECODER.replace(', float[batch_size, 1, total, 8] "present.0.key")', ")")
    with pytest.raises(CompileError, match="--task text-generation-with-past"):
        llm.load(write_decoder(tmp_path, text))


def test_the_first_llamas_state_no_context(tmp_path):
    write_llama(tmp_path, max_position_embeddings=None)
    assert read_config(Settings.read(tmp_path / "config.json")).context_length == 2048


def test_all_layers_are_one_function(tmp_path):
    config = read_config(Settings.read(write_llama(tmp_path) / "config.json"))
    module = anyshape.lower(trace_llama(config, anyshape.Checkpoint(tmp_path)), stop_at="fused")
    parts = "relax.func private @layer", "relax.call @layer", " appends "
    assert [str(module).count(part) for part in parts] == [1, 2, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "the architecture 'mamba' is not supported; there are llama, "),
        ({"rope_scaling": {"type": "yarn"}}, "the rope type 'yarn' is not supported"),
        ({"rope_parameters": {"rope_type": "linear"}}, "config.json: factor is missing"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"hidden_size": "16"}, "hidden_size must be an integer, not '16'"),
        ({"num_attention_heads": 0}, "num_attention_heads must be an integer of 1 or more"),
        ({"num_key_value_heads": 3}, "4 heads cannot share the keys of 3"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor other than 1"),
        ({"quantization_config": {"bits": 4}}, "this checkpoint is quantised"),
        ({"eos_token_id": ["a"]}, "eos_token_id must be a token or a list of them"),
        ({"num_hidden_layers": 3}, "has no tensor called model.layers.2.input_layernorm.weight"),
        (
            {"intermediate_size": 8},
            r"gate_proj.weight has shape \[24, 16\], but config.json implies",
        ),
    ],
)
def test_bad_configs(tmp_path, changes, message):
    with pytest.raises(CompileError, match=message):
        llm.load(write_llama(tmp_path, **changes))


def test_a_missing_tensor(tmp_path):
    weights = {name: x for name, x in llama_weights().items() if name != "lm_head.weight"}
    with pytest.raises(CompileError, match=r"has no tensor called lm_head\.weight"):
        llm.load(write_llama(tmp_path, weights))


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("config.json", None, "config.json: there is no such file"),
        ("config.json", b"{", "config.json is not JSON"),
        ("config.json", b"[]", "does not hold a JSON object"),
        ("config.json", b"\xff", "config.json is not UTF-8"),
        ("tokenizer.json", b"{", "tokenizer.json is not a tokenizer"),
        ("model.safetensors", None, "has no weights: none of model.safetensors, "),
    ],
)
def test_bad_files(tmp_path, file, contents, message):
    (write_llama(tmp_path) / file).unlink()
    if contents:
        (tmp_path / file).write_bytes(contents)
    with pytest.raises(CompileError, match=message):
        llm.load(tmp_path)


def test_bad_names(tmp_path):
    write_llama(tmp_path)
    for name, message in [
        (tmp_path / "none", "there is no folder"),
        (tmp_path / "config.json", "is a file; give the model's folder"),
        ("", "a model is a folder or a name"),
        (None, "a model is a folder or a name"),
    ]:
        with pytest.raises(CompileError, match=message):
            llm.load(name)


def test_a_missing_package_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(CompileError, match=r"needs the package tokenizers .*anyshape\[llm\]"):
        llm.load(write_llama(tmp_path))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves the folder `remote` into `local`, and lists the requests that are not local."""
    remote, local, requests = tmp_path / "remote", tmp_path / "local", []

    def download(name, allow_patterns, local_files_only=False):
        if not local_files_only:
            requests.append(name)
            local.mkdir(exist_ok=True)
            for file in (path.relative_to(remote) for path in remote.rglob("*.*")):
                if any(fnmatch.fnmatch(str(file), pattern) for pattern in allow_patterns):
                    (local / file).parent.mkdir(exist_ok=True)
                    shutil.copy(remote / file, local / file)
        if name != "some/model" or not local.exists():
            raise OSError("404\nand more")
        return str(local)

    remote.mkdir()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return remote, local, requests


def test_a_checkpoint_is_downloaded_once_and_without_its_exports(hub):
    remote, local, requests = hub
    write_llama(write_decoder(remote))
    assert find_folder("some/model") == local
    assert not list(local.glob("*.onnx*"))
    requests.clear()
    assert (find_folder("some/model"), requests) == (local, [])
    (local / "model.safetensors").unlink()
    assert (find_folder("some/model") / "model.safetensors").exists()


def test_an_onnx_decoder_is_downloaded_once_and_with_its_weights(hub):
    remote, local, requests = hub
    write_decoder(remote)
    assert len(list(find_folder("some/model").glob("model.onnx*"))) == 2
    requests.clear()
    assert (find_folder("some/model"), requests) == (local, [])
    for file in "model.onnx_data", "model.onnx", "config.json":
        (local / file).unlink()
        assert (find_folder("some/model") / file).exists()
    with pytest.raises(
        CompileError, match=r"not a folder, and the hub did not give it: 404 and more$"
    ):
        find_folder("other/model")


def test_another_architecture_is_taken_from_its_export(hub):
    remote, local, _ = hub
    write_llama(remote, model_type="gpt2")
    with pytest.raises(CompileError, match="the architecture 'gpt2' is not supported"):
        llm.load("some/model")
    export = "onnx/decoder_model_merged.onnx"
    (remote / "onnx").mkdir()
    (remote / export).touch()
    assert onnx_file(find_folder("some/model")) == local / export
    assert not (local / "model.safetensors").exists()
    assert onnx_file(remote) == remote / export
    assert onnx_file(write_llama(remote)) is None
