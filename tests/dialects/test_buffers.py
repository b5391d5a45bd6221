"""Tensors that share memory, and the write sets that say who writes it."""

import numpy as np
import pytest
from tests.helpers.differential import ramp
from tests.helpers.support import compile_text, parse

import anyshape
from anyshape import ops, te
from anyshape.analysis.write_sets import written_tensors
from anyshape.dialects.registry import new_context
from anyshape.pipeline import PASSES


def mapped(x, function, name):
    return te.compute(x.shape, lambda *at: function(x[at]), name)


@pytest.mark.parametrize("memory", ["global", "shared", "local"])
def test_a_late_reader_runs_before_the_overwrite(memory):
    with te.program(threads=2) as program:
        x = te.placeholder("n")
        a = mapped(x, lambda v: v + 1, "a")
        b = te.compute(2 * x.shape[0], lambda i: x[i // 2] * 10, "b")
        buffer = te.bind_new_buffer(a, memory)
        te.bind(b, buffer)
        program.returns(b - 1, te.reshape(a, (1, -1)) * 2)
    assert (te.kind(a), te.kind(b)) == ("compute", "sharer")
    assert (te.buffer_predecessors(a), te.buffer_predecessors(b), buffer.tensors) == (
        [],
        [a],
        (a, b),
    )
    for n in (0, 1, 17, 100_003):
        long, short = program(ramp(n))
        np.testing.assert_array_equal(long, np.repeat(ramp(n), 2) * 10 - 1)
        np.testing.assert_array_equal(short, [(ramp(n) + 1) * 2])


def test_bound_tensors_really_are_in_one_place():
    addresses = []

    def fill(x, y):
        addresses.append(y.ctypes.data)
        y[...] = x + len(addresses)

    @anyshape.function("f32[n]", externs={"fill": fill})
    def twice(x):
        a, b, c = (ops.call_dps("fill", x, out="f32[n]") for _ in range(3))
        te.bind(c, a)
        return b, c

    b, c = twice(ramp(5))
    assert addresses[0] == addresses[2] != addresses[1]
    assert (b.tolist(), c.tolist()) == ((ramp(5) + 2).tolist(), (ramp(5) + 3).tolist())


def test_elementwise_steps_work_in_place():
    @anyshape.function("f32[n, m]", threads=2)
    def steps(x):
        y = mapped(x, lambda v: v + 1, "y")
        for _ in range(3):
            previous, y = y, mapped(y, lambda v: v * 2, "y")
            te.bind(y, previous)
        return y

    for shape in [(0, 3), (3, 7), (301, 1031)]:
        np.testing.assert_array_equal(steps(ramp(*shape)), (ramp(*shape) + 1) * 8)


def test_unbinding_closes_the_gap():
    with te.program() as program:
        x = te.placeholder("n")
        a, b, c = (mapped(x, lambda v, k=k: v + k, "t") for k in range(3))
        buffer = te.Buffer()
        for tensor in (c, a, b):
            te.bind(tensor, buffer)
        assert te.buffer_predecessors(c)[1] is b
        te.unbind(b)
        program.returns(b, c)
    assert (buffer.tensors, b.buffer, te.buffer_predecessors(c)) == ((a, c), None, [a])
    assert [y.tolist() for y in program(ramp(2))] == [[1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("reader", "message"),
    [
        (lambda a, b: a + b, r"overwrites %a0, which .*test_buffers.py.* reads"),
        (lambda a, b: (a, b), "overwrites %a0, which relax.return"),
        (lambda a, b: ops.cond(ops.any(b > 0), lambda: a, lambda: b), "which relax.if"),
    ],
)
def test_an_impossible_order_does_not_compile(reader, message):
    @anyshape.function("f32[n]")
    def both(x):
        a, b = mapped(x, te.exp, "a"), mapped(x, te.abs, "b")
        te.bind(b, a)
        return reader(a, b)

    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(both)


def test_a_tensor_cannot_be_rearranged_in_place():
    @anyshape.function("f32[n]")
    def reverse(x):
        a = mapped(x, te.exp, "a")
        b = te.compute(a.shape, lambda i: a[a.shape[0] - 1 - i])
        te.bind(b, a)
        return b

    with pytest.raises(anyshape.CompileError, match="overwrite %a0 while it still reads it"):
        anyshape.compile(reverse)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda x: x, "it is the caller's input"),
        (lambda x: te.reshape(x, (2, 2)), "it is the caller's input"),
        (lambda x: te.constant(ramp(4)), "it is a constant"),
        (lambda x: te.inline(mapped(x, te.exp, "e")), "e0 is inlined, so it has no buffer"),
    ],
)
def test_what_cannot_be_overwritten(target, message):
    with pytest.raises(anyshape.CompileError, match=message), te.program():
        x = te.placeholder(4)
        victim = target(x)
        te.bind(mapped(x, te.abs, "y"), victim)


