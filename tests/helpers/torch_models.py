"""Small seeded models of transformers' architectures, each with inputs of three shapes."""

from dataclasses import dataclass

import torch
import transformers
from torch.export import Dim

_TEXT = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "vocab_size": 100}
_LAYERS = {"num_hidden_layers": 2}


def _tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 :] = 0
    return {"input_ids": torch.randint(100, (batch, length)), "attention_mask": mask}


def _token_pairs(batch, length):
    return _tokens(batch, length) | {"decoder_input_ids": torch.randint(100, (batch, length + 3))}


def _images(*shape):
    return {"pixel_values": torch.randn(shape[0], 3, *shape[1:])}


def _spectra(batch):
    return {"input_features": torch.randn(batch, 8, 40)}


@dataclass(frozen=True)
class Architecture:
    kind: str
    config: dict
    feeds: object
    shapes: tuple
    varying: tuple
    """The axes of each input that differ among the shapes."""

    def model(self):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(self.kind, use_cache=False, **self.config)
        model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
        # As they start, biases are 0 and scales are 1, which would hide their loss.
        for tensor in (
            x for x in model.state_dict().values() if x.ndim == 1 and x.is_floating_point()
        ):
            tensor.add_(torch.rand_like(tensor) / 4)
        return model.encoder if self.kind == "whisper" else model

    def dynamic_shapes(self):
        return {
            name: dict.fromkeys(self.varying, Dim.DYNAMIC) for name in self.feeds(*self.shapes[0])
        }


_SENTENCES = _tokens, ((2, 9), (3, 17), (5, 6)), (0, 1)
_PICTURES = _images, ((2, 64, 96), (3, 71, 65), (4, 80, 128)), (0, 2, 3)
_STAGES = {"hidden_sizes": [32, 64], "depths": [1, 2]}
_WHISPER = {"d_model": 32, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
_WHISPER |= {"encoder_layers": 2, "decoder_layers": 0, "encoder_ffn_dim": 48}
_WHISPER |= {"num_mel_bins": 8, "max_source_positions": 20}

ARCHITECTURES = {
    "minilm": Architecture("bert", _TEXT | _LAYERS, *_SENTENCES),
    "resnet": Architecture("resnet", {"embedding_size": 16, **_STAGES}, *_PICTURES),
    "vit": Architecture(
        "vit",
        _TEXT | _LAYERS | {"image_size": 32, "patch_size": 8},
        _images,
        ((2, 32, 32), (3, 32, 32), (5, 32, 32)),
        (0,),
    ),
    "whisper": Architecture("whisper", _WHISPER, _spectra, ((2,), (3,), (5,)), (0,)),
    "llama": Architecture("llama", _TEXT | _LAYERS | {"num_key_value_heads": 2}, *_SENTENCES),
    "gpt2": Architecture(
        "gpt2", {"n_embd": 32, "n_head": 4, "n_layer": 1, "vocab_size": 100}, *_SENTENCES
    ),
    "t5": Architecture(
        "t5",
        {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4, "num_layers": 1, "vocab_size": 100},
        _token_pairs,
        *_SENTENCES[1:],
    ),
    "convnext": Architecture(
        "convnext", {"num_stages": 2, "layer_scale_init_value": 0.5, **_STAGES}, *_PICTURES
    ),
}
