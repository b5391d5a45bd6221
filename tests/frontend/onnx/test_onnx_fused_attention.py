"""ONNX Runtime's attention ops and its rotary embedding, against ONNX Runtime.

Where its CPU kernels lack a form, the oracle runs an equivalent one.
"""

import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees, ordinary
from tests.helpers.onnx_models import compare_onnx, feeds_for, network, onnx_model, reference
from tests.helpers.support import fused_attentions

import anyshape

slow = pytest.mark.slow


def sized(names, *rows):
    return [dict(zip(names, row, strict=True)) for row in rows]


def check(model, runs, special=lambda **sizes: {}, like=None, tolerance=2e-5):
    """Integers are 0 or 1 unless they are `special`. The oracle runs `like`, if that is given."""

    def values(random, shape, dtype):
        is_mask = dtype.kind == "i" and dtype.itemsize > 1
        return random.integers(0, 2, shape, dtype) if is_mask else ordinary(random, shape, dtype)

    def feeds(sizes):
        made = feeds_for(model, sizes, values)
        given = special(**sizes).items()
        return made | {name: np.array(x, made[name].dtype) for name, x in given if name in made}

    all_feeds = list(map(feeds, runs))
    return compare_onnx(model, all_feeds, tolerance, lambda _: reference(like or model))


# Attention

BERT = (
    "float[b, s, 6] x, int32[n] ends, int32[b, t] m, int32[b, s, t] m3, float[2, b, 2, p, 4] past"
)
BERT += ", float[1, 2, s, t] a, float[b, 1, s, t] a2"
LOWEST = "mask_filter_value = -3.4028235e38"


def bert(body):
    return network(BERT, body, w=(6, 24), c=(24,), narrow=(6, 22), c2=(22,))


def bert_sizes(has_past):
    """The 1-D mask has one, two and three parts."""
    rows = [(2, 5, 3, 2), (1, 1, 4, 2), (3, 2, 0, 6), (2, 9, 1, 8), (0, 2, 1, 0), (2, 0, 1, 2)]
    return sized("bspnt", *((b, s, p, n, s + p * has_past) for b, s, p, n in rows))


def bounds(b, n, t, **_):
    ends = [max(t - item, 0) for item in range(b)]
    return {"ends": [*ends, *(min(item + 1, t) for item in range(b)), *range(n)][:n]}


@pytest.mark.parametrize(
    ("body", "has_past"),
    [
        (f"y = ms.Attention<num_heads = 2, {LOWEST}>(x, w, c, ends)", False),
        (f"y, yp = ms.Attention<num_heads = 2, unidirectional = 1, {LOWEST}>(x, w, c, m, past)", 1),
        pytest.param(
            """y1, yp = ms.Attention<num_heads = 2, scale = 0.3>(x, w, c)
            y2 = ms.Attention<num_heads = 2, qkv_hidden_sizes = [8, 8, 6]>(x, narrow, c2, "", "", a)
            y3 = ms.Attention<num_heads = 1, mask_filter_value = -2.0>(x, w, c, m3, "", a2)
            y4 = ms.Attention<num_heads = 4, unidirectional = 1>(x, w, c)""",
            False,
            marks=slow,
        ),
        pytest.param(
            """y1, yp1 = ms.Attention<num_heads = 2, mask_filter_value = -2.0>(x, w, c, ends, past)
            y2, yp2 = ms.Attention<num_heads = 2, unidirectional = 1, mask_filter_value = -2.0>(
                x, w, c, m3, past)""",
            True,
            marks=slow,
        ),
    ],
)
def test_attention(body, has_past):
    check(bert(body), bert_sizes(has_past), bounds)


@slow
def test_attention_with_no_bias_and_a_mask_of_one_column():
    def model(operands):
        body = f"y = ms.Attention<num_heads = 2>(x, w, {operands})"
        return network("float[b, s, 6] x, int32[b, 1] m", body, w=(6, 24), c=np.zeros(24, "f"))

    check(model('"", m'), sized("bs", (2, 5), (1, 1)), like=model("c, m"))


