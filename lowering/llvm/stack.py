"""Checks that the calling thread, which may have little stack, has room for a large frame."""

from llvmlite import ir

from anyshape.lowering.llvm.code import Code, declare
from anyshape.lowering.llvm.types import I32

PLAIN_FRAMES = 16 * 1024
"""Ample stack for a function and all that it calls, without their arrays."""


def require_stack(code: Code, size: int, where: str) -> None:
    needed = size + PLAIN_FRAMES
    message = f"%s needs {needed // 1024} KiB of stack, more than this thread has left"
    code.fail_if(code.stack_pointer() < code.context.stack_end + needed, message, where)


def guard_large_frame(code: Code, where: str) -> ir.Function:
    """Moves the body of a finished function into one that is called only if its frame fits.

    A function cannot check for itself: its frame is there before its first instruction. Gives
    the function that has the body.
    """
    if code.frame_bytes <= PLAIN_FRAMES:
        return code.function
    guard = code.function
    body = declare(code.module, f"frame.{guard.name}", I32, [arg.type for arg in guard.args])
    body.linkage, body.args, body.blocks, guard.blocks = "internal", guard.args, guard.blocks, []
    body.attributes.add("noinline")
    check = Code(guard)
    require_stack(check, code.frame_bytes, where)
    check.ret(check.call(body, *guard.args))
    return body
