"""Linking object code into the process."""

import ctypes
import mmap

from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.target import Target
from anyshape.runtime.jit import link

SECTIONS = """
@table = private constant [20000 x i8] zeroinitializer
@state = internal global [9000 x i8] undef
define i64 @distance() {
  ret i64 sub (i64 ptrtoint (ptr @table to i64), i64 ptrtoint (ptr @state to i64))
}"""


def test_sections_stay_together_between_large_reservations():
    """A GPU's driver leaves the address space like this."""
    code, kept = object_code(SECTIONS, Target.host()), []
    for turn in range(64):
        with mmap.mmap(-1, mmap.PAGESIZE * (turn % 8 + 1)):
            kept.append(mmap.mmap(-1, 2**32, mmap.MAP_PRIVATE, prot=0))
        kept.append(library := link(code, ["distance"]))
        assert abs(ctypes.CFUNCTYPE(ctypes.c_int64)(library["distance"])()) < 2**20
