"""The native thread pool: fork and join in well under a microsecond.

A job is cut into chunks, and each thread's lane gets a run of them. So a thread works on the same
rows in one kernel after another, and finds them in its cache. It claims a chunk by counting its
lane down, and takes from the others' once its own is empty. It reads the job only after a claim,
and the job cannot end before that chunk does.

The caller has lane 0, and waits for chunks and not for workers, so a worker that is asleep or
descheduled delays nobody. Workers spin for a moment after a job, since the next kernel usually
follows at once, and then sleep. A job wakes only those that it has work for.
"""

from __future__ import annotations

import ctypes
from ctypes import c_char, c_int64, c_void_p

from llvmlite import ir

from anyshape.lowering.llvm.code import I1, I8, I32, I64, NULL, PTR, VOID, Code, Operand, define
from anyshape.lowering.target import Target
from anyshape.runtime.abi import POOL_START, POOL_STOP, Pool

_CHUNKS_PER_THREAD = 16
_SPINS_BEFORE_SLEEP = 20_000
_SPINS_BEFORE_YIELD = 4_000
_WORKER_STACK = 8 << 20
"""Kernels keep their scratch memory on the stack, and some systems give a thread little."""
_LANE_ALIGNMENT = 128


class _Lane(ctypes.Structure):
    _fields_ = [
        ("left", c_int64),  # chunks that nobody has claimed
        ("end", c_int64),  # the number of the chunk after its last
        ("asleep", c_int64),
        ("pool", c_void_p),
        ("number", c_int64),
        ("has_thread", c_int64),
        ("thread", c_void_p),
        ("_apart", c_char * 72),
        ("mutex", c_int64 * 16),
        ("wakeup", c_int64 * 16),
    ]


def pool_module(target: Target) -> ir.Module:
    module = ir.Module("pool")
    module.triple = target.triple
    work = _work(module)
    _start(module, _worker(module, work, target), _run(module, work, target))
    _stop(module)
    return module


def _read(code: Code, record: ir.Value, layout: type[ctypes.Structure], name: str) -> ir.Value:
    return code.b.load_atomic(code.field(record, layout, name), "seq_cst", 8, name, typ=I64)


def _exchange(
    code: Code, record: ir.Value, layout: type[ctypes.Structure], name: str, value: ir.Value
) -> ir.Value:
    return code.b.atomic_rmw("xchg", code.field(record, layout, name), value, "seq_cst")


def _lane(code: Code, pool: ir.Value, number: ir.Value) -> ir.Value:
    distance = code.b.mul(number, I64(ctypes.sizeof(_Lane)))
    return code.offset(code.get(pool, Pool, "lanes"), distance)


def _least(code: Code, left: ir.Value, right: Operand) -> ir.Value:
    return code.call_c("llvm.smin.i64", I64, left, right)


def _pause(code: Code, target: Target) -> None:
    if target.is_x86:
        code.call_c("llvm.x86.sse2.pause", VOID)
    elif target.triple.startswith(("aarch64", "arm64")):
        code.call_c("llvm.aarch64.hint", VOID, I32(1))


def _pthread(code: Code, function: str, lane: ir.Value, *fields: str) -> None:
    code.call_c(f"pthread_{function}", I32, *(code.field(lane, _Lane, name) for name in fields))


def _wake(code: Code, lane: ir.Value) -> None:
    with code.only_if(code.compare(_read(code, lane, _Lane, "asleep"), "!=", 0)):
        _pthread(code, "mutex_lock", lane, "mutex")
        _exchange(code, lane, _Lane, "asleep", I64(0))
        _pthread(code, "mutex_unlock", lane, "mutex")
        _pthread(code, "cond_signal", lane, "wakeup")


