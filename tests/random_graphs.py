"""Random graphs of tensor ops over the symbols n, m and k, each with its NumPy twin."""

import random
from functools import partial

import numpy as np
from differential import Program, softmax

from anyshape.dialects.dim import Dim, format_dims, maximum, product

SYMBOLS = ("n", "m", "k")
_SIZES = (0, 1, 1, 2, 3, 5, 8, 9, 16, 17, 33)
_MOST_ELEMENTS = 200_000
_ONE = Dim.of(1)
_UNARY = {
    "neg": np.negative,
    "abs": np.abs,
    "tanh": np.tanh,
    "sin": np.sin,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum}


class RandomGraph:
    """Each method that takes a value and its shape adds a few ops, or declines with None."""

    def __init__(self, seed):
        self.random, self.program = random.Random(seed), Program()
        self.dtype = self.random.choice(["f32", "f32", "f32", "f64"])
        self.numpy = np.dtype("float" + self.dtype[1:])
        self.program.input("i8[n, m, k]")
        self.shapes, self.stretched = {}, {}
        self._input([self._dim() for _ in range(self.random.randint(1, 3))])
        steps = [
            *(self._unary, self._binary, self._binary, self._reduce, self._center, self._softmax),
            *(self._transpose, self._slice, self._concat, self._gather, self._matmul),
            *(self._reshape, self._expand, self._select, self._stretch),
        ]
        for _ in range(self.random.randint(3, 12)):
            recent = list(self.shapes)[-self.random.choice([1, 1, 1, 2, 4]) :]
            x = self.random.choice(recent)
            if made := self.random.choice(steps)(x, self.shapes[x]):
                self.shapes[made[0]] = list(made[1])
        used = {x for node in self.program.nodes for x in node.operands or ()}
        self.outputs = [x for x in self.shapes if x not in used or self.random.random() < 0.1]

    def check(self, count):
        runs = []
        for choices in [(2,), *[_SIZES] * count]:
            self.program.sizes = sizes = {name: self.random.choice(choices) for name in SYMBOLS}
            for name, dim in self.stretched.items():
                sizes[name] = self.random.choice([1, self.program.size(dim)])
            largest = max(self.program.size(product(shape)) for shape in self.shapes.values())
            runs += [sizes] if largest <= _MOST_ELEMENTS else []
        self.program.check(self.outputs, runs, 1e-3 if self.dtype == "f32" else 1e-9)

    def _dim(self):
        return Dim.of(self.random.choice([*SYMBOLS, *SYMBOLS, 1, 3, 8, 20]))

    def _input(self, shape):
        if all(dim.constant is not None for dim in shape) and self.random.random() < 0.7:
            values = np.random.default_rng(self.random.getrandbits(32))
            array = values.standard_normal([dim.offset for dim in shape]).astype(self.numpy)
            x = self.program.constant(array)
        else:
            x = self.program.input(self.dtype + format_dims(shape))
        self.shapes[x] = list(shape)
        return x

    def _like(self, shape):
        """A value of that shape: one that there is, so that diamonds form, or a new input."""
        found = [x for x, own in self.shapes.items() if own == list(shape)]
        reuses = found and self.random.random() < 0.8
        return self.random.choice(found) if reuses else self._input(shape)

    def _within(self, shape):
        """A value that broadcasts to that shape."""
        if self.random.random() < 0.5:
            return self._like(shape)
        tail = shape[self.random.randint(0, len(shape)) :]
        return self._like([self.random.choice([dim, dim, _ONE]) for dim in tail])

    def _unary(self, x, shape):
        return self.program.op(*self.random.choice(list(_UNARY.items())), x), shape

    def _binary(self, x, shape):
        operands = self.random.sample([x, self._within(shape)], 2)
        return self.program.op(*self.random.choice(list(_BINARY.items())), *operands), shape

    def _select(self, x, shape):
        mask = self.program.input("i1" + format_dims(shape[self.random.randint(0, len(shape)) :]))
        return self.program.op("select", np.where, mask, x, self._within(shape)), shape

    def _stretch(self, x, shape):
        """Adds a value of which one size is either 1 or the same, as the run decides."""
        if not shape:
            return None
        axis = self.random.randrange(len(shape))
        name = f"b{len(self.program.nodes)}"
        either = [Dim.of(name) if i == axis else dim for i, dim in enumerate(shape)]
        self.stretched[name] = shape[axis]
        other = self.program.input(self.dtype + format_dims(either))
        return self.program.op("add", np.add, x, other), shape

    def _reduced(self, x, shape, keep):
        axes = tuple(self.random.sample(range(len(shape)), self.random.randint(1, len(shape))))
        axes = self.random.choice([axes, (len(shape) - 1,)])
        name, oracle = self.random.choice(
            [("sum", np.sum), ("max", partial(np.max, initial=-np.inf))]
        )
        text = f"{name} axes {list(axes)}" + " keepdims" * keep
        y = self.program.op(text, partial(oracle, axis=axes, keepdims=keep), x)
        dims = [_ONE if i in axes else dim for i, dim in enumerate(shape) if keep or i not in axes]
        # An empty maximum is infinite, and a long sum is large.
        return self.program.op("tanh", np.tanh, y), dims

    def _reduce(self, x, shape):
        return shape and self._reduced(x, shape, self.random.random() < 0.5)

    def _center(self, x, shape):
        if not shape:
            return None
        return self.program.op("sub", np.subtract, x, self._reduced(x, shape, True)[0]), shape

    def _softmax(self, x, shape):
        if not shape:
            return None
        axis = self.random.choice([-1, self.random.randrange(len(shape))])
        return self.program.op(f"softmax axis {axis}", partial(softmax, axis=axis), x), shape

    def _transpose(self, x, shape):
        axes = self.random.sample(range(len(shape)), len(shape))
        y = self.program.op(f"transpose axes {axes}", partial(np.transpose, axes=axes), x)
        return y, [shape[axis] for axis in axes]

    def _slice(self, x, shape):
        if not shape:
            return None
        axis, skipped = self.random.randrange(len(shape)), self.random.randint(0, 2)
        size, step = shape[axis], self.random.choice([1, 1, 2, -1, -3])
        start, stop = (skipped, size) if step > 0 else (size - 1 - skipped, -1)
        part = (slice(None),) * axis + (slice(skipped if step > 0 else -1 - skipped, None, step),)
        text = f"slice axes [{axis}] from [{start}] to [{stop}] by [{step}]"
        length = (maximum(size - skipped, 0) + abs(step) - 1) // abs(step)
        return self.program.op(text, lambda x: x[part], x), _with(shape, axis, length)

    def _concat(self, x, shape):
        if not shape:
            return None
        axis = self.random.randrange(len(shape))
        lengths = [self.random.choice([shape[axis], self._dim()]) for _ in range(2)]
        lengths = lengths[: self.random.randint(1, 2)]
        pieces = [x, *(self._like(_with(shape, axis, length)) for length in lengths)]
        self.random.shuffle(pieces)
        y = self.program.op(f"concat axis {axis}", lambda *xs: np.concatenate(xs, axis), *pieces)
        return y, _with(shape, axis, sum(lengths, shape[axis]))

    def _gather(self, x, shape):
        if not shape:
            return None
        axis, count = self.random.randrange(len(shape)), self._dim()
        size = shape[axis] + 1
        # One more entry keeps the table from being empty.
        extra = self._like(_with(shape, axis, _ONE))
        table = self.program.op(
            f"concat axis {axis}", lambda *xs: np.concatenate(xs, axis), x, extra
        )
        if shape[axis].interval()[0] > 0:
            self.shapes[table] = _with(shape, axis, size)
            table, size = x, shape[axis]

        def valid(values, dims, dtype):
            return values.integers(-self.program.size(size), self.program.size(size), dims, dtype)

        ids = self.program.input(f"{self.random.choice(['i32', 'i64'])}[{count}]", valid)
        y = self.program.op(f"gather axis {axis}", partial(np.take, axis=axis), table, ids)
        return y, _with(shape, axis, count)

    def _matmul(self, x, shape):
        if not shape:
            return None
        other, batch = self._dim(), self.random.choice([[], shape[:-2]])
        if len(shape) > 1 and self.random.random() < 0.3:
            operands = self._like([*batch, other, shape[-2]]), x
            result = [*shape[:-2], other, shape[-1]]
        elif self.random.random() < 0.2:
            operands, result = (x, self._like(shape[-1:])), shape[:-1]
        else:
            operands, result = (x, self._like([*batch, shape[-1], other])), [*shape[:-1], other]
        y = self.program.op("matmul", np.matmul, *operands)
        return self.program.op("tanh", np.tanh, y), result

    def _reshape(self, x, shape):
        axis = self.random.randrange(len(shape) + 1)
        if axis + 1 < len(shape):
            dims = [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]]
        else:
            dims = [*shape[:axis], _ONE, *shape[axis:]]

        def oracle(x):
            return x.reshape([self.program.size(dim) for dim in dims])

        return self.program.op(f"reshape to {format_dims(dims)}", oracle, x), dims

    def _expand(self, x, shape):
        if len(shape) > 3:
            return None
        dims = [self._dim(), *(self._dim() if dim == 1 else dim for dim in shape)]

        def oracle(x):
            return np.broadcast_to(x, [self.program.size(dim) for dim in dims])

        return self.program.op(f"expand to {format_dims(dims)}", oracle, x), dims


def _with(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]
