"""ONNX Runtime's execution providers, as our targets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import anyshape
from anyshape.onnxruntime.errors import InvalidArgument
from anyshape.onnxruntime.options import refuse

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

Settings: TypeAlias = Mapping[str, Any]
Providers: TypeAlias = Sequence[str | tuple[str, Settings]]


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if "cuda" in anyshape.available_targets() else [CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def chosen_providers(
    providers: Providers | None, settings: Sequence[Settings] | None
) -> dict[str, dict[str, str]]:
    """Gives the first provider that is available, and then the CPU, each with its options."""
    providers = [providers] if isinstance(providers, str) else providers or []
    if settings and len(settings) != len(providers):
        raise InvalidArgument("providers and provider_options differ in length")
    for position, provider in enumerate(providers):
        given: Settings = settings[position] if settings else {}
        name, given = (provider, given) if isinstance(provider, str) else provider
        options = {key: str(value) for key, value in given.items()}
        if name == CPU:
            return {CPU: options}
        if name in get_available_providers():
            # Clients read the GPU's number back, whether or not they gave one.
            return {name: {"device_id": "0"} | options, CPU: {}}
        warnings.warn(
            f"the provider {name!r} is not in the available provider names, and is passed over",
            stacklevel=3,
        )
    return {CPU: {}}


def target_options(providers: Mapping[str, Mapping[str, str]]) -> dict[str, Any]:
    """Gives the keywords of `anyshape.compile`."""
    if (options := providers.get(CUDA)) is None:
        return {}
    if (number := options["device_id"]) != "0":
        refuse(f"device_id={number}", "choose the GPU with CUDA_VISIBLE_DEVICES")
    if options.get("user_compute_stream", "0") != "0":
        refuse("user_compute_stream", "a model of anyshape.compile uses its tensors' stream")
    return {"target": "cuda", "tf32": options.get("use_tf32") in ("1", "True")}
