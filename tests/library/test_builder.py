"""The builder, used on its own in the middle of a function."""

import numpy as np
from tests.helpers.support import parse
from xdsl.rewriter import InsertPoint

import anyshape
from anyshape.dialects import relax
from anyshape.dialects.names import NameTable
from anyshape.library import elementwise, sorting
from anyshape.library.builder import Builder, build
from anyshape.transforms.kernel_library import KernelLibrary

PROGRAM = """
relax.func @main(%x: !relax.tensor<[n], i64>) -> !relax.tensor<[1, ?], i64> {
  %found = relax.nonzero %x : (!relax.tensor<[n], i64>) -> !relax.tensor<[1, ?2], i64>
  relax.return %found : !relax.tensor<[1, ?2], i64>
}
"""


def test_a_rewrite_calls_the_library_at_an_insertion_point():
    module = parse(PROGRAM)
    returned = next(op for op in module.walk() if isinstance(op, relax.ReturnOp))
    names = NameTable(module)
    with Builder(InsertPoint.before(returned), KernelLibrary(module, names)).active():
        found = build.value(returned.operands[0])
        signs = elementwise.sign(build.reshape(found, found.shape[1:]) - 2)
        others = sorting.nonzero(signs)
        returned.operands = [build.ssa(others)]
    names.commit()

    assert str(others.type) == "!relax.tensor<[1, ?3], i64>"
    assert anyshape.compile(module)(np.array([5, 0, 7, 1])).tolist() == [[0, 2]]
