"""Each way to write a weight gives its very bits."""

import numpy as np
import pytest
from tests.helpers.support import compile_text, parse
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects.builtin import Builtin

RESOURCES = """{-#
  dialect_resources: {
    builtin: {
      other: "0x0400000001000000",
      // A comment may hold a " too.
      "a weight": "0x04000000%s"
    }
  },
  external_resources: { mlir_reproducer: { pipeline: "#-}" } }
#-}"""
LITERALS = {
    "dense<[[0.0, -0.0], [0xFF800000, 1.5e-1]]> : tensor<2x2xf32>": np.float32(
        [[0, -0.0], [-np.inf, 0.15]]
    ),
    "dense<[ 1.0, // One.\n -2.0 ]> : tensor<2xf16>": np.float16([1, -2]),
    "dense<0x7FF8000000000000> : tensor<f64>": np.float64("nan"),
    "dense<2.5> : tensor<2000x1000xf32>": np.full((2000, 1000), 2.5, np.float32),
    "dense<[255, -128, 0x7F]> : tensor<3xi8>": np.int8([-1, -128, 127]),
    "dense<[255]> : tensor<1xui8>": np.uint8([255]),
    "dense<[true, false]> : tensor<2xi1>": np.array([True, False]),
    'dense<"0x0501"> : tensor<9xi1>': np.array([1, 0, 1, 0, 0, 0, 0, 0, 1], bool),
    'dense<"0xFF"> : tensor<9xi1>': np.ones(9, bool),
    'dense<"0x0100FEFF"> : tensor<2xi16>': np.int16([1, -2]),
    "dense<> : tensor<0x3xindex>": np.zeros((0, 3), np.int64),
    'dense_resource<"a weight"> : tensor<2xf32>': np.float32([1, -2]),
}


def returning(literals):
    types = ", ".join(literal.rpartition(" : ")[2] for literal in literals)
    lines = "\n".join(f"%{i} = arith.constant {literal}" for i, literal in enumerate(literals))
    names = ", ".join(f"%{i}" for i in range(len(literals)))
    return f"func.func @main() -> ({types}) {{\n{lines}\nreturn {names} : {types}\n}}\n"


@pytest.mark.parametrize("printed", [False, True])
def test_literals(printed):
    text = returning(LITERALS) + RESOURCES % "0000803F000000C0"
    results = compile_text(str(parse(text)) if printed else text)()
    for got, (literal, want) in zip(results, LITERALS.items(), strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes()), (
            literal
        )


def test_resources_belong_to_their_file():
    text = returning(['dense_resource<"a weight"> : tensor<i32>'])
    assert [compile_text(text + RESOURCES % f"0{n}000000")() for n in (7, 8)] == [7, 8]
    assert Builtin.get_interface(OpAsmDialectInterface).lookup("a weight") is None
