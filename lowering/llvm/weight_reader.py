"""Reads a weight from its file or its bytes, at the moment when the initializer needs it."""

from __future__ import annotations

from ctypes import c_char

from anyshape.lowering.llvm.allocator import Allocator
from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.types import I32, I64
from anyshape.lowering.llvm.values import NULL, Int, Pointer
from anyshape.runtime.abi import Box, Context, Status, WeightPlace

_UNREADABLE = "cannot read %lld bytes from %s"


class WeightReader:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator

    @native("weights.read")
    def read(
        self, code: Code, context: Pointer[Context], slot: Int, size: Int, result: Pointer[Box]
    ) -> Status:
        """Reads from the `WeightPlace` in a slot of the weight table, into a block of its own."""
        block = self._allocator.allocate(code, size, reusable=False)
        result.set(data=(data := self._allocator.data(block)), owner=block)
        place = context.weights[slot].cast(WeightPlace)
        with code.only_if(place.data != NULL):
            code.copy(data, place.data, size)
            code.ret(Status.OK)
        platform, path = platform_of(code), place[1].cast(c_char)
        file = platform.open_file(path)
        code.fail_if(file == NULL, _UNREADABLE, size, path)
        is_misplaced = ~platform.seek(file, place.start)
        is_short = code.call_c("fread", I64, data, 1, size, file) != size
        code.call_c("fclose", I32, file)
        code.fail_if(is_misplaced | is_short, _UNREADABLE, size, path)
        return Status.OK
