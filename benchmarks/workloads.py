"""What the table times: real models, and single operators whose input sizes are all symbols."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from models import (
    Feeds,
    decoder_feeds,
    encoder_feeds,
    image_feeds,
    model_path,
    spectrum_feeds,
    speech_feeds,
)
from quantized import quantized_path


@dataclass(frozen=True)
class Workload:
    name: str
    goal: float
    """The least speed, as a multiple of ONNX Runtime's."""
    path: Callable[[], Path]
    feeds: Callable[[], Feeds]
    is_f32_model: bool = False
    """If so, the goal is against the faster of ONNX Runtime and OpenVINO, and it is in the mean."""
    tolerance: float = 1e-3
    quantize: str | None = None
    """For our side alone. ONNX Runtime runs the file as it is."""
    operations: int = 0
    bytes: int = 0
    """With `operations`, what sets the machine's limit. Models give neither."""


def workloads(folder: Path) -> Iterator[Workload]:
    """Yields every workload, and writes the operators' files to `folder`."""
    yield from _models()
    yield from _operators(folder)


def _models() -> Iterator[Workload]:
    def model(name: str, label: str, feeds: Callable[[], Feeds]) -> Workload:
        return Workload(label, 1.05, partial(model_path, name), feeds, is_f32_model=True)

    for shape in ((1, 16), (1, 128), (8, 128), (1, 512)):
        yield model("minilm", f"MiniLM {shape}", partial(encoder_feeds, *shape))
    yield model("distilgpt2", "distilgpt2 prefill of 64", partial(decoder_feeds, 1, 64, 0))
    yield model("distilgpt2", "distilgpt2 step at past 256", partial(decoder_feeds, 1, 1, 256))
    for shape in ((1, 224, 224), (4, 160, 192)):
        label = f"ResNet-50 {'x'.join(map(str, shape))}"
        yield model("resnet50", label, partial(image_feeds, *shape))
    yield model("mobilenet", "MobileNetV2 1x224x224", partial(image_feeds, 1, 224, 224))
    yield model("whisper-encoder", "Whisper tiny's encoder", partial(spectrum_feeds, 1))
    yield replace(model("piper", "Piper, 60 phonemes", partial(speech_feeds, 60)), tolerance=0.05)
    # A rounding that goes the other way changes a quantised value by a whole step.
    path, feeds = partial(model_path, "minilm-int8"), partial(encoder_feeds, 1, 128)
    yield Workload("MiniLM int8 (1, 128)", 1.1, path, feeds, tolerance=0.25)
    path, feeds = partial(quantized_path, "resnet50-int8-qdq"), partial(image_feeds, 1, 224, 224)
    yield Workload("ResNet-50 QDQ 1x224x224", 1.1, path, feeds, tolerance=0.25)
    feeds = partial(encoder_feeds, 1, 128)
    name, path = 'MiniLM (1, 128) with quantize="int8"', partial(model_path, "minilm")
    yield Workload(name, 1.5, path, feeds, tolerance=0.25, quantize="int8")


def _operators(folder: Path) -> Iterator[Workload]:
    def operator(
        name: str,
        goal: float,
        graph: str,
        inputs: dict[str, tuple[int, ...]],
        weights: dict[str, tuple[int, ...]] | None = None,
        operations: int = 0,
    ) -> Workload:
        elements = [int(np.prod(shape)) for shape in (*inputs.values(), *(weights or {}).values())]
        path = partial(save_graph, folder / f"{name}.onnx", graph, weights or {})
        moved = 0 if operations else 4 * (sum(elements) + elements[0])
        return Workload(
            name, goal, path, partial(normal, inputs), operations=operations, bytes=moved
        )

    product = "(float[m, k] a, float[k, n] b) => (float[m, n] y) { y = MatMul(a, b) }"
    for n in (512, 1024):
        inputs = {"a": (n, n), "b": (n, n)}
        yield operator(f"matmul {n} cubed", 1.0, product, inputs, operations=2 * n**3)
    by_weight = "(float[m, 768] a) => (float[m, 3072] y) { y = MatMul(a, w) }"
    for rows in (1, 16, 128):
        name, weights = f"matmul {rows} by a constant 768x3072", {"w": (768, 3072)}
        yield operator(name, 1.0, by_weight, {"a": (rows, 768)}, weights, 2 * rows * 768 * 3072)

    def rowwise(body: str, width: int | str = "n") -> str:
        return f"(float[m, {width}] x) => (float[m, {width}] y) {{ {body} }}"

    yield operator("softmax 1024x1024", 1.0, rowwise("y = Softmax(x)"), {"x": (1024, 1024)})
    norm, weights = rowwise("y = LayerNormalization(x, g, b)", 768), {"g": (768,), "b": (768,)}
    yield operator("layer norm 1024x768", 2.0, norm, {"x": (1024, 768)}, weights)
    gelu = rowwise("t = Add(x, b) y = Gelu(t)", 3072)
    yield operator("bias + GELU 1024x3072", 2.0, gelu, {"x": (1024, 3072)}, {"b": (3072,)})
    gelu = rowwise("t = Add(x, b) y = Gelu(t)", 777)
    yield operator("bias + GELU 1000x777", 2.0, gelu, {"x": (1000, 777)}, {"b": (777,)})
    five = """(float[n] a, float[n] b) => (float[n] y) {
        p = Mul(a, b) s = Add(p, a) r = Relu(s) d = Sub(r, b) y = Mul(d, a) }"""
    yield operator("five elementwise ops on 4M", 2.0, five, {"a": (1 << 22,), "b": (1 << 22,)})
    transpose = "(float[m, n] x) => (float[n, m] y) { y = Transpose(x) }"
    yield operator("transpose 2048x2048", 1.3, transpose, {"x": (2048, 2048)})
    joined = "(float[m, n] x) => (float[m, k] y) { y = Concat<axis=1>(x, x) }"
    for name, graph in {"": rowwise("y = Relu(x)"), ", with a concat": joined}.items():
        yield operator(f"a call on a 1x1 input{name}", 10.0, graph, {"x": (1, 1)})


def normal(shapes: dict[str, tuple[int, ...]], seed: int = 0) -> Feeds:
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def save_graph(path: Path, graph: str, weights: dict[str, tuple[int, ...]]) -> Path:
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> main {graph}')
    for name, array in normal(weights, seed=1).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return path


def save_layers(path: Path, layers: int) -> Path:
    """Saves a stack of residual blocks, each with weights of its own."""
    block = """h{0} = MatMul(x{0}, w{0}) a{0} = Add(h{0}, b{0}) t{0} = Tanh(a{0})
        p{0} = Softmax(t{0}) r{0} = Add(p{0}, x{0}) x{1} = LayerNormalization(r{0}, b{0}) """
    body = "".join(block.format(layer, layer + 1) for layer in range(layers))
    weights = {f"w{layer}": (32, 32) for layer in range(layers)}
    weights |= {f"b{layer}": (32,) for layer in range(layers)}
    graph = f"(float[m, 32] x0) => (float[m, 32] x{layers}) {{ {body} }}"
    return save_graph(path, graph, weights)
