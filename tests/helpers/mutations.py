"""Small random changes to bytes, to text and to the structure of an ONNX model."""

import math
import re
from functools import cache

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 33]
HUGE = [10**5, 2**31, -(2**31), 10**12, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, -1.0, 0.5, 1.0, 2.5, 1e-30, 1e9, 3e38, math.inf, -math.inf, math.nan]
DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
_KINDS_OF_TYPES = [
    [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE],
    [getattr(TensorProto, f"{u}INT{bits}") for u in ("", "U") for bits in (8, 16, 32, 64)],
]

_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|[%@!#^]?[A-Za-z_][\w.]*|%\d+|\d+(?:\.\d+)?|\s+|.', re.S)
_ODD_TOKENS = [*'()[]{}<>,:=?*-+"\\%@!#^\0é٣²\ufeff', '""', '"\\FF"', "0x", "1e999", "9" * 5000]
_TRIES = 10


def _family(words):
    return rf"\b(?:{'|'.join(words.split())})\b", words.split()


_MLIR_FAMILIES = [
    _family("f16 bf16 f32 f64"),
    _family("f32 i8 i16 i32 i64 ui8 ui32 ui64"),
    _family("add sub mul div rem maximum minimum"),
    _family("neg abs exp tanh sqrt floor relu sigmoid"),
    _family("sum prod max min"),
    # A size in a shape.
    *[(r"(?:(?<=\[)|(?<=, ))(?:[a-z]\w*|\d+)(?=[],])", ["0", "1", "2", "17", "64"])] * 3,
]


def integer(rng):
    return rng.choice(HUGE if rng.random() < 0.25 else SMALL)


def _few(rng):
    return range(rng.choice([1, 1, 1, 1, 1, 2, 2, 3]))


def mutated_bytes(rng, data, within=None):
    """`within` keeps the changes to that many bytes at the start."""
    data = bytearray(data)
    for _ in _few(rng):
        at, length = rng.randrange(min(len(data), within or len(data)) + 1), rng.randint(1, 8)
        match rng.randrange(8):
            case 0:
                del data[at:]
            case 1:
                del data[at : at + length]
            case 2:
                data[at:at] = rng.choice([rng.randbytes(length), data[at : at + length]])
            case 3:
                data[at : at + 1] = rng.randbytes(1)
            case _:
                data[at : at + 1] = (byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
    return bytes(data)


def _class_of(token):
    return "0" if token[0].isdigit() else "a" if token[0].isalpha() else token[0]


def mutated_text(rng, text, donor):
    """Most changes put a token of the same class in place of another, so that many texts parse."""
    for _ in _few(rng):
        tokens, lines = _TOKEN.findall(text) or [" "], text.splitlines(keepends=True) or [""]
        words = [i for i, token in enumerate(tokens) if token[-1].isalnum()] or [0]
        at, word, line = rng.randrange(len(tokens)), rng.choice(words), rng.randrange(len(lines))
        match rng.randrange(16):
            case 0:
                del tokens[at : at + rng.choice([1, 1, 2, 3, len(tokens)])]
            case 1:
                tokens[at : at + rng.randint(0, 1)] = [rng.choice(_ODD_TOKENS)]
            case 2:
                tokens[at:at] = tokens[at : at + rng.randint(1, 6)] * rng.choice([1, 1, 2, 40])
            case 3 | 4:
                tokens = lines[:line] + lines[line + 1 :]
            case 5:
                tokens = [*lines[:line], rng.choice(lines), *lines[line:]]
            case 6:
                moved = lines.pop(rng.randrange(len(lines)))
                tokens = [*lines[:line], moved, *lines[line:]]
            case 7 | 8 | 9:
                numbers = [i for i in words if tokens[i][0].isdigit()] or words
                tokens[rng.choice(numbers)] = str(integer(rng))
            case 10:
                # The same change everywhere keeps a type and its repeats in step.
                old, new = tokens[word], _like(rng, tokens[word], donor)
                tokens = [new if token == old else token for token in tokens]
            case 11:
                items = list(re.finditer(r", [^,()\[\]{}<>:\n]+|(?<=\[)[^\[\]]+(?=\])", text))
                if items:
                    item = rng.choice(items)
                    new = rng.choice(["", f"{item[0]}, {item[0].lstrip(', ')}"])
                    tokens = [text[: item.start()], new, text[item.end() :]]
            case _:
                tokens[word] = _like(rng, tokens[word], rng.choice([text, text, donor]))
        text = "".join(tokens)
    return text


def _like(rng, token, text):
    others = [other for other in _TOKEN.findall(text) if _class_of(other) == _class_of(token)]
    return rng.choice(others or [token])


def retyped_mlir(rng, text):
    """Changes one element type, size or op throughout, which leaves most programs well formed."""
    for _ in _few(rng):
        pattern, words = rng.choice(_MLIR_FAMILIES)
        if found := re.findall(pattern, text):
            old, new = rng.choice(found), rng.choice([*words, *found])
            text = re.sub(
                pattern, lambda at, old=old, new=new: new if at[0] == old else at[0], text
            )
    return text


def mutate_model(rng, model):
    """A change that finds nothing to act on does not count."""
    for _ in _few(rng):
        before = model.SerializeToString()
        for _ in range(_TRIES):
            graph = rng.choice([model.graph, *_graphs(model.graph)])
            if graph.node:
                rng.choice(_CHANGES)(rng, model, graph, rng.choice(graph.node))
            if model.SerializeToString() != before:
                break


def _graphs(graph):
    yield graph
    for attribute in (item for node in graph.node for item in node.attribute):
        if attribute.HasField("g"):
            yield from _graphs(attribute.g)


@cache
def _schemas():
    schemas = sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name)
    return {schema.name: schema for schema in schemas if not schema.domain}


@cache
def _words(op_type):
    """What the op's documentation quotes, among which are the values of its string attributes."""
    texts = " ".join(item.description for item in _schemas()[op_type].attributes.values())
    return sorted({*re.findall(r"(?<=['\"`])\w+(?=['\"`])|\b[A-Z_]{3,}\b", texts)})


def _changed_list(rng, items, new):
    items, at = list(items), rng.randrange(len(items) + 1)
    match rng.randrange(8):
        case 0:
            return items[:at]
        case 1:
            return [*items[:at], new(), *items[at:]]
        case 2:
            return [new()] * (len(items) or rng.randint(1, 4))
        case _:
            at = rng.randrange(len(items) or 1)
            return [*items[:at], new(), *items[at + 1 :]]


def _attribute(rng, model, graph, node):
    schema = _schemas().get(node.op_type)
    if schema is None or not schema.attributes:
        return
    name = rng.choice(sorted(schema.attributes))
    old = next((item for item in node.attribute if item.name == name), None)
    if old is not None and rng.random() < 0.1:
        node.attribute.remove(old)
        return
    item = old or node.attribute.add(name=name, type=int(schema.attributes[name].type))

    def word():
        return rng.choice([b"", b"\xff", *map(str.encode, _words(node.op_type))])

    match item.type:
        case AttributeProto.INT:
            item.i = integer(rng)
        case AttributeProto.FLOAT:
            item.f = rng.choice(FLOATS)
        case AttributeProto.STRING:
            item.s = word()
        case AttributeProto.INTS:
            item.ints[:] = _changed_list(rng, item.ints, lambda: integer(rng))
        case AttributeProto.FLOATS:
            item.floats[:] = _changed_list(rng, item.floats, lambda: rng.choice(FLOATS))
        case AttributeProto.STRINGS:
            item.strings[:] = _changed_list(rng, item.strings, word)
        case AttributeProto.TENSOR:
            _change_tensor(rng, item.t)


def _constant(rng, model, graph, node):
    if graph.initializer:
        _change_tensor(rng, rng.choice(graph.initializer))


def _array_of(tensor):
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        return np.zeros(())


def _change_tensor(rng, tensor):
    name, array = tensor.name, _array_of(tensor)
    match rng.randrange(10):
        case 0:
            tensor.dims[:] = _changed_list(rng, tensor.dims, lambda: integer(rng))
            return
        case 1:
            tensor.data_type = rng.randrange(30)
            return
        case 2 | 3:
            array = np.resize(array, [rng.randrange(4) for _ in range(rng.randrange(4))])
        case 4:
            array = array.astype(rng.choice(DTYPES))
        case _ if array.size:
            array, is_float = array.copy(), array.dtype.kind == "f"
            new = np.array(rng.choice(FLOATS) if is_float else integer(rng))
            array.flat[rng.randrange(array.size)] = new.astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, name))


