"""ptxas accepts the kernels of small seeded models. check_ptx.py does the same for real ones."""

import numpy as np
import onnx
import pytest
from encoder import Encoder
from tests.helpers.gpu_support import ARCHITECTURES, assemble, find_ptxas, ptx_for
from tests.helpers.support import parse
from xdsl.dialects.builtin import UnitAttr

import anyshape
from anyshape import ops, pipeline
from anyshape.dialects import cuda


def encoder():
    return Encoder(layers=1, hidden=16, heads=2, inner=16, vocabulary=9, positions=9).traced()


def convolutional():
    model = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 19]>
    net (float16[n, 3, h, w] x) => (float16[n, 8, 1, 1] y) {
      c = Conv <pads = [1, 1, 1, 1]> (x, filters)
      r = Relu(c)
      p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
      y = GlobalAveragePool(p)
    }""")
    filters = np.random.default_rng(0).standard_normal((8, 3, 3, 3)).astype(np.float16)
    model.graph.initializer.append(onnx.numpy_helper.from_array(filters, "filters"))
    return model


def assorted():
    """It needs libdevice, shuffles of each width, a serial kernel and checks."""

    @anyshape.function("f64[n, 40]", "i8[n, 40]")
    def mixed(x, y):
        return ops.sum(ops.sin(x) % 0.3, axis=1), ops.max(y // y, axis=1), ops.argsort(y)

    return mixed


def attention_in_bf16():
    @anyshape.function("bf16[b, n, 16]")
    def attend(x):
        return ops.attention(x, x, x), x.mT

    return attend


@pytest.mark.skipif(find_ptxas() is None, reason="ptxas is not installed")
@pytest.mark.parametrize("model", [encoder, convolutional, assorted, attention_in_bf16])
def test_ptxas_accepts_every_kernel(model):
    ptx = ptx_for(model())
    for architecture in ARCHITECTURES:
        assembled = assemble(ptx, architecture).count("Compiling entry function")
        assert assembled == ptx.count(".entry ") > 3


@pytest.mark.skipif(find_ptxas() is None, reason="ptxas is not installed")
def test_many_reductions_down_columns_fit_in_shared_memory():
    @anyshape.function("f64[128, 512]")
    def sums(x):
        return sum(ops.sum(x + float(i), axis=0) for i in range(13))

    assert "columns" in assemble(ptx_for(sums), ARCHITECTURES[0])


def test_kernels_for_one_target_are_refused_by_the_other():
    module = parse("""
    relax.func @main(%x: f32[n]) -> f32[n] {
      %y = relax.neg %x : (f32[n]) -> f32[n]
      relax.return %y : f32[n]
    }""")
    pipeline.lower(for_cpu := module.clone())
    with pytest.raises(anyshape.CompileError, match="scheduled for the CPU"):
        ptx_for(for_cpu)
    module.attributes[cuda.TARGET] = UnitAttr()
    with pytest.raises(anyshape.CompileError, match="this module is for a GPU"):
        anyshape.compile(module)
    with pytest.raises(anyshape.CompileError, match="tf32 is an option of the target 'cuda'"):
        anyshape.compile(for_cpu, tf32=True)
