"""The memory layouts that Python and generated code share. The emitter takes its offsets from here.

An entry is `int32 f(Context*, DLTensor* inputs, DLTensor* outputs)` and returns a `Status`. Tensors
are dense and row-major. The caller gives each output a `shape` array of `MAX_RANK` elements, and
afterwards owns its `data`, which it frees with `free(data - BLOCK_HEADER)`, or on Windows with
`_aligned_free`.
"""

import ctypes
from ctypes import c_char, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any

MAX_RANK = 32
BLOCK_HEADER = 64
"""The bytes between a `Block` and its data, and the alignment of both."""
MAX_ALLOCATION = 2**40
"""The most bytes in one block, be it a tensor or the arena."""
MESSAGE_SIZE = 4096
DRAWS_OF_A_CONTEXT = 2**40
"""A model's contexts count their `draws` from this far apart, so that their numbers differ."""

ENTRY = "anyshape_main"
INITIALIZER = "anyshape_init"
TRIM = "anyshape_trim"
"""`void (Context*)`: frees the arena and the blocks that a context keeps for reuse."""
POOL_START = "anyshape_pool_start"
"""`void (Pool*, int64 threads)`."""
POOL_STOP = "anyshape_pool_stop"
"""`void (Pool*)`: joins the workers of an idle pool."""

DLPACK_CPU = 1
DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}
"""DLPack's type code for each of NumPy's kind letters. Our only type of the kind "V" is bf16."""


class Status(IntEnum):
    OK = 0
    BAD_INPUT = 1
    EXTERN_FAILED = 2
    CANCELLED = 3
    NO_ROOM = 4
    """The message is the number of a state, and the rows that its buffer must hold."""


def _marked(kind: Any, **marks: object) -> Any:
    """Copies a simple type, with marks for generated code. Python still reads plain numbers."""
    return type(kind)(kind.__name__, kind.__bases__, {"_type_": kind._type_, **marks})


@cache
def pointer_to(target: Any) -> Any:
    return _marked(c_void_p, target=target)


def atomic(kind: Any) -> Any:
    return _marked(kind, is_atomic=True)


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", pointer_to(c_int64)),
        ("strides", pointer_to(c_int64)),
        ("byte_offset", c_uint64),
    ]


class Block(ctypes.Structure):
    """The header of an allocation. It is on its context's `live` or `spare` list."""


Block._fields_ = [  # pyright: ignore[reportPrivateUsage]
    ("next", pointer_to(Block)),
    ("link", pointer_to(pointer_to(Block))),  # the pointer that points to this block
    ("capacity", c_int64),
    ("references", c_int64),
    ("reusable", c_int64),  # whether it goes to the spare list when it is freed
    ("adopted", c_int64),  # set once someone outside has taken on freeing it
]


class Box(ctypes.Structure):
    """A tensor or a shape on its way into or out of a function, a branch, a loop or a cell."""

    _fields_ = [
        ("data", c_void_p),
        ("owner", pointer_to(Block)),  # null for the caller's inputs and the weights
        ("rank", c_int64),
        ("dims", c_int64 * MAX_RANK),
    ]


class WeightPlace(ctypes.Structure):
    """Where a weight is that the initializer reads itself. The path follows, as a C string.

    A weight that is in memory has its address in `data` instead.
    """

    _fields_ = [("start", c_int64), ("data", c_void_p)]


class Context(ctypes.Structure):
    """Everything that a call needs besides its arguments. One call uses it at a time.

    Saved models hold code that knows these offsets. So a field is only ever added, at the end, and
    zero must suit it. That goes for a GPU's fields too, which is why they are not a subclass's.
    """

    _fields_ = [
        ("weights", pointer_to(c_void_p)),  # the data of each
        ("externs", pointer_to(c_void_p)),  # an `Extern` for each call site
        ("pool", c_void_p),  # null for one thread
        ("stack_limit", c_void_p),  # recursion stops before the stack reaches this address
        ("stack_end", c_void_p),  # the lowest address of the calling thread's stack
        ("live", pointer_to(Block)),
        ("spare", pointer_to(Block)),
        ("borrowed", c_void_p),  # during an extern call, the block of each argument
        ("fault", atomic(c_void_p)),  # the format string of the first check that failed in a kernel
        ("fault_values", c_int64 * 2),
        ("message", c_char * MESSAGE_SIZE),
        ("arena", pointer_to(Block)),  # in which planned tensors lie
        ("allocate_result", c_void_p),  # null, or `Block* (int64 size)`, which sets `capacity`
        ("cancel", atomic(c_int64)),  # any thread may set it to end the call, which then clears it
        ("poll", c_void_p),  # null, or `int32 (Context*)`, which cancels unless it gives 0
        ("polled", c_int64),  # when `poll` was last asked
        ("seed", c_uint64),  # of the random ops
        ("draws", c_uint64),  # how many random tensors they have made
        # A GPU model's host code reaches the device through these.
        ("cuLaunchKernel", c_void_p),
        ("cuMemAllocFromPoolAsync", c_void_p),
        ("cuMemFreeAsync", c_void_p),
        ("cuMemcpyAsync", c_void_p),
        ("cuStreamSynchronize", c_void_p),
        ("cuEventRecord", c_void_p),
        ("cuEventSynchronize", c_void_p),
        ("cublasGemmEx", c_void_p),
        ("cublasGemmStridedBatchedEx", c_void_p),
        ("kernels", pointer_to(c_void_p)),  # the device functions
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
        # New fields go here, for any target.
    ]


Extern = ctypes.CFUNCTYPE(c_int32, c_void_p, c_int32, c_void_p)
"""A packed function: `int32 f(DLTensor* tensors, int32 count, Context*)`, 0 for success."""

Entry = ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p)
Trim = ctypes.CFUNCTYPE(None, c_void_p)
