"""Keeps the blocks of large results that Python has dropped: fresh pages are slow to fault in.

There is one pool in a process, a ring of blocks in which the oldest makes room for the newest. A
thread that finds the pool busy goes to `malloc` and does not wait, so a fork cannot strand a lock.
"""

from __future__ import annotations

import ctypes
from collections.abc import Generator
from contextlib import contextmanager
from ctypes import c_int64

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.types import I1, I64
from anyshape.lowering.llvm.values import NULL, Int, Pointer
from anyshape.runtime.abi import BLOCK_HEADER, Block, atomic, pointer_to
from anyshape.runtime.python_abi import ALLOCATE_RESULT, RELEASE_RESULT

_SLOTS = 64
_MOST_BYTES = 128 << 20
_LEAST_SIZE = 64 << 10
"""`malloc` itself reuses the memory of smaller blocks."""


class _Ring(ctypes.Structure):
    _fields_ = [
        ("busy", atomic(c_int64)),
        ("bytes", c_int64),
        ("cursor", c_int64),
        ("blocks", pointer_to(Block) * _SLOTS),
    ]


@native(ALLOCATE_RESULT, exported=True)
def allocate(code: Code, size: Int) -> Pointer[Block]:
    found, is_pooled = code.variable(NULL.cast(Block), "found"), _is_pooled(size)
    capacity = is_pooled.select(_size_class(code, size), size)
    with code.only_if(is_pooled), _ring_if_free(code) as ring, code.count(_SLOTS) as age:
        # Newest first: it is the likeliest to be in the processor's cache.
        slot = (ring.cursor - age) % _SLOTS
        block = ring.blocks[slot]
        is_candidate = (found.value == NULL) & (block != NULL)
        with code.only_if(is_candidate), code.only_if(block.capacity == capacity):
            found.value = _take(ring, slot)
    with code.only_if(found.value == NULL):
        memory = platform_of(code).allocate_aligned(capacity + BLOCK_HEADER, BLOCK_HEADER)
        code.return_if(memory == NULL, NULL)
        found.value = block = memory.cast(Block)
        block.capacity = capacity
    return found.value


@native(RELEASE_RESULT, exported=True)
def release(code: Code, block: Pointer[Block]) -> None:
    capacity, dropped = block.capacity, code.variable(block, "dropped")
    with code.only_if(_is_pooled(capacity)), _ring_if_free(code) as ring:
        cursor = ring.cursor + 1
        _evict(code, ring, cursor % _SLOTS)
        ring.set(cursor=cursor, bytes=ring.bytes + capacity)
        with code.count(_SLOTS) as step, code.only_if(ring.bytes > _MOST_BYTES):
            _evict(code, ring, (cursor + step) % _SLOTS)
        ring.blocks[cursor % _SLOTS] = block
        dropped.value = NULL
    platform_of(code).free_aligned(dropped.value)


def _is_pooled(size: Int) -> Int:
    return (size >= _LEAST_SIZE) & (size <= _MOST_BYTES)


def _size_class(code: Code, size: Int) -> Int:
    """Rounds up by at most an eighth, so that a result which grows call by call finds a block."""
    spare_bits = (2**60 - 1) >> code.call_c("llvm.ctlz.i64", I64, size, I1(0))
    return (size + spare_bits) & ~spare_bits


def _take(ring: Pointer[_Ring], slot: Int) -> Pointer[Block]:
    block = ring.blocks[slot]
    ring.blocks[slot] = NULL
    ring.bytes -= block.capacity
    return block


def _evict(code: Code, ring: Pointer[_Ring], slot: Int) -> None:
    with code.only_if(ring.blocks[slot]):
        platform_of(code).free_aligned(_take(ring, slot))


@contextmanager
def _ring_if_free(code: Code) -> Generator[Pointer[_Ring]]:
    ring = code.static(_Ring, "results")
    with code.only_if(ring.busy.exchange(1, "acquire") == 0):
        yield ring
        ring.busy.exchange(0, "release")
