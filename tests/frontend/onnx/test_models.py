"""Real models, each compiled once and held against ONNX Runtime at several shapes.

Those that torch must export are tested only where benchmarks/models.py has already made them.
"""

import json
import runpy
import wave
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from tests.helpers.onnx_models import reference
from tests.helpers.support import EXAMPLES, ROOT, fused_attentions

import anyshape
from anyshape import llm


def benchmark_module(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        return SimpleNamespace(**runpy.run_path(str(ROOT / f"benchmarks/{name}.py")))


models, optimized, quantized = map(benchmark_module, ("models", "optimized", "quantized"))


def made_by(make, name):
    try:
        return make(name)
    except ImportError as error:
        pytest.skip(f"making {name} needs the package {error.name}")


def path_of(name):
    if name in quantized.QUANTIZED:
        path_of(quantized.QUANTIZED[name][0])
        return made_by(quantized.quantized_path, name)
    if name in optimized.OPTIMIZED:
        path_of("minilm")  # This skips where nothing can be downloaded.
        return made_by(optimized.optimized_path, name)
    if name in models.EXPORTS and not models.exported_path(name).exists():
        pytest.skip(f"{name} is not exported; run python benchmarks/models.py {name}")
    try:
        return models.model_path(name)
    except Exception as error:  # The client raises many kinds, by version and by cause.
        pytest.skip(f"cannot download {name}: {type(error).__name__}")


def both(name):
    path = path_of(name)
    return anyshape.compile(path, threads=2), reference(path)


def assert_close(model, oracle, feeds, tolerance):
    """Relative to each output's largest element."""
    errors = []
    for got, want in zip(model.run(None, feeds), oracle.run(None, feeds), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        errors.append(np.abs(got - want).max() / np.abs(want).max())
    print(f"{next(iter(feeds.values())).shape}: {np.max(errors):.1e}")
    assert np.max(errors) < tolerance


@pytest.mark.parametrize("name", ["distilgpt2", "distilgpt2-torchscript"])
def test_decoder(name):
    model, oracle = both(name)
    for sizes in [(1, 7, 0), (1, 1, 33), (3, 5, 2)]:
        assert_close(model, oracle, models.decoder_feeds(*sizes), 1e-3)
    padded = models.decoder_feeds(2, 4, 3)
    padded["attention_mask"][1, :2] = 0
    assert_close(model, oracle, padded, 1e-3)
    generate, prompt = (
        runpy.run_path(str(EXAMPLES / "generate_text.py"))["generate"],
        [32, 17050, 318],
    )
    assert list(generate(model, prompt, 40)) == list(generate(oracle, prompt, 40))


@pytest.mark.parametrize("name", ["resnet50", "resnet50-torchscript"])
def test_image_classifier(name):
    model, oracle = both(name)
    for sizes in [(1, 224, 224), (2, 65, 97), (1, 31, 1)]:
        assert_close(model, oracle, models.image_feeds(*sizes), 1e-3)


def test_sentence_embeddings_survive_int8():
    from huggingface_hub import hf_hub_download

    path, example = path_of("minilm"), runpy.run_path(str(EXAMPLES / "sentence_similarity.py"))
    tokenizer = llm.Tokenizer(Path(hf_hub_download(example["REPOSITORY"], "tokenizer.json")))
    runners = anyshape.compile(path, quantize="int8"), reference(path)
    for sentence in example["SENTENCES"]:
        ids = np.array([tokenizer.encode(sentence)])
        feeds = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
        got, want = (runner.run(None, feeds)[0][0].mean(axis=0) for runner in runners)
        assert 0.99 < got @ want / (np.linalg.norm(got) * np.linalg.norm(want)) < 0.99999


def assert_quantized_as_well(model, oracle, exact, feeds):
    """Rounded activations amplify any difference, so each is held against the `exact` model."""
    got, want, true = (runner.run(None, feeds)[0].ravel() for runner in (model, oracle, exact))
    cosine = got @ want / (np.linalg.norm(got) * np.linalg.norm(want))
    ratio = np.linalg.norm(got - true) / np.linalg.norm(want - true)
    shape = next(iter(feeds.values())).shape
    print(f"{shape}: cosine {cosine:.4f}, {ratio:.3f} times ONNX Runtime's error")
    assert cosine > 0.97
    assert ratio < 1.15


@pytest.mark.parametrize(
    "name",
    [
        "minilm-int8",
        pytest.param("minilm-int8-session", marks=pytest.mark.slow),
        pytest.param("minilm-fused-int8", marks=pytest.mark.slow),
    ],
)
def test_quantized_encoder(name):
    (model, oracle), exact = both(name), reference(path_of("minilm"))
    for sizes in [(1, 16), (3, 40), (1, 128)]:
        assert_quantized_as_well(model, oracle, exact, models.encoder_feeds(*sizes))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm-int4", "minilm-int4-qdq", "minilm-bnb4"])
def test_encoder_of_four_bits(name):
    model, oracle = both(name)
    for sizes in [(1, 1), (3, 40), (1, 128)]:
        assert_close(model, oracle, models.encoder_feeds(*sizes), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm-fused", "minilm-session"])
def test_fused_encoder(name):
    model, oracle = both(name)
    for sizes in [(1, 1), (3, 40), (1, 200)]:
        feeds = models.encoder_feeds(*sizes)
        feeds["attention_mask"][-1, 25:] = 0
        assert_close(model, oracle, feeds, 1e-4)
    assert fused_attentions(path_of(name)) == 6


GENAI_SIZES = [(1, 7, 0), (1, 1, 33), (3, 5, 0), (2, 1, 9), (1, 4, 6)]


@pytest.mark.slow
def test_decoder_from_genai():
    model, oracle = both("smollm2-135M-fp32")
    for sizes in GENAI_SIZES:
        assert_close(model, oracle, optimized.genai_feeds(*sizes), 1e-3)
    padded = optimized.genai_feeds(2, 6, 0)
    padded["attention_mask"][1, 3:] = 0
    assert_close(model, oracle, padded, 1e-3)


@pytest.mark.slow
def test_decoder_of_four_bits():
    """The file's `accuracy_level` lets products round their activations to 8 bits."""
    (model, oracle), exact = both("smollm2-135M-int4"), reference(path_of("smollm2-135M-fp32"))
    for batch, length, past in GENAI_SIZES:
        feeds = optimized.genai_feeds(batch, length, past)
        if past:  # A cache of noise would amplify each rounding, so a prompt fills it.
            names, prompt = optimized.SMOLLM_CACHE, optimized.genai_feeds(batch, past, 0)
            cache = exact.run([f"present.{name}" for name in names], prompt)
            feeds.update(zip([f"past_key_values.{name}" for name in names], cache, strict=True))
        assert_quantized_as_well(model, oracle, exact, feeds)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50-int8", "resnet50-int8-qdq"])
def test_quantized_image_classifier(name):
    (model, oracle), exact = both(name), reference(path_of("resnet50-torchscript"))
    for sizes in [(1, 224, 224), (2, 65, 97), (3, 128, 33)]:
        assert_quantized_as_well(model, oracle, exact, models.image_feeds(*sizes))


def test_speech(tmp_path):
    from huggingface_hub import hf_hub_download

    model, oracle = both("piper")
    for phonemes in (1, 9, 30):
        assert_close(model, oracle, models.speech_feeds(phonemes), 5e-3)

    example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "speak.py")))
    try:
        settings = hf_hub_download(example.REPOSITORY, f"{example.VOICE}.json")
    except Exception as error:  # The client raises many kinds, by version and by cause.
        pytest.skip(f"cannot download the voice's settings: {type(error).__name__}")
    samples = example.speak(model, json.loads(Path(settings).read_bytes()), example.PHONEMES)
    example.write_wav(tmp_path / "speech.wav", samples, 22050)
    with wave.open(str(tmp_path / "speech.wav")) as file:
        assert 1 < file.getnframes() / file.getframerate() < 6
        assert np.frombuffer(file.readframes(file.getnframes()), "<i2").std() > 1000


