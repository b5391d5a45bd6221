"""Back ends, their tables of schedules, and the passes that a pass needs."""

from typing import ClassVar
from unittest import mock

import numpy as np
import pytest
from tests.helpers.support import EXAMPLES, compile_text, parse, refused
from xdsl.irdl import irdl_op_definition

import anyshape
from anyshape import pipeline
from anyshape.dialects import te
from anyshape.dialects.function import functions
from anyshape.dialects.relax import TensorOp
from anyshape.dialects.relax.tensor_op import syntax
from anyshape.lowering.cpu import schedule
from anyshape.lowering.cpu.backend import CpuBackend
from anyshape.lowering.scheduling import Schedule
from anyshape.tools import opt
from anyshape.transforms.base import Pass
from anyshape.transforms.infer_shapes import InferShapes
from anyshape.transforms.unique_names import UniqueNames

ATTENTION = EXAMPLES / "attention.mlir"
READS_AT = """
te.func @read0(%x: f32[n], %y: f32[m]) -> f32[n] {{
  %z = te.compute (i) -> %y[{index}] : f32[n]
  te.return %z : f32[n]
}}
relax.func @main(%x: f32[n], %y: f32[m]) -> f32[n] {{
  %z = relax.call_dps @read0(%x, %y) : (f32[n], f32[m]) -> f32[n]
  relax.return %z : f32[n]
}}"""


@pytest.fixture
def inferences():
    with mock.patch.object(InferShapes, "run", autospec=True, side_effect=InferShapes.run) as run:
        yield run


@pytest.mark.parametrize("target", pipeline.BACKENDS)
def test_a_compile_infers_shapes_once(target, inferences):
    anyshape.lower(ATTENTION, target)
    assert inferences.call_count == 1


def test_new_checks_and_an_extensions_pass_each_call_for_inference_again(inferences):
    anyshape.lower(parse(READS_AT.format(index="i")))
    assert inferences.call_count == 2
    inferences.reset_mock()
    anyshape.lower(ATTENTION, extensions=[anyshape.Extension(passes={"te": [UniqueNames()]})])
    assert inferences.call_count == 2


@pytest.mark.parametrize("backend", pipeline.BACKENDS.values(), ids=pipeline.BACKENDS)
def test_a_back_end_lists_each_need_ahead_of_its_pass(backend):
    for position, item in enumerate(backend.pipeline):
        assert set(item.needs) <= set(backend.pipeline[:position]), item.name


class ReadFurther(Pass):
    name = "read-further"

    def run(self, module, names):
        (old,) = functions(module, te.FuncOp).values()
        (new,) = functions(parse(READS_AT.format(index="i + 1")), te.FuncOp).values()
        new.detach()
        module.body.block.insert_op_before(new, old)
        module.body.block.erase_op(old)


@pytest.mark.parametrize("level", ["relax", "te", "fused"])
def test_the_reads_that_an_extensions_pass_adds_are_checked(level):
    extension = anyshape.Extension(passes={level: [ReadFurther()]})
    model, x = compile_text(READS_AT.format(index="i"), extensions=[extension]), np.float32([1, 2])
    assert model(x[:1], x).tolist() == [2]
    refused(model, x, x, saying="y[i + 1] is outside its shape")


@irdl_op_definition
class MisdefinedOp(TensorOp):
    name = "relax.misdefined"
    ARITY: ClassVar[int] = 1
    assembly_format = syntax()

    def shape_rule(self, rules, x):
        return x

    def define(self, result, x):
        return te.compute([x.shape[0] + 1], lambda i: x[0])


def test_a_definition_that_breaks_its_shape_rule_is_refused(tmp_path):
    type, path = "!relax.tensor<[4], f32>", tmp_path / "program.mlir"
    path.write_text(f"""relax.func @main(%x: {type}) -> {type} {{
      %y = relax.misdefined %x : ({type}) -> {type}
      relax.return %y : {type}
    }}""")
    with pytest.raises(anyshape.CompileError, match=r"\[5\]"):
        anyshape.lower(path, extensions=[anyshape.Extension(ops=[MisdefinedOp])])


def test_the_first_row_that_matches_schedules_an_output(monkeypatch):
    def store_seven(out, _):
        seven = te.const(7, out.tensor.dtype)
        out.evaluator(out.nest).write(seven, out.point)

    scalars = Schedule(lambda out: None if out.nest.axes else out.nest, store_seven)
    monkeypatch.setattr(schedule, "SCHEDULES", (scalars, *schedule.SCHEDULES))
    model = compile_text(
        """relax.func @main(%x: f32[], %y: f32[n]) -> (f32[], f32[n]) {
          %a = relax.neg %x : (f32[]) -> f32[]
          %b = relax.neg %y : (f32[n]) -> f32[n]
          relax.return %a, %b : f32[], f32[n]
        }""",
        cache=False,
    )
    assert [x.tolist() for x in model(np.float32(1), np.float32([1, 2]))] == [7, [-1, -2]]


def test_the_driver_takes_a_new_back_end(monkeypatch, capsys):
    class Unfused(CpuBackend):
        name, marker = "unfused", "test.unfused"
        passes = CpuBackend.passes | {"fused": ()}

        def llvm_ir(self, module):
            return f"; unfused\n{super().llvm_ir(module)}"

    monkeypatch.setitem(pipeline.BACKENDS, Unfused.name, Unfused())
    flags = ["--pipeline", "unfused", "--time-passes", "-t", "llvm-ir"]
    assert opt.main([str(EXAMPLES / "tile.mlir"), *flags]) == 0
    text = capsys.readouterr().out
    assert "Pass schedule-cpu" in text
    assert "Pass fuse-ops" not in text
    assert "; unfused\n" in text
