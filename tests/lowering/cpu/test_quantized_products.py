"""Products and gathers whose weights stay narrow, and `quantize=`."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.onnx_models import compare_onnx, network

import anyshape
from anyshape import ops, pipeline
from anyshape.dialects.dtypes import DType
from anyshape.lowering.llvm.module import _machine
from anyshape.lowering.target import Target
from anyshape.runtime.model import artifact_of

ROWS = 0, 1, 2, 3, 4, 5, 6, 13, 17, 101


def weight_bytes(model):
    return sum(array.nbytes for array in artifact_of(model).main.weights.values())


def byte_rows(rows, depth):
    """Each block's peak is 127 times a power of two, so rounding it to bytes changes nothing."""
    random = np.random.default_rng(rows)
    x = random.integers(-127, 128, (rows, depth)).astype(np.float32)
    x[:, ::32], x[-1:] = -127, 127
    return x * 2.0 ** random.integers(-9, -5, (rows, depth // 32 + 1)).repeat(32, 1)[
        :, :depth
    ].astype("f")


def n_bits(name, depth, columns, bits, block, accuracy, zeros=None):
    """Gives a MatMulNBits, its weights, and the matrix that they stand for."""
    random, blocks = np.random.default_rng([depth, bits]), -(-depth // block)
    codes = random.integers(0, 2**bits, (columns, blocks, block), np.uint8)
    codes[0] = 2**bits - 1
    scales = random.uniform(-1, 1, (columns, blocks)).astype(np.float32) / 2**bits

    def packed(x):
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % (8 // bits))])
        return sum(x[..., i :: 8 // bits] << i * bits for i in range(8 // bits))

    weights, points = (
        {f"b{name}": packed(codes), f"s{name}": scales},
        np.full_like(scales, 2 ** (bits - 1)),
    )
    if zeros:
        points = random.integers(0, 2**bits, scales.shape, np.uint8)
        points = points if zeros is int else points + np.float32(0.25)
        weights[f"z{name}"] = packed(points) if zeros is int else points
    matrix = ((codes - points[..., None].astype(float)) * scales[..., None]).reshape(columns, -1)
    attributes = (
        f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={accuracy}"
    )
    node = f"y{name} = ms.MatMulNBits<{attributes}>(x, {', '.join(weights)})"
    return node, weights, matrix[:, :depth].T


def check_formats(depth, formats):
    parts = [n_bits(i, depth, *format) for i, format in enumerate(formats)]
    weights = {name: array for _, each, _ in parts for name, array in each.items()}
    source = network(f"float[m, {depth}] x", "\n".join(node for node, _, _ in parts), **weights)
    model = anyshape.compile(source, threads=2)
    for rows in ROWS:
        x = byte_rows(rows, depth)
        for got, (node, _, matrix) in zip(model.run(None, {"x": x}), parts, strict=True):
            assert_agrees(got, (x @ matrix).astype(np.float32), 2e-5, f"{node} at {rows} rows")
    return model, sum(array.nbytes for array in weights.values())


@pytest.mark.parametrize("accuracy", [0, 4])
def test_blocks_stay_as_narrow_as_they_came(accuracy, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    # Four blocks, so that their zero points take more than one byte.
    model, stored = check_formats(256, [(144, 4, 64, accuracy, int), (80, 8, 32, accuracy)])
    # With 64-byte vectors, the last panel of each is half padding.
    padding = 96 / 80 if Target.host().vector_bytes == 64 else 1
    assert weight_bytes(model) < 1.02 * padding * stored


@pytest.mark.parametrize("accuracy", [0, 4])
def test_blocks_that_are_no_power_of_two_stay_narrow(accuracy, monkeypatch):
    """They are held as blocks of 8 and of 16, each with a copy of the scale and the zero point."""
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    model, stored = check_formats(120, [(64, 8, 24, accuracy), (64, 4, 48, accuracy, int)])
    assert weight_bytes(model) < 1.4 * stored


@pytest.mark.parametrize("accuracy", [0, 4])
def test_odd_sizes_and_block_tails(accuracy, monkeypatch):
    monkeypatch.setenv("ANYSHAPE_GUARD", "end")
    check_formats(77, [(67, 4, 16, accuracy), (61, 4, 256, accuracy, float)])


def test_without_byte_instructions(sse2):
    check_formats(96, [(50, 4, 32, 4, int), (50, 8, 64, 4)])


@pytest.mark.parametrize("byte", [DType.ui8, DType.i8])
def test_the_tiles_of_processors_that_sum_four_bytes(byte, monkeypatch):
    """Here their instruction is spelled out, unless this processor has it."""
    monkeypatch.setattr(Target, "byte_dot", byte)
    check_formats(96, [(50, 4, 32, 4), (50, 8, 32, 4, int)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("triple", "features", "instruction"),
    [
        ("x86_64-linux-gnu", "+avx,+avx2,+avxvnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "+avx,+avx512f,+avx512bw,+avx512vnni", "vpdpbusd"),
        ("x86_64-linux-gnu", "+avx,+avx512f,+avx512bw", "vpmaddubsw"),
        ("x86_64-linux-gnu", "+sse2,+ssse3", "pmaddubsw"),
        ("aarch64-linux-gnu", "+neon,+dotprod", "sdot"),
    ],
)
def test_other_processors_get_their_instruction(triple, features, instruction, monkeypatch):
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = Target(triple, "x86-64" if triple.startswith("x86") else "generic", features)
    monkeypatch.setattr(Target, "host", lambda: target)
    node, weights, _ = n_bits(0, 96, 50, 4, 32, 4)
    blocked = network("float[m, 96] x", node, **weights)
    whole = network("uint8[m, 64] a", "y = MatMulInteger(a, w)", w=np.ones((64, 64), np.int8))
    for module in map(anyshape.lower, (blocked, whole)):
        text = pipeline.backend_of(module).llvm_ir(module)
        assert instruction in _machine(target).emit_assembly(llvm.parse_assembly(text))


def test_onnx_s_other_narrow_weights():
    random = np.random.default_rng(0)
    weights = {
        "w": random.integers(-128, 128, (80, 96), np.int8),
        "zero": random.integers(-128, 128, 96, np.int8),
        "scale": random.uniform(0, 0.01, 96).astype(np.float32),
        "table": random.integers(0, 256, (300, 40), np.uint8),
        "step": np.float32(0.5),
        "nibbles": random.integers(0, 256, 80 * 128 // 2, np.uint8),
        "peaks": random.uniform(0, 1, 80 * 128 // 16).astype(np.float32),
        "bytes": random.integers(-128, 128, (80, 96), np.int8),
    }
    body = """
      wide = DequantizeLinear(w, scale, zero)  y0 = MatMul(x, wide)
      rows = DequantizeLinear(table, step)  y1 = Gather(rows, i)
      y2 = ms.MatMulBnb4<K=80, N=128, block_size=16, quant_type=1>(x, nibbles, peaks)
      y3 = MatMulInteger(q, bytes, , zero)
    """
    source = network(
        "float[m, 80] x, int64[m] i, uint8[m, 80] q", body.replace(", ,", ', "",'), **weights
    )
    # ONNX Runtime's own sums of two bytes saturate beyond these activations.
    feeds = [
        {
            "x": byte_rows(m, 80),
            "i": random.integers(-300, 300, m),
            "q": random.integers(0, 128, (m, 80), np.uint8),
        }
        for m in (1, 3, 40)
    ]
    model = compare_onnx(source, feeds, 2e-5)
    assert weight_bytes(model) < 1.05 * sum(array.nbytes for array in weights.values())


def tied(table):
    @anyshape.function("i64[n]", f"f32[m, {table.shape[1]}]")
    def model(ids, x):
        weights = ops.asarray(table)
        return ops.astype(weights[ids], "f32"), x @ ops.astype(weights, "f32").T

    return model


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_tied_embedding_is_held_once(dtype):
    table = np.random.default_rng(0).standard_normal((160, 64)).astype(dtype)
    model, ids, x = anyshape.compile(tied(table)), np.array([159, 0, -2]), byte_rows(3, 64)
    rows, logits = model(ids, x)
    assert_agrees(rows, table[ids].astype(np.float32))
    assert_agrees(logits, x @ table.astype(np.float32).T, 1e-5)
    assert weight_bytes(model) == table.nbytes
    with pytest.raises(anyshape.InputError, match="index 160 is out of range"):
        model(np.array([160]), x)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_tie_reaches_into_a_loop(quantize):
    body = """
      y0 = Loop(steps, "", x) <body = step (int64 n, bool go, h) => (bool on, next) {
        on = Identity(go)  next = MatMul(h, w)
      }>
      y1 = Gather(w, i)
    """
    source = network("float[m, 64] x, int64[k] i, int64 steps", body, w=(64, 64))
    model, x = anyshape.compile(source, quantize=quantize), byte_rows(3, 64)
    product, table = model(x, np.arange(64), np.array(1))
    assert_agrees(table, onnx.numpy_helper.to_array(source.graph.initializer[0]), 0.02)
    assert_agrees(product, x @ table, 1e-5)
    assert weight_bytes(model) < 64 * 64 * (1.1 if quantize else 4.1)


def test_a_tied_embedding_of_genai_is_held_once():
    node, weights, matrix = n_bits(0, 64, 160, 4, 32, 4)
    gather = "ms.GatherBlockQuantized<block_size=32>(flat, i, s0)"
    body = f"{node} flat = Reshape(b0, [160, 32]) y1 = {gather}"
    model = anyshape.compile(network("float[m, 64] x, int64[n] i", body, **weights))
    assert_agrees(model(byte_rows(1, 64), np.array([7, 159]))[1], matrix.T[[7, 159]].astype("f"))
    assert weight_bytes(model) == sum(array.nbytes for array in weights.values())


@pytest.mark.parametrize("quantize", ["int4", "int8"])
def test_quantize_beats_rounding_at_the_peak(quantize):
    table = np.random.default_rng(0).standard_normal((160, 96)).astype(np.float32)
    table[3], table[4], table[5] = 0, table[4] * 1e-30, table[5] * 1e30
    product = anyshape.function("f32[m, 96]")(lambda x: x @ table.T)
    model, x = anyshape.compile(product, quantize=quantize), byte_rows(7, 96)
    rounded, size = model(np.eye(96, dtype="f")).T, np.abs(table).max(1) + (table == 0).all(1)
    assert_agrees(model(x) / size, x @ (rounded.T / size), 1e-4)
    assert not rounded[3].any()

    most = 8 if quantize == "int4" else 2 ** (Target.host().fast_byte_bits - 1)
    blocks = (table / size[:, None]).reshape(-1, 32)
    step = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -most + 1e-30
    plain = np.clip(np.round(blocks / step), -most, most - 1) * step
    ours, usual = (
        np.square((x.reshape(-1, 32) - blocks) * blocks).sum()
        for x in (rounded / size[:, None], plain)
    )
    assert ours < 0.9 * usual
    assert weight_bytes(model) == table.size * (int(quantize[3]) + 0.5) / 8


def test_a_tied_embedding_keeps_a_byte_for_each_weight():
    table = np.random.default_rng(0).standard_normal((160, 96)).astype(np.float32)
    model, x = anyshape.compile(tied(table), quantize="int4"), byte_rows(7, 96)
    rounded, logits = model(np.arange(160), x)
    assert np.abs(rounded - table).max() < np.abs(table).max() / 60
    assert_agrees(logits, x @ rounded.T, 1e-4)
    assert weight_bytes(model) == table.size * 8.5 / 8


def test_quantize_takes_batches_vectors_and_tails_and_leaves_the_rest():
    body = """
      y0 = MatMul(x, stacked)  first = Slice(x, [0], [1])  one = Reshape(first, [70])
      y1 = MatMul(rows, one)  y2 = MatMul(x, small)
    """
    source = network("float[m, 70] x", body, stacked=(2, 70, 45), rows=(99, 70), small=(70, 8))
    exact, rounded = (anyshape.compile(source, quantize=x) for x in (None, "int8"))
    x = np.random.default_rng(0).standard_normal((9, 70), np.float32)
    errors = [
        np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(rounded(x), exact(x), strict=True)
    ]
    assert all(1e-3 < error < 0.02 for error in errors[:2]) and errors[2] == 0
    x[2, 40] = np.nan
    assert np.isnan(rounded(x)[0]).all(2).tolist() == [[row == 2 for row in range(9)]] * 2
    assert np.isnan(rounded(x)[0]).sum() == 2 * 45


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "q4"}, 'quantize is "int8", "int4" or None'),
        ({"quantize": "int4", "target": "cuda"}, "option of the target 'cpu'"),
    ],
)
def test_a_bad_quantize_is_refused(options, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(onnx.ModelProto(), **options)