def log_spectrum(samples):
    frames = np.lib.stride_tricks.sliding_window_view(samples.ravel(), 1024)[::256]
    return np.log(np.abs(np.fft.rfft(frames * np.hanning(1024))) + 1e-5).ravel()


@pytest.mark.slow
def test_speech_whose_phase_is_chaotic():
    model, oracle = both("kokoro")
    for phonemes in (3, 12, 30):
        feeds = models.styled_speech_feeds(phonemes)
        (got,), (want,) = model.run(None, feeds), oracle.run(None, feeds)
        assert got.shape == want.shape
        correlation = np.corrcoef(log_spectrum(got), log_spectrum(want))[0, 1]
        print(f"{phonemes} phonemes, {got.size} samples: correlation {correlation:.3f}")
        assert correlation > 0.95


@pytest.mark.slow
def test_quantized_speech():
    """One activation that rounds the other way changes how long the phonemes last."""
    (model, oracle), exact = both("kokoro-int8"), reference(path_of("kokoro"))
    errors = []
    for phonemes in (3, 12, 30):
        feeds = models.styled_speech_feeds(phonemes)
        (got,), (want,) = model.run(None, feeds), oracle.run(None, feeds)
        means = (log_spectrum(x).reshape(-1, 513).mean(axis=0) for x in (got, want))
        correlation = np.corrcoef(*means)[0, 1]
        print(f"{got.size} and {want.size} samples: correlation {correlation:.3f}")
        assert got.size == pytest.approx(want.size, rel=0.2)
        assert correlation > 0.95
        # At this speed each phoneme lasts one frame, so that the spectra line up.
        feeds["speed"] *= 100
        got, want, true = (log_spectrum(x.run(None, feeds)[0]) for x in (model, oracle, exact))
        errors.append([got - true, want - true])
    ours, theirs = np.linalg.norm(np.concatenate(errors, axis=1), axis=1)
    print(f"{ours / theirs:.3f} times ONNX Runtime's error")
    assert ours < 1.15 * theirs


@pytest.mark.slow
def test_decoder_in_float16(tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    converted = convert_float_to_float16(onnx.load(path_of("distilgpt2-torchscript")))
    onnx.save(converted, path := tmp_path / "half.onnx")
    feeds = models.decoder_feeds(1, 9, 0)
    feeds |= {name: x.astype(np.float16) for name, x in feeds.items() if name.startswith("past")}
    assert_close(anyshape.compile(path), reference(path), feeds, 2e-3)
