"""Random nests of branches, loops, calls, tuples and cells give NumPy's values and free it all.

A call fails exactly when a size does not fit on the path that it takes. Every second program is
printed and parsed again after one of the passes.

A block that is freed early is reused at once, which shows in the values. One that is never freed
shows on the context's list of live blocks.
"""

import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tests.helpers.support import PIPELINE, parse

import anyshape
from anyshape.runtime.abi import Block, Context, Extern

T = "i64[?]"
CELL, PAIR = f"!relax.ref<{T}>", f"!relax.tuple<{T}, !relax.tuple<{T}>>"
FLAGS = f"%cell: {CELL}, %p: i1[], %q: i1[]"
CALL = f"({T}, {T}, {CELL}, i1[], i1[]) -> ({T}, {T})"
SYMBOLS = ("n", "m", "k", "?2", "?3", "?4")
KERNELS = """
te.func @twice(%x: i64[n]) -> i64[n] {
  %y = te.compute (i) -> %x[i] + %x[n - 1 - i] : i64[n]
  te.return %y : i64[n]
}
"""


class MisfitError(Exception):
    """The Python twin of an `InputError`."""


def require(condition):
    if not condition:
        raise MisfitError


@dataclass
class Scope:
    depth: int
    values: list
    cells: list
    symbols: list
    is_dataflow: bool = False

    def nested(self, *values):
        return Scope(self.depth + 1, [*self.values, *values], [*self.cells], [*self.symbols])


