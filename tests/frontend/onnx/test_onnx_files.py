"""Weights in and beside ONNX files, and models that are wrong or not supported."""

import pickle
import random
import time

import numpy as np
import onnx
import pytest
from tests.helpers.differential import assert_agrees
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import run_python

import anyshape
from anyshape import CompileError
from anyshape.frontend.onnx import external_files, import_bytes

WEIGHTS = np.arange(40 * 30, dtype=np.float32).reshape(40, 30) % 7
BIAS = np.arange(30, dtype=np.float32)
X = np.arange(80, dtype=np.float32).reshape(2, 40)


def linear_layer():
    model = onnx_model("float[n, 40] x", "t = MatMul(x, w) y = Add(t, b)")
    stored = (onnx.numpy_helper.from_array(*pair) for pair in [(WEIGHTS, "w"), (BIAS, "b")])
    model.graph.initializer.extend(stored)
    return model


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(linear_layer(), path, save_as_external_data=True, location="data", size_threshold=0)
    return path


def assert_is_the_layer(source):
    assert_agrees(anyshape.compile(source)(X), X @ WEIGHTS + BIAS)


def test_weights_in_memory_and_in_the_models_file(tmp_path):
    assert_is_the_layer(linear_layer())
    onnx.save(linear_layer(), tmp_path / "model.onnx")
    assert_is_the_layer(tmp_path / "model.onnx")
    (tmp_path / "model.onnxtxt").write_text(onnx.printer.to_text(with_typed_outputs()))
    assert_is_the_layer(tmp_path / "model.onnxtxt")


def with_typed_outputs():
    model = linear_layer()
    # The declared shape is wrong, as in some real files.
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, [7, 7]))
    return model


def with_optional_bias():
    model = linear_layer()
    model.graph.input.append(onnx.helper.make_tensor_value_info("b", 1, [30]))
    return model


def test_an_input_that_has_an_initializer_is_optional(tmp_path):
    model = anyshape.compile(with_optional_bias())
    assert [port.name for port in model.inputs] == ["x"]
    assert_agrees(model(X, b=-BIAS), X @ WEIGHTS - BIAS)
    assert_agrees(model(X), X @ WEIGHTS + BIAS)
    with pytest.raises(anyshape.InputError, match="b has shape"):
        model(X, b=BIAS[:3])
    model.save(tmp_path / "model.anyshape")
    with pytest.raises(anyshape.InputError, match="initializer"):
        anyshape.load(tmp_path / "model.anyshape")(X, b=BIAS)


@pytest.mark.parametrize("place", ["memory", "one file", "external data"])
def test_optional_inputs_work_in_a_pickle_without_the_files(place, tmp_path):
    source = with_optional_bias()
    if place != "memory":
        options = {"save_as_external_data": place == "external data", "size_threshold": 0}
        onnx.save(source, path := tmp_path / "model.onnx", **options)
        source = path
    data = pickle.dumps(anyshape.compile(source))
    for file in tmp_path.iterdir():
        file.unlink()
    copy_of_copy = pickle.loads(pickle.dumps(pickle.loads(data)))
    assert_agrees(copy_of_copy(X, b=-BIAS), X @ WEIGHTS - BIAS)
    assert_agrees(copy_of_copy(X), X @ WEIGHTS + BIAS)


def test_a_pickle_with_optional_inputs_opens_without_the_compiler(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(anyshape.compile(with_optional_bias())))
    code = """
import pathlib, pickle, sys
model = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
print(len(model.inputs), {"xdsl", "onnx"} & sys.modules.keys())
"""
    assert run_python(code, tmp_path / "pickle") == "1 set()\n"


