"""Finds a model's folder, on disk or on the Hugging Face hub, and its weights there."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import anyshape
from anyshape import CompileError
from anyshape.llm.config import ARCHITECTURES
from anyshape.llm.extras import extra
from anyshape.llm.settings import Settings

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SMALL_FILES = ["*.json", "*.jinja"]
_SAFETENSORS = "model.safetensors", "model.safetensors.index.json"
_ONNX = (
    "model.onnx",
    "onnx/model.onnx",
    "decoder_model_merged.onnx",
    "onnx/decoder_model_merged.onnx",
)


def find_folder(name: str | os.PathLike[str]) -> Path:
    """Gives the folder of that name, or else that of the hub's model, which is downloaded once."""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):  # pyright: ignore[reportUnnecessaryIsInstance]
        raise CompileError(f"a model is a folder or a name on the hub, not {name!r}")
    if (folder := Path(name).expanduser()).is_dir():
        return folder.absolute()
    if folder.exists():
        raise CompileError(f"{name} is a file; give the model's folder")
    if not (isinstance(name, str) and _HUB_NAME.fullmatch(name)):
        raise CompileError(f"there is no folder {name}")
    download = extra("huggingface_hub").snapshot_download
    with suppress(OSError, ValueError, CompileError):
        folder = Path(download(name, allow_patterns=_SMALL_FILES, local_files_only=True))
        if _is_complete(folder):
            return folder
    try:
        # The small files come first, so a folder that has its weights has them too.
        folder = Path(download(name, allow_patterns=_SMALL_FILES))
        if not _is_other_architecture(folder):
            folder = Path(download(name, allow_patterns=["model*.safetensors"]))
            if _has_checkpoint(folder):
                return folder
        for file in _onnx_names(folder):
            # An ONNX file's weights lie beside it, under a longer name.
            folder = Path(download(name, allow_patterns=[f"{file}*"]))
            if (folder / file).exists():
                break
    except Exception as error:  # The client raises many kinds, by version and by cause.
        # The first line has only a status. Later ones say, for a gated model, to log in.
        cause = " ".join(str(error).split())
        raise CompileError(
            f"{name} is not a folder, and the hub did not give it: {cause}"
        ) from None
    return folder


def onnx_file(folder: Path) -> Path | None:
    """Gives the folder's ONNX decoder, or None if it is to be read as a checkpoint."""
    is_other = _is_other_architecture(folder)
    if _has_checkpoint(folder) and not is_other:
        return None
    names = _onnx_names(folder)
    for name in names:
        if (folder / name).exists():
            return folder / name
    if is_other:
        return None  # Reading its config names the architecture, which is the cause.
    raise CompileError(f"{folder} has no weights: none of {', '.join([*_SAFETENSORS, *names])}")


def _has_checkpoint(folder: Path) -> bool:
    return any((folder / file).exists() for file in _SAFETENSORS)


def _is_other_architecture(folder: Path) -> bool:
    config = Settings.read(folder / "config.json")
    return "model_type" in config and config.text("model_type") not in ARCHITECTURES


def _onnx_names(folder: Path) -> tuple[str, ...]:
    decoder = Settings.read(folder / "genai_config.json").section("model").section("decoder")
    return (decoder.text("filename"),) if "filename" in decoder else _ONNX


def _is_complete(folder: Path) -> bool:
    """Tells whether an earlier download, which may have been cut short, left all that we need."""
    if not all((folder / file).exists() for file in ("tokenizer.json", "tokenizer_config.json")):
        return False
    if not any((folder / file).exists() for file in ("config.json", "genai_config.json")):
        return False
    if (export := onnx_file(folder)) is not None:
        return _has_external_data(export)
    return not _is_other_architecture(folder) and len(anyshape.Checkpoint(folder)) > 0


def _has_external_data(export: Path) -> bool:
    """Tells whether the files that an ONNX model names for its weights are all there."""
    # Importing onnx is slow, and a checkpoint does without it.
    import onnx
    from google.protobuf.message import DecodeError

    from anyshape.frontend.onnx_raw_data import without_raw_data

    try:
        with export.open("rb") as file:
            graph = onnx.ModelProto.FromString(without_raw_data(file)[0]).graph
    except DecodeError:
        return False
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    locations = {str(entry.value) for entry in entries if entry.key == "location"}
    return all((export.parent / location).exists() for location in locations)
