"""Random Python functions give the same results when traced as when NumPy runs them.

They work on integers, so that the results are exact. A failure prints the function.
"""

import random
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest

import anyshape
from anyshape import ops, te

SPECS = ("i32[n, m]", "i16[m, 3, n]", "ui8[k]")
SIZES = [(3, 5, 4), (1, 1, 1), (0, 2, 3), (2, 0, 0), (17, 2, 7)]
HEADER = "def fn(xp, own, x, y, z):\n    (n, m), (k,) = x.shape, z.shape"


def traced_total(extent, element):
    axis = te.reduce_axis(extent)
    return te.sum(element(axis), axis)


def eager_compute(shape, element):
    return np.array([element(*at) for at in np.ndindex(*shape)], np.int64).reshape(shape)


# What NumPy has no function for.
TRACED = SimpleNamespace(
    compute=lambda shape, element: te.compute(shape, lambda *at: te.cast(element(*at), "i64")),
    total=traced_total,
    inline=lambda x: te.inline(x + 1),
    cond=ops.cond,
    loop=ops.fori_loop,
)
EAGER = SimpleNamespace(
    compute=eager_compute,
    total=lambda extent, element: sum(int(element(i)) for i in range(extent)),
    inline=lambda x: x + 1,
    cond=lambda holds, then, otherwise: then() if holds else otherwise(),
    loop=lambda start, stop, body, x: reduce(lambda v, i: body(i, v), range(start, stop), x),
)

# `a` and `b` are earlier values. Each other field is filled by the method of `Writer` of its name.
STEPS = [
    *["{a}[{key}]"] * 10,
    *["{a} {operator} {b}", "{a} {operator} {number}", "{number} {operator} {a}"] * 2,
    "{a} {operator} {size}",
    "{a} {division} ({b} | 1)",
    "{a} {division} {step}",
    "xp.where({a} > {size}, {b}, {number})",
    "xp.{reducer}({a}[None], axis={axis}, keepdims={flag})",
    "xp.{reducer}({a}, axis=({axis}, {axis}))",
    "xp.cumulative_sum({a}, axis={axis})",
    "xp.sort({a}, axis={axis})",
    "xp.argmax(xp.concat([{a}.reshape(-1), xp.arange(2)]))",
    "{a} @ {b}",
    "{a}.T",
    "{a}.reshape({a}.shape[::-1])",
    "xp.flip({a}, axis={axis})",
    "xp.roll({a}, {size}, axis={axis})",
    "xp.roll({a}, {size})",
    "xp.tile({a}, (abs({size}) % 3, 2))",
    "xp.tril({a}[None, None], k={size})[0]",
    "xp.moveaxis({a}, {axis}, {axis})",
    "xp.concat([{a}, {a}[{slice}], {a}])",
    "xp.stack([{a}, {a} * 2], axis={axis})",
    "xp.broadcast_to({a}, (k, *{a}.shape))",
    "xp.arange({size}, {size}, {step})",
    "xp.eye(abs({size}), m, k={size}, dtype=xp.int16)",
    "xp.take_along_axis({a}, xp.argsort(-{a}, axis=0, stable=True), axis=0)",
    "{a}[None][{a}[None] % 2 == 0]",
    "{a}[..., {a}.sum(axis=tuple(range({a}.ndim - 1))).reshape(-1) > 0]",
    "own.cond({size} < {size}, lambda: {a}[{slice}], lambda: {a} * 2)",
    "own.loop({size}, 2, lambda i, v: xp.concat([v[1:], v[{slice}][:2] + 1]), {a})",
    *["own.compute((abs({size}), 3), lambda i, j: {index})"] * 2,
    "own.compute((n, m), lambda i, j: x[({index}) % n, ({index}) % m])",
    "own.compute((k, 2), lambda i, j: own.inline(z[::-1])[({index}) % k])",
    "own.compute((n, m), lambda i, j: own.total({size} + i - j, lambda r: x[(r + i) % n, j]))",
    "own.compute((m, n), lambda i, j: xp.where({index} <= {index}, x[j, i], y[i, -1, j]))",
]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = lambda *choices: self.random.choice(choices)
        self.values = ["x", "y", "z"]

    def __getitem__(self, field):
        return self.operands[field] if field in self.operands else getattr(self, field)()

    def expression(self):
        self.operands = {name: self.pick(*self.values, *self.values[-3:]) for name in "ab"}
        return self.pick(*STEPS).format_map(self)

    def operator(self):
        return self.pick("+", "-", "*", "&", "^", "<", ">=", "==")

    def division(self):
        return self.pick("//", "%")

    def reducer(self):
        return self.pick("sum", "prod", "any", "all")

    def flag(self):
        return self.pick(True, False)

    def axis(self):
        return self.pick(0, 1, -1, -2)

    def step(self):
        return self.pick(1, -1, 2, -2, 3, -7)

    def number(self):
        return self.pick("3", "(-2)", "True", "np.int8(-3)", "np.uint16(9)", "np.array([5])")

    def size(self, depth=2, names=("n", "m", "k")):
        if not depth or self.random.random() < 0.25:
            return self.pick(*names, *names, "0", "1", "2", "(-1)", "(-3)", "5")
        a, b = self.size(depth - 1, names), self.size(depth - 1, names)
        divisor = self.pick(self.step(), f"(2 * {b} - 3)")
        extreme = f"{self.pick('least', 'most')}({a}, {b})"
        divided = f"({a} {self.division()} {divisor})"
        return self.pick(
            f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"(-{a})", divided, extreme
        )

    def index(self):
        return self.size(3, ("i", "j", "i", "j", "n", "k"))

    def slice(self):
        start, stop = (self.pick("", self.size(1), self.size()) for _ in range(2))
        return f"{start}:{stop}:{self.pick('', self.step())}"

    def key(self):
        def item():
            array = self.pick("[0, -1]", "np.array([[2], [0]])", "z % 3", "xp.sum(z) % 2")
            return self.pick(self.slice(), self.slice(), ":", "None", "...", self.size(1), array)

        return ", ".join(item() for _ in range(self.random.randint(1, 4)))


