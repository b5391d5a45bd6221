"""The typed values in which the runtime is written, and the platform layer under it."""

import ctypes
import re
from ctypes import c_int32, c_int64

import pytest
from llvmlite import ir
from tests.helpers.support import ROOT

from anyshape.lowering.llvm.code import Code, native
from anyshape.lowering.llvm.module import object_code
from anyshape.lowering.llvm.python_call import call_module
from anyshape.lowering.llvm.thread_pool import pool_module
from anyshape.lowering.llvm.types import I64
from anyshape.lowering.llvm.values import Int, Pointer
from anyshape.lowering.target import Target
from anyshape.runtime.abi import atomic, pointer_to
from anyshape.runtime.jit import link


class Node(ctypes.Structure):
    pass


Node._fields_ = [
    ("small", c_int32),
    ("after", c_int32),
    ("next", pointer_to(Node)),
    ("count", atomic(c_int64)),
    ("items", c_int64 * 3),
]


def run(function, *args):
    function.emit(module := ir.Module())
    library = link(object_code(str(module), Target.host()), [function.name])
    return ctypes.CFUNCTYPE(*[c_int64] * (1 + len(args)))(library[function.name])(*args)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (lambda x, y: 1 - x * y + -y, 1 + 7 * 3 - 3),
        (lambda x, y: (y + 14) // y * 10 + (y + 14) % y, 52),
        (lambda x, y: x >> 60, 15),
        (lambda x, y: ~x & 3 | 8, 10),
        (lambda x, y: x.at_most(y) * 10 + x.at_least(y), -67),
        (lambda x, y: (x < y).to(I64), 1),
        (lambda x, y: x.above(y).select(5, 6), 5),
        (lambda x, y: (~x.below(y) & (y == 3) & (x != y)).select(x, y), -7),
    ],
)
def test_operators(expression, expected):
    @native("compute", exported=True)
    def compute(code: Code, x: Int, y: Int) -> Int:
        return expression(x, y)

    assert run(compute, -7, 3) == expected


def test_fields_elements_and_atomics():
    @native("update", exported=True)
    def update(code: Code, nodes: Pointer[Node]) -> Int:
        before = nodes.items[2]
        nodes.next = nodes[1]
        nodes.next.small = before - 10
        nodes.items[2] += 1
        missed = nodes.count.compare_exchange(4, 100)
        nodes.next.count.compare_exchange(0, nodes.count.fetch_sub(2))
        return missed.select(0, before)

    nodes = (Node * 2)(Node(count=5, items=(0, 0, 7)), Node(after=9))
    assert run(update, ctypes.addressof(nodes)) == 7
    assert (nodes[0].next, nodes[0].items[2], nodes[0].count) == (ctypes.addressof(nodes[1]), 8, 3)
    assert (nodes[1].small, nodes[1].after, nodes[1].count) == (-3, 9, 5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda node: node.small > 0 and node.after > 0, "known only at run time"),
        (lambda node: node.nxt, "Node has no field nxt"),
        (lambda node: setattr(node, "nxt", 0), "Node has no field nxt"),
    ],
)
def test_a_mistake_is_caught_as_the_code_is_written(mistake, message):
    @native("wrong")
    def wrong(code: Code, node: Pointer[Node]) -> None:
        mistake(node)

    with pytest.raises((TypeError, AttributeError), match=message):
        wrong.emit(ir.Module())


def test_the_pools_keep_their_memory_orderings():
    """No test on x86 would notice a weaker one."""

    def orderings(module):
        return set(re.findall(r" (seq_cst|acq_rel|acquire|release|monotonic)\b", str(module)))

    assert orderings(pool_module(Target.host())) == {"seq_cst"}
    assert orderings(call_module(Target.host().triple)) == {"acquire", "release"}


def test_only_the_platform_layer_calls_the_system():
    calls = re.compile(r'"(pthread_|posix_|sched_|clock_|mmap|munmap|mprotect|madvise)')
    files = (ROOT / "lowering").rglob("*.py")
    assert [path.name for path in files if calls.search(path.read_text())] == ["posix.py"]