def test_a_pickle_never_takes_its_program_from_a_file_that_has_changed(tmp_path):
    onnx.save(source := with_optional_bias(), path := tmp_path / "model.onnx")
    model = anyshape.compile(path)
    source.graph.node[1].op_type = "Sub"
    time.sleep(0.02)  # A file's times are coarser than the clock.
    onnx.save(source, path)
    copy = pickle.loads(pickle.dumps(model))
    assert_agrees(copy(X), X @ WEIGHTS + BIAS)
    with pytest.raises(CompileError, match=r"giving b needs .*model\.onnx had changed"):
        copy(X, b=BIAS)


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_stored_tensor_of_bfloat16(is_raw):
    model = onnx_model("float[2] x", "c = Cast<to = 1>(w) y = Add(x, c)")
    bits = np.uint16([0x3FC0, 0xC000])
    data = {"raw_data": bits.tobytes()} if is_raw else {"int32_data": bits}
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.BFLOAT16, dims=[2], **data)
    assert anyshape.compile(model)(np.zeros(2, np.float32)).tolist() == [1.5, -2]


def test_strings_that_are_not_utf8(tmp_path):
    def in_latin1(attribute):
        model = onnx_model("float[n] x", "cafe = Neg(x) y = custom.F<k = 0.5>(cafe)")
        function = f"F<k>(a) => (b) {{ b = LeakyRelu<{attribute}: float = @k>(a) }}"
        header = '<domain: "custom", opset_import: ["" : 18]>'
        model.functions.append(onnx.parser.parse_function(f"{header} {function}"))
        data = model.SerializeToString().replace(b"cafe", b"caf\xe9")
        (path := tmp_path / "model.onnx").write_bytes(data)
        return path, onnx.load(path)

    for source in in_latin1("alpha"):
        assert anyshape.compile(source)(np.float32([-2, 2])).tolist() == [2, -1]
    for source in in_latin1("cafe"):
        with pytest.raises(CompileError, match=r"attribute: caf\\xe9"):
            anyshape.compile(source)


def test_external_data(external):
    assert_is_the_layer(external)


def test_external_data_behind_a_link_within_the_folder(external, tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "data").rename(tmp_path / "blobs/0")
    (tmp_path / "data").symlink_to("blobs/0")
    assert_is_the_layer(external)


def test_a_model_and_its_data_behind_links_as_in_download_caches(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(linear_layer(), blobs / "0", save_as_external_data=True, location="data")
    (blobs / "data").rename(blobs / "1")
    (snapshot / "model.onnx").symlink_to("../../blobs/0")
    (snapshot / "data").symlink_to("../../blobs/1")
    assert_is_the_layer(snapshot / "model.onnx")
    (tmp_path / "latest").symlink_to(snapshot)
    assert_is_the_layer(tmp_path / "latest/model.onnx")


def set_external(path, key, value):
    model = onnx.load(path, load_external_data=False)
    next(e for e in model.graph.initializer[0].external_data if e.key == key).value = value
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("link", "target", "location"), [("link", "data", "link"), ("folder", "", "folder/data")]
)
def test_external_data_follows_no_link_out_of_the_folder(
    external, tmp_path_factory, link, target, location
):
    private = tmp_path_factory.mktemp("private")
    (private / "data").write_bytes(WEIGHTS.tobytes())
    (external.parent / link).symlink_to(private / target)
    set_external(external, "location", location)
    with pytest.raises(CompileError, match=r"initializer w: .*outside the model's folder"):
        anyshape.compile(external)
    assert external_files(external) == {str(external.parent / "data")}


def test_an_external_length_of_zero_is_the_tensors_size(external):
    set_external(external, "length", "0")
    assert_is_the_layer(external)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("location", "gone", "missing or too short"),
        ("location", "../data", "outside the model's folder"),
        ("location", "/data", "outside the model's folder"),
        ("location", "da\0ta", "outside the model's folder"),
        ("location", "x" * 300, "missing or too short"),
        ("offset", "999999", "missing or too short"),
        ("offset", "-4", "not a number"),
        ("length", "8", "it has 8 bytes"),
    ],
)
def test_wrong_external_data(external, key, value, message):
    set_external(external, key, value)
    with pytest.raises(CompileError, match=f"initializer w: .*{message}"):
        anyshape.compile(external)


