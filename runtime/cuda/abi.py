"""The layouts that Python, the host code and the device code of a GPU model share."""

import ctypes
import re
from ctypes import c_int64, c_void_p

from anyshape.runtime.abi import Context, atomic, pointer_to

DLPACK_CUDA = 2
INVALID_VALUE, OUT_OF_MEMORY = 1, 2
"""Two of the driver's statuses."""

COMPACT = "anyshape_compact"
"""A device function that copies a strided tensor to a dense one, with a thread for each element.

It takes `(target, source, int64* layout, rank, count, element_size)`. The layout is a size and a
stride in bytes for each axis, from the last.
"""

BLAS_FUNCTIONS = [name for name in vars(Context) if name.startswith("cublas")]
DRIVER_FUNCTIONS = [name for name in vars(Context) if re.match("cu[A-Z]", name)]
"""A context has the address of each, in a field of the same name."""


class Report(ctypes.Structure):
    """In host memory that the device can write, so that a call with no fault copies nothing."""

    _fields_ = [("message", c_int64), ("site", c_void_p), ("values", c_int64 * 2)]


class Claim(ctypes.Structure):
    """In device memory. Of all the threads whose checks fail, the one that takes it reports."""

    _fields_ = [("taken", atomic(c_int64)), ("report", pointer_to(Report))]
