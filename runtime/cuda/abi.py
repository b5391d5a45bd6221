"""The layouts that Python, the host code and the device code of a GPU model share."""

import ctypes
from ctypes import c_int32, c_int64, c_void_p

from anyshape.runtime.abi import Context

DLPACK_CUDA = 2
INVALID_VALUE, OUT_OF_MEMORY = 1, 2
"""Two of the driver's statuses."""

COMPACT = "anyshape_compact"
"""A device function that copies a strided tensor to a dense one, with a thread for each element.

It takes `(target, source, int64* layout, rank, count, element_size)`. The layout is a size and a
stride in bytes for each axis, from the last.
"""

DRIVER_FUNCTIONS = (
    "cuLaunchKernel",
    "cuMemAllocFromPoolAsync",
    "cuMemFreeAsync",
    "cuMemcpyAsync",
    "cuStreamSynchronize",
    "cuEventRecord",
    "cuEventSynchronize",
)
BLAS_FUNCTIONS = ("cublasGemmEx", "cublasGemmStridedBatchedEx")


class Claim(ctypes.Structure):
    """In device memory. Of all the threads whose checks fail, the one that takes it reports."""

    _fields_ = [("taken", c_int64), ("report", c_void_p)]


class Report(ctypes.Structure):
    """In host memory that the device can write, so that a call with no fault copies nothing."""

    _fields_ = [("message", c_int64), ("site", c_void_p), ("values", c_int64 * 2)]


class DeviceContext(Context):
    """A context, and after it all that its host code needs to reach the device.

    Saved models know these offsets too. One that has another layout has another `context_size`.
    """

    _fields_ = [
        *((name, c_void_p) for name in (*DRIVER_FUNCTIONS, *BLAS_FUNCTIONS)),
        ("kernels", c_void_p),  # an array of the device functions
        ("stream", c_void_p),
        ("blas", c_void_p),
        ("memory_pool", c_void_p),
        ("memory_size", c_int64),
        ("claim", c_void_p),
        ("report", c_void_p),
        ("site", c_void_p),  # the text that names the op whose kernels are being launched
        ("checked", c_void_p),  # an event that follows the latest kernel that checks something
        ("unchecked", c_int64),  # whether the host has yet to wait for that event
        ("driver_status", c_int32),  # of the first driver call that failed
        ("blas_status", c_int32),
    ]
