"""After every pass, the text of a module is the whole of it."""

import gc
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from pathlib import Path

import pytest
from support import EXAMPLES, ROOT, expand_types, parse
from xdsl.printer import Printer

import anyshape
from anyshape import pipeline
from anyshape.analysis.integer_shapes import values_defined_by
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.sources import read_source
from anyshape.lowering.llvm.module import emit_module
from anyshape.lowering.target import Target
from anyshape.tools.opt import main

FILES = sorted([*EXAMPLES.glob("*.mlir"), *(ROOT / "tests" / "programs").glob("*.mlir")])
TRACED = sorted(path for path in EXAMPLES.glob("*.py") if "@anyshape.function" in path.read_text())

PROGRAMS = {
    "control_flow": """
    relax.func private @twice(%v: f32[k]) -> f32[k * 2] {
      %0 = relax.concat %v, %v axis 0 : (f32[k], f32[k]) -> f32[?]
      relax.return %0 : f32[?]
    }
    relax.func @main(%x_1: f32[n], %go: i1[]) -> (f32[?], f32[?]) where n <= 512 {
      %cell = relax.ref_create %x_1 : f32[n] -> !relax.ref<f32[?]>
      %y = relax.if %go -> f32[?] {
        %y_1 = relax.call @twice(%x_1) : (f32[n]) -> f32[?]
        relax.ref_write %cell, %y_1 : !relax.ref<f32[?]>, f32[?]
        relax.yield %y_1 : f32[?]
      } else {
        %y_2 = relax.exp %x_1 : (f32[n]) -> f32[n]
        relax.yield %y_2 : f32[n]
      }
      %z = relax.loop %go (%acc: f32[k] = %y) -> f32[?] {
        %grown = relax.concat %acc, %x_1 axis 0 : (f32[k], f32[n]) -> f32[?]
        %stop = relax.constant false : i1[]
        relax.yield %stop, %grown : i1[], f32[?]
      }
      %held = relax.ref_read %cell : !relax.ref<f32[?]> -> f32[?]
      relax.return %z, %held : f32[?], f32[?]
    }""",
    "tuples": """
    relax.func @main(%pair: !relax.tuple<f32[n], f32[?]>, %sh: !relax.shape<[2 * m + 1]>)
        -> !relax.tuple<f32[?], !relax.shape<[m]>> {
      %a = relax.tuple_get %pair[0] : !relax.tuple<f32[n], f32[?]> -> f32[n]
      %b = relax.tuple_get %pair[1] : !relax.tuple<f32[n], f32[?]> -> f32[?]
      %sum = relax.add %a, %b : (f32[n], f32[?]) -> f32[?]
      %half = relax.shape : !relax.shape<[m]>
      %out = relax.tuple(%sum, %half)
        : (f32[?], !relax.shape<[m]>) -> !relax.tuple<f32[?], !relax.shape<[m]>>
      relax.return %out : !relax.tuple<f32[?], !relax.shape<[m]>>
    }""",
    "unknown_dims": """
    relax.func @main(%0: f32[?, ?], %1: f32[?, ?], %any: f32[*]) -> f32[?] {
      %out = relax.dataflow -> f32[?] {
        %product = relax.matmul %0, %1 : (f32[?, ?], f32[?, ?]) -> f32[?, ?]
        %known = relax.match_shape %any : f32[*] -> f32[rows, ?]
        %both = relax.concat %product, %known axis 0 : (f32[?, ?], f32[rows, ?]) -> f32[?, ?]
        %soft = relax.softmax %both axis 1 : (f32[?, ?]) -> f32[?, ?]
        %total = relax.sum %soft axes [0] : (f32[?, ?]) -> f32[?]
        relax.output %total : f32[?]
      }
      relax.return %out : f32[?]
    }""",
    "beyond_ascii": """
    relax.func @main(%x: f32["größe", "min"]) -> f32["größe", "min"] {
      relax.assert "größe" <= 8, "zu groß: {x}"
      %y = relax.exp %x : (f32["größe", "min"]) -> f32["größe", "min"] loc("/é/Exp")
      relax.return %y : f32["größe", "min"]
    }""",
    "special_constants": """
    relax.func @main(%x: f32[n, 4], %d: f64[n]) -> (f32[n, 4], f64[n]) {
      %specials = relax.constant [inf, -inf, nan, -0.0] : f32[4]
      %zeros = relax.constant [0.0, -0.0, 1.0e-45, 0.1] : f32[4]
      %payloads = relax.constant bytes<"0x0100C07F0000C0FF0100807FFFFFFFFF"> : f32[4]
      %zero = relax.constant -0.0 : f32[]
      %payload = relax.constant bytes<"0x2301C0FF"> : f32[]
      %low = relax.constant -inf : f64[]
      %a = relax.add %x, %specials : (f32[n, 4], f32[4]) -> f32[n, 4]
      %b = relax.add %a, %zeros : (f32[n, 4], f32[4]) -> f32[n, 4]
      %c = relax.add %b, %payloads : (f32[n, 4], f32[4]) -> f32[n, 4]
      %e = relax.add %c, %zero : (f32[n, 4], f32[]) -> f32[n, 4]
      %f = relax.add %e, %payload : (f32[n, 4], f32[]) -> f32[n, 4]
      %g = relax.maximum %d, %low : (f64[n], f64[]) -> f64[n]
      relax.return %f, %g : f32[n, 4], f64[n]
    }""",
}


