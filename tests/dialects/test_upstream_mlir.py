"""Upstream's mlir-opt takes the generic form of every level, and what it prints still runs."""

import subprocess
from io import StringIO

import numpy as np
import onnx
import pytest
from tests.helpers.gpu_support import gpu_of
from tests.helpers.support import EXAMPLES, parse
from tests.helpers.text_programs import PROGRAMS
from tests.helpers.upstream import MLIR_OPT, needs_mlir_opt
from xdsl.printer import Printer

import anyshape
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.registry import new_context
from anyshape.extension import LEVELS
from anyshape.frontend.mlir import parse_mlir
from anyshape.tools.made_up import complete_feeds

pytestmark = needs_mlir_opt

WITH_LOCATIONS = "-mlir-print-op-generic", "-mlir-print-debuginfo"
LAYERS = """<ir_version: 9, opset_import: ["" : 18]>
layers (float[n, 2, h, 4] x, float[3, 2, 3, 3] w, float[4, k] m)
    => (float[?, ?, ?, ?] y, int64[?, ?] z) {
  ["/a->b/<Conv>"] c = Conv<pads = [1, 1, 1, 1]>(x, w)
  axis = Constant<value_int = 2>()
  sums = CumSum(c, axis)
  y = MatMul(sums, m)
  z = NonZero(m)
}"""


def generic(module):
    stream = StringIO()
    Printer(stream, print_generic_format=True, print_debuginfo=True).print_op(module)
    return stream.getvalue()


def through_upstream(texts, *flags):
    command = [MLIR_OPT, "-allow-unregistered-dialect", "-split-input-file", *flags]
    done = subprocess.run(command, input="\n// -----\n".join(texts), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
    modules = [parse_mlir(new_context(), text, None) for text in done.stdout.split("// -----\n")]
    for module in modules:
        verify(module)
    return modules


def check_every_level(source, target="cpu", flags=()):
    stages = [source]
    for level in LEVELS:
        stages.append(anyshape.lower(stages[-1], target, stop_at=level))
    model = anyshape.compile(source, target, threads=1)
    # By position, because upstream renames the parameters.
    inputs = complete_feeds(model.inputs, {}, {}).values()
    expected, modules = model(*inputs), through_upstream(map(generic, stages[1:]), *flags)
    for level, module in zip(LEVELS, modules, strict=True):
        results = anyshape.compile(module, target, threads=1)(*inputs)
        np.testing.assert_equal(results, expected, level)


@pytest.mark.parametrize("name", ["control_flow", "tuples", "beyond_ascii", "special_constants"])
def test_programs(name):
    check_every_level(parse(PROGRAMS[name]))


def test_an_onnx_model_with_its_locations():
    check_every_level(onnx.parser.parse_model(LAYERS), flags=WITH_LOCATIONS)


def test_the_levels_of_a_gpu():
    with gpu_of("emulator"):
        check_every_level(EXAMPLES / "attention.mlir", "cuda")
