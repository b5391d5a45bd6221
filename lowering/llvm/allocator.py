"""The native allocator: counted blocks, on lists that belong to one context.

Planned tensors lie in the context's arena, which only grows. Any other freed block is kept for
reuse too, so a warm call neither asks the system for memory nor touches fresh pages. A request that
no spare block fits replaces one, so there are never more blocks than were once live together.
"""

from __future__ import annotations

from functools import cached_property

from llvmlite import ir

from anyshape.lowering.llvm.code import I1, I32, I64, NULL, PTR, VOID, Code, define
from anyshape.runtime.abi import BLOCK_HEADER, MAX_ALLOCATION, TRIM, Block, Context

_HUGE_PAGE, _MADV_HUGEPAGE = 2**21, 14
_NO_MEMORY = f"cannot allocate %lld bytes (the limit for one allocation is {MAX_ALLOCATION})"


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

    def obtain(self, code: Code, size: ir.Value) -> ir.Value:
        """A fresh block that knows its capacity, or null."""
        made = code.array([NULL], "made")
        whole = code.b.add(size, I64(BLOCK_HEADER))
        is_large = code.compare(size, ">=", _HUGE_PAGE)
        alignment = code.b.select(is_large, I64(_HUGE_PAGE), I64(BLOCK_HEADER))
        failed = code.call_c("posix_memalign", I32, made, alignment, whole)
        block = code.b.select(code.compare(failed, "==", 0), code.item(made, 0, PTR), NULL)
        with code.only_if(code.compare(block, "!=", NULL)):
            # Weights are streamed on every call, and on small pages would keep missing the TLB.
            self._ask_for_huge_pages(code, block, whole)
            code.set(block, Block, capacity=size)
        return block

    def _ask_for_huge_pages(self, code: Code, block: ir.Value, size: ir.Value) -> None:
        """From the first boundary between two of them on."""
        if "linux" not in self.module.triple:
            return
        b = code.b
        skipped = b.and_(b.neg(b.ptrtoint(block, I64)), I64(_HUGE_PAGE - 1))
        rest = b.sub(size, skipped)
        with code.only_if(code.compare(rest, ">=", _HUGE_PAGE)):
            code.call_c("madvise", I32, code.offset(block, skipped), rest, I32(_MADV_HUGEPAGE))

    def give_back(self, code: Code, block: ir.Value) -> None:
        code.call_c("free", VOID, block)

    def data(self, code: Code, block: ir.Value) -> ir.Value:
        return code.offset(block, BLOCK_HEADER)

    def allocate(self, code: Code, size: ir.Value, reusable: bool) -> ir.Value:
        """A block with one reference. If there is no memory, the calling function fails."""
        block = code.call(self._allocate, code.args[0], size, I1(int(reusable)))
        code.fail_if(code.compare(block, "==", NULL), _NO_MEMORY, size)
        return block

    def arena(self, code: Code, size: ir.Value) -> ir.Value:
        """The context's arena, with room for `size` bytes. What lay in it is lost."""
        block = code.call(self._arena, code.args[0], size)
        code.fail_if(code.compare(block, "==", NULL), _NO_MEMORY, size)
        return block

    @cached_property
    def _arena(self) -> ir.Function:
        code = define(self.module, "allocator.arena", PTR, context=PTR, size=I64)
        context, size = code.args
        _refuse_too_large(code, size)
        block = code.get(context, Context, "arena")
        with (
            code.only_if(code.compare(block, "!=", NULL)),
            code.only_if(code.compare(code.get(block, Block, "capacity"), ">=", size)),
        ):
            code.b.ret(block)
        self._drop_arena(code)
        # Sizes tend to creep up, as in decoding. Pages that are never touched cost nothing.
        block = self.obtain(code, code.b.add(size, code.b.lshr(size, I64(3))))
        code.set(context, Context, arena=block)
        code.b.ret(block)
        return code.function

    def _drop_arena(self, code: Code) -> None:
        block = code.get(code.args[0], Context, "arena")
        with code.only_if(code.compare(block, "!=", NULL)):
            self.give_back(code, block)
            code.set(code.args[0], Context, arena=NULL)

    @cached_property
    def _allocate(self) -> ir.Function:
        code = define(self.module, "allocator.allocate", PTR, context=PTR, size=I64, reusable=I1)
        context, size, reusable = code.args
        _refuse_too_large(code, size)
        found = code.array([NULL], "found")
        with code.only_if(reusable):
            self._take_best_spare(code, found)
        with code.only_if(code.compare(code.item(found, 0, PTR), "==", NULL)):
            # Any block may become a result, as one that a loop, a branch or a call gives does.
            callers = code.get(context, Context, "allocate_result")
            with code.b.if_else(code.compare(callers, "!=", NULL)) as (from_caller, from_system):
                with from_caller:
                    code.set_item(found, 0, block := code.call_pointer(callers, PTR, size))
                    with code.only_if(code.b.and_(reusable, code.compare(block, "!=", NULL))):
                        self._ask_for_huge_pages(code, block, size)
                with from_system:
                    code.set_item(found, 0, self.obtain(code, size))
        block = code.item(found, 0, PTR)
        with code.only_if(code.compare(block, "==", NULL)):
            code.b.ret(NULL)
        code.set(block, Block, references=1, reusable=code.b.zext(reusable, I64), adopted=0)
        _push(code, block, "live")
        code.b.ret(block)
        return code.function

    def _take_best_spare(self, code: Code, found: ir.Value) -> None:
        context, size, _ = code.args
        first = code.get(context, Context, "spare")
        cursor, least = code.array([first], "cursor"), code.array([2**63 - 1], "least")
        with code.forever() as searched:
            block = code.item(cursor, 0, PTR)
            with code.only_if(code.compare(block, "==", NULL)):
                code.b.branch(searched)
            capacity = code.get(block, Block, "capacity")
            fits = code.compare(capacity, ">=", size)
            is_tighter = code.compare(capacity, "<", code.item(least, 0))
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
                self.give_back(code, first)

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
        code.set(code.args[0], Context, cancel=0)
        with code.forever() as done:
            code.call(self._retire, code.args[0], _first_or_leave(code, "live", done))
        code.b.ret_void()
        return code.function

    @cached_property
    def _retire(self) -> ir.Function:
        code = define(self.module, "allocator.retire", VOID, context=PTR, block=PTR)
        block = code.args[1]
        unlink(code, block)
        with code.only_if(code.compare(code.get(block, Block, "adopted"), "==", 0)):
            is_reusable = code.compare(code.get(block, Block, "reusable"), "!=", 0)
            with code.b.if_else(is_reusable) as (keep, drop):
                with keep:
                    _push(code, block, "spare")
                with drop:
                    self.give_back(code, block)
        code.b.ret_void()
        return code.function

    def export_trim(self) -> None:
        code = define(self.module, TRIM, VOID, exported=True, context=PTR)
        self._drop_arena(code)
        with code.forever() as done:
            block = _first_or_leave(code, "spare", done)
            unlink(code, block)
            self.give_back(code, block)
        code.b.ret_void()


def _refuse_too_large(code: Code, size: ir.Value) -> None:
    with code.only_if(code.b.icmp_unsigned(">", size, I64(MAX_ALLOCATION))):
        code.b.ret(NULL)


def _first_or_leave(code: Code, list_name: str, exit: ir.Block) -> ir.Value:
    block = code.get(code.args[0], Context, list_name)
    with code.only_if(code.compare(block, "==", NULL)):
        code.b.branch(exit)
    return block
