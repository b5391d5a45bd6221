"""The spellings of a sliding window that no ONNX node uses."""

import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from anyshape.dialects.dtypes import DType
from anyshape.dialects.names import NameTable
from anyshape.dialects.relax import TensorType
from anyshape.library.builder import Builder
from anyshape.library.convolution import conv, conv_transpose
from anyshape.library.pooling import avg_pool
from anyshape.library.value import fixed
from anyshape.transforms.kernel_library import KernelLibrary


@pytest.fixture
def operands():
    """An image and a 3 by 3 kernel, in an active builder."""
    types = [TensorType.of(shape, DType.f32) for shape in ([1, 2, 9, 12], [2, 2, 3, 3])]
    module, block = ModuleOp([]), Block(arg_types=types)
    builder = Builder(InsertPoint.at_end(block), KernelLibrary(module, NameTable(module)))
    with builder.active():
        yield [builder.value(argument) for argument in block.args]


@pytest.mark.parametrize(
    ("sliding", "sizes", "transposed"),
    [
        ({}, [7, 10], [11, 14]),
        ({"stride": 2, "padding": 1}, [5, 6], [17, 23]),
        ({"dilation": 2, "padding": [0, 2]}, [5, 12], [13, 12]),
        ({"padding": [(0, 1), 2]}, [8, 14], [10, 10]),
        ({"stride": (2, 5), "padding": "same"}, [5, 3], [18, 60]),
    ],
)
def test_sizes(operands, sliding, sizes, transposed):
    assert fixed(conv(*operands, **sliding).shape[2:]) == sizes
    assert fixed(avg_pool(operands[0], [3, 3], **sliding).shape[2:]) == sizes
    assert fixed(conv_transpose(*operands, **sliding).shape[2:]) == transposed


@pytest.mark.parametrize(
    ("sliding", "reason"),
    [
        ({"padding": "full"}, "padding is 'full', not one of valid, same"),
        ({"padding": -1}, "pads must be at least 0"),
        ({"padding": [1]}, "pads has 1 entries, expected 2"),
        ({"dilation": 0}, "dilations must be at least 1"),
    ],
)
def test_refusals(operands, sliding, reason):
    with pytest.raises(VerifyException, match=reason):
        conv(*operands, **sliding)
