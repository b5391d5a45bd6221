"""Writes a random program: a chain of the patterns that passes look for, each a little off.

A scope is a dict from each axis that an expression may use to its extent.
"""

import re
from contextlib import contextmanager
from itertools import count
from math import prod
from random import Random

import numpy as np
from tests.helpers.random_te.oracle import random_elements
from tests.helpers.random_te.program import Input, Program, Reshape, Stage

FIXED_SIZES = [1, 2, 3, 4, 7, 8, 12, 16, 17, 33, 530]
NARROWER = {"i32": ["i8", "i16"], "i64": ["i32"], "f32": ["f16", "i8"], "f64": ["f32"]}
_MOST_CONSTANT_ELEMENTS = 20_000

# In place of the index `i` of an axis of size `n`, where `j` is any axis.
ODD_INDICES = [
    "0",
    "{n} - 1 - {i}",
    "{i} floordiv 2",
    "{i} mod 4",
    "max({i} - 1, 0)",
    "min({j}, {n} - 1)",
    "({i} + {j}) mod {n}",
    "({i} * {i}) mod {n}",
    "{j} mod ({n} - {i})",
]
RECKLESS_INDICES = ["{j}", "{j}", "{i} + {j}", "{i} - {j}", "{i} * {j}", "{j} floordiv 2", "2"]
CONDITIONS = ["{i} <= {j}", "{i} == {j}", "1 <= {i}", "{i} + 3 < {n}", "{i} mod 2 == 0", "{n} > 4"]


def random_program(seed):
    writer = _Writer(seed)
    patterns = [writer.anything, writer.anything, writer.product, writer.product, writer.siblings]
    patterns += [writer.window, writer.window, writer.attention, writer.attention, writer.table]
    patterns += [writer.statistic, writer.reshape, writer.gather]
    latest = writer.new_input(writer.some_sizes(1, 4), constant_chance=0.1)
    for pattern in writer.random.choices(patterns, k=writer.random.randint(1, 4)):
        latest = pattern(latest)
    program = writer.program
    for step in program.steps:
        is_read = any(other.reads(step) for other in program.steps)
        if not is_read or (step in writer.readable and writer.chance(0.1)):
            program.results.append(step)
    return program


