"""Finds a model's folder, on disk or on the Hugging Face hub, and its weights there."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import anyshape
from anyshape import CompileError
from anyshape.llm.extras import extra
from anyshape.llm.settings import Settings

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SMALL_FILES = ["*.json", "*.jinja"]
_SAFETENSORS = "model.safetensors", "model.safetensors.index.json"
_ONNX = "model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx"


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
        if _is_complete(
            folder := Path(download(name, allow_patterns=_SMALL_FILES, local_files_only=True))
        ):
            return folder
    try:
        # The small files come first, so a folder that has its weights has them too.
        folder = Path(download(name, allow_patterns=_SMALL_FILES))
        folder = Path(download(name, allow_patterns=["model*.safetensors"]))
        if not has_checkpoint(folder):
            # An ONNX file's weights lie beside it, under a longer name.
            patterns = [f"{file}*" for file in _onnx_names(folder)]
            folder = Path(download(name, allow_patterns=patterns))
    except Exception as error:  # The client raises many kinds, by version and by cause.
        cause = str(error).strip().partition("\n")[0]
        raise CompileError(
            f"{name} is not a folder, and the hub did not give it: {cause}"
        ) from None
    return folder


def has_checkpoint(folder: Path) -> bool:
    return any((folder / file).exists() for file in _SAFETENSORS)


def onnx_file(folder: Path) -> Path:
    names = _onnx_names(folder)
    for name in names:
        if (folder / name).exists():
            return folder / name
    raise CompileError(f"{folder} has no weights: none of {', '.join([*_SAFETENSORS, *names])}")


def _onnx_names(folder: Path) -> tuple[str, ...]:
    decoder = Settings.read(folder / "genai_config.json").section("model").section("decoder")
    return (decoder.text("filename"),) if "filename" in decoder else _ONNX


def _is_complete(folder: Path) -> bool:
    """Tells whether an earlier download, which may have been cut short, left all that we need."""
    if not all((folder / file).exists() for file in ("tokenizer.json", "tokenizer_config.json")):
        return False
    # Only the hub can say which other files an ONNX model has.
    return (folder / "config.json").exists() and len(anyshape.Checkpoint(folder)) > 0
