"""Corners of `relax` and `te`: extreme dimensions, names that clash, and numbers as text."""

import struct

import numpy as np
import pytest
from tests.helpers.support import compile_text, parse
from xdsl.utils.exceptions import ParseError

import anyshape
from anyshape.dialects import te
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.dim import Axis, Dim
from anyshape.dialects.dtypes import DType
from anyshape.dialects.registry import new_context
from anyshape.dialects.te.syntax import ExprPrinter
from anyshape.dialects.types import TensorType
from anyshape.transforms.check_bounds import CheckBounds
from anyshape.transforms.fuse_ops import FuseOps

LARGEST = 2**63 - 1


def vector(length):
    return np.arange(length, dtype=np.float32)


def compile_op(op, operands, result, where=""):
    """`op` is on `%x`, `%y` and `%z`, which are f32[n], f32[m] and f32[8]."""
    return compile_text(
        f"""relax.func @main(%x: f32[n], %y: f32[m], %z: f32[8]) -> {result} {where} {{
          %r = relax.{op} : ({operands}) -> {result}
          relax.return %r : {result}
        }}""",
        threads=1,
    )


@pytest.mark.parametrize(
    ("op", "operands", "result"),
    [
        ("sizes [n floordiv m]", "", "i64[1]"),
        # The length is 1 whatever the division gives, so no shape would notice.
        ("slice %z axes [0] from [n floordiv m] to [n floordiv m + 1] by [1]", "f32[8]", "f32[1]"),
    ],
)
def test_a_property_that_divides_by_zero_is_an_input_error(op, operands, result):
    model = compile_op(op, operands, result, "where n <= 7")
    assert model(vector(7), vector(2), vector(8)).tolist() == [3]
    with pytest.raises(anyshape.InputError, match="n floordiv m divides by zero"):
        model(vector(7), vector(0), vector(8))


def test_the_normal_form_does_not_make_small_values_overflow():
    values = f"(m - n) mod {LARGEST}, (n - 1) mod {LARGEST}, n floordiv {2**62} floordiv 4"
    model = compile_op(f"sizes [{values}]", "", "i64[3]")
    for n, m in [(7, 9), (9, 7), (0, 0)]:
        expected = [(m - n) % LARGEST, (n - 1) % LARGEST, 0]
        assert model(vector(n), vector(m), vector(8)).tolist() == expected


@pytest.mark.parametrize(("start", "stop", "step"), [(1, "n", LARGEST), ("n", -1, -(10**30))])
def test_a_slice_by_a_huge_step_takes_one_element(start, stop, step):
    op = f"slice %x axes [0] from [{start}] to [{stop}] by [{step}]"
    model = compile_op(op, "f32[n]", "f32[?]")
    for x in map(vector, (0, 1, 5)):
        expected = x[1:2] if step > 0 else x[-1:]
        assert model(x, x, vector(8)).tolist() == expected.tolist()


def test_an_axis_named_like_a_size_stays_apart_from_it_in_text():
    """Fusion calls a size `n0`, and `check-bounds` calls an axis `g0`."""
    module = parse("""
    te.func @reverse(%x: f32[n]) -> f32[n] {
      %y = te.compute (n0) -> %x[n - 1 - n0] : f32[n]
      te.return %y : f32[n]
    }
    te.func @squares(%x: f32[g0]) -> f32[g0] {
      %y = te.serial (y: f32[g0]) {
        for i in g0 { y[index(i)] = %x[(i * i) mod (g0 + 1)] + f32(index(g0)) }
      }
      te.return %y : f32[g0]
    }
    relax.func @main(%x: f32[n]) -> f32[n] {
      %a = relax.call_dps @reverse(%x) : (f32[n]) -> f32[n]
      %b = relax.neg %a : (f32[n]) -> f32[n]
      %c = relax.call_dps @reverse(%b) : (f32[n]) -> f32[n]
      %d = relax.call_dps @reverse(%c) : (f32[n]) -> f32[n]
      %e = relax.call_dps @squares(%d) : (f32[n]) -> f32[n]
      relax.return %e : f32[n]
    }""")
    for step in (CheckBounds, FuseOps):
        step().apply(new_context(), module)
    assert "(n0_) ->" in str(module)
    x = vector(6)
    expected = -x[::-1][np.arange(6) ** 2 % 7] + 6
    assert compile_text(str(module), threads=1)(x).tolist() == expected.tolist()


def test_a_reduction_inside_another_has_axes_of_its_own():
    n = Dim.of("n")
    x = te.placeholder(TensorType.of([n, n], DType.f32))
    both = te.reduce("max", [n], lambda row: te.reduce("sum", [n], lambda column: x[row, column]))
    assert ExprPrinter(lambda _: "x", str).text(both) == "max(k0 in n, sum(k1 in n, x[k0, k1]))"


