"""Which nodes each call is credited with, after the passes that move work between calls."""

import numpy as np
import onnx
import pytest
from tests.helpers.support import parse

import anyshape
from anyshape import ops, pipeline
from anyshape.analysis.origins import Origins
from anyshape.dialects import relax
from anyshape.driver.building import read_module
from anyshape.driver.options import Options


def credits(source, once=False, **options):
    """Lists the places of what each call computes: the initializer's if `once`, or the others."""
    module = read_module(source, Options(**options))
    origins = Origins(module)
    with origins.following():
        pipeline.lower(module, stop_at="shape_heap", after=lambda *_: origins.update())
    hosts = (op for op in module.ops if type(op) is relax.FuncOp and bool(op.initializer) == once)
    calls = (op for host in hosts for op in host.walk() if isinstance(op, relax.CallDpsOp))
    return [" ".join(dict.fromkeys(x.place for x in origins.computed_by(op))) for op in calls]


def model(graph, **weights):
    """Each weight is an array, or the shape of a random one. A node is called as its result."""
    made = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> main {graph}')
    random = np.random.default_rng(0)
    for name, weight in weights.items():
        array = random.standard_normal(weight, np.float32) if type(weight) is tuple else weight
        made.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return made


def test_merged_products_have_all_their_nodes_and_their_reader_has_none_of_them():
    graph = """(float[n, 32] x) => (float[n, 32] y) {
      q = MatMul(x, wq)  qb = Add(q, bq)  k = MatMul(x, wk)  kb = Add(k, bk)
      qt = Transpose(qb)  kt = Transpose(kb)  y = Mul(qt, kt)
    }"""
    source = model(graph, wq=(32, 32), wk=(32, 32), bq=(32,), bk=(32,))
    assert credits(source) == ["q qb k kb", "qt kt y"]


def test_the_steps_of_a_convolution_are_not_credited_with_its_epilogue_or_the_layer_before():
    graph = """(float[n, 32, h, w] x) => (float[n, 32, a, b] y) {
      c = Conv(x, w3)  r = Relu(c)  d = Conv(r, w1)  y = Tanh(d)
    }"""
    found = credits(model(graph, w3=(32, 32, 3, 3), w1=(32, 32, 1, 1)))
    # The image is transposed, and then come Winograd's steps, of which the last may redo the
    # convolution directly. The transposition back is no node.
    assert found == ["c", "c", "c", "c", "c r", "d y", ""]


def test_dequantizing_is_credited_to_each_kernel_that_does_it():
    graph = """(uint8[n, 64] x) => (float[n, 64] y, float[n, 64] z) {
      a = DequantizeLinear(x, scale)  b = DequantizeLinear(w, scale)
      y = MatMul(a, b)  z = Exp(a)
    }"""
    source = model(graph, scale=np.float32(0.1), w=np.ones((64, 64), np.int8))
    *steps, product, other = credits(source)
    assert (set(steps) - {"y"}, product, other) == (set(), "a b y", "a z")


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_quantizing_adds_work_only_for_the_product(quantize):
    graph = (
        "(float[n, 256] x) => (float[n, 256] y) { s = Softmax(x)  p = MatMul(s, w)  y = Relu(p) }"
    )
    first, *steps, last = credits(model(graph, w=(256, 256)), quantize=quantize)
    assert (first, set(steps), last) == ("s", {"p"}, "p y")


def test_an_operand_that_is_quantized_once_for_two_products_is_credited_to_both():
    graph = """(float[n, 64] x) => (float[n, 128] y) {
      a = MatMul(x, v)  b = MatMul(x, w)  s = Sigmoid(a)  y = Mul(s, b)
    }"""
    *steps, _, _ = credits(model(graph, v=(64, 128), w=(64, 128)), quantize="int4")
    assert set(steps) == {"a b"}


