"""After every pass, the text of a module is the whole of it."""

import gc
import re
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from io import StringIO
from pathlib import Path

import pytest
from tests.helpers.support import EXAMPLES, PIPELINE, ROOT, expand_types, parse
from tests.helpers.text_programs import PROGRAMS
from xdsl.printer import Printer

import anyshape
from anyshape import pipeline
from anyshape.dialects import relax
from anyshape.dialects.diagnostics import verify
from anyshape.dialects.function import values_defined_by
from anyshape.dialects.registry import new_context
from anyshape.frontend.mlir import parse_mlir
from anyshape.frontend.sources import read_source
from anyshape.lowering.llvm.module import emit_module
from anyshape.tools.opt import main
from anyshape.tracing import UntypedFunction

FILES = sorted([*EXAMPLES.glob("*.mlir"), *(ROOT / "tests" / "programs").glob("*.mlir")])
TRACED = sorted(path for path in EXAMPLES.glob("*.py") if "@anyshape.function" in path.read_text())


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
    for count, item in enumerate(PIPELINE, 1):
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
            for again in PIPELINE[:count]:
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


def traced_case(path):
    """Most of the functions without types are long programs."""
    is_long = "@anyshape.function\n" in path.read_text() and path.stem != "csr_matvec"
    return pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * is_long)


@pytest.mark.parametrize("script", [traced_case(path) for path in TRACED])
def test_traced_examples(script, tmp_path):
    found = runpy.run_path(str(script)).values()
    functions = [item for item in found if isinstance(item, anyshape.Function)]
    if any(isinstance(item, UntypedFunction) for item in functions):
        # The script's own calls give the types.
        found = runpy.run_path(str(script), run_name="__main__").values()
        untyped = (item for item in found if isinstance(item, UntypedFunction))
        functions = [typed for item in untyped for typed, _ in item._versions.values()]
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
        return text_of(module) + emit_module(module).llvm_ir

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