class Writer:
    """Writes one program twice, in relax and in Python, where a cell is a list of one.

    Every tensor is declared as `T`, and the few symbols are bound again and again, so they clash.
    """

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.relax, self.python, self.functions, self.current = [], [], [], None

    def write(self, scope, relax, python="pass"):
        self.relax.append(relax)
        self.python.append(" " * scope.depth + python)

    def fresh(self):
        return f"v{next(self.numbers)}"

    def define(self, scope, relax, python="None"):
        name = self.fresh()
        self.write(scope, f"%{name} = relax.{relax}", f"{name} = {python}")
        return name

    def pick(self, scope):
        return self.random.choice(scope.values[-3:] * 3 + scope.values)

    def flag(self):
        return self.random.choice("pq")

    def expression(self, scope):
        """An expression of the symbols in scope, and its twin."""
        a, b = self.random.choices([*scope.symbols, "1"], k=2)
        text = self.random.choice([a, f"{a} + {b}", f"min({a}, {b})", f"{a} * 2 + 1"])
        return text, text.replace("?", "u")

    def any_size(self, scope):
        """For a type that is matched. It is seldom a bound symbol, since that is a check."""
        unbound = [symbol for symbol in SYMBOLS if symbol not in scope.symbols]
        return self.random.choice(["?", *unbound] * 8 + scope.symbols)

    def bind(self, scope, symbol, value):
        """What a type does to a value: it binds a new symbol, and checks one that is bound."""
        twin = symbol.replace("?", "u")
        if symbol in scope.symbols:
            self.write(scope, "", f"require({twin} == len({value}))")
        elif symbol != "?":
            self.write(scope, "", f"{twin} = len({value})")
            scope.symbols.append(symbol)

    def loosened(self, scope, value, size):
        return self.define(scope, f"match_shape %{value} : i64[{size}] -> {T}", value)

    def function(self):
        name, scope = f"f{len(self.functions)}", Scope(1, [], ["cell"], [])
        first, second = self.random.sample(("?", *SYMBOLS), 2)
        self.relax.append(
            f"relax.func private @{name}(%x: i64[{first}], %y: i64[{second}], {FLAGS})"
            f" -> ({T}, {T}) {{"
        )
        self.python.append(f"def {name}(x, y, cell, p, q):")
        self.write(scope, "%no = relax.constant false : i1[]", "no = False")
        self.write(scope, "%c = relax.constant [5, 7] : i64[2]", "c = np.array([5, 7])")
        self.bind(scope, first, "x")
        self.bind(scope, second, "y")
        sizes = {"c": 2, "x": first, "y": second}
        scope.values += [self.loosened(scope, *item) for item in sizes.items()]
        self.current = name
        a, b = self.block(scope)
        self.write(scope, f"relax.return %{a}, %{b} : {T}, {T} }}", f"return {a}, {b}")
        self.functions.append(name)

    def block(self, scope):
        plain = [self.negate, self.join, self.view, self.kernel, self.match, self.count, self.dot]
        plain += [self.add, self.pair, self.shape, self.extern, self.overwrite, self.positive]
        nesting = [self.branch, self.loop, self.scatter_loop, self.dataflow] * (scope.depth < 4)
        effects = [self.create, self.read, self.store, self.pair_in_cell, *nesting * 2]
        effects += [self.call] * 2 * bool(self.functions) + [self.recurse] * (scope.depth == 1)
        for _ in range(self.random.randint(0, max(9 - 2 * scope.depth, 2))):
            statement = self.random.choice(plain if scope.is_dataflow else plain + effects)
            scope.values += statement(scope, self.pick(scope), self.pick(scope))
        return self.random.choices(scope.values[-4:] + scope.values, k=2)

    def negate(self, scope, a, b):
        return [self.define(scope, f"neg %{a} : ({T}) -> {T}", f"-{a}")]

    def join(self, scope, a, b):
        whole = self.define(scope, f"concat %{a}, %{b} axis 0 : ({T}, {T}) -> {T}")
        part = f"slice %{whole} axes [0] from [1] to [9] by [1] : ({T}) -> {T}"
        return [self.define(scope, part, f"np.concatenate([{a}, {b}])[1:9]")]

    def view(self, scope, a, b):
        return [self.define(scope, f"reshape %{a} to [-1] : ({T}) -> {T}", a)]

    def kernel(self, scope, a, b, into=""):
        call = f"call_dps @twice(%{a}) {into} : ({T}) -> {T}"
        return [self.define(scope, call, f"{a} + {a}[::-1]")]

    def overwrite(self, scope, a, b):
        """The first tensor is read after the second is written, as far as the text says."""
        (first,) = self.kernel(scope, a, b)
        (minus,) = self.negate(scope, a, b)
        second = self.kernel(scope, minus, b, f"into(%{first} : {T})")
        return second + self.negate(scope, first, b)

    def match(self, scope, a, b):
        size = self.any_size(scope)
        matched = self.define(scope, f"match_shape %{a} : {T} -> i64[{size}]", a)
        self.bind(scope, size, a)
        return [self.loosened(scope, matched, size)]

    def count(self, scope, a, b):
        size, twin = self.expression(scope)
        return [self.define(scope, f"iota [{size}] : () -> {T}", f"np.arange({twin})")]

    def dot(self, scope, a, b):
        """Requires equal sizes, which merges unknowns."""
        self.write(scope, "", f"require(len({a}) == len({b}))")
        product = self.define(scope, f"matmul %{a}, %{b} : ({T}, {T}) -> i64[]", f"{a} @ {b}")
        shifted = f"add %{a}, %{product} : ({T}, i64[]) -> {T}"
        return [self.define(scope, shifted, f"{a} + {product}")]

    def add(self, scope, a, b):
        self.write(scope, "", f"require(len({a}) == len({b}) or 1 in (len({a}), len({b})))")
        return [self.define(scope, f"add %{a}, %{b} : ({T}, {T}) -> {T}", f"{a} + {b}")]

    def positive(self, scope, a, b):
        found = self.define(scope, f"nonzero %{a} : ({T}) -> i64[1, ?]")
        flat = f"reshape %{found} to [-1] : (i64[1, ?]) -> {T}"
        return [self.define(scope, flat, f"np.flatnonzero({a})")]

    def shape(self, scope, a, b):
        size, shape = self.any_size(scope), "!relax.shape<*>"
        taken = self.define(scope, f'call_packed "vm.builtin.shape_of"(%{a}) : ({T}) -> {shape}')
        self.define(scope, f"match_shape %{taken} : {shape} -> !relax.shape<[{size}]>")
        self.bind(scope, size, a)
        return self.count(scope, a, b)

    def extern(self, scope, a, b):
        if self.random.random() < 0.5:
            return [self.define(scope, f'call_packed "tail"(%{a}) : ({T}) -> {T}', f"{a}[1:]")]
        self.define(scope, f'call_dps "keep"(%{a}) : ({T}) -> i64[1]')
        return []

    def packed(self, scope, a, b):
        inner = self.define(scope, f"tuple(%{b}) : ({T}) -> !relax.tuple<{T}>")
        return self.define(scope, f"tuple(%{a}, %{inner}) : ({T}, !relax.tuple<{T}>) -> {PAIR}")

    def unpacked(self, scope, pair, a, b):
        inner = self.define(scope, f"tuple_get %{pair}[1] : {PAIR} -> !relax.tuple<{T}>")
        return [
            self.define(scope, f"tuple_get %{pair}[0] : {PAIR} -> {T}", a),
            self.define(scope, f"tuple_get %{inner}[0] : !relax.tuple<{T}> -> {T}", b),
        ]

    def pair(self, scope, a, b):
        return self.unpacked(scope, self.packed(scope, a, b), a, b)

    def pair_in_cell(self, scope, a, b):
        type = f"!relax.ref<{PAIR}>"
        cell = self.define(scope, f"ref_create %{self.packed(scope, a, b)} : {PAIR} -> {type}")
        self.write(scope, f"relax.ref_write %{cell}, %{self.packed(scope, b, a)} : {type}, {PAIR}")
        pair = self.define(scope, f"ref_read %{cell} : {type} -> {PAIR}")
        return self.unpacked(scope, pair, b, a)

    def create(self, scope, a, b):
        scope.cells.append(self.define(scope, f"ref_create %{a} : {T} -> {CELL}", f"[{a}]"))
        return []

    def read(self, scope, a, b):
        cell = self.random.choice(scope.cells)
        return [self.define(scope, f"ref_read %{cell} : {CELL} -> {T}", f"{cell}[0]")]

    def store(self, scope, a, b):
        cell = self.random.choice(scope.cells)
        self.write(scope, f"relax.ref_write %{cell}, %{a} : {CELL}, {T}", f"{cell}[0] = {a}")
        return []

    def call(self, scope, a, b, callee=None, flags=("q", "p")):
        callee, u, v = callee or self.random.choice(self.functions), self.fresh(), self.fresh()
        arguments = (a, b, self.random.choice(scope.cells), *flags)
        self.write(
            scope,
            f"%{u}, %{v} = relax.call @{callee}(%{', %'.join(arguments)}) : {CALL}",
            f"{u}, {v} = {callee}({', '.join(arguments)})",
        )
        return [u, v]

    def recurse(self, scope, a, b):
        """At most two levels deep, since each clears a flag."""
        return self.branch(
            scope, a, b, "p", lambda inner: self.call(inner, a, b, self.current, ("q", "no"))
        )

    def branch(self, scope, a, b, flag=None, then=None):
        flag, pair, u, v = flag or self.flag(), self.fresh(), self.fresh(), self.fresh()
        sides = (
            (f"%{pair} = relax.if %{flag} -> {PAIR} {{", f"if {flag}:", then or self.block),
            ("else {", "else:", self.block),
        )
        for relax, python, body in sides:
            self.write(scope, relax, python)
            a, b = body(inner := scope.nested())
            ending = f"relax.yield %{self.packed(inner, a, b)} : {PAIR} }}"
            self.write(inner, ending, f"{u}, {v} = {a}, {b}")
        return self.unpacked(scope, pair, u, v)

    def loop(self, scope, a, b, body=None):
        """No turn, one or two, as the flags say."""
        u, v, w, s, t, again = (self.fresh() for _ in range(6))
        flag, size, inner = self.flag(), self.any_size(scope), scope.nested()
        self.write(
            scope,
            f"%{u}, %{v}, %{w} = relax.loop %{flag}"
            f" (%{s}: {T} = %{a}, %{t}: i64[{size}] = %{b}, %{again}: i1[] = %q)"
            f" -> ({T}, {T}, i1[]) {{",
            f"{s}, {t} = {a}, {b}",
        )
        self.write(scope, "", f"for _ in range({flag} * (1 + q)):")
        self.bind(inner, size, t)
        inner.values += [self.loosened(inner, t, size)] + [s] * (body is None)
        a, b = body(inner, s) if body else self.block(inner)
        ending = f"relax.yield %{again}, %{a}, %{b}, %no : i1[], {T}, {T}, i1[] }}"
        self.write(inner, ending, f"{s}, {t} = {a}, {b}")
        self.write(scope, "", f"{u}, {v} = {s}, {t}")
        if size in scope.symbols:
            self.bind(scope, size, v)
        return [u, v]

    def scatter_loop(self, scope, a, b):
        """Adds 1 to the first element of what it carries, in place if nothing else holds that."""

        def body(inner, rows):
            self.write(inner, "", f"require(len({rows}))")
            zero = self.define(inner, "constant 0 : i64[1, 1]")
            one = self.define(inner, "constant 1 : i64[1]")
            types = f"({T}, i64[1, 1], i64[1]) -> {T}"
            scatter = f'scatter %{rows}, %{zero}, %{one} by "sum" : {types}'
            new = self.define(inner, scatter, f"{rows} + (np.arange(len({rows})) == 0)")
            inner.values.append(new)
            return new, self.block(inner)[0]

        return self.loop(scope, a, b, body)

    def dataflow(self, scope, a, b):
        u, v = self.fresh(), self.fresh()
        self.write(scope, f"%{u}, %{v} = relax.dataflow -> ({T}, {T}) {{")
        a, b = self.block(Scope(scope.depth, [*scope.values], [], scope.symbols, is_dataflow=True))
        self.write(scope, f"relax.output %{a}, %{b} : {T}, {T} }}", f"{u}, {v} = {a}, {b}")
        return [u, v]


