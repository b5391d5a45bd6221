"""The tensors of other libraries, which come in DLPack's capsules."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anyshape.runtime.abi import DLPACK_CODES, DLTensor
from anyshape.runtime.artifact import numpy_dtype

REFUSALS = AssertionError, BufferError, RuntimeError, TypeError, ValueError
"""What libraries raise for a tensor that they cannot export."""

_PLAIN, _VERSIONED = b"dltensor", b"dltensor_versioned"
_MAJOR_VERSION = 1


class _Versioned(ctypes.Structure):
    """A `DLManagedTensorVersioned`. Another major version may move all that follows the numbers."""

    _fields_ = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    ]


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_is = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)


def export(producer: Any, stream: int) -> object:
    """Asks for a capsule of version 1, as a read-only tensor needs, or else for the older kind."""
    try:
        return producer.__dlpack__(stream=stream, max_version=(_MAJOR_VERSION, 0))
    except TypeError:
        return producer.__dlpack__(stream=stream)


def tensor_in(capsule: object) -> DLTensor:
    """Finds a capsule's tensor, which lasts as long as the capsule or its consumer does."""
    if _capsule_is(capsule, _PLAIN):
        return DLTensor.from_address(capsule_pointer(capsule, _PLAIN))
    if not _capsule_is(capsule, _VERSIONED):
        raise TypeError("its __dlpack__ gives no unused DLPack capsule")
    managed = _Versioned.from_address(capsule_pointer(capsule, _VERSIONED))
    if managed.major != _MAJOR_VERSION:
        raise BufferError(
            f"its __dlpack__ gives version {managed.major}.{managed.minor} of DLPack, and anyshape"
            f" reads version {_MAJOR_VERSION}"
        )
    return managed.tensor


def from_dlpack(producer: Any) -> NDArray[Any]:
    """Does what `numpy.from_dlpack` does, and also takes bf16."""
    source: Any = _Relabelled(producer)
    array = np.from_dlpack(source)
    if source.bfloat is None:
        return array
    # The producer may hand out the same description again.
    source.bfloat.code = DLPACK_CODES["V"]
    return array.view(numpy_dtype("bfloat16"))


class _Relabelled:
    """A producer whose bf16 tensor claims to be unsigned."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.bfloat: DLTensor | None = None

    def __dlpack__(self, **options: Any) -> Any:
        tensor = tensor_in(capsule := self._producer.__dlpack__(**options))
        if (tensor.code, tensor.bits) == (DLPACK_CODES["V"], 16):
            tensor.code, self.bfloat = DLPACK_CODES["u"], tensor
        return capsule
