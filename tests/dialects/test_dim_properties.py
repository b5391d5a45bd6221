"""The dimension algebra and its prover, against plain integer arithmetic.

Bounds checks are dropped on the prover's word. For a longer search, set ANYSHAPE_ROUNDS to a
multiple of the usual number of cases.
"""

import itertools
import math
import operator
import os
import random

import pytest
from xdsl.context import Context
from xdsl.parser import Parser

from anyshape.dialects.dim import (
    Apply,
    Axis,
    Condition,
    ConditionsAttr,
    Dim,
    DimParser,
    Facts,
    Symbol,
    at_most,
    broadcast,
    equal,
    maximum,
    minimum,
)
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.dialects.relax.rules import ContradictionError, Requirements

ROUNDS = int(os.environ.get("ANYSHAPE_ROUNDS", "1"))
SIZES = (Symbol("n"), Symbol("m"), Symbol.unknown(2))
AXES = (Axis("i"), Axis("n"))
VALUES = (0, 1, 2, 3, 4, 6, 9)
POINTS = [dict(zip(SIZES, row, strict=True)) for row in itertools.product(VALUES, repeat=3)]


def stretch(*sizes):
    others = set(sizes) - {1}
    if len(others) > 1:
        raise ArithmeticError("these sizes do not broadcast")
    return others.pop() if others else 1


ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
}
ON_INTEGERS = ARITHMETIC | {"min": min, "max": max, "broadcast": stretch}
ON_DIMS = ARITHMETIC | {"min": minimum, "max": maximum, "broadcast": broadcast}
RELATIONS = {
    "==": operator.eq,
    "<=": operator.le,
    "broadcasts": lambda a, b: a == b or 1 in (a, b),
}


def generators(cases):
    return map(random.Random, range(cases * ROUNDS))


def random_tree(rng, depth, leaves=SIZES):
    """An integer, one of `leaves`, or (function, tree, tree)."""
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(leaves) if rng.random() < 0.75 else rng.choice((-2, -1, 0, 1, 1, 2, 3, 4))
    kind = rng.choices(list(ON_DIMS), (4, 4, 3, 3, 3, 2, 2, 1))[0]
    by_constant = kind in ("*", "floordiv", "mod") and rng.random() < 0.6
    left = random_tree(rng, depth - 1, leaves)
    if by_constant:
        return kind, left, rng.choice((-3, 2, 2, 3, 4, 6))
    return kind, left, random_tree(rng, depth - 1, leaves)


def build(tree):
    if isinstance(tree, tuple):
        return ON_DIMS[tree[0]](*map(build, tree[1:]))
    return tree.dim if isinstance(tree, Symbol) else Dim.of(tree)


def evaluate(item, point):
    if isinstance(item, tuple):
        return ON_INTEGERS[item[0]](evaluate(item[1], point), evaluate(item[2], point))
    if isinstance(item, Dim):
        return sum(c * math.prod(evaluate(a, point) for a in m) for m, c in item.terms.items())
    if isinstance(item, Apply):
        return ON_INTEGERS[item.kind](*(evaluate(arg, point) for arg in item.args))
    if isinstance(item, Condition):
        return RELATIONS[item.relation](evaluate(item.lhs, point), evaluate(item.rhs, point))
    return point[item] if isinstance(item, Symbol) else item


def defined(item, points):
    """Each point at which a tree, a dimension or a condition has a value, with that value."""
    found = []
    for point in points:
        try:
            found.append((point, evaluate(item, point)))
        except ArithmeticError:
            continue
    return found


def some_points(rng):
    return [POINTS[0], dict.fromkeys(SIZES, 1), *rng.sample(POINTS, 20)]


def test_the_normal_form_has_the_value_of_the_expression_and_is_within_its_interval():
    for rng in generators(1000):
        tree = random_tree(rng, 4)
        dim = build(tree)
        for point, value in defined(tree, some_points(rng)):
            assert evaluate(dim, point) == value, (tree, dim, point)
            known = {
                symbol: (at - rng.randrange(3), at + rng.choice((0, 1, math.inf)))
                for symbol, at in point.items()
            }
            for low, high in (dim.interval(), dim.interval(known)):
                assert low <= value <= high, (dim, known, point)


def test_substitution_agrees_with_evaluation():
    for rng in generators(400):
        dim = build(random_tree(rng, 3))
        trees = {symbol: random_tree(rng, 2) for symbol in rng.sample(SIZES, 2)}
        result = dim.substitute({symbol: build(tree) for symbol, tree in trees.items()})
        for point in some_points(rng):
            inner = {s: at for s, tree in trees.items() for _, at in defined(tree, [point])}
            if len(inner) == len(trees) and min(inner.values()) >= 0:
                for _, value in defined(dim, [point | inner]):
                    assert evaluate(result, point) == value, (dim, trees, point)


