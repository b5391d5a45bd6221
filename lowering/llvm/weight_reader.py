"""Reads a weight from its file, at the moment when the initializer needs it."""

from __future__ import annotations

import os

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.types import I32, I64, PTR
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Pointer
from anyshape.runtime.abi import Context, FilePlace, Status

_UNREADABLE = "cannot read %lld bytes from %s"


@native("weights.read")
def read_weight(
    code: Code, context: Pointer[Context], place: Pointer[FilePlace], target: Bytes, size: Int
) -> Status:
    path = place[1]
    file = code.call_c("fopen", PTR, path, "rb")
    code.fail_if(file == NULL, _UNREADABLE, size, path)
    is_misplaced = code.call_c("fseek", I32, file, place.start, I32(os.SEEK_SET)) != 0
    is_short = code.call_c("fread", I64, target, 1, size, file) != size
    code.call_c("fclose", I32, file)
    code.fail_if(is_misplaced | is_short, _UNREADABLE, size, path)
    return Status.OK
