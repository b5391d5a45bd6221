"""How a running call is stopped: the context's `cancel` flag, and the `poll` function that sets it.

The host's loops and calls, the slices of large kernels and `kernel.checkpoint` look at the flag.
Once it is set, large kernels do nothing, and the host function returns before it next acts on a
tensor's content. So a kernel call costs no check of its own.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager

from llvmlite import ir

from anyshape.lowering.llvm.code import I1, I32, I64, NULL, PTR, VOID, Code, define
from anyshape.runtime.abi import Context, Pool, Status

_CHEAP_CLOCK = 6
"""Linux's CLOCK_MONOTONIC_COARSE, and macOS's CLOCK_MONOTONIC."""
_POLL_BITS = 26
"""`poll` is asked at most once in 2 ** 26 ns, which is 67 ms."""
_WORK_BETWEEN_CHECKS = 1 << 18
_TASKS_IN_A_SLICE = 32


def nanoseconds(code: Code, clock: int) -> ir.Value:
    time = code.stack(16, "time")
    code.call_c("clock_gettime", I32, I32(clock), time)
    return code.b.add(code.b.mul(code.item(time, 0), I64(10**9)), code.item(time, 1))


def leave_if_cancelled(code: Code, polls: bool = False) -> None:
    """For a host function."""
    context = code.args[0]
    cancelled = _poll(code, context) if polls else _flag(code, context)
    code.fail_if(cancelled, "the call was cancelled", status=Status.CANCELLED)


class Progress:
    """How much a kernel's function has done since it last looked at the flag."""

    def __init__(self, code: Code) -> None:
        self._code = code
        # The context's time of the last poll will not do: a worker would use up the caller's turns.
        self._work, self._polled = code.stack(8, "work"), code.stack(8, "polled")
        for slot in (self._work, self._polled):
            code.at_entry.store(I64(0), slot)

    @contextmanager
    def if_cancelled(self, more_work: ir.Value) -> Generator[None]:
        code = self._code
        work = code.b.add(code.item(self._work, 0), more_work)
        code.set_item(self._work, 0, work)
        with code.only_if(code.b.icmp_unsigned(">", work, I64(_WORK_BETWEEN_CHECKS)), likely=False):
            code.set_item(self._work, 0, 0)
            with code.only_if(code.call(_poll_function(code.module), code.args[0], self._polled)):
                yield


def run_in_slices(module: ir.Module) -> ir.Function:
    """Runs a task over `[0, count)`, on the pool if there is one, with checkpoints on the way."""
    if function := module.globals.get(name := "cancellation.run_in_slices"):
        return function
    code = define(module, name, VOID, context=PTR, task=PTR, closure=PTR, count=I64, grain=I64)
    context, task, closure, count, grain = code.args
    sliced = _sliced(module)
    length = code.b.mul(grain, I64(_TASKS_IN_A_SLICE))
    job = code.array([context, task, closure, code.call_c("pthread_self", PTR), length])
    pool = code.get(context, Context, "pool")
    with code.b.if_else(code.compare(pool, "!=", NULL)) as (shared, alone):
        with shared:
            code.call_pointer(code.get(pool, Pool, "run"), VOID, pool, sliced, job, count, grain)
        with alone:
            code.call(sliced, job, 0, count)
    code.b.ret_void()
    return code.function


def _sliced(module: ir.Module) -> ir.Function:
    """One thread's range of such a job. Only the caller's thread polls; the others see the flag.

    The pool gives a caller that waits for the others an empty range, so that it goes on polling.
    """
    code = define(module, "cancellation.sliced", VOID, job=PTR, begin=I64, end=I64)
    (job, begin, end), b = code.args, code.b
    context, task, closure, caller = (code.item(job, slot, PTR) for slot in range(4))
    length, done = code.item(job, 4), code.array([begin], "done")
    is_caller = code.compare(code.call_c("pthread_self", PTR), "==", caller)
    with code.forever() as finished:
        with code.only_if(is_caller):
            _poll(code, context)
        start = code.item(done, 0)
        with code.only_if(b.or_(code.compare(start, ">=", end), _flag(code, context))):
            b.branch(finished)
        stop = code.call_c("llvm.smin.i64", I64, b.add(start, length), end)
        code.call_pointer(task, VOID, closure, start, stop)
        code.set_item(done, 0, stop)
    b.ret_void()
    return code.function


def _flag(code: Code, context: ir.Value) -> ir.Value:
    place = code.field(context, Context, "cancel")
    return code.compare(code.b.load_atomic(place, "monotonic", 8, "cancel", typ=I64), "!=", 0)


def _poll(code: Code, context: ir.Value) -> ir.Value:
    return code.call(_poll_function(code.module), context, code.field(context, Context, "polled"))


def _poll_function(module: ir.Module) -> ir.Function:
    """Asks `poll` if the clock has ticked since `*polled`, and tells whether the call is cancelled.

    Where that is 0, the count of time only starts: short work never asks.
    """
    if function := module.globals.get(name := "cancellation.poll"):
        return function
    code = define(module, name, I1, context=PTR, polled=PTR)
    (context, polled), b = code.args, code.b
    poll = code.get(context, Context, "poll")
    with code.only_if(b.and_(code.compare(poll, "!=", NULL), b.not_(_flag(code, context)))):
        before, now = code.item(polled, 0), b.lshr(nanoseconds(code, _CHEAP_CLOCK), I64(_POLL_BITS))
        with code.only_if(code.compare(now, "!=", before)):
            code.set_item(polled, 0, now)
            with (
                code.only_if(code.compare(before, "!=", 0)),
                code.only_if(code.compare(code.call_pointer(poll, I32, context), "!=", 0)),
            ):
                b.atomic_rmw("xchg", code.field(context, Context, "cancel"), I64(1), "monotonic")
    b.ret(_flag(code, context))
    return code.function
