"""Weights of a few bits, and ONNX Runtime's quantised ops, against ONNX Runtime."""

import pickle
import shutil

import numpy as np
import onnx
import onnx.reference
import pytest
from tests.helpers.differential import assert_agrees, ordinary
from tests.helpers.onnx_models import check_onnx, compare_onnx, feeds_for, network, reference

import anyshape

ROWS = [{"n": n} for n in (0, 1, 7)]
F32 = np.float32
INT4, UINT4 = onnx.TensorProto.INT4, onnx.TensorProto.UINT4


def codes(*shape, dtype=np.uint8, seed=0):
    return ordinary(np.random.default_rng([seed, *shape]), shape, np.dtype(dtype))


def scales(*shape, size=0.02):
    return np.random.default_rng(shape).uniform(size / 2, size, shape).astype(F32)


def sub_bytes(name, type, *shape, raw=True):
    """A tensor of random bits."""
    bits = int(onnx.TensorProto.DataType.Name(type)[-1])
    data = codes(-(-int(np.prod(shape)) * bits // 8), seed=type)
    stored = {"raw_data": data.tobytes()} if raw else {"int32_data": data.tolist()}
    return onnx.TensorProto(name=name, data_type=type, dims=shape, **stored)


def model_of(inputs, body, *tensors, opset=21, **weights):
    model = network(inputs, body, **weights)
    model.graph.initializer.extend(tensors)
    model.ir_version, model.opset_import[0].version = 10, opset
    return model


def refusal(model):
    with pytest.raises(anyshape.CompileError) as error:
        anyshape.compile(model)
    return str(error.value)


def check_integers(model, runs, equivalent=None):
    """ONNX Runtime orders its float operations otherwise, which moves a rare result by one."""
    compiled, oracle = anyshape.compile(model, threads=2), reference(equivalent or model)
    errors = {output.name: [] for output in model.graph.output}
    for feeds in (feeds_for(model, sizes) for sizes in runs):
        results = compiled.run(None, feeds), oracle.run(None, feeds)
        for name, got, want in zip(errors, *results, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), name
            errors[name] += np.abs(got.astype(int) - want).ravel().tolist()
    for name, found in errors.items():
        assert max(found) <= 1, name
        assert np.mean(found) < 0.02, name


def blocked_weights():
    """Rows of odd length share a byte. The last block along each axis is short."""
    body = """
        a = DequantizeLinear<axis = 0, block_size = 16>(w, s, z) y0 = MatMul(x, a)
        y1 = DequantizeLinear<axis = -1, block_size = 4>(u, us) y2 = DequantizeLinear(u, one, uz)
        t = Transpose(u) same = Identity(t) y3 = DequantizeLinear<axis = 0>(same, ts)
        y4 = Cast<to = 1>(w) y5 = Shape(u)"""
    tensors = sub_bytes("w", INT4, 37, 31), sub_bytes("z", INT4, 3, 31)
    tensors += sub_bytes("u", UINT4, 3, 10, raw=False), sub_bytes("uz", UINT4)
    weights = {"s": scales(3, 31), "us": scales(3, 3), "one": F32(0.5), "ts": scales(10)}
    return model_of("float[n, 37] x", body, *tensors, **weights)


def test_weights_of_four_bits():
    check_onnx(blocked_weights(), ROWS, oracle=onnx.reference.ReferenceEvaluator)


@pytest.mark.parametrize("is_external", [False, True])
def test_weights_of_four_bits_in_files(tmp_path, is_external):
    body = "a = DequantizeLinear<axis = 0, block_size = 16>(w, s, z) y = MatMul(x, a)"
    tensors = sub_bytes("w", INT4, 37, 31), sub_bytes("z", INT4, 3, 31)
    model = model_of("float[n, 37] x", body, *tensors, s=scales(3, 31))
    # An input with a default makes a pickle take all of the model along.
    model.graph.input.append(onnx.helper.make_tensor_value_info("s", 1, [3, 31]))
    feeds, oracle = feeds_for(model, {"n": 3}), reference(model)
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0)
    copy = pickle.dumps(anyshape.compile(path))
    shutil.rmtree(path.parent)
    compiled = pickle.loads(copy)
    for given in (feeds, {"x": feeds["x"]}):
        assert_agrees(compiled.run(None, given)[0], oracle.run(None, given)[0], 1e-5)


def test_quantizing_to_four_bits_saturates():
    body = f"""
        a = QuantizeLinear(x, s, z) y0 = DequantizeLinear(a, s, z)
        b = QuantizeLinear<output_dtype = {UINT4}>(x, one) y1 = DequantizeLinear(b, one)
        c = ms.QuantizeLinear(x, s, z) y2 = ms.DequantizeLinear(c, s, z)"""
    weights = {"s": scales(5, size=0.2), "one": F32(0.05)}
    check_onnx(model_of("float[n, 5] x", body, sub_bytes("z", INT4, 5), **weights), ROWS)


@pytest.mark.skipif(not hasattr(onnx.TensorProto, "INT2"), reason="this onnx has no 2-bit types")
def test_two_bits():
    signed, unsigned = onnx.TensorProto.INT2, onnx.TensorProto.UINT2
    body = """
        y0 = DequantizeLinear<block_size = 4>(w, s, z) y1 = DequantizeLinear(u, one)
        a = QuantizeLinear(x, one, zero) y2 = DequantizeLinear(a, one, zero)"""
    tensors = sub_bytes("w", signed, 3, 7), sub_bytes("z", signed, 3, 2)
    tensors += sub_bytes("u", unsigned, 2, 8), sub_bytes("zero", signed)
    check_onnx(model_of("float[n] x", body, *tensors, opset=25, s=scales(3, 2), one=F32(0.5)), ROWS)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Identity(w)", "the type int4 at output y"),
        ("y = Neg(w)", "Neg at y: an input of the type int4 is not supported"),
        ("y = CastLike(x, w)", "an input of the type int4 is not supported"),
        (f"a = Cast<to = {INT4}>(x) y = Cast<to = 1>(a)", "the type int4 of Cast"),
        ("y = QuantizeLinear<output_dtype = 3>(x, x, w)", "output_dtype is not int4"),
    ],
)
def test_four_bits_never_become_eight_in_silence(body, message):
    assert message in refusal(model_of("float[2] x", body, sub_bytes("w", INT4, 2)))


