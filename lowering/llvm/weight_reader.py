"""Reads a weight from its file or its bytes, at the moment when the initializer needs it."""

from __future__ import annotations

import os

from anyshape.lowering.llvm.allocator import Allocator
from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.types import I32, I64, PTR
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
        path = place[1]
        file = code.call_c("fopen", PTR, path, "rb")
        code.fail_if(file == NULL, _UNREADABLE, size, path)
        is_misplaced = code.call_c("fseek", I32, file, place.start, I32(os.SEEK_SET)) != 0
        is_short = code.call_c("fread", I64, data, 1, size, file) != size
        code.call_c("fclose", I32, file)
        code.fail_if(is_misplaced | is_short, _UNREADABLE, size, path)
        return Status.OK
