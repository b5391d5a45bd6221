"""linalg's generic and named ops against NumPy, and the kernels that they get."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from tests.helpers.differential import assert_agrees
from tests.helpers.support import kernel_calls, refused

import anyshape
from anyshape.analysis.attention import find_attention
from anyshape.frontend.upstream.named_ops import NAMED_OPS

CASES = Path(__file__).parents[2] / "cases" / "linalg"
TYPES = {"float32": "f32", "int8": "i8", "int32": "i32", "bool": "i1"}


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def check(got, want):
    for actual, expected in zip(got, want, strict=True):
        assert actual.shape == np.shape(expected)
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def check_runs(model, name):
    def array(spec):
        return np.array(spec["data"], spec["dtype"]).reshape(spec["shape"])

    for run in json.loads((CASES / f"{name}.json").read_text())["runs"]:
        feeds = {name: array(spec) for name, spec in run["inputs"].items()}
        if "error" in run:
            refused(model, *feeds.values(), saying=[])
            continue
        for got, spec in zip(model.run(None, feeds), run["outputs"], strict=True):
            assert_agrees(got, array(spec), 1e-5)


@pytest.mark.parametrize("name", ["classifier", "encoder"])
def test_what_torch_mlir_writes(compiled, name):
    check_runs(compiled((CASES / f"{name}.mlir").read_text()), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classifier", "encoder"])
def test_what_torch_mlir_writes_on_a_gpu(gpu, name):
    check_runs(anyshape.compile(CASES / f"{name}.mlir", "cuda"), name)


def test_attention_fuses_through_merged_axes():
    outputs = [kernel.tensors()[1][0] for kernel in kernel_calls(CASES / "encoder.mlir")]
    # The embedding, the three projections, attention, its projection, and the layer norm.
    assert [find_attention(output) is not None for output in outputs] == [0, 0, 1, 0, 0]


def named_ops(compiled, cases):
    """Runs each `(op, inputs, output)` in one function, whose sizes are all dynamic."""
    parameters, lines, results = [], [], []

    def listed(arrays):
        names = [f"%x{len(parameters) + i}" for i in range(len(arrays))]
        scalars = [TYPES[x.dtype.name] for x in arrays]
        types = [
            t if np.isscalar(x) else f"tensor<{'?x' * x.ndim}{t}>"
            for x, t in zip(arrays, scalars, strict=True)
        ]
        parameters.extend(map("{}: {}".format, names, types))
        return f"{', '.join(names)} : {', '.join(types)}", types[-1]

    for number, (op, inputs, output) in enumerate(cases):
        (ins, _), (outs, type) = listed(inputs), listed([output])
        head, _, tail = op.partition(" ... ")
        lines.append(f"%r{number} = linalg.{head} ins({ins}) outs({outs}) {tail or f'-> {type}'}")
        results.append(type)
    names, types = ", ".join(f"%r{i}" for i in range(len(cases))), ", ".join(results)
    body = "\n".join([*lines, f"return {names} : {types}"])
    model = compiled(f"func.func @main({', '.join(parameters)}) -> ({types}) {{\n{body}\n}}")
    return model(*(x for _, inputs, output in cases for x in (*inputs, output)))


def test_named_ops(compiled):
    a, b, c, x, row = normal(5, 3), normal(3, 4), normal(5, 4), normal(2, 4, 7, 6), normal(3)
    small = (normal(5, 3) * 40).astype(np.int8), (normal(3, 4) * 40).astype(np.int8)
    sums, wide = np.ones((5, 4), np.int32), [item.astype(int) for item in small]
    steps = "{strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>}"
    windows = sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, :, :, ::2]
    grouped, w, y = windows.reshape(2, 2, 2, 3, 4, 3, 2), normal(2, 3, 2, 3, 2), normal(2, 4, 3, 4)
    transposed = "indexing_maps = [{}]".format(
        ", ".join(f"affine_map<(m, n, k) -> ({axes})>" for axes in ("k, m", "k, n", "m, n"))
    )
    cases = [
        ("matmul", [a, b], c, c + a @ b),
        (f"matmul {transposed}", [a.T, b], c, c + a @ b),
        (
            "matmul {cast = #linalg.type_fn<cast_unsigned>}",
            small,
            sums,
            1 + (wide[0] % 256) @ (wide[1] % 256),
        ),
        (
            "quantized_matmul",
            [*small, np.int32(3), np.int32(-2)],
            sums,
            1 + (wide[0] - 3) @ (wide[1] + 2),
        ),
        ("dot", [row, row], np.array(2, np.float32), 2 + row @ row),
        (
            f"depthwise_conv_2d_nchw_chw {steps}",
            [x, normal(4, 3, 2)],
            y,
            y + np.einsum("nchwij,cij->nchw", windows, normal(4, 3, 2)),
        ),
        (
            f"conv_2d_ngchw_gfchw {steps}",
            [x.reshape(2, 2, 2, 7, 6), w],
            np.zeros((2, 2, 3, 3, 4), np.float32),
            np.einsum("ngchwij,gfcij->ngfhw", grouped, w),
        ),
        (f"pooling_nchw_max {steps}", [x, normal(3, 2)], y, np.maximum(y, windows.max((4, 5)))),
        ("select", [a > 0, a, -a], a, abs(a)),
        ("elementwise kind=#linalg.elementwise_kind<max_signed>", [a, -a], a, abs(a)),
        ("softmax dimension(0)", [a], a, np.exp(a) / np.exp(a).sum(0)),
        ("map { arith.subf } ...  ", [a, a * 3], a, a * -2),
        ("reduce { arith.mulf } ... dimensions = [0]", [a], row, row * a.prod(0)),
        ("broadcast ... dimensions = [0]", [row], a, np.broadcast_to(row, (5, 3))),
        (
            "transpose ... permutation = [1, 2, 3, 0]",
            [x],
            normal(4, 7, 6, 2),
            x.transpose(1, 2, 3, 0),
        ),
    ]
    check(named_ops(compiled, [case[:3] for case in cases]), [case[3] for case in cases])


@pytest.mark.slow
def test_the_table_of_maps_is_upstreams(compiled):
    """Runs each op of the table against its own maps. In the generalised form mlir-opt has them."""
    extents = dict(zip("abcdfghkmnwz", [2, 3, 3, 2, 4, 2, 3, 5, 2, 3, 4, 2], strict=True))
    cases, expected = [], []
    for name, kind in NAMED_OPS.items():
        if kind.maps is None or ",," in kind.maps:
            continue
        first, second, output = kind.maps.replace("->", ",").split(",")
        spatial = [letter for letter in "dhw" if kind.slides and letter in output]
        x = (normal(*(extents[i] + (i in spatial) for i in first)) * 9).astype(np.int32)
        w = (normal(*(2 if i in spatial else extents[i] for i in second)) * 9).astype(np.int32)
        y, taps = np.ones([extents[i] for i in output], np.int32), "".join(spatial).upper()
        windows = sliding_window_view(x, [2] * len(spatial), [first.index(i) for i in spatial])
        cases.append((name, [x, w], y))
        if kind.body == "contract":
            second = "".join(i.upper() if i in spatial else i for i in second)
            expected.append(1 + np.einsum(f"{first}{taps},{second}->{output}", windows, w))
        else:
            windows = windows.astype(np.uint32 if "unsigned" in name else np.int32)
            reduced = getattr(windows, kind.body[:3])(tuple(range(-len(taps), 0)), initial=1)
            expected.append(reduced.astype(np.int32))
    check(named_ops(compiled, cases), expected)


GENERICS = """
#rows = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#reduce = {indexing_maps = [#rows, #row], iterator_types = ["parallel", "reduction"]}
!matrix = tensor<?x?xf32>
!vector = tensor<?xf32>
func.func @main(%x: !matrix, %start: !vector)
    -> (!vector, tensor<?xi32>, !vector, !vector, !vector, !vector, !matrix, !vector) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %none = arith.constant -1 : i32
  %n = tensor.dim %x, %c0 : !matrix
  %m = tensor.dim %x, %c1 : !matrix
  %nowhere = tensor.splat %none[%n] : tensor<?xi32>
  %best:2 = linalg.generic {indexing_maps = [#rows, #row, #row],
                            iterator_types = ["parallel", "reduction"]}
      ins(%x : !matrix) outs(%start, %nowhere : !vector, tensor<?xi32>) {
  ^bb0(%v: f32, %peak: f32, %place: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %wins = arith.cmpf ogt, %v, %peak : f32
    %0 = arith.select %wins, %v, %peak : f32
    %1 = arith.select %wins, %here, %place : i32
    linalg.yield %0, %1 : f32, i32
  } -> (!vector, tensor<?xi32>)
  %numbers = linalg.reduce ins(%x : !matrix) outs(%start : !vector) dimensions = [1]
    (%v: f32, %so_far: f32) {
      %0 = arith.minnumf %v, %so_far : f32
      linalg.yield %0 : f32
    }
  %less = linalg.generic #reduce ins(%x : !matrix) outs(%start : !vector) {
  ^bb0(%v: f32, %so_far: f32):
    %0 = arith.subf %so_far, %v : f32
    %1 = arith.subf %0, %v : f32
    linalg.yield %1 : f32
  } -> !vector
  %horner = linalg.generic #reduce ins(%x : !matrix) outs(%start : !vector) {
  ^bb0(%v: f32, %so_far: f32):
    %0 = arith.addf %so_far, %so_far : f32
    %1 = arith.addf %0, %v : f32
    linalg.yield %1 : f32
  } -> !vector
  %last = linalg.generic #reduce ins(%x : !matrix) outs(%start : !vector) {
  ^bb0(%v: f32, %so_far: f32):
    linalg.yield %v : f32
  } -> !vector
  %prefixes = linalg.generic {indexing_maps = [#rows], iterator_types = ["parallel", "parallel"]}
      outs(%x : !matrix) {
  ^bb0(%own: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %total = scf.for %k = %c0 to %j step %c1 iter_args(%so_far = %own) -> f32 {
      %v = tensor.extract %x[%i, %k] : !matrix
      %0 = arith.addf %so_far, %v : f32
      scf.yield %0 : f32
    }
    linalg.yield %total : f32
  } -> !matrix
  %length = arith.addi %n, %m : index
  %zero = arith.constant 0.0 : f32
  %zeros = tensor.splat %zero[%length] : !vector
  %diagonals = linalg.generic
      {indexing_maps = [#rows, affine_map<(i, j) -> (i + j)>],
       iterator_types = ["reduction", "reduction"]}
      ins(%x : !matrix) outs(%zeros : !vector) {
  ^bb0(%v: f32, %so_far: f32):
    %0 = arith.addf %so_far, %v : f32
    linalg.yield %0 : f32
  } -> !vector
  return %best#0, %best#1, %numbers, %less, %horner, %last, %prefixes, %diagonals
      : !vector, tensor<?xi32>, !vector, !vector, !vector, !vector, !matrix, !vector
}"""


def test_generics_accumulate_as_their_loops_would(compiled):
    model = compiled(GENERICS)
    for n, m in [(4, 6), (3, 0), (0, 2), (1, 1)]:
        x, start = normal(n, m), normal(n)
        if n == 4:
            x[0, 2] = x[1] = start[1] = start[2] = np.nan
        peak, place, horner = start.copy(), np.full(n, -1), start.copy()
        diagonals = np.zeros(n + m)
        for i, j in np.ndindex(n, m):
            if x[i, j] > peak[i]:
                peak[i], place[i] = x[i, j], j
            horner[i] = 2 * horner[i] + x[i, j]
            diagonals[i + j] += x[i, j]
        joined = np.column_stack([start, x])
        sums = [np.fmin.reduce(joined, 1), start - 2 * x.sum(1), horner, joined[:, -1]]
        check(model(x, start), [peak, place, *sums, x.cumsum(1), diagonals])
    refused(model, normal(2, 3), normal(3), saying="has shape [3]")


def test_reads_are_checked_only_where_they_happen(compiled):
    model = compiled("""
    #each = affine_map<(i) -> (i)>
    !vector = tensor<?xf32>
    func.func @main(%table: !vector, %ids: tensor<?xi32>, %y: !vector) -> (!vector, !vector) {
      %c1 = arith.constant 1 : index
      %masked = arith.constant -1 : i32
      %banned = arith.constant 2 : i32
      %r:2 = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
          ins(%ids : tensor<?xi32>) outs(%y, %y : !vector, !vector) {
      ^bb0(%id: i32, %old: f32, %same: f32):
        %allowed = arith.cmpi ne, %id, %banned : i32
        cf.assert %allowed, "2 is banned"
        %is_masked = arith.cmpi eq, %id, %masked : i32
        %v = scf.if %is_masked -> f32 {
          scf.yield %old : f32
        } else {
          %at = arith.index_cast %id : i32 to index
          %0 = tensor.extract %table[%at] : !vector
          scf.yield %0 : f32
        }
        %i = linalg.index 0 : index
        %next = arith.addi %i, %c1 : index
        %w = tensor.extract %table[%next] : !vector
        linalg.yield %v, %w : f32, f32
      } -> (!vector, !vector)
      return %r#0, %r#1 : !vector, !vector
    }""")
    table, y = normal(4), normal(3)
    check(model(table, np.int32([3, -1, 0]), y), [[table[3], y[1], table[0]], table[1:]])
    check(model(table[:0], np.int32([]), y[:0]), [[], []])
    refused(model, table, np.int32([0, 2, 0]), y, saying="2 is banned")
    refused(model, table, np.int32([0, 4, 0]), y, saying="4")
    refused(model, table, np.int32([0, -2, 0]), y, saying="-2")
    refused(model, table[:3], np.int32([0, 0, 0]), y, saying="out of range")


def test_a_long_body_is_split_into_stages(compiled):
    steps = "\n".join(f"%{i + 1} = arith.addf %{i}, %v : f32" for i in range(150))
    model = compiled(f"""
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {{
      %y = linalg.map ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) (%v: f32) {{
        %0 = arith.negf %v : f32
        {steps}
        linalg.yield %150 : f32
      }}
      return %y : tensor<?xf32>
    }}""")
    check([model(normal(5))], [normal(5) * 149])
