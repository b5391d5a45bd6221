"""Operands that are stored in panels, whether a pass packed them or their author did."""

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees, fenced, whole_numbers
from tests.helpers.support import compile_text, kernel_calls

import anyshape
from anyshape import te
from anyshape.dialects.dtypes import DType
from anyshape.dialects.te import Packed
from anyshape.lowering.target import Target

WIDTH = Target.host().panel_width(DType.f32)


def in_panels(matrix, width, group):
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % width)])
    return np.ascontiguousarray(
        padded.reshape(len(matrix) // group, group, -1, width).transpose(2, 0, 3, 1)
    )


def product_with(storage, sums, width, group, at="k, j"):
    a, y = f"{sums}[n, 12]", f"{sums}[n, 37]"
    panels = f"{storage}[p, {12 // group}, {width}, {group}]"
    right = f"{sums}(packed<{storage}, {width}, {group}>(%p[][{at}]))"
    return compile_text(f"""
        te.func @f(%a: {a}, %p: {panels}) -> {y} {{
          %y = te.compute (i, j) -> sum(k in 12, %a[i, k] * {right}) : {y}
          te.return %y : {y}
        }}
        relax.func @main(%a: {a}, %p: {panels}) -> {y} {{
          %y = relax.call_dps @f(%a, %p) : ({a}, {panels}) -> {y}
          relax.return %y : {y}
        }}""")


@pytest.mark.parametrize(
    ("storage", "sums", "width", "group"),
    [
        ("f32", "f32", WIDTH, 1),
        ("bf16", "f32", WIDTH, 1),
        # No tile reads these.
        ("f32", "f32", 5, 1),
        ("f32", "f32", WIDTH, 4),
        ("i16", "f32", WIDTH, 2),
        ("i16", "i32", WIDTH, 2),
    ],
)
def test_any_format_means_what_it_says(storage, sums, width, group):
    model, w = product_with(storage, sums, width, group), whole_numbers(12, 37)
    panels = in_panels(w.astype(DType[storage].numpy), width, group)
    for rows in (1, 13):
        # These do not fit 16 bits.
        a = (whole_numbers(rows, 12) * 2**15).astype(DType[sums].numpy)
        assert_agrees(model(a, panels), a @ w.astype(a.dtype))
    with pytest.raises(anyshape.InputError, match="outside its shape"):
        model(a, panels[:1])


@pytest.mark.parametrize(
    ("at", "read"), [("k, j + 1", np.s_[:, 1:]), ("11 - k, j", np.s_[::-1, :37])]
)
def test_panels_may_be_read_in_any_order(at, read):
    a, w = whole_numbers(7, 12), whole_numbers(12, 38)
    model = product_with("f32", "f32", WIDTH, 1, at)
    assert_agrees(model(a, fenced(in_panels(w, WIDTH, 1))), a @ w[read])


@pytest.mark.parametrize("half", [DType.f16, DType.bf16], ids=str)
def test_16_bit_rows_times_16_bit_weights(half):
    w = whole_numbers(128, 64).astype(half.numpy)
    dense = anyshape.function(f"{half}[n, 128]")(lambda x: x @ w)
    (kernel,) = kernel_calls(dense.module)
    nodes = (node for tensor in kernel.tensors()[1] for node in tensor.nodes)
    (packed,) = (node for node in nodes if isinstance(node, Packed))
    assert packed.format.storage is (half if Target.host().widens_quickly(half) else DType.f32)
    for rows in (1, 9):
        x = whole_numbers(rows, 128).astype(half.numpy)
        want = (x.astype(np.float32) @ w.astype(np.float32)).astype(half.numpy)
        np.testing.assert_array_equal(dense(x), want)


def test_a_computed_operand_that_is_stored_by_columns():
    @anyshape.function("f32[m, k]", "f16[n, k]", "f32[n]")
    def scaled(a, b, scale):
        k = te.reduce_axis(a.shape[1])
        return te.compute(
            (a.shape[0], b.shape[0]),
            lambda i, j: te.sum(a[i, k] * (b[j, k].astype("f32") * scale[j]), axis=k),
        )

    for m, n, k in [(7, 1, 1), (5, 17, 8), (9, 70, 21), (4, 33, 1030), (4, 3, 0)]:
        a, b, scale = whole_numbers(m, k), whole_numbers(n, k), whole_numbers(n)
        assert_agrees(scaled(a, fenced(b.astype(np.float16)), fenced(scale)), a @ (b.T * scale))


def test_panels_that_state_no_format():
    """The first release printed this after its last pass on tensors."""
    model = compile_text(f"""
        relax.func @main(%x: f32[n, 3]) -> f32[n, 9] {{
          %packed0 = relax.constant initialized 0 : f32[2, 3, 8]
          %y0 = relax.call_dps @matmul1(%x, %packed0) : (f32[n, 3], f32[2, 3, 8]) -> f32[n, 9]
          relax.return %y0 : f32[n, 9]
        }}
        te.func @pack0(%in0: f32[3, 9]) -> f32[2, 3, 8] in_bounds {{
          %pack0 = te.compute (i0, i1, i2) ->
              when(i0 * 8 + i2 + 1 <= 9, %in0[i1, i0 * 8 + i2], 0.0) : f32[2, 3, 8]
          te.return %pack0 : f32[2, 3, 8]
        }}
        te.func @matmul1(%in0: f32[n0, 3], %in1: f32[2, 3, 8]) -> f32[n0, 9] in_bounds {{
          %matmul0 = te.compute (i0, i1) ->
              sum(k0 in 3, %in0[i0, k0] * %in1[i1 floordiv 8, k0, i1 mod 8]) : f32[n0, 9]
          te.return %matmul0 : f32[n0, 9]
        }}
        relax.func private @init0() -> f32[2, 3, 8] attributes {{initializer}} {{
          %w0 = relax.constant {np.arange(27.0).tolist()} : f32[3, 9]
          %packed0 = relax.call_dps @pack0(%w0) : (f32[3, 9]) -> f32[2, 3, 8]
          relax.return %packed0 : f32[2, 3, 8]
        }}""")
    x = whole_numbers(7, 3)
    assert_agrees(model(x), x @ np.arange(27, dtype=np.float32).reshape(3, 9))