def test_division_gives_back_what_was_divided():
    for rng in generators(400):
        a, b = build(random_tree(rng, 3)), build(random_tree(rng, 2))
        quotient, remainder = a.long_division(b)
        for point, value in defined(("+", a, ("*", b, 0)), some_points(rng)):
            assert evaluate(("+", ("*", quotient, b), remainder), point) == value, (a, b, point)
        assert a.divided_exactly(b) == (quotient if remainder == 0 and b != 0 else None)
        assert (a * b).divided_exactly(b) == (a if b != 0 else None), (a, b)


def test_dimensions_survive_printing_and_parsing():
    names = ("n", "x1", "min", "mod", "H", "and", "true", "f32", "é", "a b", 'a"\\', "0", "a.b", "")
    leaves = (*map(Symbol, names), Symbol.unknown(2), Symbol.unknown(10))
    for rng in generators(300):
        dim = build(random_tree(rng, 4, leaves))
        assert dim_from_text(str(dim)) == dim
        relation = rng.choice(list(RELATIONS))
        both = ConditionsAttr((Condition(dim, relation, dim + 1), Condition(-dim, relation, dim)))
        assert ConditionsAttr.parse_infix(Parser(Context(), both.infix)) == both


def random_facts(rng):
    """Facts, the points that satisfy them, and the dimensions that they speak of."""
    facts, points, parts, story = Facts(), POINTS, list(SIZES), []
    for _ in range(rng.randrange(6)):
        lhs, rhs = (build(random_tree(rng, rng.randrange(3), parts)) for _ in range(2))
        if rng.random() < 0.25:
            axis = rng.choice(AXES)
            left = [p | {axis: i} for p, n in defined(lhs, points) for i in range(min(n, 40))]
            if left:
                facts, points = facts.inside(axis, lhs), rng.sample(left, min(len(left), 200))
                parts += [axis, axis]
                story.append(f"{axis} in {lhs}")
            continue
        if rng.random() < 0.1:
            lhs, rhs = build(("mod", rng.choice(parts), rng.choice((2, 3, 4)))), Dim.of(0)
        condition = Condition(lhs, rng.choice(("==", "==", "<=", "<=", "broadcasts")), rhs)
        if left := [point for point, holds in defined(condition, points) if holds]:
            facts, points = facts.assuming(condition), left
            parts += [part for side in (lhs, rhs) for part in (side, *(a.dim for a in side.atoms))]
            story.append(str(condition))
    parts = [part if isinstance(part, Dim) else part.dim for part in parts]
    return facts, rng.sample(points, min(len(points), 60)), parts, story


def test_what_the_prover_says_holds_at_every_point():
    proved = refuted = 0
    for rng in generators(200):
        facts, points, parts, story = random_facts(rng)
        for _ in range(3):
            a, b = (build(random_tree(rng, rng.randrange(3), parts)) for _ in range(2))
            for changed in (facts.resolve(a), facts.simplify(a)):
                for point, value in defined(a, points):
                    assert evaluate(changed, point) == value, (story, a, changed, point)
            # The claims that only just fail are those that a faulty rule would prove.
            gaps = [gap for _, gap in defined(("-", a, b), points)] or [0]
            claims = [Condition(a, "broadcasts", b), equal(a, b + rng.choice(gaps))]
            claims += [at_most(b + min(gaps) + 1, a), at_most(a, b + max(gaps) - 1)]
            claims += [at_most(b + min(gaps), a), at_most(a, b + min(gaps))]
            for claim in claims:
                truths = {holds for _, holds in defined(claim, points)}
                if facts.proves(claim):
                    proved += 1
                    assert False not in truths, (story, claim)
                if facts.refutes(claim):
                    refuted += 1
                    assert True not in truths, (story, claim)
    assert min(proved, refuted) > 200 * ROUNDS


@pytest.mark.parametrize("kind", ["floordiv", "mod", "min", "max", "broadcast"])
def test_the_prover_never_overstates_the_least_value_of_an_atom_less_its_arguments(kind):
    """Such terms nearly cancel, so a bound that is off by one shows. Random trees rarely do."""
    n, m, _ = (symbol.dim for symbol in SIZES)
    points = [dict(zip(SIZES, (a, b, 0), strict=True)) for a in range(8) for b in range(5)]
    firsts, seconds = (n, n + 1, n - 2, 3 - n), (Dim.of(2), Dim.of(3), m, m + 1)
    for a, b, sign in itertools.product(firsts, seconds, (1, -1)):
        atom = ON_DIMS[kind](a, b)
        for dim in (atom, atom - a, atom - b, atom * b - a, atom * b - a + b, atom * 2 - a - b):
            least = min(value for _, value in defined(dim * sign, points))
            assert not Facts().proves(at_most(least + 1, dim * sign)), dim * sign


