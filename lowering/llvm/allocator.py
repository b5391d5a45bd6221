"""The native allocator: counted blocks, on lists that belong to one context.

Planned tensors lie in the context's arena, which only grows. Any other freed block is kept for
reuse too, so a warm call neither asks the system for memory nor touches fresh pages. A request that
no spare block fits replaces one, so there are never more blocks than were once live together.
"""

from __future__ import annotations

from typing import Any

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.platform import platform_of
from anyshape.lowering.llvm.types import PTR
from anyshape.lowering.llvm.values import NULL, Bool, Bytes, Int, Pointer
from anyshape.runtime.abi import BLOCK_HEADER, MAX_ALLOCATION, TRIM, Block, Context

_NO_MEMORY = f"cannot allocate %lld bytes (the limit for one allocation is {MAX_ALLOCATION})"


def unlink(code: Code, block: Pointer[Block]) -> None:
    following, link = block.next, block.link
    link.value = following
    with code.only_if(following):
        following.link = link


def _push(code: Code, block: Pointer[Block], head: Pointer[Any]) -> None:
    first = head.value
    block.set(next=first, link=head)
    with code.only_if(first):
        first.link = block.field("next")
    head.value = block


def retain(code: Code, block: Pointer[Block]) -> None:
    if block is not NULL:
        with code.only_if(block):
            block.references += 1


class Allocator:
    """A subclass puts the data elsewhere, by overriding the first four methods."""

    def obtain(self, code: Code, size: Int) -> Pointer[Block]:
        """Gives a fresh block that knows its capacity, or null."""
        platform, whole = platform_of(code), size + BLOCK_HEADER
        memory = platform.allocate_aligned(whole, platform.best_alignment(size, BLOCK_HEADER))
        block = memory.cast(Block)
        with code.only_if(block):
            # Weights are streamed on every call, and on small pages would keep missing the TLB.
            platform.advise_huge_pages(memory, whole)
            block.capacity = size
        return block

    def give_back(self, code: Code, block: Pointer[Block]) -> None:
        platform_of(code).free_aligned(block)

    def discard(self, code: Code, block: Pointer[Block]) -> None:
        """Frees the pages of a block that is about to be given back, and will not be reused.

        An aligned request does not fit the hole that one of its own size left. So each source
        weight would stay resident in malloc's heap, between the prepared ones.
        """
        platform_of(code).discard_pages(self.data(block), block.capacity)

    def data(self, block: Pointer[Block]) -> Bytes:
        return block.offset(BLOCK_HEADER)

    def allocate(self, code: Code, size: Int, reusable: bool) -> Pointer[Block]:
        """Gives a block with one reference. If there is no memory, the calling function fails."""
        block = self._allocate(code, code.context, size, reusable)
        code.fail_if(block == NULL, _NO_MEMORY, size)
        return block

    def arena(self, code: Code, size: Int) -> Pointer[Block]:
        """Gives the context's arena, with room for `size` bytes. What lay in it is lost."""
        block = self._arena(code, code.context, size)
        code.fail_if(block == NULL, _NO_MEMORY, size)
        return block

    @native("allocator.arena")
    def _arena(self, code: Code, context: Pointer[Context], size: Int) -> Pointer[Block]:
        code.return_if(size.above(MAX_ALLOCATION), NULL)
        block = context.arena
        with code.only_if(block):
            code.return_if(block.capacity >= size, block)
        self._drop_arena(code, context)
        # Sizes tend to creep up, as in decoding. Pages that are never touched cost nothing.
        context.arena = block = self.obtain(code, size + (size >> 3))
        return block

    def _drop_arena(self, code: Code, context: Pointer[Context]) -> None:
        with code.only_if(block := context.arena):
            self.give_back(code, block)
            context.arena = NULL

    @native("allocator.allocate")
    def _allocate(
        self, code: Code, context: Pointer[Context], size: Int, reusable: Bool
    ) -> Pointer[Block]:
        code.return_if(size.above(MAX_ALLOCATION), NULL)
        found = code.variable(NULL.cast(Block), "found")
        with code.only_if(reusable):
            self._take_best_spare(code, size, found)
        with code.only_if(found.value == NULL):
            # Any block may become a result, as one that a loop, a branch or a call gives does.
            allocate_result = context.allocate_result
            with code.if_else(allocate_result) as (from_caller, from_system):
                with from_caller:
                    found.value = memory = allocate_result(size, returns=PTR)
                    with code.only_if(reusable & (memory != NULL)):
                        platform_of(code).advise_huge_pages(memory, size)
                with from_system:
                    found.value = self.obtain(code, size)
        block = found.value
        code.return_if(block == NULL, NULL)
        block.set(references=1, reusable=reusable, adopted=0)
        _push(code, block, context.field("live"))
        return block

    def _take_best_spare(self, code: Code, size: Int, best: Pointer[Any]) -> None:
        """Leaves the smallest spare block that fits in `best`. If none fits, it frees one."""
        first = code.context.spare
        cursor, least = code.variable(first, "cursor"), code.variable(2**63 - 1, "least")
        with code.forever() as break_if:
            block = cursor.value
            break_if(block == NULL)
            capacity = block.capacity
            with code.only_if((capacity >= size) & (capacity < least.value)):
                best.value, least.value = block, capacity
            cursor.value = block.next
        with code.if_else(best.value) as (one_fits, none_fits):
            with one_fits:
                unlink(code, best.value)
            with none_fits, code.only_if(first):
                unlink(code, first)
                self.give_back(code, first)

    @native("allocator.release")
    def release(self, code: Code, context: Pointer[Context], block: Pointer[Block]) -> None:
        """Gives up a reference to a block, or to null."""
        with code.only_if(block):
            block.references = remaining = block.references - 1
            with code.only_if(remaining == 0):
                self._retire(code, context, block)

    @native("allocator.release_all")
    def release_all(self, code: Code, context: Pointer[Context]) -> None:
        """Gives back whatever a call still holds, however it ended."""
        context.cancel = 0
        with code.forever():
            code.return_if((block := context.live) == NULL)
            self._retire(code, context, block)

    @native("allocator.retire")
    def _retire(self, code: Code, context: Pointer[Context], block: Pointer[Block]) -> None:
        unlink(code, block)
        with code.only_if(block.adopted == 0), code.if_else(block.reusable) as (keep, drop):
            with keep:
                _push(code, block, context.field("spare"))
            with drop:
                self.discard(code, block)
                self.give_back(code, block)

    @native(TRIM, exported=True)
    def trim(self, code: Code, context: Pointer[Context]) -> None:
        self._drop_arena(code, context)
        with code.forever():
            code.return_if((block := context.spare) == NULL)
            unlink(code, block)
            self.give_back(code, block)
