"""Reads that a user's te function makes are proved in range, or checked."""

import numpy as np
import pytest
from tests.helpers.support import compile_text, parse

import anyshape
from anyshape.dialects.registry import new_context
from anyshape.transforms.check_bounds import CheckBounds


def program(body, result="n"):
    types = f"(f32[n], f32[m]) -> f32[{result}]"
    return f"""
        te.func @f(%x: f32[n], %t: f32[m]) -> f32[{result}] {{
          %y = te.compute (i) -> {body} : f32[{result}]
          te.return %y : f32[{result}]
        }}
        relax.func @main(%x: f32[n], %t: f32[m]) -> f32[{result}] {{
          %y = relax.call_dps @f(%x, %t) : {types}
          relax.return %y : f32[{result}]
        }}"""


@pytest.mark.parametrize(
    ("body", "indices"),
    [
        ("%t[i + 2]", lambda i, n, m: [i + 2]),
        ("%t[m - 1 - 2 * i]", lambda i, n, m: [m - 1 - 2 * i]),
        ("%t[i * i]", lambda i, n, m: [i * i]),
        ("%t[i floordiv 3]", lambda i, n, m: [i // 3]),
        ("%t[n - 3]", lambda i, n, m: [n - 3]),
        ("sum(k in 3, %t[i + k])", lambda i, n, m: [i, i + 1, i + 2]),
        ("sum(k in n - 2, %t[i + k])", lambda i, n, m: [i + k for k in range(n - 2)]),
        ("sum(k in i, %t[k + 1])", lambda i, n, m: [k + 1 for k in range(i)]),
        ("when(i == n, %x[i], %t[i])", lambda i, n, m: [i]),
        ("when(i >= 2, %t[i - 1], 0.0)", lambda i, n, m: [i - 1] * (i >= 2)),
        ("when(i >= 2, 0.0, %t[i + 1])", lambda i, n, m: [i + 1] * (i < 2)),
        ("when(n >= 3, %t[i], 0.0)", lambda i, n, m: [i] * (n >= 3)),
        ("when(i * 2 < n, %t[i], 0.0)", lambda i, n, m: [i] * (i * 2 < n)),
        ("sum(k in i + 1, %t[2 * i - k])", lambda i, n, m: [2 * i - k for k in range(i + 1)]),
        ("%t[max(i - 2, 1)]", lambda i, n, m: [max(i - 2, 1)]),
        ("sum(k in 0, %x[n]) + %t[i]", lambda i, n, m: [i]),
        ("when(i < 4, %t[i], 0.0)", lambda i, n, m: [i] * (i < 4)),
    ],
)
def test_a_call_fails_exactly_when_it_would_read_outside(body, indices):
    model = compile_text(program(body))
    outcomes = set()
    for n in (0, 1, 2, 3, 5, 19):
        for m in (0, 1, 2, 3, 4, 7, 20, 21, 37, 400):
            x, t = np.zeros(n, np.float32), np.arange(m, dtype=np.float32) + 1
            read = [indices(i, n, m) for i in range(n)]
            is_inside = all(0 <= index < m for row in read for index in row)
            outcomes.add(is_inside)
            if is_inside:
                assert model(x, t).tolist() == [t[row].sum() for row in read]
            else:
                with pytest.raises(anyshape.InputError, match=r"outside its shape|out of range"):
                    model(x, t)
    assert outcomes == {True, False}


def test_a_hoisted_check_names_the_read_and_the_sizes():
    with pytest.raises(anyshape.InputError) as error:
        compile_text(program("%t[i + 2]"))(np.zeros(5, np.float32), np.zeros(6, np.float32))
    assert "t[i + 2] is outside its shape [m]" in str(error.value)
    assert "m is 6, from axis 0 of t" in str(error.value)


@pytest.mark.parametrize(
    "body", ["%x[i + 1]", "%x[i - 1]", "%x[n]", "%t[-1]", "sum(k in 2, %x[i + k])"]
)
def test_a_read_that_is_always_outside_does_not_compile(body):
    with pytest.raises(anyshape.CompileError, match=r"test.mlir:3:.* is outside its shape"):
        compile_text(program(body))


def test_a_read_that_the_callers_sizes_put_outside_names_its_place_once():
    with pytest.raises(anyshape.CompileError, match=r"t\[i \+ 2\] is outside its shape") as error:
        compile_text(program("%t[i + 2]"), dims={"n": 4, "m": 4})
    assert str(error.value).count("test.mlir:7:") == 1


@pytest.mark.parametrize(
    ("body", "element"),
    [
        ("%t[i mod m]", lambda i, m: i % m + 1),
        ("f32(index(i floordiv (m - 2)))", lambda i, m: i // (m - 2)),
        ("f32(index(7 mod (m - i)))", lambda i, m: 7 % (m - i)),
        ("when(i >= 2, f32(index(i floordiv m)), 9.0)", lambda i, m: i // m if i >= 2 else 9),
    ],
)
def test_a_call_fails_exactly_when_an_index_is_divided_by_zero(body, element):
    model = compile_text(program(body))
    for n in (0, 2, 19):
        for m in (0, 1, 2, 5, 40):
            x, t = np.zeros(n, np.float32), np.arange(m, dtype=np.float32) + 1
            try:
                expected = [element(i, m) for i in range(n)]
            except ZeroDivisionError:
                with pytest.raises(anyshape.InputError, match="division by zero"):
                    model(x, t)
            else:
                assert model(x, t).tolist() == expected


@pytest.mark.parametrize(
    "body",
    [
        "%t[i floordiv 2]",
        "when(i >= 1, %t[i - 1], 0.0)",
        "sum(k in i + 1, %t[k])",
        "lookup(k = i64(%x[i]) in n, %x[k] * %t[i])",
    ],
)
def test_monotonic_reads_are_checked_ahead_of_the_kernel(body):
    module = parse(program(body))
    CheckBounds().apply(new_context(), module)
    assert "relax.assert" in str(module)
    assert "guard(" not in str(module)


def sized(body, size, result="2"):
    """The kernel is fused with a concat, so no tensor or argument of that size is ever made."""
    return compile_text(f"""
        te.func @f(%x: f32[n]) -> f32[{result}] sizes [w] {{
          %y = te.compute (i) -> {body} : f32[{result}]
          te.return %y : f32[{result}]
        }}
        relax.func @main(%x: f32[n], %s: !relax.shape<[k]>) -> f32[?] {{
          %y = relax.call_dps @f(%x) sizes [{size}] : (f32[n]) -> f32[?]
          %z = relax.concat %y, %x axis 0 : (f32[?], f32[n]) -> f32[?]
          relax.return %z : f32[?]
        }}""")


@pytest.mark.parametrize(
    ("arguments", "good", "expected", "bad", "message"),
    [
        (("%x[i + w]", "n - k"), 3, [1, 2], 10**11, "the size w of @f0 is negative"),
        (("%x[0]", "k", "w - 3"), 4, [0], 1, "the size w - 3 of @f0 is negative"),
        (("%x[min(i * w, n - 1)]", "k", "n"), 2, [0, 2, 3, 3], 2**62, r"index i \* w is too large"),
    ],
)
def test_proofs_rest_on_sizes_that_are_checked(arguments, good, expected, bad, message):
    model, x = sized(*arguments), np.arange(4, dtype=np.float32)
    assert model(x, [good]).tolist() == [*expected, *x]
    with pytest.raises(anyshape.InputError, match=message):
        model(x, [bad])


def test_fusion_keeps_the_check_of_an_element_that_is_not_read():
    model = compile_text("""
        relax.func @main(%x: f32[n], %i: i64[m]) -> f32[?] {
          %y = relax.gather %x, %i axis 0 : (f32[n], i64[m]) -> f32[m]
          %z = relax.slice %y axes [0] from [0] to [1] by [1] : (f32[m]) -> f32[?]
          relax.return %z : f32[?]
        }""")
    assert model(np.float32([5, 6]), np.array([1, 0])).tolist() == [6]
    with pytest.raises(anyshape.InputError, match="index 40000"):
        model(np.float32([5, 6]), np.array([1, 40000]))


@pytest.mark.parametrize(
    ("body", "columns"),
    [
        ("%g[i] * %w[j]", 0),
        ("%g[i] + sum(l in k, %w[l])", 0),
        ("when(i < m, %w[j], %g[i])", 3),
        ("%w[j] + sum(l in 0, %g[i])", 3),
        ("select(lt(index(i), 0), %g[i], %w[j])", 3),
    ],
)
def test_a_gather_that_no_result_needs_reads_nothing_outside(body, columns, monkeypatch):
    """Its bad index may or may not be reported."""
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    model = compile_text(f"""
        te.func @f(%g: f32[m], %w: f32[k]) -> f32[m, k] {{
          %y = te.compute (i, j) -> {body} : f32[m, k]
          te.return %y : f32[m, k]
        }}
        relax.func @main(%x: f32[n], %i: i64[m], %w: f32[k]) -> f32[m, k] {{
          %g = relax.gather %x, %i axis 0 : (f32[n], i64[m]) -> f32[m]
          %y = relax.call_dps @f(%g, %w) : (f32[m], f32[k]) -> f32[m, k]
          relax.return %y : f32[m, k]
        }}""")
    w = np.arange(columns, dtype=np.float32)
    for length, index in [(4, 4), (4, -5), (4, 2**40), (0, 0)]:
        try:
            y = model(np.ones(length, np.float32), np.array([0, index]), w)
        except anyshape.InputError as error:
            assert "out of range" in str(error)
        else:
            assert y.tolist() == [w.tolist()] * 2
