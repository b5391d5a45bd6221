"""The rows of sweep.py: each family of ops, at sizes and layouts that real models have."""

import re
from dataclasses import dataclass, replace

import numpy as np
import onnx
from models import Feeds

_OPERAND = re.compile(r"(\w+) (?:(\w+) )?\[([^\]]*)\](?: in (\d+))?")
_LIST = re.compile(r"(?<![=\w])\[([^\]]*)\]")


@dataclass(frozen=True)
class Case:
    """A graph whose results are named `y`, `y1` and so on. A list among operands is a constant.

    `inputs` and `weights` read like "x [1, 3!, 224, 224], i int64 [100] in 3". A size is symbolic
    unless it has a `!`, which marks channels. Elements are normal, or uniform below the `in`.
    """

    name: str
    inputs: str
    body: str
    weights: str = ""
    tolerance: float = 1e-3

    def feeds(self) -> Feeds:
        return _arrays(self.inputs, seed=0)

    def model(self) -> onnx.ModelProto:
        constants = _arrays(self.weights, seed=1)

        def constant(found: re.Match[str]) -> str:
            dtype = np.float32 if "." in found[1] else np.int64
            constants[name := f"c{len(constants)}"] = np.array(found[1].split(","), dtype)
            return name

        body = _LIST.sub(constant, self.body)
        results = ", ".join(dict.fromkeys(re.findall(r"\by\d?\b", body)))
        header = '<ir_version: 9, opset_import: ["": 20]>'
        model = onnx.parser.parse_model(f"{header} main () => ({results}) {{ {body} }}")
        feeds = self.feeds()
        for name, _, sizes, _ in _OPERAND.findall(self.inputs):
            # Equal sizes share a symbol, as they do where a model's inputs go together.
            shape = [int(x[:-1]) if "!" in x else f"n{x}" for x in re.findall(r"\d+!?", sizes)]
            shape = [
                f"{x}_{shape[:i].count(x)}" if isinstance(x, str) else x
                for i, x in enumerate(shape)
            ]
            dtype = onnx.helper.np_dtype_to_tensor_dtype(feeds[name].dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
        for name, array in constants.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return model


def _arrays(operands: str, seed: int) -> Feeds:
    random, arrays = np.random.default_rng(seed), Feeds()
    for name, dtype, sizes, limit in _OPERAND.findall(operands):
        shape = [int(size) for size in re.findall(r"\d+", sizes)]
        values = random.uniform(0, int(limit), shape) if limit else random.standard_normal(shape)
        arrays[name] = np.asarray(values, dtype or "float32")
    return arrays


def _window(op: str, size: int, image: str, stride: int = 1) -> Case:
    pads = [size // 2] * 4
    body = f"y = {op}<kernel_shape={[size] * 2}, strides={[stride] * 2}, pads={pads}>(x)"
    return Case(f"{op} {size}x{size}/{stride} on {image}", _image(image), body)


def _conv(size: int, image: str, outputs: int, groups: int = 1, stride: int = 1) -> Case:
    channels, pads = int(image.partition("x")[0]), [size // 2] * 4
    name = f"Conv {size}x{size}/{stride} on {image} to {outputs}"
    body = f"y = Conv<group={groups}, strides={[stride] * 2}, pads={pads}>(x, w, b)"
    weights = f"w {[outputs, channels // groups, size, size]}, b [{outputs}]"
    return Case(name + f", {groups} groups" * (groups > 1), _image(image), body, weights)


def _image(sizes: str) -> str:
    channels, height, width = sizes.split("x")
    return f"x [1, {channels}!, {height}, {width}]"


def _on(shape: str, name: str, body: str, dtype: str = "float32", weights: str = "") -> Case:
    """Makes a row with one input, `x`, whose shape reads like "1024x768!"."""
    label = f"{name} on {shape.replace('!', '')}" + f", {dtype}" * (dtype != "float32")
    limit = "" if dtype.startswith("float") else " in 100"
    return Case(label, f"x {dtype} [{shape.replace('x', ', ')}]{limit}", body, weights)


def _product(m: int, k: int, n: int, dtype: str = "float32") -> Case:
    name = f"MatMul {m}x{k} by {k}x{n}" + f", {dtype}" * (dtype != "float32")
    return Case(name, f"a {dtype} [{m}, {k}], b {dtype} [{k}, {n}]", "y = MatMul(a, b)")


_BOXES = """
    corners = Mul(centres, [500.0])  extents = Mul(sizes, [60.0])  ends = Add(corners, extents)
    boxes = Concat<axis=-1>(corners, ends)
"""

CASES: dict[str, list[Case]] = {
    "elementwise": [
        *(
            _on("1000x1000", op, f"y = {op}(x)")
            for op in ["Relu", "Exp", "Tanh", "Sigmoid", "Erf", "Sin"]
        ),
        _on("1000x1000", "Log", "a = Abs(x) y = Log(a)"),
        _on("1000x1000", "Pow", "a = Abs(x) y = Pow(a, [1.7])"),
        _on("1000x1000", "Softplus", "y = Softplus(x)"),
        _on("1000x1000", "HardSwish", "y = HardSwish(x)"),
        _on("1000x1000", "Cast to f16", "y = Cast<to=10>(x)"),
        _on("1000x777!", "bias + GELU", "t = Add(x, b) y = Gelu(t)", weights="b [777]"),
        _on("300000x3!", "Add of a row", "y = Add(x, b)", weights="b [3]"),
        _on("1x64!x112x112", "Mul by channel", "y = Mul(x, b)", weights="b [64, 1, 1]"),
        _on(
            "720x1280x3!",
            "Cast and scale",
            "t = Cast<to=1>(x) y = Mul(t, [0.1, 0.2, 0.3])",
            "uint8",
        ),
        _on("1000x1000", "Mod", "y = Mod(x, [7])", "int64"),
        Case(
            "Where on 1000x1000",
            "a [1000, 1000], b [1000, 1000]",
            "c = Less(a, b) y = Where(c, a, b)",
        ),
    ],
    "f64": [
        *(
            _on("1000x1000", op, f"y = {op}(x)", "float64")
            for op in ["Exp", "Tanh", "Sigmoid", "Sin"]
        ),
        _on("1000x1000", "Log", "a = Abs(x) y = Log(a)", "float64"),
        _on("1000x1000", "Softmax", "y = Softmax(x)", "float64"),
        _product(512, 512, 512, "float64"),
    ],
    "reductions": [
        _on("1024x1024", "Softmax", "y = Softmax(x)"),
        _on("100000x10!", "Softmax", "y = Softmax(x)"),
        _on("1x21!x256x256", "Softmax over channels", "y = Softmax<axis=1>(x)"),
        _on("8x50257", "LogSoftmax", "y = LogSoftmax(x)"),
        _on(
            "1024x768!", "LayerNorm", "y = LayerNormalization(x, g, b)", weights="g [768], b [768]"
        ),
        _on(
            "1x64!x128x128",
            "InstanceNorm",
            "y = InstanceNormalization(x, g, b)",
            weights="g [64], b [64]",
        ),
        _on("1024x1024", "ReduceSum of rows", "y = ReduceSum(x, [1])"),
        _on("1024x1024", "ReduceSum of columns", "y = ReduceSum(x, [0])"),
        _on("300000x3!", "ReduceSum of rows", "y = ReduceSum(x, [1])"),
        _on("300000x3!", "ReduceMean of columns", "y = ReduceMean(x, [0])"),
        _on("1024x1024", "ReduceMax of all", "y = ReduceMax(x)"),
        _on("8x50257", "ArgMax", "y = ArgMax<axis=1>(x)"),
        _on("1x21!x256x256", "ArgMax over channels", "y = ArgMax<axis=1>(x)"),
        _on("1x2048!x7x7", "GlobalAveragePool", "y = GlobalAveragePool(x)"),
        _on("1024x1024", "CumSum of rows", "y = CumSum(x, [1])"),
        _on("1024x1024", "CumSum of columns", "y = CumSum(x, [0])"),
    ],
    "movement": [
        _on("2048x2048", "Transpose", "y = Transpose(x)"),
        _on("720x1280x3!", "Transpose to planes", "y = Transpose<perm=[2, 0, 1]>(x)"),
        _on("3!x720x1280", "Transpose from planes", "y = Transpose<perm=[1, 2, 0]>(x)"),
        _on("8x128x12!x64!", "Transpose of heads", "y = Transpose<perm=[0, 2, 1, 3]>(x)"),
        _on("1x64!x128x128", "Concat of channels", "y = Concat<axis=1>(x, x)"),
        _on("300000x3!", "Concat of columns", "y = Concat<axis=1>(x, x)"),
        _on("1x3!x640x640", "Slice by 2", "y = Slice(x, [0, 1], [9999, 9999], [2, 3], [2, 2])"),
        _on("256x256", "Tile", "y = Tile(x, [4, 4])"),
        _on("1x48!x180x320", "DepthToSpace", 'y = DepthToSpace<blocksize=4, mode="CRD">(x)'),
        Case(
            "Gather of 2048 rows of 768",
            "i int64 [2048] in 30000",
            "y = Gather(w, i)",
            "w [30000, 768]",
        ),
        Case(
            "GatherElements on 1000x1000",
            "x [1000, 1000], i int64 [1000, 1000] in 1000",
            "y = GatherElements<axis=1>(x, i)",
        ),
        Case(
            "ScatterElements on 1000x1000",
            "x [1000, 1000], i int64 [1000, 100] in 1000, u [1000, 100]",
            'y = ScatterElements<axis=1, reduction="add">(x, i, u)',
        ),
        _on("1000x1000", "NonZero", "p = Greater(x, [0.0]) y = NonZero(p)"),
    ],
    "borders": [
        _on("1x64!x128x128", "Pad by 1", "y = Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])"),
        _on(
            "1x64!x128x128",
            "Pad by reflection",
            'y = Pad<mode="reflect">(x, [0, 0, 3, 3, 0, 0, 3, 3])',
        ),
        _on(
            "1x3!x1080x1920",
            "Resize to 224",
            'y = Resize<mode="linear">(x, "", "", [1, 3, 224, 224])',
        ),
        _on(
            "1x64!x64x64",
            "Resize linear by 2",
            'y = Resize<mode="linear">(x, "", [1.0, 1.0, 2.0, 2.0])',
        ),
        _on(
            "1x128!x40x40",
            "Resize nearest by 2",
            'y = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">'
            '(x, "", [1.0, 1.0, 2.0, 2.0])',
        ),
        Case(
            "GridSample on 1x32x128x128",
            "x [1, 32!, 128, 128], g [1, 128, 128, 2!] in 1",
            "y = GridSample(x, g)",
        ),
        Case(
            "RoiAlign of 100 on 1x256x50x50",
            "x [1, 256!, 50, 50], centres [100, 2!] in 1, sizes [100, 2!] in 1, i int64 [100] in 1",
            _BOXES
            + "y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2, spatial_scale=0.1>"
            "(x, boxes, i)",
        ),
    ],
    "windows": [
        _window("MaxPool", 9, "1x480x640"),
        _window("MaxPool", 3, "64x112x112", stride=2),
        _window("MaxPool", 5, "256x20x20"),
        _window("AveragePool", 3, "192x35x35"),
        _conv(5, "3x720x1280", 3, groups=3),
        _conv(7, "96x56x56", 96, groups=96),
        _conv(3, "144x56x56", 144, groups=144, stride=2),
        _conv(3, "128x56x56", 128, groups=32),
        _conv(7, "3x224x224", 64, stride=2),
        _conv(3, "64x56x56", 64),
        _conv(1, "256x56x56", 64),
        _conv(3, "32x256x256", 3),
        _on(
            "1x128!x4000", "Conv 7 to 128", "y = Conv<pads=[3, 3]>(x, w)", weights="w [128, 128, 7]"
        ),
        _on(
            "1x64!x56x56",
            "ConvTranspose 4x4/2 to 32",
            "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)",
            weights="w [64, 32, 4, 4]",
        ),
    ],
    "products": [
        _product(512, 512, 512),
        _product(4000, 1024, 1),
        _product(1, 1024, 4000),
        _product(4000, 1024, 4),
        _product(100000, 3, 3),
        _product(32, 20000, 32),
        Case("Gemm with transA at 512", "a [512, 512], b [512, 512]", "y = Gemm<transA=1>(a, b)"),
        Case("Gemm with transB at 512", "a [512, 512], b [512, 512]", "y = Gemm<transB=1>(a, b)"),
        Case(
            "Gemm 1x1024 by 4000x1024 transposed",
            "a [1, 1024], b [4000, 1024]",
            "y = Gemm<transB=1>(a, b)",
        ),
        Case(
            "MatMul of 10000 pairs of 4x4",
            "a [10000, 4!, 4!], b [10000, 4!, 4!]",
            "y = MatMul(a, b)",
        ),
        Case(
            "MatMul of 96 pairs, 128x64 by 64x128",
            "a [96, 128, 64], b [96, 64, 128]",
            "y = MatMul(a, b)",
        ),
        _on(
            "100x1x128!",
            "LSTM of 256",
            "s = Mul(r, [0.03]) y = LSTM<hidden_size=256>(x, w, s)",
            weights="w [1, 1024, 128], r [1, 1024, 256]",
        ),
    ],
    "Fourier": [
        _on("1x4096x1!", "DFT", "y = DFT(x)"),
        # ONNX Runtime's own error is above the usual tolerance at lengths like these.
        replace(_on("1x16000x1!", "DFT", "y = DFT(x)"), tolerance=1e-2),
        replace(_on("1x10007x2!", "DFT", "y = DFT(x)"), tolerance=1e-2),
        _on("1x262144x2!", "DFT", "y = DFT(x)"),
        _on("256x512x1!", "DFT", "y = DFT<onesided=1>(x)"),
        _on(
            "1x160000x1!",
            "STFT of 400 by 160",
            "h = Constant<value_int=160>() y = STFT(x, h, w)",
            weights="w [400]",
        ),
    ],
    "ordering": [
        _on("8x50257", "TopK 50", "y, y1 = TopK(x, [50])"),
        _on("10000x64!", "TopK 2", "y, y1 = TopK(x, [2])"),
        _on("300000", "A sort", "n = Shape(x) y, y1 = TopK(x, n)"),
        _on("1000x300", "A sort of rows", "n = Shape<start=1>(x) y, y1 = TopK(x, n)"),
        Case("Unique of 1000000", "x int64 [1000000] in 1000", "y = Unique(x)"),
        Case(
            "NonMaxSuppression of 5000",
            "centres [1, 5000, 2!] in 1, sizes [1, 5000, 2!] in 1, s [1, 1, 5000] in 1",
            _BOXES + "y = NonMaxSuppression(boxes, s, [300], [0.5])",
        ),
    ],
}
