"""The native thread pool: fork and join in well under a microsecond.

A job is cut into chunks, which threads claim by counting `unclaimed` down. A thread reads the job
only after a claim, and the job cannot end before that chunk does. The caller works too, and waits
for chunks and not for workers, so a worker that is asleep or descheduled delays nobody. Workers
spin for a moment after a job, since the next kernel usually follows at once, and then sleep.
"""

from __future__ import annotations

from llvmlite import ir

from anyshape.lowering.cpu.target import Target
from anyshape.lowering.llvm.code import I32, I64, NULL, PTR, VOID, Code, define
from anyshape.runtime.abi import POOL_START, Pool

_CHUNKS_PER_THREAD = 8
_SPINS_BEFORE_SLEEP = 20_000
_SPINS_BEFORE_YIELD = 4_000


def pool_module(target: Target) -> ir.Module:
    module = ir.Module("pool")
    module.triple = target.triple
    work = _work(module)
    _start(module, _worker(module, work, target), _run(module, work, target))
    return module


def _read(code: Code, name: str) -> ir.Value:
    return code.b.load_atomic(code.field(code.args[0], Pool, name), "seq_cst", 8, name, typ=I64)


def _update(code: Code, operation: str, name: str, value: ir.Value) -> ir.Value:
    return code.b.atomic_rmw(operation, code.field(code.args[0], Pool, name), value, "seq_cst")


def _pause(code: Code, target: Target) -> None:
    if target.is_x86:
        code.call_c("llvm.x86.sse2.pause", VOID)
    elif target.triple.startswith(("aarch64", "arm64")):
        code.call_c("llvm.aarch64.hint", VOID, I32(1))


def _pthread(code: Code, function: str, *fields: str) -> None:
    code.call_c(
        f"pthread_{function}", I32, *(code.field(code.args[0], Pool, name) for name in fields)
    )


def _work(module: ir.Module) -> ir.Function:
    """Runs chunks until none is left to claim."""
    code = define(module, "pool.work", VOID, pool=PTR)
    (pool,), b = code.args, code.b
    with code.forever() as done:
        unclaimed = _read(code, "unclaimed")
        with code.only_if(code.compare(unclaimed, "<=", 0)):
            b.branch(done)
        place = code.field(pool, Pool, "unclaimed")
        claim = b.cmpxchg(place, unclaimed, b.sub(unclaimed, I64(1)), "seq_cst")
        with code.only_if(b.extract_value(claim, 1)):
            count, chunks = code.get(pool, Pool, "count"), code.get(pool, Pool, "chunks")
            chunk = b.sub(chunks, unclaimed)
            ends = [b.udiv(b.mul(count, i), chunks) for i in (chunk, b.add(chunk, I64(1)))]
            code.call_pointer(
                code.get(pool, Pool, "task"), VOID, code.get(pool, Pool, "closure"), *ends
            )
            _update(code, "sub", "unfinished", I64(1))
    b.ret_void()
    return code.function


def _worker(module: ir.Module, work: ir.Function, target: Target) -> ir.Function:
    code = define(module, "pool.worker", PTR, pool=PTR)
    with code.forever():
        code.call(work, code.args[0])
        resume = code.b.append_basic_block("resume")
        with code.count(I64(_SPINS_BEFORE_SLEEP)):
            with code.only_if(code.compare(_read(code, "unclaimed"), ">", 0)):
                code.b.branch(resume)
            _pause(code, target)
        _pthread(code, "mutex_lock", "mutex")
        # Counted before the last look at the job, so either we see it or its caller sees us.
        _update(code, "add", "sleepers", I64(1))
        with code.only_if(code.compare(_read(code, "unclaimed"), "<=", 0)):
            _pthread(code, "cond_wait", "wakeup", "mutex")
        _update(code, "sub", "sleepers", I64(1))
        _pthread(code, "mutex_unlock", "mutex")
        code.b.branch(resume)
        code.b.position_at_end(resume)
    code.b.unreachable()
    return code.function


def _run(module: ir.Module, work: ir.Function, target: Target) -> ir.Function:
    code = define(module, "pool.run", VOID, pool=PTR, task=PTR, closure=PTR, count=I64, grain=I64)
    (pool, task, closure, count, grain), b = code.args, code.b
    with code.only_if(code.compare(_update(code, "xchg", "busy", I64(1)), "!=", 0)):
        # Another caller has the pool, so the cores are taken anyway.
        code.call_pointer(task, VOID, closure, 0, count)
        b.ret_void()
    most = b.mul(code.get(pool, Pool, "threads"), I64(_CHUNKS_PER_THREAD))
    chunks = code.call_c("llvm.smin.i64", I64, b.udiv(count, grain), most)
    code.set(pool, Pool, task=task, closure=closure, count=count, chunks=chunks, unfinished=chunks)
    _update(code, "xchg", "unclaimed", chunks)
    with code.only_if(code.compare(_read(code, "sleepers"), ">", 0)):
        _pthread(code, "mutex_lock", "mutex")
        _pthread(code, "mutex_unlock", "mutex")
        _pthread(code, "cond_broadcast", "wakeup")
    code.call(work, pool)
    with code.forever():
        with code.count(I64(_SPINS_BEFORE_YIELD)):
            with code.only_if(code.compare(_read(code, "unfinished"), "==", 0)):
                _update(code, "xchg", "busy", I64(0))
                b.ret_void()
            _pause(code, target)
        code.call_c("sched_yield", I32)
    b.unreachable()
    return code.function


def _start(module: ir.Module, worker: ir.Function, run: ir.Function) -> None:
    """Sets up a zeroed pool. If the system refuses a thread, the others do its share."""
    code = define(module, POOL_START, VOID, exported=True, pool=PTR, threads=I64)
    pool, threads = code.args
    code.set(pool, Pool, run=run, threads=threads)
    code.call_c("pthread_mutex_init", I32, code.field(pool, Pool, "mutex"), NULL)
    code.call_c("pthread_cond_init", I32, code.field(pool, Pool, "wakeup"), NULL)
    with code.count(code.b.sub(threads, I64(1))):
        code.call_c("pthread_create", I32, code.stack(8, "thread"), NULL, worker, pool)
    code.b.ret_void()