@pytest.mark.parametrize(("victim", "message"), [("x", "the caller's input"), ("c", "a constant")])
def test_text_cannot_overwrite_them_either(victim, message):
    with pytest.raises(
        anyshape.CompileError, match=f"cannot overwrite %{victim}0?: it is {message}"
    ):
        compile_text(
            f"""
            relax.func @main(%x: f32[4]) -> f32[4] {{
              %c = relax.constant 1.0 : f32[4]
              %view = relax.reshape %{victim} to [2, 2] : (f32[4]) -> f32[2, 2]
              %y = relax.call_dps "f"(%x) into(%view : f32[2, 2]) : (f32[4]) -> f32[4]
              relax.return %y : f32[4]
            }}""",
            externs={"f": print},
        )


def test_reshape_shares_and_reshape_copied_does_not():
    seen = []

    @anyshape.function("f32[n, 6]", externs={"see": lambda x: seen.append(x.ctypes.data)})
    def reshapes(x):
        n = x.shape[0]
        view, copy = te.reshape(x, (2 * n, 3)), te.reshape_copied(x, (3, 2 * n))
        for tensor in (x, view, copy):
            ops.call_packed("see", tensor)
        return view, copy

    view, copy = reshapes(ramp(5, 6))
    assert seen[0] == seen[1] != seen[2]
    np.testing.assert_array_equal(view, ramp(10, 3))
    np.testing.assert_array_equal(copy, ramp(3, 10))


@pytest.mark.parametrize("reshape", [te.reshape, te.reshape_copied])
def test_reshapes_check_the_element_count(reshape):
    with pytest.raises(anyshape.CompileError, match="cannot reshape"), te.program():
        reshape(te.placeholder("n"), "n + 1")

    @anyshape.function("f32[n]", "f32[m]")
    def like(x, y):
        return reshape(x, (2, y.shape[0]))

    assert like(ramp(6), ramp(3)).shape == (2, 3)
    with pytest.raises(anyshape.InputError, match="cannot reshape"):
        like(ramp(7), ramp(3))


def test_an_inlined_tensor_has_no_buffer_to_share():
    with te.program() as program:
        x = te.placeholder("n", name="x")
        square = te.inline(mapped(x, lambda v: v * v, "square"))
        with pytest.raises(anyshape.CompileError, match="square0 is inlined, so it has no buffer"):
            te.reshape(square, (1, -1))
        y = te.compute(x.shape, lambda i: square[i] + square[x.shape[0] - 1 - i], "y")
        program.returns(y, te.reshape_copied(square, (1, -1)))
    assert te.dependencies(y) == [x]
    assert [result.tolist() for result in program(ramp(3))] == [[4, 2, 4], [[0, 1, 4]]]


WRITERS = """
    te.func @f(%x: f32[n]) -> f32[n] {
      %y = te.compute (i) -> %x[i] + 1.0 : f32[n]
      te.return %y : f32[n]
    }
    relax.func @main(%x: f32[n]) -> (f32[n], f32[n]) {
      %a1 = relax.call_dps "g"(%x) : (f32[n]) -> f32[n]
      %view1 = relax.reshape %a1 to [1, n] : (f32[n]) -> f32[1, n]
      %b1 = relax.call_dps @f(%x) into(%view1 : f32[1, n]) : (f32[n]) -> f32[n]
      %c1, %d1 = relax.call_dps "h"(%b1) : (f32[n]) -> (f32[n], f32[n])
      relax.return %c1, %d1 : f32[n], f32[n]
    }"""


@pytest.mark.parametrize(
    "passes",
    [[], ["lower-shapes", "lower-allocs"], ["lower-shapes", "lower-allocs", "schedule-cpu"]],
)
def test_write_sets_are_the_same_at_every_level(passes):
    module = parse(WRITERS)
    for name in passes:
        PASSES[name]().apply(new_context(), module)

    def written(piece):
        return {v.name_hint for v in written_tensors(piece) if "storage" not in v.name_hint}

    def function(name):
        return next(op for op in module.ops if op.symbol.rstrip("0") == name)

    calls = [op for op in function("main").walk() if "call" in op.name and written(op)]
    shared = {"a1", "view1", "b1"}
    assert [written(op) for op in calls] == [shared, shared, {"c1", "d1"}]
    assert written(function("main")) == shared | {"c1", "d1"}
    assert [name.rstrip("0") for name in written(function("f"))] == ["y"]


def test_only_binding_changes_a_tensors_buffer():
    with pytest.raises(AttributeError), te.program():
        mapped(te.placeholder("n"), te.exp, "a").buffer = te.Buffer()