def test_substitution_leaves_an_axis_alone_where_it_is_bound_again():
    i = Axis("i")
    index = te.Index(i.dim)
    expr = index + te.Lookup(i, i.dim + 1, False, index, index)
    text = ExprPrinter(str, str).text(expr.substitute({i: Dim.of(5)}))
    assert text == "index(5) + guard(i = index(5) in 6, index(i))"


def test_a_routine_may_call_a_variable_by_a_reserved_word():
    routine = te.Routine("peak")
    routine.array("max", TensorType.of([1], DType.i64))[0] = routine.scalar("index", 3).value
    verify(parse(str(routine.outline()[0].function("peak"))))


def test_literals_that_are_different_nans_stay_different():
    patterns = [bytes.fromhex(text) for text in ("7FF8" + "00" * 6, "FFF8" + "00" * 5 + "01")]
    literals = [te.const(*struct.unpack(">d", bits), DType.f64) for bits in patterns]
    assert [struct.pack(">d", literal.value) for literal in literals] == patterns


@pytest.mark.parametrize("legacy", [False, "1.13"])
def test_floats_are_printed_exactly(legacy):
    # The first is an f32 whose shortest text, read as an f64, rounds to its neighbour.
    values = [float(np.uint32(0x15AE43FD).view(np.float32)), 1 / 3, 65504.0, 1e-7, -0.0]
    with np.printoptions(legacy=legacy):
        for dtype in (DType.f16, DType.bf16, DType.f32, DType.f64):
            for value in map(dtype.rounded, values):
                assert dtype.rounded(float(dtype.literal(value))).hex() == value.hex()


def test_an_expression_that_shares_its_parts_has_a_short_text():
    @anyshape.function("f32[n]")
    def root(x):
        def newton(i):
            guess = x[i]
            for _ in range(30):
                guess = (guess + x[i] / guess) * 0.5
            return guess

        return anyshape.te.compute(x.shape, newton)

    text = str(root.module)
    assert len(text) < 3000
    np.testing.assert_allclose(compile_text(text)(np.float32([4, 2e4])), [2, 2e4**0.5], 1e-6)


def test_a_named_sum_can_be_used_inside_another_over_the_same_axis():
    module = parse("""
        te.func @f(%x: f32[n]) -> f32[n] {
          %y = te.compute (i) -> let(t = sum(k in 2, %x[k]), sum(k in i, t * %x[k])) : f32[n]
          te.return %y : f32[n]
        }
        relax.func @main(%x: f32[n]) -> f32[n] {
          %y = relax.call_dps @f(%x) : (f32[n]) -> f32[n]
          relax.return %y : f32[n]
        }""")
    assert compile_text(str(module))(np.float32([1, 2, 4, 8])).tolist() == [0, 3, 9, 21]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("let(t = %x[i], t = t + t, t)", "the name t is taken"),
        ("let(nan = %x[i], nan)", "the name nan is taken"),
        ("let(t = %x[i], t) + t", "there is no t here"),
        ("let(t = 1.0, t)", "needs a type"),
    ],
)
def test_a_wrong_let(body, message):
    with pytest.raises(ParseError, match=message):
        parse(f"""te.func @f(%x: f32[n]) -> f32[n] {{
          %y = te.compute (i) -> {body} : f32[n]
          te.return %y : f32[n]
        }}""")


def test_a_convolution_whose_image_has_a_lookup_prints_as_text_that_parses():
    types, result = "f32[1, 8, 5, 5], f32[4, 8, 3, 3], i64[8]", "f32[1, 4, 3, 3]"
    parameters = "%x: f32[1, 8, 5, 5], %w: f32[4, 8, 3, 3], %ids: i64[8]"
    image = "lookup(k = %ids[c] in 8, %x[a, k, u, v]) + %x[a, c, u + r0, v + s]"
    module = parse(f"""
    te.func @conv({parameters}) -> {result} {{
      %y = te.compute (a, f, u, v) ->
          sum(c in 8, sum(r0 in 3, sum(s in 3, ({image}) * %w[f, c, r0, s]))) : {result}
      te.return %y : {result}
    }}
    relax.func @main({parameters}) -> {result} {{
      %y = relax.call_dps @conv(%x, %w, %ids) : ({types}) -> {result}
      relax.return %y : {result}
    }}""")
    text = str(anyshape.lower(module, stop_at="fused"))
    assert str(parse(text)) == text and "(a, u, v, f)" in text