def test_a_gather_from_a_products_quantized_weights_has_no_part_in_the_product():
    graph = """(int64[n] ids) => (float[n, 512] y) {
      g = Gather(table, ids)  s = Softmax(g)  t = Transpose(table)  y = MatMul(s, t)
    }"""
    found = credits(model(graph, table=(512, 256)), quantize="int8")
    assert [call for call in found if "g" in call] == ["g s"]


def test_work_that_moves_past_a_reshape_takes_its_node_along():
    graph = """(float[n, 4, 8] x, float[8, 8] w) => (float[m, 8] y) {
      p = MatMul(x, w)  v = Reshape(p, to)  e = Exp(v)  y = Softmax(e)
    }"""
    assert credits(model(graph, to=[-1, 8])) == ["p v e", "y"]


def test_a_product_that_computes_only_a_slice_keeps_its_nodes():
    graph = """(float[6, 8] x, float[8, 8] w) => (float[1, 8] y) {
      p = MatMul(x, w)  e = Exp(p)  y = Slice(e, start, stop)
    }"""
    assert credits(model(graph, start=[5], stop=[6]))[-1] == "p e y"


def test_a_shared_product_has_both_nodes():
    graph = """(float[n, 8] x, float[8, 8] w) => (float[n, 8] y, float[n, 8] z) {
      p = MatMul(x, w)  q = MatMul(x, w)  y = Exp(p)  z = Sin(q)
    }"""
    assert credits(model(graph)) == ["p q", "y", "z"]


def test_equal_calls_that_are_merged_after_fusion_have_the_nodes_of_both():
    graph = """(float[n, 8] x) => (float[n, 8] y, float[n, 8] z) {
      a = Exp(x)  s = Softmax(a)  b = Exp(x)  t = Softmax(b)  y = Mul(s, t)  z = Sub(s, t)
    }"""
    assert credits(model(graph)) == ["a b", "s t", "y", "z"]


def test_equal_work_on_a_weight_is_done_once_for_both_nodes():
    graph = """(float[n, 8] x) => (float[n, 8] y, float[n, 8] z) {
      a = Exp(w)  b = Exp(w)  y = Add(x, a)  z = Mul(x, b)
    }"""
    source = model(graph, w=(8,))
    assert (credits(source, once=True), credits(source)) == (["a b"], ["y", "z"])


def test_on_a_gpu_an_epilogue_moves_to_the_next_kernel():
    graph = """(float[n, 8] x, float[8, 8] w, float[8] b) => (float[n, 8] y) {
      p = MatMul(x, w)  a = Add(p, b)  y = Softmax(a)
    }"""
    assert credits(model(graph), target="cuda") == ["p", "a y"]


def test_appending_to_state_is_not_credited_to_its_reader():
    graph = """(float[n, 4] x, float[p, 4] past) => (float[q, 4] y, float[q, 4] present) {
      present = Concat <axis = 0> (past, x)  y = Exp(present)
    }"""
    *appending, reader = credits(model(graph), state=(("past", "present"),))
    assert (set(appending), reader) == ({"present"}, "y")


def test_text_has_positions_and_an_op_that_changes_nothing_has_no_call():
    text = """relax.func @main(%x: f32[n, 8], %w: f32[8, 8]) -> f32[n, 8] {
      %p = relax.matmul %x, %w : (f32[n, 8], f32[8, 8]) -> f32[n, 8]
      %c = relax.cast %p : (f32[n, 8]) -> f32[n, 8]
      %y = relax.exp %c : (f32[n, 8]) -> f32[n, 8]
      relax.return %y : f32[n, 8]
    }"""
    (places,) = credits(parse(text))
    assert [place.split(":")[-2] for place in places.split()] == ["2", "4"]


def test_traced_python_has_lines():
    @anyshape.function("f32[n, 8]", "f32[8, 8]")
    def layer(x, w):
        product = x @ w
        positive = ops.relu(product)
        return ops.softmax(positive)

    lines = [[int(place.split(":")[1]) for place in call.split()] for call in credits(layer.module)]
    first = lines[0][0]
    assert lines == [[first, first + 1], [first + 2]]
