"""Code for processors that need not be at hand: every schedule fills their vectors."""

import re

import llvmlite.binding as llvm
import pytest
from tests.helpers import ported_programs as programs
from tests.helpers.onnx_models import check_onnx, noise
from tests.helpers.other_schedules import schedules_of

import anyshape
from anyshape import ops
from anyshape.lowering.llvm.module import emit_module
from anyshape.lowering.target import Target


@anyshape.function("f32[n, d]", "f32[m, d]", "f32[m, n]")
def attend_and_transpose(q, k, other):
    return ops.softmax(q @ k.mT) @ k, ops.tanh(other.mT), ops.softmax(other)


@pytest.mark.parametrize(
    ("cpu", "multiplies", "adds"),
    [("x86-64-v4", r"vfmadd\w+ps.*zmm", r"vaddps.*zmm"), ("armv8-a", r"fmla.*\.4s", r"fadd.*\.4s")],
)
def test_rows_tiles_and_attention(cpu, multiplies, adds):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = Target.named(cpu)
    emitted = emit_module(anyshape.lower(attend_and_transpose, cpu=cpu))
    machine = llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.feature_string, opt=1
    )
    assembly = machine.emit_assembly(llvm.parse_assembly(emitted.llvm_ir))
    loops = re.findall(r"^kernel\.\w+\.range[.\d]*:.*?^\.Lfunc_end", assembly, re.M | re.S)
    # Attention has four for a few queries and one for many. The last of the four only adds.
    assert len(loops) == 7
    (other,) = [loop for loop in loops if not re.search(multiplies, loop)]
    assert re.search(adds, other)


ROWS = [{"n": n} for n in (0, 1, 5, 37)]


@pytest.mark.parametrize(
    ("cpu", "model", "sizes", "tolerance"),
    [
        ("x86-64-v4", programs.encoder(), [{"b": 1, "s": 1}, {"b": 2, "s": 75}], 1e-4),
        ("x86-64-v4", programs.convolutions(), [{"h": 18, "w_": 21}, {"h": 1, "w_": 2}], 1e-4),
        ("x86-64-v4", programs.byte_product(), ROWS, 0),
        ("x86-64-v4", programs.four_bit_product(1), ROWS, 1e-5),
        # LLVM takes long to spell out that many dot products in narrower instructions.
        pytest.param(
            "x86-64-v4+vnni", programs.four_bit_product(4), ROWS, 0.03, marks=pytest.mark.slow
        ),
    ],
    ids=["encoder", "convolutions", "bytes", "4-bit", "4-bit-by-bytes"],
)
def test_schedules_for_64_bytes_and_32_registers_run_anywhere(cpu, model, sizes, tolerance):
    """`make test-wide` does this to all the tests of the CPU's schedules."""
    with schedules_of(cpu):
        assert (Target.host().vector_bytes, Target.host().vector_registers) == (64, 32)
        check_onnx(model, sizes, noise, tolerance)