def _input_shape(rng, model, graph, node):
    if not graph.input:
        return
    tensor = rng.choice(graph.input).type.tensor_type
    sizes = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    sizes = _changed_list(rng, sizes, lambda: rng.choice([integer(rng)] * 4 + ["n", "n + 1", None]))
    shape = None if rng.random() < 0.05 else sizes
    tensor.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shape).tensor_type)


def _input_sizes(rng, model, graph, node):
    """One size changes in all the inputs, which then often still fit each other."""
    dims = [dim for item in model.graph.input for dim in item.type.tensor_type.shape.dim]
    if dims:
        old, new = rng.choice(dims).dim_value, rng.choice([0, 1, abs(integer(rng) + 1) % 2**63])
        for dim in (dim for dim in dims if dim.dim_value == old):
            dim.dim_value = new


def _input_types(rng, model, graph, node):
    types = [item.type.tensor_type for item in graph.input]
    if types:
        chosen, new = rng.choice(types), rng.randrange(TensorProto.BFLOAT16 + 2)
        alike = [type for type in types if type.elem_type == chosen.elem_type]
        for type in rng.choice([[chosen], alike]):
            type.elem_type = new


def _edge(rng, model, graph, node):
    names = [item.name for item in (*graph.input, *graph.initializer)]
    names += ["", "other", *(name for other in graph.node for name in other.output)]
    match rng.randrange(5):
        case 0:
            node.output[:] = _changed_list(rng, node.output, lambda: rng.choice(["", "other"]))
        case 1:
            outputs = _changed_list(rng, [o.name for o in graph.output], lambda: rng.choice(names))
            del graph.output[:]
            graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        case _:
            node.input[:] = _changed_list(rng, node.input, lambda: rng.choice(names))


