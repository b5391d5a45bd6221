"""The schedule for matrix products, at the edges of its tiles and blocks."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from tests.helpers.differential import Program, grid, small
from tests.helpers.support import compile_text

import anyshape
from anyshape.dialects.dtypes import DType
from anyshape.lowering.cpu.register_tile import Tile, strip_function
from anyshape.lowering.llvm.kernels import KernelEmitter, emit_kernel
from anyshape.lowering.target import Target

TAILS = [
    *grid(m=range(1, 10), n=(1, 15, 16, 17, 33), k=(1, 3, 4, 7)),
    *grid(m=(0, 13), n=(0, 63, 64, 65, 130), k=(0, 511, 512, 513, 1030)),
    *grid(m=(1, 2, 3, 4), n=(64, 85, 1100), k=(0, 17, 530)),
    *grid(m=(257, 258, 259, 345, 700), n=[70], k=(5, 520)),
    *grid(m=(32, 291), n=(1, 2, 4, 5, 8), k=(0, 1, 7, 8, 21, 1027)),
]


def transposed(p, x):
    return p.op("transpose axes [1, 0]", np.transpose, x)


def weights(p, *shape, dtype=np.float32):
    return p.constant(small(np.random.default_rng(shape), shape, np.dtype(dtype)))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_operands_plain_and_transposed(dtype):
    p, outputs = Program(), []
    for flips_a, flips_b in [(False, False), (False, True), (True, False), (True, True)]:
        a = p.input(f"{dtype}[{'k, m' if flips_a else 'm, k'}]", small)
        b = p.input(f"{dtype}[{'n, k' if flips_b else 'k, n'}]", small)
        a, b = transposed(p, a) if flips_a else a, transposed(p, b) if flips_b else b
        outputs.append(p.op("matmul", np.matmul, a, b))
    p.check(outputs, TAILS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constant_weights(dtype):
    p, outputs = Program(), []
    for k, n in [(0, 5), (5, 0), (1, 1), (1, 9), (9, 1), (7, 16), (13, 37), (513, 65), (1100, 130)]:
        a = p.input(f"f{8 * np.dtype(dtype).itemsize}[m, {k}]", small)
        outputs.append(p.op("matmul", np.matmul, a, weights(p, k, n, dtype=dtype)))
    p.check(outputs, grid(m=(0, 1, 2, 3, 4, 5, 6, 7, 13, 259, 350)))


@pytest.mark.parametrize("guard", ["start", "end"])
def test_threads_share_the_depth_of_a_small_product(guard, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", guard)
    p = Program()
    a, b = p.input("f32[b, m, k]", small), p.input("f32[k, n]", small)
    product = p.op("add", np.add, p.op("matmul", np.matmul, a, b), p.input("f32[n]", small))
    head = p.op("matmul", np.matmul, p.input("f32[m, 5000]", small), weights(p, 5000, 21))
    sizes = grid(b=(0, 1, 3), m=(0, 1, 7, 50), n=(17, 130), k=(2047, 2048, 9001))
    p.check([product, head], [*sizes, {"b": 1, "m": 600, "n": 9, "k": 3000}])


def test_parts_of_the_depth_keep_what_is_not_finite(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    product = anyshape.function("f32[m, k]", "f32[n, k]")(lambda a, b: a @ b.T)
    rng = np.random.default_rng(0)
    for m, k, n in [(5, 2049, 17), (33, 4099, 65), (7, 8209, 129)]:
        a, b = (rng.integers(-3, 4, (rows, k)).astype(np.float32) for rows in (m, n))
        a[0, 0], a[0, -1], a[1, k // 2], b[-1, -1] = np.inf, -np.inf, np.nan, np.inf
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(product(a, b), np.einsum("ik,jk->ij", a, b))


def test_few_computed_rows_by_a_matrix_that_is_read_in_place(monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    p = Program()
    a, b = p.input("f32[m, 32]", small), p.input("f32[32, n]", small)
    outputs = [p.op("matmul", np.matmul, left, b) for left in (a, p.op("abs", np.abs, a))]
    p.check(outputs, grid(m=(1, 3), n=(64, 4500)))


def test_thin_products_of_fixed_sizes():
    p, outputs = Program(), []
    for m, k, n in [("m", 3, 3), ("m", 40, 2), ("m", 1030, 7), (64, 9, 4), (33, 0, 2)]:
        product = p.op("matmul", np.matmul, p.input(f"f32[{m}, {k}]", small), weights(p, k, n))
        outputs.append(p.op("add", np.add, product, weights(p, n)))
    batched = (p.input(f"f32[{shape}]", small) for shape in ("b, m, 11", "b, 11, 3"))
    p.check([*outputs, p.op("matmul", np.matmul, *batched)], grid(b=(0, 3), m=(0, 31, 32, 515)))


def test_matrix_products_on_sse2(sse2):
    test_operands_plain_and_transposed("f32")
    test_constant_weights(np.float32)
    test_thin_products_of_fixed_sizes()


def test_weights_transposed_shared_batched_and_on_the_left():
    p = Program()
    x, shared = p.input("f32[b, m, 21]", small), weights(p, 21, 21)
    matmul = partial(p.op, "matmul", np.matmul)
    outputs = [
        matmul(x, transposed(p, weights(p, 35, 21))),
        matmul(matmul(x, shared), shared),
        p.op("neg", np.negative, shared),
        matmul(p.input("f32[2, m, 21]", small), weights(p, 2, 21, 19)),
        matmul(p.input("f32[21]", small), shared),
        matmul(x, weights(p, 21)),
        matmul(shared, p.input("f32[21, m]", small)),
        matmul(shared, weights(p, 21, 3)),
    ]
    p.check(outputs, grid(b=(0, 1, 3), m=(0, 1, 7, 100)))


def test_epilogues():
    p = Program()
    a, b = p.input("f32[m, k]", small), p.input("f32[k, n]", small)
    bias, column, residual = (p.input(f"f32[{shape}]", small) for shape in ("n", "m, 1", "m, n"))
    product = partial(p.op, "matmul", np.matmul, a, b)
    square = product()
    outputs = [
        p.op("relu", lambda x: np.maximum(x, 0), p.op("add", np.add, product(), bias)),
        p.op("mul", np.multiply, p.op("sub", np.subtract, residual, product()), column),
        p.op("mul", np.multiply, square, p.op("abs", np.abs, square)),
        p.op("lt", np.less, product(), bias),
        p.op("cast", lambda x: x.astype(np.int64), product()),
        transposed(p, product()),
    ]
    p.check(outputs, TAILS)


def test_an_epilogue_checks_only_real_elements():
    p = Program()
    product = p.op("matmul", np.matmul, p.input("f32[m, 9]", small), weights(p, 9, 21))
    whole = p.op("cast", lambda x: x.astype(np.int32), product)
    ones = p.input("i32[m, 21]", lambda _, shape, dtype: np.ones(shape, dtype))
    p.check([p.op("div", np.floor_divide, whole, ones)], grid(m=(0, 1, 7)))


def product_of(element):
    """A model of `a`, `b` and `ids`, whose `element` is at `i` and `j`."""
    parameters = "%a: i64[m, k], %b: i64[k, n], %ids: i64[m]"
    return compile_text(
        f"""te.func @product({parameters}) -> i64[m, n] {{
          %y = te.compute (i, j) -> {element} : i64[m, n]
          te.return %y : i64[m, n]
        }}
        relax.func @main({parameters}) -> i64[m, n] {{
          %y = relax.call_dps @product(%a, %b, %ids) : (i64[m, k], i64[k, n], i64[m]) -> i64[m, n]
          relax.return %y : i64[m, n]
        }}""",
        threads=1,
    )


LOOKED_UP = "lookup(r = %ids[i] in m, %ids[r])"


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (
            f"sum(q in k, (%a[i, q] + {LOOKED_UP}) * %b[q, j])",
            lambda a, b, ids: (a + ids[ids, None]) @ b,
        ),
        ("sum(p in 3, sum(q in k, %a[i, q] * %b[q, j]))", lambda a, b, ids: 3 * a @ b),
        (
            "sum(p in 3, sum(q in 1, %a[i, q] * %b[q, j]))",
            lambda a, b, ids: 3 * a[:, :1] @ b[:1],
        ),
    ],
)
def test_an_inner_axis_may_have_the_name_of_an_outer_one(element, expected):
    """Inlining gives the same name to two axes, if the outer is not used under the inner."""
    random = np.random.default_rng(0)
    a, b, ids = (random.integers(0, 700, shape) for shape in [(700, 600), (600, 5), 700])
    np.testing.assert_array_equal(product_of(element)(a, b, ids), expected(a, b, ids))


def test_nan_and_infinity_stay_in_their_own_rows_and_columns():
    def spiked(random, shape, dtype):
        values = small(random, shape, dtype)
        values.flat[random.integers(values.size, size=2)] = np.nan, np.inf
        return values

    def plainly(a, b):
        return (a[:, :, None] * b).sum(1)

    p = Program()
    a, b = p.input("f32[m, 19]", spiked), p.input("f32[19, n]", spiked)
    outputs = [p.op("matmul", plainly, a, right) for right in (b, weights(p, 19, 21))]
    p.check(outputs, grid(m=(1, 7, 20), n=(1, 17, 70)))


def test_attention():
    p = Program()
    q, k, v = (p.input(f"f32[b, {length}, 3, 20]") for length in "stt")

    def heads(x, order):
        return p.op(f"transpose axes {order}", partial(np.transpose, axes=order), x)

    scores = p.op("matmul", np.matmul, heads(q, [0, 2, 1, 3]), heads(k, [0, 2, 3, 1]))
    weighted = p.op("tanh", np.tanh, p.op("add", np.add, scores, p.input("f32[b, 1, 1, t]")))
    mixed = heads(p.op("matmul", np.matmul, weighted, heads(v, [0, 2, 1, 3])), [0, 2, 1, 3])
    p.check([mixed], grid(b=(0, 1, 2), s=(0, 1, 13), t=(0, 1, 77)), 1e-4)


@pytest.mark.parametrize(
    ("cpu", "extra", "dtype", "instruction"),
    [
        ("x86-64", "", DType.i32, r"pmaddwd.*xmm"),
        ("x86-64-v3", "", DType.i32, r"vpmaddwd.*ymm"),
        ("x86-64-v4", ",+avx512vnni", DType.i32, r"vpdpwssd.*zmm"),
        ("x86-64-v4", "", DType.f32, r"vfmadd\w+ps.*zmm"),
        ("armv8-a", "", DType.i32, r"smlal.*\.4s"),
        ("armv8-a", "", DType.f32, r"fmla.*\.4s"),
    ],
)
def test_the_register_tile_uses_the_processors_instruction(cpu, extra, dtype, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = Target.named(cpu)
    tile, module = Tile.of(target, dtype, DType.i16), ir.Module()
    emit_kernel(module, strip_function("strip", tile), KernelEmitter)
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.feature_string + extra, opt=1
    )
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert len(re.findall(instruction, assembly)) >= tile.rows * (tile.rows + 1)


def test_a_thread_with_too_little_stack_gets_an_error():
    model = compile_text("""
        relax.func @main(%a: f64[n, n]) -> f64[n, n] {
          %y = relax.matmul %a, %a : (f64[n, n], f64[n, n]) -> f64[n, n]
          relax.return %y : f64[n, n]
        }""")
    usual = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(1) as small:
            error = small.submit(model, np.eye(600)).exception()
    finally:
        threading.stack_size(usual)
    assert isinstance(error, anyshape.InputError)
    assert "KiB of stack" in str(error)
    np.testing.assert_array_equal(model(np.eye(600)), np.eye(600))
