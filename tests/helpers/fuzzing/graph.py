"""Builds an ONNX graph while the oracle runs it, so that no op needs a shape rule here.

The runs are chosen first. A *size* is a tuple with one number for each run, and a value has an
array for each. A node that the oracle cannot run on all of them is declined.
"""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper
from tests.helpers.fuzzing.composites import COMPOSITES
from tests.helpers.fuzzing.definitions import extremes, is_float
from tests.helpers.fuzzing.oracle import OPSET, ROUNDED, results_of
from tests.helpers.fuzzing.values import FLAWS, roughen

RUNS = 8
_SMALL = (1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13)
_WIDE = (7, 8, 9, 15, 16, 17, 23, 31, 32, 33, 47, 63, 64, 65, 127, 129, 269, 1031, 4099)
_FIXED = (*(1, 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33) * 3, 64, 70, 130, 530)
_MICROSOFT = "com.microsoft"
_UNRELATED = "u"
"""Such an input has symbols of its own, so the compiler must check that they agree with others."""
_MOST_ELEMENTS = 150_000
_LARGEST_FLOAT = 1e9
"""The oracle's f64 would not overflow where the squares of larger ones do in f32."""


class DeclinedError(Exception):
    """The step does not suit these values."""


def require(condition):
    if not condition:
        raise DeclinedError


def size(number):
    return number if isinstance(number, tuple) else (number,) * RUNS


def fixed(sizes):
    return sizes[0] if len(set(sizes)) == 1 else None


def times(*sizes):
    return tuple(map(math.prod, zip(size(1), *map(size, sizes), strict=True)))


@dataclass(eq=False)
class Value:
    name: str
    arrays: list
    is_exact: bool = True
    """Whether it has only one right result, as what is floored or sorted must."""

    def __post_init__(self):
        self.dtype, self.rank = self.arrays[0].dtype, self.arrays[0].ndim
        self.shape = list(zip(*(array.shape for array in self.arrays), strict=True))
        self.is_float = is_float(self.dtype)


@dataclass
class Case:
    model: onnx.ModelProto
    runs: list
    """The feeds of each."""
    quantize: str | None = None


def declared(name, arrays, symbols):
    """An input whose sizes are symbols where they vary. `symbols` names those seen so far."""
    stem, symbols = (f"{name}_", {}) if name.startswith(_UNRELATED) else ("s", symbols)
    shape = [
        sizes[0] if fixed(sizes) is not None else symbols.setdefault(sizes, f"{stem}{len(symbols)}")
        for sizes in zip(*(array.shape for array in arrays), strict=True)
    ]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape
    )


def names_read(node):
    yield from node.input
    for graph in (item.g for item in node.attribute if item.HasField("g")):
        yield from (item.name for item in graph.output)
        yield from (name for inner in graph.node for name in names_read(inner))