def _work(module: ir.Module) -> ir.Function:
    """Runs the chunks of lane `own`, and then those of the others, until none is left to claim."""
    code = define(module, "pool.work", VOID, pool=PTR, own=I64)
    (pool, own), b = code.args, code.b
    finished = code.array([0], "finished")

    def drain(lane: ir.Value) -> None:
        with code.forever() as empty:
            left = _read(code, lane, _Lane, "left")
            with code.only_if(code.compare(left, "<=", 0)):
                b.branch(empty)
            claim = b.cmpxchg(code.field(lane, _Lane, "left"), left, b.sub(left, I64(1)), "seq_cst")
            with code.only_if(b.extract_value(claim, 1)):
                task, closure, count, chunks = (
                    code.get(pool, Pool, name) for name in ("task", "closure", "count", "chunks")
                )
                chunk = b.sub(code.get(lane, _Lane, "end"), left)
                ends = (b.udiv(b.mul(count, i), chunks) for i in (chunk, b.add(chunk, I64(1))))
                code.call_pointer(task, VOID, closure, *ends)
                code.set_item(finished, 0, b.add(code.item(finished, 0), I64(1)))

    drain(_lane(code, pool, own))
    # A worker may read the job only while a chunk that it has not reported keeps it from ending.
    has_none = code.compare(code.item(finished, 0), "==", 0)
    with code.only_if(b.and_(has_none, code.compare(own, "!=", 0))):
        b.ret_void()
    sharers = code.get(pool, Pool, "sharers")
    with code.count(b.sub(sharers, I64(1))) as step:
        drain(_lane(code, pool, b.urem(b.add(own, b.add(step, I64(1))), sharers)))
    b.atomic_rmw("sub", code.field(pool, Pool, "unfinished"), code.item(finished, 0), "seq_cst")
    b.ret_void()
    return code.function


def _worker(module: ir.Module, work: ir.Function, target: Target) -> ir.Function:
    code = define(module, "pool.worker", PTR, lane=PTR)
    (lane,), b = code.args, code.b
    pool = code.get(lane, _Lane, "pool")

    def is_stopping() -> ir.Value:
        return code.compare(_read(code, pool, Pool, "stopping"), "!=", 0)

    def is_wanted() -> ir.Value:
        return b.or_(code.compare(_read(code, lane, _Lane, "left"), ">", 0), is_stopping())

    with code.forever():
        _pthread(code, "mutex_lock", lane, "mutex")
        # Set before the last look at the lane, so either we see the job or its caller sees us.
        _exchange(code, lane, _Lane, "asleep", I64(1))
        with code.only_if(is_wanted()):
            _exchange(code, lane, _Lane, "asleep", I64(0))
        with code.forever() as awake:
            with code.only_if(code.compare(_read(code, lane, _Lane, "asleep"), "==", 0)):
                b.branch(awake)
            _pthread(code, "cond_wait", lane, "wakeup", "mutex")
        _pthread(code, "mutex_unlock", lane, "mutex")

        with code.forever() as idle:
            wanted = b.append_basic_block("wanted")
            with code.count(I64(_SPINS_BEFORE_SLEEP)):
                with code.only_if(is_wanted()):
                    b.branch(wanted)
                _pause(code, target)
            b.branch(idle)
            b.position_at_end(wanted)
            with code.only_if(is_stopping()):
                b.ret(NULL)
            code.call(work, pool, code.get(lane, _Lane, "number"))
    b.unreachable()
    return code.function


