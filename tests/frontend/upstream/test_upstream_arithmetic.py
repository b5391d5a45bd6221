"""arith and math against NumPy and Python's integers. Each op is a row of one compiled function."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tests.helpers.support import refused

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def rows_function(dtype, rows):
    """Takes `%a` and `%b`. A row is an op on them, with its result's element type."""
    whole = f"tensor<?x{dtype}>"
    types = ", ".join(f"tensor<?x{result}>" for _, result in rows)
    lines = (f"%r{i} = {op.replace('T', whole)}" for i, (op, _) in enumerate(rows))
    results = ", ".join(f"%r{i}" for i in range(len(rows)))
    body = "\n".join([*lines, f"return {results} : {types}"])
    return f"func.func @main(%a: {whole}, %b: {whole}) -> ({types}) {{\n{body}\n}}"


def all_pairs(numbers, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(numbers, dtype)] * 2)]


def toward_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("bits", [8, pytest.param(64, marks=pytest.mark.slow)])
def test_integers_take_their_sign_from_the_op(compiled, bits):
    def u(x):
        return x % 2**bits

    def power(a, b):
        return pow(a, b, 2**bits) if b >= 0 else a ** (b % 2) * (abs(a) == 1)

    binary = {
        "arith.addi": lambda a, b: a + b,
        "arith.muli": lambda a, b: a * b,
        "arith.divsi": toward_zero,
        "arith.divui": lambda a, b: u(a) // u(b),
        "arith.remsi": lambda a, b: a - toward_zero(a, b) * b,
        "arith.remui": lambda a, b: u(a) % u(b),
        "arith.floordivsi": lambda a, b: a // b,
        "arith.ceildivsi": lambda a, b: -(-a // b),
        "arith.ceildivui": lambda a, b: -(-u(a) // u(b)),
        "arith.maxsi": max,
        "arith.minui": lambda a, b: min(u(a), u(b)),
        "arith.xori": lambda a, b: a ^ b,
        "arith.shrui": lambda a, b: u(a) >> b % bits,
        "arith.shrsi": lambda a, b: a >> b % bits,
        "math.ipowi": power,
    }
    unary = {
        "math.ctpop": lambda a, _: u(a).bit_count(),
        "math.ctlz": lambda a, _: bits - u(a).bit_length(),
        "math.cttz": lambda a, _: (u(a) & -u(a) or 2**bits).bit_length() - 1,
    }
    same = f"i{bits}"
    rows = {(f"{op} %a, %b : T", same): oracle for op, oracle in binary.items()}
    rows |= {(f"{op} %a : T", same): oracle for op, oracle in unary.items()}
    rows |= {
        ("arith.cmpi ugt, %a, %b : T", "i1"): lambda a, b: u(a) > u(b),
        ("arith.cmpi sge, %a, %b : T", "i1"): lambda a, b: a >= b,
        ("arith.trunci %a : T to tensor<?xi1>", "i1"): lambda a, _: a % 2,
        ("arith.uitofp %a : T to tensor<?xf64>", "f64"): lambda a, _: float(u(a)),
    }
    top = 2 ** (bits - 1) - 1
    a, b = all_pairs([-top, -7, -1, 0, 1, 2, 3, 96, top], f"int{bits}")
    a, b = a[b != 0], b[b != 0]
    model = compiled(rows_function(same, list(rows)))
    for got, ((op, _), oracle) in zip(model(a, b), rows.items(), strict=True):
        want = list(map(oracle, a.tolist(), b.tolist()))
        if got.dtype.kind == "i":
            want = np.array(list(map(u, want)), f"uint{bits}").view(got.dtype)
        assert_array_equal(got, want, err_msg=op)
    refused(model, a, b * 0, saying="division by zero")


def test_extended_products_and_one_bit_integers(compiled):
    model = compiled("""
    func.func @main(%a: i64, %b: i64) -> (i64, i64, i1, i32, f32, i1, i1) {
      %0:2 = arith.mulsi_extended %a, %b : i64
      %1:2 = arith.mului_extended %a, %b : i64
      %2:2 = arith.addui_extended %a, %b : i64, i1
      %p = arith.trunci %a : i64 to i1
      %q = arith.trunci %b : i64 to i1
      %wide = arith.extsi %p : i1 to i32
      %real = arith.uitofp %p : i1 to f32
      %less = arith.cmpi slt, %p, %q : i1
      %sum = arith.addi %p, %q : i1
      return %0#1, %1#1, %2#1, %wide, %real, %less, %sum : i64, i64, i1, i32, f32, i1, i1
    }""")
    for a, b in [(-(2**62) - 1, 2**61 + 6), (-4, -3), (2**63 - 1, 2**63 - 1)]:
        ua, ub, p, q = a % 2**64, b % 2**64, a % 2, b % 2
        got = [x.item() for x in model(np.int64(a), np.int64(b))]
        got[1] %= 2**64
        assert got == [a * b >> 64, ua * ub >> 64, ua + ub >= 2**64, -p, p, -p < -q, p ^ q]


def test_floats(compiled):
    def unordered(test):
        return lambda a, b: test(a, b) | np.isnan(a) | np.isnan(b)

    binary = {
        "arith.maxnumf": np.fmax,
        "arith.minimumf": np.minimum,
        "arith.remf": np.fmod,
        "math.atan2": np.arctan2,
        "math.copysign": np.copysign,
    }
    unary = {
        "math.round": lambda x: np.copysign(np.floor(abs(x) + 0.5), x),
        "math.roundeven": np.rint,
        "math.trunc": np.trunc,
        "math.rsqrt": lambda x: 1 / np.sqrt(x),
        "math.exp2": np.exp2,
        "math.log10": np.log10,
        "math.cbrt": np.cbrt,
        "math.erfc": np.vectorize(math.erfc),
    }
    comparisons = {
        "one": lambda a, b: (a < b) | (a > b),
        "oge": np.greater_equal,
        "ueq": unordered(np.equal),
        "ult": unordered(np.less),
        "une": np.not_equal,
        "uno": unordered(lambda a, b: False),
    }
    rows = {(f"{op} %a, %b : T", "f32"): oracle for op, oracle in binary.items()}
    rows |= {(f"{op} %a : T", "f32"): lambda a, _, f=f: f(a) for op, f in unary.items()}
    rows |= {(f"arith.cmpf {p}, %a, %b : T", "i1"): oracle for p, oracle in comparisons.items()}
    rows[("math.isinf %a : T", "i1")] = lambda a, _: np.isinf(a)
    numbers = [-np.inf, -2.5, -0.0, 0, 0.49999997, 0.5, 3.25, 8, 1000, np.inf, np.nan]
    a, b = all_pairs(numbers, np.float32)
    results = compiled(rows_function("f32", list(rows)))(a, b)
    for got, ((op, _), oracle) in zip(results, rows.items(), strict=True):
        want = oracle(a.astype(float), b.astype(float)).astype(got.dtype)
        assert_allclose(got, want, rtol=2e-6, err_msg=op)


def test_index_arithmetic_rounds_and_wraps_as_integers_do(compiled):
    model = compiled("""
    func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<7xindex>, tensor<?xi64>) {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %m = tensor.dim %y, %c0 : tensor<?xf32>
      %d = arith.subi %n, %m : index
      %0 = arith.divsi %d, %c3 : index
      %1 = arith.remsi %d, %c3 : index
      %2 = arith.remui %d, %c3 : index
      %3 = affine.apply affine_map<(a)[s, t] -> (a ceildiv 3 + s * t - a mod 3)>(%d)[%n, %m]
      %4 = affine.min affine_map<(a) -> (a, 2)>(%d)
      %5 = affine.max affine_map<()[s] -> (s, -1)>()[%d]
      %less = arith.cmpi ult, %d, %c3 : index
      %6 = arith.select %less, %n, %m : index
      %all = tensor.from_elements %0, %1, %2, %3, %4, %5, %6 : tensor<7xindex>
      %hash = tensor.generate %n {
      ^bb0(%i: index):
        %factor = arith.constant 6364136223846793005 : i64
        %wide = arith.index_cast %i : index to i64
        %product = arith.muli %wide, %factor : i64
        tensor.yield %product : i64
      } : tensor<?xi64>
      return %all, %hash : tensor<7xindex>, tensor<?xi64>
    }""")
    for n, m in [(0, 0), (2, 9), (9, 1), (5, 4)]:
        got, hashes = model(np.zeros(n, np.float32), np.zeros(m, np.float32))
        d, q = n - m, toward_zero(n - m, 3)
        affine = [-(-d // 3) + n * m - d % 3, min(d, 2), max(d, -1)]
        assert got.tolist() == [q, d - 3 * q, d % 2**64 % 3, *affine, n if 0 <= d < 3 else m]
        assert_array_equal(hashes, np.arange(n) * 6364136223846793005)
