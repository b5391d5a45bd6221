"""Folding, sharing and dropping ops changes no result, in the pipeline or by the stock passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tests.helpers.differential import softmax
from tests.helpers.gpu_support import gpu_of
from tests.helpers.onnx_models import onnx_model
from tests.helpers.support import compile_text, kernel_calls, parse, refused
from xdsl.irdl import irdl_op_definition
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination

import anyshape
from anyshape import ops
from anyshape.analysis.attention import find_attention
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.registry import new_context
from anyshape.dialects.relax.tensor_op import syntax
from anyshape.extension import LEVELS
from anyshape.frontend.sources import read_source

STOCK = (CommonSubexpressionElimination, CanonicalizePass, DeadCodeElimination)
RANDOM = np.random.default_rng(0)

PRODUCT_TWICE = """
relax.func @main(%a: f32[?, ?], %b: f32[?, ?]) -> f32[?, ?] {
  %p = relax.matmul %a, %b : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
  %t = relax.tanh %p : (f32[?, ?]) -> f32[?, ?]
  %q = relax.matmul %a, %b : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
  %y = relax.add %t, %q : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
  relax.return %y : f32[?, ?]
}"""

EVERYTHING = """
te.func @twice(%x: f32[n, m]) -> f32[n, m] {
  %y = te.compute (i, j) -> %x[i, j] * 2.0 : f32[n, m]
  te.return %y : f32[n, m]
}
relax.func @main(%x: f32[n, m], %y: f32[k], %ids: i64[2], %go: i1[])
    -> (f32[n, m], f32[n, m], f32[n, m], f32[n, m]) {
  %unused_sum = relax.add %x, %y : (f32[n, m], f32[k]) -> f32[n, ?]
  %unused_taken = relax.gather %y, %ids axis 0 : (f32[k], i64[2]) -> f32[2]
  %unused_exp = relax.exp %x : (f32[n, m]) -> f32[n, m]
  %first = relax.softmax %x axis 1 : (f32[n, m]) -> f32[n, m]
  %same = relax.cast %x : (f32[n, m]) -> f32[n, m]
  %second = relax.softmax %same axis 1 : (f32[n, m]) -> f32[n, m]
  %a = relax.call_dps @twice(%first) : (f32[n, m]) -> f32[n, m]
  %b = relax.call_dps @twice(%second) : (f32[n, m]) -> f32[n, m]
  %over = relax.call_dps @twice(%a) into(%a : f32[n, m]) : (f32[n, m]) -> f32[n, m]
  %chosen = relax.if %go -> f32[n, m] {
    %negated = relax.neg %x : (f32[n, m]) -> f32[n, m]
    relax.yield %negated : f32[n, m]
  } else {
    relax.yield %second : f32[n, m]
  }
  %after = relax.neg %x : (f32[n, m]) -> f32[n, m]
  relax.return %b, %over, %chosen, %after : f32[n, m], f32[n, m], f32[n, m], f32[n, m]
}"""


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def after_stock_passes(module):
    for item in STOCK:
        item().apply(new_context(), module)
        verify(module)
    return module


def check_everything(model):
    y, ids = normal(11), np.array([0, -1])
    for rows, go in ((0, True), (1, False), (5, True)):
        x = normal(rows, 11)
        expected = 2 * softmax(x), 4 * softmax(x), -x if go else softmax(x), -x
        for pair in zip(model(x, y, ids, np.array(go)), expected, strict=True):
            assert_allclose(*pair, rtol=1e-5)
    refused(model, x, normal(3), ids, np.array(True), saying="cannot broadcast")
    refused(model, x, y, np.array([0, 11]), np.array(True), saying="11")


@pytest.mark.parametrize("level", [None, *LEVELS])
def test_stock_passes_keep_results_and_checks_at_every_level(level):
    module = anyshape.lower(parse(EVERYTHING), stop_at=level) if level else parse(EVERYTHING)
    check_everything(anyshape.compile(after_stock_passes(module)))


def test_stock_passes_keep_a_gpus_kernels():
    module = after_stock_passes(anyshape.lower(parse(EVERYTHING), "cuda"))
    with gpu_of("emulator"):
        check_everything(anyshape.compile(module, "cuda", cache=False))


def traced_product_twice():
    return anyshape.function("f32[n, k]", "f32[k, m]")(lambda a, b: ops.tanh(a @ b) + a @ b).module


def imported_product_twice():
    body = "p = MatMul(a, b) t = Tanh(p) q = MatMul(a, b) y = Add(t, q)"
    return onnx_model("float[n, k] a, float[j, m] b", body)


@pytest.mark.parametrize(
    "source", [lambda: parse(PRODUCT_TWICE), traced_product_twice, imported_product_twice]
)
def test_a_product_that_is_written_twice_is_computed_once(source):
    (kernel,) = kernel_calls(source())
    assert str(kernel).count("sum(") == 1


def test_a_shared_product_is_right_and_still_checks_its_sizes():
    model, a, b = compile_text(PRODUCT_TWICE), normal(3, 4), normal(4, 5)
    assert_allclose(model(a, b), np.tanh(a @ b) + a @ b, atol=1e-5)
    with pytest.raises(anyshape.InputError):
        model(a, a)


def test_equal_outputs_are_arrays_of_their_own():
    first, second = anyshape.function("f32[n]")(lambda x: (x + 1, x + 1))(np.zeros(2, np.float32))
    first[:] = 0
    assert second.tolist() == [1, 1]


def test_sharing_breaks_neither_attention_nor_a_normalisation():
    @anyshape.function("f32[n, 8]", "f32[m, 8]", "f32[m, 8]", "f32[m, 8]")
    def two_attentions(q, k, v, w):
        return tuple(ops.softmax(q @ k.T * 0.5, axis=-1) @ values for values in (v, w))

    @anyshape.function("f32[n, 8]", "f32[8]", "f32[8]")
    def two_norms(x, a, b):
        return tuple((x - x.mean(axis=-1, keepdims=True)) * scale for scale in (a, b))

    outputs = [kernel.tensors()[1][0] for kernel in kernel_calls(two_attentions.module)]
    assert sum(find_attention(output) is not None for output in outputs) == 2
    assert len(kernel_calls(two_norms.module)) == 2


def test_no_dead_op_is_left_by_the_import_or_by_any_pass():
    body = """
        half = Constant<value_float = 0.5>() s = Shape(x) unused = Exp(x) more = Softmax(unused)
        h = Mul(x, half) r = Reshape(h, s) y = ReduceSum(r, [1])"""

    def check(name, module, seconds=0):
        dead = [op for op in module.walk() if op.results and not op.results[0].uses]
        assert dead == [], name

    module = read_source(onnx_model("float[n, 4] x", body))
    check("the import", module)
    anyshape.lower(module, stop_at="fused", after_pass=check)


def test_an_op_without_a_definition_is_left_for_its_own_pass():
    @irdl_op_definition
    class OpaqueOp(relax.TensorOp):
        name = "test.opaque"
        assembly_format = syntax()

        def shape_rule(self, rules, x):
            return x

    module = parse("relax.func @main(%x: f32[n]) { relax.return }")
    block = module.body.block.first_op.block
    block.insert_op_before(OpaqueOp.of(block.args, block.arg_types[0]), block.last_op)
    assert "test.opaque" in str(anyshape.lower(after_stock_passes(module), stop_at="relax"))