def test_too_few_packed_bytes():
    short = sub_bytes("w", INT4, 4)
    short.dims[0] = 5
    model = model_of("float x", "y = DequantizeLinear(w, x)", short)
    assert "initializer w: its data does not fit" in refusal(model)


@pytest.mark.parametrize(("bits", "depth", "block"), [(2, 80, 16), (4, 75, 32), (8, 48, 16)])
def test_matmul_n_bits(bits, depth, block):
    blocks, op = -(-depth // block), "ms.MatMulNBits"
    op += f"<K = {depth}, N = 5, bits = {bits}, block_size = {block}, accuracy_level = 1>"
    body = f'y0 = {op}(x, w, s) y1 = {op}(x, w, s, z, "", bias)'
    if bits == 4:
        body += f'y2 = {op}(x, w, s, real) y3 = {op}(x, w, s, real, g) y4 = {op}(x, w, s, "", g)'
    weights = {
        "w": codes(5, blocks, block * bits // 8),
        "s": scales(5, blocks),
        "z": codes(5, -(-blocks * bits // 8)),
        "real": scales(5, blocks, size=9),
        "g": (codes(depth) % blocks).astype(np.int32),
    }
    model = model_of(f"float[2, n, {depth}] x", body, bias=(5,), **weights)
    check_onnx(model, ROWS, tolerance=1e-4)


def test_what_onnx_runtime_documents_and_its_cpu_kernels_ignore():
    """Those are packed zero points beside `g_idx`, and the `transB` of MatMulBnb4."""
    n_bits = "y0 = ms.MatMulNBits<K = 32, N = 2, block_size = 16>(x, w, s, {}, g)"
    bnb4 = "ms.MatMulBnb4<K = 2, N = 32, block_size = 16, quant_type = 1"
    given = f"{n_bits.format('z')} y1 = {bnb4}, transB = 0>(x, flat, four)"
    equivalent = f"{n_bits.format('real')} t = {bnb4}>(eye, flat, four) y1 = Gemm<transB = 1>(x, t)"
    weights = {"w": codes(2, 2, 8), "s": scales(2, 2), "g": (codes(32) % 2).astype(np.int32)}
    weights |= {"z": np.uint8([[0x31], [0x75]]), "real": F32([[1, 3], [5, 7]])}
    weights |= {"flat": codes(32), "four": scales(4, size=1), "eye": np.eye(2, dtype=F32)}
    model, other = (model_of("float[n, 32] x", body, **weights) for body in (given, equivalent))
    check_onnx(model, ROWS, oracle=lambda _: reference(other))


def test_matmul_n_bits_of_halves_flat_parameters_and_no_weights():
    op = "ms.MatMulNBits<K = 32, N = 3, block_size = 16>"
    body = f'y0 = {op}(x, w, s, z) y1 = {op}(x, none, s, "", "", bias)'
    halves = {"s": scales(6).astype(np.float16), "bias": np.arange(3, dtype=np.float16)}
    model = model_of(
        "float16[n, 32] x", body, w=codes(3, 2, 8), z=codes(3), none=codes(0, 2, 8), **halves
    )
    check_onnx(model, ROWS, tolerance=2e-3)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("MatMulNBits<bits = 3, {}>(x, w, s)", "bits is 3, not one of 2, 4, 8"),
        ("MatMulNBits<bits = 8, {}>(x, w, s)", "B has shape [3, 2, 8], expected 3 rows of 32"),
        ("MatMulNBits<weight_prepacked = 1, {}>(x, w, s)", "weight_prepacked is not supported"),
        ("MatMulNBits<{}>(x, w, s, w)", "zero_points has shape [3, 2, 8], expected 3 rows of 1"),
        ("MatMulBnb4<quant_type = 2, {}>(x, w, s)", "a quant_type of 2 is not supported"),
        ("MatMulBnb4<quant_type = 1, {}>(x, w, x)", "the scale has shape [64], expected [6]"),
        ("GatherBlockQuantized<block_size = 16>(w, [0], s)", "the scale has shape [3, 2]"),
        ("QLinearConcat<axis = 0>(one, zero, w)", "each input needs a scale"),
        ('QGemm(b, one, zero, b, one, zero, "", one)', "must be given together"),
    ],
)
def test_refusals(node, message):
    body = "y = ms." + node.format("K = 32, N = 3, block_size = 16")
    weights = {"w": codes(3, 2, 8), "s": scales(3, 2), "one": F32(1), "zero": np.uint8(0)}
    assert message in refusal(model_of("float[2, 32] x", body, b=codes(2, 2), **weights))


def test_gather_block_quantized():
    op = "ms.GatherBlockQuantized<block_size = 16"
    body = f"""
        y0 = {op}>(signed, i, s) y1 = {op}>(unsigned, i, s, z)
        y2 = {op}, gather_axis = 1, quantize_axis = 0>(signed, i, columns)
        y3 = {op}, gather_axis = -1, quantize_axis = -1>(unsigned, i, half, z)"""
    weights = {"s": scales(9, 3), "columns": scales(1, 37), "half": scales(9, 3).astype(np.float16)}
    for bits in (2, 4, 8):
        body += f" y{bits}a = {op}, bits = {bits}>(w{bits}, i, s)"
        body += f" y{bits}b = {op}, bits = {bits}>(w{bits}, i, s, z{bits})"
        weights |= {f"w{bits}": codes(9, 5 * bits), f"z{bits}": codes(9, -(-3 * bits // 8))}
    tensors = sub_bytes("signed", INT4, 9, 37), sub_bytes("unsigned", UINT4, 9, 37)
    model = model_of("int32[2, n] i", body, *tensors, sub_bytes("z", UINT4, 9, 3), **weights)
    indices = [[[], []], [[8], [-9]], [[0, 3, -1, 9], [-10, 36, 37, 2**31 - 1]]]
    compare_onnx(model, [{"i": np.array(i, np.int32)} for i in indices], 1e-3)


def test_matmul_bnb4():
    op = "ms.MatMulBnb4<K = 23, N = 7, block_size = 16"
    body = f"""
        y0 = {op}, quant_type = 0>(x, w, s)
        y1 = {op}, quant_type = 1, training_mode = 1>(x, w, s)"""
    check_onnx(model_of("float[n, 23] x", body, w=codes(81), s=scales(11, size=1)), ROWS)


def small_signed(*shape):
    """With more than 7 bits, ONNX Runtime's products saturate on a processor that lacks VNNI."""
    return codes(*shape, dtype=np.int8) // 2


def test_integer_products_with_float_results():
    body = """
        y0 = ms.DynamicQuantizeMatMul(x, signed, s)
        y1 = ms.DynamicQuantizeMatMul(x, w, each, z, bias)
        y2 = ms.MatMulIntegerToFloat(a, signed, s, s)
        y3 = ms.MatMulIntegerToFloat(a, w, s, each, zero, z, bias)
        y4 = ms.MatMulIntegerToFloat(a, w, rows, each, zero)
        y5 = ms.MatMulIntegerToFloat(a, stack, s, stacked, "", stacked_zero)"""
    weights = {"signed": small_signed(9, 5), "w": codes(9, 5), "z": codes(5), "zero": np.uint8(99)}
    weights |= {"s": scales(1), "each": scales(5), "stack": codes(2, 9, 5)}
    weights |= {"stacked": scales(2, 1, 5), "stacked_zero": codes(2, 1, 5)}
    inputs = "float[2, n, 9] x, uint8[2, n, 9] a, float[2, n, 1] rows"
    check_onnx(model_of(inputs, body, bias=(5,), **weights), ROWS)


def test_qgemm():
    weights = {
        "w": small_signed(9, 5),
        "t": codes(5, 9),
        "c": codes(5, dtype=np.int16) * np.int32(1),
    }
    weights |= {"s": scales(), "each": scales(5), "z": np.uint8(120), "none": np.int8(0)}
    weights |= {"zeros": codes(5), "out": F32(0.1)}
    cases = [
        "ms.QGemm(a, s, z, w, s, none{}",
        "ms.QGemm<transA = 1, transB = 1, alpha = 0.5>(b, s, z, t, each, zeros, c{}",
    ]
    inputs = "uint8[n, 9] a, uint8[9, n] b"
    floats = f"y0 = {cases[0].format(')')} y1 = {cases[1].format(')')}"
    check_onnx(model_of(inputs, floats, **weights), ROWS)
    integers = f"""y0 = {cases[0].format(', "", out, z)')} y1 = {cases[1].format(", out, z)")}"""
    check_integers(model_of(inputs, integers, **weights), [*ROWS, {"n": 50}])


@pytest.mark.parametrize(
    ("attributes", "directions", "optional", "columns"),
    [
        ("", 1, '"", "", "", "", ""', ()),
        (', direction = "bidirectional", clip = 2.0', 2, 'b, "", h, c, p', (12,)),
        pytest.param(
            ', direction = "reverse", activations = ["Tanh", "Relu", "Tanh"]',
            1,
            'b, "", h, c, ""',
            (),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_dynamic_quantize_lstm(attributes, directions, optional, columns):
    body = f"""y, y_h, y_c = ms.DynamicQuantizeLSTM<hidden_size = 3{attributes}>(
        x, w, r, {optional}, s, z, s, z)"""
    inputs = f"float[t, n, 5] x, float[{directions}, n, 3] h, float[{directions}, n, 3] c"
    if columns:
        w, r, z = small_signed(directions, 5, 12), small_signed(directions, 3, 12), np.int8(0)
    else:
        w, r, z = codes(directions, 5, 12), codes(directions, 3, 12), np.uint8(131)
    weights = {
        "s": scales(directions, *columns, size=0.01),
        "z": np.full((directions, *columns), z),
    }
    model = model_of(inputs, body, w=w, r=r, b=(directions, 24), p=(directions, 9), **weights)
    compiled = check_onnx(
        model, [{"t": 1, "n": 1}, {"t": 5, "n": 1}, {"t": 4, "n": 3}], tolerance=1e-4
    )
    for steps, batch in [(0, 2), (2, 0)]:
        y, *_ = compiled.run(None, feeds_for(model, {"t": steps, "n": batch}))
        assert y.shape == (steps, directions, batch, 3)


@pytest.mark.slow
def test_dynamic_quantize_lstm_of_ragged_sequences():
    """What lies in the padding counts toward the range of a step, so the rounding differs."""
    body = """y, y_h = ms.DynamicQuantizeLSTM<hidden_size = 3, direction = "bidirectional">(
        x, w, r, "", lengths, "", "", "", s, z, s, z)"""
    weights = {"w": codes(2, 5, 12), "r": codes(2, 3, 12), "s": scales(2, size=0.01)}
    weights |= {"z": np.uint8([128, 120]), "lengths": np.int32([4, 1, 2])}
    check_onnx(model_of("float[t, 3, 5] x", body, **weights), [{"t": 4}], tolerance=5e-3)


def qlinear_parameters(dtype):
    middle = 128 if dtype == "uint8" else 0
    zeros = {name: np.array(middle + offset, dtype) for name, offset in [("z", 5), ("tz", -9)]}
    return {"s": F32(0.0213), "t": F32(0.0371), "unit": F32(1 / 256), **zeros}


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("int8", marks=pytest.mark.slow)])
def test_qlinear_elementwise(dtype):
    body = """
        y0 = ms.QLinearAdd(a, s, z, b, t, tz, t, z) y1 = ms.QLinearAdd(b, s, nil, a, t, nil, t, nil)
        y2 = ms.QLinearMul(a, s, z, b, t, tz, t, z) y3 = ms.QLinearSigmoid(a, s, z, unit, nil)
        y4 = ms.QLinearLeakyRelu(a, s, nil, t, z)
        y5 = ms.QLinearLeakyRelu<alpha = 0.3>(a, s, z, t, z)
        y6 = ms.QLinearWhere(c, a, s, z, b, t, tz, t, z)
        y7 = ms.QLinearConcat<axis = -2>(s, z, a, s, z, a, t, tz)
        y8 = ms.QLinearSoftmax<opset = 13, axis = 1>(a, s, z, unit, low)
        y9 = ms.QLinearSoftmax<opset = 11, axis = 1>(a, s, z, unit, low)
        y10 = ms.QLinearSoftmax<opset = 13>(a, s, nil, unit, low)
        real = ms.DequantizeLinear(a, s, z) y11 = ms.QuantizeLinear(real, t, tz)
        y12 = ms.QuantizeLinear<axis = -1>(real, each)"""
    weights = {"low": np.array(np.iinfo(dtype).min, dtype), "each": scales(11)}
    inputs = f"{dtype}[n, 3, 11] a, {dtype}[n, 1, 11] b, bool[3, 1] c"
    weights |= qlinear_parameters(dtype)
    # ONNX Runtime fails without some of the zero points that it calls optional.
    explicit = model_of(inputs, body, nil=np.array(0, dtype), **weights)
    model = model_of(inputs, body.replace(", nil)", ")").replace("nil", '""'), **weights)
    check_integers(model, [*ROWS, {"n": 40}], explicit)


@pytest.mark.parametrize(("dtype", "last"), [("uint8", 0), ("int8", 1)])
def test_qlinear_images(dtype, last):
    layout, unary = f"<channels_last = {last}", "(x, s, z, t, tz)"
    body = f"""
        y0 = ms.QLinearGlobalAveragePool{layout}>{unary}
        y1 = ms.QLinearAveragePool{layout}, kernel_shape = [2, 3], pads = [1, 1, 0, 1]>{unary}
        y2 = ms.QLinearAveragePool{layout}, kernel_shape = [3, 3], strides = [2, 1],
            auto_pad = "SAME_UPPER", count_include_pad = 1>{unary}
        y3 = ms.QLinearAveragePool{layout}, kernel_shape = [1, 3], strides = [1, 2],
            ceil_mode = 1>{unary}
        y4 = ms.QLinearConv{layout}, pads = [1, 1, 1, 1], group = 2>(
            x, s, z, w, each, none, t, tz, b)
        y5 = ms.NhwcMaxPool<kernel_shape = [3, 2], pads = [1, 0, 1, 0], strides = [2, 1]>(x)"""
    weights = {"w": small_signed(6, 2, 3, 3), "each": scales(6, size=0.004), "none": np.int8(0)}
    weights |= {"b": codes(6).astype(np.int32), **qlinear_parameters(dtype)}
    model = model_of(
        f"{dtype}[n, h, 4, 4] x" if last else f"{dtype}[n, 4, h, 4] x", body, **weights
    )
    check_integers(model, [{"n": 1, "h": 2}, {"n": 9, "h": 7}, {"n": 0, "h": 3}])


def test_qlinear_reduce_mean():
    """ONNX Runtime declares it, but has no kernel for it."""
    inputs, weights = "uint8[n, 3, 7] x", qlinear_parameters("uint8")
    fused = "y = ms.QLinearReduceMean<axes = [-1], keepdims = 0>(x, s, z, t, tz)"
    plain = """
        a = DequantizeLinear(x, s, z) b = ReduceMean<keepdims = 0>(a, [-1])
        y = QuantizeLinear(b, t, tz)"""
    oracle = reference(model_of(inputs, plain, **weights))
    check_onnx(model_of(inputs, fused, **weights), ROWS, oracle=lambda _: oracle)
