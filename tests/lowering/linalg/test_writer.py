"""What `-t linalg` prints gives the same results elsewhere as the program does here."""

import runpy
import tracemalloc

import numpy as np
import pytest
from tests.helpers.differential import assert_agrees, floats
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import EXAMPLES, expand_types, parse
from tests.helpers.text_programs import PROGRAMS
from tests.helpers.upstream import (
    RUNNERS,
    Iree,
    ReadBack,
    linalg_text,
    needs_mlir_opt,
    verify_upstream,
)

import anyshape
from anyshape import ops, te
from anyshape.tools import opt

under_each = pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)


def check(runner, source, runs, tolerance=0, refused=()):
    """`refused` pairs arguments with a part of the error that they must give."""
    ours, theirs = anyshape.compile(source, threads=1), runner(linalg_text(source))
    for arguments in runs:
        wanted = ours(*arguments)
        wanted = wanted if isinstance(wanted, tuple) else (wanted,)
        for position, (got, want) in enumerate(zip(theirs(*arguments), wanted, strict=True)):
            assert_agrees(got, want, tolerance, f"result {position}")
    for arguments, saying in refused:
        with pytest.raises(anyshape.InputError):
            ours(*arguments)
        with pytest.raises(runner.ERROR, match=saying):
            theirs(*arguments)


def example(name):
    file, _, function = name.partition(":")
    return runpy.run_path(str(EXAMPLES / file))[function].module if function else EXAMPLES / file


def shaped(*runs):
    return [[floats(*shape) for shape in run] for run in runs]


EXAMPLE_RUNS = {
    "tile.mlir": shaped([(2, 3)], [(0, 4)], [(3, 0)]),
    "attention.mlir": shaped([(2, 3, 8), (2, 5, 8), (2, 5, 8)], [(1, 1, 1)] * 3),
    "collatz.mlir": [[np.array(6)], [np.array(1)]],
    "positions.onnxtxt": shaped([(2, 3)], [(1, 5)], [(2, 0)]),
    "tile.py:tile": shaped([(3, 1)]),
    "matmul_relu.py:matmul_relu": shaped([(3, 5), (5, 7)], [(2, 0), (0, 3)]),
    "rms_norm.py:rms_norm": shaped([(3, 5), (5,)]),
    "stencil.py:laplacian": shaped([(3, 4)], [(1, 1)], [(0, 2)]),
    "causal_attention.py:attend": shaped(
        [(2, 3, 4)] * 3 + [(2, 5, 4)] * 2, [(2, 3, 4)] * 3 + [(2, 0, 4)] * 2
    ),
}


@under_each
@pytest.mark.parametrize("name", EXAMPLE_RUNS)
def test_the_examples(name, runner):
    check(runner, example(name), EXAMPLE_RUNS[name], 1e-5)


def kernel(parameters, *stages):
    """A program with a result of `n` elements for each stage, which is a type and a body."""
    types = ", ".join(f"{dtype}[n]" for dtype, _ in stages)
    names = ", ".join(f"%y{i}" for i in range(len(stages)))
    lines = [f"%y{i} = te.compute (i) -> {body} : {t}[n]" for i, (t, body) in enumerate(stages)]
    declared = ", ".join(f"%{name}: {type}" for name, type in parameters.items())
    arguments, taken = ", ".join(f"%{name}" for name in parameters), ", ".join(parameters.values())
    return parse(f"""
    te.func @f({declared}) -> ({types}) {{ {" ".join(lines)} te.return {names} : {types} }}
    relax.func @main({declared}) -> ({types}) {{
      {names} = relax.call_dps @f({arguments}) : ({taken}) -> ({types})
      relax.return {names} : {types}
    }}""")


