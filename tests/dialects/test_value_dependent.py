"""Sizes that depend on values, and the serial form that they are built from."""

import numpy as np
import pytest
from tests.helpers.support import compile_text

import anyshape

SIZES = [0, 1, 2, 7, 16, 33, 1031]


@pytest.mark.parametrize("dims", ["a", "a, b", "a, 3, b"])
def test_nonzero(dims):
    rank = dims.count(",") + 1
    model = compile_text(f"""
        relax.func @main(%x: f32[{dims}]) -> i64[{rank}, ?] {{
          %i = relax.nonzero %x : (f32[{dims}]) -> i64[{rank}, ?]
          relax.return %i : i64[{rank}, ?]
        }}""")
    random = np.random.default_rng(0)
    for a in SIZES:
        for b in (0, 1, 5):
            values = np.array([0, 0, -0.0, 1, -2, np.nan], np.float32)
            x = random.choice(values, eval(f"({dims},)", {"a": a, "b": b}))
            np.testing.assert_array_equal(model(x), np.array(np.nonzero(x)), strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"), [("f32", "f4"), ("i64", "i8"), ("ui8", "u1"), ("i1", "?")]
)
def test_unique(name, dtype):
    model = compile_text(f"""
        relax.func @main(%x: {name}[n, 2]) -> {name}[?] {{
          %u = relax.unique %x : ({name}[n, 2]) -> {name}[?]
          relax.return %u : {name}[?]
        }}""")
    random = np.random.default_rng(0)
    for n in [*SIZES, 20_000]:
        x = random.integers(-200, 200, (n, 2)).astype(dtype)
        if name == "f32":
            x[::5, 0], x[::7, 1] = np.nan, -np.inf
        np.testing.assert_array_equal(model(x), np.unique(x), strict=True)


def test_counts_are_named_by_match_shape_and_independent():
    model = compile_text("""
        relax.func @main(%a: f32[n], %b: f32[n]) -> (i64[1, ?], i64[1, ?]) {
          %i = relax.nonzero %a : (f32[n]) -> i64[1, ?]
          %j = relax.nonzero %b : (f32[n]) -> i64[1, ?]
          %p = relax.match_shape %i : i64[1, ?] -> i64[1, p]
          %q = relax.match_shape %j : i64[1, ?] -> i64[1, q]
          %both = relax.concat %p, %q axis 1 : (i64[1, p], i64[1, q]) -> i64[1, p + q]
          %twice = relax.add %p, %p : (i64[1, p], i64[1, p]) -> i64[1, p]
          relax.return %both, %twice : i64[1, p + q], i64[1, p]
        }""")
    both, twice = model(np.float32([0, 1, 0, 3]), np.float32([5, 0, 0, 0]))
    assert (both.tolist(), twice.tolist()) == ([[1, 3, 0]], [[2, 6]])


def test_a_claimed_count_is_checked():
    model = compile_text("""
        relax.func @main(%x: i64[n]) -> i64[n] {
          %u = relax.unique %x : (i64[n]) -> i64[n]
          relax.return %u : i64[n]
        }""")
    assert model(np.array([3, 1, 2])).tolist() == [1, 2, 3]
    with pytest.raises(anyshape.InputError, match=r"has shape \[2\], expected \[n\]"):
        model(np.array([3, 1, 3]))


def test_a_users_serial_function_has_its_reads_and_stores_checked():
    model = compile_text("""
        te.func @histogram(%x: i64[n], %w: f32[m]) -> (f32[4], f32[n]) {
          %bins, %running, %total = te.serial (bins: f32[4], running: f32[n], total: f32[]) {
            for i in n {
              bins[%x[i]] = guard(k = %x[i] in 4, bins[k]) + %w[i]
              total[] = total[] + %w[i]
              running[index(i)] = total[]
            }
          }
          te.return %bins, %running : f32[4], f32[n]
        }
        relax.func @main(%x: i64[n], %w: f32[m]) -> (f32[4], f32[n]) {
          %b, %r = relax.call_dps @histogram(%x, %w) : (i64[n], f32[m]) -> (f32[4], f32[n])
          relax.return %b, %r : f32[4], f32[n]
        }""")
    x, w = np.array([3, 0, 3, 1]), np.float32([1, 2, 4, 8])
    with pytest.raises(anyshape.InputError, match="index 9 is out of range for an axis of size 4"):
        model(np.array([9]), w)
    with pytest.raises(anyshape.InputError, match="index 2 is out of range for an axis of size 2"):
        model(x, w[:2])
    bins, running = model(x, w)
    np.testing.assert_array_equal(bins, np.bincount(x, w, 4))
    np.testing.assert_array_equal(running, np.cumsum(w))


def test_a_scalar_has_no_indices():
    with pytest.raises(anyshape.CompileError, match="a scalar has no indices"):
        compile_text("""
            relax.func @main(%x: f32[]) -> i64[0, ?] {
              %i = relax.nonzero %x : (f32[]) -> i64[0, ?]
              relax.return %i : i64[0, ?]
            }""")


def test_an_error_about_the_count_names_the_op():
    model = compile_text("""
        relax.func @main(%x: f32[n]) -> (i64[1, n], f32[2]) {
          %i = relax.nonzero %x : (f32[n]) -> i64[1, n]
          %u = relax.unique %x : (f32[n]) -> f32[2]
          relax.return %i, %u : i64[1, n], f32[2]
        }""")
    with pytest.raises(anyshape.InputError, match=r"^the list that relax.nonzero at test.mlir:3:"):
        model(np.float32([0, 1, 1]))
    with pytest.raises(anyshape.InputError, match=r"unique .* has shape \[3\], expected \[2\]"):
        model(np.float32([1, 2, 3]))
