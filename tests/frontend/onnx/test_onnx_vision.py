"""Pooling, resizing, sampling and Fourier ops, each compiled once and run at several sizes."""

import itertools

import numpy as np
import onnx.reference
import pytest
from tests.helpers.differential import assert_agrees, small
from tests.helpers.onnx_models import check_onnx, compare_onnx, feeds_for, onnx_model, reference

import anyshape

IMAGE = "float[n, c, h, w] x"


def images(*shapes):
    return [dict(zip("nchw", shape, strict=True)) for shape in shapes]


def floats(name, *numbers):
    return f"{name} = Constant<value = float[{len(numbers)}] {{{', '.join(map(str, numbers))}}}>()"


def numbered(*nodes):
    return "\n".join(f"y{number} = {node}" for number, node in enumerate(nodes))


def agree(model, runs, oracle=reference, tolerance=1e-4):
    """Each run is sizes for made-up inputs, and arrays for the others."""

    def feeds(run):
        sizes = {name: size for name, size in run.items() if isinstance(size, int)}
        return feeds_for(model, sizes) | {k: v for k, v in run.items() if k not in sizes}

    return compare_onnx(model, map(feeds, runs), tolerance, oracle, threads=1)


WINDOWS = [
    "kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]",
    "kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 2, 1], ceil_mode = 1",
    "kernel_shape = [2, 3], dilations = [2, 1], pads = [1, 2, 1, 0], strides = [1, 2]",
    'kernel_shape = [2, 3], strides = [2, 2], auto_pad = "SAME_LOWER", ceil_mode = 1',
    'kernel_shape = [3, 2], strides = [2, 3], auto_pad = "VALID", ceil_mode = 1',
]


@pytest.mark.parametrize("window", WINDOWS)
def test_pooling(window):
    body = numbered(
        f"AveragePool<{window}>(x)",
        f"AveragePool<{window}, count_include_pad = 1>(x)",
        f"LpPool<{window}, p = 3>(x)",
    )
    body += f"\ny_max, y_at = MaxPool<{window}, storage_order = {WINDOWS.index(window) % 2}>(x)"
    runs = images((2, 3, 7, 37), (1, 1, 2, 1), (1, 2, 8, 6), (0, 2, 4, 4))
    check_onnx(onnx_model(IMAGE, body, opset=19), runs, small)


def test_what_ceil_mode_reaches_past_the_end_is_no_pad():
    pool = "AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1"
    model = onnx_model(
        "float[1, 1, w] x", numbered(f"{pool}>(x)", f"{pool}, pads = [0, 0]>(x)"), 19
    )
    results = anyshape.compile(model, threads=1)(np.float32([[[1, 3, 8]]]))
    assert [y.tolist() for y in results] == [[[[2, 8]]]] * 2


def test_an_empty_axis_has_no_say_in_the_aspect_ratio():
    body = numbered(
        'Resize<keep_aspect_ratio_policy = "not_larger">(x, , , sizes)',
        'Resize<keep_aspect_ratio_policy = "not_smaller", mode = "linear">(x, , , sizes)',
        'Resize<keep_aspect_ratio_policy = "not_larger">(none, , , [0, 8, 18])',
    )
    inputs = "float[n, h, w] x, float[0, 4, 6] none, int64[3] sizes"
    model, x = anyshape.compile(onnx_model(inputs, body), threads=1), np.zeros((0, 4, 6), "f")
    assert [y.shape for y in model(x, x, np.array([0, 2, 12]))] == [(0, 2, 3), *[(0, 8, 12)] * 2]
    assert model(x[:, :0, :0], x, np.array([0, 0, 0]))[0].shape == (0, 0, 0)


def test_global_and_old_pooling():
    body = numbered(
        "GlobalAveragePool(x)",
        "GlobalMaxPool(x)",
        "GlobalLpPool(x)",
        "MaxPool<kernel_shape = [1]>(x)",
        "AveragePool<kernel_shape = [3], pads = [1, 1]>(x)",
    )
    check_onnx(
        onnx_model("float[n, c, w] x", body, opset=9),
        [{"n": 2, "c": 3, "w": 41}, {"n": 1, "c": 1, "w": 1}],
    )


def test_max_pool_keeps_nan_and_the_lowest_values():
    pool = "MaxPool<kernel_shape = [2], strides = [2], pads = [1, 0]>"
    model = onnx_model("float[1, 1, w] x, int8[1, 1, w] b", f"y, y1 = {pool}(x)\ny2 = {pool}(b)")
    x = np.array([[[-np.inf, 1, np.nan, 2, 2]]], np.float32)
    peaks, places, narrow = anyshape.compile(model)(x, np.full(x.shape, -128, np.int8))
    np.testing.assert_array_equal(peaks, [[[-np.inf, np.nan, 2]]])
    assert (places.tolist(), narrow.tolist()) == ([[[0, 2, 3]]], [[[-128] * 3]])