MAIN = f"""
relax.func private @run(%x: {T}, %y: {T}, %p: i1[], %q: i1[]) -> ({T}, {T}, {T}) {{
  %own = relax.neg %x : ({T}) -> {T}
  %cell = relax.ref_create %own : {T} -> {CELL}
  %a, %b = relax.call @f2(%own, %y, %cell, %p, %q) : {CALL}
  %c = relax.ref_read %cell : {CELL} -> {T}
  relax.return %a, %b, %c : {T}, {T}, {T}
}}
relax.func @main(%x: {T}, %y: {T}, %p: i1[], %q: i1[]) -> ({T}, {T}, {T}) {{
  %d, %e, %f = relax.call @run(%x, %y, %p, %q) : ({T}, {T}, i1[], i1[]) -> ({T}, {T}, {T})
  relax.call_packed "count_live_blocks"() : () -> ()
  %a, %b, %c = relax.call @run(%x, %y, %p, %q) : ({T}, {T}, i1[], i1[]) -> ({T}, {T}, {T})
  relax.return %a, %b, %c : {T}, {T}, {T}
}}"""


@Extern
def count_live_blocks(tensors, count, context):
    """Any but 0 fails the call."""
    live, block = 0, Context.from_address(context).live
    while block:
        live, block = live + 1, Block.from_address(block).next
    return live