INTEGERS = kernel(
    {"a": "i32[n]", "b": "i32[n]", "u": "ui8[n]", "v": "ui8[n]"},
    *(("i32", f"{name}(%a[i], %b[i])") for name in ("div", "rem", "shl", "shr")),
    *(("ui8", f"{name}(%u[i], %v[i])") for name in ("div", "rem", "shr", "maximum")),
    ("i32", "abs(%a[i]) + %a[i] / -1 + i32(not(%u[i])) + i32(i8(%u[i]))"),
    ("i1", "xor(lt(%u[i], %v[i]), i1(%a[i]))"),
    ("f32", "f32(%u[i]) + f32(lt(%a[i], 0))"),
)


@under_each
def test_integers(runner):
    a, b = np.int32([7, -7, 7, -7, -(2**31), 0]), np.int32([2, 2, -2, -2, -1, 33])
    u, v = np.uint8([255, 200, 3, 128, 0, 129]), np.uint8([2, 255, 200, 9, 1, 128])
    by_zero = [([a, b * 0, u, v], "by zero"), ([a, b, u, u], "by zero")]
    check(runner, INTEGERS, [[a, b, u, v], [x[:0] for x in (a, b, u, v)]], refused=by_zero)


FLOATS = kernel(
    {"x": "f32[n]", "y": "f32[n]"},
    *((dtype, f"{dtype}(%x[i])") for dtype in ("i8", "ui8", "i32", "ui32", "i64", "i1", "f16")),
    *(("f32", f"{name}(%x[i], %y[i])") for name in ("maximum", "minimum")),
    ("f32", "round(%x[i])"),
    ("f32", "max(k in i + 1, %y[k])"),
    ("f16", "f16(%x[i]) * f16(%y[i])"),
    ("f16", "f16(%x[i]) * f16(%x[i]) - f16(%x[i])"),
    ("i1", "ne(%x[i], %y[i])"),
)


@under_each
def test_floats(runner):
    x = np.float32([np.nan, np.inf, -np.inf, 2.5, -3.5, -0.9, 255.9, 2**31, -3e19, 127.5, 1.00391])
    check(runner, FLOATS, [[x, x[::-1].copy()]])


READS = kernel(
    {"ids": "i64[n]", "table": "f32[m]"},
    ("f32", "lookup(k = %ids[i] in m, %table[k])"),
    ("f32", "when(i + 1 <= m, %table[i], -1.0)"),
    ("f32", "when(i mod 2 == 1, lookup(k = %ids[i] + 1 in m, %table[k]), 0.5)"),
    ("f32", "sum(k in m, %table[m - 1 - k]) / f32(index(n))"),
)


@under_each
def test_reads_that_are_guarded_or_checked(runner):
    table = np.float32([10, 20, 30])
    runs = [[np.array([2, -3, 2, 1, -1]), table], [np.zeros(0, np.int64), table[:0]]]
    wrong = [[np.array(ids), table] for ids in ([3], [-4], [0, 2], [2**40])]
    refused = [(run, "out of range") for run in (*wrong, [np.array([0]), table[:0]])]
    check(runner, READS, runs, refused=refused)


SIZES = """
relax.func @main(%x: f32[2 * n + 1], %y: f32[n], %to: i64[2]) -> (f32[?, ?], f32[?]) where n <= 6 {
  %shape = relax.call_packed "vm.builtin.tensor_to_shape"(%to) : (i64[2]) -> !relax.shape<[?, ?]>
  %named = relax.match_shape %shape : !relax.shape<[?, ?]> -> !relax.shape<[a, b]>
  %grid = relax.reshape %y to [a, b] : (f32[n]) -> f32[a, b]
  %odd = relax.slice %x axes [0] from [1] to [2 * n] by [2] : (f32[2 * n + 1]) -> f32[?]
  relax.return %grid, %odd : f32[a, b], f32[?]
}"""


@under_each
def test_sizes_that_are_solved_for_or_read_from_values(runner):
    def run(x, y, *to):
        return [floats(x), floats(y), np.array(to)]

    refused = [
        (run(12, 6, 2, 3), "does not have the shape"),
        (run(17, 8, 2, 4), "break n <= 6"),
        (run(13, 6, 2, 2), "cannot reshape"),
        (run(13, 6, -2, -3), "negative size"),
    ]
    check(runner, parse(SIZES), [run(13, 6, 2, 3), run(1, 0, 0, 5)], refused=refused)


