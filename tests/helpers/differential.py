"""Builds a relax program and its NumPy twin side by side, and compares what they compute."""

import ctypes
import math
import mmap
import re
import sys
from dataclasses import dataclass

import numpy as np
from tests.helpers.support import compile_text

from anyshape.dialects.dim import Dim, Symbol
from anyshape.dialects.dim.syntax import dim_from_text
from anyshape.dialects.dtypes import DType

LENGTHS = (0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 129)
"""Around every multiple of a vector's length at which a schedule changes its loops."""


def _forbid(address, size):
    pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*pages, 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert ctypes.CDLL(None).mprotect(*pages, 0) == 0


def fenced(array):
    """A copy that ends where readable memory does, so that reading past it cannot go unseen."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    _forbid(memory.ctypes.data + room, mmap.PAGESIZE)
    copy = memory[room - array.nbytes : room].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def ordinary(random, shape, dtype):
    """Floats around zero, and integers from all of their range."""
    if dtype.kind == "f":
        return random.standard_normal(shape).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return random.integers(low, high, shape, dtype, endpoint=True)


def small(random, shape, dtype):
    """Whole numbers, whose sums and products are exact in any order."""
    return random.integers(-3 if dtype.kind in "fi" else 0, 4, shape).astype(dtype)


def whole_numbers(*shape, seed=0):
    """Their sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(np.float32)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def assert_agrees(got, want, tolerance=0, what=""):
    """`tolerance` is relative to each element, or to 1 for those that are smaller."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), what
    if got.tobytes() == want.tobytes():  # Much quicker than NumPy's assertions.
        return
    if want.dtype.kind == "f" and tolerance:
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=what)
    else:
        np.testing.assert_array_equal(got, want, err_msg=what)


def grid(**choices):
    """Every combination of the symbols' sizes."""
    shape = [len(sizes) for sizes in choices.values()]
    return [
        {name: sizes[i] for (name, sizes), i in zip(choices.items(), at, strict=True)}
        for at in np.ndindex(*shape)
    ]


@dataclass(eq=False)
class Node:
    name: str
    text: str
    """The op up to its types, or for an input its type."""
    operands: tuple
    oracle: object


class Program:
    """Result types are left as `?`, with the rank and the element type that NumPy gives."""

    def __init__(self):
        self.nodes, self.inputs, self.kernels = [], [], []
        self.sizes = {}
        """The symbols' sizes in the run that is being made, for oracles to read."""

    def size(self, dim):
        dim = dim_from_text(dim) if isinstance(dim, str) else Dim.of(dim)
        return dim.substitute({Symbol(n): Dim.of(size) for n, size in self.sizes.items()}).offset

    def input(self, type, values=ordinary):
        dtype, dims = re.fullmatch(r"(\w+)\[(.*)\]", type).groups()
        dims = _split(dims)

        def make():
            shape = tuple(map(self.size, dims))
            return values(self.random, shape, DType[dtype].numpy)

        self.inputs.append(self._add(type, (), make))
        return self.inputs[-1]

    def constant(self, array):
        return self._add(f'relax.constant bytes<"0x{array.tobytes().hex()}">', None, lambda: array)

    def op(self, text, oracle, *operands):
        """`text` is the op's name, then its properties."""
        name, _, properties = text.partition(" ")
        names = ", ".join(operand.name for operand in operands)
        return self._add(f"relax.{name} {names} {properties}", operands, oracle)

    def kernel(self, parameters, result, body, oracle, *operands):
        """Calls a `te` function of one stage."""
        name = f"@kernel{len(self.kernels)}"
        self.kernels.append(
            f"te.func {name}({parameters}) -> {result} {{\n"
            f"  %result = te.compute {body} : {result}\n  te.return %result : {result}\n}}"
        )
        names = ", ".join(operand.name for operand in operands)
        return self._add(f"relax.call_dps {name}({names})", operands, oracle)

    def evaluate(self, sizes):
        self.sizes, self.random, values = sizes, np.random.default_rng(list(sizes.values())), {}
        with np.errstate(all="ignore"):
            for node in self.nodes:
                values[node] = np.asarray(node.oracle(*(values[x] for x in node.operands or ())))
        return values

    def text(self, outputs, sizes):
        types = {}
        for node, value in self.evaluate(sizes).items():
            dims = map(str, value.shape) if node.operands is None else "?" * value.ndim
            known = f"{DType(value.dtype.name)}[{', '.join(dims)}]"
            types[node] = node.text if node in self.inputs else known

        def listed(nodes):
            return ", ".join(types[node] for node in nodes)

        parameters = ", ".join(f"{node.name}: {node.text}" for node in self.inputs)
        lines = [*self.kernels, f"relax.func @main({parameters}) -> ({listed(outputs)}) {{"]
        for node in self.nodes:
            if node not in self.inputs:
                takes = "" if node.operands is None else f"({listed(node.operands)}) -> "
                lines.append(f"  {node.name} = {node.text} : {takes}{types[node]}")
        names = ", ".join(node.name for node in outputs)
        return "\n".join([*lines, f"  relax.return {names} : {listed(outputs)}", "}"])

    def check(self, outputs, runs, tolerance=0):
        """Compiles once, runs at each of the sizes in `runs`, and returns the model."""
        model = compile_text(self.text(outputs, runs[0]), threads=2)
        for sizes in runs:
            values = self.evaluate(sizes)
            results = model(*(fenced(values[node]) for node in self.inputs))
            for node, got in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
                what = f"{node.name} = {node.text[:80]} at {sizes}"
                assert_agrees(got, values[node], tolerance, what)
        return model

    def _add(self, text, operands, oracle):
        self.nodes.append(Node(f"%v{len(self.nodes)}", text, operands, oracle))
        return self.nodes[-1]


def _split(dims):
    """The pieces between those commas that are outside parentheses."""
    pieces = [""]
    for piece in dims.split(","):
        is_open = pieces[-1].count("(") > pieces[-1].count(")")
        pieces[-1:] = [f"{pieces[-1]},{piece}"] if is_open else [pieces[-1], piece]
    return [piece for piece in pieces if piece]


def erf(x):
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


def softmax(x, axis=-1):
    exp = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True, initial=-np.inf))
    return (exp / exp.sum(axis, keepdims=True)).astype(x.dtype)