def reread(text, stop):
    """The module that is parsed from the printout after the pass with the number `stop`."""
    printouts, numbers = [], itertools.count()

    def after_pass(name, module, seconds):
        if next(numbers) == stop:
            printouts.append(str(module))

    anyshape.lower(parse(text), after_pass=after_pass)
    return parse(printouts[0])


SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 48))]


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_ownership(seed):
    writer, kept = Writer(seed), []
    for _ in range(3):
        writer.function()
    reference = {"np": np, "require": require}
    exec("\n".join(writer.python), reference)
    text = KERNELS + "\n".join(writer.relax) + MAIN
    externs = {
        "count_live_blocks": count_live_blocks,
        "tail": lambda x: x[1:],
        "keep": lambda x, out: kept.append((x, x.copy())),
    }
    module = reread(text, seed // 2 % len(PIPELINE)) if seed % 2 else parse(text)
    model = anyshape.compile(module, threads=1, externs=externs)
    sizes = ((3, 4), (0, 1), (2, 2), (1, 1))
    for p, q, (n, m) in itertools.product((False, True), (False, True), sizes):
        x, y = np.arange(n) + 10, np.arange(m) + 20
        cell = [-x]
        try:
            expected = (*reference["f2"](-x, y, cell, p, q), cell[0])
        except MisfitError:
            with pytest.raises(anyshape.InputError):
                model(x, y, p, q)
            continue
        for actual, wanted in zip(model(x, y, p, q), expected, strict=True):
            assert_array_equal(actual, wanted, strict=True)
        assert_array_equal([*x, *y], [*range(10, 10 + n), *range(20, 20 + m)])
    for view, copy in kept:
        assert_array_equal(view, copy)