@slow
def test_attention_with_a_shared_buffer():
    inputs = "float[b, s, 6] x, float[2, b, 2, p, 4] past, int32[1] used"
    shared = """y, yp = ms.Attention<num_heads = 2, unidirectional = 1,
        past_present_share_buffer = 1>(x, w, c, "", past, "", used)"""
    plain = """end = Cast<to = 7>(used)  kept = Slice(past, [0], end, [3])
        y, joined = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, c, "", kept)
        length = Shape<start = 3, end = 4>(joined)  rest = Slice(past, length, [99], [3])
        yp = Concat<axis = 3>(joined, rest)"""
    model, like = (network(inputs, body, w=(6, 24), c=(24,)) for body in (shared, plain))
    sizes = sized("bspu", (2, 5, 9, 3), (1, 1, 4, 3), (1, 2, 2, 0))
    check(model, sizes, lambda u, **_: {"used": [u]}, like)


@pytest.mark.parametrize("per_column", [True, pytest.param(False, marks=slow)])
def test_quantized_attention(per_column):
    random, shape = np.random.default_rng(0), (24,) * per_column
    body = """y, yp = ms.QAttention<num_heads = 2, unidirectional = 1, mask_filter_value = -3.0>(
        x, w, c, xs, ws, m, xz, wz, past)"""
    if not per_column:
        body = "y = ms.QAttention<num_heads = 2, scale = 0.2>(x, w, c, xs, ws)"
    model = network(
        "uint8[b, s, 6] x, int32[b, t] m, float[2, b, 2, p, 4] past",
        body,
        # Weights of seven bits do not saturate ONNX Runtime's products.
        w=random.integers(-64, 64, (6, 24), np.int8),
        c=(24,),
        xs=np.float32(0.01),
        ws=random.uniform(0.005, 0.01, shape).astype(np.float32),
        xz=np.uint8(120),
        wz=random.integers(-5, 5, shape, np.int8),
    )
    *sizes, no_batch, no_tokens = bert_sizes(has_past=True)
    compiled = check(model, sizes)
    for empty in (no_batch, no_tokens):  # ONNX Runtime divides by zero at these.
        y, *_ = compiled.run(None, feeds_for(model, empty))
        assert y.shape == (empty["b"], empty["s"], 8)


# MultiHeadAttention

CROSS = "float[b, s, 8] q, float[b, l, 8] k, float[b, l, 6] v, float[b, l, 8] v8, int32[n] ends"
CROSS += ", float[b, 2, p, 4] pk, float[b, 2, p, 4] pv, int32[b, t] m, int32[b, s, t] m3"
CROSS += ", float[1, 1, s, t] a, float[24] c, float[22] c2"


def cross_sizes(keys):
    rows = [(2, 5, 5, 3), (1, 1, 1, 4), (2, 1, 3, 1), (1, 4, 7, 2), (0, 2, 2, 1), (2, 0, 2, 1)]
    return sized("bslpnt", *((b, s, new, p, b, keys(new, p)) for b, s, new, p in rows))


def multi_head(body):
    model = onnx_model(CROSS, body.replace("MHA<", "ms.MultiHeadAttention<num_heads = 2, "))
    for output in model.graph.output:  # ONNX Runtime does not infer the type of qk.
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        (
            f"y, yk, yv = MHA<unidirectional = 1, {LOWEST}>(q, k, v8, c, m, a, pk, pv)",
            lambda new, past: new + past,
        ),
        pytest.param(
            """y1 = MHA<scale = 0.3>(q, k, v, c2)
            y2, yk, yv, yqk = MHA<mask_filter_value = -2.0>(q, k, v8, "", m3, a)
            y3 = MHA<unidirectional = 1, mask_filter_value = -2.0>(q, k, v8, "", ends)""",
            lambda new, past: new,
            marks=slow,
        ),
        pytest.param(
            f"y1 = MHA<{LOWEST}>(q, pk, pv, c, m)  y2, yk, yv = MHA<scale = 1.0>(q, pk, pv)",
            lambda new, past: past,
            marks=slow,
        ),
    ],
)
def test_multi_head_attention(body, keys):
    check(multi_head(body), cross_sizes(keys), bounds)