def test_unpool_and_col2im():
    window = "kernel_shape = [2, 2], strides = [2, 2]"
    body = f"peaks, at = MaxPool<{window}>(x)\ny = MaxUnpool<{window}>(peaks, at)"
    check_onnx(onnx_model(IMAGE, body), images((2, 3, 4, 6), (1, 1, 2, 2)))
    body = "y = Col2Im<strides = [2, 1], pads = [1, 0, 0, 2], dilations = [1, 2]>(x, size, [3, 2])"
    runs = [
        {"n": 2, "c": 12, "l": 3 * 19, "size": np.array([7, 19])},
        {"n": 1, "c": 6, "l": 1, "size": np.array([2, 1])},
    ]
    agree(onnx_model("float[n, c, l] x, int64[2] size", body), runs)


@pytest.mark.parametrize(
    ("coordinates", "rounding", "blend"),
    [
        ("half_pixel", "round_prefer_ceil", '"linear", antialias = 1'),
        ("half_pixel_symmetric", "ceil", '"linear"'),
        ("pytorch_half_pixel", "round_prefer_floor", '"cubic", antialias = 1'),
        ("align_corners", "floor", '"cubic", exclude_outside = 1, cubic_coeff_a = -0.5'),
    ],
)
def test_resize_modes(coordinates, rounding, blend):
    resize = f'Resize<coordinate_transformation_mode = "{coordinates}", axes = [1]'
    body = numbered(
        f'{resize}, nearest_mode = "{rounding}">(x, "", thrice)',
        f'{resize}, nearest_mode = "{rounding}">(x, "", "", size)',
        f'{resize}, mode = {blend}>(x, "", "", size)',
    )
    model = onnx_model("float[h, w] x, int64[1] size", f"{floats('thrice', 3)}\n{body}", opset=19)
    pairs = (19, 8), (1, 4), (5, 1), (4, 32)
    runs = [{"h": 2, "w": w, "size": np.array([size])} for w, size in pairs]
    agree(model, runs, onnx.reference.ReferenceEvaluator)


@pytest.mark.parametrize(
    ("op", "opset", "mode"), [("Upsample", 9, "linear"), ("Resize", 10, "nearest")]
)
def test_old_resize_with_scales_at_run_time(op, opset, mode):
    body = f'y = {op}<mode = "{mode}">(x, scales)'
    factors = [(2, 2), (1, 1.7)] + [(0.7, 0.6)] * (op == "Resize")
    runs = [
        sizes | {"scales": np.array([1, 1, *pair], np.float32)}
        for sizes, pair in itertools.product(images((2, 3, 10, 21), (1, 1, 2, 2)), factors)
    ]
    agree(onnx_model(f"{IMAGE}, float[4] scales", body, opset), runs)


def test_resize_as_exporters_write_it():
    nearest = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
    body = [
        floats("twice", 1, 1, 2, 2),
        floats("odd", 1, 1, 0.7, 1.5),
        "none = Constant<value = float[0] {}>()",
        "shape = Shape(x)\nkept = Slice(shape, [0], [2])\nsizes = Concat<axis = 0>(kept, [9, 20])",
        numbered(
            f"Resize<{nearest}>(x, none, twice)",
            f"Resize<{nearest}>(x, none, none, sizes)",
            'Resize<mode = "linear">(x, none, twice)',
            'Resize<mode = "cubic">(x, none, odd)',
        ),
    ]
    runs = images((2, 3, 10, 19), (1, 1, 2, 1), (0, 2, 3, 3))
    compiled = agree(onnx_model(IMAGE, "\n".join(body), opset=12), runs)
    shapes = [port.shape for port in compiled.outputs[:2]]
    assert shapes == [("n", "c", "h * 2", "w * 2"), ("n", "c", 9, 20)]


def test_resize_of_other_types():
    body = numbered(*(f'Resize<mode = "linear">({x}, "", twice)' for x in ("b", "half")))
    model = onnx_model("uint8[w] b, float16[w] half", f"{floats('twice', 2)}\n{body}")
    values = np.array([0, 255, 2])
    rounded, halves = anyshape.compile(model)(values.astype(np.uint8), values.astype(np.float16))
    assert_agrees(rounded, np.array([0, 64, 191, 192, 65, 2], np.uint8))
    assert_agrees(halves, np.array([0, 63.75, 191.25, 191.75, 65.25, 2], np.float16))


