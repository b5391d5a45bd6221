"""The native allocator: counted blocks, on lists that belong to one context.

A freed block is kept for reuse, so a warm call neither asks the system for memory nor touches fresh
pages. A request that no spare block fits replaces one, so there are never more blocks than were
once live together.
"""

from __future__ import annotations

from functools import cached_property

from llvmlite import ir

from anyshape.lowering.llvm.code import I1, I32, I64, NULL, PTR, VOID, Code, define
from anyshape.runtime.abi import BLOCK_HEADER, TRIM, Block, Context


def unlink(code: Code, block: ir.Value) -> None:
    following, link = code.get(block, Block, "next"), code.get(block, Block, "link")
    code.b.store(following, link)
    with code.only_if(code.compare(following, "!=", NULL)):
        code.set(following, Block, link=link)


def _push(code: Code, block: ir.Value, list_name: str) -> None:
    head = code.field(code.args[0], Context, list_name)
    first = code.b.load(head, typ=PTR)
    code.set(block, Block, next=first, link=head)
    with code.only_if(code.compare(first, "!=", NULL)):
        code.set(first, Block, link=code.field(block, Block, "next"))
    code.b.store(block, head)


def retain(code: Code, block: ir.Value) -> None:
    with code.only_if(code.compare(block, "!=", NULL)):
        code.set(block, Block, references=code.b.add(code.get(block, Block, "references"), I64(1)))


class Allocator:
    """Each function is written into the module when it is first asked for."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module

    def allocate(self, code: Code, size: ir.Value, reusable: bool) -> ir.Value:
        """A block with one reference. If there is no memory, the calling function fails."""
        block = code.call(self._allocate, code.args[0], size, I1(int(reusable)))
        code.fail_if(code.compare(block, "==", NULL), "cannot allocate %lld bytes", size)
        return block

    @cached_property
    def _allocate(self) -> ir.Function:
        code = define(self.module, "allocator.allocate", PTR, context=PTR, size=I64, reusable=I1)
        _, size, reusable = code.args
        found = code.array([NULL], "found")
        with code.only_if(reusable):
            self._take_best_spare(code, found)
        with code.only_if(code.compare(code.item(found, 0, PTR), "==", NULL)):
            whole = code.b.add(size, I64(BLOCK_HEADER))
            failed = code.call_c("posix_memalign", I32, found, BLOCK_HEADER, whole)
            with code.only_if(code.compare(failed, "!=", 0)):
                code.b.ret(NULL)
            kept = code.b.zext(reusable, I64)
            code.set(code.item(found, 0, PTR), Block, capacity=size, reusable=kept, adopted=0)
        block = code.item(found, 0, PTR)
        code.set(block, Block, references=1)
        _push(code, block, "live")
        code.b.ret(block)
        return code.function

    @staticmethod
    def _take_best_spare(code: Code, found: ir.Value) -> None:
        context, size, _ = code.args
        first = code.get(context, Context, "spare")
        cursor, least = code.array([first], "cursor"), code.array([2**63 - 1], "least")
        with code.forever() as searched:
            block = code.item(cursor, 0, PTR)
            with code.only_if(code.compare(block, "==", NULL)):
                code.b.branch(searched)
            capacity = code.get(block, Block, "capacity")
            fits, is_tighter = (
                code.compare(capacity, ">=", size),
                code.compare(capacity, "<", code.item(least, 0)),
            )
            with code.only_if(code.b.and_(fits, is_tighter)):
                code.set_item(found, 0, block)
                code.set_item(least, 0, capacity)
            code.set_item(cursor, 0, code.get(block, Block, "next"))
        best = code.item(found, 0, PTR)
        with code.b.if_else(code.compare(best, "!=", NULL)) as (one_fits, none_fits):
            with one_fits:
                unlink(code, best)
            with none_fits, code.only_if(code.compare(first, "!=", NULL)):
                unlink(code, first)
                code.call_c("free", VOID, first)

    @cached_property
    def release(self) -> ir.Function:
        """Gives up a reference to a block, or to null."""
        code = define(self.module, "allocator.release", VOID, context=PTR, block=PTR)
        context, block = code.args
        with code.only_if(code.compare(block, "!=", NULL)):
            remaining = code.b.sub(code.get(block, Block, "references"), I64(1))
            code.set(block, Block, references=remaining)
            with code.only_if(code.compare(remaining, "==", 0)):
                code.call(self._retire, context, block)
        code.b.ret_void()
        return code.function

    @cached_property
    def release_all(self) -> ir.Function:
        """Gives back whatever a call still holds, however it ended."""
        code = define(self.module, "allocator.release_all", VOID, context=PTR)
        with code.forever() as done:
            code.call(self._retire, code.args[0], _first_or_leave(code, "live", done))
        code.b.ret_void()
        return code.function

    @cached_property
    def _retire(self) -> ir.Function:
        code = define(self.module, "allocator.retire", VOID, context=PTR, block=PTR)
        block = code.args[1]
        unlink(code, block)
        with (
            code.only_if(code.compare(code.get(block, Block, "adopted"), "==", 0)),
            code.b.if_else(code.compare(code.get(block, Block, "reusable"), "!=", 0)) as (
                keep,
                drop,
            ),
        ):
            with keep:
                _push(code, block, "spare")
            with drop:
                code.call_c("free", VOID, block)
        code.b.ret_void()
        return code.function

    def export_trim(self) -> None:
        code = define(self.module, TRIM, VOID, exported=True, context=PTR)
        with code.forever() as done:
            block = _first_or_leave(code, "spare", done)
            unlink(code, block)
            code.call_c("free", VOID, block)
        code.b.ret_void()


def _first_or_leave(code: Code, list_name: str, exit: ir.Block) -> ir.Value:
    block = code.get(code.args[0], Context, list_name)
    with code.only_if(code.compare(block, "==", NULL)):
        code.b.branch(exit)
    return block