@slow
def test_multi_head_attention_with_packed_inputs():
    inputs = "float[b, s, 2, 3, 4] qkv, float[b, l, 2, 2, 4] kv, float[b, s, 8] q, float[24] c"
    packed = """y1 = ms.MultiHeadAttention<num_heads = 2>(qkv, "", "", c)
        y2 = ms.MultiHeadAttention<num_heads = 2>(q, kv)"""
    parts = [("qkv", 0), ("qkv", 1), ("qkv", 2), ("kv", 0), ("kv", 1)]
    apart = "".join(
        f"g{x}{i} = Gather<axis = 3>({x}, #{i})  {x}{i} = Reshape(g{x}{i}, [0, 0, 8])\n"
        for x, i in parts
    )
    apart += """y1 = ms.MultiHeadAttention<num_heads = 2>(qkv0, qkv1, qkv2, c)
        y2 = ms.MultiHeadAttention<num_heads = 2>(q, kv0, kv1)"""
    sizes = sized("bsl", (2, 5, 3), (1, 1, 1), (1, 2, 0))
    check(onnx_model(inputs, packed), sizes, like=onnx_model(inputs, apart))


@slow
def test_multi_head_attention_with_a_shared_buffer():
    inputs = "float[b, 1, 8] q, float[b, 2, p, 4] pk, float[b, 2, p, 4] pv, int32[1] used"
    body = 'y, yk, yv = ms.MultiHeadAttention<num_heads = 2>(q, q, q, "", "", "", pk, pv, used)'
    sizes = sized("bpu", (2, 9, 3), (1, 1, 0), (1, 4, 3))
    check(onnx_model(inputs, body), sizes, lambda u, **_: {"used": [u]})


# GroupQueryAttention

DECODER = "float[b, s, 128] qkv, float[b, s, 64] q, float[b, l, 32] k, float[b, l, 32] v"
DECODER += ", float[b, 2, p, 16] pk, float[b, 2, p, 16] pv, int32[b] last, int32 total"
DECODER += ", int64[b, s] ids, float[1, 4, s, t] a, int32[b] valid"
STEPS = [
    (5, 0, [5, 5]),  # A prompt.
    (7, 0, [2, 7]),  # A padded one.
    (1, 0, [1]),
    (1, 6, [7, 3, 1]),  # A token for each of several sequences.
    (4, 3, [7]),  # A prompt that goes on.
    (1, 9, [4, 2]),  # The cache has room to spare.
    (3, 9, [3]),
]
"""The new tokens, the rows of the past, and each item's length afterwards."""


def decoder(body, dtype="float", **weights):
    grouped = "ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, "
    body = body.replace("GQA<", grouped).replace("CACHE", "pk, pv, last, total")
    angles = np.random.default_rng(0).uniform(0, 6, (12, 8))
    tables = {"cos": np.cos(angles), "sin": np.sin(angles), "sink": np.arange(4.0), **weights}
    tables = {name: x.astype(dtype + "32" * (dtype == "float")) for name, x in tables.items()}
    return network(DECODER.replace("float", dtype), body, **tables)


def check_decoder(model, steps=STEPS, new=lambda s: s, **options):
    runs = [
        {"b": len(ends), "s": s, "l": new(s), "p": p, "t": max(ends), "step": step}
        for step, (s, p, ends) in enumerate(steps)
    ]

    def special(b, s, t, step, **_):
        ends = np.array(steps[step][2])
        ids = np.random.default_rng(step).integers(0, 5, (b, s))
        return {"last": ends - 1, "total": t, "ids": ids, "valid": np.minimum(ends, s)}

    return check(model, runs, special, **options)