@pytest.mark.parametrize(("padding", "turn"), [("zeros", 0), ("border", 1), ("reflection", 0)])
def test_grid_sample(padding, turn):
    body = numbered(
        *(
            f'GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {i}>(x, grid)'
            for mode, i in (("nearest", turn), ("bilinear", 1 - turn), ("bicubic", turn))
        )
    )
    runs = [sizes | {"p": 3, "q": 19} for sizes in images((2, 3, 5, 7), (1, 1, 2, 2), (0, 1, 2, 2))]
    agree(onnx_model(f"{IMAGE}, float[n, p, q, 2] grid", body, opset=16), runs)


def test_grid_sample_far_away_and_of_one_pixel():
    body = numbered(
        "GridSample(x, grid)",
        'GridSample<padding_mode = "border">(x, grid)',
        'GridSample<padding_mode = "reflection", align_corners = 1>(x, grid)',
    )
    model = anyshape.compile(onnx_model("float[1, 1, w] x, float[1, q, 1] grid", body, opset=20))
    grid = np.array([-1e30, 0, 1e30], np.float32).reshape(1, 3, 1)
    results = model(np.full((1, 1, 1), 5, np.float32), grid)
    assert [y.ravel().tolist() for y in results] == [[0, 5, 0], [5, 5, 5], [5, 5, 5]]


def test_affine_grid():
    body = numbered("AffineGrid(theta, size)", "AffineGrid<align_corners = 1>(theta, size)")
    runs = [{"n": n, "size": np.array([n, 1, h, w])} for n, h, w in ((2, 3, 18), (1, 2, 2))]
    agree(onnx_model("float[n, 2, 3] theta, int64[4] size", body, opset=20), runs)


def test_deform_conv():
    inputs = "float[n, 4, h, w] x, float[6, 2, 2, 3] k, float[n, 24, p, q] offset, float[6] b"
    window = "group = 2, offset_group = 2, strides = [2, 1], pads = [1, 0, 0, 1]"
    body = f"y = DeformConv<{window}>(x, k, offset, b, mask)"
    model = onnx_model(f"{inputs}, float[n, 12, p, q] mask", body, opset=19)
    runs = [
        {"n": n, "h": h, "w": w, "p": (h + 1) // 2, "q": w - 1}
        for n, h, w in [(2, 5, 19), (1, 1, 2)]
    ]
    agree(model, runs)


def test_regions():
    bins = "output_height = 2, output_width = 5, spatial_scale = 0.5"
    body = numbered(
        f"RoiAlign<{bins}>(x, boxes, image)",
        f'RoiAlign<{bins}, mode = "max", sampling_ratio = 2>(x, boxes, image)',
        "MaxRoiPool<pooled_shape = [2, 5], spatial_scale = 0.5>(x, rois)",
    )
    inputs = f"{IMAGE}, float[r, 4] boxes, int64[r] image, float[r, 5] rois"
    rois = np.array(
        [[1, 1.2, 2.1, 31, 17], [0, -9, -7, 5.3, 4.2], [1, 3, 3, 3, 3], [0, 50, 50, 71, 63]], "f"
    )
    runs = [
        sizes
        | {"boxes": rois[:count, 1:], "image": rois[:count, 0].astype(int), "rois": rois[:count]}
        for sizes, count in zip(images((2, 3, 11, 14), (2, 1, 1, 1)), (4, 2), strict=True)
    ]
    agree(onnx_model(inputs, body, opset=12), runs)


def as_pairs(z):
    return np.stack([z.real, z.imag], -1)


def test_dft_of_a_fixed_length_with_odd_factors():
    length = 525
    body = numbered(
        f"DFT(z, #{length})",
        f"DFT<onesided = 1>(x, #{length})",
        f"DFT<inverse = 1, onesided = 1>(z, #{length})",
    )
    model = onnx_model("double[b, n, 2] z, double[b, n, 1] x", body, opset=20)
    compiled = anyshape.compile(model, threads=1)
    for b, n in ((2, length), (1, 1), (3, length + 5), (0, 4)):
        feeds = feeds_for(model, {"b": b, "n": n})
        z, x = feeds["z"] @ [1, 1j], feeds["x"][..., 0]
        wanted = np.fft.fft(z, length), np.fft.rfft(x, length)
        wanted = [*map(as_pairs, wanted), np.fft.irfft(z, length)[..., None]]
        for got, want in zip(compiled.run(None, feeds), wanted, strict=True):
            assert_agrees(got, want, 1e-10)


def test_dft_along_an_axis_given_at_run_time():
    model = onnx_model("double[a, b, c, p] x, int64 axis", 'y = DFT(x, "", axis)', opset=20)
    compiled = anyshape.compile(model, threads=1)
    for axis, parts in ((0, 1), (1, 2), (-2, 2), (-4, 1)):
        x = np.random.default_rng(0).standard_normal((3, 5, 20, parts))
        want = np.fft.fft(x @ [1, 1j][:parts], axis=axis % 4)
        assert_agrees(compiled(x, np.array(axis)), as_pairs(want), 1e-10)
    for axis in (-1, 3, 4, -5):
        with pytest.raises(anyshape.InputError, match="axis must be"):
            compiled(x, np.array(axis))


def test_stft_and_mel_weights():
    body = numbered(
        "STFT(x, #3, window)",
        'STFT<onesided = 0>(x, #5, "", #6)',
        "MelWeightMatrix(#9, #64, #8000, low, high)",
    )
    edges = "low = Constant<value = float {50}>()\nhigh = Constant<value = float {3800}>()"
    model = onnx_model("float[b, n, 1] x, float[k] window", f"{edges}\n{body}")
    agree(model, [{"b": 2, "n": 50, "k": 16}, {"b": 1, "n": 7, "k": 7}])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = MaxPool<kernel_shape = [2]>(x)", "the kernel has 1 axes"),
        ("y = MaxPool<kernel_shape = [0, 2]>(x)", "the kernel is empty"),
        ("y = MaxPool<kernel_shape = [2, 2], strides = [0, 1]>(x)", "strides must be at least 1"),
        ("y = AveragePool<kernel_shape = [2, 2], pads = [1, 1]>(x)", "pads has 2 entries"),
        ('y = LpPool<kernel_shape = [2, 2], auto_pad = "SAME">(x)', "auto_pad is 'SAME'"),
        ("y = GlobalLpPool<p = 0>(x)", "p must be at least 1"),
        ("y = Resize(x)", "neither scales nor sizes"),
        ('y = Resize<mode = "area">(x, "", "", [1, 1, 2, 2])', "mode is 'area'"),
        ('y = Resize(x, "", "", [2, 2])', r"sizes has shape \[2\], expected \[4\]"),
        ('y = Resize<axes = [2, -2]>(x, "", "", [2, 2])', "ax"),
        (floats("s", 1, 1, -2, 2) + '\ny = Resize(x, "", s)', "a scale must be a positive number"),
        ('y = GridSample<padding_mode = "wrap">(x, x)', "padding_mode is 'wrap'"),
        ("y = DFT<axis = 3>(x)", "axis must be"),
    ],
)
def test_bad_attributes(body, reason):
    with pytest.raises(anyshape.CompileError, match=f"at y: .*{reason}"):
        anyshape.compile(onnx_model(IMAGE, body))


