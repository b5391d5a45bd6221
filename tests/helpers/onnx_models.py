"""Short ways to write an ONNX model, and to hold it against ONNX Runtime."""

import re

import numpy as np
import onnx
import onnxruntime
from tests.helpers.differential import assert_agrees, ordinary

import anyshape


def onnx_model(inputs, body, opset=18):
    """`body` is in ONNX's text syntax. The values whose names start with `y` are the outputs.

    As an operand, `[1, 2]` is an int64 vector and `#3` an int64 scalar. `ms.Gelu` is short for
    `com.microsoft.Gelu`.
    """
    constants = []

    def named(match):
        if match["attributes"]:
            return match[0]
        value = (
            f"value_int = {match['scalar']}"
            if match["scalar"]
            else f"value_ints: ints = {match[0]}"
        )
        constants.append(f"const{len(constants)} = Constant<{value}>()")
        return f"const{len(constants) - 1}"

    body = re.sub(r"(?P<attributes><[^<>]*>)|\[[^\[\]]*\]|#(?P<scalar>-?\d+)", named, body)
    body = re.sub(r"\bms\.", "com.microsoft.", body)
    header = f'<ir_version: 9, opset_import: ["" : {opset}, "custom" : 1, "com.microsoft" : 1]>'
    nodes = "\n".join([*constants, body])
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => () {{ {nodes} }}")
    names = (name for node in model.graph.node for name in node.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name[0] == "y")
    return model


def network(inputs, body, **weights):
    """A weight is an array, or the shape of a random one whose sums stay near 1."""
    model = onnx_model(inputs, body)
    for name, given in weights.items():
        if isinstance(given, tuple):
            values = np.random.default_rng(given).standard_normal(given)
            given = (values / np.sqrt(max(np.prod(given[1:]), 1))).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given), name))
    return model


def noise(random, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def each(names, operands, attributes=""):
    """A node of each of the operators in `names`, on the same operands."""
    return "".join(f" y{name} = {name}{attributes}({operands})" for name in names.split())


def reference(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def feeds_for(model, sizes, values=ordinary):
    random, feeds = np.random.default_rng(list(sizes.values())), {}
    for item in model.graph.input:
        tensor = item.type.tensor_type
        shape = tuple(sizes.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[item.name] = np.asarray(values(random, shape, dtype))
    return feeds


def compare_onnx(model, all_feeds, tolerance=0, oracle=reference, threads=2, **options):
    """Compiles once, compares on each of `all_feeds`, and returns the compiled model."""
    compiled, expected = anyshape.compile(model, threads=threads, **options), oracle(model)
    for number, feeds in enumerate(all_feeds):
        where = f"in run {number}, at {[np.shape(value) for value in feeds.values()]}"
        results = compiled.run(None, feeds), expected.run(None, feeds)
        for output, got, want in zip(model.graph.output, *results, strict=True):
            assert_agrees(got, want, tolerance, f"{output.name} {where}")
    return compiled


def check_onnx(model, runs, values=ordinary, tolerance=1e-5, **options):
    """The same on made-up inputs, at each of the sizes in `runs`."""
    all_feeds = (feeds_for(model, sizes, values) for sizes in runs)
    return compare_onnx(model, all_feeds, tolerance, **options)