@under_each
def test_branches_loops_calls_and_cells(runner):
    runs = [[floats(n), np.array(go)] for n in (0, 3) for go in (False, True)]
    check(runner, parse(PROGRAMS["control_flow"]), runs, 1e-6)


@pytest.mark.slow
@under_each
def test_windows(runner):
    model = onnx_model(
        "float[n, 4, h, w] x, float[6, 4, 3, 2] f, float[4, 2, 3, 3] g",
        """
        y0 = Conv<pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]>(x, f)
        y1 = Conv<pads = [1, 1, 1, 1], group = 2>(x, g)
        y2 = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(x)
        y3 = AveragePool<kernel_shape = [2, 2], pads = [1, 1, 0, 0]>(x)
        """,
    )
    filters = [(6, 4, 3, 2), (4, 2, 3, 3)]
    check(runner, model, shaped([(2, 4, 7, 6), *filters], [(1, 4, 1, 2), *filters]), 1e-5)


@pytest.mark.slow
@under_each
def test_serial_programs(runner):
    model = onnx_model(
        "float[2, 3] x, float[n] v",
        """
        y0 = CumSum(x, #1)
        y1, y2 = TopK(x, [2])
        y3 = CumSum<reverse = 1>(v, #0)
        """,
    )
    check(runner, model, shaped([(2, 3), (4,)]), 1e-6)


@pytest.mark.parametrize("runner", [pytest.param(Iree, marks=pytest.mark.slow), ReadBack])
def test_constants_keep_their_bits(runner):
    random = np.random.default_rng(0)
    arrays = [
        np.uint32([0x7FC00001, 0xFFC00000, 0x7F800000]).view(np.float32),
        np.float32([0.0, -0.0]),
        np.float32([-np.inf, 1e-45, 0.1, 16777216]),
        np.float16([6e-8, -np.inf, 0.1]),
        np.uint8([0, 128, 255]),
        np.array([True, False, True]),
        random.random(150) < 0.5,
        random.standard_normal(100),
    ]

    @anyshape.function("i64[n]")
    def pick(at: te.Tensor):
        return tuple(ops.take(ops.asarray(array), at % len(array), axis=0) for array in arrays)

    at = np.arange(150)
    for got, array in zip(runner(linalg_text(pick.module))(at), arrays, strict=True):
        assert (got.dtype, got.tobytes()) == (array.dtype, array[at % len(array)].tobytes())


@needs_mlir_opt
def test_mlir_opt_verifies_it():
    serial = onnx_model(
        "float16[n, m] x, int64[n, m] at",
        "y0 = NonZero(x) y1 = Unique(at) y2 = ScatterElements(x, at, x) y3 = Mod<fmod = 1>(x, x)",
    )
    named = ("control_flow", "tuples", "beyond_ascii", "special_constants")
    sources = [*map(example, EXAMPLE_RUNS), *(parse(PROGRAMS[name]) for name in named)]
    for source in (*sources, INTEGERS, FLOATS, READS, parse(SIZES), serial):
        verify_upstream(linalg_text(source))


def test_the_text_of_the_weights_is_never_in_memory(tmp_path):
    size, count = 1 << 22, 8
    (tmp_path / "weights.bin").write_bytes(bytes(size * count))
    types = ", ".join([f"i8[{size}]"] * count)
    constants = (
        f'%w{i} = relax.constant file<"weights.bin", {i * size}, {size}> : i8[{size}]'
        for i in range(count)
    )
    returned = f"relax.return {', '.join(f'%w{i}' for i in range(count))} : {types}"
    text = f"relax.func @main() -> ({types}) {{ {' '.join(constants)} {returned} }}"
    (source := tmp_path / "model.mlir").write_text(expand_types(text))
    tracemalloc.start()
    try:
        assert opt.main([str(source), "-t", "linalg", "-o", str(tmp_path / "out.mlir")]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size * count < (tmp_path / "out.mlir").stat().st_size / 2