@pytest.mark.parametrize(
    ("inputs", "body", "arrays", "reason"),
    [
        ("", "MaxPool<kernel_shape = [5, 1]>(x)", [], "the kernel is larger than the input"),
        (", float[4] s", 'Resize(x, "", s)', [np.float32([1, 1, np.nan, 1])], "a scale must be"),
        (
            ", int64[n, c, h, w] i",
            "MaxUnpool<kernel_shape = [1, 1]>(x, i)",
            [np.full((1, 1, 2, 2), -1)],
            "index -1 is out of range",
        ),
        (
            ", float[1, 4] b, int64[1] i",
            "RoiAlign<sampling_ratio = 1>(x, b, i)",
            [np.float32([[0, 0, 1, 1]]), np.array([1])],
            "index 1 is out of range",
        ),
        (
            ", float[1, 4] b",
            "RoiAlign(x, b, [0])",
            [np.float32([[0, 0, 1e30, 1]])],
            "far too large",
        ),
    ],
)
def test_bad_inputs(inputs, body, arrays, reason):
    model = anyshape.compile(onnx_model(IMAGE + inputs, f"y = {body}"))
    with pytest.raises(anyshape.InputError, match=reason):
        model(np.ones((1, 1, 2, 2), np.float32), *arrays)


def test_causal_conv_carries_its_state_from_piece_to_piece():
    inputs = "float[n, c, w] x, float[c, 1, k] weight, float[n, c, kept] past"
    body = 'y, y_state = CausalConvWithState<dilation = 2>(x, weight, "", past)'
    model = onnx_model(
        inputs, body, opset=onnx.defs.get_schema("CausalConvWithState").since_version
    )
    compiled = anyshape.compile(model, threads=1)
    for taps in (1, 3):
        feeds = feeds_for(model, {"n": 2, "c": 3, "w": 21, "k": taps, "kept": 2 * taps - 2}, small)
        x, weight, state = feeds.values()
        whole, pieces = np.concatenate([state, x], 2), []
        for piece in np.split(x, [0, 1, 20], 2):
            y, state = compiled(piece, weight, state)
            pieces.append(y)
        want = sum(weight[:, :, k] * whole[:, :, 2 * k : 2 * k + 21] for k in range(taps))
        assert_agrees(np.concatenate(pieces, 2), want)
        assert_agrees(state, whole[:, :, 21:])
