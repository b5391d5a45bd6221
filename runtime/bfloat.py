"""Reads bf16 through DLPack, which NumPy refuses to do."""

import ctypes
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.abi import DLPACK_CODES, DLTensor

DLPACK_BFLOAT = 4

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
"""Where the `DLTensor` is in each kind of capsule."""


class _Relabelled:
    """A producer whose bf16 tensors claim to be unsigned. A capsule is its consumer's to change."""

    def __init__(self, producer: Any) -> None:
        self._producer, self.is_bfloat = producer, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        for name, offset in _TENSOR_OFFSETS.items():
            if _capsule_is(capsule, name):
                tensor = DLTensor.from_address(_capsule_pointer(capsule, name) + offset)
                if (tensor.code, tensor.bits) == (DLPACK_BFLOAT, 16):
                    tensor.code, self.is_bfloat = DLPACK_CODES["u"], True
        return capsule


def from_dlpack(producer: Any) -> NDArray[Any]:
    """As `numpy.from_dlpack`."""
    source: Any = _Relabelled(producer)
    array = np.from_dlpack(source)
    return array.view(import_module("ml_dtypes").bfloat16) if source.is_bfloat else array
