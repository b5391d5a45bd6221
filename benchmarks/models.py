"""Fetches or exports the benchmark models into a cache outside the repository.

    python benchmarks/models.py                 # all of them
    python benchmarks/models.py distilgpt2      # prints the file's path

An export needs `pip install torch transformers onnxscript`. The cache is `$ANYSHAPE_MODELS`, or
`~/.cache/anyshape-models`.
"""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray]

CACHE = Path(os.environ.get("ANYSHAPE_MODELS") or Path.home() / ".cache" / "anyshape-models")
DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "kokoro-int8": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
}
GPT2_LAYERS, GPT2_HEADS, GPT2_HEAD_SIZE = 6, 12, 64
GPT2_CACHE = [f"{layer}.{part}" for layer in range(GPT2_LAYERS) for part in ("key", "value")]


def encoder_feeds(batch: int, length: int) -> Feeds:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def decoder_feeds(batch: int, length: int, past: int) -> Feeds:
    random, shape = np.random.default_rng(0), (batch, GPT2_HEADS, past, GPT2_HEAD_SIZE)
    return {
        "input_ids": random.integers(0, 50000, (batch, length)),
        "attention_mask": np.ones((batch, past + length), np.int64),
        **{f"past.{name}": random.standard_normal(shape, np.float32) for name in GPT2_CACHE},
    }


def image_feeds(batch: int, height: int, width: int) -> Feeds:
    shape = (batch, 3, height, width)
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, np.float32)}


def spectrum_feeds(batch: int) -> Feeds:
    """Makes 30 seconds of input for Whisper's encoder, which takes no other length."""
    shape = (batch, 80, 3000)
    return {"input_features": np.random.default_rng(0).standard_normal(shape, np.float32)}


def speech_feeds(phonemes: int) -> Feeds:
    """Makes inputs for Piper, with scales at which it adds no noise."""
    return {
        "input": np.random.default_rng(0).integers(1, 120, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def styled_speech_feeds(phonemes: int) -> Feeds:
    """Makes inputs for Kokoro, with a made-up voice."""
    random = np.random.default_rng(0)
    return {
        "input_ids": np.pad(random.integers(43, 69, (1, phonemes)), [(0, 0), (1, 1)]),
        "style": 0.1 * random.standard_normal((1, 256), np.float32),
        "speed": np.ones(1, np.float32),
    }


def _export_decoder(path: Path, dynamo: bool) -> None:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class WithFlatCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, input_ids: Any, attention_mask: Any, past: list[Any]) -> Any:
            cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
            result = self.model(input_ids, attention_mask=attention_mask, past_key_values=cache)
            layers = result.past_key_values.layers
            return result.logits, *(x for layer in layers for x in (layer.keys, layer.values))

    feeds = decoder_feeds(2, 3, 5)
    ids, mask, *past = map(torch.from_numpy, feeds.values())
    past_axes = {0: "batch_size", 2: "past_sequence_length"}
    axes = [
        {0: "batch_size", 1: "sequence_length"},
        {0: "batch_size", 1: "past_sequence_length + sequence_length"},
        [past_axes] * len(past),
    ]
    outputs = ["logits", *(f"present.{name}" for name in GPT2_CACHE)]
    _export(WithFlatCache(), (ids, mask, past), list(feeds), axes, outputs, path, dynamo)


def _export_resnet(path: Path, dynamo: bool) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    feeds = image_feeds(2, 224, 192)
    axes = [{0: "batch_size", 2: "height", 3: "width"}]
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    _export(model, inputs, list(feeds), axes, ["logits"], path, dynamo)


def _export_mobilenet(path: Path) -> None:
    """Its weights are seeded, not trained, which the timings do not depend on."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    config = MobileNetV2Config(num_labels=1000, tf_padding=False, initializer_range=0.1)
    model = MobileNetV2ForImageClassification(config)
    feeds = image_feeds(2, 224, 192)
    axes = [{0: "batch_size", 2: "height", 3: "width"}]
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    _export(model, inputs, list(feeds), axes, ["logits"], path, dynamo=False)


def _export_speech_encoder(path: Path) -> None:
    import torch
    from transformers import WhisperModel

    model, feeds = WhisperModel.from_pretrained("openai/whisper-tiny").encoder, spectrum_feeds(1)
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    _export(model, inputs, list(feeds), [{0: "batch_size"}], ["states"], path, dynamo=False)


def _export(
    model: Any,
    inputs: tuple[Any, ...],
    names: list[str],
    axes: list[Any],
    outputs: list[str],
    path: Path,
    dynamo: bool,
) -> None:
    import torch

    if dynamo:
        options = {"dynamic_shapes": tuple(axes), "external_data": False, "verbose": False}
    else:
        flat = [each for item in axes for each in (item if isinstance(item, list) else [item])]
        options = {"dynamic_axes": dict(zip(names, flat, strict=True)), "opset_version": 17}
    torch.onnx.export(
        model.eval(),
        inputs,
        path,
        input_names=names,
        output_names=outputs,
        dynamo=dynamo,
        **options,
    )


EXPORTS: dict[str, Callable[[Path], None]] = {
    "distilgpt2": partial(_export_decoder, dynamo=True),
    "distilgpt2-torchscript": partial(_export_decoder, dynamo=False),
    "resnet50": partial(_export_resnet, dynamo=True),
    "resnet50-torchscript": partial(_export_resnet, dynamo=False),
    "mobilenet": _export_mobilenet,
    "whisper-encoder": _export_speech_encoder,
}
NAMES = [*DOWNLOADS, *EXPORTS]


def exported_path(name: str) -> Path:
    return CACHE / f"{name}.onnx"


def model_path(name: str) -> Path:
    """Gives the model's file, which is fetched or exported if it is not at hand."""
    if name in DOWNLOADS:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*DOWNLOADS[name]))
    if not (path := exported_path(name)).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        EXPORTS[name](unfinished := path.with_suffix(".partial.onnx"))
        unfinished.replace(path)
    return path


def main(description: str | None, known: Sequence[str], path_of: Callable[[str], Path]) -> None:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"there is no model {unknown[0]}; choose from {', '.join(known)}")
    for name in names:
        try:
            print(path_of(name))
        except ImportError as error:
            parser.exit(1, f"{name} needs the package {error.name}\n")


if __name__ == "__main__":
    main(__doc__, NAMES, model_path)
