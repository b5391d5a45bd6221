"""Finds NVIDIA's libraries: the driver on the system, and the others where pip put them."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from anyshape.runtime.errors import CompileError

_DRIVER = "libcuda.so.1"
_INSTALL = 'install it with: pip install "anyshape[cuda]"'


def load_driver() -> Any:
    if sys.platform != "linux":
        raise CompileError("the target 'cuda' needs Linux")
    try:
        return ctypes.CDLL(_DRIVER)
    except OSError as error:
        raise CompileError(f"the target 'cuda' needs NVIDIA's driver: {error}") from None


def load_blas() -> Any:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib  # pyright: ignore[reportMissingTypeStubs]

        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, OSError, RuntimeError):
        raise CompileError(f"a matrix product on the GPU needs cuBLAS; {_INSTALL}") from None


def libdevice_path(needed_for: str) -> str:
    try:
        from cuda.pathfinder import find_bitcode_lib  # pyright: ignore[reportMissingTypeStubs]

        return find_bitcode_lib("device")
    except (ImportError, RuntimeError):
        raise CompileError(f"{needed_for} on the GPU needs libdevice; {_INSTALL}") from None