def _op(rng, model, graph, node):
    count = len(node.input)
    fitting = [name for name, s in _schemas().items() if s.min_input <= count <= s.max_input]
    _change_op(node, rng.choice(fitting))


def _change_op(node, op_type):
    node.op_type = op_type
    kept = [item for item in node.attribute if item.name in _schemas()[node.op_type].attributes]
    del node.attribute[:]
    node.attribute.extend(kept)


def _sibling_op(rng, model, graph, node):
    """Another op with the same operands."""

    def signature(schema):
        return [(formal.name, formal.option) for formal in schema.inputs], len(schema.outputs)

    if (own := _schemas().get(node.op_type)) is not None:
        alike = [name for name, schema in _schemas().items() if signature(schema) == signature(own)]
        _change_op(node, rng.choice(alike))


def _element_type(rng, model, graph, node):
    """One element type becomes another of its kind, in the constants too."""
    kind = rng.choice(_KINDS_OF_TYPES)
    types = [item.type.tensor_type for item in model.graph.input]
    used = [type.elem_type for type in types] + [item.data_type for item in graph.initializer]
    old, new = rng.choice([code for code in used if code in kind] or kind), rng.choice(kind)
    for type in (type for type in types if type.elem_type == old):
        type.elem_type = new
    for tensor in (tensor for tensor in graph.initializer if tensor.data_type == old):
        array = _array_of(tensor).astype(helper.tensor_dtype_to_np_dtype(new))
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _swap_operands(rng, model, graph, node):
    if len(node.input) > 1:
        a, b = rng.sample(range(len(node.input)), 2)
        node.input[a], node.input[b] = node.input[b], rng.choice([node.input[a], node.input[b]])


def _opset(rng, model, graph, node):
    oldest = rng.choice([0, 9, 9, 9])
    model.opset_import[0].version = rng.randrange(oldest, onnx.defs.onnx_opset_version() + 2)


_CHANGES = [
    *[_attribute] * 6,
    *[_constant, _input_shape] * 3,
    *[_input_sizes, _element_type] * 3,
    *[_edge, _sibling_op, _opset] * 2,
    _input_types,
    _swap_operands,
    _op,
]
