"""The layouts that Python shares with the generated builtin, through which most calls go.

Unlike `abi`, these may change. A saved model whose builtin is not of one of `VERSIONS` does
without it.
"""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_void_p

from anyshape.runtime.abi import Context, DLTensor, pointer_to

VERSION = 2
VERSIONS = 1, VERSION
"""In version 1, `CALL` needs the GIL, and does not read the last two fields of `Plan`."""

CALL = "anyshape_call"
"""A `METH_FASTCALL` function from arrays to a list of arrays, or to None if anything is unusual."""
ALLOCATE_RESULT = "anyshape_allocate_result"
"""`Block* (int64 size)`."""
RELEASE_RESULT = "anyshape_release_result"
"""`void (Block*)`."""
ENTER = "anyshape_enter"
"""`int32 (entry, Context*, inputs, outputs)`: calls the entry without the GIL."""
POLL = "anyshape_poll"
"""A `Context.poll` that runs Python's signal handlers, and leaves their exception pending."""
MAIN_THREAD = "anyshape_main_thread"
"""A variable with the id of the thread on which Python handles signals."""
EXPORTS = CALL, ALLOCATE_RESULT, RELEASE_RESULT, ENTER, POLL, MAIN_THREAD


class Plan(ctypes.Structure):
    """What the builtin knows of one model. Its `self` is a tuple that starts with this address."""

    _fields_ = [
        ("entry", c_void_p),
        ("input_count", c_int64),
        ("output_count", c_int64),
        ("dtypes", c_void_p),  # a tuple: the inputs', then the outputs'
        ("idle", c_void_p),  # a list of tuples, each of which starts with the address of a `Frame`
        ("pool", pointer_to(c_void_p)),  # null for one thread, or to the running pool's address
        ("stack_key", c_int64),  # the thread-local key of each thread's `StackBounds`
        ("tiny", c_int64),  # inputs with fewer elements than this do not pay for releasing the GIL
        ("fail", c_void_p),  # a function that raises, given a status and a message
        ("array_type", c_void_p),
        ("new_array", c_void_p),  # PyArray_NewFromDescr
        ("set_base", c_void_p),  # PyArray_SetBaseObject
        ("take_idle", c_void_p),  # `idle.pop`, which is atomic even without the GIL
        ("array_offset", c_int64),  # where an `ndarray`'s `ArrayObject` starts
    ]


class Frame(ctypes.Structure):
    """The arguments of an entry. One call uses them at a time."""

    _fields_ = [
        ("context", pointer_to(Context)),
        ("inputs", pointer_to(DLTensor)),
        ("outputs", pointer_to(DLTensor)),
    ]


class StackBounds(ctypes.Structure):
    _fields_ = [("stack_limit", c_void_p), ("stack_end", c_void_p)]


class ArrayObject(ctypes.Structure):
    """An `ndarray`, as NumPy's C interface promises it to extensions.

    It starts at the last field of Python's object header, which is longer without the GIL.
    """

    _fields_ = [
        ("python_type", c_void_p),
        ("data", c_void_p),
        ("rank", c_int32),
        ("shape", pointer_to(c_int64)),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
    ]


C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400


class MethodDefinition(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("function", c_void_p), ("flags", c_int32), ("doc", c_char_p)]