@pytest.mark.parametrize(
    "body",
    [
        'y, yk, yv = GQA<do_rotary = 1>(qkv, "", "", CACHE, cos, sin)',
        """y, yk, yv = GQA<do_rotary = 1, rotary_interleaved = 1, local_window_size = 2,
            softcap = 1.5, scale = 0.4>(q, k, v, CACHE, cos, sin, ids, a)""",
        pytest.param(
            """y1, yk1, yv1 = GQA<smooth_softmax = 1>(q, k, v, CACHE)
            y2, yk2, yv2 = GQA<local_window_size = 3>(q, k, v, CACHE, "", "", "", "", sink)
            y3, yk3, yv3 = GQA<causal = 0>(q, k, v, CACHE)""",
            marks=slow,
        ),
        pytest.param(
            """y1, yk1, yv1, yqk1 = GQA<qk_output = 1, softcap = 2.0>(q, k, v, CACHE, "", "", "", a)
            y2, yk2, yv2, yqk2 = GQA<qk_output = 2, local_window_size = 2>(q, k, v, CACHE)""",
            marks=slow,
        ),
    ],
)
def test_group_query_attention(body):
    check_decoder(decoder(body))


@slow
def test_group_query_attention_in_16_bits():
    model = decoder('y, yk, yv = GQA<do_rotary = 1>(qkv, "", "", CACHE, cos, sin)', "float16")
    check_decoder(model, tolerance=5e-3)


@slow
def test_group_query_attention_without_a_past_or_without_keys():
    model = decoder('y, yk, yv = GQA<do_rotary = 1>(q, k, v, "", "", last, total, cos, sin)')
    check_decoder(model, STEPS[:3])
    model = decoder("y, yk, yv = GQA<do_rotary = 1>(q, none, none, CACHE, cos, sin)")
    model.graph.input.append(onnx.helper.make_tensor_value_info("none", 1, ["b", 0, 32]))
    check_decoder(model, [(1, 4, [4, 2]), (3, 3, [3]), (2, 5, [5])])


@slow
def test_group_query_attention_with_norms():
    weights = {"qw": np.linspace(0.5, 2, 16), "kw": np.linspace(1, -1, 16)}
    fused = """y, yk, yv = GQA<do_rotary = 1, qk_norm_epsilon = 0.1, k_norm_epsilon = 0.5>(
        q, k, v, CACHE, cos, sin, "", "", "", "", "", qw, kw)"""
    apart = "".join(
        f"""{x}1 = Reshape({x}, [0, 0, -1, 16])
        {x}2 = SimplifiedLayerNormalization<epsilon = {epsilon}>({x}1, {x}w)
        {x}3 = Reshape({x}2, [0, 0, -1])\n"""
        for x, epsilon in [("q", 0.1), ("k", 0.5)]
    )
    apart += "y, yk, yv = GQA<do_rotary = 1>(q3, k3, v, CACHE, cos, sin)"
    check_decoder(decoder(fused, **weights), like=decoder(apart, **weights))


@slow
def test_group_query_attention_with_padded_chunks():
    """Only the rows that `query_seqlens` counts are specified."""
    absent = '"", ' * 7
    model = decoder(f"y, yk, yv = GQA<do_rotary = 1>(q, k, v, CACHE, cos, sin, {absent} valid)")
    feeds = feeds_for(model, {"b": 3, "s": 3, "l": 3, "p": 9, "t": 9})
    lengths, valid = np.array([7, 2, 4], np.int32), np.array([3, 1, 0], np.int32)
    feeds |= {"last": lengths - 1, "valid": valid, "total": np.array(9, np.int32)}
    got, want = anyshape.compile(model).run(None, feeds), reference(model).run(None, feeds)
    for item, (length, count) in enumerate(zip(lengths, valid, strict=True)):
        assert_agrees(got[0][item, :count], want[0][item, :count], 2e-5)
        for ours, theirs in zip(got[1:], want[1:], strict=True):
            assert_agrees(ours[item, :, :length], theirs[item, :, :length], 2e-5)