def test_a_broadcast_requires_exactly_what_numpy_does():
    for rng in generators(300):
        facts, points, parts, story = random_facts(rng)
        a, b = (build(random_tree(rng, rng.randrange(2), parts)) for _ in range(2))
        rules = Requirements(facts)
        try:
            (result,) = rules.broadcast((a,), (b,))
        except ContradictionError:
            result = None
        for point, fits in defined(Condition(a, "broadcasts", b), points):
            passes = result is not None and all(evaluate(c, point) for c, _ in rules.unproved)
            assert passes == fits, (story, a, b, point)
            if fits:
                assert evaluate(result, point) == evaluate(("broadcast", a, b), point)


def condition(text):
    axes = {name: Axis(name) for name in "ij"}
    return DimParser(Parser(Context(), text), axes).condition()


def facts_from(text):
    """`i in n; n <= 4` is the body of a loop of `i` over `n`, where `n` is at most 4."""
    facts = Facts()
    for item in filter(None, text.split("; ")):
        axis, is_loop, extent = item.partition(" in ")
        if is_loop:
            facts = facts.inside(Axis(axis), condition(f"{extent} == 0").lhs)
        else:
            facts.assume(condition(item))
    return facts


@pytest.mark.parametrize(
    ("assumed", "claim"),
    [
        ("", "(b * s * 12 * 64) floordiv 768 == b * s"),
        ("", "n floordiv 4 * 4 + n mod 4 == n"),
        ("", "(n + 7) floordiv 8 * 8 >= n"),
        ("", "min(n, 512) <= max(n, m)"),
        ("", "n broadcasts broadcast(n, m)"),
        ("t == p + s", "t - s == p"),
        ("a == b; b == c; d == c", "a * d == c * b"),
        ("n mod 8 == 0", "n floordiv 8 * 8 == n"),
        ("n mod 8 == 0", "n mod 4 == 0"),
        ("n mod 8 == 0; n == m", "n mod 4 == 0"),
        ("n <= 512", "min(n, 512) == n"),
        ("a <= b; b <= c; c <= d", "a <= d"),
        ("n * m >= 1", "m >= 1"),
        ("k == n floordiv 2", "2 * k <= n"),
        ("k == min(n, m); n == a", "k == min(a, m)"),
        ("i in 2 * m", "i mod m < m"),
        ("i in n * m", "i floordiv m < n"),
        ("i in n; j in m", "i * m + j < n * m"),
        ("i in n - 2; j in 3", "i + j < n"),
        ("i in n", "n - 1 - i >= 0"),
        ("i in n; j in i + 1", "j < n"),
        ("i in n; n == m", "i < m"),
        ("i in n; j in m; i == j", "i < m"),
        ("i in p + s; i >= p", "i - p < s"),
        ("i in (n + 1) floordiv 2", "2 * i < n"),
        ("i in (n - 3) floordiv 2 + 1; j in 3", "2 * i + j < n"),
        ("i in n", "min(max(i - 1, 0), n - 1) >= 0"),
    ],
)
def test_the_prover_proves(assumed, claim):
    assert facts_from(assumed).proves(condition(claim))


@pytest.mark.parametrize(
    ("assumed", "claim"),
    [
        ("", "2 * n == 2 * m + 1"),
        ("", "n + 2 broadcasts n + 3"),
        ("n mod 8 == 0", "n == 12"),
        ("n <= 512", "n == 513"),
        ("t == p + s", "t < p"),
        ("i in n", "i == n"),
    ],
)
def test_the_prover_refutes(assumed, claim):
    assert facts_from(assumed).refutes(condition(claim))


@pytest.mark.parametrize(
    ("assumed", "claim"),
    [
        ("", "broadcast(n, m) == max(n, m)"),
        ("i in n; i >= 2; i in n", "i >= 2"),
        ("i in n; j in i; i in n", "j < i"),
        ("i in n; i == 0; i in n", "i == 0"),
        ("i in n; i in i + 2", "i < n"),
        ("min(a, b) == c; c == 2 * min(a, d); d == b", "a == 0"),
        ("; ".join(f"k{i + 1} <= k{i}" for i in range(400)), "k400 <= n"),
    ],
    ids=lambda text: text[:40],
)
def test_the_prover_leaves_open(assumed, claim):
    facts = facts_from(assumed)
    assert not facts.proves(condition(claim))
    assert not facts.refutes(condition(claim))
