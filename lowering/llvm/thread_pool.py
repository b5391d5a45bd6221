"""The native thread pool: fork and join in well under a microsecond.

A job is cut into chunks, and each thread's lane gets a run of them. So a thread works on the same
rows in one kernel after another, and finds them in its cache. It claims a chunk by counting its
lane down, and takes from the others' once its own is empty. It reads the job only after a claim,
and the job cannot end before that chunk does.

The caller has lane 0, and waits for chunks and not for workers, so a worker that is asleep or
descheduled delays nobody. Workers spin for a moment after a job, since the next kernel usually
follows at once, and then sleep. A job wakes only those that it has work for.

Nothing here relies on x86's order of memory. The caller publishes a job with its exchange of a
lane's `left`, which the claim acquires. A thread publishes its results by counting `unfinished`
down, which the caller's load acquires. A sleeper writes `asleep` and reads `left`, and its waker
does the opposite, so those four must be sequentially consistent for one to see the other.
"""

from __future__ import annotations

import ctypes
from ctypes import c_char, c_int64, c_void_p

from llvmlite import ir

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.platform import Condition, Lock, platform_of
from anyshape.lowering.llvm.types import I32, VOID
from anyshape.lowering.llvm.values import NULL, Bytes, Int, Pointer
from anyshape.lowering.target import Target
from anyshape.runtime.abi import POOL_START, POOL_STOP, atomic, pointer_to

_CHUNKS_PER_THREAD = 16
_SPINS_BEFORE_SLEEP = 20_000
_SPINS_BEFORE_YIELD = 4_000
_WORKER_STACK = 8 << 20
"""Kernels keep their scratch memory on the stack, and some systems give a thread little."""
_LANE_ALIGNMENT = 128
"""A cache line of Apple's processors, and the pair that others fetch together."""
_FULL_SYSTEM = 15


class _Lane(ctypes.Structure):
    _fields_ = [
        ("left", atomic(c_int64)),  # chunks that nobody has claimed
        ("end", c_int64),  # the number of the chunk after its last
        ("asleep", atomic(c_int64)),
        ("pool", c_void_p),
        ("number", c_int64),
        ("thread", c_void_p),  # null for the caller's lane, or if the system refused one
        ("_apart", c_char * 80),
        ("lock", Lock),
        ("wakeup", Condition),
    ]


class Pool(ctypes.Structure):
    """A thread pool, and the one job that it is running. Python knows only its size."""

    _fields_ = [
        ("run", c_void_p),  # `_run`, for models, which do not link with the pool
        ("threads", c_int64),
        ("lanes", pointer_to(_Lane)),
        ("stopping", atomic(c_int64)),
        ("_apart", c_char * 128),  # idle workers poll the fields above, which jobs do not write
        ("busy", atomic(c_int64)),
        ("task", c_void_p),  # void (closure, int64 begin, int64 end)
        ("closure", c_void_p),
        ("count", c_int64),
        ("chunks", c_int64),
        ("active_lanes", c_int64),  # how many have chunks of this job
        ("unfinished", atomic(c_int64)),
    ]


def pool_module(target: Target) -> ir.Module:
    module = ir.Module("pool")
    module.triple = target.triple
    _start.emit(module)
    _stop.emit(module)
    return module


def _pause(code: Code) -> None:
    """Idles for a moment. Arm's own hint takes no time, and a spin would end far too soon."""
    if code.platform.architecture == "aarch64":
        code.call_c("llvm.aarch64.isb", VOID, I32(_FULL_SYSTEM))
    else:
        code.call_c("llvm.x86.sse2.pause", VOID)