def case_of(nodes, inputs, weights, outputs, quantize=None):
    """Leaves out all that the outputs do not need. `inputs` has the arrays for each name."""
    needed, kept, symbols = set(outputs), [], {}
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.insert(0, node)
            needed.update(names_read(node))
    inputs = {name: arrays for name, arrays in inputs.items() if name in needed}
    graph = helper.make_graph(
        kept,
        "random",
        [declared(name, arrays, symbols) for name, arrays in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [weight for weight in weights if weight.name in needed],
    )
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(_MICROSOFT, 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    runs = [dict(zip(inputs, run, strict=True)) for run in zip(*inputs.values(), strict=True)]
    return Case(model, runs or [{}], quantize)


def with_fixed_sizes(case, run):
    graph, feeds = case.model.graph, case.runs[run % len(case.runs)]
    inputs = {name: [array] for name, array in feeds.items()}
    outputs = [item.name for item in graph.output]
    return case_of(graph.node, inputs, graph.initializer, outputs, case.quantize)


def with_fixed_values(case, run):
    graph, feeds = case.model.graph, case.runs[run % len(case.runs)]
    weights = [*graph.initializer, *(onnx.numpy_helper.from_array(x, n) for n, x in feeds.items())]
    return case_of(graph.node, {}, weights, [item.name for item in graph.output])


class Graph(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers, self._names = np.random.default_rng(seed), itertools.count()
        self.nodes, self.values, self.inputs, self.weights = [], [], {}, []
        self._scopes = [{} for _ in range(RUNS)]
        self.has_extremes, self.depth, self.quantize = self.chance(0.15), 0, None
        self.flaw = self.choice(FLAWS) if self.chance(0.4) else None
        # An ordinary run, one with a 0, two with 1s, three with a long axis, and a square one.
        columns = [
            self.sample(range(2, 7), 3),
            [0, *self.choices([0, *_SMALL], k=2)],
            [1, *self.sample([1, self.choice(_SMALL)], 2)],
            [self.choice(_SMALL), *self.sample([1, self.choice(_SMALL)], 2)],
            *(self.sample([self.choice(_WIDE), *self.choices(_SMALL, k=2)], 3) for _ in range(3)),
            self.choices([7, 8, 9, 16, 17], k=3),
        ]
        self.symbols = list(zip(*columns, strict=True))
        # Passes see more in sizes that are fixed, or the same, and can mistake one for another.
        for position in (1, 2) if self.chance(0.3) else ():
            self.symbols[position] = self.choice([self.symbols[position - 1], self.any_size()])

    def chance(self, probability):
        return self.random() < probability

    def any_size(self):
        return self.choice(self.symbols) if self.chance(0.55) else size(self.choice(_FIXED))

    def axis_of(self, x):
        require(x.rank)
        return x.rank - 1 if self.chance(0.3) else self.randrange(x.rank)

    def op(self, kind, *operands, outputs=1, **attributes):
        """An operand that is not a value or None is a constant. `ms.` marks a contrib op."""
        domain, kind = _MICROSOFT if kind.startswith("ms.") else None, kind.removeprefix("ms.")
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        names = [self._name("v") for _ in range(outputs)]
        given = [x.name if x else "" for x in operands]
        node = helper.make_node(kind, given, names, domain=domain, **attributes)
        try:
            results = [results_of(node, scope)[:outputs] for scope in self._scopes]
        except (ValueError, IndexError, RuntimeError, TypeError) as error:
            raise DeclinedError(kind) from error
        require(all(_is_moderate(array) for arrays in results for array in arrays))
        rounds = kind in ("If", "Loop", "Scan", *COMPOSITES)
        rounds |= kind in ROUNDED and operands[0].is_float
        is_exact = kind == "Shape" or (not rounds and all(x.is_exact for x in operands if x))
        made = [self.define(*pair, is_exact) for pair in zip(names, zip(*results))]  # noqa: B905
        self.nodes.append(node)
        return made[0] if outputs == 1 else made

    def define(self, name, arrays, is_exact=True):
        name = name or self._name("a")
        for scope, array in zip(self._scopes, arrays, strict=True):
            scope[name] = array
        return Value(name, list(arrays), is_exact)

    def is_sequence(self, name):
        return self._scopes[0][name].dtype == object

    def constant(self, array, dtype=None):
        array = np.asarray(array, dtype)
        value = self.define(self._name("c"), [array] * RUNS)
        self.weights.append(onnx.numpy_helper.from_array(array, value.name))
        return value

    def input(self, arrays):
        name = self._name(_UNRELATED if self.chance(0.08) else "x")
        value = self.define(name, [np.asarray(array) for array in arrays])
        self.inputs[value.name] = value.arrays
        return value

    def fresh(self, dtype, shape, scale=1, weight=0.6):
        """New random numbers: a constant with the probability `weight`, if its shape is fixed."""
        shape, dtype = list(map(size, shape)), np.dtype(dtype)
        require(max(times(*shape)) <= _MOST_ELEMENTS)
        shapes = [tuple(sizes[run] for sizes in shape) for run in range(RUNS)]
        if len(set(shapes)) == 1 and self.chance(weight):
            return self.constant(self._numbers(dtype, shapes[0], scale, False))
        # An infinite weight times a convolution's padding has no agreed meaning.
        extreme = self.has_extremes and scale == 1
        return self.input([self._numbers(dtype, each, scale, extreme) for each in shapes])

    def indices(self, limit, shape, dtype=np.int64):
        """Valid on an axis of the size `limit`, from either end."""
        shape = list(map(size, shape))
        require(all(n or not count for n, count in zip(limit, times(*shape), strict=True)))
        if all(fixed(sizes) is not None for sizes in shape) and min(limit) and self.chance(0.5):
            least = min(limit)
            return self.constant(self.numbers.integers(-least, least, [s[0] for s in shape], dtype))
        return self.input(
            self.numbers.integers(-n, max(n, 1), [sizes[run] for sizes in shape], dtype)
            for run, n in enumerate(limit)
        )

    def like(self, dtype, shape):
        """A value that there is, so that diamonds form, or else a new one."""
        shape = list(map(size, shape))
        found = [x for x in self.values if x.dtype == dtype and x.shape == shape]
        return self.choice(found) if found and self.chance(0.75) else self.fresh(dtype, shape)

    def within(self, dtype, shape):
        """A value that broadcasts to that shape, along some axes in only some of the runs."""
        if self.chance(0.5):
            return self.like(dtype, shape)

        def broadcast(sizes):
            sometimes = tuple(self.choice([1, n]) for n in sizes)
            return self.choice([sizes, sizes, sizes, size(1), size(1), sometimes])

        return self.like(dtype, list(map(broadcast, shape[self.randint(0, len(shape)) :])))

    def sizes(self, shape, *sources):
        """A vector of those sizes, each read from the shape of a source or of another value."""
        shape = list(map(size, shape))
        if all(fixed(sizes) is not None for sizes in shape):
            return self.constant([sizes[0] for sizes in shape], np.int64)
        return self.op("Concat", *(self._size(sizes, sources) for sizes in shape), axis=0)

    def reshape(self, x, shape):
        shape, axis = list(map(size, shape)), self.randrange(max(len(shape), 1))
        if shape and min(times(*shape[:axis], *shape[axis + 1 :])) and self.chance(0.5):
            # As exporters write it: a 0 copies a size, and a -1 is what is left.
            same = [i < x.rank and n == x.shape[i] for i, n in enumerate(shape)]
            shape = [-1 if i == axis else 0 if same[i] else n for i, n in enumerate(shape)]
            return self.op("Reshape", x, self.sizes(shape, x))
        return self.op("Reshape", x, self.sizes(shape, x), allowzero=1)

    @contextmanager
    def subgraph(self):
        """Gives a function that makes a graph of the nodes so far, from its inputs and outputs."""
        outer, self.nodes, self.values = (self.nodes, self.values), [], list(self.values)
        self.depth += 1

        def finish(inputs, outputs):
            outputs = [self.op("Identity", x) for x in outputs]
            ends = ([onnx.ValueInfoProto(name=x.name) for x in xs] for xs in (inputs, outputs))
            return helper.make_graph(self.nodes, self._name("g"), *ends)

        try:
            yield finish
        finally:
            self.nodes, self.values = outer
            self.depth -= 1

    def _size(self, sizes, sources):
        if fixed(sizes) is not None:
            return self.constant(sizes[:1])
        for x in (*sources, *self.values):
            for start, end in itertools.combinations(range(x.rank + 1), 2):
                if times(*x.shape[start:end]) == sizes:
                    part = self.op("Shape", x, start=start, end=end)
                    return part if end == start + 1 else self.op("ReduceProd", part)
        if self.chance(0.5):
            return self.input(np.array([n]) for n in sizes)
        return self.op("Shape", self.fresh(np.int8, [sizes]))

    def _numbers(self, dtype, shape, scale, extreme):
        if is_float(dtype):
            array = np.asarray(self.numbers.standard_normal(shape) * scale)
            if self.flaw and self.chance(0.8 if scale == 1 else 0.3):
                roughen(self.numbers, array, dtype, self.flaw)
            rare = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 100.0, -100.0]
        elif dtype.kind == "b":
            return np.asarray(self.numbers.random(shape) < 0.5)
        else:
            low, high = extremes(dtype)
            bounds = (low, high) if dtype.itemsize == 1 else (max(low, -9), 9)
            array = np.asarray(self.numbers.integers(*bounds, shape, dtype, endpoint=True))
            rare = np.array([low, high, low + 1, high // 2 + 1], dtype)
        for _ in range(self.randint(0, 3) if extreme and array.size else 0):
            array.flat[self.randrange(array.size)] = self.choice(list(rare))
        return array.astype(dtype)

    def _name(self, stem):
        return f"{stem}{next(self._names)}"


def _is_moderate(array):
    if array.size > _MOST_ELEMENTS or array.ndim > 6:
        return False
    if not is_float(array.dtype):
        return True
    magnitudes = abs(array.astype(float))
    return not ((magnitudes > _LARGEST_FLOAT) & (magnitudes < np.inf)).any()