class _Writer:
    def __init__(self, seed):
        self.random, self.generator = Random(seed), np.random.default_rng(seed)
        self.dtype = self.random.choice(["f32", "f32", "f64", "i32", "i32", "i64"])
        self.oddity = self.random.choice([0.03, 0.1, 0.25])
        """How often a pattern departs from its usual form."""
        symbols = [f"size{number}" for number in range(self.random.randint(0, 3))]
        self.program = Program(symbols, is_reckless=self.chance(0.3))
        fixed = FIXED_SIZES + [0] * self.program.is_reckless
        self.sizes = symbols + [str(n) for n in self.random.sample(fixed, 4 - len(symbols))]
        self.axes = (f"axis{number}" for number in count())
        self.readable = []
        for symbol in symbols:
            self.new_input([symbol])

    def chance(self, probability):
        return self.random.random() < probability

    def is_odd(self):
        return self.chance(self.oddity)

    @contextmanager
    def less_odd(self):
        """For a long pattern, which would otherwise never be whole."""
        self.oddity /= 4
        yield
        self.oddity *= 4

    def some_sizes(self, least, most):
        return self.random.choices(self.sizes, k=self.random.randint(least, most))

    def new_scope(self, shape):
        return {next(self.axes): size for size in shape}

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    # Tensors

    def new_input(self, shape, constant_chance=0.6, **positions):
        dtype = self.random.choice(["i32", "i64"]) if positions else self.dtype
        if not positions and self.chance(0.5 if dtype == "i32" else 0.1):
            dtype = self.random.choice(NARROWER[dtype])
        tensor = Input(f"x{len(self.program.inputs)}", list(shape), dtype, **positions)
        is_fixed = all(size.isdigit() for size in (*shape, tensor.indexes or "1"))
        is_small = is_fixed and prod(map(int, shape)) <= _MOST_CONSTANT_ELEMENTS
        if is_small and self.chance(constant_chance):
            tensor.constant = random_elements(tensor, {}, self.generator)
        self.program.inputs.append(tensor)
        if not positions:
            self.readable.append(tensor)
        return tensor

    def private(self, scope, body):
        """A stage that only its own pattern reads, so that the pattern may become one kernel."""
        stage = Stage(f"t{len(self.program.steps)}", [*scope.values()], self.dtype, [*scope], body)
        self.program.steps.append(stage)
        return stage

    def stage(self, scope, body):
        self.readable.append(stage := self.private(scope, body))
        return stage

    def with_rank(self, tensor, least):
        return (
            tensor if len(tensor.shape) >= least else self.new_input(self.some_sizes(least, 4), 0.1)
        )

    # Expressions

    def number(self, value=None):
        return f"{self.dtype}({self.random.randint(-2, 2) if value is None else value})"

    def filled(self, forms, axis, scope):
        other = self.random.choice([*scope])
        return self.random.choice(forms).format(i=axis, n=scope[axis], j=other)

    def load(self, tensor, indices):
        load = f"%{tensor.name}[{', '.join(indices)}]"
        return load if tensor.dtype == self.dtype else f"{self.dtype}({load})"

    def index(self, axis, scope):
        if self.program.is_reckless and self.chance(0.05):
            return self.filled(RECKLESS_INDICES, axis, scope)
        return self.filled(ODD_INDICES, axis, scope) if self.chance(self.oddity / 2) else axis

    def read(self, tensor, axes, scope):
        """The element at `axes`, or at times a neighbour, a looked-up one or a function of it."""
        indices = [self.index(axis, scope) for axis in axes]
        if not (indices and self.is_odd()):
            return self.load(tensor, indices)
        place = self.random.randrange(len(indices))
        axis = [*axes][place]

        def at(index):
            return self.load(tensor, [*indices[:place], index, *indices[place + 1 :]])

        match self.random.randrange(4):
            case 0:
                return f"when(1 <= {axis}, {at(f'{axis} - 1')}, {self.number()})"
            case 1:
                return f"when({axis} + 2 >= {scope[axis]}, {self.number()}, {at(f'{axis} + 2')})"
            case 2:
                return self.lookup(scope[axis], {axis: scope[axis]}, at)
            case _:
                return self.combined(at(axis), self.expression({a: scope[a] for a in axes}, 1))

    def operand(self, scope):
        """A read of a recent tensor that fits the scope, or else of a new input."""
        for tensor in reversed(self.readable):
            if set(tensor.shape) <= set(scope.values()) and self.chance(0.5):
                fitting = ([a for a in scope if scope[a] == size] for size in tensor.shape)
                return self.read(tensor, [self.random.choice(axes) for axes in fitting], scope)
        return self.new_operand([axis for axis in scope if self.chance(0.7)][-3:], scope)

    def new_operand(self, axes, scope):
        axes = self.shuffled(axes) if self.chance(0.3) else axes
        return self.read(self.new_input([scope[axis] for axis in axes]), axes, scope)

    def lookup(self, size, scope, element):
        """`element` is given the new axis."""
        axis, wraps = next(self.axes), self.chance(0.5)
        along = [other for other in scope if self.chance(0.7)][-2:]
        ids = self.new_input([scope[other] for other in along], indexes=size, wraps=wraps)
        head = f"{axis} = %{ids.name}[{', '.join(along)}] in {size}"
        return f"{'lookup' if wraps else 'guard'}({head}, {element(axis)})"

    def reduced(self, reducer, inner, scope, element):
        """Over the axes of `inner`, of which some may stop short, at an axis of `scope`."""
        for axis, extent in reversed(inner.items()):
            if self.chance(self.oddity / 2):
                shorter = [f"min({other} + 1, {extent})" for other in scope]
                extent = self.random.choice([*shorter, f"{extent} - 2"])
            element = f"{reducer}({axis} in {extent}, {element})"
        # The maximum of nothing depends on the type.
        return element if reducer == "sum" else f"maximum({element}, {self.number(-9)})"

    def combined(self, left, right):
        forms = ["({} + {})", "({} - {})", "({} * {})", "maximum({}, {})"]
        return self.random.choice(forms).format(left, right)

    def expression(self, scope, depth):
        def part(more=None):
            return self.expression(scope | (more or {}), depth - 1)

        axis = self.random.choice([*scope]) if scope else None
        match self.random.randrange(7) if depth else None:
            case 0 | 1:
                return self.combined(part(), part())
            case 2 if axis:
                return f"when({self.filled(CONDITIONS, axis, scope)}, {part()}, {part()})"
            case 3:
                size = self.random.choice(self.sizes)
                return self.lookup(size, scope, lambda found: part({found: size}))
            case 4:
                inner = self.new_scope(self.some_sizes(1, 1))
                return self.reduced(self.random.choice(["sum", "max"]), inner, scope, part(inner))
            case 5 if axis:
                return f"{self.dtype}(index({axis} mod 3))"
            case _:
                return self.number() if self.chance(0.15) else self.operand(scope)

    def finished(self, value, scope):
        """Often with an epilogue."""
        return self.combined(value, self.expression(scope, 1)) if self.chance(0.4) else value

    # Patterns. Each is given the latest tensor, and gives the next.

    def anything(self, source):
        scope = self.new_scope(source.shape)
        body = self.combined(self.read(source, scope, scope), self.expression(scope, 3))
        return self.stage(self.reordered(scope, 0.3), body)

    def reordered(self, scope, probability):
        return dict(self.shuffled(scope.items())) if self.chance(probability) else scope

    def gather(self, source):
        source = self.with_rank(source, 1)
        rows, rest = self.new_scope(self.some_sizes(0, 1)), self.new_scope(source.shape[1:])
        body = self.lookup(source.shape[0], rows, lambda row: self.load(source, [row, *rest]))
        return self.stage(rows | rest, body)

    def product(self, source):
        source = self.with_rank(source, 1)
        split = -self.random.choice([1, 1, 2])
        rows, depth = self.new_scope(source.shape[:split]), self.new_scope(source.shape[split:])
        columns = self.new_scope(self.some_sizes(1, 1))
        batch = [axis for axis in rows if self.chance(0.2)]
        left = self.read(source, rows | depth, rows | depth | (columns if self.is_odd() else {}))
        right = self.new_operand([*batch, *depth, *columns], rows | depth | columns)
        term = " * ".join(self.shuffled([left, right]))
        scope = self.reordered(rows | columns, self.oddity)
        return self.stage(scope, self.finished(self.reduced("sum", depth, scope, term), scope))

    def siblings(self, source):
        """Products of one tensor with several constants, each of which is then rearranged."""
        source = self.with_rank(source, 2)
        if not source.shape[-1].isdigit():
            return self.product(source)
        rows, depth = self.new_scope(source.shape[:-1]), self.new_scope(source.shape[-1:])
        column, has_bias = next(self.axes), self.chance(0.5)
        left = self.read(source, rows | depth, rows | depth)
        for width in self.random.choices(["2", "4", "12", "17"], k=2):
            scope = rows | {column: width}
            weights = self.load(self.new_input([*depth.values(), width], 1), [*depth, column])
            sibling = self.private(scope, self.reduced("sum", depth, scope, f"{left} * {weights}"))
            if has_bias:
                bias = self.load(self.new_input([width], 1), [column])
                sibling = self.private(scope, f"{self.load(sibling, scope)} + {bias}")
            sibling = self.stage(self.reordered(scope, 1), self.read(sibling, scope, scope))
        return sibling

    def window(self, source):
        """A convolution, which may have groups, or a pooling. Any axis may be the channels."""
        source = self.with_rank(source, 3)
        scope = self.new_scope(source.shape)
        channel, *sliding = self.shuffled(scope)[: self.random.randint(2, 3)]
        taps = self.new_scope(self.random.choices("1233", k=len(sliding)))
        at, margins = {axis: self.index(axis, scope) for axis in scope}, []
        for axis, tap in zip(sliding, taps, strict=True):
            at[axis] = self.random.choice([f"{axis} + {tap} - 1", f"{axis} - 2 * {tap} + 1"])
            margins.append(f"min({at[axis]}, {scope[axis]} - 1 - ({at[axis]}))")

        def pixel():
            value, padding = self.load(source, at.values()), self.number(int(self.is_odd()))
            for margin in margins if self.chance(0.5) else [f"min({margins[0]}, {margins[-1]})"]:
                value = f"when(0 <= {margin}, {value}, {padding})"
            return value

        if self.chance(0.2):
            return self.stage(scope, self.reduced("max", taps, scope, pixel()))
        inner, channels = next(self.axes), scope[channel]
        if channels.isdigit() and int(channels) % 2 == 0 and self.chance(0.5):
            each = int(channels) // 2
            at[channel], taps[inner] = f"({channel} floordiv 3) * {each} + {inner}", str(each)
            scope[channel] = "6"
        elif self.chance(0.7):
            at[channel], taps[inner] = inner, channels
            scope[channel] = self.random.choice(["3", "8", "17"])
        term = f"{pixel()} * {self.new_operand([channel, *taps], scope | taps)}"
        total = self.reduced("sum", self.reordered(taps, 1), scope, term)
        return self.stage(scope, self.finished(total, scope))

    def statistic(self, source):
        """A reduction over some axes, which may then be combined with each element."""
        source = self.with_rank(source, 1)
        scope = self.new_scope(source.shape)
        inner = dict([*self.reordered(scope, 0.3).items()][-self.random.choice([1, 1, 2, 4]) :])
        outer = {axis: size for axis, size in scope.items() if axis not in inner}
        element = self.finished(self.read(source, scope, scope), scope)
        reducer = self.random.choice(["sum", "max"])
        found = self.stage(outer, self.reduced(reducer, inner, outer, element))
        if self.chance(0.4):
            return found
        reads = self.read(source, scope, scope), self.read(found, outer, scope)
        return self.stage(scope, self.combined(*reads))

    def table(self, source):
        """A product with a small matrix that is spelled out as choices."""
        source = self.with_rank(source, 2)
        depth, rest = self.new_scope(source.shape[:1]), self.new_scope(source.shape[1:])
        (row, step), scope = (next(self.axes), *depth), depth | rest
        line = f"when({step} <= 1, {self.number()}, {self.number()})"
        term = f"when({row} <= 0, {self.number()}, {line}) * {self.read(source, scope, scope)}"
        scope = {row: "3"} | rest
        return self.stage(scope, self.finished(self.reduced("sum", depth, scope, term), scope))

    def attention(self, source):
        source = self.with_rank(source, 2)
        rows, depth = self.new_scope(source.shape[:-1]), self.new_scope(source.shape[-1:])
        keys, columns = self.new_scope(self.some_sizes(1, 1)), self.new_scope(self.some_sizes(1, 1))
        batch = {axis: rows[axis] for axis in [*rows][:-1] if self.chance(0.8)}

        def times_matrix(left, inner, outer):
            scope, axes = rows | inner, batch | self.reordered(inner | outer, 0.5)
            matrix = self.new_input(axes.values(), constant_chance=0.1)
            term = f"{self.read(left, scope, scope)} * {self.read(matrix, axes, axes)}"
            return self.reduced("sum", inner, rows | outer, term)

        with self.less_odd():
            scores = self.finished(times_matrix(source, depth, keys), rows | keys)
            weights = self.softmax(scores, rows, keys)
            output = self.finished(times_matrix(weights, keys, columns), rows | columns)
        return self.stage(self.reordered(rows, 0.3) | columns, output)

    def softmax(self, score, rows, keys):
        """One that does not round: each `exp` is exactly 0 or 1, and the total is multiplied."""
        scope, ((key, length),) = rows | keys, keys.items()
        scores = self.load(self.private(scope, f"{score} * {self.number(1024)}"), scope)
        peak = self.load(self.private(rows, f"max({key} in {length}, {scores})"), rows)
        power = "exp({})" if self.dtype.startswith("f") else "maximum({} + 1, 0)"
        powers = self.private(scope, power.format(f"{scores} - {peak}"))
        total = self.private(rows, self.reduced("sum", keys, rows, self.read(powers, scope, scope)))
        weight = f"{self.read(powers, scope, scope)} * {self.read(total, rows, scope)}"
        return self.private(scope, weight)

    def reshape(self, source):
        """Joins two axes, splits one, or adds one of size 1."""
        shape, place = [*source.shape], self.random.randint(0, len(source.shape))
        match shape[place : place + 2]:
            case [size, *_] if re.fullmatch(r"\d*[2468]", size) and self.chance(0.7):
                shape[place : place + 1] = self.shuffled(["2", str(int(size) // 2)])
            case [outer, inner] if self.chance(0.7):
                is_fixed = outer.isdigit() and inner.isdigit()
                joined = str(int(outer) * int(inner)) if is_fixed else f"({outer} * {inner})"
                shape[place : place + 2] = [joined]
            case _:
                shape.insert(place, "1")
        view = Reshape(f"t{len(self.program.steps)}", shape, source.dtype, source)
        self.program.steps.append(view)
        self.readable.append(view)
        scope = self.new_scope(shape)
        return self.stage(scope, self.finished(self.read(view, scope, scope), scope))
