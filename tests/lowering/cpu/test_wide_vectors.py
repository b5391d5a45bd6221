"""Code for processors that need not be at hand: every schedule fills their vectors."""

import re

import llvmlite.binding as llvm
import pytest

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