def test_group_query_attention_at_the_edges():
    """ONNX Runtime refuses an empty batch or query, which need no more than a copy of the past."""
    model = decoder('y, yk, yv = GQA<do_rotary = 1>(qkv, "", "", CACHE, cos, sin)')
    compiled = anyshape.compile(model)

    def run(b, s, p, last, total):
        feeds = feeds_for(model, {"b": b, "s": s, "l": s, "p": p, "t": total})
        feeds |= {"last": np.array(last, np.int32), "total": np.array(total, np.int32)}
        return feeds, compiled.run(None, feeds)

    assert [y.shape for y in run(0, 2, 3, [], 5)[1][:2]] == [(0, 2, 64), (0, 2, 5, 16)]
    feeds, (y, key, _) = run(1, 0, 3, [2], 3)
    assert y.shape == (1, 0, 64)
    assert_agrees(key, feeds["pk"])
    for last, total in [([4], 5), ([3], 3), ([-2], 4)]:
        with pytest.raises(anyshape.InputError, match="seqlens_k does not fit"):
            run(1, 1, 3, last, total)
    with pytest.raises(anyshape.InputError, match="12"):
        run(1, 1, 12, [12], 13)


# RotaryEmbedding


def test_rotary_embedding():
    inputs = "float[b, s, 24] x, float[b, 2, s, 12] h, int64[b, s] ids, int64[1] first"
    body = """
        y1 = ms.RotaryEmbedding(x, ids, cos, sin)
        y2 = ms.RotaryEmbedding<interleaved = 1, scale = 1.0>(h, first, cos, sin)
        y3 = ms.RotaryEmbedding<num_heads = 3, rotary_embedding_dim = 4>(x, first, c, s)
        y4 = ms.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4, interleaved = 1,
            is_packed_batching = 1>(h, ids, c, s)
        y5 = ms.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(x, first, cos, sin)"""
    model = network(
        inputs, body, cos=(9, 6), c=(9, 2), s=np.ones((9, 2), "f"), sin=np.eye(9, 6, 0, "f")
    )
    check(model, sized("bs", (2, 5), (1, 1), (3, 1), (0, 2), (2, 0)))


# All of them


@pytest.mark.parametrize(
    "model",
    [
        bert("y = ms.Attention<num_heads = 2>(x, w, c, ends)"),
        bert("y, yp = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, c, m, past, a)"),
        multi_head("y, yk, yv = MHA<unidirectional = 1>(q, k, v8, c, m3, a, pk, pv)"),
        decoder('y, yk, yv = GQA<do_rotary = 1>(qkv, "", "", CACHE, cos, sin)'),
        decoder('y, yk, yv = GQA<softcap = 9.0>(q, k, v, CACHE, "", "", "", a, sink)', "float16"),
        decoder("y, yk, yv = GQA<local_window_size = 2>(q, k, v, CACHE)"),
    ],
    ids=["bert", "gpt2", "multi-head", "llama", "sinks", "window"],
)
def test_attention_is_one_kernel(model):
    assert fused_attentions(model) == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bert("y = ms.Attention(x, w, c)"), "the attribute num_heads is missing"),
        (bert("y = ms.Attention<num_heads = 3>(x, w, c)"), "do not divide into 3 heads"),
        (bert("y = ms.Attention<num_heads = 2, do_rotary = 1>(x, w, c)"), "do_rotary = 1"),
        (multi_head('y = MHA<scale = 1.0>(q, k, v, "", "", "", pk, pv, ends, m3)'), "indirection"),
        (multi_head('y = MHA<scale = 1.0>(q, k, v, "", "", "", pk)'), "given together"),
        (decoder('y = GQA<k_quant_type = "PER_TENSOR">(q, k, v, CACHE)'), "k_quant_type = 'PER"),
        (decoder("y = GQA<sliding_window_cache = 1>(q, k, v, CACHE)"), "sliding_window_cache"),
        (decoder("y = GQA<local_window_size = 0>(q, k, v, CACHE)"), "local_window_size = 0"),
        (decoder("y = GQA<do_rotary = 1>(q, k, v, CACHE)"), "do_rotary needs cos_cache"),
        (decoder("y = ms.RotaryEmbedding<scale = 2.0>(q, ids, cos, sin)"), "scale = 2.0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(model, message):
    with pytest.raises(anyshape.CompileError, match=message):
        anyshape.compile(model)
