"""Keeps the blocks of large results that Python has dropped: fresh pages are slow to fault in.

There is one pool in a process, a ring of blocks in which the oldest makes room for the newest. A
thread that finds the pool busy goes to `malloc` and does not wait, so a fork cannot strand a lock.
"""

from __future__ import annotations

import ctypes
from collections.abc import Generator
from contextlib import contextmanager
from ctypes import c_int64, c_void_p

from llvmlite import ir

from anyshape.lowering.llvm.code import I1, I8, I32, I64, NULL, PTR, VOID, Code, define
from anyshape.runtime.abi import BLOCK_HEADER, Block
from anyshape.runtime.python_abi import ALLOCATE_RESULT, RELEASE_RESULT

_SLOTS = 64
_MOST_BYTES = 128 << 20
_LEAST_SIZE = 64 << 10
"""`malloc` itself reuses the memory of smaller blocks."""


class _Ring(ctypes.Structure):
    _fields_ = [
        ("busy", c_int64),
        ("bytes", c_int64),
        ("cursor", c_int64),
        ("blocks", c_void_p * _SLOTS),
    ]


def emit_result_pool(module: ir.Module) -> ir.Function:
    """Exports both functions, and gives the one that releases a block."""
    type = ir.ArrayType(I8, ctypes.sizeof(_Ring))
    ring = ir.GlobalVariable(module, type, "results")
    ring.linkage, ring.initializer, ring.align, ring.type = "internal", type(None), 64, PTR
    _allocate(module, ring)
    return _release(module, ring)


def _allocate(module: ir.Module, ring: ir.Value) -> None:
    code = define(module, ALLOCATE_RESULT, PTR, exported=True, size=I64)
    (size,), b = code.args, code.b
    found, is_pooled = code.array([NULL], "found"), _is_pooled(code, size)
    capacity = b.select(is_pooled, _size_class(code, size), size)
    with code.only_if(is_pooled), _if_free(code, ring), code.count(I64(_SLOTS)) as age:
        # Newest first: it is the likeliest to be in the processor's cache.
        slot = _slot(code, ring, b.sub(code.get(ring, _Ring, "cursor"), age))
        block = b.load(slot, typ=PTR)
        is_wanted = code.compare(code.item(found, 0, PTR), "==", NULL)
        with (
            code.only_if(b.and_(is_wanted, code.compare(block, "!=", NULL))),
            code.only_if(code.compare(code.get(block, Block, "capacity"), "==", capacity)),
        ):
            code.set_item(found, 0, _take(code, ring, slot))
    with code.only_if(code.compare(code.item(found, 0, PTR), "==", NULL)):
        whole = b.add(capacity, I64(BLOCK_HEADER))
        failed = code.call_c("posix_memalign", I32, found, BLOCK_HEADER, whole)
        with code.only_if(code.compare(failed, "!=", 0)):
            b.ret(NULL)
        code.set(code.item(found, 0, PTR), Block, capacity=capacity)
    b.ret(code.item(found, 0, PTR))


def _release(module: ir.Module, ring: ir.Value) -> ir.Function:
    code = define(module, RELEASE_RESULT, VOID, exported=True, block=PTR)
    (block,), b = code.args, code.b
    capacity, dropped = code.get(block, Block, "capacity"), code.array([block], "dropped")

    def evict(position: ir.Value) -> None:
        slot = _slot(code, ring, position)
        with code.only_if(code.compare(b.load(slot, typ=PTR), "!=", NULL)):
            code.call_c("free", VOID, _take(code, ring, slot))

    with code.only_if(_is_pooled(code, capacity)), _if_free(code, ring):
        cursor = b.add(code.get(ring, _Ring, "cursor"), I64(1))
        evict(cursor)
        code.set(ring, _Ring, cursor=cursor, bytes=b.add(code.get(ring, _Ring, "bytes"), capacity))
        with (
            code.count(I64(_SLOTS)) as step,
            code.only_if(code.compare(code.get(ring, _Ring, "bytes"), ">", _MOST_BYTES)),
        ):
            evict(b.add(cursor, step))
        b.store(block, _slot(code, ring, cursor))
        code.set_item(dropped, 0, NULL)
    code.call_c("free", VOID, code.item(dropped, 0, PTR))
    b.ret_void()
    return code.function


def _is_pooled(code: Code, size: ir.Value) -> ir.Value:
    return code.b.and_(code.compare(size, ">=", _LEAST_SIZE), code.compare(size, "<=", _MOST_BYTES))


def _size_class(code: Code, size: ir.Value) -> ir.Value:
    """Rounds up by at most an eighth, so that a result which grows call by call finds a block."""
    b = code.b
    spare_bits = b.lshr(I64(2**60 - 1), code.call_c("llvm.ctlz.i64", I64, size, I1(0)))
    return b.and_(b.add(size, spare_bits), b.not_(spare_bits))


def _slot(code: Code, ring: ir.Value, position: ir.Value) -> ir.Value:
    return code.offset(code.field(ring, _Ring, "blocks"), code.b.urem(position, I64(_SLOTS)), I64)


def _take(code: Code, ring: ir.Value, slot: ir.Value) -> ir.Value:
    block = code.b.load(slot, typ=PTR)
    code.b.store(NULL, slot)
    left = code.b.sub(code.get(ring, _Ring, "bytes"), code.get(block, Block, "capacity"))
    code.set(ring, _Ring, bytes=left)
    return block


@contextmanager
def _if_free(code: Code, ring: ir.Value) -> Generator[None]:
    busy = code.field(ring, _Ring, "busy")
    with code.only_if(code.compare(code.b.atomic_rmw("xchg", busy, I64(1), "acquire"), "==", 0)):
        yield
        code.b.atomic_rmw("xchg", busy, I64(0), "release")