def define(source, least, most):
    exec(source, scope := {"np": np, "least": least, "most": most})
    return scope["fn"]


def arguments(n, m, k):
    draw = np.random.default_rng(0).integers
    return draw(-9, 9, (n, m), np.int32), draw(-9, 9, (m, 3, n), np.int16), draw(0, 9, k, np.uint8)


def eagerly(source, sizes):
    with np.errstate(all="ignore"):
        return [np.asarray(x) for x in define(source, min, max)(np, EAGER, *arguments(*sizes))]


def random_function(seed, steps):
    """Its source, and the sizes at which it is run. A step that NumPy refuses is drawn again."""
    writer, body = Writer(seed), HEADER
    sizes = SIZES if seed % 2 else [size for size in SIZES if all(size)]
    while len(writer.values) < 3 + steps:
        name = f"v{len(writer.values)}"
        longer = f"{body}\n    {name} = {writer.expression()}"
        try:
            results = [eagerly(f"{longer}\n    return [{name}]", size)[0] for size in sizes]
        except (IndexError, ValueError, TypeError, OverflowError, ZeroDivisionError):
            continue
        # Booleans have no arithmetic here, and a ui64 meets no signed type.
        if all(x.size < 3000 and x.ndim < 6 and x.dtype.kind != "f" for x in results):
            is_plain = results[0].dtype not in (bool, np.uint64)
            body = longer if is_plain else f"{longer}\n    {name} = {name}.astype(xp.int8)"
            writer.values.append(name)
    returned = [name for name in writer.values[3:-1] if writer.flag()] + writer.values[-1:]
    return f"{body}\n    return [{', '.join(returned)}]", sizes


def check(seed, steps=10):
    source, all_sizes = random_function(seed, steps)
    print(source)
    fn = define(source, ops.minimum, ops.maximum)
    traced = anyshape.function(*SPECS, threads=1)(lambda *args: fn(ops, TRACED, *args))
    for sizes in all_sizes:
        pairs = zip(traced(*arguments(*sizes)), eagerly(source, sizes), strict=True)
        for position, (got, want) in enumerate(pairs):
            np.testing.assert_array_equal(got, want, f"result {position} at {sizes}", strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_functions(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 60))
def test_many_functions(seed):
    check(seed)