def test_external_data_needs_the_models_path(external):
    with pytest.raises(CompileError, match="compile the model from its path"):
        anyshape.compile(onnx.load(external, load_external_data=False))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.onnx", b"", "not an ONNX model"),
        ("m.onnx", b"<html>not found</html>", "not an ONNX model"),
        ("m.onnx", linear_layer().SerializeToString()[:2000], "cut short"),
        ("m.onnx", b"version https://git-lfs", "Git LFS pointer"),
        ("m.onnxtxt", b"g (float[n] x) => (float[n] y) { y = Neg(x }", "line: 1"),
        ("m.onnxtxt", b"g (float[99999999999999999999] x) => (float y) { }", "m.onnxtxt"),
    ],
    ids=range(6),
)
def test_bad_files(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(CompileError, match=message):
        anyshape.compile(tmp_path / name)


def test_all_unsupported_ops_and_types_are_listed_at_once():
    body = """a = custom.Thing(x) b = ai.onnx.ml.Scaler(a) d = custom.Thing(s) e = Cast<to = 17>(x)
    f = custom.Local(x) y = If(c) <
        then_branch = t () => (float[] o) { o = com.microsoft.nchwc.Conv(x) },
        else_branch = e () => (float[] k) { k = Constant<value_string = "k">() }
    >"""
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 19, "custom" : 1]>
        g (float[n] x, string[n] s, bool c) => (float[] y) {{ {body} }}
        <domain: "custom", opset_import: ["" : 19]>
        Local (p) => (q) {{ q = StringNormalizer(p) }}"""
    )
    with pytest.raises(CompileError) as caught:
        anyshape.compile(model)
    assert str(caught.value).splitlines()[1:] == [
        "  the type string at input s, read by Thing at d: handle text outside the model, and pass"
        " it numbers such as token ids",
        "  custom.Thing at a and 1 more",
        "  ai.onnx.ml.Scaler at b: export the model with tensor ops, or cut the graph ahead of this"
        " node",
        "  the type float8e4m3fn of Cast at e",
        "  StringNormalizer at f/q",
        "  com.microsoft.nchwc.Conv at o: these ops are laid out for one processor; compile the"
        " model as it was before ONNX Runtime optimized it",
        "  the type string of Constant at k",
    ]


def test_an_op_from_before_its_meaning_settled_is_refused():
    with pytest.raises(CompileError, match="Add of opset 6 at y"):
        anyshape.compile(onnx_model("float[n] x", "y = Add(x, x)", opset=6))


def test_unsorted_nodes_are_sorted():
    model = onnx_model("float[n, 40] x", "y = Add(a, b) b = Neg(a) a = Mul(x, x)")
    assert_agrees(anyshape.compile(model)(X), 0 * X)


def test_sparse_tensors():
    values, indices = np.float32([5, 7]), np.array([[0, 1], [1, 39]])
    parts = onnx.numpy_helper.from_array(values, "w"), onnx.numpy_helper.from_array(indices)
    sparse = onnx.helper.make_sparse_tensor(*parts, [2, 40])
    model = onnx_model("float[n, 40] x", "t = Add(x, w) y = Add(t, c)")
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["c"], sparse_value=sparse))
    want = X.copy()
    want[*indices.T] += 2 * values
    assert_agrees(anyshape.compile(model)(X), want)


def test_weights_beyond_two_gigabytes_into_a_file(external, tmp_path):
    model, start = onnx.load(external, load_external_data=False), 2**32 + 64
    with (tmp_path / "data").open("r+b") as file:
        file.seek(start)
        file.write(WEIGHTS.tobytes())
        file.seek(0)
        file.write(bytes(WEIGHTS.nbytes))
    next(e for e in model.graph.initializer[0].external_data if e.key == "offset").value = str(
        start
    )
    external.write_bytes(model.SerializeToString())
    assert_is_the_layer(external)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(nowhere)", "nothing defines nowhere"),
        ("y = Neg(a) a = Neg(y)", "cyclic"),
        ("y = Neg(x) y = Abs(x)", "y is defined twice"),
        ("y = Add(x)", "input size 1"),
        ("y = Add(x, i)", "cannot mix f32 and i64"),
        ("y = Neg<alpha = 1>(x)", "Unrecognized attribute: alpha"),
        ("y = Softmax<axis = 1.5>(x)", "axis"),
        ("y = Softmax<axis: int = @outer>(x)", "axis"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ("y = Concat(x, x)", "'axis' is missing"),
        ('y = Concat<axis = 0>("")', "is missing"),
        ('y = Max(x, "")', "is missing"),
        ("y = Concat<axis = 1>([1], [2])", "axis 1 is out of range"),
        ("y = Cast<to = 999>(x)", "number 999"),
        ("y = Transpose<perm = [0, 0]>(x)", "twice"),
        ("j = Cast<to = 7>(x) y = Reshape(x, j)", "a shape is a list"),
        (
            "s = Shape(x) z = Gather(s, [0]) e = Expand([1], z) y = Reshape(x, e)",
            "does not declare",
        ),
        ("y = Reshape(x, [-1, -1])", "only one size"),
        ("y = Reshape(x, [-2, 3])", "negative"),
        ("y = Reshape(x, [1, 1, 0])", "no size to copy"),
        ("y = Reshape<allowzero = 1>(x, [0, -1])", "cannot reshape"),
        ("y = Reshape([1, 2, 3], [2, 2])", "cannot reshape"),
        ("y = Expand([1], [-1])", "negative"),
        ("y = Expand(x, [2])", "cannot broadcast"),
        ("y = Squeeze(x, [1])", "cannot squeeze"),
        ("y = Unsqueeze(x, [3])", "out of range"),
        ("y = Slice(x, [0], [1], [0], [0])", "step that is not 0"),
        ("y = Slice(x, [0, 0], [1])", "each axis needs"),
        ("y = Gather(x, x)", "for indices, it takes integers, not f32"),
        ("y = Range(#0, #5, #0)", "the step is 0"),
        ("y = Range(#0, i, #1)", "must be scalars"),
        ("y = Tile(x, [2])", "cannot reshape"),
        ("y, z = Split<axis = 1>(x, [2, 2])", "cannot split"),
        ("y = DepthToSpace<blocksize = 2>(x)", "rank 4"),
        ("y = EyeLike(i)", "matrix"),
        ("y = MatMul(x, #1)", "cannot mix"),
        ("j = Cast<to = 1>(i) y = Gemm(x, j)", "must be matrices"),
        ("y = Constant<value_int = 1, value_float = 1.0>()", "exactly one value"),
        ("y = ConstantOfShape<value = float[2] {1, 2}>([1])", "one element"),
        ("y = Constant<value = float[3] {1, 2}>()", "data"),
    ],
)
def test_wrong_nodes_are_named(body, message):
    with pytest.raises(CompileError, match=f"(?s) at y: .*{message}"):
        anyshape.compile(onnx_model("float[n, 3] x, int64[2] i", body))


@pytest.mark.parametrize(
    ("inputs", "opset", "message"),
    [
        ("string[n] x", 18, "the type string at input x, read by Softmax at y"),
        ("seq(float[n]) x", 18, "the type sequence at input x, .*: pass its elements"),
        ("float[n] x, float[n] x", 18, "input x: there are two"),
        ("float[n] x", 999, "opset 999"),
    ],
)
def test_wrong_graphs(inputs, opset, message):
    with pytest.raises(CompileError, match=message):
        anyshape.compile(onnx_model(inputs, "y = Softmax(x)", opset))


def damaged(seed):
    model = onnx_model(
        "float[n, 3] x",
        """s = Shape(x) g = Gather<axis = 0>(s, [1, 0]) r = Reshape(x, g) t = Transpose(r)
        c = Constant<value = float[3] {1, 2, 3}>() a = Add(t, w) u = Unsqueeze(c, [0])
        j = Concat<axis = 0>(a, u) l = Slice(j, [1], [9], [0], [2]) y = Cast<to = 7>(l)""",
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(BIAS[:3], "w"))
    rng, data = random.Random(seed), bytearray(model.SerializeToString())
    position = rng.randrange(len(data))
    data[position] = rng.choice([rng.randrange(256), data[position] ^ 1, data[position] | 128])
    return bytes(data)


def test_damaged_files_are_imported_or_refused():
    refused = 0
    for seed in range(400):
        try:
            import_bytes(damaged(seed), "onnx", None).verify()
        except CompileError:
            refused += 1
    assert 0 < refused < 400