@native("pool.work")
def _work(code: Code, pool: Pointer[Pool], own: Int) -> None:
    """Runs the chunks of lane `own`, and then those of the others, until none is left to claim."""
    finished = code.variable(0, "finished")

    def drain(lane: Pointer[_Lane]) -> None:
        with code.forever() as break_if:
            left = lane.left.load()
            break_if(left <= 0)
            with code.only_if(lane.left.compare_exchange(left, left - 1)):
                count, chunks, chunk = pool.count, pool.chunks, lane.end - left
                pool.task(pool.closure, count * chunk // chunks, count * (chunk + 1) // chunks)
                finished.value += 1

    drain(pool.lanes[own])
    # A worker may read the job only while a chunk that it has not reported keeps it from ending.
    code.return_if((finished.value == 0) & (own != 0))
    active = pool.active_lanes
    with code.count(active - 1) as step:
        drain(pool.lanes[(own + step + 1) % active])
    pool.unfinished.fetch_sub(finished.value)


@native("pool.worker")
def _worker(code: Code, lane: Pointer[_Lane]) -> Bytes:
    platform, pool = platform_of(code), lane.pool.cast(Pool)

    def is_wanted() -> Int:
        return (lane.left.load() > 0) | (pool.stopping.load() != 0)

    with code.forever():
        with platform.holding(lane.lock):
            # Set before the last look at the lane, so either we see the job or its caller sees us.
            lane.asleep.exchange(1)
            with code.only_if(is_wanted()):
                lane.asleep.exchange(0)
            with code.forever() as break_if:
                break_if(lane.asleep.load() == 0)
                platform.wait(lane.wakeup, lane.lock)
        spins = code.variable(0, "spins")
        with code.forever() as break_if:
            break_if(spins.value >= _SPINS_BEFORE_SLEEP)
            with code.if_else(is_wanted()) as (wanted, idle):
                with wanted:
                    code.return_if(pool.stopping.load(), NULL)
                    _work(code, pool, lane.number)
                    spins.value = 0
                with idle:
                    _pause(code)
                    spins.value += 1
    return NULL


def _wake(code: Code, lane: Pointer[_Lane]) -> None:
    platform = platform_of(code)
    with code.only_if(lane.asleep.load()):
        with platform.holding(lane.lock):
            lane.asleep.exchange(0)
        platform.signal(lane.wakeup)


@native("pool.run")
def _run(
    code: Code, pool: Pointer[Pool], task: Bytes, closure: Bytes, count: Int, grain: Int
) -> None:
    """Runs `task` over `[0, count)`, in chunks of at least `grain` items."""
    platform, threads = platform_of(code), pool.threads
    chunks = (count // grain).at_most(threads * _CHUNKS_PER_THREAD)
    active = chunks.at_most(threads)

    def run_alone_if(condition: Int) -> None:
        with code.only_if(condition):
            task(closure, 0, count)
            code.ret()

    run_alone_if(active < 2)
    # If another caller has the pool, the cores are taken anyway.
    run_alone_if(pool.busy.exchange(1) != 0)
    # Three chunks would keep two threads as long as four.
    balanced = (chunks + (active - 1)).at_most(count) // active * active
    chunks = balanced.at_least(chunks)
    pool.set(task=task, closure=closure, count=count)
    pool.set(chunks=chunks, active_lanes=active, unfinished=chunks)
    with code.count(active) as number:
        lane = pool.lanes[number]
        first, end = chunks * number // active, chunks * (number + 1) // active
        lane.end = end
        lane.left.exchange(end - first)
        _wake(code, lane)
    _work(code, pool, 0)
    with code.forever() as break_if:
        with code.count(_SPINS_BEFORE_YIELD):
            break_if(pool.unfinished.load() == 0)
            _pause(code)
        platform.yield_thread()
        # Only this thread can run signal handlers, which a task does ahead of its range.
        task(closure, 0, 0)
    pool.busy.exchange(0)


@native(POOL_START, exported=True)
def _start(code: Code, pool: Pointer[Pool], threads: Int) -> None:
    """Sets up a zeroed pool. If the system refuses a thread, the others do its share."""
    platform, size = platform_of(code), threads * ctypes.sizeof(_Lane)
    pool.set(run=_run.emit(code.module), lanes=platform.allocate_aligned(size, _LANE_ALIGNMENT))
    code.return_if(pool.lanes == NULL)
    code.fill(pool.lanes, 0, size)
    pool.threads = threads
    with code.count(threads) as number:
        lane = pool.lanes[number]
        lane.set(pool=pool, number=number)
        platform.create_lock(lane.lock, lane.wakeup)
        with code.only_if(number > 0):
            lane.thread = platform.start_thread(_worker.emit(code.module), lane, _WORKER_STACK)


@native(POOL_STOP, exported=True)
def _stop(code: Code, pool: Pointer[Pool]) -> None:
    platform = platform_of(code)
    pool.stopping.exchange(1)
    with code.count(pool.threads) as number:
        lane = pool.lanes[number]
        _wake(code, lane)
        with code.only_if(lane.thread):
            platform.join_thread(lane.thread)
        platform.destroy_lock(lane.lock, lane.wakeup)
    platform.free_aligned(pool.lanes)
    pool.set(threads=0, lanes=NULL, stopping=0)
