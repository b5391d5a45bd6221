"""Users' `te` that a pass rewrites, in forms that no built-in op has."""

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees, fenced, whole_numbers
from tests.helpers.support import compile_text, kernel_calls, parse

import anyshape


def program(parameters, result, stages, **constants):
    """`@main` calls one function, whose last stage is `%y`. Some arguments may be constants."""

    def listed(names):
        return ", ".join(f"%{name}: {parameters[name]}" for name in names)

    lines = "\n".join(
        f'%{name} = relax.constant bytes<"0x{array.tobytes().hex()}"> : {parameters[name]}'
        for name, array in constants.items()
    )
    arguments, types = ", ".join(f"%{name}" for name in parameters), ", ".join(parameters.values())
    inputs = [name for name in parameters if name not in constants]
    return f"""
        te.func @f({listed(parameters)}) -> {result} {{
          {stages}
          te.return %y : {result}
        }}
        relax.func @main({listed(inputs)}) -> {result} {{
          {lines}
          %y = relax.call_dps @f({arguments}) : ({types}) -> {result}
          relax.return %y : {result}
        }}"""


def test_packing_keeps_its_axes_apart_from_the_users():
    a, w = whole_numbers(3, 7, 2, 5), whole_numbers(5, 32)
    stage = """%y = te.compute (group, i, panel) ->
        sum(lane in 5, %a[group, i, panel floordiv 16, lane] * %w[lane, panel]) : f32[3, n, 32]"""
    text = program({"a": "f32[3, n, 2, 5]", "w": "f32[5, 32]"}, "f32[3, n, 32]", stage, w=w)
    want = np.einsum("bigk,kgj->bigj", a, w.reshape(5, 2, 16)).reshape(3, 7, 32)
    assert_agrees(compile_text(text, threads=1)(a), want)


def test_winograd_keeps_its_axes_apart_from_the_users():
    x, w = whole_numbers(7, 8, 32), whole_numbers(3, 3, 32, 32)
    stage = """%y = te.compute (each, side, o) -> sum(i in 3, sum(j in 3, sum(c in 32,
        %x[each + i, side + j, c] * %w[i, j, c, o]))) : f32[5, 6, 32]"""
    text = program({"x": "f32[7, 8, 32]", "w": "f32[3, 3, 32, 32]"}, "f32[5, 6, 32]", stage, w=w)
    assert any("winograd" in kernel.symbol for kernel in kernel_calls(parse(text)))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (0, 1))
    assert_agrees(compile_text(text, threads=1)(x), np.einsum("yxcij,ijco->yxo", windows, w), 1e-4)


def test_a_copied_strip_keeps_its_offset_apart_from_the_users_sizes():
    a, b = whole_numbers(9, 5), whole_numbers(5, 7)
    stage = """%y = te.compute (i, j) ->
        sum(k in 5, -%a[skipped - 1 - i, k] * %b[k, j]) : f32[skipped, 7]"""
    text = program({"a": "f32[skipped, 5]", "b": "f32[5, 7]"}, "f32[skipped, 7]", stage)
    assert_agrees(compile_text(text, threads=1)(fenced(a), b), -a[::-1] @ b)


def test_an_empty_product_does_not_read_the_operand_that_it_packs():
    stage = "%y = te.compute (i, j) -> sum(r in k, i32(%a[i, r]) * i32(%b[r, j])) : i32[n, m]"
    model = compile_text(program({"a": "i8[n, k]", "b": "i8[l, m]"}, "i32[n, m]", stage), threads=1)
    a, b = (whole_numbers(*shape).astype(np.int8) for shape in [(5, 7), (9, 19)])
    assert_agrees(model(a, b), a.astype(np.int32) @ b[:7])
    assert model(np.zeros((0, 100_000), np.int8), fenced(b)).shape == (0, 19)