def text_of(module):
    stream = StringIO()
    Printer(stream, print_debuginfo=True).print_op(module)
    return stream.getvalue()


def constants_of(module):
    return [op.value for op in module.walk() if isinstance(op, relax.ConstantOp)]


def llvm_ir(path, folder):
    assert main([str(path), "-t", "llvm-ir", "-o", str(folder / "out.ll")]) == 0
    return (folder / "out.ll").read_text(encoding="utf-8")


def assert_same(actual, expected, what):
    """Line by line, because pytest takes minutes to compare two long texts."""
    for got, wanted in zip(actual.splitlines(), expected.splitlines(), strict=True):
        assert got == wanted, what


def check_every_stage(path, folder):
    """Each stage's text leads to the next stage's, and the last to the same code as the source."""
    module, previous, resumed = read_source(path), None, None
    for count, item in enumerate(pipeline.PIPELINE, 1):
        item().apply(new_context(), module)
        verify(module)
        text, where = text_of(module), f"after {item.name}"
        values = [value for op in module.walk() for value in values_defined_by(op)]
        assert all(value.name_hint for value in values), where
        if text == previous:
            continue
        previous, code = text, re.sub(r'"(\\.|[^"\\])*"', "", text)
        assert not re.findall(r"%(?:\d+|[\w.$-]*_\d+)(?![\w.$-])", code), where

        if resumed is not None:
            for again in pipeline.PIPELINE[:count]:
                again().apply(new_context(), resumed)
            assert_same(text_of(resumed), text, f"resuming for {item.name}")
        resumed = parse_mlir(new_context(), text, None)
        assert_same(text_of(resumed), text, where)
        assert constants_of(resumed) == constants_of(module), where

    (folder / "last.mlir").write_text(text, encoding="utf-8")
    assert_same(llvm_ir(folder / "last.mlir", folder), llvm_ir(path, folder), "resuming at the end")


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files(path, tmp_path):
    check_every_stage(path, tmp_path)


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, tmp_path):
    path = tmp_path / f"{name}.mlir"
    path.write_text(expand_types(PROGRAMS[name]), encoding="utf-8")
    check_every_stage(path, tmp_path)


@pytest.mark.parametrize("script", TRACED, ids=lambda path: path.stem)
def test_traced_examples(script, tmp_path):
    found = runpy.run_path(str(script)).values()
    functions = [item for item in found if isinstance(item, anyshape.Function)]
    assert functions
    for function in functions:
        path = tmp_path / "traced.mlir"
        path.write_text(text_of(function.module), encoding="utf-8")
        check_every_stage(path, tmp_path)


@pytest.mark.slow
def test_minilm(minilm_path, tmp_path):
    check_every_stage(Path(minilm_path), tmp_path)


def test_many_threads_give_the_text_that_one_does():
    def compiled(text):
        module = parse(text)
        pipeline.lower(module)
        return text_of(module) + emit_module(module, Target.host()).llvm_ir

    texts = [PROGRAMS[name] for name in ("control_flow", "tuples", "unknown_dims")]
    expected = list(map(compiled, texts))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(6) as pool:
            results = list(pool.map(compiled, texts * 2))
    finally:
        sys.setswitchinterval(interval)
    for result, wanted in zip(results, expected * 2, strict=True):
        assert_same(result, wanted, "in a thread")
    assert gc.isenabled()
