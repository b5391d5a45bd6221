"""Equal dimensions are one object, which lives no longer than its users."""

import copy
import gc
import pickle
import weakref

from anyshape.dialects.dim import Axis, Dim, Facts, Symbol, equal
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
