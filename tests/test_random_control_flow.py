"""Random nests of branches, loops, calls, tuples and cells give NumPy's values and free it all.

A block that is freed early is reused at once, which shows in the values. One that is never freed
shows on the context's list of live blocks.
"""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import compile_text

from anyshape.runtime.abi import Block, Context, Extern

T = "i64[?]"
CELL, PAIR = f"!relax.ref<{T}>", f"!relax.tuple<{T}, {T}>"
PARAMETERS = f"%x: {T}, %y: {T}, %cell: {CELL}, %p: i1[], %q: i1[]"
CALL = f"({T}, {T}, {CELL}, i1[], i1[]) -> ({T}, {T})"


class Writer:
    """Writes one program twice, in relax and in Python, where a cell is a list of one."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.relax, self.python, self.functions = [], [], []

    def write(self, depth, relax, python="pass"):
        self.relax.append(relax)
        self.python.append(" " * depth + python)

    def function(self):
        name = f"f{len(self.functions)}"
        header = f"relax.func private @{name}({PARAMETERS}) -> ({T}, {T}) {{"
        self.write(0, header, f"def {name}(x, y, cell, p, q):")
        self.write(1, "%no = relax.constant false : i1[]", "no = False")
        self.write(1, "%c = relax.constant [5, 7] : i64[2]", "c = np.array([5, 7])")
        self.write(1, f"%k = relax.match_shape %c : i64[2] -> {T}", "k = c")
        a, b = self.block(1, ["x", "y", "k"], ["cell"])
        self.write(1, f"relax.return %{a}, %{b} : {T}, {T} }}", f"return {a}, {b}")
        self.functions.append(name)

    def block(self, depth, values, cells):
        values, cells = list(values), list(cells)
        for _ in range(self.random.randint(0, 9 - 2 * depth)):
            self.statement(depth, values, cells)
        return self.random.choices(values[-4:] + values, k=2)

    def statement(self, depth, values, cells):
        a, b = self.random.choices(values[-3:] * 3 + values, k=2)
        cell, flag = self.random.choice(cells), self.random.choice("pq")
        u, v, w, s, t, again = (f"v{next(self.numbers)}" for _ in range(6))
        kinds = ["negate", "join", "view", "tuple", "create", "read", "write"]
        kinds += ["if", "loop"] * (depth < 4) + ["call"] * bool(self.functions)

        def write(relax, python="pass", deeper=0):
            self.write(depth + deeper, relax, python)

        match self.random.choice(kinds):
            case "negate":
                write(f"%{u} = relax.neg %{a} : ({T}) -> {T}", f"{u} = -{a}")
                values.append(u)
            case "join":
                write(f"%{v} = relax.concat %{a}, %{b} axis 0 : ({T}, {T}) -> {T}")
                write(
                    f"%{u} = relax.slice %{v} axes [0] from [1] to [9] by [1] : ({T}) -> {T}",
                    f"{u} = np.concatenate([{a}, {b}])[1:9]",
                )
                values.append(u)
            case "view":
                write(f"%{u} = relax.reshape %{a} to [-1] : ({T}) -> {T}", f"{u} = {a}")
                values.append(u)
            case "tuple":
                write(f"%{v} = relax.tuple(%{a}, %{b}) : ({T}, {T}) -> {PAIR}")
                write(f"%{u} = relax.tuple_get %{v}[1] : {PAIR} -> {T}", f"{u} = {b}")
                values.append(u)
            case "create":
                write(f"%{u} = relax.ref_create %{a} : {T} -> {CELL}", f"{u} = [{a}]")
                cells.append(u)
            case "read":
                write(f"%{u} = relax.ref_read %{cell} : {CELL} -> {T}", f"{u} = {cell}[0]")
                values.append(u)
            case "write":
                write(f"relax.ref_write %{cell}, %{a} : {CELL}, {T}", f"{cell}[0] = {a}")
            case "call":
                callee = self.random.choice(self.functions)
                write(
                    f"%{u}, %{v} = relax.call @{callee}(%{a}, %{b}, %{cell}, %q, %p) : {CALL}",
                    f"{u}, {v} = {callee}({a}, {b}, {cell}, q, p)",
                )
                values += [u, v]
            case "if":
                start = f"%{u}, %{v} = relax.if %{flag} -> ({T}, {T}) {{"
                for header in ((start, f"if {flag}:"), ("else {", "else:")):
                    write(*header)
                    a, b = self.block(depth + 1, values, cells)
                    write(f"relax.yield %{a}, %{b} : {T}, {T} }}", f"{u}, {v} = {a}, {b}", 1)
                values += [u, v]
            case "loop":
                # No turn, one or two, as the flags say.
                write(
                    f"%{u}, %{v}, %{w} = relax.loop %{flag}"
                    f" (%{s}: {T} = %{a}, %{t}: {T} = %{b}, %{again}: i1[] = %q)"
                    f" -> ({T}, {T}, i1[]) {{",
                    f"{s}, {t} = {a}, {b}",
                )
                write("", f"for _ in range({flag} * (1 + q)):")
                a, b = self.block(depth + 1, [*values, s, t], cells)
                write(
                    f"relax.yield %{again}, %{a}, %{b}, %no : i1[], {T}, {T}, i1[] }}",
                    f"{s}, {t} = {a}, {b}",
                    1,
                )
                write("", f"{u}, {v} = {s}, {t}")
                values += [u, v]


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


@pytest.mark.parametrize("seed", range(8))
def test_values_and_ownership(seed):
    writer = Writer(seed)
    for _ in range(3):
        writer.function()
    reference = {"np": np}
    exec("\n".join(writer.python), reference)
    externs = {"count_live_blocks": count_live_blocks}
    model = compile_text("\n".join(writer.relax) + MAIN, externs=externs)
    for p, q, (n, m) in itertools.product((False, True), (False, True), ((3, 4), (0, 1))):
        x, y = np.arange(n) + 10, np.arange(m) + 20
        cell = [-x]
        expected = (*reference["f2"](-x, y, cell, p, q), cell[0])
        for actual, wanted in zip(model(x, y, p, q), expected, strict=True):
            assert_array_equal(actual, wanted, strict=True)