def test_constants_are_packed_for_more_columns_than_they_have(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    a, w, z = (whole_numbers(*shape).astype(np.int8) for shape in [(5, 4), (4, 3), (99,)])
    stage = "%y = te.compute (i, j) -> sum(k in 4, i32(%a[i, k]) * i32(%w[k, j])) : i32[n, m]"
    text = program({"a": "i8[n, 4]", "w": "i8[4, 3]", "z": "i8[m]"}, "i32[n, m]", stage, w=w)
    model = compile_text(text, threads=1)
    assert_agrees(model(a, z[:2]), a.astype(np.int32) @ w[:, :2])
    assert model(a[:0], z).shape == (0, 99)
    with pytest.raises(anyshape.InputError, match="outside its shape"):
        model(a, z)


@pytest.mark.parametrize(
    "element",
    [
        "sum(c in 32, %x[i, j, c] * %w[2, 2, c, o])",
        "sum(p in 3, sum(q in 3, sum(c in 32, %x[i + p, j + q, c] * %w[p, q, c, o])))",
    ],
    ids=["packed", "winograd"],
)
def test_weights_that_are_too_small_are_not_read_past_their_end(element, monkeypatch):
    """Only the caller knows their size, and its check holds for an empty result."""
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    parameters, result = {"x": "f32[n, 10, 32]", "w": "f32[3, 3, 1, 32]"}, "f32[n - 2, 8, 32]"
    stage = f"%y = te.compute (i, j, o) -> {element} : {result}"
    text = program(parameters, result, stage, w=whole_numbers(3, 3, 1, 32))
    model = compile_text(text.replace("%w: f32[3, 3, 1,", "%w: f32[3, 3, d,"), threads=1)
    assert model(whole_numbers(2, 10, 32)).shape == (0, 8, 32)
    with pytest.raises(anyshape.InputError, match="outside its shape"):
        model(whole_numbers(3, 10, 32))


def test_attention_with_a_negative_depth_or_no_keys_reads_no_query():
    stages = """
        %s = te.compute (i, j) -> sum(r in d - 40, %q[i, r] * %k[j, r]) : f32[n, m]
        %top = te.compute (i) -> max(r in m, %s[i, r]) : f32[n]
        %w = te.compute (i, j) -> exp(%s[i, j] - %top[i]) : f32[n, m]
        %y = te.compute (i, j) -> sum(r in m, %w[i, r] * %v[r, j]) : f32[n, e]"""
    text = program({"q": "f32[n, c]", "k": "f32[m, d]", "v": "f32[m, e]"}, "f32[n, e]", stages)
    assert len(kernel_calls(parse(text))) == 1
    model, q = compile_text(text, threads=1), fenced(whole_numbers(9, 1))
    for keys, depth in [(20, 2), (0, 100_000)]:
        v = whole_numbers(keys, 5)
        assert_agrees(model(q, whole_numbers(keys, depth), v), np.tile(v.sum(0), (9, 1)))


def test_the_extent_of_a_serial_loop_may_not_divide_by_zero():
    stage = "%y = te.serial (y: f32[n]) { for i in n floordiv m { y[index(i)] = 1.0 } }"
    model = compile_text(program({"x": "f32[n]", "t": "f32[m]"}, "f32[n]", stage), threads=1)
    assert model(whole_numbers(4), whole_numbers(2)).tolist() == [1, 1, 0, 0]
    with pytest.raises(anyshape.InputError, match="division by zero"):
        model(whole_numbers(4), whole_numbers(0))


def test_the_extent_of_a_serial_loop_may_not_overflow():
    stage = "%y = te.serial (y: f32[n]) { for i in min(m * m * m, n) { y[index(i)] = 1.0 } }"
    model = compile_text(program({"x": "f32[n]", "t": "f32[m, k]"}, "f32[n]", stage), threads=1)
    assert model(whole_numbers(3), whole_numbers(1, 0)).tolist() == [1, 0, 0]
    with pytest.raises(anyshape.InputError, match="too large"):
        model(whole_numbers(3), np.zeros((2**21, 0), np.float32))


def test_a_tensor_that_an_outer_cell_holds_cannot_be_overwritten():
    with pytest.raises(anyshape.CompileError, match="%a0, which an outer cell may still hold"):
        compile_text("""
            te.func @f(%x: f32[n]) -> f32[n] {
              %y = te.compute (i) -> %x[i] + 1.0 : f32[n]
              te.return %y : f32[n]
            }
            relax.func private @keep(%x: f32[n], %cell: !relax.ref<f32[n]>) -> f32[n] {
              %a = relax.call_dps @f(%x) : (f32[n]) -> f32[n]
              relax.ref_write %cell, %a : !relax.ref<f32[n]>, f32[n]
              %b = relax.call_dps @f(%a) into(%a : f32[n]) : (f32[n]) -> f32[n]
              relax.return %b : f32[n]
            }
            relax.func @main(%x: f32[n]) -> f32[n] {
              %cell = relax.ref_create %x : f32[n] -> !relax.ref<f32[n]>
              %b = relax.call @keep(%x, %cell) : (f32[n], !relax.ref<f32[n]>) -> f32[n]
              %y = relax.ref_read %cell : !relax.ref<f32[n]> -> f32[n]
              relax.return %y : f32[n]
            }""")
