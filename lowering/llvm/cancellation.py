"""How a running call is stopped: the context's `cancel` flag, and the `poll` function that sets it.

The host's loops and calls, the slices of large kernels and `kernel.checkpoint` look at the flag.
Once it is set, large kernels do nothing, and the host function returns before it next acts on a
tensor's content. So a kernel call costs no check of its own.
"""

from __future__ import annotations

import ctypes
from collections.abc import Generator
from contextlib import contextmanager
from ctypes import c_int64, c_void_p

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.thread_pool import Pool
from anyshape.lowering.llvm.types import I32, I64, Operand
from anyshape.lowering.llvm.values import NULL, Bool, Bytes, Int, Ints, Pointer
from anyshape.runtime.abi import Context, Status, pointer_to

_POLL_BITS = 26
"""`poll` is asked at most once in 2 ** 26 ns, which is 67 ms."""
_WORK_BETWEEN_CHECKS = 1 << 18
_TASKS_IN_A_SLICE = 32


class _Job(ctypes.Structure):
    _fields_ = [
        ("context", pointer_to(Context)),
        ("task", c_void_p),
        ("closure", c_void_p),
        ("caller", c_int64),  # the id of the thread that started it
        ("slice_length", c_int64),
    ]


def leave_if_cancelled(code: Code, polls: bool = False) -> None:
    """Fails a host function if its call has been cancelled."""
    context = code.context
    cancelled = _poll(code, context, context.field("polled")) if polls else _is_cancelled(context)
    code.fail_if(cancelled, "the call was cancelled", status=Status.CANCELLED)


class Progress:
    """How much a kernel's function has done since it last looked at the flag."""

    def __init__(self, code: Code) -> None:
        self._code = code
        # The context's time of the last poll will not do: a worker would use up the caller's polls.
        self._work, self._polled = code.local(c_int64, "work"), code.local(c_int64, "polled")
        for slot in (self._work, self._polled):
            code.at_entry.store(I64(0), slot)

    @contextmanager
    def if_cancelled(self, more_work: Operand) -> Generator[None]:
        code = self._code
        self._work.value = work = self._work.value + more_work
        with code.only_if(work.above(_WORK_BETWEEN_CHECKS), likely=False):
            self._work.value = 0
            with code.only_if(_poll(code, code.context, self._polled)):
                yield


@native("cancellation.run_in_slices")
def run_in_slices(
    code: Code, context: Pointer[Context], task: Bytes, closure: Bytes, count: Int, grain: Int
) -> None:
    """Runs a task over `[0, count)`, on the pool if there is one, with checkpoints on the way."""
    job = code.local(_Job, "job")
    job.set(caller=platform_of(code).thread_id(), slice_length=grain * _TASKS_IN_A_SLICE)
    job.set(context=context, task=task, closure=closure)
    pool = context.pool.cast(Pool)
    with code.if_else(pool) as (shared, alone):
        with shared:
            pool.run(pool, _sliced.emit(code.module), job, count, grain)
        with alone:
            _sliced(code, job, 0, count)


@native("cancellation.sliced")
def _sliced(code: Code, job: Pointer[_Job], begin: Int, end: Int) -> None:
    """Runs one thread's range of a job. Only the caller's thread polls; the others see the flag.

    The pool gives a caller that waits for the others an empty range, so that it goes on polling.
    """
    context, task, closure, length = job.context, job.task, job.closure, job.slice_length
    is_caller, done = platform_of(code).thread_id() == job.caller, code.variable(begin, "done")
    with code.forever():
        with code.only_if(is_caller):
            _poll(code, context, context.field("polled"))
        start = done.value
        code.return_if((start >= end) | _is_cancelled(context))
        done.value = stop = (start + length).at_most(end)
        task(closure, start, stop)


def _is_cancelled(context: Pointer[Context]) -> Bool:
    return context.cancel.load("monotonic") != 0


@native("cancellation.poll")
def _poll(code: Code, context: Pointer[Context], polled: Ints) -> Bool:
    """Asks `poll` if the clock has ticked since `polled`, and tells whether the call is cancelled.

    Where that is 0, the count of time only starts: short work never asks.
    """
    poll = context.poll
    with code.only_if((poll != NULL) & ~_is_cancelled(context)):
        before, now = polled.value, platform_of(code).nanoseconds(coarse=True) >> _POLL_BITS
        with code.only_if(now != before):
            polled.value = now
            with code.only_if(before != 0), code.only_if(poll(context, returns=I32)):
                context.cancel.exchange(1, "monotonic")
    return _is_cancelled(context)
