"""What a checkpoint's `config.json` says about a model of the Llama family."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from anyshape.llm.settings import Settings

Shapes: TypeAlias = dict[str, tuple[int, ...]]

_CONTEXT_LENGTHS = {"llama": 2048, "mistral": 131072, "qwen2": 32768, "qwen3": 32768}
ARCHITECTURES = tuple(_CONTEXT_LENGTHS)
_QKV = "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"
_MLP = "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"


@dataclass(frozen=True)
class Config:
    vocabulary_size: int
    context_length: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    frequencies: tuple[float, ...]
    """The angle by which each pair of a head's features turns from one position to the next."""
    windows: tuple[int | None, ...]
    """For each layer, how many keys a query sees. None is all of them."""
    biased: tuple[str, ...]
    """The projections that have a bias."""
    normalizes_heads: bool
    is_tied: bool
    """Whether the embedding is also the matrix that gives the logits."""

    def layer_shapes(self) -> Shapes:
        """Gives the shape of each of a layer's weights, by name."""
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        modules: Shapes = {
            "input_layernorm": (self.width,),
            "self_attn.q_proj": (queries, self.width),
            "self_attn.k_proj": (keys, self.width),
            "self_attn.v_proj": (keys, self.width),
            "self_attn.o_proj": (self.width, queries),
            "post_attention_layernorm": (self.width,),
            "mlp.gate_proj": (self.mlp_width, self.width),
            "mlp.up_proj": (self.mlp_width, self.width),
            "mlp.down_proj": (self.width, self.mlp_width),
        }
        if self.normalizes_heads:
            modules["self_attn.q_norm"] = modules["self_attn.k_norm"] = (self.head_size,)
        weights = {f"{name}.weight": shape for name, shape in modules.items()}
        return weights | {f"{name}.bias": modules[name][:1] for name in self.biased}


def read_config(settings: Settings) -> Config:
    """Checks the settings. One that is left out has the value that transformers gives it."""
    if not settings.path.exists():
        raise settings.error("there is no such file, and a checkpoint needs it")
    if (kind := settings.text("model_type")) not in ARCHITECTURES:
        raise settings.error(
            f"the architecture {kind!r} is not supported; there are {', '.join(ARCHITECTURES)}."
            " An ONNX export of it may work"
        )
    if "quantization_config" in settings:
        raise settings.error("this checkpoint is quantised; give the original one, and quantize=")
    if (activation := settings.text("hidden_act", "silu")) not in ("silu", "swish"):
        raise settings.error(f"hidden_act is {activation!r}, but only 'silu' is supported")
    width, heads = settings.integer("hidden_size"), settings.integer("num_attention_heads")
    head_size = settings.integer("head_dim", 128 if kind == "qwen3" else width // heads)
    key_heads = settings.integer("num_key_value_heads", heads)
    if heads % key_heads:
        raise settings.error(f"{heads} heads cannot share the keys of {key_heads}")
    if head_size % 2 or head_size > 2**16:
        raise settings.error(f"a head's size is even and at most {2**16}, not {head_size}")
    return Config(
        vocabulary_size=settings.integer("vocab_size"),
        context_length=settings.integer("max_position_embeddings", _CONTEXT_LENGTHS[kind]),
        width=width,
        mlp_width=settings.integer("intermediate_size"),
        heads=heads,
        key_heads=key_heads,
        head_size=head_size,
        epsilon=settings.number("rms_norm_eps", 1e-6),
        frequencies=_frequencies(settings, head_size),
        windows=_windows(settings, kind),
        biased=_biased(settings, kind),
        normalizes_heads=kind == "qwen3",
        is_tied=settings.flag("tie_word_embeddings"),
    )


def _biased(settings: Settings, kind: str) -> tuple[str, ...]:
    if kind in ("mistral", "qwen2"):
        return _QKV if kind == "qwen2" else ()
    attention = (*_QKV, "self_attn.o_proj") if settings.flag("attention_bias") else ()
    return attention + (_MLP if kind == "llama" and settings.flag("mlp_bias") else ())


def _windows(settings: Settings, kind: str) -> tuple[int | None, ...]:
    if (depth := settings.integer("num_hidden_layers")) > 2**16:
        raise settings.error(f"{depth} layers are too many")
    # Here alone, `null` differs from no setting: it turns the window off.
    is_off = "sliding_window" in settings.values and "sliding_window" not in settings
    if is_off or kind == "llama" or not (kind == "mistral" or settings.flag("use_sliding_window")):
        return (None,) * depth
    window = settings.integer("sliding_window", 4096)
    if kind == "mistral":
        return (window,) * depth
    if "layer_types" not in settings:
        first = settings.integer("max_window_layers", 28, least=0)
        return tuple(window if layer >= first else None for layer in range(depth))
    types, known = settings.items("layer_types"), ("full_attention", "sliding_attention")
    if len(types) != depth or any(type not in known for type in types):
        raise settings.error(f"layer_types must be {' or '.join(known)} for each of {depth} layers")
    return tuple(window if type == "sliding_attention" else None for type in types)


def _frequencies(settings: Settings, head_size: int) -> tuple[float, ...]:
    rope = settings.section("rope_scaling" if "rope_scaling" in settings else "rope_parameters")
    if rope.number("partial_rotary_factor", settings.number("partial_rotary_factor", 1)) != 1:
        raise settings.error("a partial_rotary_factor other than 1 is not supported")
    base = rope.number("rope_theta", settings.number("rope_theta", 10000))
    kind = rope.text("rope_type", rope.text("type", "default"))
    if kind not in ("default", "linear", "llama3"):
        raise settings.error(
            f"the rope type {kind!r} is not supported; there are default, linear and llama3"
        )
    factor = 1 if kind == "default" else rope.number("factor")
    if not (base and factor):
        raise settings.error("rope_theta and the rope's factor must be above 0")
    frequencies = base ** -(np.arange(0, head_size, 2) / head_size)
    if kind != "llama3":
        return tuple((frequencies / factor).tolist())
    # Llama 3 slows the pairs that turn few times in the original context, and keeps the fast ones.
    turns = frequencies * rope.integer("original_max_position_embeddings") / (2 * math.pi)
    kept = np.interp(
        turns, [rope.number("low_freq_factor"), rope.number("high_freq_factor")], [0, 1]
    )
    return tuple((frequencies * (kept + (1 - kept) / factor)).tolist())
