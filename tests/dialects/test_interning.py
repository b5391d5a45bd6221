"""Equal dimensions are one object, which lives no longer than its users."""

import copy
import gc
import os
import pickle
import threading
import weakref

import pytest
from tests.helpers.support import run_python

from anyshape.dialects.dim import Axis, Dim, Facts, Symbol, equal, expr
from anyshape.dialects.types import TensorType


def test_equal_dimensions_are_the_same_object():
    n, m = Dim.of("n"), Dim.of("m")
    assert (n + 1) * (m + 1) is Dim.of("1 + m + n + m * n")
    assert Axis("n").dim is not n
    assert {3: "three"}[n + 3 - n] == "three"


def test_a_copy_equals_its_original():
    type = TensorType.of(["min(n, 4) * 2", "n floordiv 3", 7], "f32")
    for other in (copy.deepcopy(type), pickle.loads(pickle.dumps(type))):
        assert (other, hash(other)) == (type, hash(type))


def test_an_unused_dimension_is_dropped():
    symbol = Symbol("used_only_here")
    Dim({(symbol,): 1}), Dim({(symbol,): 2, (): 1})
    alive = weakref.ref(symbol)
    del symbol
    gc.collect()
    assert alive() is None


def test_a_new_fact_drops_what_followed_from_the_old():
    facts = Facts()
    facts.consequences["question"] = "answer"
    assert not facts.copy().consequences
    facts.assume(equal("n", "m"))
    assert not facts.consequences


def test_two_threads_that_first_use_a_symbol_get_one_dimension(monkeypatch):
    both_are_inside, new_dim = threading.Barrier(2, timeout=30), expr._new_dim

    def in_step(terms):
        both_are_inside.wait()
        return new_dim(terms)

    monkeypatch.setattr(expr, "_new_dim", in_step)
    symbol, found = Symbol("first_used_here"), []
    other = threading.Thread(target=lambda: found.append(symbol.dim))
    other.start()
    found.append(symbol.dim)
    other.join()
    assert found[0] == found[1]


FORK = """
import os, signal, threading, warnings
from anyshape.dialects import interning
from anyshape.dialects.dim import Symbol

warnings.simplefilter("ignore")
holder = threading.Thread(target=interning._lock.acquire)
holder.start()
holder.join()
if not (child := os.fork()):
    signal.alarm(30)
    Symbol("new_in_the_child")
    os._exit(0)
print(os.waitpid(child, 0)[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_interns_though_another_thread_held_the_lock():
    assert run_python(FORK) == "0\n"