def _run(module: ir.Module, work: ir.Function, target: Target) -> ir.Function:
    code = define(module, "pool.run", VOID, pool=PTR, task=PTR, closure=PTR, count=I64, grain=I64)
    (pool, task, closure, count, grain), b = code.args, code.b
    threads = code.get(pool, Pool, "threads")
    chunks = _least(code, b.udiv(count, grain), b.mul(threads, I64(_CHUNKS_PER_THREAD)))
    sharers = _least(code, chunks, threads)

    def run_alone_if(condition: ir.Value) -> None:
        with code.only_if(condition):
            code.call_pointer(task, VOID, closure, 0, count)
            b.ret_void()

    run_alone_if(code.compare(sharers, "<", 2))
    # If another caller has the pool, the cores are taken anyway.
    run_alone_if(code.compare(_exchange(code, pool, Pool, "busy", I64(1)), "!=", 0))
    # Three chunks would keep two threads as long as four.
    each = b.udiv(_least(code, b.add(chunks, b.sub(sharers, I64(1))), count), sharers)
    is_even = code.compare(b.mul(each, sharers), ">=", chunks)
    chunks = b.select(is_even, b.mul(each, sharers), chunks)
    code.set(pool, Pool, task=task, closure=closure, count=count)
    code.set(pool, Pool, chunks=chunks, sharers=sharers, unfinished=chunks)
    with code.count(sharers) as number:
        lane = _lane(code, pool, number)
        first, last = (b.udiv(b.mul(chunks, i), sharers) for i in (number, b.add(number, I64(1))))
        code.set(lane, _Lane, end=last)
        _exchange(code, lane, _Lane, "left", b.sub(last, first))
        _wake(code, lane)
    code.call(work, pool, 0)
    with code.forever():
        with code.count(I64(_SPINS_BEFORE_YIELD)):
            with code.only_if(code.compare(_read(code, pool, Pool, "unfinished"), "==", 0)):
                _exchange(code, pool, Pool, "busy", I64(0))
                b.ret_void()
            _pause(code, target)
        code.call_c("sched_yield", I32)
        # Only this thread can run signal handlers, which a task does ahead of its range.
        code.call_pointer(task, VOID, closure, 0, 0)
    b.unreachable()
    return code.function


def _start(module: ir.Module, worker: ir.Function, run: ir.Function) -> None:
    """Sets up a zeroed pool. If the system refuses a thread, the others do its share."""
    code = define(module, POOL_START, VOID, exported=True, pool=PTR, threads=I64)
    (pool, threads), b = code.args, code.b
    code.set(pool, Pool, run=run)
    size, lanes = b.mul(threads, I64(ctypes.sizeof(_Lane))), code.field(pool, Pool, "lanes")
    failed = code.call_c("posix_memalign", I32, lanes, _LANE_ALIGNMENT, size)
    with code.only_if(code.compare(failed, "!=", 0)):
        b.ret_void()
    code.call_c("llvm.memset.p0.i64", VOID, code.get(pool, Pool, "lanes"), I8(0), size, I1(0))
    code.set(pool, Pool, threads=threads)
    attributes = code.stack(128, "attributes")
    code.call_c("pthread_attr_init", I32, attributes)
    code.call_c("pthread_attr_setstacksize", I32, attributes, _WORKER_STACK)
    with code.count(threads) as number:
        lane = _lane(code, pool, number)
        code.set(lane, _Lane, pool=pool, number=number)
        code.call_c("pthread_mutex_init", I32, code.field(lane, _Lane, "mutex"), NULL)
        code.call_c("pthread_cond_init", I32, code.field(lane, _Lane, "wakeup"), NULL)
        with code.only_if(code.compare(number, ">", 0)):
            thread = code.field(lane, _Lane, "thread")
            refused = code.call_c("pthread_create", I32, thread, attributes, worker, lane)
            code.set(lane, _Lane, has_thread=b.zext(code.compare(refused, "==", 0), I64))
    code.call_c("pthread_attr_destroy", I32, attributes)
    b.ret_void()


def _stop(module: ir.Module) -> None:
    code = define(module, POOL_STOP, VOID, exported=True, pool=PTR)
    (pool,) = code.args
    _exchange(code, pool, Pool, "stopping", I64(1))
    with code.count(code.get(pool, Pool, "threads")) as number:
        lane = _lane(code, pool, number)
        _wake(code, lane)
        with code.only_if(code.compare(code.get(lane, _Lane, "has_thread"), "!=", 0)):
            code.call_c("pthread_join", I32, code.get(lane, _Lane, "thread"), NULL)
        _pthread(code, "mutex_destroy", lane, "mutex")
        _pthread(code, "cond_destroy", lane, "wakeup")
    code.call_c("free", VOID, code.get(pool, Pool, "lanes"))
    code.set(pool, Pool, threads=0, lanes=NULL, stopping=0)
    code.b.ret_void()
